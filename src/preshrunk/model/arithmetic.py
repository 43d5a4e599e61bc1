"""The numbers that a proof is about, and what is assumed of a runtime that computes in float32."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from preshrunk.model.arrays import Floats
from preshrunk.model.errors import InputError
from preshrunk.model.network import Network

Arithmetic = Literal["real", "float32"]

FLOAT32_ROUNDOFF = 2.0**-24
SMALLEST_NORMAL = 2.0**-126
"""What an operand or a result can lose by underflow, even where subnormals are flushed to zero."""
SAFELY_FINITE = 2.0**120
"""Far enough below the largest float32 that the bounds which are compared with it need not be sharp."""

LIBRARY_ERROR = 2.0**-20
"""The absolute error of Sigmoid, Tanh, Sin and Cos."""
SOFTMAX_RELATIVE_ERROR = 2.0**-16
"""Of each output, apart from the rounding of the sum of the powers."""
SOFTMAX_ABSOLUTE_ERROR = 2.0**-120
LOG_SOFTMAX_ERROR = 2.0**-22
"""An output is its logit less a number that all share. This is the relative error of that difference."""


@dataclass(frozen=True, eq=False)
class Float32Network:
    """A network whose radii hold what a float32 runtime computes, short of overflow.

    No intermediate result of layer k exceeds `gains[k]` times the largest value that it reads, or 1.
    """

    network: Network
    gains: tuple[float, ...]

    def may_overflow(self, largest_inputs: Floats) -> bool:
        """Whether float32 may overflow on inputs of at most these magnitudes. False is a proof."""
        bounds = [largest_inputs[None]]
        with np.errstate(all="ignore"):
            for layer, gain in zip(self.network.layers, self.gains, strict=True):
                total, read = _largest(layer.bias, layer.bias_radius)[None], 1.0
                for term in layer.terms:
                    widest = replace(term.map, weight=_largest(term.map.weight, term.map.radius))
                    total = total + widest.apply(bounds[term.source])
                    read = max(read, bounds[term.source].max())
                ends = np.abs([layer.activation.apply(total), layer.activation.apply(-total)])
                bounds.append(ends.max(axis=0, initial=1))  # 1 covers a sine, whose ends say nothing
                if not (gain * read <= SAFELY_FINITE and bounds[-1].max() <= SAFELY_FINITE):
                    return True
        return False


def _largest(values: Floats, radius: Floats | None) -> Floats:
    return np.abs(values) if radius is None else np.abs(values) + radius


def relative_error(roundings: Floats | float) -> Floats:
    """How far that many float32 roundings can move a product: k u / (1 - k u)."""
    first_order = np.asarray(roundings) * FLOAT32_ROUNDOFF
    if (first_order > 1 / 4).any():
        raise InputError(
            "its float32 rounding cannot be bounded: it has a sum of millions of terms, or computes a "
            "constant at the edge of float32's range."
        )
    # The last factor pays for the float64 rounding of the magnitudes that this is multiplied by.
    return first_order / (1 - first_order) * (1 + 2.0**-20)
