"""Smooth layers, attention, recurrence, logic and indexing, against onnxruntime."""

from fractions import Fraction

import numpy as np
import pytest
from float32_runtime import encloses
from onnx import TensorProto
from onnx_graphs import Graph, run

import preshrunk
from preshrunk.formats.networks import load_network, save_network
from preshrunk.model.properties import box
from preshrunk.model.query import Box

SHAPE = (2, 4, 3)


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def positive(g):
    return g.Add(g.Abs("x"), 0.5)


def as_float(g, value):
    return g.Cast(value, to=TensorProto.FLOAT)


def attention(g, masked=lambda scores: scores):
    q, k, v = (g.MatMul("x", normal(3, 5) + shift) for shift in (0, 0.1, -0.2))
    return g.MatMul(g.Softmax(masked(g.Mul(g.MatMul(q, g.Transpose(k, perm=[0, 2, 1])), 0.2))), v)


def recurrent(g, operator, gates, directions=1, start=(), **attributes):
    weights = (
        normal(directions, 2 * gates, 3),
        normal(directions, 2 * gates, 2),
        normal(directions, 4 * gates),
    )
    every, *last = getattr(g, operator)(
        "x", *weights, *start, hidden_size=2, outputs=2 + (gates == 4), **attributes
    )
    return g.Concat(*(g.Reshape(each, [-1]) for each in (every, *last)), axis=0)


def resized(g, mapping, scales="", sizes=None):
    more = () if sizes is None else (sizes,)
    images = g.Unsqueeze("x", [0])
    return g.Resize(images, "", scales, *more, mode="linear", coordinate_transformation_mode=mapping)


