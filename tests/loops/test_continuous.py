"""Verdicts and certificates for differential equations, disturbances, discrete actions and all time."""

import json
import math

import numpy as np
import pytest
from command_files import write_chain, write_property
from loop_files import DRIFT, write_controller, write_plant
from onnx_graphs import Graph
from scipy.integrate import solve_ivp

from preshrunk import InputError, check, reach

GROWTH = 'states = ["x"]\ncontrols = ["u"]\nperiod = 0.5\n[derivatives]\nx = "x + u"'
HEAD = 'states = ["x", "v"]\ncontrols = ["u"]\n'
SPRING = f'{HEAD}period = 6.283185307179586\n[derivatives]\nx = "v"\nv = "u - x"'
"""With no control, every sample is the start again."""
MASS = f'{HEAD}period = 0.2\n[derivatives]\nx = "v"\nv = "u"'


@pytest.fixture
def ask(tmp_path):
    """Answers for a linear controller, and checks the certificate of each verdict."""

    def ask(plant, gains, start, safe, sets=0, **options):
        ranges = "\n".join(f"{name} = {{ range = [{low}, {high}] }}" for name, (low, high) in start.items())
        (spec := tmp_path / "safe.toml").write_text(f'[inputs]\n{ranges}\n[require]\nsafe = "{safe}"')
        rows = np.atleast_2d(gains).tolist()
        controller = write_chain(tmp_path / "controller.onnx", [rows], [[0] * len(rows)])
        loop = {"plant": write_plant(tmp_path, plant)} | options
        ask.files = controller, spec, tmp_path / "safe.cert"
        result = reach(
            controller, spec, certificate=ask.files[2], threads=1, sets_timeout=sets, timeout=10, **loop
        )
        if result.verdict in ("sat", "unsat"):
            judged = check(*ask.files, **loop)
            assert judged and judged.claim == result.verdict, judged.flaw
        return result

    return ask


def test_derivatives_are_a_differential_equation(ask):
    result = ask(GROWTH, [0], {"x": (0.9, 1)}, "x < 6", steps=4)
    assert (result.verdict, result.trajectory.unsafe_step) == ("sat", 4)
    (start,), (end,) = result.counterexample.inputs, result.counterexample.outputs
    assert end == pytest.approx(start * math.exp(result.trajectory.unsafe_time), rel=1e-7) and end >= 6
    assert ask(GROWTH, [0], {"x": (0.9, 1)}, "x < 7.3890", steps=4).verdict == "sat"
    proved = ask(GROWTH, [0], {"x": (0.9, 1)}, "x < 7.3891", steps=4, sets=5)
    assert proved.verdict == "unsat" and "every instant" in proved.notes[0]
    assert len(proved.sets) == 4 and all(
        e.lower[0] <= 0.9 * math.exp(e.step / 2) and math.exp(e.step / 2) <= e.upper[0] for e in proved.sets
    )


@pytest.mark.parametrize(
    ("safe", "window", "verdict"),
    [
        ("x >= -1.099", None, "sat"),
        ("x >= -1.101", None, "unsat"),
        ("x >= 0.99", "2", "unsat"),
        ("x >= 0.99", "1:2", "sat"),
        ("not (0.5 <= x <= 0.501 and v > 0)", None, "sat"),  # it is there for a 5,000th of a period
        ("0.999 <= x^2 + v^2 <= 1.211", "0:", "unsat"),
        ("sqrt(x^2 + v^2) <= 1.099", None, "sat"),
    ],
)
def test_every_instant_counts(ask, safe, window, verdict):
    assert ask(SPRING, [0, 0], {"x": (1, 1.1), "v": (0, 0)}, safe, steps=2, window=window).verdict == verdict


def test_a_start_on_the_edge_of_the_unsafe_set_is_settled_by_its_direction(ask):
    assert ask(GROWTH, [-2], {"x": (-0.3, 0.3)}, "-0.3 < x < 0.3", steps=5).verdict == "unsat"
    assert ask(GROWTH, [-0.99], {"x": (-0.3, 0.3)}, "-0.3 <= x <= 0.3", steps=5).verdict == "sat"
    assert ask(GROWTH, [-2], {"x": (0, 0.31)}, "x <= 0.3", steps=5).verdict == "sat"


