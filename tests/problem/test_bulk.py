"""Proofs in bulk: the zonotope against runs and wider arithmetic, and the certificates that rest on it."""

import itertools
import json
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from float32_runtime import Runtime
from modern_graphs import GRAPHS, SHAPE, normal
from onnx_graphs import Graph
from random_graphs import RandomGraph

import preshrunk
from preshrunk.formats.certificate import encode_certificate, read_certificate
from preshrunk.formats.networks import load_network
from preshrunk.formats.onnx.importer import import_in_bulk
from preshrunk.model.activations import MaxPool, Relu
from preshrunk.model.bulk import BulkProof, MatrixProducts, Selection, SoftmaxRows
from preshrunk.model.errors import InputError
from preshrunk.model.network import Network, Tensor
from preshrunk.model.properties import box
from preshrunk.model.query import output_bound
from preshrunk.problem.bulk.attention import multiplied, probabilities, summing_to_one
from preshrunk.problem.bulk.cone import cone_of
from preshrunk.problem.bulk.enclosure import enclosing_layers
from preshrunk.problem.bulk.forms import BulkForm
from preshrunk.problem.bulk.zonotope import ConeZonotope

KNOTS = np.linspace(-4, 4, 17)


def staircase_sigmoid(g, z):
    """As a sum of ReLUs. It runs from 0 to 1."""
    slopes = np.diff(np.interp(KNOTS, [-4, -1, 1, 4], [0, 0.125, 0.875, 1]).round(2)) * 2
    return g.MatMul(g.Relu(g.Sub(g.Unsqueeze(z, [-1]), KNOTS)), np.diff(slopes, prepend=0, append=0))


def triangle_wave(g, z):
    return g.Abs(g.Sub(g.Sub(z, g.Mul(g.Floor(g.Div(z, 2.0)), 2.0)), 1.0))


CHAINS = {
    "sum of relus": lambda g: staircase_sigmoid(g, g.MatMul("x", normal(3, 3))),
    "triangle wave": lambda g: triangle_wave(g, g.Mul("x", 3.0)),
    "two steps at one place": lambda g: g.Relu(g.Sub(g.Floor("x"), g.Floor(g.Add("x", 0.001)))),
    "steps in turn": lambda g: g.Sub(
        g.Floor(g.Add("x", 0.001)), g.Floor(g.Sub("x", g.Mul(g.Floor("x"), 0.0)))
    ),
    "gelu by erf": lambda g: g.Mul("x", g.Add(g.Erf("x"), 1.0)),
    "clipped sine": lambda g: g.Clip(g.Sin(g.Mul("x", 4.0)), -0.5, 0.25),
    "broadcast stacks": lambda g: g.MatMul(g.Unsqueeze("x", [1]), g.Transpose(g.Tanh("x"), perm=[0, 2, 1])),
}


def cone_for(file, outputs=None, in_float32=False):
    network = file.network
    outputs = range(network.output_size) if outputs is None else outputs
    constraints = [output_bound(n, Fraction(0), upper=True) for n in outputs]
    layers = import_in_bulk(file._container, in_float32)
    return cone_of(layers, (network.input_size, network.output_size), constraints)


def as_network(cone):
    inputs, outputs = Tensor("x", (len(cone.inputs),)), Tensor("y", (cone.sizes[-1],))
    return Network(tuple(cone.as_layers()), (inputs,), (outputs,))


def has_pools(file):
    return any(isinstance(layer.activation, MaxPool) for layer in file.network.layers)


def places(count, inputs):
    """In [-1, 1], with many on faces."""
    return (normal(count, inputs) * np.linspace(0.1, 6, count)[:, None]).clip(-1, 1)


def assert_holds(form, known, values, gap=0, room=0):
    """`known` has the first symbols at each point. The others may be anything."""
    count = known.shape[1]
    reach = np.abs(form.generators[:, count:]).sum(axis=1) + form.remainder + gap
    assert (np.abs(values - form.centre - known @ form.generators[:, :count].T) <= reach + room).all()
    assert ((form.lower - room <= values) & (values <= form.upper + room)).all()