FUTURE = np.triu(np.ones((4, 4), bool), 1)
GRAPHS = {
    **{
        name: lambda g, name=name: getattr(g, name)("x")
        for name in [
            "Gelu",
            "Erf",
            "Elu",
            "Selu",
            "Softplus",
            "Softsign",
            "Mish",
            "Exp",
            "Atan",
            "Tan",
            "Sign",
            "Floor",
            "Ceil",
            "Round",
        ]
    },
    **{name: lambda g, name=name: getattr(g, name)(positive(g)) for name in ("Log", "Sqrt", "Reciprocal")},
    **{f"power {p}": lambda g, p=p: g.Pow("x", float(p)) for p in (0, 3, 4, 5)},
    **{f"power {p}": lambda g, p=p: g.Pow(positive(g), float(p)) for p in (-2, -0.5, 1.5, 0.3)},
    "powers": lambda g: g.Pow("x", [1.0, 2.0, 3.0]),
    "computed power": lambda g: g.Pow(positive(g), "x"),
    "constant curves": lambda g: g.Mul("x", g.Add(g.Exp(normal(3)), g.Floor(g.Gelu(3 * normal(4, 1))))),
    "gelu by tanh": lambda g: g.Gelu("x", approximate="tanh"),
    "elu": lambda g: g.Celu(g.Elu("x", alpha=0.3), alpha=2.0),
    "quotient": lambda g: g.Div("x", g.ReduceSum(positive(g), [1])),
    "layer norm": lambda g: g.LayerNormalization(g.Add("x", 3.0), normal(3), normal(3)),
    "layer norm of two axes": lambda g: g.LayerNormalization("x", normal(4, 3), axis=1),
    "instance norm": lambda g: g.InstanceNormalization("x", normal(4), normal(4)),
    "group norm": lambda g: g.GroupNormalization("x", normal(4), normal(4), num_groups=2),
    "rms norm": lambda g: g.RMSNormalization("x", normal(3)),
    "lp norms": lambda g: g.Add(g.LpNormalization("x", p=1, axis=1), g.LpNormalization("x")),
    **{
        name: lambda g, name=name: getattr(g, name)("x", [1])
        for name in ("ReduceL2", "ReduceSumSquare", "ReduceLogSumExp")
    },
    "ReduceLogSum": lambda g: g.ReduceLogSum(positive(g), [0, 2]),
    "softmax inside": lambda g: g.Mul(g.Softmax("x", axis=1), g.LogSoftmax("x")),
    "part of a softmax": lambda g: g.Gather(g.Softmax("x"), [0, 2], axis=2),
    "both softmaxes": lambda g: g.Concat(g.Softmax("x"), "x", g.LogSoftmax("x"), axis=0),
    "attention": attention,
    "safe softmax": lambda g: g.Neg(g.Where(g.IsNaN(p := g.Softmax("x")), 0.0, p)),
    "infinite mask": lambda g: attention(g, lambda s: g.Add(s, g.Where(FUTURE, -np.inf, 0.0))),
    "finite mask": lambda g: attention(g, lambda s: g.Add(s, np.where(FUTURE.T, -1e9, 0))),
    "chosen mask": lambda g: attention(g, lambda s: g.Where(FUTURE.T, -np.inf, s)),
    "stack of weights": lambda g: g.MatMul(g.MatMul(normal(2, 1, 4), "x"), normal(2, 3, 2)),
    "dot product": lambda g: g.MatMul("x", g.ReduceSum("x", [0, 1], keepdims=0)),
    "rnn": lambda g: recurrent(g, "RNN", 1, activations=["Relu"], direction="reverse"),
    "gru": lambda g: recurrent(g, "GRU", 3, 2, direction="bidirectional"),
    "gru of pytorch": lambda g: recurrent(
        g, "GRU", 3, start=("", 3 * normal(1, 4, 2)), linear_before_reset=1
    ),
    "lstm": lambda g: recurrent(
        g, "LSTM", 4, 2, ("", normal(2, 4, 2), 2 * normal(2, 4, 2)), direction="bidirectional"
    ),
    **{
        name: lambda g, name=name: as_float(g, getattr(g, name)(g.Floor("x"), [0.0, 1.0, -1.0]))
        for name in ("Greater", "Less", "GreaterOrEqual", "LessOrEqual", "Equal")
    },
    **{
        name: lambda g, name=name: as_float(
            g, getattr(g, name)(g.Greater("x", -0.5), g.Not(g.Greater("x", normal(3))))
        )
        for name in ("And", "Or", "Xor")
    },
    "where": lambda g: g.Where(g.Greater("x", 0.2), g.Tanh("x"), g.Mul("x", 0.1)),
    "argmax": lambda g: as_float(g, g.Add(g.ArgMax("x", axis=1), 1)),
    "tied argmin": lambda g: as_float(g, g.ArgMin(g.Sign("x"), axis=2, keepdims=0, select_last_index=1)),
    "gather elements": lambda g: g.GatherElements("x", [[[2, -1]], [[0, 1]]], axis=1),
    "gather nd": lambda g: g.GatherND("x", [[[1], [3]], [[0], [0]]], batch_dims=1),
    "scatter nd": lambda g: g.ScatterND("x", [[0, 1], [1, 3]], g.Relu(g.Gather("x", 0, axis=1))),
    "scatter sum": lambda g: g.ScatterElements(
        "x", np.zeros(SHAPE, int), g.Relu("x"), axis=2, reduction="add"
    ),
    "cumulative sum": lambda g: g.CumSum(g.CumSum("x", 1), -1, exclusive=1, reverse=1),
    "triangle": lambda g: g.Trilu("x", 1, upper=0),
    "einsum": lambda g: g.Einsum("x", normal(3, 5), "x", equation="...ij,jk,...ij->...k"),
    "einsum of one": lambda g: g.Einsum(g.MatMul("x", normal(3, 4)), equation="bii"),
    "bilinear": lambda g: resized(g, "half_pixel", [1.0, 1, 2, 1.5]),
    "bilinear corners": lambda g: resized(g, "align_corners", sizes=[1, 2, 3, 7]),
    "bilinear of pytorch": lambda g: resized(g, "pytorch_half_pixel", sizes=[1, 2, 1, 5]),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_it_is_read_written_and_enclosed_as_onnxruntime_runs_it(name, tmp_path):
    g = Graph(23, x=SHAPE)
    path = g.save(tmp_path, GRAPHS[name](g))
    file, inputs = load_network(path), normal(6, 24).astype(np.float32)
    expected = run(path.read_bytes(), file.network, inputs)
    close = pytest.approx(expected, abs=2e-5 * max(1, float(np.abs(expected).max())))
    assert file.notes == ()
    assert file.network(inputs) == close
    assert encloses(file.in_float32.network, inputs, expected)

    fitted = file.fitted([Box((Fraction(-1),) * 24, tuple(Fraction(k - 9, 10) for k in range(24)))])
    assert fitted.network(inputs) == close
    if name != "finite mask":  # float32 cannot hold that sum
        save_network(file.network, tmp_path / "copy.onnx")
        assert load_network(tmp_path / "copy.onnx").run(inputs) == pytest.approx(expected, abs=1e-3, rel=1e-3)


def test_a_large_broadcast_is_a_layer_except_for_the_certificates_of_the_first_release(tmp_path):
    g = Graph(x=[1, 100])
    knots = g.Relu(g.Sub(g.Unsqueeze(g.MatMul("x", normal(100, 100)), [2]), normal(30)))
    file = load_network(g.save(tmp_path, g.MatMul(knots, normal(30))))
    earlier = file.as_first_released().network
    assert earlier.layers[0].terms[0].map.weight.shape == (3000, 100)
    assert file.network.multiply_adds < earlier.multiply_adds / 10
    assert file.network(normal(2, 100)) == pytest.approx(earlier(normal(2, 100)))


@pytest.mark.parametrize("name", GRAPHS)
def test_a_loose_limit_is_proved_and_checked_and_one_that_a_run_passes_is_not(name, tmp_path):
    g, centre, certificate = Graph(23, x=SHAPE), normal(24).astype(np.float32), tmp_path / "proof.cert"
    result = g.Flatten(GRAPHS[name](g), axis=0)
    size = load_network(g.save(tmp_path, result)).network.output_size
    file = load_network(g.save(tmp_path, g.MatMul(result, normal(size, 1))))
    sampled, region = file.run(centre + 0.009 * np.sign(normal(200, 24))), box(centre - 0.01, centre + 0.01)
    for limit, verdict in (
        (sampled.max() - 1e-4, "sat"),
        (sampled.max() + 2 * np.ptp(sampled) + 0.1, "unsat"),
    ):
        query = preshrunk.outputs_within(region, outputs=1, upper=float(limit))
        arithmetic = "real" if len(name) % 2 else "float32"
        answer = preshrunk.verify(
            file, query, certificate=certificate, arithmetic=arithmetic, threads=1, timeout=60
        )
        assert answer.verdict == verdict
        assert preshrunk.check(file, query, certificate)


EVERY_SIZE = np.concatenate([np.linspace(0, 20, 50_001)[1:], np.geomspace(1e-30, 80, 5000)])


@pytest.mark.parametrize(
    "name",
    [
        "Exp",
        "Log",
        "Sqrt",
        "Reciprocal",
        "Tan",
        "Atan",
        "Erf",
        "Softplus",
        "Elu",
        "Gelu",
        "gelu by tanh",
        "Mish",
    ],
)
def test_onnxruntime_meets_what_is_assumed_of_each_function(name, tmp_path):
    g = Graph(23, x=["n", 1])
    file = load_network(g.save(tmp_path, getattr(g, name)("x") if name.istitle() else GRAPHS[name](g)))
    x = np.concatenate([EVERY_SIZE, EVERY_SIZE if name in ("Log", "Sqrt") else -EVERY_SIZE])[:, None]
    x = x[np.abs(x[:, 0]) > 1e-11 * (name in ("Log", "Sqrt", "Reciprocal"))].astype(np.float32)
    assert encloses(file.in_float32.network, x, file.run(x))


@pytest.mark.parametrize("name", ["layer norm", "instance norm", "softmax inside"])
def test_far_from_zero_onnxruntime_stays_within_the_radii(name, tmp_path):
    g = Graph(23, x=SHAPE)
    file, x = load_network(g.save(tmp_path, GRAPHS[name](g))), (normal(300, 24) * 8 + 30).astype(np.float32)
    assert encloses(file.in_float32.network, x, file.run(x))