def test_a_counterexample_may_need_a_disturbance_that_varies(ask):
    """A constant push of 0.1 takes x to 0.2 at most. One at resonance adds 0.4 in each period."""
    plant, start = (
        SPRING.replace("u - x", "w - x") + "\n[disturbances]\nw = [-0.1, 0.1]",
        {"x": (0, 0), "v": (0, 0)},
    )
    assert ask(plant, [0, 0], start, "abs(x) <= 1.3", steps=3).verdict == "unsat"
    run = ask(plant, [0, 0], start, "abs(x) <= 1.1", steps=3).trajectory
    pushes = np.ravel(run.disturbances)

    def slope(time, state):
        return state[1], pushes[min(int(time / (6 * math.pi) * len(pushes)), len(pushes) - 1)] - state[0]

    assert np.abs(pushes).max() <= 0.1
    assert abs(solve_ivp(slope, (0, run.unsafe_time), [0, 0], max_step=0.01).y[0, -1]) > 1.1


def test_a_sensor_may_be_disturbed(ask):
    plant = """states = ["x"]\ncontrols = ["u"]\nobservations = ["x + e"]
        [next]\nx = "x + u"\n[disturbances]\ne = [-0.1, 0.2]"""
    assert ask(plant, [-0.5], {"x": (0, 0)}, "-0.201 <= x <= 0.101", forever=True).verdict == "unsat"
    assert ask(plant, [-0.5], {"x": (0, 0)}, "x >= -0.199", forever=True).verdict == "sat"


def test_both_actions_are_followed_where_the_scores_are_close(ask):
    """It steps by 1 towards 0, and at 0 takes the first action."""
    plant = """states = ["x"]\ncontrols = ["up", "down"]
        [next]\nx = "if argmax(up, down) == 0 then x + 1 else x - 1" """
    assert (
        ask(plant, [[-1], [1]], {"x": (-2.5, 2.5)}, "abs(x) <= 1.001", steps=6, window="2:").verdict
        == "unsat"
    )
    assert (
        ask(plant, [[-1], [1]], {"x": (-2.5, 2.5)}, "abs(x) <= 0.99", steps=6, window="2:").verdict == "sat"
    )


def test_the_last_action_chooses_the_controller(ask, tmp_path):
    """The given one heats until x > 1, and the other cools until x < 0, each for a whole period."""
    write_chain(tmp_path / "cooling.onnx", [[[-1, 0], [1, 0]]], [[0, 0]])
    plant = """states = ["x", "last"]\ncontrols = ["heat", "cool"]\nperiod = 0.25\nobservations = ["x", 1]
        controllers = ["given", "cooling.onnx"]\nswitch = "last"
        [definitions]\naction = "argmax(heat, cool)"
        [derivatives]\nx = "if action == 0 then 1 else -1"\n[next]\nlast = "action" """
    start = {"x": (0.3, 0.6), "last": (0, 0)}
    for safe, verdict in [
        ("-0.251 <= x <= 1.251", "unsat"),
        ("x >= -0.2", "sat"),
        ("last == 0 or last == 1", "unsat"),
    ]:
        assert ask(plant, [[0, 1], [1, 0]], start, safe, steps=16).verdict == verdict
    unchosen = ask(plant, [[0, 1], [1, 0]], start | {"last": (2, 2)}, "x < 9", steps=2)
    assert unchosen.verdict == "unknown" and "switch" in unchosen.reason
    with pytest.raises(InputError, match="cooling"):
        reach(*ask.files[:2], plant=tmp_path / "plant.toml", steps=2, certificate=tmp_path / "cooling.onnx")


@pytest.mark.parametrize("slope", ["1 / (0.5 - x)", "1 + 0 * sqrt(0.5 - x)", "4 + 9 * x^2"])
def test_a_pole_or_an_escape_is_never_called_safe(ask, slope):
    result = ask(GROWTH.replace("x + u", slope), [0], {"x": (0, 0)}, "x > -1", steps=2)
    assert result.verdict == "unknown" and "pole" in result.reason


def test_forever_needs_an_invariant_and_sees_what_a_horizon_misses(ask):
    start = {"x": (0.9, 1), "v": (0, 0.1)}
    held = ask(MASS, [-1, -1], start, "abs(x) <= 0.01", forever=True, window="60:")
    assert held.verdict == "unsat" and max(held.invariants[0].upper[0], -held.invariants[0].lower[0]) <= 0.01
    assert check(*ask.files, plant=ask.files[1].with_name("plant.toml"), steps=5000, window="60:")
    # Holding the control costs the damping that half a period of the spring's gain is worth.
    assert ask(MASS, [-1, -0.099], start, "abs(x) <= 2", steps=200).verdict == "unsat"
    assert not check(*ask.files, plant=ask.files[1].with_name("plant.toml"), forever=True)
    late = ask(MASS, [-1, -0.097], start, "abs(x) <= 2", forever=True)
    assert late.verdict == "sat" and late.trajectory.unsafe_step > 1000
    adrift = ask(MASS, [0, -1], start, "abs(x) <= 9", forever=True)
    assert adrift.verdict == "unknown" and "no invariant" in adrift.reason


