import json
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
from command_files import cli, write_chain, write_property

import preshrunk
from preshrunk.formats.samples import Samples

EPSILON = 0.1
CORNERS = EPSILON * np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]])


def decisions(path, inputs):
    session = onnxruntime.InferenceSession(path)
    return session.run(None, {session.get_inputs()[0].name: inputs.astype(np.float32)})[0].argmax(axis=1)


@pytest.fixture(scope="module")
def brittle(tmp_path_factory):
    """The classes lie far apart in u, but the teacher goes by v, in which they are only 0.1 apart."""
    folder, random = tmp_path_factory.mktemp("brittle"), np.random.default_rng(0)
    labels = np.arange(100) % 2
    inputs = np.outer(2 * labels - 1, [1, 0.05]) + random.uniform(-1, 1, (100, 2)) * [0.1, 0.002]
    np.savez(folder / "inputs.npz", x=inputs, y=labels)
    network = write_chain(
        folder / "net.onnx", [[[0, -20], [0, 20]] * 8, np.tile(np.eye(2), 8)], [[0] * 16, [0, 0]]
    )
    arguments = ["shrink", network, "--robust-on", folder / "inputs.npz", "--epsilon", EPSILON]
    arguments += ["--timeout-each", 60]
    return SimpleNamespace(network=network, inputs=inputs, labels=labels, arguments=arguments, folder=folder)


def test_the_student_of_a_brittle_teacher_is_robust_and_needs_no_property(brittle, tmp_path):
    printed = cli(*brittle.arguments, "--neurons", 6, "--training-steps", 400, "-o", tmp_path)
    record = json.loads((tmp_path / "result.json").read_text())
    before, after = record["robustness"]["original"], record["robustness"]["small"]
    assert (printed.exit_code, record["outcome"], record["robustness"]["samples"]) == (0, "measured", 20)
    assert (before["accuracy"]["value"], before["proved"]["value"], before["broken"]) == (1, 0, 1)
    assert (after["accuracy"]["value"], after["proved"]["value"], after["broken"]) == (1, 1, 0)
    corners, labels = (brittle.inputs[:, None] + CORNERS).reshape(-1, 2), brittle.labels.repeat(4)
    assert (decisions(tmp_path / "model.onnx", corners) == labels).all()
    assert (decisions(brittle.network, corners) == labels).mean() == 0.5
    for text in printed.stdout, (tmp_path / "report.html").read_text():
        assert "Proved robust" in text
        assert "proved to meet" not in text


def test_properties_bind_while_a_poor_share_does_not(brittle, tmp_path):
    spec = write_property(tmp_path / "far.vnnlib", "(>= Y_1 Y_0)", ((-1.1, -0.9), (-0.1, 0.1)))
    options = {
        "robust_on": brittle.inputs,
        "epsilon": 3,
        "hidden": [4],
        "training_steps": 200,
        "min_agreement": 0.01,
    }
    result = preshrunk.shrink(brittle.network, spec, tmp_path / "out", **options)
    assert (result.outcome, result.path.name, result.properties[0].repaired) == ("proved", "model.onnx", True)
    assert result.robustness.small.proved.value < 0.8
    assert result.robustness.small.accuracy is None

    opposite = write_property(tmp_path / "opposite.vnnlib", "(<= Y_1 Y_0)", ((-1, 0), (0, 1)))
    result = preshrunk.shrink(brittle.network, [spec, opposite], tmp_path / "out", **options)
    assert result.outcome == "contradictory"
    assert not (tmp_path / "out" / "model.onnx").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"robust_on": None}, "at least one property"),
        ({"epsilon": None}, "needs an --epsilon above 0"),
        ({"epsilon": float("nan")}, "finite number"),
        ({"valid_range": (0, 1)}, "outside the valid range"),
        ({"robust_on": np.zeros((20, 2))}, "1 different rows"),
        ({"robust_on": Samples(np.zeros((2, 2)), np.array([0, 2]))}, "labels run from 0 to 2"),
        ({"channels": [4]}, "begins with a convolution"),
        ({"channels": [4], "neurons": 5}, "Give one of them"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(brittle, tmp_path, options, message):
    options = {"robust_on": brittle.inputs, "epsilon": EPSILON} | options
    with pytest.raises(preshrunk.InputError, match=message):
        preshrunk.shrink(brittle.network, [], tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
