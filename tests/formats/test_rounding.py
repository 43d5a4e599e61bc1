"""Radii against exact rational arithmetic."""

import operator
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto
from onnx_graphs import Graph, is_exact

from preshrunk.formats.ball import Ball
from preshrunk.formats.networks import load_network

exact = np.vectorize(lambda number: Fraction(float(number)), otypes=[object])

numbers = st.one_of(
    st.floats(-1e150, 1e150),
    st.floats(-8, 8, width=32),
    st.integers(-(2**27), 2**27).map(float),
    st.builds(
        lambda mantissa, exponent: mantissa * 2.0**exponent, st.integers(-9, 9), st.integers(-1074, -400)
    ),
)


@st.composite
def balls(draw):
    """A ball of three numbers, and a point at its edge."""
    triples = st.lists(numbers, min_size=3, max_size=3).map(np.array)
    mid, offset = draw(triples), draw(st.none() | triples)
    return (
        (Ball(mid), exact(mid)) if offset is None else (Ball(mid, np.abs(offset)), exact(mid) + exact(offset))
    )


def encloses(mid, radius, truth):
    return np.all(abs(exact(mid) - truth) <= (0 if radius is None else exact(radius)))


@pytest.mark.parametrize(
    "combine", [operator.add, operator.sub, operator.mul, operator.matmul, operator.truediv]
)
@given(left=balls(), right=balls())
def test_arithmetic_encloses_the_exact_result(combine, left, right):
    if combine is operator.truediv:
        divisor = np.copysign(np.abs(right[0].mid) + 1e-100, right[0].mid)
        right = Ball(divisor, np.abs(divisor) / 4), exact(divisor) - exact(divisor / 4)
    with np.errstate(all="ignore"):
        result = combine(left[0], right[0])
    assert result.is_finite
    assert encloses(result.mid, result.radius, combine(left[1], right[1]))


@given(st.floats(0, 1e300))
def test_square_root_encloses_the_exact_result(number):
    with np.errstate(all="ignore"):
        root = Ball.exact(number).sqrt()
    mid, radius = exact(root.mid), exact(0 if root.radius is None else root.radius)
    assert max(mid - radius, 0) ** 2 <= Fraction(number) <= (mid + radius) ** 2


def test_exact_results_have_no_radius():
    single = Ball.exact(np.random.default_rng(0).normal(size=(4, 4)).astype(np.float32))
    double = Ball.exact([0.1, 1 / 3, 7.7, 0])
    results = [single * single, single @ Ball(np.eye(4)), double / Ball.exact(8), double + double]
    results += [Ball.exact(6) / Ball.exact(3), Ball.exact(2.25).sqrt()]
    assert [result.radius for result in results] == [None] * len(results)


def test_a_product_that_underflows_is_not_taken_for_zero():
    with np.errstate(all="ignore"):
        product = Ball.exact(1e-200) * Ball.exact(1e-200)
    assert product.mid == 0 < product.radius


@pytest.mark.parametrize("seed", range(40))
def test_folded_layers_enclose_the_exact_affine_map(seed, tmp_path):
    rng = np.random.default_rng(seed)
    g, name = Graph(dtype="float64", x=[1, 3]), "x"
    truth = exact(np.vstack([np.eye(3), np.zeros(3)]))  # the images of the unit vectors, and of zero
    for kind in [*rng.choice(["Add", "Mul", "Div", "MatMul", "Gather"], 5), "MatMul"]:
        constant = rng.normal(size=(3, 3) if kind == "MatMul" else 3) * 10.0 ** rng.integers(-3, 3)
        if kind == "Gather":
            columns = rng.integers(3, size=3)
            name, truth = g.Gather(name, columns, axis=1), truth[:, columns]
        else:
            combine = {"Add": np.add, "Mul": np.multiply, "Div": np.divide, "MatMul": np.matmul}[kind]
            name, truth = getattr(g, kind)(name, constant), combine(truth, exact(constant))
    (layer,) = load_network(g.save(tmp_path, name)).network.layers
    linear = layer.terms[0].map
    assert encloses(linear.weight, linear.radius, (truth[:3] - truth[3]).T)
    assert encloses(layer.bias, layer.bias_radius, truth[3])
    assert linear.radius is None or linear.radius.max() < 1e-9 * np.abs(linear.weight).max()


def test_scalings_folded_into_a_convolution_enclose_the_exact_kernel(tmp_path):
    rng = np.random.default_rng(0)
    mean, deviation, after, kernel = (
        rng.normal(size=shape).astype(np.float32) for shape in [(2, 1), (2, 1), (3, 1), (3, 2, 2)]
    )
    g = Graph(x=[1, 2, 3])
    output = g.Div(g.Conv(g.Div(g.Sub("x", mean), deviation), kernel), after)
    (layer,) = load_network(g.save(tmp_path, output)).network.layers
    truth = exact(kernel) / exact(deviation) / exact(after)[:, :, None]
    assert encloses(layer.terms[0].map.weight, layer.terms[0].map.radius, truth)
    assert encloses(layer.bias, layer.bias_radius, -(truth * exact(mean)).sum(axis=(1, 2)).repeat(2))


@pytest.mark.parametrize("number", [0.1, 1 + 2.0**-24, -1e-46, 3e-45, 1e30])
def test_a_narrowing_cast_is_carried_as_an_error(number, tmp_path):
    g = Graph(dtype="float64", x=[1])
    (layer,) = load_network(g.save(tmp_path, g.Cast("x", to=TensorProto.FLOAT))).network.layers
    allowed = layer.terms[0].map.radius[0] * abs(number) + layer.bias_radius
    assert encloses(number, allowed, exact(np.float32(number)))


def test_a_cast_of_a_constant_rounds_it_and_a_widening_cast_is_free(tmp_path):
    g = Graph(dtype="float64", x=[1])
    rounded = g.Cast(g.Cast([0.1], to=TensorProto.FLOAT), to=TensorProto.DOUBLE)
    network = load_network(g.save(tmp_path, g.Mul(g.Cast("x", to=TensorProto.DOUBLE), rounded))).network
    assert is_exact(network)
    assert network([1.0]).item() == float(np.float32(0.1))
