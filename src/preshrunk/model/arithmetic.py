"""The numbers that a proof is about, and what is assumed of a runtime that computes in float32."""

from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np

from preshrunk.model.activations import Curve
from preshrunk.model.arrays import Floats
from preshrunk.model.errors import InputError
from preshrunk.model.network import Network

Arithmetic = Literal["real", "float32"]
IntegerArithmetic = Literal["int16", "int8"]
INTEGER_ARITHMETICS = get_args(IntegerArithmetic)

FLOAT32_ROUNDOFF = 2.0**-24
SMALLEST_NORMAL = 2.0**-126
"""What an operand or a result can lose by underflow, even where subnormals are flushed to zero."""
SAFELY_FINITE = 2.0**120
"""Far enough below the largest float32 that the bounds which are compared with it need not be sharp."""

LIBRARY_ERROR = 2.0**-20
"""The absolute error of Sigmoid, Tanh, Sin, Cos, and the curves that are marked as approximated."""
NEAREST_TO_A_POLE = 2.0**-40
"""A proof in float32 shows that no argument comes nearer than this to a pole or the edge of a domain."""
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
        """Whether float32 may overflow on inputs of at most these magnitudes.

        False is a proof, together with a proof of any property, which shows that no pole is near.
        """
        centres, radii = [np.zeros((1, len(largest_inputs)))], [largest_inputs[None]]
        with np.errstate(all="ignore"):
            for layer, gain in zip(self.network.layers, self.gains, strict=True):
                size, reach, read = _largest(layer.bias, layer.bias_radius)[None], np.zeros(1), 1.0
                for term in layer.terms:
                    linear, sizes = term.map, np.abs(centres[term.source]) + radii[term.source]
                    widest = replace(linear, weight=_largest(linear.weight, linear.radius))
                    size = size + widest.apply(sizes)
                    reach = reach + replace(linear, weight=np.abs(linear.weight)).apply(
                        sizes - radii[term.source]
                    )
                    read = max(read, sizes.max())
                # What is not centre times weight is radius, with room for the rounding of these sums.
                centre, radius = layer.affine(centres), size * (1 + 2.0**-24) - reach - np.abs(layer.bias)
                least, most = layer.activation.range(centre - radius, centre + radius)
                if isinstance(layer.activation, Curve) and layer.activation.facts.has_pole:
                    ceiling = _at_a_pole(layer.activation, size)
                    least, most = np.fmax(least, -ceiling), np.fmin(most, ceiling)
                if not (gain * read <= SAFELY_FINITE and np.abs([least, most]).max() <= SAFELY_FINITE):
                    return True
                centres.append((least + most) / 2)
                radii.append((most - least) / 2)
        return False


def _at_a_pole(curve: Curve, size: Floats) -> Floats:
    """The most that the curve can be, for arguments up to `size` that keep clear of its poles."""
    if curve.name == "tan":
        return np.full_like(size, 2 / NEAREST_TO_A_POLE)
    return 2 * np.abs([curve.apply(size), curve.apply(np.full_like(size, NEAREST_TO_A_POLE))]).max(axis=0)


def _largest(values: Floats, radius: Floats | None) -> Floats:
    return np.abs(values) if radius is None else np.abs(values) + radius


def softmax_error(size: int) -> float:
    """The relative error of each output of a Softmax over so many logits."""
    return SOFTMAX_RELATIVE_ERROR + 2 * size * FLOAT32_ROUNDOFF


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


def integers_of(arithmetic: str | None) -> IntegerArithmetic | None:
    return next((kind for kind in INTEGER_ARITHMETICS if kind == arithmetic), None)


def proved_in(arithmetic: Arithmetic | IntegerArithmetic | None) -> Arithmetic | None:
    """An integer network's inputs and outputs are float32, so its proofs are about every run of its file."""
    return arithmetic if arithmetic is None or arithmetic == "real" else "float32"
