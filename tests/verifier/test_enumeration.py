"""What enumeration adds to the contract that all methods share: stars, and the set that they make."""

import itertools
import json
import math
from dataclasses import replace

import numpy as np
import pytest
from command_files import DIFFERENCE, cli, write_chain, write_property
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog
from verifier_oracles import cube, least_by_integer_program, query_of, random_layers, random_network

import preshrunk
from preshrunk import Enumeration, InputError, Network, Verdict, box, output_set
from preshrunk.model.activations import Clip, Relu, Sigmoid

ROUNDING = 1e-9


def enumerate_safe(network, radius=1, **settings):
    """The property holds by far, so any bound would prove it at once."""
    query = query_of(network, cube(network.input_size, radius), [np.eye(1, network.output_size)], -1e6)
    return preshrunk.verify(network, query, method=Enumeration(), **settings)


def patterns_with_interior(weights, biases):
    inputs, count = weights[0].shape[1], 0
    for pattern in itertools.product(*(itertools.product((0, 1), repeat=len(bias)) for bias in biases[:-1])):
        values, rows = np.eye(inputs, inputs + 1), []
        for weight, bias, on in zip(weights, biases, map(np.array, pattern), strict=False):
            z = weight @ values + np.outer(bias, np.eye(inputs + 1)[-1])
            values, rows = z * on[:, None], [*rows, *(z * (1 - 2 * on)[:, None])]
        table = np.array(rows)
        depth = linprog(
            -np.eye(inputs + 1)[-1],
            np.column_stack([table[:, :-1], np.ones(len(table))]),
            -table[:, -1],
            bounds=[(-1, 1)] * inputs + [(None, None)],
        )
        count += -depth.fun > ROUNDING
    return count


def covers(star, x):
    inside = (star.box[0] <= x).all() and (x <= star.box[1]).all()
    return inside and (star.constraints @ x <= star.limits).all()


@settings(max_examples=12)
@given(st.integers(0, 2**31), st.sampled_from([1, 2, 4, 20]), st.sampled_from([(6,), (3, 3), (2, 2, 2)]))
def test_stars_are_the_activation_patterns(seed, inputs, hidden):
    layers = random_layers(seed, (inputs, *hidden, 1))
    answer = enumerate_safe(Network.dense(*layers))
    assert (answer.verdict, answer.stars) == (Verdict.UNSAT, patterns_with_interior(*layers))


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(("inputs", "planes"), [(1, 150), (2, 70), (4, 20), (18, 11)])
def test_stars_of_one_layer_are_the_cells_of_its_hyperplanes(inputs, planes, threads):
    """Zaslavsky's count. These walks outlast a turn, and the first is deeper than the stack."""
    (first, last), (bias, _) = random_layers(0, (inputs, planes, 1))
    if inputs == 1:
        first, bias = np.ones((planes, 1)), np.arange(planes)
    network = Network.dense([first, 1e-9 * last], [bias, [0]])
    answer = enumerate_safe(network, 2**20, threads=threads)
    assert answer.stars == sum(math.comb(planes, k) for k in range(inputs + 1))


def test_neurons_that_share_a_hyperplane_split_once():
    network = Network.dense([np.outer(np.arange(-15, 15), [1, 3]), np.ones((1, 30))], [np.zeros(30), [0]])
    assert enumerate_safe(network).stars == 2


@pytest.mark.parametrize("activation", [Relu(), Relu(0.1), Clip(np.zeros(5), np.full(5, 0.4))], ids=str)
def test_each_input_lies_in_one_star_that_gives_its_outputs(activation):
    network, lower, upper = random_network(3, (4, 5, 5, 2), activation), [-1, 0.3, 0, -2], [1, 0.3, 3, 0]
    stars = output_set(network, box(lower, upper), threads=2).stars
    assert len(stars) > 20
    for x in np.random.default_rng(0).uniform(lower, upper, (60, 4)):
        (star,) = (star for star in stars if covers(star, x))
        assert star.centre + star.generators @ x == pytest.approx(network(x)[0], abs=ROUNDING)


