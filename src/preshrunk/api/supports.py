"""What this verifier can do, in the terms of the VNN-LIB standard."""

from preshrunk.formats.onnx.operators import CLAIMED
from preshrunk.formats.onnx.schema import OPSETS
from preshrunk.model.errors import InputError

CAPABILITIES = {
    "onnx-opset-versions": tuple(map(str, OPSETS)),
    "onnx-element-types": ("real", "float32"),
    "onnx-operators": CLAIMED,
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
