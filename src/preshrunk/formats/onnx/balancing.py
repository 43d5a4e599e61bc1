"""How to scale two factors so that they vary alike. Any scale is sound, and a good one is tight."""

from collections.abc import Sequence

import numpy as np

from preshrunk.formats.evaluation import scatter
from preshrunk.formats.onnx.values import Variable, common_shape, one_row_each
from preshrunk.model.arrays import Floats, Indices
from preshrunk.model.query import Box

_MOST_EXPONENT = 100
_PAIRS, _NEAR_ROOT_TWO = 16, 1.40625
# An element is taken to vary by at least these shares: of how its tensor does, and of its own size.
_OF_TENSOR, _OF_SIZE = 0.05, 1e-4
# Not quite a half. Simple ratios then lie far from a tie, so every machine rounds them alike.
_ROUNDING_POINT = 0.4871


def probes_of(boxes: Sequence[Box]) -> Floats:
    """Pairs of corners, each pair of one box. Rows 2k and 2k + 1 show how far a value varies within a box."""
    chosen = [boxes[pair * len(boxes) // _PAIRS].outer for pair in range(_PAIRS)]
    ends = np.array(chosen).repeat(2, axis=0)
    return np.where(scatter(ends[:, 0].shape, 0) > 0, ends[:, 0], ends[:, 1])


def balance_of(left: Variable, right: Variable) -> Floats:
    """For each element of the product, what to multiply the left factor by, and divide the right one by."""
    shape = common_shape(left, right)
    spreads = [_spread(factor) for factor in (left, right)]
    if spreads[0] is None or spreads[1] is None:
        half = (_weight_exponents(right, shape) - _weight_exponents(left, shape)) // 2
        return np.exp2(half.clip(-_MOST_EXPONENT, _MOST_EXPONENT))
    return balance_for(spreads[0], spreads[1])


def balance_for(left: Floats, right: Floats) -> Floats:
    """From how far each factor varies. It has few bits."""
    ratio = right / left
    exponent = np.floor(np.nan_to_num(np.log2(ratio)).clip(-_MOST_EXPONENT, _MOST_EXPONENT) + _ROUNDING_POINT)
    return np.exp2(exponent // 2) * np.where(exponent % 2, _NEAR_ROOT_TWO, 1)


def _spread(value: Variable) -> Floats | None:
    probed = value.affine.probed()
    return None if probed is None else spreads_of(probed, value.rows)


def spreads_of(probed: Floats, rows: Indices) -> Floats:
    """How far these entries vary, given the values at the probes. Entry -1 is zero."""
    probed = np.nan_to_num(probed, posinf=0, neginf=0)
    changes = np.append(np.abs(probed[::2] - probed[1::2]).mean(axis=0), 0)[rows]
    sizes = np.append(np.abs(probed).mean(axis=0), 0)[rows]
    spread = changes + _OF_TENSOR * np.median(changes) + _OF_SIZE * (sizes + sizes.mean())
    return np.where(spread > 0, spread, _OF_SIZE)


def _weight_exponents(value: Variable, shape: tuple[int, ...]) -> Floats:
    """The binary exponent of each element's largest weight, as a guess where the region is not known."""
    base = one_row_each(value, shape)
    largest = np.zeros(base.affine.size)
    for _, linear in base.affine.terms:
        rows = np.abs(linear.weight.mid).reshape(len(linear.weight.mid), -1).max(axis=1)
        largest = np.maximum(largest, rows.repeat(len(largest) // len(rows)))  # a kernel has a row a channel
    return np.asarray(np.frexp(largest)[1][base.rows], np.float64)