@pytest.mark.parametrize("name", GRAPHS | CHAINS)
def test_every_run_lies_in_the_zonotope_and_a_cone_computes_its_outputs(name, tmp_path):
    g = Graph(23, x=SHAPE)
    file = load_network(g.save(tmp_path, g.Neg((GRAPHS | CHAINS)[name](g))))
    if has_pools(file):
        pytest.skip("a pool is not taken in bulk")
    cone, centre, bounded = cone_for(file), normal(24), 0
    for radius in (1e-4, 0.05, 1.5):
        try:
            zonotope = ConeZonotope(cone, centre - radius, centre + radius)
        except OverflowError:
            continue
        points, bounded = centre + radius * (known := places(300, 24)), bounded + 1
        values = file.network(points)  # spelled out product by product, which onnxruntime's tests cover
        room = 1e-6 if name == "finite mask" else 1e-12 * (1 + np.abs(values).max())
        assert_holds(zonotope.conditions, known[:, cone.inputs], values, room=room)
        if radius < 0.01:
            width = zonotope.conditions.upper - zonotope.conditions.lower
            assert np.median(width - 2 * np.ptp(values, axis=0)) < 1e-4
    assert bounded
    last = cone_for(file, [file.network.output_size - 1])
    if len(last.inputs) and not last.has_attention:
        assert as_network(last)(points[:, last.inputs]) == pytest.approx(values[:, -1:])


@pytest.mark.parametrize("seed", range(60))
def test_the_cone_of_some_outputs_of_a_random_graph_holds_its_runs(seed, tmp_path):
    random = RandomGraph(seed)
    file = load_network(random.g.save(tmp_path, *random.outputs))
    if has_pools(file):
        return
    network, known = file.network, places(50, file.network.input_size)
    outputs, centre = list(range(network.output_size))[:: 1 + seed % 4], random.normal(network.input_size)
    values = network.logits(points := centre + 0.2 * known)[:, outputs]
    cone, room = cone_for(file, outputs, seed % 5 == 0), 1e-12 * (1 + np.abs(values).max())
    form = ConeZonotope(cone, centre - 0.2, centre + 0.2).conditions
    assert_holds(form, known[:, cone.inputs], values, room=room)
    if len(cone.inputs) and not cone.has_attention:
        assert as_network(cone)(points[:, cone.inputs]) == pytest.approx(values, abs=1000 * room)


@pytest.mark.parametrize("name", ["attention", "infinite mask", "finite mask", "softmax inside", "einsum"])
def test_in_float32_it_holds_what_onnxruntime_gives_and_the_reals_do_not(name, tmp_path):
    g = Graph(23, x=SHAPE)
    file = load_network(g.save(tmp_path, GRAPHS[name](g)))
    for point in (3 * normal(4, 24)).astype(np.float32).astype(np.float64):
        run, real = (ConeZonotope(cone_for(file, None, f), point, point).conditions for f in (True, False))
        assert ((run.lower <= file.run(point)) & (file.run(point) <= run.upper)).all()
        assert np.abs(real.centre - file.run(point)).max() > (real.upper - real.lower).min()


def test_in_float32_a_sum_of_products_that_cancel_may_come_out_in_any_order(tmp_path):
    g = Graph(x=[2, 8])
    rows = g.Gather("x", [0]), g.Transpose(g.Gather("x", [1]))
    cone = cone_for(load_network(g.save(tmp_path, g.MatMul(*rows))), None, True)
    left = np.tile(normal(4) * 1000, 2).astype(np.float32).astype(np.float64)
    right = np.repeat([1.1, -1.1], 4).astype(np.float32).astype(np.float64)
    form = ConeZonotope(cone, np.append(left, right), np.append(left, right)).conditions
    sums = [Runtime(seed).dot(left, right) for seed in range(200)]
    assert form.lower[0] <= min(sums) < max(sums) <= form.upper[0] < 100 * max(sums)


