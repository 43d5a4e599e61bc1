import json
from types import SimpleNamespace

import numpy as np
import pytest
from abstraction_networks import chain, samples
from command_files import cli, write_property

from preshrunk import InputError, abstract, box, load_network, save_network
from preshrunk.abstraction import LinearCombination, abstract_network
from preshrunk.abstraction.holdout import FOLDS, Holdout
from preshrunk.formats.samples import Samples
from preshrunk.model.clock import HIT_NOTE

NETWORK = chain([2, 20, 20, 2], seed=4)
INPUTS = samples(NETWORK, 300)
SQUARE = box([-1, -1], [1, 1])


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_network(NETWORK, "net.onnx")
    np.savez("fit.npz", x=INPUTS, y=NETWORK(INPUTS).argmax(axis=1))
    write_property(tmp_path / "domain.vnnlib", "(<= X_0 1)", box=((0, 1), (0, 1)))
    write_property(tmp_path / "false.vnnlib", "(<= Y_0 1000)")
    return tmp_path


def run(line):
    return cli("abstract", "net.onnx", "-o", "out.onnx", *line.split())


def agreement(network, small, inputs):
    return np.mean(small(inputs).argmax(axis=1) == network(inputs).argmax(axis=1))


def test_the_report_describes_the_written_file(folder):
    fresh = samples(NETWORK, 500, seed=9)
    np.savez("test.npz", x=np.concatenate([fresh, INPUTS]), y=np.zeros(800))
    done = run("--inputs fit.npz --test-inputs test.npz --reduce 0.8 --decision argmax --json")
    record, small = json.loads(done.stdout), load_network("out.onnx")
    (measured,) = record["measurements"]
    assert record["small"]["hidden_neurons"] == small.network.hidden_neurons == 8
    assert measured["agreement"]["value"] == agreement(NETWORK, small.run, fresh)
    assert measured["accuracy"]["value"] == np.mean(small.run(fresh).argmax(axis=1) == 0)


def test_the_theorem_is_labelled_wherever_it_appears(folder):
    line = "--domain domain.vnnlib --neurons 9 --method variance"
    assert "sampled inputs only" in run(line).stdout
    assert "sampled inputs only" in json.loads(run(line + " --json").stdout)["sampled_error_bound"]["scope"]


def test_syntactic_methods_need_no_inputs(folder):
    done = run("--reduce 0.5 --method bisimulation")
    assert (done.exit_code, load_network("out.onnx").network.hidden_neurons) == (0, 20)
    assert "Nothing was measured" in done.stderr


def test_the_input_limits_of_a_nnet_file_stay(shared, tmp_path):
    network = load_network(next((shared / "data/nnet").glob("*.nnet"))).network
    limits = network.layers[0].activation
    result = abstract(network, tmp_path / "small.nnet", domain=box(limits.lower, limits.upper), reduce=0.9)
    small = load_network(result.path).network
    assert small.hidden_widths[0] == network.input_size
    assert np.array_equal(small(limits.upper + 1), small(limits.upper))


def test_a_missed_goal_is_status_1(folder):
    done = run("--inputs fit.npz --reduce 0.5 --property false.vnnlib")
    assert done.exit_code == 1
    assert not (folder / "out.onnx").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--reduce 0.5", "needs inputs"),
        ("--inputs fit.npz", "exactly one size"),
        ("--inputs fit.npz --reduce 0.5 --neurons 3", "exactly one size"),
        ("--inputs fit.npz --reduce 80", "such as 0.8"),
        ("--inputs fit.npz --reduce nan", "such as 0.8"),
        ("--inputs fit.npz --reduce 0.99", "leave a layer empty"),
        ("--inputs fit.npz --min-agreement 0.9", "--decision"),
        ("--inputs fit.npz --reduce 0.5 --agree-on fit.npz", "--decision or --agree-within"),
        ("--inputs fit.npz --reduce 0.5 --agree-within 1", "goes with --agree-on"),
        ("--inputs fit.npz --reduce 0.5 --distill --property false.vnnlib", "undo each other"),
        ("--inputs fit.npz --method exact", "Give --domain"),
        ("--domain domain.vnnlib --method exact --reduce 0.5", "Leave out the size"),
        ("--reduce 0.5 --method bisimulation --distill", "inputs to hold out"),
        ("--inputs fit.npz --reduce 0.5 -o net.onnx", "would be overwritten"),
        ("--inputs fit.npz --test-inputs fit.npz --reduce 0.5", "also fitted"),
        ("--inputs absent.npz --reduce 0.5", "absent.npz"),
    ],
)
def test_bad_input(folder, line, message):
    done = run(line)
    assert done.exit_code == 2
    assert message in done.stderr
    assert not (folder / "out.onnx").exists()


