"""Shrinking a controller under a closed-loop property."""

import json

import numpy as np
import pytest
from command_files import cli, property_text, run_file, write_chain, write_property
from loop_files import DRIFT, write_controller, write_plant

import preshrunk
from preshrunk.formats.plants import load_plant
from preshrunk.formats.vnnlib.reader import parse_query
from preshrunk.problem.closed_loop import Loop
from preshrunk.problem.conditions import Nearness, hazards_of
from preshrunk.problem.horizon import Horizon
from preshrunk.shrinking.long_runs import LongRuns, Simulated, simulate


def test_an_unsafe_controller_is_repaired_through_the_loop(tmp_path):
    spec = write_property(tmp_path / "spec.vnnlib", "(>= Y_0 2.8)")  # the original reaches 2.875 at step 4
    loop = ["--plant", write_plant(tmp_path), "--steps", 4]
    size = ["--hidden", 2, "--training-steps", 800]
    printed = cli("shrink", write_controller(tmp_path), spec, *loop, *size, "-o", tmp_path / "out", "--json")
    record = json.loads(printed.stdout)
    assert (printed.exit_code, record["outcome"], record["properties"][0]["repaired"]) == (0, "proved", True)
    assert record["arithmetic"] == "float32"
    assert "steps 1 to 4 of the discrete-time loop" in record["proofs_are_about"]
    assert [file["role"] for file in record["inputs"]] == ["network", "property", "plant"]

    small = tmp_path / "out" / "model.onnx"
    assert cli("reach", small, spec, *loop, "--sets-timeout", 0).stdout == "unsat\n"
    for x, v in np.ndindex(2, 2):
        for _ in range(4):
            (u,) = run_file(small, [x, v])
            assert abs(u + v / 2) < 0.25
            x, v = x + v, v + u
            assert x < 2.8
    report = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert "simulated runs of both controllers" in report
    assert "nothing about continuous time" in report


def test_a_controller_that_reads_observations_is_repaired(tmp_path):
    plant = write_plant(tmp_path, f'observations = ["x", "ahead", 3]\n{DRIFT}[definitions]\nahead = "x + v"')
    brake = write_chain(tmp_path / "controller.onnx", [[[0.5, -0.5, 1]]], [[-3]])
    spec = write_property(tmp_path / "spec.vnnlib", "(>= Y_0 2.8)")
    options = ["--plant", plant, "--steps", 4, "--hidden", 2, "--training-steps", 800]
    assert cli("shrink", brake, spec, *options, "-o", tmp_path).exit_code == 0
    x = v = 1
    for _ in range(4):
        x, v = x + v, v + run_file(tmp_path / "model.onnx", [x, x + v, 3])[0]
    assert 2.4 < x < 2.8


def test_loop_options_come_together(tmp_path):
    spec = write_property(tmp_path / "spec.vnnlib", "(>= Y_0 3)")
    plain = ["shrink", write_controller(tmp_path), spec, "-o", tmp_path / "out"]
    plant = ["--plant", write_plant(tmp_path)]
    assert "--plant needs --steps" in cli(*plain, *plant).stderr
    assert "Give --plant" in cli(*plain, "--steps", 4).stderr
    assert not (tmp_path / "out").exists()


def test_a_loop_and_robustness_can_be_goals_of_one_job(tmp_path):
    """The second control is ignored by the plant, and makes the controller a classifier too."""
    controller = write_chain(
        tmp_path / "c.onnx", [[[0, 1], [0, -1]], [[-0.5, 0.5], [1, -1]]], [[0, 0], [0, 0]]
    )
    plant = write_plant(tmp_path, DRIFT.replace('["u"]', '["u", "spare"]'))
    spec = write_property(tmp_path / "p.vnnlib", "(>= Y_1 4)")
    rows = np.random.default_rng(0).uniform(-1, 1, (100, 2))
    options = {"plant": plant, "steps": 3, "hidden": [4], "training_steps": 400, "distance_timeout": 0}
    result = preshrunk.shrink(controller, spec, tmp_path / "out", robust_on=rows, epsilon=0.01, **options)
    assert result.outcome == "proved"
    assert result.robustness.small.proved.value > 0.7


def test_a_controller_is_repaired_in_continuous_time_and_measured_on_its_own_runs(tmp_path):
    """With u = -x - v, x swings back to -0.184."""
    text = 'states = ["x", "v"]\ncontrols = ["u"]\nperiod = 0.2\n[derivatives]\nx = "v"\nv = "u"  # <pushed>'
    controller = write_chain(
        tmp_path / "c.onnx", [[[1, 0], [-1, 0], [0, 1], [0, -1]], [[-1, 1, -1, 1]]], [[0] * 4, [0]]
    )
    spec = write_property(tmp_path / "p.vnnlib", "(<= Y_0 -0.18)", box=((0.9, 1), (0, 0.1)))
    loop = {"plant": write_plant(tmp_path, text), "steps": 30}
    result = preshrunk.repair(
        controller, spec, tmp_path / "out", training_steps=600, distance_timeout=0, **loop
    )
    assert result.outcome == "proved" and result.properties[0].repaired
    assert "in continuous time, at every instant after the start up to time 6" in result.summary
    assert next(iter(result.measurements)) == "states on fresh runs of the new network"
    assert (result.long_runs.steps, result.long_runs.unsafe_after) == (
        1000,
        0,
    ) and result.long_runs.unsafe_before
    assert preshrunk.check(result.path, spec, result.folder / result.properties[0].certificate, **loop)
    x, v = 1, 0.1
    for _ in range(30):
        (u,), times = run_file(result.path, [x, v]), np.linspace(0, 0.2, 50)
        assert (x + v * times + u * times**2 / 2 > -0.18).all()
        x, v = x + 0.2 * v + 0.02 * u, v + 0.2 * u
    assert "# &lt;pushed&gt;" in (result.folder / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("gains", "bias", "flaw"),
    [
        ((-1, -1.1), 0.001, None),
        ((-1, -0.09), 0, "it is unsafe in"),
        ((-1, -1), 0.1, "does not end up where"),
    ],
)
def test_a_student_that_fails_beyond_the_horizon_is_found_out(tmp_path, gains, bias, flaw):
    text = 'states = ["x", "v"]\ncontrols = ["u"]\nperiod = 0.2\n[derivatives]\nx = "v"\nv = "u"'
    loop, starts = (
        Loop.of(load_plant(write_plant(tmp_path, text)), Horizon.of(10)),
        np.array([[1, 0], [0.9, 0.1]]),
    )
    (hazard,) = hazards_of(parse_query(property_text("(>= Y_0 1.5)"), "spec"))
    conditions, gusts = [(hazard, Nearness(hazard.unsafe, starts, starts))], np.empty((1000, 2, 1, 0))
    controllers = (preshrunk.Network.dense([[each]], [[b]]) for each, b in (((-1, -1), 0), (gains, bias)))
    before, after = (simulate(loop, each, starts, gusts, conditions) for each in controllers)
    found = LongRuns.of(before, after, loop.state_names, 10)
    assert after.safe_steps.min() > 10
    assert flaw in found.flaw if flaw else found.flaw is None


def test_a_student_that_fails_much_sooner_than_the_original_is_found_out():
    def failing_from(step):
        return Simulated(np.zeros((20, 101, 1)), np.tile(step - 0.5 - np.arange(100.0)[:, None], (20, 1, 1)))

    assert "half as long" in LongRuns.of(failing_from(90), failing_from(30), ["x"], 10).flaw
    assert LongRuns.of(failing_from(90), failing_from(70), ["x"], 10).flaw is None
