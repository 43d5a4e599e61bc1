"""The header of a network's C: how to call it, what its signals are, and where its proofs apply."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from preshrunk.formats.c.source import CSource
from preshrunk.formats.c.spelling import comment, inert, initialiser, literals
from preshrunk.model.arrays import Floats, nearest_float32
from preshrunk.model.grid import Grid
from preshrunk.model.integers import IntegerNetwork
from preshrunk.model.query import Box
from preshrunk.model.signals import Signal, Signals

_MOST_LISTED = 256
_LONGEST_IDENTIFIER = 60  # C99 lets a compiler ignore what follows the first 63 characters


@dataclass(frozen=True)
class ProvedRegion:
    """A property that is proved, and the boxes in which it says something. A closed loop's has none."""

    name: str
    boxes: tuple[Box, ...] = ()


@dataclass(frozen=True)
class Interface:
    """What a header says beside the prototypes."""

    signals: Signals
    regions: tuple[ProvedRegion, ...] = ()
    proofs_are_about: str = ""

    @property
    def grids(self) -> list[Grid]:
        """The inputs that take only some values in any region."""
        return list(
            dict.fromkeys(grid for each in self.regions for box in each.boxes for grid in box.discrete)
        )

    @cached_property
    def corners(self) -> Floats:
        """[box, lower or upper, input], as the first and the last float32 within the box."""
        boxes = [box for region in self.regions for box in region.boxes]
        return np.array(list(map(_float32_within, boxes))).reshape(len(boxes), 2, len(self.signals.inputs))


def header_text(source: CSource, interface: Interface, integers: IntegerNetwork | None) -> str:
    name, signature = source.name, source.signature
    upper, corners = name.upper(), interface.corners
    ranges = _ranges(interface)
    parts = [
        comment(*_introduction(source, interface)),
        f"#ifndef {upper}_H_INCLUDED\n#define {upper}_H_INCLUDED\n\n#include <stdint.h>",
        '#ifdef __cplusplus\nextern "C" {\n#endif',
        f"#define {upper}_INPUTS {signature.input_size}\n#define {upper}_OUTPUTS {signature.output_size}",
        _positions(f"{upper}_INPUT_", interface.signals.inputs, ranges),
        _positions(f"{upper}_OUTPUT_", interface.signals.outputs, ()),
        comment(*_contract(source, integers)) + f"\n{source.entry_points[-1].prototype};",
        *([_core(source, integers, interface.signals)] if integers else []),
        *([_domain(name, interface)] if len(corners) else []),
        "#ifdef __cplusplus\n}\n#endif\n\n#endif\n",
    ]
    return "\n\n".join(parts)


def _ranges(interface: Interface) -> list[str]:
    """For each input, in words."""
    if not len(corners := interface.corners):
        return []
    words = "proved from {!s} to {!s}" if (corners == corners[0]).all() else "proved in parts of {!s} to {!s}"
    ranges = list(map(words.format, corners[:, 0].min(axis=0), corners[:, 1].max(axis=0)))
    for grid in interface.grids:
        ranges[grid.index] += ", at its listed values only" if grid.values else ", at whole numbers only"
    return ranges


def _introduction(source: CSource, interface: Interface) -> Iterator[str]:
    yield f"The interface of a neural network in {source.arithmetic} arithmetic, written by preshrunk."
    yield (
        f"It has {source.flash:,} bytes of constants and {source.ram:,} bytes of buffers. It needs no heap "
        "and no library."
    )
    if not interface.regions:
        yield "NO PROPERTY WAS PROVED when this was written, so it has no proved domain."
        return
    yield f"These properties are proved. The proofs are about {interface.proofs_are_about}."
    yield from (f" {number}: {region.name}" for number, region in enumerate(interface.regions))
    if not len(interface.corners):
        yield "They do not speak of a region of the network's own inputs, so there is no test of its domain."


def _contract(source: CSource, integers: IntegerNetwork | None) -> Iterator[str]:
    is_reentrant = all(entry.is_reentrant for entry in source.entry_points)
    yield "Runs the network on one input. The two arrays may overlap. " + (
        "It keeps no state, so it is reentrant."
        if is_reentrant
        else "Its buffers are too large for a stack and are static, so it is NOT reentrant."
    )
    yield (
        "If any input is NaN, every output is NaN. Nothing is proved of an input outside the domain. "
        + (
            "One beyond the range of its integer counts as the end of that range, even if infinite."
            if integers
            else "It goes through the same arithmetic, unclipped, and outputs may then be infinite or NaN."
        )
    )
    yield (
        "The proofs need rounding to nearest, and no -ffast-math or any of its parts. Any level of "
        "optimisation, fused multiply-add and flushing of subnormals are covered."
    )


