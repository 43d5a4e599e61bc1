"""What this verifier can do, in the terms of the VNN-LIB standard."""

from typing import NamedTuple

from preshrunk.formats.onnx.operators import claimed_operators
from preshrunk.formats.onnx.schema import OPSETS
from preshrunk.model.errors import InputError


class Capability(NamedTuple):
    meaning: str
    answer: tuple[str, ...]


CAPABILITIES = {
    "onnx-opset-versions": Capability("The oldest and the newest ONNX opset.", tuple(map(str, OPSETS))),
    "onnx-element-types": Capability("The types that proofs can be about.", ("real", "float32")),
    "onnx-operators": Capability("Operators. More load in their usual roles.", claimed_operators()),
    "vnnlib-versions": Capability("The oldest and the newest VNN-LIB.", ("1.0", "2.1")),
    "hidden-node-theories": Capability("H: conditions on hidden nodes.", ("NH", "H")),
    "multiple-input-output-theories": Capability("MIO: several inputs or outputs.", ("SIO", "MIO")),
    "multiple-network-theories": Capability("MNET: several networks.", ("SNET", "MENET", "MINET", "MNET")),
    "multiple-node-comparison-theories": Capability("MNC: comparisons across tensors.", ("SNC", "MNC")),
    "arithmetic-complexity-theories": Capability("LIN: any linear condition.", ("BND", "OUTC", "LIN")),
    "optimised-disjunctive-reasoning": Capability("Whether an `or` is solved as a whole.", ("true",)),
    "serialise-assignments": Capability("Whether verify can write counterexamples as .pb.", ("true",)),
}


def supports(capability: str) -> tuple[str, ...]:
    """The lines of the standard's answer to a capability such as "onnx-operators"."""
    if capability not in CAPABILITIES:
        raise InputError(f"{capability!r} is not a capability. Choose from {', '.join(CAPABILITIES)}.")
    return CAPABILITIES[capability].answer
