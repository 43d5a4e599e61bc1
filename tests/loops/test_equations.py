"""Plants: what equations and ONNX files mean, and how mistakes in them are reported."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from loop_files import DRIFT, write_plant
from onnx_graphs import Graph, run

from preshrunk import InputError, Network, load_network
from preshrunk.formats.equations import parse_equations
from preshrunk.formats.networks import encode_network
from preshrunk.formats.plants import load_plant
from preshrunk.model.activations import Clip, Identity, Sin, Square

POINTS = np.random.default_rng(0).uniform(-2, 2, (16, 3))
HEAD = 'states = ["x", "v"]\ncontrols = ["u"]\n'


def plant_with(equation):
    return f'{HEAD}[next]\nx = "{equation}"\nv = "v"\n'


def network_of(equations):
    return equations.step.network(state=2, control=1)


def expressions():
    """Text that Python reads the same way, once ^ is **."""
    leaves = st.sampled_from(["x", "v", "u", "pi", "0.1", "2", "1.5e-1", ".5"])
    forms = [
        "{} + {}",
        "{} - {}",
        "{} * {}",
        "({}) * ({})",
        "-{}",
        "({})^2",
        "-({})^3",
        "{} / 0.3",
        "sin({})",
    ]
    forms += ["cos({})", "tanh({})", "abs({})", "min({}, {})", "max({}, {})", "clip({}, -0.1, 1)"]

    def combined(parts):
        return st.builds(str.format, st.sampled_from(forms), parts, parts)

    return st.recursive(leaves, combined, max_leaves=8)


@settings(max_examples=100)
@given(expressions())
def test_an_equation_means_what_python_makes_of_it(text):
    functions = vars(math) | {"clip": lambda value, low, high: min(max(value, low), high)}
    wanted = [eval(text.replace("^", "**"), functions | {"x": x, "v": v, "u": u}) for x, v, u in POINTS]
    equations = parse_equations(plant_with(text))
    assert equations.step.run(POINTS)[:, 0] == pytest.approx(wanted, rel=1e-9, abs=1e-9)
    assert network_of(equations)(POINTS)[:, 0] == pytest.approx(wanted, rel=1e-7, abs=1e-7)


def test_euler_substeps_hold_the_control_and_share_its_clip():
    text = f"""{HEAD}period = 0.3\nsubsteps = 3
        [definitions]\nlambda = 2.5\npush = "clip(u, -1, 1) - lambda * v"
        [derivatives]\nv = "sin(x) + push"\nx = "v"
    """
    x, v, u = POINTS.T
    for _ in range(3):
        x, v = x + 0.1 * v, v + 0.1 * (np.sin(x) + u.clip(-1, 1) - 2.5 * v)
    equations = parse_equations(text)
    network = network_of(equations)
    assert network(POINTS) == pytest.approx(np.column_stack([x, v]))
    assert equations.step.run(POINTS) == pytest.approx(np.column_stack([x, v]))
    kinds = [type(layer.activation) for layer in network.layers if layer.activation != Identity()]
    assert sorted(kind.__name__ for kind in kinds) == [Clip.__name__, *[Sin.__name__] * 3]


def test_radii_cover_the_exact_decimals():
    text = f'{HEAD}[definitions]\nk = 0.7\n[next]\nx = "k * 0.1 * x / 3 + 0.3"\nv = "v"'
    (layer,) = network_of(parse_equations(text)).layers
    (term,) = layer.terms
    assert 0 < abs(Fraction(term.map.weight[0, 0]) - Fraction(7, 300)) <= term.map.radius[0, 0] < 1e-15
    assert 0 < abs(Fraction(layer.bias[0]) - Fraction(3, 10)) <= layer.bias_radius[0] < 1e-15
    cosine = network_of(parse_equations(plant_with("cos(x)"))).layers[0]
    half_pi = Fraction("1.57079632679489661923132169163975")
    assert abs(Fraction(cosine.bias[0]) - half_pi) <= cosine.bias_radius[0] < 1e-15


def test_the_factors_of_a_product_are_balanced():
    network = network_of(parse_equations(plant_with("(1e-6 * x) * (1e6 * v)")))
    weights = network.layers[0].terms[0].map.weight[0]
    assert 1 / 4 <= abs(weights[0] / weights[1]) <= 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (plant_with("x + vv"), "next.x, column 5: unknown name 'vv'. Did you mean 'v'"),
        (plant_with("gamma(x)"), "column 1: unknown function 'gamma'"),
        (plant_with("argmax(x)"), "argmax takes 2 to 64 argument(s), not 1"),
        (plant_with("x > 0"), "column 1: this must be a number"),
        (DRIFT + "[disturbances]\nw = [1, 0]", "disturbances.w must be its least and its greatest value"),
        (DRIFT + "[disturbances]\nw = 0.1", "disturbances.w must be its least"),
        (DRIFT + "[disturbances]\nu = [0, 1]", "'u' is already"),
        ("period = 1\n" + DRIFT + '[derivatives]\nx = "v"', "either a next value or a derivative"),
        ('switch = "x"\n' + DRIFT, "controllers and switch go together"),
        ('switch = "x"\ncontrollers = ["a.onnx"]\n' + DRIFT, 'must have "given"'),
        ('switch = "u"\ncontrollers = ["given"]\n' + DRIFT, "switch: 'u' is not known until"),
        (plant_with("__import__('os')"), "unknown function '__import__'"),
        (plant_with("2 x"), "column 3: expected the end, but found 'x'. A product needs"),
        (plant_with("(x + v"), "column 7: expected ')', but found the end"),
        (plant_with("x +"), "column 4: expected a number"),
        (plant_with("x / (0.1 - 0.1)"), "column 3: it divides by zero"),
        (plant_with("x ^ 0.5"), "column 5: an exponent must be a whole number"),
        (plant_with("x^2^3"), "column 4: expected the end"),
        (plant_with("clip(u, 1, -1)"), "the lower limit is above the upper"),
        (plant_with("clip(u)"), "clip takes 3 argument(s), not 1"),
        (plant_with("1e999 * x"), "column 1: a number here is larger"),
        (plant_with("1e200 * x * 1e200"), "column 11: the numbers here overflow"),
        (plant_with("(" * 1000 + "x"), "nesting is deeper than the limit"),
        (DRIFT.replace('"x + v"', "x + v"), "not valid TOML: Invalid value (at line 5"),
        (DRIFT.replace('"x + v"', "true"), "next.x must be a number, or an equation"),
        (DRIFT.replace('x = "x + v"', ""), "no equation for the state 'x'"),
        (DRIFT + "period = 1", "'period' is not a state. Settings go above"),
        (DRIFT.replace('["u"]', '["x"]'), "'x' is already"),
        (DRIFT.replace('["u"]', '"u"'), "controls must be a list"),
        (DRIFT.replace("next", "derivatives"), "period must be the positive length"),
        (DRIFT.replace("[next]", "period = 1\nsubsteps = 0\n[derivatives]"), "substeps must be a whole"),
        ("substeps = 2\n" + DRIFT, "but this file gives [next]"),
        ("substep = 2\n" + DRIFT, "unknown key 'substep'"),
        ("version = 2\n" + DRIFT, "version 2 is unknown"),
        ('observations = "x"\n' + DRIFT, "observations must list"),
        ('observations = ["x", "x - w"]\n' + DRIFT, "observations[1], column 5: unknown name 'w'"),
        ('observations = ["k"]\n' + DRIFT + '[definitions]\nk = "2 * u"', "'k' is not known until"),
        (HEAD, "either a [next] or a [derivatives]"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_mistake_is_named_with_its_place(tmp_path, text, message):
    with pytest.raises(InputError) as error:
        load_plant(write_plant(tmp_path, text)).as_network()
    assert message in str(error.value)
    assert error.value.path == tmp_path / "plant.toml"


def test_a_file_as_people_save_it_means_the_same(tmp_path):
    saved = "\ufeff# θ\n" + DRIFT.replace("x", "θ").replace("neθt", "next").replace("θ =", '"θ" =')
    (tmp_path / "plant.toml").write_bytes(saved.replace("v + u", "v − −1·u").replace("\n", "\r\n").encode())
    step = load_plant(tmp_path / "plant.toml").equations.step
    assert (step.run(POINTS) == parse_equations(DRIFT).step.run(POINTS)).all()


def test_onnx_curves_are_imported_and_written_as_onnxruntime_runs_them(tmp_path):
    graph = Graph(x=["n", 2], u=["n", 1])
    waves = graph.Mul(graph.Sin("x"), graph.Cos(graph.Mul("u", 30.0)))
    path = graph.save(tmp_path, graph.Add(graph.Add(waves, graph.Pow("x", 2.0)), graph.Mul("u", "u")))
    network = load_plant(path).network
    wanted = run(path.read_bytes(), network, POINTS)
    assert network(POINTS) == pytest.approx(wanted, abs=1e-4)
    assert run(encode_network(network), network, POINTS) == pytest.approx(wanted, abs=1e-4)
    path.write_bytes(encode_network(network))
    assert load_network(path).network.hidden_neurons == network.hidden_neurons


@pytest.mark.parametrize("activation", [Sin(), Square()])
def test_training_and_abstraction_know_the_curves(activation):
    from preshrunk.abstraction.trace import Trace
    from preshrunk.training.forward import Differentiable

    network = Network.dense([np.eye(3), np.eye(3), np.ones((1, 3))], [[0] * 3, [0] * 3, [0]], activation)
    assert np.asarray(Differentiable.of(network).logits(POINTS)) == pytest.approx(network(POINTS), abs=1e-4)
    trace = Trace.of(network, POINTS)
    slope = (activation.apply(trace.values[1] + 1e-6) - activation.apply(trace.values[1] - 1e-6)) / 2e-6
    assert trace.gradients(np.ones((len(POINTS), 1)))[1] == pytest.approx(slope, abs=1e-6)
