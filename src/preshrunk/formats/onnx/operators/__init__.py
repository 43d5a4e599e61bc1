"""The supported operators, a family to a module."""

from preshrunk.formats.onnx.node import Operator
from preshrunk.formats.onnx.operators import (
    activations,
    arithmetic,
    constants,
    curves,
    products,
    scikit_learn,
    shapes,
    upsampling,
    windows,
)

OPERATORS: dict[str, Operator] = {
    name: operator
    for family in (
        activations,
        arithmetic,
        constants,
        curves,
        products,
        scikit_learn,
        shapes,
        upsampling,
        windows,
    )
    for name, operator in family.OPERATORS.items()
}
"""By name. Operators from outside the default domain have that domain as a prefix."""

_ON_CONSTANTS_ONLY = {"Equal", "Mod", "Range", "Reciprocal", "ReduceProd", "Sqrt"}
_IN_PART = {
    "Cast",
    "CastLike",
    "Div",
    "LogSoftmax",
    "Mul",
    "Pow",
    "Shape",
    "Size",
    "Where",
    *upsampling.OPERATORS,
}

CLAIMED = tuple(sorted(name for name in OPERATORS.keys() - _ON_CONSTANTS_ONLY - _IN_PART if "." not in name))
"""For the VNN-LIB standard, which has no way to say that an operator loads only in its usual roles."""

AFTER_SOFTMAX = frozenset(shapes.OPERATORS) - {"Pad"} | {
    "Cast",
    "CastLike",
    "Shape",
    "Size",
    "ai.onnx.ml.Normalizer",
}
"""The operators that may read a Softmax's output, since they compute nothing from it."""

ACCEPT_INFINITY = frozenset(shapes.OPERATORS) - {"Where"} | {"Cast", "CastLike", "Clip", "Min", "Max"}
"""An infinite constant is a missing limit to these, or is only passed on."""
