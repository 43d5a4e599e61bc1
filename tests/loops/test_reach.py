"""Verdicts, runs and proved sets of closed loops."""

import json
from pathlib import Path

import numpy as np
import pytest
from command_files import cli, property_text, write_chain, write_property, write_standard
from hypothesis import given, settings
from hypothesis import strategies as st
from loop_files import DRIFT, write_controller, write_plant
from onnx_graphs import Graph

from preshrunk import InputError, Network, Verdict, check, reach
from preshrunk.formats.vnnlib.reader import parse_query

EXAMPLE = Path(__file__).parents[2] / "examples" / "lane_keeping"


@pytest.fixture
def ask(tmp_path):
    """From the unit square, x reaches 2, 2.5, 2.75 and 2.875, and v reaches 1/2, 1/4, 1/8 and 1/16."""

    def ask(unsafe, **options):
        spec = write_property(tmp_path / "spec.vnnlib", unsafe)
        return reach(
            write_controller(tmp_path), spec, **{"plant": write_plant(tmp_path), "steps": 4} | options
        )

    return ask


@pytest.mark.parametrize(
    ("unsafe", "window", "verdict"),
    [
        ("(>= Y_0 2.87)", None, "sat"),
        ("(>= Y_0 2.88)", None, "unsat"),
        ("(>= Y_0 2.87)", ":3", "unsat"),
        ("(>= Y_1 0.4)", None, "sat"),
        ("(>= Y_1 0.4)", "2:", "unsat"),
        ("(>= Y_1 0.1)", (3, 4), "sat"),
        ("(>= Y_1 0.1)", "last", "unsat"),
        ("(and (>= Y_0 2.6) (>= Y_1 0.2))", None, "unsat"),  # each is met, but never at the same step
        ("(and (<= (+ X_0 X_1) 1) (>= Y_0 1.9))", None, "unsat"),
        ("(>= (- Y_0 X_0) 1.8)", None, "sat"),
        ("(>= (- Y_0 X_0) 1.9)", None, "unsat"),
    ],
)
def test_verdicts_match_the_closed_form(ask, unsafe, window, verdict):
    assert ask(unsafe, window=window, sets_timeout=0).verdict == verdict


def test_a_counterexample_is_a_run_of_the_files(ask):
    result = ask("(and (>= Y_0 2.6) (<= Y_0 2.7) (>= Y_1 0.12))")
    (x, v), run = result.counterexample.inputs, result.trajectory
    assert run.states == tuple((x + (2 - 2 / 2**k) * v, v / 2**k) for k in range(5))
    assert run.controls == tuple((-v / 2 ** (k + 1),) for k in range(4))
    assert run.unsafe_step == 3
    assert result.counterexample.outputs == run.states[3]


def test_sets_are_tight_around_the_closed_form(ask):
    result = ask("(>= Y_0 3)")
    assert [entry.step for entry in result.sets] == [1, 2, 3, 4]
    for entry in result.sets:
        exact = np.array([3 - 2 / 2**entry.step, 1 / 2**entry.step])
        assert (exact <= entry.upper).all() and entry.upper == pytest.approx(exact, rel=2e-3)
        assert max(entry.lower) <= 0 and entry.lower == pytest.approx([0, 0], abs=4e-3)
    assert len(result.notes) == 1
    assert "discrete-time" in result.notes[0]


def test_a_start_that_is_unsafe_is_mentioned_and_does_not_count(ask):
    result = ask("(>= Y_1 0.9)")
    assert (result.verdict, result.starts_unsafe) == (Verdict.UNSAT, True)
    assert any("starting set itself meets" in note for note in result.notes)


def test_a_vacuous_property_is_marked(ask, tmp_path):
    assert ask("(and (>= Y_0 1) (<= Y_0 0))").vacuous
    assert ask("(and (>= Y_0 1) (<= X_0 -1))", picture=tmp_path / "runs.svg").vacuous


@pytest.mark.parametrize("inputs", [{"x": [1, 2], "u": [1, 1]}, {"both": ["n", 3]}])
def test_an_onnx_plant_gives_what_its_equations_give(ask, tmp_path, inputs):
    graph = Graph(**inputs)
    both = "both" if "both" in inputs else graph.Concat("x", "u", axis=1)
    plant = graph.save(tmp_path, graph.MatMul(both, [[1.0, 0], [1, 1], [0, 1]]))
    assert ask("(>= Y_0 2.88)", plant=plant).verdict is Verdict.UNSAT
    assert ask("(>= Y_0 2.87)", plant=plant).trajectory.unsafe_step == 4


