"""The supported operators, a family to a module.

The families load in turn until an operator is found, so a check of a plain network need not trust the rest.
"""

from collections.abc import Iterator, Mapping
from functools import cache
from importlib import import_module

from preshrunk.formats.onnx.node import Operator
from preshrunk.formats.onnx.operators import shapes

_FAMILIES = (
    *("shapes", "products", "activations", "arithmetic", "windows", "curves", "constants", "normalising"),
    *("indexing", "logic", "quantisation", "recurrent", "scikit_learn", "upsampling"),
)
_ON_CONSTANTS_ONLY = {"Mod", "Range", "ReduceProd"}
_IN_PART = {"Cast", "CastLike", "Shape", "Size", "IsNaN"}
_FAMILIES_IN_PART = ("quantisation", "recurrent", "upsampling")


@cache
def _family(name: str) -> dict[str, Operator]:
    return import_module(f"{__name__}.{name}").OPERATORS


class _Operators(Mapping[str, Operator]):
    def __getitem__(self, name: str) -> Operator:
        for family in map(_family, _FAMILIES):
            if name in family:
                return family[name]
        raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        return (name for family in _FAMILIES for name in _family(family))

    def __len__(self) -> int:
        return sum(len(_family(family)) for family in _FAMILIES)


OPERATORS = _Operators()
"""By name. Operators from outside the default domain have that domain as a prefix."""


def claimed_operators() -> tuple[str, ...]:
    """For the VNN-LIB standard, which has no way to say that an operator loads only in its usual roles."""
    left_out = _ON_CONSTANTS_ONLY.union(_IN_PART, *map(_family, _FAMILIES_IN_PART))
    return tuple(sorted(name for name in OPERATORS if name not in left_out and "." not in name))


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
