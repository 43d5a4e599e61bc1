"""The bounds that proofs rest on, against the functions that they bound."""

from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from verifier_oracles import (
    LIMIT,
    cube,
    exact_outputs,
    least_by_integer_program,
    query_of,
    random_layers,
    random_network,
    tightened,
)

from preshrunk.model.activations import Clip, MaxPool, Relu, Sigmoid, Sin, Square, Tanh
from preshrunk.model.certificate import STEEP_CHORD
from preshrunk.model.linear import Convolution, Dense, Sparse
from preshrunk.model.network import Layer, Network, Tensor, Term
from preshrunk.model.verification import Verdict
from preshrunk.model.window import Window
from preshrunk.problem.lowering import RELU, SIGMOID, SIN, SQUARE
from preshrunk.verifier.bound_tightening.by_branching import BranchingTightener
from preshrunk.verifier.bound_tightening.targets import level_circuit, targets_of
from preshrunk.verifier.bounds import relaxations
from preshrunk.verifier.bounds.propagation import ALL_ROWS, OPEN, UNSTABLE_ROWS, propagate_bounds
from preshrunk.verifier.solving import solve

FUNCTIONS = {
    RELU: lambda z: np.maximum(z, 0),
    SIGMOID: lambda z: (1 + np.tanh(z / 2)) / 2,
    SIN: np.sin,
    SQUARE: np.square,
}
numbers = st.floats(-20, 20).filter(lambda x: x == 0 or abs(x) > 1e-9)


@pytest.mark.parametrize("kind", FUNCTIONS)
@given(ends=st.tuples(numbers, numbers), outer=numbers, slope=st.floats(-1.5, 1.5) | st.floats(0, 0.25))
def test_lowest_is_the_minimum(kind, ends, outer, slope):
    lower, upper = sorted(ends)
    z = np.append(np.linspace(lower, upper, 20001), np.clip(0, lower, upper)).astype(np.longdouble)
    sampled = (outer * FUNCTIONS[kind](z) - outer * slope * z).min()
    assert sampled - 1e-4 <= relaxations.lowest(kind, lower, upper, outer, outer * slope) <= sampled + 1e-290


@given(z=numbers)
def test_the_sigmoid_is_enclosed_to_the_last_bit(z):
    low, high = relaxations.value_range(SIGMOID, z, z)
    assert Decimal(low) < 1 / (1 + (-Decimal(z)).exp()) < Decimal(high)


@settings(max_examples=40)
@given(seed=st.integers(0, 2**31), scale=st.sampled_from([1e-30, 1.0, 1e6]))
def test_bounds_enclose_exact_values_to_the_last_bit(seed, scale):
    """The network is linear and rises with each input, so its bounds have no slack but that for rounding."""
    rng = np.random.default_rng(seed)
    weights = [np.abs(rng.normal(size=shape)) * scale for shape in ((6, 3), (6, 6), (1, 6))]
    biases = [rng.normal(size=len(weight)) * scale for weight in weights]
    biases[0] += weights[0].sum(axis=1) - np.minimum(biases[0], 0)
    biases[1] = np.abs(biases[1])
    circuit, _ = tightened(Network.dense(weights, biases))
    output = circuit.variables[-2]
    low, high = (exact_outputs(weights, biases, [x] * 3)[0] for x in (-1, 1))
    assert Fraction(output["lower"]) < low <= high < Fraction(output["upper"])
    assert output["upper"] - output["lower"] <= high - low + 1e-9 * (abs(low) + abs(high))


def assert_brackets_the_least_output(network, radius=Fraction(1)):
    """A grid over two inputs comes close to the least output, from above."""
    grid = float(radius) * np.stack(np.meshgrid(*[np.linspace(-1, 1, 301)] * 2), -1).reshape(-1, 2)
    outputs = network(grid)[:, 0]
    step = (
        np.abs(np.diff(outputs.reshape(301, 301))).max() + np.abs(np.diff(outputs.reshape(301, 301).T)).max()
    )
    for bound, verdict in ((outputs.min() + 1e-5, Verdict.SAT), (outputs.min() - step - 1e-5, Verdict.UNSAT)):
        query = query_of(network, cube(2, radius), [[[1]]], bound)
        assert solve(network, query, timeout=LIMIT).verdict is verdict


