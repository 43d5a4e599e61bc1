"""The checker's minimum of one variable's term, against a dense sample in extended precision."""

import numpy as np
import pytest

from preshrunk.checker.bounds import lowest
from preshrunk.problem.lowering import IDENTITY, RELU, SIGMOID, SIN, SQUARE

FUNCTIONS = {
    IDENTITY: lambda z: z,
    RELU: lambda z: np.maximum(z, 0),
    SIGMOID: lambda z: 1 / (1 + np.exp(-z)),
    SIN: np.sin,
    SQUARE: np.square,
}


@pytest.mark.parametrize("kind", FUNCTIONS)
def test_lowest_is_sound_and_tight(kind):
    rng = np.random.default_rng(kind)
    for _ in range(300):
        lower, upper = np.sort(rng.normal(size=2) * rng.choice([0.1, 3, 12]))
        outer, inner = rng.normal() * rng.choice([0, 1, 1, 1]), rng.normal() * rng.choice([0, 0.1, 1])
        z = np.append(np.linspace(lower, upper, 2001), np.clip(0, lower, upper)).astype(np.longdouble)
        sampled = (outer * FUNCTIONS[kind](z) - inner * z).min()
        assert sampled - 2e-3 <= lowest(kind, lower, upper, outer, inner) <= sampled


@pytest.mark.parametrize("kind", FUNCTIONS)
@pytest.mark.parametrize("poison", [np.nan, np.inf, 1e200])
def test_numbers_out_of_range_bound_nothing(kind, poison):
    assert lowest(kind, -1.0, 1.0, poison, 1.0) == lowest(kind, -1.0, 1.0, 1.0, poison) == -np.inf
