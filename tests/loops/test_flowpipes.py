"""Enclosures against closed forms, and against SciPy's integrator on random plants."""

import math
from fractions import Fraction

import numpy as np
import pytest
from command_files import property_text
from hypothesis import given, settings
from hypothesis import strategies as st
from loop_files import write_plant
from scipy import special
from scipy.integrate import solve_ivp

from preshrunk import Network
from preshrunk.flowpipes.following import Follower
from preshrunk.flowpipes.programs import chains_of
from preshrunk.formats.plants import load_plant
from preshrunk.formats.vnnlib.reader import parse_query
from preshrunk.model.activations import Clip, Curve, Relu, Sigmoid, Sin, Square, Tanh
from preshrunk.model.deadline import Deadline
from preshrunk.model.network import Layer, Term
from preshrunk.problem.closed_loop import Loop
from preshrunk.problem.horizon import Horizon

SEEDS = st.integers(0, 2**32 - 1)
FUNCTIONS = {
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "tanh": np.tanh,
    "atan": np.arctan,
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "erf": special.erf,
    "sigmoid": special.expit,
    "softplus": lambda x: np.logaddexp(x, 0),
    "abs": np.abs,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.round,
    "sign": np.sign,
    "1 / ": np.reciprocal,
}
TERMS = {
    "{a}": lambda a, b: a,
    "{a} * {b}": lambda a, b: a * b,
    "{a}^2": lambda a, b: a * a,
    "sin(2 * {a}) * cos({b})": lambda a, b: math.sin(2 * a) * math.cos(b),
    "{a} / (2 + cos({b}))": lambda a, b: a / (2 + math.cos(b)),
    "exp(-{a}^2)": lambda a, b: math.exp(-a * a),
    "sqrt(1 + {a}^2)": lambda a, b: math.sqrt(1 + a * a),
    "abs({a} - {b})": lambda a, b: abs(a - b),
    "clip({a}, -0.2, 0.3)": lambda a, b: min(max(a, -0.2), 0.3),
    "(if {a} > {b} then {a} else 2 * {b} - {a})": lambda a, b: a if a > b else 2 * b - a,
}


def follow(folder, plant, controller, box, steps, level=0, unsafe=None):
    """With no unsafe condition it only encloses."""
    ends = [[np.format_float_positional(end, trim="0") for end in side] for side in box]
    spec = parse_query(property_text(unsafe or "(>= Y_0 1e99)", box=ends, outputs=len(box)), "spec")
    loop = Loop.of(load_plant(write_plant(folder, plant)), Horizon.of(1001))
    problem = loop.bind(spec, controller, arithmetic="real")
    follower = Follower(problem, chains_of(problem), problem.hazards[0])
    cell = follower.whole._replace(level=level)
    return follower.follow(cell, steps, Deadline(None), judged=bool(unsafe), boxes=steps)


def idle(states):
    return Network.dense([np.zeros((1, states))], [[0]])


def random_interval(random):
    middle = round(random.normal() * 10 ** random.uniform(-1, 1), 6)
    return middle, middle + round(10 ** random.uniform(-6, 0.7), 9) * (random.random() < 0.9)


def holds_what_no_parabola_does(fate, xs, rest):
    """The second state is the function less its best parabola, so that its box is only the error."""
    low, high = fate.boxes[1, 1]
    rounding = 1e-14 * (1 + np.abs(xs).max() ** 2)
    return low - rounding <= rest.min() and rest.max() <= high + rounding


def less_a_parabola(xs, values):
    shifted = xs - xs[0]
    a, b, _ = np.polyfit(shifted, values, 2).round(6) if np.ptp(xs) else (0, 0, 0)
    text = f" - ({b:.6f}) * (x - ({xs[0]:.6f})) - ({a:.6f}) * (x - ({xs[0]:.6f}))^2"
    return text, values - b * shifted - a * shifted**2


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_function_is_enclosed_or_called_undefined(tmp_path, name):
    random, enclosed = np.random.default_rng(len(name)), 0
    for _ in range(40):
        xs = np.linspace(*random_interval(random), 301)
        with np.errstate(all="ignore"):
            values = FUNCTIONS[name](xs)
        has_pole = {"tan": np.ptp(np.floor(xs / np.pi + 0.5)) > 0, "1 / ": xs[0] <= 0 <= xs[-1]}.get(name)
        is_defined = np.isfinite(values).all() and not has_pole
        parabola, rest = less_a_parabola(xs, values) if is_defined else ("", values)
        plant = f'states = ["x", "y"]\ncontrols = ["u"]\n[next]\nx = "x"\ny = "{name}(x){parabola}"'
        fate = follow(tmp_path, plant, idle(2), [xs[[0, -1]], (0, 0)], 1)
        assert is_defined or not fate.is_shown
        assert not fate.is_shown or holds_what_no_parabola_does(fate, xs + abs(values), rest), xs[[0, -1]]
        enclosed += fate.is_shown
    assert enclosed >= 12


