"""A final Softmax or LogSoftmax is no layer. Its logits travel on, marked, until the outputs are known."""

from collections import defaultdict

import numpy as np

from preshrunk.formats.onnx.values import Variable
from preshrunk.model.arrays import Indices
from preshrunk.model.errors import InputError


class Softmaxes:
    """The Softmaxes of one graph. Their outputs count from 1, and each group is normalised together."""

    def __init__(self) -> None:
        self._groups: list[Indices] = []
        self.are_logarithmic = False

    def along(self, logits: Variable, axis: int, logarithmic: bool = False) -> Variable:
        if self._groups and logarithmic != self.are_logarithmic:
            raise InputError("the outputs cannot mix Softmax and LogSoftmax. Export one of them.")
        self.are_logarithmic = logarithmic
        numbers = 1 + sum(map(len, self._groups)) + np.arange(logits.rows.size).reshape(logits.shape)
        self._groups.extend(np.moveaxis(numbers, axis, -1).reshape(-1, logits.shape[axis]))
        return Variable(logits.affine, logits.rows, numbers)

    def sums_to_one(self, value: Variable) -> bool:
        """Whether the value is one whole group of probabilities."""
        if value.softmax is None or self.are_logarithmic:
            return False
        return any(np.array_equal(group, value.softmax.ravel()) for group in self._groups)

    def groups_among(self, outputs: Variable) -> tuple[tuple[int, ...], ...]:
        """The places of each group among the flat outputs."""
        if outputs.softmax is None:
            return ()
        places = defaultdict(list)
        for place, number in enumerate(outputs.softmax.tolist()):
            places[number].append(place)
        groups = [[places[number] for number in group.tolist()] for group in self._groups]
        groups = [group for group in groups if any(group)]
        if any(len(found) != 1 for group in groups for found in group):
            raise InputError("the outputs must hold each value of a Softmax exactly once. Export all of it.")
        return tuple(sorted(tuple(sorted(found[0] for found in group)) for group in groups))