def test_forever_takes_an_uncertain_parameter(ask):
    plant = 'states = ["x", "k"]\ncontrols = ["u"]\nperiod = 0.1\n[derivatives]\nx = "k * x + u"\nk = 0'
    assert ask(plant, [-3, 0], {"x": (-1, 1), "k": (1, 2)}, "abs(x) <= 1.1", forever=True).verdict == "unsat"
    assert ask(plant, [-3, 0], {"x": (-1, 1), "k": (1, 3.1)}, "abs(x) <= 1.1", forever=True).verdict == "sat"


def test_forever_takes_an_onnx_plant_and_conditions_on_the_start(tmp_path):
    graph = Graph(both=["n", 3])
    plant = graph.save(tmp_path, graph.MatMul("both", [[0.5, 0], [1, 1], [0, 1]]))
    for unsafe, verdict in [("(>= Y_0 1.49)", "sat"), ("(and (<= X_1 0.5) (>= Y_0 1.01))", "unsat")]:
        spec = write_property(tmp_path / "p.vnnlib", unsafe)
        assert reach(write_controller(tmp_path), spec, plant=plant, forever=True).verdict == verdict


def test_a_start_may_take_only_some_values(tmp_path):
    (spec := tmp_path / "r.toml").write_text(
        '[inputs]\nx = { values = [-1, 0.1, 2] }\n[require]\naway = "abs(x) > 0.05"'
    )
    files = write_chain(tmp_path / "c.onnx", [[[0]]], [[0]]), spec
    assert reach(*files, plant=write_plant(tmp_path, GROWTH), steps=2).verdict == "unsat"


def test_a_certificate_is_judged_and_not_believed(ask, tmp_path):
    start, plant = {"x": (0.9, 1), "v": (0, 0.1)}, tmp_path / "plant.toml"
    ask(MASS, [-1, -1], start, "x >= -0.3", forever=True)
    controller, spec, certificate = ask.files
    head, body = certificate.read_text().split("\n", 1)

    def stands(invariant=(), **changes):
        fields = json.loads(body)
        fields["cases"][0]["invariant"].update(invariant)
        fields["cases"][0].update(changes)
        certificate.write_text(f"{head}\n{json.dumps(fields)}")
        return check(controller, spec, certificate, plant=plant, forever=True).stands

    assert stands() and stands(tree=[0, -1, -2])
    assert not any(stands(tree=tree) for tree in ([], [0, -1], [-1, -1], [7, -1, -1]))
    assert not stands(steps=1)
    assert not stands({"lower": [-5, -5], "upper": [5, 5]})
    assert not stands({"lower": [0.5, -1], "upper": [1.1, 1]})  # the start is in it, but runs never return
    assert not stands({"axes": [[1, 0], [1, 0]]})
    with pytest.raises(InputError, match="damaged"):
        stands({"upper": [math.nan, 1]})
    spec.write_text(spec.read_text().replace("-0.3", "-0.1"))
    assert not stands()


def test_a_run_must_be_unsafe_within_its_window_and_its_bounds(ask, tmp_path):
    ask(GROWTH, [0], {"x": (0.9, 1)}, "x < 6", steps=4)
    plant = tmp_path / "plant.toml"
    assert not check(*ask.files, plant=plant, steps=3)
    ask.files[1].write_text(ask.files[1].read_text().replace("[0.9, 1]", "[0.7, 0.8]"))
    assert not check(*ask.files, plant=plant, steps=4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either --steps"),
        ({"steps": 3, "forever": True}, "either --steps"),
        ({"forever": True, "window": "1:5"}, "no end"),
    ],
)
def test_steps_and_forever_exclude_each_other(tmp_path, options, message):
    spec = write_property(tmp_path / "p.vnnlib", "(>= Y_0 3)")
    with pytest.raises(InputError, match=message):
        reach(write_controller(tmp_path), spec, plant=write_plant(tmp_path, DRIFT), **options)


@pytest.mark.parametrize(("share", "verdict"), [(1.01, "unsat"), (0.99, "sat")])
def test_a_vnnlib_property_may_have_products_of_the_start_and_the_state(tmp_path, share, verdict):
    unsafe = f"(>= (+ (* Y_0 Y_0) (* Y_1 Y_1)) (* {share} X_0 X_0))"
    spec = write_property(tmp_path / "p.vnnlib", unsafe, box=((1, 1.1), (0, 0)))
    idle, plant = write_chain(tmp_path / "idle.onnx", [[[0, 0]]], [[0]]), write_plant(tmp_path, SPRING)
    assert reach(idle, spec, plant=plant, steps=1, sets_timeout=0).verdict == verdict
