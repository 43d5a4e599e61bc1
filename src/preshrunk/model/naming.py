"""What the variables of a query are called, in messages and in files."""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import partial

from preshrunk.model.network import Tensor
from preshrunk.model.nonlinear import Summands
from preshrunk.model.query import Constraint, Query
from preshrunk.model.signals import Signal


def input_name(query: Query, index: int) -> str:
    """What the user, or else VNN-LIB, calls this entry of X."""
    if query.signals:
        return _signal_name(query.signals.inputs, index)
    tensors = [tensor for network in query.networks for tensor in network.inputs]
    return _entry_name(tensors, index) if tensors else f"X_{index}"


def output_name(query: Query, index: int) -> str:
    """What the user, or else VNN-LIB, calls this entry of Y."""
    if index >= query.output_size:
        sums = list(map(partial(_sum_in_words, query), query.nonlinear[index - query.output_size].sums))
        return " * ".join(sums) if len(sums) == 2 else f"abs({sums[0]})"
    if query.signals:
        return _signal_name(query.signals.outputs, index)
    tensors = [tensor for network in query.networks for tensor in network.hidden + network.outputs]
    return _entry_name(tensors, index) if tensors else f"Y_{index}"


def _sum_in_words(query: Query, summands: Summands) -> str:
    names = [
        key is not None and (input_name(query, key) if key >= 0 else output_name(query, ~key))
        for key, _ in summands
    ]
    parts = [
        name if name and c == 1 else f"{float(c):g} {name or ''}".strip()
        for name, (_, c) in zip(names, summands, strict=True)
    ]
    return parts[0] if len(parts) == 1 else f"({' + '.join(parts).replace('+ -', '- ')})"


def named_terms(query: Query, constraint: Constraint) -> list[tuple[str, Fraction]]:
    """The constraint's variables by name, each with its coefficient."""
    return [(input_name(query, i), c) for i, c in constraint.inputs] + [
        (output_name(query, j), c) for j, c in constraint.outputs
    ]


def _signal_name(signals: Sequence[Signal], index: int) -> str:
    """Those of a second run have a prime."""
    run, index = divmod(index, len(signals))
    return signals[index].name + "'" * run


def _entry_name(tensors: Sequence[Tensor], index: int) -> str:
    for tensor in tensors:
        if index < tensor.size:
            shape = tensor.fixed_shape
            position = [index // math.prod(shape[axis + 1 :]) % shape[axis] for axis in range(len(shape))]
            return f"{tensor.name}[{','.join(map(str, position))}]" if shape else tensor.name
        index -= tensor.size
    raise IndexError("the query has no such variable")
