"""A small graph for each smooth layer, and for attention, recurrence, logic and indexing."""

import numpy as np
from onnx import TensorProto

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
