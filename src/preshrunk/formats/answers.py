"""The verifier's answer as programs read it: JSON, the standard's assignments, and VNN-COMP's result file."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from preshrunk.formats.onnx.tensors import encode_tensor
from preshrunk.model.network import Tensor
from preshrunk.model.query import DeclaredNetwork
from preshrunk.model.signals import Signals
from preshrunk.model.verification import Point, Verdict, Verification

FORMAT_VERSION = 1


def answer_record(answer: Verification, signals: Signals | None = None) -> dict[str, Any]:
    """The JSON object of `verify --json`."""

    def point(value: Point | None) -> dict[str, Any] | None:
        named = {"runs": signals.by_name(value.inputs, value.outputs)} if value and signals else {}
        return None if value is None else {"inputs": value.inputs, "outputs": value.outputs, **named}

    return {
        "format_version": FORMAT_VERSION,
        "verdict": answer.verdict.value,
        "meaning": answer.verdict.in_words + (" vacuously" if answer.vacuous else ""),
        "arithmetic": answer.arithmetic,
        "vacuous": answer.vacuous,
        "slack": answer.slack,
        "reason": answer.reason,
        "counterexample": point(answer.counterexample),
        "closest": point(answer.closest),
        "runtime_violation": point(answer.runtime_violation),
        "notes": answer.notes,
        "branches": answer.branches,
        "stars": answer.stars,
        "seconds": answer.seconds,
    }


def standard_answer(answer: Verification, declared: Sequence[DeclaredNetwork]) -> str:
    """The verdict and, after `sat`, each variable: its declaration, then one value a line."""
    lines = [answer.verdict.value]
    if answer.counterexample:
        for tensor, values in _assignments(answer.counterexample, declared):
            lines += [f"{tensor.name} {tensor.dtype} {tensor.shape_in_words}", *map(_decimal, values)]
    return "\n".join(lines) + "\n"


def competition_answer(answer: Verification, declared: Sequence[DeclaredNetwork]) -> str:
    """VNN-COMP's result file. The witness is a list of pairs for VNN-LIB 1.0, and assignments for 2."""
    if answer.verdict is Verdict.TIMED_OUT:
        return "timeout\n"
    if declared or not answer.counterexample:
        return standard_answer(answer, declared)
    pairs = [
        f"({tensor.name}_{index} {_decimal(value)})"
        for tensor, values in _assignments(answer.counterexample, declared)
        for index, value in enumerate(values)
    ]
    return "sat\n(" + "\n ".join(pairs) + ")\n"


def serialised_assignments(point: Point, declared: Sequence[DeclaredNetwork]) -> dict[str, bytes]:
    """A TensorProto for each variable, by file name. It is float64 unless the declared type holds it."""
    files = {}
    for tensor, values in _assignments(point, declared):
        array = np.array(values)
        if tensor.dtype in ("float16", "float32") and np.array_equal(array.astype(tensor.dtype), array):
            array = array.astype(tensor.dtype)
        proto = encode_tensor(tensor.name, array.reshape(tensor.fixed_shape))
        files[f"{tensor.name}.pb"] = proto.SerializeToString()
    return files


def _assignments(
    point: Point, declared: Sequence[DeclaredNetwork]
) -> Iterator[tuple[Tensor, Sequence[float]]]:
    if not declared:
        yield Tensor("X", (len(point.inputs),), "real"), point.inputs
        yield Tensor("Y", (len(point.outputs),), "real"), point.outputs
    inputs, outputs = iter(point.inputs), iter(point.outputs)
    for network in declared:
        for tensors, values in ((network.inputs, inputs), (network.hidden + network.outputs, outputs)):
            for tensor in tensors:
                yield tensor, tuple(islice(values, tensor.size))


def _decimal(value: float) -> str:
    """Reads back as the same float64. VNN-LIB 2 has no exponents."""
    return np.format_float_positional(value, trim="0")
