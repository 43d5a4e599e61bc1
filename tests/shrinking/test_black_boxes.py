"""Originals that can only be run. onnxruntime, or the function itself, is the oracle."""

import os
import time

import numpy as np
import onnxruntime
import pytest
from command_files import write_chain, write_property
from loop_files import write_plant
from onnx_graphs import Graph

import preshrunk
from preshrunk.formats.functions import function_black_box

SQUARE = preshrunk.box([-1, -1], [1, 1])
POINTS = np.random.default_rng(5).uniform(-1, 1, (2000, 2)).astype(np.float32)
QUICK = preshrunk.Recipe(training_steps=1200)


def smooth(folder, batch="n", ending=lambda g, z: z, outputs=1):
    """A network with smooth layers, which `shrink` only runs, with its batch in a Reshape."""
    random, g = np.random.default_rng(0), Graph(x=[batch, 2])
    hidden = g.Softplus(
        g.LayerNormalization(g.Gemm("x", random.normal(size=(2, 8)), 3 * random.normal(size=8)), np.ones(8))
    )
    hidden = g.Reshape(hidden, [1 if batch == 1 else -1, 8])
    return g.save(folder, ending(g, g.Gemm(hidden, random.normal(size=(8, outputs)))))


def outputs_of(path, points=POINTS):
    session = onnxruntime.InferenceSession(path)
    return np.vstack([session.run(None, {session.get_inputs()[0].name: row[None]})[0] for row in points])


def relative_error(got, wanted):
    return np.sqrt(np.square(got - wanted).mean()) / wanted.std()


@pytest.mark.parametrize("batch", [1, "n"])
def test_a_file_that_only_runs_is_shrunk_and_never_called_proved(tmp_path, batch):
    net = smooth(tmp_path, batch)
    wanted = outputs_of(net)
    limits = [preshrunk.outputs_within(SQUARE, outputs=1, upper=float(wanted.max()) + d) for d in (1, -0.003)]
    result = preshrunk.shrink(
        net, limits, tmp_path / "out", domain=SQUARE, neurons=12, training_steps=2000, calls=30_000
    )
    assert result.outcome == "proved"
    assert [item.before for item in result.properties] == ["no violation found", "violated"]
    assert (
        outputs_of(net, np.float32([result.properties[1].original.counterexample.inputs]))
        > wanted.max() - 0.003
    )
    assert relative_error(outputs_of(result.path), wanted) < 0.1
    assert preshrunk.check(result.path, limits[1], tmp_path / "out" / result.properties[1].certificate)
    assert result.original_size.multiply_adds == 2 * 8 + 8
    assert "never proved" in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize(
    ("ending", "outputs", "holds"),
    [
        (lambda g, z: g.Softmax(z), 3, lambda y: np.allclose(y.sum(axis=1), 1) and y.min() >= 0),
        (lambda g, z: g.Mul(g.Tanh(z), 2.0), 2, lambda y: np.abs(y).max() <= 2),
        (lambda g, z: g.Sigmoid(z), 1, lambda y: 0 <= y.min() <= y.max() <= 1),
    ],
)
def test_its_ending_is_kept(tmp_path, ending, outputs, holds):
    net = smooth(tmp_path, ending=ending, outputs=outputs)
    preshrunk.distill(net, tmp_path / "s.onnx", domain=SQUARE, hidden=[12], recipe=QUICK, calls=30_000)
    assert holds(outputs_of(tmp_path / "s.onnx", 100 * POINTS))
    assert np.abs(outputs_of(tmp_path / "s.onnx") - outputs_of(net)).mean() < 0.03


def test_estimate_compare_and_study_take_it(tmp_path):
    net, wanted = smooth(tmp_path), outputs_of(smooth(tmp_path))
    middle = float(np.median(wanted))
    spec = write_property(tmp_path / "p.vnnlib", f"(>= Y_0 {middle})", [(-1, 1)] * 2, 1)
    assert preshrunk.estimate(net, spec, samples=5000).share == pytest.approx(0.5, abs=0.05)

    found = preshrunk.compare(net, write_chain(tmp_path / "zero.onnx", [[[0, 0]]], [[0]]), SQUARE)
    assert found.observed == pytest.approx(np.abs(wanted).max(), rel=0.05)
    assert found.proved == np.inf

    (tmp_path / "s.toml").write_text(
        'network = "model.onnx"\nproperties = ["p.vnnlib"]\ndomain = [-1, 1]\n'
        "neurons = 6\ntraining_steps = 100\n"
        'method = ["distill", "refit"]\n'
    )
    rows = {
        row["method"]: row for row in preshrunk.study(tmp_path / "s.toml", tmp_path / "out", threads=1).rows
    }
    assert [rows[name]["status"] for name in ("original", "distill", "refit")] == ["done", "done", "failed"]
    assert rows["original"]["verdict"] == "sat"
    assert "layers" in rows["refit"]["reason"]