def test_a_controller_reads_the_observations(tmp_path):
    """It gives (first - second) / 2 + third - 3 = -v / 2, so the runs are those of the other tests."""
    text = f'observations = ["x", "ahead", 3]\n{DRIFT}[definitions]\nahead = "x + v"\npush = "2 * u"'
    controller = write_chain(tmp_path / "controller.onnx", [[[0.5, -0.5, 1]]], [[-3]])
    loop, certificate = {"plant": write_plant(tmp_path, text), "steps": 4}, tmp_path / "p.cert"
    for bound, verdict in ((2.88, "unsat"), (2.87, "sat")):
        spec = write_property(tmp_path / "spec.vnnlib", f"(>= Y_0 {bound})")
        result = reach(controller, spec, certificate=certificate, **loop)
        assert result.verdict == verdict
        assert result.sets[-1].upper == pytest.approx([2.875, 1 / 16], rel=2e-3)
        assert check(controller, spec, certificate, **loop)
    assert result.trajectory.controls[0] == pytest.approx((-result.counterexample.inputs[1] / 2,), abs=1e-6)
    with pytest.raises(InputError, match=r"takes 2 input\(s\), but .*plant.toml lists 3 observation"):
        reach(write_controller(tmp_path), spec, **loop)


@settings(max_examples=15)
@given(
    st.integers(0, 2**32 - 1),
    st.sampled_from(["sin({})", "cos({})", "{}^2", "{} * v", "clip({}, -0.2, 0.3)"]),
)
def test_no_simulated_run_leaves_the_proved_sets(tmp_path_factory, seed, form):
    random = np.random.default_rng(seed)
    first, bias, last = random.normal(size=(5, 2)), random.normal(size=5), random.normal(size=(1, 5)) / 3
    a, b = random.uniform(-1, 1, 2).round(2)
    terms = {
        "sin({})": lambda z, v: np.sin(z),
        "cos({})": lambda z, v: np.cos(z),
        "{}^2": lambda z, v: z * z,
        "{} * v": lambda z, v: z * v,
        "clip({}, -0.2, 0.3)": lambda z, v: z.clip(-0.2, 0.3),
    }[form]
    text = f"""states = ["x", "v"]\ncontrols = ["u"]\nperiod = 0.2\nsubsteps = 2\n[derivatives]
        x = "v + {a} * {form.format("u")}"\nv = "u + {b} * {form.format("(3 * x)")}"
    """
    spec = parse_query(property_text("(>= Y_0 100)", box=((-1, 0.5), (-0.5, 0.5))), "spec")
    plant = write_plant(tmp_path_factory.mktemp("loop"), text)
    result = reach(Network.dense([first, last], [bias, [0]]), spec, plant=plant, steps=4, threads=1)
    x, v = np.mgrid[-1:0.5:40j, -0.5:0.5:40j].reshape(2, -1)
    for entry in result.sets:
        u = np.maximum(np.column_stack([x, v]) @ first.T + bias, 0) @ last[0]
        for _ in range(2):
            x, v = x + 0.1 * (v + a * terms(u, v)), v + 0.1 * (u + b * terms(3 * x, v))
        states = np.column_stack([x, v])
        assert (entry.lower <= states).all() and (states <= entry.upper).all()
        assert (np.subtract(entry.upper, entry.lower) <= 1.1 * np.ptp(states, axis=0)).all()
    assert len(result.sets) == 4


def test_a_loop_that_overflows_is_never_called_safe_and_its_first_steps_still_count(ask, tmp_path):
    (tmp_path / "wild").mkdir()
    plant = write_plant(tmp_path / "wild", DRIFT.replace("x + v", "(x + 2)^16"))
    result = ask("(>= Y_0 1e308)", plant=plant, timeout=2, sets_timeout=0.1)
    assert result.verdict is not Verdict.UNSAT
    assert all(entry.upper[0] == np.inf for entry in result.sets[2:])
    early = ask("(>= Y_0 1e6)", plant=plant, sets_timeout=0)
    assert (early.verdict, early.trajectory.unsafe_step) == (Verdict.SAT, 1)


