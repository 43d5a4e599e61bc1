"""The supported operators, a family to a module."""

from preshrunk.formats.onnx.node import Operator
from preshrunk.formats.onnx.operators import (
    activations,
    arithmetic,
    constants,
    curves,
    indexing,
    logic,
    normalising,
    products,
    quantisation,
    recurrent,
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
        indexing,
        logic,
        normalising,
        products,
        quantisation,
        recurrent,
        scikit_learn,
        shapes,
        upsampling,
        windows,
    )
    for name, operator in family.OPERATORS.items()
}
"""By name. Operators from outside the default domain have that domain as a prefix."""

_ON_CONSTANTS_ONLY = {"Mod", "Range", "ReduceProd"}
_IN_PART = {
    "Cast",
    "CastLike",
    "Shape",
    "Size",
    "IsNaN",
    *quantisation.OPERATORS,
    *recurrent.OPERATORS,
    *upsampling.OPERATORS,
}

CLAIMED = tuple(sorted(name for name in OPERATORS.keys() - _ON_CONSTANTS_ONLY - _IN_PART if "." not in name))
"""For the VNN-LIB standard, which has no way to say that an operator loads only in its usual roles."""

AFTER_SOFTMAX = frozenset(shapes.OPERATORS) - {"Pad"} | {
    "Cast",
    "CastLike",
    "Shape",
    "Size",
    "IsNaN",
    "MatMul",
    "Where",
    "ai.onnx.ml.Normalizer",
}
"""The operators that get a Softmax's output as marked logits. They compute nothing from it, or see to it."""

AFTER_QUANTISING = frozenset(shapes.OPERATORS) | {"Cast", "DequantizeLinear", "MaxPool", "Shape", "Size"}
"""The operators that may read a narrow type that depends on the input. Its arithmetic wraps or rounds."""

ACCEPT_INFINITY = frozenset(shapes.OPERATORS) | {
    "Add",
    "Cast",
    "CastLike",
    "Clip",
    "Min",
    "Max",
    "Trilu",
    "Where",
}
"""An infinite constant is a missing limit to these, or a mask on its way to a Softmax, or is passed on."""
