"""A final Softmax or LogSoftmax is no layer. Its logits travel on, marked, until the outputs are known.

Where an operator computes with a marked value, the Softmax is spelled out in layers after all.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from preshrunk.formats.onnx.values import AnyValue, Real, Value, Variable, concatenate, reshaped
from preshrunk.model.arrays import Indices

Groups = tuple[tuple[int, ...], ...]


class _Softmax(NamedTuple):
    groups: Indices
    """[group, member]: the numbers of its outputs. They count up in the tensor's own order."""
    is_logarithmic: bool
    spell_out: Callable[[], Real]


class Softmaxes:
    """The Softmaxes of one graph. Their outputs count from 1, and each group is normalised together."""

    def __init__(self) -> None:
        self._all: list[_Softmax] = []

    def along(
        self, logits: Variable, axis: int, logarithmic: bool, spell_out: Callable[[], Real]
    ) -> Variable:
        first = 1 + sum(each.groups.size for each in self._all)
        numbers = first + np.arange(logits.rows.size).reshape(logits.shape)
        groups = np.moveaxis(numbers, axis, -1).reshape(-1, logits.shape[axis])
        self._all.append(_Softmax(groups, logarithmic, cache(spell_out)))
        return Variable(logits.affine, logits.rows, numbers)

    def computed(self, value: AnyValue) -> AnyValue | Real:
        """The value with no marks."""
        if not isinstance(value, Variable) or value.softmax is None:
            return value
        numbers, parts, size = value.softmax, list[Real](), 0
        places = np.zeros(value.shape, np.int64)
        if not numbers.all():
            parts, size = [Variable(value.affine, value.rows[numbers == 0])], int((numbers == 0).sum())
            places[numbers == 0] = np.arange(size)
        for each in self._among(value):
            is_own = (numbers >= each.groups.min()) & (numbers <= each.groups.max())
            places[is_own], size = size + numbers[is_own] - each.groups.min(), size + each.groups.size
            parts.append(reshaped(each.spell_out(), [-1]))
        return (parts[0] if len(parts) == 1 else concatenate(parts, 0)).moved(lambda array: array[places])

    def sums_to_one(self, value: Value) -> bool:
        """Whether the value is, along its last axis, whole groups of probabilities."""
        if not isinstance(value, Variable) or value.softmax is None or not value.shape:
            return False
        groups = {
            tuple(g) for each in self._among(value) if not each.is_logarithmic for g in each.groups.tolist()
        }
        return groups.issuperset(map(tuple, value.softmax.reshape(-1, value.shape[-1]).tolist()))

    def groups_among(self, outputs: Variable) -> tuple[Groups, bool] | None:
        """The places of each group among the flat outputs, and whether they are logarithms.

        It is None unless they hold each value of a group once, and are of one kind.
        """
        if outputs.softmax is None:
            return (), False
        places, present = defaultdict(list), self._among(outputs)
        for place, number in enumerate(outputs.softmax.tolist()):
            places[number].append(place)
        groups = [[places[number] for number in group] for each in present for group in each.groups.tolist()]
        groups, kinds = [group for group in groups if any(group)], {each.is_logarithmic for each in present}
        if len(kinds) > 1 or any(len(found) != 1 for group in groups for found in group):
            return None
        return tuple(sorted(tuple(sorted(found[0] for found in group)) for group in groups)), any(kinds)

    def _among(self, value: Variable) -> list[_Softmax]:
        assert value.softmax is not None
        return [each for each in self._all if np.isin(each.groups, value.softmax).any()]