@pytest.mark.parametrize(
    "activation",
    [Relu(), Relu(0.1), Relu(-1), Clip(np.array(-0.3), np.array(0.4)), Tanh(), Sigmoid(), Sin(), Square()]
    + [Curve(name) for name in ("gelu", "elu", "softplus", "cube")],
    ids=repr,
)
def test_a_network_is_enclosed(tmp_path, activation):
    random = np.random.default_rng(1)
    for _ in range(25):
        xs = np.linspace(*random_interval(random), 301)
        weights = [random.normal(size=shape) for shape in ((5, 2), (3, 5), (1, 3))]
        network = Network.dense(weights, [random.normal(size=len(w)) for w in weights], activation)
        *layers, last = network.layers
        skip = Term(1, Network.dense([random.normal(size=(1, 5))], [[0]]).layers[0].terms[0].map)
        network = network.with_layers([*layers, Layer((*last.terms, skip), last.bias)])
        values = network(np.column_stack([xs, 0 * xs]))[:, 0]
        parabola, rest = less_a_parabola(xs, values)
        plant = f'states = ["x", "y"]\ncontrols = ["u"]\n[next]\nx = "x"\ny = "u{parabola}"'
        fate = follow(tmp_path, plant, network, [xs[[0, -1]], (0, 0)], 1)
        assert fate.is_shown and holds_what_no_parabola_does(fate, xs + abs(values), rest)


@pytest.mark.parametrize(
    ("slope", "solution"),
    [
        ("x", lambda x, t: x * math.exp(t)),
        ("-6 * x", lambda x, t: x * math.exp(-6 * t)),
        ("x^2 / 4", lambda x, t: x / (1 - x * t / 4)),
        ("1 / x", lambda x, t: math.sqrt(x * x + 2 * t)),
        ("sin(x)", lambda x, t: 2 * math.atan(math.tan(x / 2) * math.exp(t))),
    ],
)
def test_boxes_hold_closed_forms_tightly(tmp_path, slope, solution):
    plant = f'states = ["x"]\ncontrols = ["u"]\nperiod = 0.5\n[derivatives]\nx = "{slope}"'
    boxes = follow(tmp_path, plant, idle(1), [(0.9, 1)], 4, level=6).boxes
    for step in range(1, 5):
        (low, high), (least, most) = boxes[step, 0], (solution(x, step / 2) for x in (0.9, 1))
        assert low <= least and most <= high
        assert high - low <= 1.02 * (most - least)


def test_a_rotation_does_not_wrap(tmp_path):
    plant = 'states = ["x", "y"]\ncontrols = ["u"]\nperiod = 0.25\n[derivatives]\nx = "y"\ny = "-x"'
    low, high = follow(tmp_path, plant, idle(2), [(0.9, 1.1), (-0.1, 0.1)], 1000, level=1).boxes[-1, 0]
    radius = 0.1 * (abs(math.cos(250)) + abs(math.sin(250)))
    assert low <= math.cos(250) - radius and math.cos(250) + radius <= high and high - low < 2.2 * radius


@pytest.mark.parametrize("level", [0, 2, 5])
def test_a_disturbance_may_vary_within_a_step(tmp_path, level):
    """At resonance x reaches the integral of |sin|, which no constant disturbance comes near."""
    plant = """states = ["x", "v", "same"]\ncontrols = ["u"]\nperiod = 3.141592653589793
        [disturbances]\nw = [-1, 1]\n[derivatives]\nx = "v"\nv = "w - x"\nsame = "w - w" """
    fate = follow(tmp_path, plant, idle(3), [(0, 0)] * 3, 4, level)
    assert fate.is_shown and (fate.boxes[1:, 0, 1] >= [2, 4, 6, 8]).all()
    assert level < 5 or fate.boxes[4, 0, 1] < 8 * 1.2
    assert fate.boxes[4, 2, 1] < 1e-8