def test_a_function_of_one_variable_gets_its_own_range(tmp_path):
    g = Graph(x=[1, 2])
    outputs = g.Concat(staircase_sigmoid(g, "x"), triangle_wave(g, "x"), axis=1)
    cone = cone_for(load_network(g.save(tmp_path, outputs)))
    form = ConeZonotope(cone, np.array([-300, -0.25]), np.array([200, 0.25])).conditions
    assert (form.lower[[0, 3]], form.upper[[0, 3]]) == (
        pytest.approx([0, 0.75], abs=1e-3),
        pytest.approx([1, 1], abs=0.01),
    )


def test_rounding_does_not_grow_through_a_deep_network_in_a_small_region(tmp_path):
    g, value = Graph(x=[1, 32]), "x"
    for _ in range(30):
        value = g.Tanh(g.MatMul(value, np.linalg.qr(normal(32, 32))[0]))
    form = ConeZonotope(
        cone_for(load_network(g.save(tmp_path, value))), *np.outer([-1, 1], [1e-7] * 32)
    ).conditions
    assert (form.upper - form.lower).max() < 2e-6


@pytest.mark.parametrize("operator", ["Reciprocal", "Log", "Tan"])
def test_a_pole_gives_no_zonotope(operator, tmp_path):
    g = Graph(x=[1, 1])
    for result in (pole := getattr(g, operator)("x"), g.Tanh(pole)):
        with pytest.raises(OverflowError):
            ConeZonotope(cone_for(load_network(g.save(tmp_path, result))), np.array([-1e-3]), np.array([2.0]))


def random_form(size, symbols, centres, moves, seed):
    random = np.random.default_rng(seed)
    generators = moves * random.normal(size=(size, symbols))
    far = np.full(size, np.inf)
    return BulkForm(
        centres * random.normal(size=size), generators, np.zeros(size), -far, far, far
    ).tightened()


def in_long_double(form):
    corners = np.array(list(itertools.product((-1, 0, 1), repeat=form.generators.shape[1])), np.longdouble)
    return corners, form.centre + corners @ form.generators.T


SCALES = list(itertools.product((0, 1, 300), (1e-14, 1e-3, 1, 900)))
needs_long_double = pytest.mark.skipif(np.finfo(np.longdouble).nmant < 60, reason="no wider floats here")


@needs_long_double
@pytest.mark.parametrize(("centres", "moves"), SCALES)
def test_a_product_of_matrices_holds_at_every_corner_with_no_tolerance(centres, moves):
    products = MatrixProducts(2, 3, 12, 2)
    for symbols in (0, 1, 5):
        corners, values = in_long_double(z := random_form(120, symbols, centres, moves, symbols))
        left, right = values[:, :72].reshape(-1, 2, 3, 12), values[:, 72:].reshape(-1, 2, 12, 2)
        form, gap = multiplied(products, z)
        assert_holds(form, corners, (left @ right).reshape(len(corners), -1), gap)


def test_one_gap_for_a_long_sum_of_products_is_far_less_than_one_for_each():
    z = random_form(32, 400, 1, 1, 0)
    gap = multiplied(MatrixProducts(1, 1, 16, 1), z)[1]
    left, right = z.generators[:16], z.generators[16:]
    signs = np.sign(normal(400))
    for _ in range(50):
        signs = np.sign((left.T @ right + right.T @ left + 20 * np.eye(400)) @ signs)
    assert (left @ signs) @ (right @ signs) <= gap[0] < z.radius()[:16] @ z.radius()[16:] / 4


@needs_long_double
@pytest.mark.parametrize(("centres", "moves"), SCALES)
def test_a_softmax_holds_at_every_corner_with_no_tolerance(centres, moves):
    softmax = SoftmaxRows(np.tril(np.ones((5, 5), bool)))
    for symbols in (0, 1, 5):
        corners, values = in_long_double(z := random_form(25, symbols, centres, moves, symbols))
        logits = np.where(softmax.is_present, values.reshape(-1, 5, 5), -np.inf)
        powers = np.exp(logits - logits.max(axis=2, keepdims=True))
        exact = (powers / powers.sum(axis=2, keepdims=True)).reshape(-1, 25)
        with np.errstate(all="ignore"):
            form, gap = probabilities(softmax, z)
        assert_holds(form, corners, exact, gap)
        whole = form._replace(generators=np.hstack([form.generators, np.diag(gap)]))
        assert_holds(summing_to_one(softmax, whole), corners, exact)


