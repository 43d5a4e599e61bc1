"""The natural units of a sample's columns. Every scale is positive."""

import math

import numpy as np

from preshrunk.model.arrays import Floats

_MOST_INPUTS_WITH_OWN_UNITS = 64


def shared_scale(values: Floats) -> Floats:
    """One standard deviation for all columns."""
    spread = math.sqrt((values - values[0]).var(axis=0).mean())
    return np.full(values.shape[1], spread or np.abs(values).max() or 1.0)


def own_scale(values: Floats) -> Floats:
    """Each column's standard deviation. A constant one takes the shared scale."""
    spread = (values - values[0]).std(axis=0)
    return np.where(spread > 0, spread, shared_scale(values))


def input_scale(inputs: Floats) -> Floats:
    """The inputs' units. A few have their own. Many are pixels or the like, where a quiet one stays quiet."""
    return own_scale(inputs) if inputs.shape[1] <= _MOST_INPUTS_WITH_OWN_UNITS else shared_scale(inputs)