@settings(max_examples=60)
@given(SEEDS)
def test_no_run_of_a_random_plant_leaves_its_flowpipe(tmp_path_factory, seed):
    random, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("flow")
    names, forms = ["x", "y", "z", "u", "w"], list(TERMS)
    parts = [
        [
            (round(random.normal(), 2), forms[random.integers(len(forms))], *random.integers(5, size=2))
            for _ in range(2)
        ]
        for _ in range(3)
    ]
    slopes = [
        " + ".join(f"{k} * {form.format(a=names[a], b=names[b])}" for k, form, a, b in own) for own in parts
    ]
    gust, period = random.choice([0, 0.001, 0.1]), random.choice([0.05, 0.2])
    plant = f"""states = ["x", "y", "z"]\ncontrols = ["u"]\nperiod = {period}
        [disturbances]\nw = [{-gust}, {gust}]\n[derivatives]\n"""
    plant += "\n".join(f'{name} = "{slope} - {name}"' for name, slope in zip(names, slopes, strict=False))
    weights = [random.normal(size=shape) / 2 for shape in ((6, 3), (1, 6))]
    network = Network.dense(weights, [random.normal(size=6) / 3, [0]], [Relu(), Tanh()][seed % 2])
    lower = random.uniform(-0.5, 0.5, 3).round(3)
    box = np.column_stack([lower, lower + random.choice([0, 0.001, 0.03, 0.2], 3)]).round(3)
    steps, level = 12, random.integers(3)
    fate, highest = follow(folder, plant, network, box, steps, level), -np.inf

    def slope(_, state, control, disturbance):
        values = [*state, control, disturbance]
        return [sum(k * TERMS[form](values[a], values[b]) for k, form, a, b in own) for own in parts] - state

    for _ in range(3):
        state = box[np.arange(3), random.integers(2, size=3)]
        sign = random.choice([-1, 1])
        for step in range(1, fate.whole_steps + 1):
            control = network(state)[0, 0]
            for share in (0.3, 0.7):
                sign *= 1 if random.random() < 0.9 else -1
                path = solve_ivp(
                    slope,
                    (0, share * period),
                    state,
                    "DOP853",
                    args=(control, sign * gust),
                    rtol=1e-11,
                    atol=1e-12,
                ).y
                state, highest = path[:, -1], max(highest, path[0, 1:].max())
            assert (fate.boxes[step, :, 0] - 1e-9 <= state).all() and (
                state <= fate.boxes[step, :, 1] + 1e-9
            ).all()
    assert fate.step >= 2
    touched = f"(>= Y_0 {highest - 1e-8:.12f})"
    assert not follow(folder, plant, network, box, steps, level, touched).is_shown


def test_decimals_are_exact(tmp_path):
    plant = 'states = ["x"]\ncontrols = ["u"]\n[next]\nx = "x + 0.1"'
    low, high = follow(tmp_path, plant, idle(1), [(0.1, 0.1)], 2).boxes[2, 0]
    assert Fraction(low) < Fraction(3, 10) < Fraction(high) and high - low < 1e-10


@settings(max_examples=20)
@given(SEEDS)
def test_no_run_is_lost_at_a_fork(tmp_path_factory, seed):
    random = np.random.default_rng(seed)
    plant = """states = ["x", "v"]\ncontrols = ["a", "b", "c"]\n[disturbances]\nw = [-0.01, 0.01]
        [next]\nx = "0.9 * x + 0.3 * v + (if v + w > 0.1 then 0.05 else 0)"
        v = "0.8 * v - 0.2 * sin(x) + 0.2 * (argmax(a, b, c) - 1)" """
    network = Network.dense(
        [random.normal(size=(4, 2)), random.normal(size=(3, 4))], [[0] * 4, [0] * 3], Tanh()
    )
    box = np.sort(random.uniform(-0.4, 0.4, (2, 2))).round(2)
    fate = follow(tmp_path_factory.mktemp("forks"), plant, network, box, 3)
    x, v = box[:, :1] + np.diff(box) * random.uniform(-0.3, 1.3, (2, 20_000)).clip(0, 1)
    assert fate.is_shown
    for ends in fate.boxes[1:]:
        action, gust = network(np.column_stack([x, v])).argmax(axis=1), random.choice([-0.01, 0.01], len(x))
        x, v = 0.9 * x + 0.3 * v + 0.05 * (v + gust > 0.1), 0.8 * v - 0.2 * np.sin(x) + 0.2 * (action - 1)
        assert (ends[:, :1] <= [x, v]).all() and (ends[:, 1:] >= [x, v]).all()
