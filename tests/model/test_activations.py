"""Each entry of the table of activations, against finite differences."""

from typing import get_args

import numpy as np
import pytest

from preshrunk.checker.system import SystemBuilder
from preshrunk.model.activations import (
    Activation,
    Clip,
    Curve,
    Identity,
    MaxPool,
    Relu,
    Sigmoid,
    Sin,
    Square,
    Tanh,
)
from preshrunk.model.curves import CURVES
from preshrunk.model.window import Window
from preshrunk.problem.lowering import diagonal
from preshrunk.verifier.circuits.building import CircuitBuilder

WINDOW = Window(
    input_shape=(4,), kernel_shape=(2,), strides=(1,), dilations=(1,), pads_before=(0,), pads_after=(1,)
)
ENTRIES = [
    Identity(),
    *map(Relu, (0, 0.1, -1)),
    Clip(np.full(4, -1.0), np.full(4, 2.0)),
    Sigmoid(),
    Tanh(),
    Sin(),
    Square(),
    MaxPool(WINDOW),
    *map(Curve, ("atan", "erf", "gelu", "gelu_tanh", "softplus", "elu", "probability")),
    *map(Curve, ("silu", "hard_swish")),
]
POINTS = np.random.default_rng(0).normal(0, 3, (500, 4))


def test_every_entry_is_tested():
    assert set(map(type, ENTRIES)) == set(get_args(Activation))


@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: type(entry).__name__)
def test_the_facts_are_those_of_the_function(entry):
    values = entry.apply(POINTS)
    slopes = np.stack([(entry.apply(POINTS + 1e-7 * step) - values) / 1e-7 for step in np.eye(4)], axis=1)
    assert entry.backward(POINTS, values, np.ones(values.shape)) == pytest.approx(
        slopes.sum(axis=2), abs=1e-4
    )
    assert np.abs(slopes).sum(axis=2).max() <= entry.steepness + 1e-4
    own = np.einsum("nii->ni", slopes)
    assert entry.slopes[0] - 1e-4 <= own.min() <= own.max() <= entry.slopes[1] + 1e-4
    assert entry.is_piecewise_linear == (len(np.unique(own.round(3))) <= 2)
    if entry.asymptotes:
        assert tuple(entry.apply(np.array([[-99.0, 99.0]]))[0]) == pytest.approx(entry.asymptotes)


@pytest.mark.parametrize("name", CURVES)
def test_a_curve_keeps_within_its_range_and_its_slopes(name):
    curve, (lower, upper) = Curve(name), np.sort(POINTS[:, :2] + 2 * POINTS[:, 2:3]).T / 3
    z = np.linspace(lower, upper, 200)
    values, (least, most), slopes = curve.apply(z), curve.range(lower, upper), curve.slope_range(lower, upper)
    is_defined = np.isfinite(most)
    assert is_defined.sum() > 100
    assert ((least <= values) & (values <= most))[:, is_defined].all()
    assert (values.min(axis=0) - least)[is_defined].max() < 0.02
    quotients = np.diff(values, axis=0) / np.diff(z, axis=0)
    assert ((slopes[0] - 1e-7 <= quotients) & (quotients <= slopes[1] + 1e-7))[:, is_defined].all()


@pytest.mark.parametrize("builder", [CircuitBuilder, SystemBuilder.of_inputs])
def test_an_unknown_kind_of_variable_is_an_error(builder):
    with pytest.raises(TypeError, match="kind 99"):
        builder(1).add(99, [diagonal(np.arange(1))])