@pytest.mark.parametrize("joint", [MatrixProducts(2, 1, 2, 2), SoftmaxRows(np.tril(np.ones((4, 3), bool)))])
def test_the_gradient_is_that_of_the_function(joint):
    points, weights = normal(5, 12), normal(5, joint.outputs) + 1
    values = joint.apply(points)
    slopes = [
        ((joint.apply(points + 1e-7 * step) - values) * weights).sum(axis=1) / 1e-7 for step in np.eye(12)
    ]
    assert joint.backward(points, values, weights) == pytest.approx(np.transpose(slopes), abs=1e-5)


@pytest.mark.parametrize("step", [1, 2, 3])
def test_an_enclosure_gives_each_run_at_some_input(step, tmp_path):
    """With every neuron kept it is the network itself. With fewer, the rest are in the rows' own inputs."""
    g = Graph(x=[1, 6])
    first = g.Relu(g.MatMul("x", normal(6, 7)))
    second = g.Add(g.Tanh(g.MatMul(first, normal(7, 6))), "x")
    file = load_network(g.save(tmp_path, g.MatMul(g.Relu(g.MatMul(second, normal(6, 5))), normal(5, 2))))
    zonotope, known = ConeZonotope(cone_for(file), np.full(6, -0.3), np.full(6, 0.3)), places(200, 6)
    neurons, symbols = zonotope.names[6::step], zonotope.names[:6:step]
    layers = enclosing_layers(zonotope, Selection(np.arange(2), symbols, neurons))
    assert [layer.activation for layer in layers[::2]] == [Relu(), Relu()]
    sums = [layer.affine(file.network.values(0.3 * known)) for layer in file.network.layers]
    truths = [z for z, layer in zip(sums, file.network.layers, strict=True) if layer.size in (7, 5, 2)]
    truths.insert(1, file.network.values(0.3 * known)[1] @ normal(7, 6).astype(np.float32))
    is_kept = np.split(np.isin(zonotope.names[6:], neurons), [7, 13])
    values = [np.zeros((200, layers[0].terms[0].map.inputs))]
    values[0][:, : len(symbols)] = known[:, ::step]
    for layer, truth, kept in zip(layers, truths, [*is_kept, slice(None)], strict=True):
        spare = np.abs(layer.terms[0].map.weight[:, len(symbols) :]).sum(axis=1)
        assert (np.abs(layer.affine(values) - truth[:, kept]) <= spare).all()
        assert step > 1 or spare.max() < 1e-9
        values.append(layer.activation.apply(truth[:, kept]))


def transformer(g):
    x = "x"
    for block in range(2):
        q, k, v = (g.MatMul(x, normal(6, 6 + block + n)[:, :6] / 3) for n in (0, 2, 4))
        x = g.Add(x, g.MatMul(g.Softmax(g.MatMul(q, g.Transpose(k, perm=[0, 2, 1]))), v))
        x = g.Add(x, g.MatMul(g.Relu(g.MatMul(x, normal(6, 12 + block) / 8)), normal(12 + block, 6)))
    return g.MatMul(g.ReduceMean(x, [1], keepdims=0), normal(6, 2))


def power_flow(g):
    """Many outputs, each of which reads three of the hidden values."""
    z = g.MatMul(g.Relu(g.MatMul(g.Flatten("x"), normal(36, 12) / 6)), normal(12, 300))
    levels = staircase_sigmoid(g, z)
    return g.Mul(g.Mul(levels, g.Gather(levels, np.roll(np.arange(300), 1), axis=1)), triangle_wave(g, z))


