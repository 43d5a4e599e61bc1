"""A requirements file to start from, made from a network and perhaps its samples."""

import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal
from itertools import accumulate

import numpy as np

from preshrunk.formats.csv_columns import without_unit
from preshrunk.formats.equations.expressions import NAME
from preshrunk.formats.requirements.document import FORMAT_VERSION
from preshrunk.model.arrays import Floats
from preshrunk.model.decision import Decision
from preshrunk.model.network import Signature, Tensor
from preshrunk.model.requirements import Declaration

_MOST_LINES, _MOST_LISTED = 64, 8
_TAKEN = {"decision", "version", "if", "then", "else", "and", "or", "not", "true", "false", "pi"}


def template_text(
    network: Signature, decision: Decision | None, rows: Floats | None, header: Sequence[str]
) -> str:
    """The ranges are those of the `rows`. `header` has the inputs' names, if their table has."""
    taken = set(_TAKEN)
    if header:
        inputs = [_declared(name, 1, taken) for name in header]
    else:
        inputs = list(_from_tensors(network.inputs, taken, apart=True))
    outputs = list(_from_tensors(network.outputs, taken, apart=bool(decision)))
    first, moving = outputs[0].signals[0].name, inputs[0].signals[0].name
    lines = [f"version = {FORMAT_VERSION}"]
    if decision:
        rule = decision if decision.threshold is None else f"{first} > {decision.threshold!r}"
        lines.append(f'decision = "{rule}"')
    advice = (
        "Give each its range."
        if rows is None
        else "These are the samples' ranges: widen them to all that can occur."
    )
    lines += ["", f"# Nothing is proved outside the ranges. {advice}", "[inputs]"]
    for each, start in zip(inputs, accumulate((each.size or 1 for each in inputs), initial=0), strict=False):
        lines.append(
            _line(
                each, ["range = []"] if rows is None else _limits(rows[:, start : start + (each.size or 1)])
            )
        )
    lines += ["", "[outputs]", *(_line(each, []) for each in outputs), "", "# What must hold.", "[require]"]
    examples = {
        "plausible": f"-1000 <= {first} <= 1000",
        "alarm": f"if {moving} >= 40 then {first} >= 0.5",
        "monotone": f"increasing({first}, {moving})",
        "blind": f"ignores({'decision' if decision else first}, {moving})",
        "smooth": f"lipschitz({first}, {moving}) <= 12",
    }
    return "\n".join([*lines, *(f'# {name} = "{text}"' for name, text in examples.items()), ""])


def _from_tensors(tensors: Sequence[Tensor], taken: set[str], apart: bool) -> Iterator[Declaration]:
    """A short tensor gets a line for each entry, which the user can then name."""
    is_short = apart and sum(tensor.size for tensor in tensors) <= _MOST_LINES
    for tensor in tensors:
        if is_short and tensor.size > 1:
            yield from (_declared(f"{tensor.name}_{index}", 1, taken) for index in range(tensor.size))
        else:
            yield _declared(tensor.name.removesuffix(":0"), tensor.size, taken)


def _declared(text: str, size: int, taken: set[str]) -> Declaration:
    name, unit = without_unit(unicodedata.normalize("NFC", text))
    name = re.sub(r"\W+", "_", name).strip("_") or "x"
    name = name if NAME.fullmatch(name) else f"_{name}"
    while name in taken:
        name += "_"
    taken.add(name)
    return Declaration(name, size if size > 1 else None, unit)


def _limits(values: Floats) -> list[str]:
    seen = np.unique(values)
    if (seen == seen.round()).all() and np.abs(seen).max() < 2**53:
        if (
            1 < len(seen) <= _MOST_LISTED
            and len(seen) <= seen[-1] - seen[0]
            and values.size >= 10 * len(seen)
        ):
            return [f"values = [{', '.join(f'{value + 0:.0f}' for value in seen)}]"]
        return [f"range = [{seen[0] + 0:.0f}, {seen[-1] + 0:.0f}]", "integer = true"]
    # Outward, to three digits of the width.
    step = Decimal(1).scaleb(Decimal(float(seen[-1] - seen[0] or abs(seen[0]))).adjusted() - 2)
    ends = ((seen[0], ROUND_FLOOR), (seen[-1], ROUND_CEILING))
    low, high = (float((Decimal(repr(float(end))) / step).to_integral_value(way) * step) for end, way in ends)
    return [f"range = [{low!r}, {high!r}]"]


def _line(each: Declaration, settings: list[str]) -> str:
    settings = settings + [f"size = {each.size}"] * bool(each.size)
    settings += [f"unit = {json.dumps(each.unit, ensure_ascii=False)}"] * bool(each.unit)
    key = each.name if each.name.isascii() else f'"{each.name}"'
    return f"{key} = {{ {', '.join(settings)} }}" if settings else f"{key} = {{}}"