def _positions(prefix: str, signals: Sequence[Signal], ranges: Sequence[str]) -> str:
    """A constant for each signal's place. A name that repeats once C can spell it gets its place added."""
    lines, taken = [], set()
    for place, signal in enumerate(signals):
        spelled = (prefix + re.sub(r"[^A-Za-z0-9]+", "_", signal.name).strip("_").upper())[
            : _LONGEST_IDENTIFIER - 8
        ]
        while spelled in taken or spelled == prefix:
            spelled += f"{'_' * (spelled != prefix)}{place}"
        taken.add(spelled)
        remarks = "; ".join([signal.label, *ranges[place : place + 1]])
        lines.append(f"    {spelled} = {place}, /* {inert(remarks)} */")
    if len(lines) > _MOST_LISTED and all(re.fullmatch(r"[XY]_\d+", signal.name) for signal in signals):
        return f"/* {signals[0].name} to {signals[-1].name} are in that order. */"
    return "\n".join(["enum {", *lines, "};"])


def _core(source: CSource, integers: IntegerNetwork, signals: Signals) -> str:
    conversion, upper = integers.conversion, source.name.upper()
    rows = zip(conversion.order, conversion.origins.astype("f4"), conversion.scales.astype("f4"), strict=True)
    inputs = [
        f" inputs[{j}] = ({signals.inputs[i].name} - {o!s}) * {s!s}" for j, (i, o, s) in enumerate(rows)
    ]
    outputs = [f" scores[{j}] * {step!s}" for j, step in enumerate(integers.steps.astype("f4"))]
    later = integers.ending or source.signature.softmax
    text = comment(
        f"The integer core, which has no floating point. Define {upper}_INTEGERS_ONLY to compile nothing "
        "else. No input makes a sum overflow. The two arrays may not overlap.",
        f"Each input is computed in float32, rounded down, and kept within 0 to {conversion.top}. "
        "The proofs hold for the integers of every input in the proved domain:",
        *(
            inputs
            if len(inputs) <= _MOST_LISTED
            else [" (input - input_origins[]) * input_scales[], as in the source"]
        ),
        f"The outputs{', before their final sigmoid, limits or Softmax,' if later else ''} are:",
        *(outputs if len(outputs) <= _MOST_LISTED else [" scores[] * output_steps[], as in the source"]),
    )
    return f"#define {upper}_INTEGER_INPUTS {len(inputs)}\n\n{text}\n{source.entry_points[0].prototype};"


def _domain(name: str, interface: Interface) -> str:
    corners, upper = interface.corners, name.upper()
    starts = np.cumsum([0, *(len(region.boxes) for region in interface.regions)])
    return f"""#define {upper}_PROPERTIES {len(interface.regions)}

/* 1 if the input lies in the region of the property with that number, and else 0. A NaN lies in none. */
static inline int {name}_in_region(const float *inputs, int property)
{{
    static const int32_t first_box[{len(starts)}] = {initialiser(starts, "    ")};
    static const float lower[{corners[:, 0].size}] = {initialiser(corners[:, 0], "    ")};
    static const float upper[{corners[:, 1].size}] = {initialiser(corners[:, 1], "    ")};
    int found = 0;
    if (property < 0 || property >= {upper}_PROPERTIES) {{
        return 0;
    }}
    for (int32_t box = first_box[property]; box < first_box[property + 1]; box++) {{
        int inside = 1;
        for (int32_t i = 0; i < {upper}_INPUTS; i++) {{
            inside &= inputs[i] >= lower[box * {upper}_INPUTS + i];
            inside &= inputs[i] <= upper[box * {upper}_INPUTS + i];
        }}
        found |= inside;
    }}
{_on_grids(interface.grids)}    return found;
}}

/* 1 if the input lies in the proved domain, which is the region of any proved property, and else 0. */
static inline int {name}_in_domain(const float *inputs)
{{
    int found = 0;
    for (int property = 0; property < {upper}_PROPERTIES; property++) {{
        found |= {name}_in_region(inputs, property);
    }}
    return found;
}}"""


def _on_grids(grids: Sequence[Grid]) -> str:
    """Statements that clear `found` unless each discrete input has one of its values."""
    lines = []
    if whole := [grid.index for grid in grids if not grid.values]:
        lines += [
            f"static const int32_t whole[{len(whole)}] = {initialiser(np.array(whole), '    ')};",
            f"for (int32_t k = 0; k < {len(whole)}; k++) {{",
            "    const float value = inputs[whole[k]]; /* from 2^23 on, every float is a whole number */",
            "    found &= !(value > -0x1p23f && value < 0x1p23f) || (float)(int32_t)value == value;",
            "}",
        ]
    for grid in (grid for grid in grids if grid.values):
        values = literals(np.array([float(nearest_float32(value)) for value in grid.values or ()]))
        lines.append(
            "found &= " + " ||\n             ".join(f"inputs[{grid.index}] == {v}" for v in values) + ";"
        )
    return "".join(f"    {line}\n" for line in lines)


def _float32_within(box: Box) -> list[Floats]:
    ends, largest = [], np.finfo(np.float32).max
    for side, exact, strict in ((1, box.lower, box.open_lower), (-1, box.upper, box.open_upper)):
        nearest = np.array(list(map(float, exact))).clip(-largest, largest).astype(np.float32)
        is_outside = [
            (value < bound if side > 0 else value > bound) or (value == bound and index in strict)
            for index, (value, bound) in enumerate(zip(nearest.tolist(), exact, strict=True))
        ]
        ends.append(np.where(is_outside, np.nextafter(nearest, side * largest), nearest))
    return ends
