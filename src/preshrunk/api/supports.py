"""What this verifier can do, in the terms of the VNN-LIB standard."""

from preshrunk.formats.networks import OPERATORS, OPSET_RANGE
from preshrunk.model.errors import InputError

# These load in their usual roles, such as a product with a constant. The standard has no way to say so.
_IN_PART = {"Cast", "CastLike", "Div", "Mul", "Pow", "Shape", "Size"}

CAPABILITIES = {
    "onnx-opset-versions": tuple(map(str, OPSET_RANGE)),
    "onnx-element-types": ("real", "float32"),
    "onnx-operators": tuple(sorted(set(OPERATORS) - _IN_PART)),
    "vnnlib-versions": ("1.0", "2.1"),
    "hidden-node-theories": ("NH", "H"),
    "multiple-input-output-theories": ("SIO", "MIO"),
    "multiple-network-theories": ("SNET", "MENET", "MINET", "MNET"),
    "multiple-node-comparison-theories": ("SNC", "MNC"),
    "arithmetic-complexity-theories": ("BND", "OUTC", "LIN"),
    "optimised-disjunctive-reasoning": ("true",),
    "serialise-assignments": ("true",),
}


def supports(capability: str) -> tuple[str, ...]:
    """The lines of the standard's answer to a capability such as "onnx-operators"."""
    if capability not in CAPABILITIES:
        raise InputError(f"{capability!r} is not a capability. Choose from {', '.join(CAPABILITIES)}.")
    return CAPABILITIES[capability]