def back_substituted(matrices, biases, radius):
    """CROWN on dense matrices, for every row, intersected with intervals: each layer's bounds."""
    bounds = []
    for depth, (matrix, bias) in enumerate(zip(matrices, biases, strict=True)):
        rows, constant = np.vstack([matrix, -matrix]), np.concatenate([bias, -bias])
        for earlier in range(depth - 1, -1, -1):
            low, high = bounds[earlier]
            chord = (np.maximum(high, 0) - np.maximum(low, 0)) / (high - low)
            if earlier == depth - 1:
                ends = np.where(rows > 0, np.maximum(low, 0), np.maximum(high, 0))
                by_intervals = constant + (rows * ends).sum(axis=1)
            constant = constant - np.minimum(rows, 0) @ (chord * np.minimum(low, 0))
            rows = rows * np.where(rows < 0, chord, chord > STEEP_CHORD)
            rows, constant = rows @ matrices[earlier], constant + rows @ biases[earlier]
        least = constant - radius * np.abs(rows).sum(axis=1)
        low, negated_high = np.split(np.maximum(least, by_intervals) if depth else least, 2)
        bounds.append((low, -negated_high))
    return bounds


@pytest.mark.parametrize("seed", range(3))
def test_substitution_through_convolutions_matches_dense_matrices(seed):
    rng, layers = np.random.default_rng(seed), []
    plain = {"strides": (1, 1), "dilations": (1, 1), "pads_before": (0, 0), "pads_after": (0, 0)}
    for depth, (reads, writes) in enumerate(((1, 3), (3, 5), (5, 2))):
        window = Window(input_shape=(12 - 2 * depth,) * 2, kernel_shape=(3, 3), **plain)
        kernel = Convolution(rng.normal(size=(writes, reads, 3, 3)) / 3, window)
        layers.append(Layer((Term(depth, kernel),), rng.normal(size=kernel.outputs), Relu()))
    layers.append(Layer((Term(3, Dense(rng.normal(size=(1, 72)))),), np.zeros(1)))
    network = Network(tuple(layers), (Tensor("x", (144,)),), (Tensor("y", (1,)),))
    maps = [layer.terms[0].map for layer in layers]
    expected = back_substituted([m.apply(np.eye(m.inputs)).T for m in maps], [x.bias for x in layers], 0.25)
    variables = np.sort(
        tightened(network, cube(network.input_size, 0.25), ALL_ROWS)[0].variables, order="name"
    )[144:-1]
    for name, side in (("lower", 0), ("upper", 1)):
        np.testing.assert_allclose(variables[name], np.concatenate([e[side] for e in expected]), atol=1e-7)
    # Rows that intervals decide may stay looser, and the others are gathered from several blocks.
    some = np.sort(tightened(network, cube(network.input_size, 0.25))[0].variables, order="name")[444:764]
    unstable = (some["lower"] < 0) & (some["upper"] > 0)
    assert 20 < unstable.sum() < 200
    np.testing.assert_allclose(some["lower"][unstable], expected[1][0][unstable], atol=1e-7)


@pytest.mark.parametrize("activation", [Relu(), Tanh()], ids=repr)
def test_a_circuit_too_large_for_linear_programs_is_verified(activation):
    assert_brackets_the_least_output(random_network(0, (2, 120, 120, 120, 1), activation), Fraction(3))


CLIP = Clip(np.array([-0.2, -np.inf, 0, 0.1, -1, -np.inf]), np.array([0.3, 0.1, np.inf, 0.1, 1, np.inf]))


@pytest.mark.parametrize(
    "activation", [Relu(0.1), Relu(-1), Relu(2), CLIP, Sigmoid(), Tanh(), Sin(), Square()], ids=repr
)
@pytest.mark.parametrize("seed", range(3))
def test_every_activation_is_verified(activation, seed):
    assert_brackets_the_least_output(random_network(seed, (2, 6, 6, 1), activation), Fraction(3))


