"""Sizes that are a cost, and what a student of a given shape would cost."""

import math
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from preshrunk.data.original import Original
from preshrunk.formats.c.floats import float_source, padded
from preshrunk.formats.c.source import SERIES
from preshrunk.formats.c.spelling import DEFAULT_NAME
from preshrunk.model.arithmetic import IntegerArithmetic
from preshrunk.model.integers import BITS
from preshrunk.model.network import Network
from preshrunk.model.size import ModelSize
from preshrunk.training.convolutional import Layout

_WINDOW_BYTES = 68


@dataclass(frozen=True)
class ParameterBudget:
    """At most that many weights and biases."""

    most: int

    def of_widths(self, teacher: Original, widths: Sequence[float]) -> int:
        """The cost of a dense student."""
        return math.ceil(sum((reads + 1) * gives for reads, gives in _dense_maps(teacher, widths)))

    def of_layout(self, teacher: Original, layout: Layout) -> int:
        return sum((reads + 1) * gives for reads, gives in layout.maps(teacher))

    def of_network(self, network: Network) -> int:
        return ModelSize.of(network).parameters or 0

    def largest(self, sizes: range, network: Callable[[int], Network]) -> int | None:
        """The last of these sizes whose network fits, given that networks grow with them."""
        fitting = bisect_right(sizes, self.most, key=lambda size: self.of_network(network(size)))
        return sizes[fitting - 1] if fitting else None


@dataclass(frozen=True)
class ByteBudget(ParameterBudget):
    """At most that many bytes of constants in the network's C. A cost may be a little over the true one."""

    integers: IntegerArithmetic | None = None

    def of_widths(self, teacher: Original, widths: Sequence[float]) -> int:
        maps = _dense_maps(teacher, list(map(math.ceil, widths)))
        return self._of_maps(teacher, maps) + 8 * teacher.signature.input_size * bool(self.integers)

    def of_layout(self, teacher: Original, layout: Layout) -> int:
        maps, wiring, first = layout.maps(teacher), layout.image.wiring, layout.windows[0]
        total = self._of_maps(teacher, maps) + _WINDOW_BYTES * len(layout.windows)
        if not self.integers:
            return total + sum(16 * layer.size + 4 for layer in wiring)
        # The inputs' origins give each position of the first layer a bias of its own.
        conversion = (
            12 * wiring[-1].size if wiring else 8 * teacher.signature.input_size // first.input_positions
        )
        return total + conversion + 4 * layout.channels[0] * (first.output_positions - 1)

    def of_network(self, network: Network) -> int:
        return float_source(network, DEFAULT_NAME).flash

    def _of_maps(self, teacher: Original, maps: Sequence[tuple[float, float]]) -> int:
        signature, ending = teacher.signature, teacher.ending
        outputs, shapes = signature.output_size, [(int(reads), int(gives)) for reads, gives in maps]
        has_series = signature.softmax or (ending.is_bounded if self.integers else ending.is_squashed)
        total = sum(table.nbytes for table in SERIES.values()) * bool(has_series)
        total += 4 * sum(map(len, signature.softmax))
        if not self.integers:
            layers = sum(4 * (reads * padded(gives) + gives) for reads, gives in shapes)
            return total + layers + (44 * outputs + 36) * ending.is_bounded
        weight = BITS[self.integers] // 8
        hidden = sum((weight * reads + 6) * gives + weight for reads, gives in shapes[:-1])
        return total + 2 + hidden + (weight * shapes[-1][0] + 8 + 17 * ending.is_bounded) * outputs


def _dense_maps(teacher: Original, widths: Sequence[float]) -> list[tuple[float, float]]:
    return list(pairwise((teacher.signature.input_size, *widths, len(teacher.ending.squashes))))