def test_bounds_are_the_extremes():
    weights, biases = random_layers(1, (3, 7, 6, 1))
    (lower,), (upper,) = output_set(Network.dense(weights, biases), cube(3)).bounds
    negated = [*weights[:-1], -weights[-1]], [*biases[:-1], -biases[-1]]
    assert lower == pytest.approx(least_by_integer_program(weights, biases), abs=1e-6)
    assert upper == pytest.approx(-least_by_integer_program(*negated), abs=1e-6)


def test_membership_is_of_the_union_and_not_its_hull():
    network = Network.dense(*DIFFERENCE)
    outputs = output_set(network, box([0, 0], [1, 1]))
    assert (0.5, 0.5) in outputs
    assert (0.5, 0.25) not in outputs
    assert (1.01, 0) not in outputs
    assert network(outputs.preimage([0.5, 0]))[0] == pytest.approx([0.5, 0], abs=2e-6)
    with pytest.raises(InputError, match="2 finite numbers"):
        outputs.preimage([0.5])


def test_each_box_of_a_domain_has_its_stars():
    outputs = output_set(Network.dense(*DIFFERENCE), [box([3, 1], [3, 1]), box([0, 5], [1, 6])])
    assert len(outputs.stars) == 2
    outwards = (outputs.bounds - [[2, 0], [6, 2]]) * [[-1], [1]]
    assert ((outwards >= 0) & (outwards < ROUNDING)).all()


@pytest.mark.parametrize(("relation", "verdict"), [("<", Verdict.UNSAT), ("<=", Verdict.SAT)])
def test_a_margin_of_exactly_zero_is_settled(tmp_path, relation, verdict):
    spec = write_property(tmp_path / "p.vnnlib", f"({relation} Y_1 0.0)")
    assert (
        preshrunk.verify(Network.dense(*DIFFERENCE), spec, method="enumerate", timeout=20).verdict is verdict
    )


def test_a_violation_within_the_errors_is_never_proved_away():
    network = Network.dense(*DIFFERENCE)
    loose = replace(
        network, layers=(replace(network.layers[0], bias_radius=np.full(2, 0.1)), network.layers[1])
    )
    query = query_of(network, cube(2), [[[-1, 0]]], -2.05)
    assert preshrunk.verify(network, query, method="enumerate").verdict is Verdict.UNSAT
    assert preshrunk.verify(loose, query, method="enumerate", timeout=20).verdict is Verdict.UNKNOWN


def test_running_out_of_time_gives_no_proof_and_no_partial_set():
    network = random_network(0, (10, 60, 60, 1))
    assert enumerate_safe(network, timeout=0.1).verdict is Verdict.TIMED_OUT
    with pytest.raises(TimeoutError):
        output_set(network, cube(10), timeout=0.1)


def test_too_many_undecided_neurons_are_refused():
    network = Network.dense([np.ones((2600, 1)), np.ones((1, 2600))], [np.zeros(2600), [0]])
    answer = enumerate_safe(network)
    assert (answer.verdict, "too many" in answer.reason) == (Verdict.UNKNOWN, True)
    with pytest.raises(InputError, match="too many"):
        output_set(network, cube(1))


def test_a_smooth_network_is_refused():
    network = random_network(0, (2, 3, 1), Sigmoid())
    with pytest.raises(InputError, match=r"piecewise linear.*Sigmoid"):
        enumerate_safe(network)
    with pytest.raises(InputError, match="piecewise linear"):
        output_set(network, cube(2))


def test_an_unknown_method_is_refused():
    with pytest.raises(InputError, match="branch-and-bound or enumerate"):
        preshrunk.verify("net.onnx", "p.vnnlib", method="stars")


def test_the_commands_report_the_stars(tmp_path):
    files = (
        write_chain(tmp_path / "net.onnx", *DIFFERENCE),
        write_property(tmp_path / "p.vnnlib", "(>= Y_0 2)"),
    )
    assert "stars checked: 2" in cli("verify", *files, "--method", "enumerate").stderr
    assert json.loads(cli("verify", *files, "--json").stdout)["stars"] is None
    (tmp_path / "list.csv").write_text("net.onnx,p.vnnlib\n")
    for method, stars in (("branch-and-bound", None), ("enumerate", 2)):
        cli("batch", tmp_path / "list.csv", "-o", tmp_path / "out.csv", "--method", method)
        assert json.loads((tmp_path / "out.csv.details.jsonl").read_text())["stars"] == stars