def test_misfits_name_their_file(tmp_path):
    controller, plant = write_controller(tmp_path), write_plant(tmp_path)
    spec = write_property(tmp_path / "spec.vnnlib", "(>= Y_0 3)")
    three_inputs = write_chain(tmp_path / "three.onnx", [[[1, 1, 1]]], [[0]])
    two_outputs = write_chain(tmp_path / "two.onnx", [[[1, 1], [1, 0]]], [[0, 0]])
    one_output = write_property(tmp_path / "one.vnnlib", "(>= Y_0 3)", outputs=1)
    typed = write_standard(tmp_path / "typed.vnnlib", "(>= P[0,0] 3.0)", "float16")
    for files, message in [
        ((three_inputs, spec), r"three.onnx: the controller takes 3 input\(s\), .*plant.toml has size 2"),
        ((two_outputs, spec), r"plant.toml: .*'control' of size 1.* 2 output\(s\) of .*two.onnx"),
        ((controller, one_output), r"one.vnnlib: it declares 2 input\(s\) and 1 output"),
        ((controller, typed), r"typed.vnnlib: .* not proved in float16"),
    ]:
        with pytest.raises(InputError, match=message):
            reach(*files, plant=plant, steps=2)
    assert reach(controller, typed, plant=plant, steps=2, arithmetic="real").verdict is Verdict.UNSAT


@pytest.mark.parametrize(
    "options",
    [
        {"steps": 0},
        {"window": "0:2"},
        {"window": "3:2"},
        {"window": "5"},
        {"window": "soon"},
        {"picture": "a.txt"},
    ],
)
def test_bad_options_are_refused(ask, options):
    with pytest.raises(InputError, match=next(iter(options))):
        ask("(>= Y_0 3)", **options)


def test_the_example_on_the_command_line(tmp_path):
    loop = ["--plant", EXAMPLE / "car.toml", "--steps", 30, "--sets-timeout", 0]
    files = [EXAMPLE / "controller.onnx", EXAMPLE / "centred.vnnlib"]
    held = cli("reach", *files, *loop, "--window", "20:30", "--expect", "unsat")
    assert (held.exit_code, held.stdout) == (0, "unsat\n")
    assert "every instant from time 2 up to time 3" in held.stderr
    broken = cli("reach", *files, *loop, "--expect", "unsat", "--json", "--picture", tmp_path / "runs.png")
    record = json.loads(broken.stdout)
    assert (broken.exit_code, record["verdict"], record["state_names"]) == (1, "sat", ["offset", "heading"])
    assert abs(record["counterexample"]["outputs"][0]) > 0.1 and record["trajectory"]["unsafe_time"] <= 0.1
    assert (tmp_path / "runs.png").read_bytes().startswith(b"\x89PNG")


def test_printed_sets_are_rounded_outwards(tmp_path):
    spec = write_property(tmp_path / "spec.vnnlib", "(>= Y_0 3)", box=((0.12345649, 0.12345649), (0, 0)))
    printed = cli("reach", write_controller(tmp_path), spec, "--plant", write_plant(tmp_path), "--steps", 1)
    assert "[0.123456, 0.123457]" in printed.stdout


def test_an_unrolled_proof_shows_only_eulers_model_of_a_differential_equation(tmp_path):
    growth = 'states = ["x"]\ncontrols = ["u"]\nperiod = 0.5\n[derivatives]\nx = "x + u"'
    spec = write_property(tmp_path / "p.vnnlib", "(>= Y_0 6)", box=((0.9, 1),), outputs=1)
    files = [write_chain(tmp_path / "idle.onnx", [[[0]]], [[0]]), spec, tmp_path / "p.cert"]
    loop = ["--plant", write_plant(tmp_path, "substeps = 1\n" + growth), "--steps", 4]
    assert cli("reach", *files[:2], *loop, "--certificate", files[2], "--expect", "unsat").exit_code == 0
    assert cli("check", *files, *loop, "--expect", "unsat").exit_code == 0
    write_plant(tmp_path, growth)
    accepted = cli("check", *files, *loop)
    assert accepted.exit_code == 0 and accepted.stdout.startswith("accepted: unsat-euler")
    assert cli("check", *files, *loop, "--expect", "unsat").exit_code == 1
    record = json.loads(cli("reach", *files[:2], *loop, "--json").stdout)
    assert (record["verdict"], record["window"], record["continuous_time"]) == ("sat", [0, 4], True)
    assert "unsafe at time 2.0" in cli("reach", *files[:2], *loop).stdout
