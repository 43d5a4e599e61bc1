"""What each activation does on a range: its values, its slopes, and its secants between two ranges.

A bound that is exactly 0 or 1 stays so, since an exact order rests on those.
"""

from collections.abc import Callable

import numpy as np

from preshrunk.model.activations import Activation, Clip, Curve, Identity, Relu, Sigmoid, Sin, Square, Tanh
from preshrunk.model.arrays import UNIT_ROUNDOFF, Floats

_ERROR = 32 * UNIT_ROUNDOFF
_TINY = 1e-290


def has_slopes(activation: Activation) -> bool:
    """Whether there are rules for it. It must act on each neuron alone."""
    return isinstance(activation, Identity | Relu | Clip | Sigmoid | Tanh | Sin | Square | Curve)


def value_range(activation: Activation, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
    if isinstance(activation, Identity | Clip) or activation == Relu():
        return activation.apply(lower), activation.apply(upper)
    if isinstance(activation, Curve):
        return activation.range(lower, upper)
    if isinstance(activation, Sin):
        return _wave(np.sin, lower, upper)
    # The others turn at 0 or nowhere.
    ends = activation.apply(np.stack([lower, upper, np.clip(0, lower, upper)]))
    return _outward(ends.min(axis=0), ends.max(axis=0))


def slope_range(activation: Activation, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
    """The least and the greatest slope between any two points of the range."""
    match activation:
        case Identity():
            return np.ones(lower.shape), np.ones(lower.shape)
        case Relu(leak):
            return _leaking(leak, (lower >= 0).astype(float), (~(upper <= 0)).astype(float))
        case Clip(floor, ceiling):
            is_inside, is_outside = (
                (lower >= floor) & (upper <= ceiling),
                (upper <= floor) | (lower >= ceiling),
            )
            return is_inside.astype(float), (~is_outside).astype(float)
        case Sigmoid() | Tanh():
            scale = 1 if isinstance(activation, Sigmoid) else 2
            powers = np.exp(-scale * np.stack([np.maximum(-lower, upper), np.abs(np.clip(0, lower, upper))]))
            least, most = _outward(*(scale**2 * powers / (1 + powers) ** 2))
            return np.maximum(least, 0), most
        case Sin():
            return _wave(np.cos, lower, upper)
        case Curve():
            return activation.slope_range(lower, upper)
        case Square():
            return 2 * lower, 2 * upper
    raise TypeError(f"there is no rule for the slopes of {activation}")


def line_through(
    activation: Activation, ends: tuple[Floats, Floats], values: tuple[Floats, Floats]
) -> tuple[Floats, Floats, Floats]:
    """A line's slope and offset, and how far the function strays from it, given its `value_range`.

    The caller pays for the rounding of a few operations.
    """
    (first, last), (lower, upper) = ends, values
    if activation == Relu():
        slope = upper / (upper - np.minimum(first, 0))
        gap = np.maximum(-slope * first, 0) / 2 * (first < 0)
        return slope, gap, gap
    least, most = slope_range(activation, first, last)
    slope, middle = (least + most) / 2, (first + last) / 2
    low, high = value_range(activation, middle, middle)
    offset = (low + high) / 2 - slope * middle
    gap = (high - low) / 2 + (most - least) * (last - first) / 4
    if (is_flat := ~(gap < (upper - lower) / 2)).any():  # the range alone says more
        slope = np.where(is_flat, 0, slope)
        offset, gap = (
            np.where(is_flat, (lower + upper) / 2, offset),
            np.where(is_flat, (upper - lower) / 2, gap),
        )
    return slope, offset, gap


def secant_range(
    activation: Activation, first: tuple[Floats, Floats], second: tuple[Floats, Floats]
) -> tuple[Floats, Floats]:
    """The least and the greatest slope between a point of one range and a point of the other."""
    if first is second:
        return slope_range(activation, *first)
    least, most = slope_range(activation, np.minimum(first[0], second[0]), np.maximum(first[1], second[1]))
    if not isinstance(activation, Relu):
        return least, most
    # A ReLU is convex, so its secant rises with both of its ends.
    low, high = (
        (np.maximum(a, 0) + np.maximum(b, 0)) / (np.abs(a) + np.abs(b))
        for a, b in zip(first, second, strict=True)
    )
    low, high = _outward(*_leaking(activation.leak, low, high))
    widest = _ERROR * abs(activation.leak)
    return np.fmax(least, low - widest), np.fmin(most, high + widest)


def _leaking(leak: float, least: Floats, most: Floats) -> tuple[Floats, Floats]:
    """A leaky ReLU's slopes, from a plain one's."""
    if not leak:
        return least, most
    least, most = least + leak * (1 - least), most + leak * (1 - most)
    return np.minimum(least, most), np.maximum(least, most)


def _wave(wave: Callable[[Floats], Floats], lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
    """A sine or a cosine, whose slope is at most 1."""
    middle = lower / 2 + upper / 2
    reach = (upper - lower) / 2 + _ERROR * (1 + np.abs(lower) + np.abs(upper))
    return np.maximum(wave(middle) - reach, -1), np.minimum(wave(middle) + reach, 1)


def _outward(lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
    return lower - _ERROR * np.abs(lower) - _TINY, upper + _ERROR * np.abs(upper) + _TINY