CENTRE = normal(36) / 2


@pytest.fixture(scope="module", params=[(transformer, 0.02), (power_flow, 0.1)], ids=["enclosure", "cone"])
def proved(request, tmp_path_factory):
    """A file, a true property that is beyond the zonotope alone, its certificate, and a false property."""
    (build, radius), g, folder = request.param, Graph(23, x=[1, 6, 6]), tmp_path_factory.mktemp("bulk")
    file, ends = load_network(g.save(folder, build(g))), (CENTRE - radius, CENTRE + radius)
    point, loose = CENTRE, ConeZonotope(cone_for(file, [0]), *ends).conditions.upper[0]
    for length in np.geomspace(1, 0.1, 12) * radius:
        rises = file.network(point + 1e-6 * np.eye(36))[:, 0] - file.network(point)[0, 0]
        point = np.clip(point + length * np.sign(rises), *ends)
    attained = file.network(point)[0, 0]

    def below(limit):
        upper = np.full(file.network.output_size, 1e3)
        upper[0] = limit
        return preshrunk.outputs_within(box(*ends), outputs=len(upper), upper=upper)

    holds, fails = below(0.9 * loose + 0.1 * attained), below(attained - 1e-3)
    assert (
        preshrunk.verify(file, holds, certificate=folder / "p.cert", threads=1, timeout=60).verdict == "unsat"
    )
    return file, holds, folder / "p.cert", fails


def test_a_proof_in_bulk_checks_and_shows_nothing_that_is_false(proved, tmp_path):
    file, holds, certificate, fails = proved
    proof = read_certificate(certificate).proof
    assert isinstance(proof, BulkProof)
    assert proof.selections[0].conditions.tolist() == [0]
    assert preshrunk.check(file, holds, certificate)
    assert not preshrunk.check(file, fails, certificate)
    assert not preshrunk.check(file, holds, certificate, arithmetic="float32")
    assert preshrunk.verify(file, fails, certificate=tmp_path / "sat.cert", threads=1).verdict == "sat"
    assert preshrunk.check(file, fails, tmp_path / "sat.cert")


def test_a_proof_in_float32_checks(proved, tmp_path):
    file, holds, certificate = *proved[:2], tmp_path / "p.cert"
    assert (
        preshrunk.verify(file, holds, certificate=certificate, arithmetic="float32", threads=1).verdict
        == "unsat"
    )
    assert isinstance(read_certificate(certificate).proof, BulkProof)
    assert preshrunk.check(file, holds, certificate, arithmetic="float32")


@pytest.mark.parametrize(
    "change",
    [
        lambda s: s._replace(conditions=s.conditions[:0]),
        lambda s: s._replace(conditions=np.array([1])),
        lambda s: s._replace(conditions=np.array([0, 0])),
        lambda s: s._replace(conditions=np.array([0, 10**6])),
        lambda s: s._replace(symbols=np.array([10**6])),
        lambda s: s._replace(neurons=np.array([0])),
    ],
)
def test_a_changed_selection_is_rejected(proved, change, tmp_path):
    file, holds, certificate, _ = proved
    stored = read_certificate(certificate)
    proof = replace(stored.proof, selections=tuple(map(change, stored.proof.selections)))
    (tmp_path / "p.cert").write_bytes(encode_certificate(replace(stored, proof=proof)))
    assert preshrunk.check(file, holds, tmp_path / "p.cert").flaw


@pytest.mark.parametrize("counts", [[[1, 2]], [[0, 0, -1, 0, 0]], [[2**40, 0, 0, 0, 0]], [[0] * 5], 7])
def test_a_damaged_header_is_a_clear_error(proved, counts, tmp_path):
    first, header, body = proved[2].read_bytes().split(b"\n", 2)
    header = json.dumps(json.loads(header) | {"enclosures": counts}).encode()
    (tmp_path / "p.cert").write_bytes(b"\n".join([first, header, body]))
    with pytest.raises(InputError, match="damaged"):
        read_certificate(tmp_path / "p.cert")