@pytest.mark.parametrize("seed", range(4))
def test_convolution_pooling_and_skips_are_verified(seed):
    rng = np.random.default_rng(seed)
    shape = {"input_shape": (4, 4), "dilations": (1, 1), "pads_before": (1, 1), "pads_after": (1, 1)}
    same, pool = (Window(kernel_shape=(3, 3), strides=(s, s), **shape) for s in (1, 2))
    skip = Sparse.select(np.arange(32), 32)
    layers = (
        Layer((Term(0, Dense(rng.normal(size=(32, 2)))),), rng.normal(size=32), Relu()),
        Layer(
            (Term(1, Convolution(rng.normal(size=(2, 2, 3, 3)) / 4, same)), Term(1, skip)),
            np.zeros(32),
            MaxPool(pool),
        ),
        Layer(
            (Term(2, Dense(rng.normal(size=(1, 8)))), Term(0, Dense(rng.normal(size=(1, 2))))), np.zeros(1)
        ),
    )
    assert_brackets_the_least_output(Network(layers, (Tensor("x", (2,)),), (Tensor("y", (1,)),)))


@pytest.mark.parametrize("activation", [Sigmoid(), Tanh()], ids=repr)
def test_smooth_networks_with_many_inputs_match_their_two_input_core(activation):
    """The network reads 20 inputs only through two sums, each of which ranges over [-1, 1]."""
    weights, biases = random_layers(5, (2, 5, 4, 1))
    grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, 401)] * 2), -1)
    least = Network.dense(weights, biases, activation)(grid).min()
    network = Network.dense([np.repeat(weights[0], 10, axis=1) / 10, *weights[1:]], biases, activation)
    for bound, verdict in ((least + 1e-4, Verdict.SAT), (least - 1e-3, Verdict.UNSAT)):
        assert solve(network, query_of(network, cube(20), [[[1]]], bound), timeout=LIMIT).verdict is verdict


def test_radii_widen_what_must_be_proved():
    def verdict(weight_radius, bias_radius):
        linear = Dense(np.ones((1, 1)), np.full((1, 1), weight_radius))
        layer = Layer((Term(0, linear),), np.zeros(1), bias_radius=np.full(1, bias_radius))
        network = Network((layer,), (Tensor("x", (1,)),), (Tensor("y", (1,)),))
        return solve(network, query_of(network, cube(1), [[[1]]], -1.1)).verdict

    assert verdict(0.04, 0.04) is Verdict.UNSAT
    assert verdict(0.11, 0) is verdict(0, 0.11) is Verdict.UNKNOWN


def test_lemmas_come_close_to_the_true_bounds_and_never_pass_them():
    weights, biases = random_layers(3, (20, 12, 5, 1))
    full, work = tightened(Network.dense(weights, biases))
    level = level_circuit(full, 1, work)
    targets, before = targets_of(level, full), full.variables.copy()
    assert len(targets) == 10
    targets["worth"] = 1 / targets["width"]
    BranchingTightener(level, full).prove(targets, 20_000, None, work)
    for row in range(5):
        neuron, old = full.variables[32 + row], before[32 + row]
        low, high = (
            sign
            * least_by_integer_program(
                [weights[0], sign * weights[1][[row]]], [biases[0], sign * biases[1][[row]]]
            )
            for sign in (1, -1)
        )
        allowed = 0.03 * (old["upper"] - old["lower"])
        assert low - allowed < neuron["lower"] <= low
        assert high <= neuron["upper"] < high + allowed
    old_width, width = (
        (bounds["upper"] - bounds["lower"])[32:37].sum() for bounds in (before, full.variables)
    )
    assert width < 0.9 * old_width


def test_lemmas_narrow_as_much_while_other_threads_wait():
    def bounds(others_wait):
        full, work = tightened(random_network(3, (20, 40, 8, 1)))
        work.others_wait[0], level = others_wait, level_circuit(full, 1, work)
        assert BranchingTightener(level, full).prove(targets_of(level, full), 4000, None, work)
        return full.variables[["lower", "upper"]].tolist()

    assert bounds(True) == bounds(False)


def test_a_neuron_that_a_split_squeezes_to_a_point_keeps_the_slope_that_the_checker_gives_it():
    circuit, work = tightened(Network.dense([[[1]], [[1]]], [[-1], [0]]))
    neuron = circuit.variables[1]
    neuron["lower"], neuron["imposed"] = 0, True
    assert propagate_bounds(circuit, circuit.weights[:0], work, UNSTABLE_ROWS) == OPEN
    assert neuron["upper"] < 1e-12
    assert neuron["low_slope"] == neuron["high_slope"] == 1