@pytest.mark.parametrize(
    "arguments",
    [
        {"inputs": [[1, 2, 3]]},
        {"inputs": [[1, np.nan]]},
        {"domain": box(0, 1)},
        {"method": "best"},
        {"method": 3},
    ],
)
def test_bad_objects(arguments):
    with pytest.raises(InputError):
        abstract(NETWORK, **{"inputs": INPUTS, "reduce": 0.5} | arguments)


def test_one_file_is_fitted_whole_and_measured_honestly():
    """Twenty neurons reproduce any twenty rows, so only rows that were held out show an error."""
    network, method = chain([30, 60, 3]), LinearCombination()
    inputs = np.tile(samples(network, 20), (3, 1))
    result = abstract(network, inputs=inputs, neurons=25, method=method)
    assert result.kept[0] == tuple(abstract_network(network, inputs, neurons=25, method=method).kept[0])
    assert np.abs(result.network(inputs) - network(inputs)).max() < 1e-4
    assert result.fidelity.rms_error.value > 0.1


@pytest.mark.parametrize("count", [50, 12_000])
def test_no_trial_sees_what_was_fitted(count):
    given = Samples(np.tile(samples(NETWORK, count // 2), (2, 1)))
    holdout = Holdout(NETWORK, [SQUARE], given)
    trials = [trial for group in holdout.measuring.values() for trial in group]
    assert len(trials) == 1 + (FOLDS if count == 50 else 1)
    for trial in trials:
        assert not np.isin(trial.samples.inputs[:, 0], holdout.fitted(trial.fold)[:, 0]).any()


@pytest.mark.parametrize(
    "source",
    [{"domain": box(np.full(6, -1), 1)}, {"inputs": np.random.default_rng(5).uniform(-1, 1, (1000, 6))}],
)
def test_min_agreement_is_reached_on_fresh_inputs(source):
    network = chain([6, 30, 30, 4], seed=1)
    result = abstract(network, min_agreement=0.9, decision="argmax", **source)
    assert 0.9 <= agreement(network, result.network, samples(network, 20_000, seed=8)) < 0.96


def test_distillation_is_kept_only_where_it_helps(monkeypatch):
    plain = abstract(NETWORK, domain=SQUARE, neurons=6)
    monkeypatch.setattr("preshrunk.abstraction.sizing._DISTILLING_STEPS", 4000)
    tuned = abstract(NETWORK, domain=SQUARE, neurons=6, distill=True)
    assert tuned.distilled
    assert tuned.fidelity.rms_error.value < plain.fidelity.rms_error.value

    monkeypatch.setattr("preshrunk.training.students.fine_tune", lambda *_, **__: chain([2, 3, 3, 2]))
    spoilt = abstract(NETWORK, domain=SQUARE, neurons=6, distill=True)
    assert spoilt.distilled is False
    assert np.array_equal(spoilt.network(INPUTS), plain.network(INPUTS))


def test_a_rate_that_spoils_the_network_is_followed_by_a_lower_one(monkeypatch):
    rates = []

    def fine_tune(*_, rate, **__):
        rates.append(rate)
        return NETWORK if rate < rates[0] else chain([2, 3, 3, 2])

    monkeypatch.setattr("preshrunk.training.students.fine_tune", fine_tune)
    assert abstract(NETWORK, domain=SQUARE, neurons=2, distill=True).network is NETWORK


def test_a_time_limit_hurries_the_distillation_or_leaves_it_out(monkeypatch):
    clock, shares = SimpleNamespace(now=0.0, monotonic=lambda: clock.now), []

    def fine_tune(*_, hurry, **__):
        hurry(0.01)
        clock.now += 40
        shares.append(hurry(0.02))
        return NETWORK

    monkeypatch.setattr("preshrunk.model.deadline.time", clock)
    monkeypatch.setattr("preshrunk.training.students.fine_tune", fine_tune)
    skipped = abstract(NETWORK, inputs=INPUTS, neurons=2, distill=True, timeout=1)
    assert (skipped.distilled, shares) == (False, [])
    hurried = abstract(NETWORK, inputs=INPUTS, neurons=2, distill=True, timeout=200)
    twin, result = shares
    assert twin == result > 0.2
    assert HIT_NOTE in skipped.notes and HIT_NOTE in hurried.notes
