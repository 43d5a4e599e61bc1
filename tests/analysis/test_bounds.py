import json
from dataclasses import replace

import numpy as np
import pytest
from analysis_oracles import kinks, random_network, spike
from command_files import DIFFERENCE, cli, write_chain, write_property

from preshrunk import InputError, Network, bounds, box
from preshrunk.analysis.extremes import extremes
from preshrunk.report.bounds_in_words import at_least, at_most


@pytest.mark.parametrize("seed", range(6))
def test_ranges_close_in_on_the_exact_ones(seed):
    network = random_network(seed, [1, 12, 12, 3])
    exact = network(np.concatenate([kinks(network, -3, -1), kinks(network, 0.5, 2)]))
    found = extremes(network, [box(-3, -1), box(0.5, 2)], tolerance=1e-4, threads=1)
    assert found.converged
    for output, each in enumerate(found.ranges):
        for end, sign in ((each.lower, -1), (each.upper, 1)):
            truth = (sign * exact[:, output]).max()
            assert sign * end.attained - 1e-12 <= truth <= sign * end.proved <= truth + 1e-4
            assert network(end.inputs)[0, output] == pytest.approx(end.attained)
            assert -3 <= end.inputs[0] <= -1 or 0.5 <= end.inputs[0] <= 2


def test_a_peak_that_samples_miss_is_attained():
    upper = extremes(spike(0.375, 2**-16), [box(0, 1)], tolerance=0.01).ranges[0].upper
    assert 0.99 <= upper.attained <= 1 <= upper.proved <= 1.01


def test_a_branch_limit_is_repeatable_and_still_bounds():
    network, region = random_network(0, [6, 30, 30, 30, 2]), [box(-np.ones(6), 1)]
    first, second = (extremes(network, region, max_branches=5, threads=1) for _ in range(2))
    outputs = network(np.random.default_rng(1).uniform(-1, 1, (5000, 6)))
    assert first == second and not first.converged
    assert np.isfinite(first.proved).all()
    assert (first.proved[0] <= outputs).all() and (outputs <= first.proved[1]).all()


def test_nothing_is_called_proved_without_time():
    lower, upper = extremes(random_network(0, [2, 4, 1]), [box([0, 0], 1)], timeout=0).proved
    assert (lower[0], upper[0]) == (-np.inf, np.inf)


@pytest.mark.parametrize("region", [box([0.1, 0], [0.1, 0]), box([0, 0], [1, 1])])
def test_constant_outputs_and_single_points_end(region):
    found = bounds(Network.dense([[[0, 0], [1, 1]]], [[7, 0]]), region)
    assert found.converged
    assert found.outputs[0].lower.proved <= 7 <= found.outputs[0].upper.proved < 7.001


@pytest.mark.parametrize("log", [False, True])
def test_probabilities_follow_from_the_logits(log):
    network = replace(random_network(1, [1, 8, 3]), softmax=((0, 1, 2),), log_softmax=log)
    found, outputs = bounds(network, box(-1, 1)), network(np.linspace(-1, 1, 2001))
    for each, column in zip(found.outputs, outputs.T, strict=True):
        assert each.lower.proved <= each.lower.attained <= column.min() + 1e-6
        assert column.max() - 1e-6 <= each.upper.attained <= each.upper.proved
        assert each.upper.proved - each.lower.proved < 3 * np.ptp(column)


@pytest.mark.parametrize("seed", range(4))
def test_the_first_pass_bounds_every_box(seed):
    network = random_network(seed, [1, 12, 12, 3])
    exact = network(np.concatenate([kinks(network, -3, -1), kinks(network, 0.5, 2)]))
    found = extremes(network, [box(-3, -1), box(0.5, 2)], max_branches=0)
    assert found.branches == 0 and np.isfinite(found.proved).all()
    assert (found.proved[0] <= exact).all() and (exact <= found.proved[1]).all()


def test_the_first_pass_covers_a_peak_that_samples_miss():
    upper = extremes(spike(0.375, 2**-16), [box(0, 1)], max_branches=0).ranges[0].upper
    assert upper.attained < 0.01 and 1 <= upper.proved < np.inf


def test_overflow_is_an_input_error():
    with pytest.raises(InputError, match="scale"):
        bounds(Network.dense([[[1e200]]], [[0]]), box(0, 1e200))


def test_command(tmp_path):
    net = write_chain(tmp_path / "net.onnx", *DIFFERENCE)
    domain = write_property(tmp_path / "domain.vnnlib", "(<= X_0 0.5)")
    uppers = [
        o["upper"] for o in json.loads(cli("bounds", net, "--domain", domain, "--json").stdout)["outputs"]
    ]
    assert [upper["attained"] for upper in uppers] == [1, 0.5]
    assert 0.5 <= uppers[1]["proved"] < 0.501
    assert "within the tolerance" in cli("bounds", net, "--domain", domain).stdout
    assert cli("bounds", net).exit_code == 2


def test_printed_bounds_are_rounded_outward():
    assert (at_least(0.12345678), at_most(0.12345612)) == ("0.123456", "0.123457")
    assert (at_least(-0.12345612), at_most(0.5), at_most(np.inf)) == ("-0.123457", "0.5", "inf")
    assert at_most(0.1) == "0.100001"  # that float is a little more than a tenth
