"""The supported operators, a family to a module."""

from preshrunk.formats.onnx.node import Operator
from preshrunk.formats.onnx.operators import (
    activations,
    arithmetic,
    constants,
    curves,
    products,
    shapes,
    windows,
)

OPERATORS: dict[str, Operator] = {
    name: operator
    for family in (activations, arithmetic, constants, curves, products, shapes, windows)
    for name, operator in family.OPERATORS.items()
}
"""By name. Operators from outside the default domain have that domain as a prefix."""

_ON_CONSTANTS_ONLY = {"Equal", "Range", "Reciprocal", "ReduceProd", "Sqrt", "Where"}

FULLY_SUPPORTED = tuple(sorted(name for name in OPERATORS.keys() - _ON_CONSTANTS_ONLY if "." not in name))
"""What the tool claims to support: the default domain's operators, less those that it only folds."""

AFTER_SOFTMAX = frozenset(shapes.OPERATORS) - {"Pad"} | {"Cast", "CastLike", "Shape", "Size"}
"""The operators that may read a Softmax's output, since they compute nothing from it."""

ACCEPT_INFINITY = frozenset(shapes.OPERATORS) | {"Cast", "CastLike", "Clip", "Min", "Max"}
"""An infinite constant is a missing limit to these, or is only passed on."""
