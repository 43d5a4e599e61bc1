"""Operators that move or sum elements by constant indices or by a formula."""

import math
import re
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from preshrunk.formats.ball import Ball
from preshrunk.formats.onnx.limits import check_size
from preshrunk.formats.onnx.node import Node, Operator, checked_axis
from preshrunk.formats.onnx.operators.activations import maximum, minimum
from preshrunk.formats.onnx.operators.curves import product
from preshrunk.formats.onnx.operators.products import along_axis, matrix_product, rows_of, sum_along
from preshrunk.formats.onnx.operators.shapes import choose
from preshrunk.formats.onnx.values import Real, Value, add, moved, reshaped
from preshrunk.model.arrays import Indices
from preshrunk.model.errors import InputError

_REDUCTIONS: dict[str, Callable[[Real, Real], Real]] = {
    "add": add,
    "mul": product,
    "max": maximum,
    "min": minimum,
}


def _numbered(value: Value) -> Indices:
    return np.arange(math.prod(value.shape)).reshape(value.shape)


def _places_along(node: Node) -> Indices:
    """The flat place in input 0 that each of input 1's indices names."""
    data, indices = node.value(0), node.indices(1)
    index: list[Indices] = list(np.indices(indices.shape, sparse=True))
    index[checked_axis(node.integer("axis", 0), len(data.shape))] = indices
    return _numbered(data)[tuple(index)]


def _places_by_tuples(node: Node) -> Indices:
    data, indices, batch_axes = node.value(0), node.indices(1), node.integer("batch_dims", 0)
    check_size(indices.shape[:-1] + data.shape[batch_axes + indices.shape[-1] :])
    batches = np.indices(indices.shape[:-1], sparse=True)[:batch_axes]
    return np.asarray(_numbered(data)[(*batches, *np.moveaxis(indices, -1, 0))])


def _gather(places_of: Callable[[Node], Indices], node: Node) -> Value:
    return moved(node.value(0), partial(np.take, indices=places_of(node)))


def _scatter(places_of: Callable[[Node], Indices], node: Node) -> Value:
    result, updates, places = node.value(0), node.value(2), places_of(node)
    reduction = node.choice("reduction", "none", *_REDUCTIONS)
    if places.shape != updates.shape:
        raise InputError(f"the updates have the shape {list(updates.shape)}, not {list(places.shape)}.")
    pending = np.arange(places.size)
    while len(pending):  # one update for each place in each round
        targets, first = np.unique(places.ravel()[pending], return_index=True)
        if reduction == "none" and len(targets) < len(pending):
            raise InputError("it writes twice to one place, so its result depends on the runtime.")
        new, slots = moved(updates, partial(np.take, indices=pending[first])), np.full(result.shape, -1)
        if reduction != "none":
            old = moved(result, partial(np.take, indices=targets))
            if isinstance(old, np.ndarray) or isinstance(new, np.ndarray):
                raise InputError("a reduction of integers is not supported.")
            new = _REDUCTIONS[reduction](old, new)
        slots.flat[targets] = np.arange(len(targets))
        result, pending = (
            choose(slots >= 0, moved(new, partial(np.take, indices=slots)), result),
            np.delete(pending, first),
        )
    return result


def _cumulative_sum(node: Node) -> Value:
    value = node.value(0)
    axis = checked_axis(node.indices(1).item(), len(value.shape))
    check_size([value.shape[axis]] * 2)
    table = np.tri(value.shape[axis], k=-node.integer("exclusive", 0), dtype=np.int64)
    table = table.T if node.integer("reverse", 0) else table
    if isinstance(value, np.ndarray):
        return np.moveaxis(np.moveaxis(value, axis, -1) @ table.T, -1, axis)
    return along_axis(value, Ball.exact(table), axis)


def _triangle(node: Node) -> Value:
    keep = np.triu if node.integer("upper", 1) else np.tril
    return moved(node.value(0), partial(keep, k=node.indices(1).item() if node.has(1) else 0))


Labelled = tuple[Real, str]
"""A tensor, and a letter for each of its axes."""


def _arranged(operand: Labelled, *groups: str) -> Real:
    """With one axis for each group of letters. Others are summed over. A repeated one is a diagonal."""
    value, letters = operand
    order = "".join(groups) + "".join(sorted(set(letters).difference(*groups)))
    lengths = dict(zip(letters, value.shape, strict=True))
    value = value.moved(partial(np.einsum, f"{letters}->{order}"))
    if summed := list(range(len("".join(groups)), len(order))):
        value = sum_along(rows_of(value, summed), -1)
    return reshaped(value, [math.prod(lengths[letter] for letter in group) for group in groups])


def _contracted(needed: str, left: Labelled, right: Labelled) -> Labelled:
    """Two operands as one, by a stack of matrix products. Only the `needed` letters stay."""
    lengths = {
        x: n for value, letters in (left, right) for x, n in zip(letters, value.shape, strict=True) if n != 1
    }

    def stretched(value: Real, letters: str) -> Labelled:
        shape = [lengths.get(letter, 1) for letter in letters]
        check_size(shape)
        return value.moved(partial(np.broadcast_to, shape=shape)), letters

    first, second, kept = set(left[1]), set(right[1]), set(needed)
    sets = (first & second & kept, (first - second) & kept, (first & second) - kept, (second - first) & kept)
    stack, rows, inner, columns = ("".join(sorted(each)) for each in sets)
    result = matrix_product(
        _arranged(stretched(*left), stack, rows, inner), _arranged(stretched(*right), stack, inner, columns)
    )
    return reshaped(
        result, [lengths.get(letter, 1) for letter in stack + rows + columns]
    ), stack + rows + columns


def _einsum(node: Node) -> Real:
    equation, values = node.text("equation", "").replace(" ", ""), node.reals()
    given, arrow, wanted = equation.partition("->")
    terms = given.split(",")
    if len(terms) != len(values) or not all(
        re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", t) for t in (*terms, wanted)
    ):
        raise InputError(f"{equation!r} is not an equation for {len(values)} operands.")
    spare = "".join(letter for letter in "ABCDEFGHIJKLMNOPQRSTUVWXYZ" if letter not in equation)
    counts = [
        len(value.shape) - len(term) + 3 if "..." in term else 0
        for value, term in zip(values, terms, strict=True)
    ]
    if not arrow:
        wanted = "..." + "".join(sorted(x for x in given if x.isalpha() and given.count(x) == 1))
    most = max(counts)
    terms = [
        term.replace("...", spare[most - count : most]) for term, count in zip(terms, counts, strict=True)
    ]
    wanted, operands = wanted.replace("...", spare[:most]), list(zip(values, terms, strict=True))
    if not set(wanted) <= set("".join(terms)):
        raise InputError(f"the result of {equation!r} has an axis that no operand has.")
    total = reduce(
        lambda so_far, at: _contracted(wanted + "".join(terms[at + 1 :]), so_far, operands[at]),
        range(1, len(operands)),
        operands[0],
    )
    return _arranged(total, *wanted)


OPERATORS: dict[str, Operator] = {
    "GatherElements": partial(_gather, _places_along),
    "GatherND": partial(_gather, _places_by_tuples),
    "ScatterElements": partial(_scatter, _places_along),
    "ScatterND": partial(_scatter, _places_by_tuples),
    "CumSum": _cumulative_sum,
    "Trilu": _triangle,
    "Einsum": _einsum,
}