def test_a_function_is_asked_within_its_budget_and_most_near_its_borders():
    asked = []

    def ring(x):
        asked.append(x)
        return np.column_stack([np.hypot(*x.T), np.full(len(x), 0.7)])

    options = {"decision": "argmax", "hidden": [16], "recipe": QUICK, "calls": 2000}
    result = preshrunk.distill(ring, domain=SQUARE, **options)
    asked, near = np.vstack(asked), lambda x: np.mean(np.abs(np.hypot(*x.T) - 0.7) < 0.05)
    assert len(asked) <= 2000
    assert np.abs(asked).max() <= 1
    assert near(asked) > 1.5 * near(POINTS)
    assert np.mean(result.network(POINTS).argmax(axis=1) == (np.hypot(*POINTS.T) < 0.7)) > 0.95


def test_an_object_with_predict_proba_is_a_classifier(tmp_path):
    class Classifier:
        def predict(self, x):
            raise NotImplementedError

        def predict_proba(self, x):
            chance = 1 / (1 + np.exp(-3 * x[:, 0] + x[:, 1]))
            return np.column_stack([1 - chance, chance])

    np.savetxt(
        tmp_path / "rows.csv",
        np.column_stack([POINTS, POINTS[:, 0] > 0]),
        delimiter=",",
        header="a,b,label",
        comments="",
    )
    result = preshrunk.distill(
        Classifier(), inputs=tmp_path / "rows.csv", hidden=[6], recipe=QUICK, calls=30_000
    )
    assert result.fidelity.accuracy.value > 0.8
    assert result.network(POINTS) == pytest.approx(Classifier().predict_proba(POINTS), abs=0.05)


def test_a_slow_function_runs_in_other_processes():
    def process(x):
        time.sleep(0.01 * len(x))
        return np.column_stack([x[:, 0], np.full(len(x), os.getpid())])

    box = function_black_box(process, np.zeros(2), threads=2).probed(POINTS[:4].astype(float))
    outputs = box.run(POINTS[:120])
    assert outputs[:, 0].tolist() == POINTS[:120, 0].tolist()
    assert os.getpid() not in outputs[:, 1]


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: 1 / 0, "raised ZeroDivisionError"),
        (lambda x: np.where(x[:, 0] > 0.5, np.nan, 1), "NaN or an infinite value at the input"),
        (lambda x: np.zeros(3), "needs a row for each"),
        (lambda x: np.zeros((len(x), len(x))), "outputs of the shape"),
        (lambda x: ["yes"] * len(x), "not an array of numbers"),
    ],
)
def test_a_function_that_misbehaves_is_a_clear_error(tmp_path, function, cause):
    with pytest.raises(preshrunk.InputError, match=f"the function <lambda>: .*{cause}"):
        preshrunk.distill(function, tmp_path / "s.onnx", domain=SQUARE, neurons=4, recipe=QUICK)
    assert not list(tmp_path.iterdir())


def test_a_function_can_be_the_controller_of_a_loop(tmp_path):
    spec = write_property(tmp_path / "p.vnnlib", "(>= Y_0 3.2)")
    options = {
        "plant": write_plant(tmp_path),
        "steps": 4,
        "hidden": [6],
        "training_steps": 1600,
        "calls": 40_000,
    }
    result = preshrunk.shrink(lambda state: -state[:, 1] / 2, spec, tmp_path / "out", **options)
    assert (result.outcome, result.properties[0].before) == ("proved", "no violation found")
    assert outputs_of(result.path, np.float32([[0.5, 0.5]])).item() == pytest.approx(-0.25, abs=0.02)


def test_a_limit_on_all_of_many_inputs_is_met_by_a_clip(tmp_path):
    cube = preshrunk.box([-1] * 12, 1)
    spec = write_property(tmp_path / "p.vnnlib", "(or (>= Y_0 5) (< Y_0 -6))", [(-1, 1)] * 12, 1)
    result = preshrunk.shrink(
        lambda x: x.sum(axis=1),
        spec,
        tmp_path / "out",
        domain=cube,
        hidden=[4],
        training_steps=600,
        calls=30_000,
    )
    assert (result.outcome, result.chosen.rounds) == ("proved", 0)
    ends = outputs_of(result.path, np.float32([[-1] * 12, [0.25] * 12, [1] * 12])).ravel()
    assert ends.tolist() == [-6, pytest.approx(3, abs=0.2), np.nextafter(np.float32(5), 0)]
