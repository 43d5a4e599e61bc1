"""From parsed equations to a tape."""

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction

import numpy as np

from preshrunk.flowpipes import evaluation as op
from preshrunk.flowpipes.curves import CURVES, RECIPROCAL
from preshrunk.formats.equations.program import COMPARISONS, LOGIC, Call, Function
from preshrunk.model.arrays import Floats, Indices, round_down, round_up

_PLAIN = {
    "+": op.ADD,
    "-": op.SUBTRACT,
    "*": op.TIMES,
    "abs": op.ABS,
    "and": op.AND,
    "or": op.OR,
    "not": op.NOT,
}


class Assembler:
    """Writes the parts of a tape. Values are numbered: first the fixed registers, then the instructions."""

    def __init__(self, fixed: int) -> None:
        self._fixed, self._lines, self._ends = fixed, list[list[int]](), list[tuple[float, float]]()
        self._conditions: set[int] = set()
        self._known: dict[tuple, int] = {}
        self.parts = [0]
        self.registers = fixed

    def enter(self, function: Function, given: Mapping[int, int], wanted: Sequence[int]) -> dict[int, int]:
        """The value of each entry that the `wanted` ones need, where the `given` ones have values already."""
        needed, values = set(wanted), dict(given)
        for index, call in reversed(function.calls):
            needed.update(call.operands if index in needed and index not in given else ())
        for index in sorted(needed - given.keys()):
            entry = function.entries[index - function.inputs]
            if index in function.exact:
                values[index] = self.number(function.exact[index])
            elif isinstance(entry, Call) and entry.name == "/" and entry.operands[1] in function.exact:
                values[index] = self._over(
                    values[entry.operands[0]], function.exact[entry.operands[1]], values[entry.operands[1]]
                )
            elif isinstance(entry, Call):
                values[index] = self.call(entry.name, *(values[operand] for operand in entry.operands))
        return values

    def number(self, value: Fraction) -> int:
        return self._line(op.NUMBER, ends=(round_down(value), round_up(value)))

    def is_condition(self, value: int) -> bool:
        return value in self._conditions

    def instruction_of(self, value: int) -> int:
        return value - self._fixed

    def call(self, name: str, *operands: int) -> int:
        value = self._call(name, *operands)
        if self.is_condition(operands[1]) if name == "if" else name in LOGIC:
            self._conditions.add(value)
        return value

    def _call(self, name: str, a: int = 0, b: int | None = None, c: int = 0) -> int:
        call, b = self.call, a if b is None else b
        if name in _PLAIN:
            return self._line(_PLAIN[name], a, b)
        if name in CURVES:
            return self._line(op.CURVE, a, a, kind=CURVES.index(name))
        if name in COMPARISONS:
            return self._comparison(name, a, b)
        match name:
            case "true" | "false":
                return self._line(op.TRUTH, ends=(float(name == "true"),) * 2)
            case "pi":
                return self._line(op.NUMBER, ends=(math.pi, math.nextafter(math.pi, 4)))
            case "/":
                return call("*", a, self._line(op.CURVE, b, b, kind=RECIPROCAL))
            case "max":
                return self._line(op.LARGER, a, b, call("-", a, b))
            case "min":
                return self._negated(call("max", self._negated(a), self._negated(b)))
            case "clip":
                return call("min", call("max", a, b), c)
            case "implies":
                return call("or", call("not", a), b)
            case "if" if self.is_condition(b):
                return call("or", call("and", a, b), call("and", call("not", a), c))
            case "if":
                return self._line(op.SELECT, b, c, a, self.instruction_of(a))
        raise ValueError(f"no instruction for {name!r}")

    def _comparison(self, name: str, a: int, b: int) -> int:
        if name == "!=":
            return self.call("not", self.call("==", a, b))
        if name == "==" and self.is_condition(a):
            return self.call("if", a, b, self.call("not", b))
        if name == "==":
            return self.call("and", self.call("<=", a, b), self.call(">=", a, b))
        difference = self.call("-", a, b) if "<" in name else self.call("-", b, a)
        return self._line(op.AT_MOST_ZERO if "=" in name else op.BELOW_ZERO, difference, difference)

    def _over(self, a: int, divisor: Fraction, as_value: int) -> int:
        is_usual = 1e-300 < abs(divisor) < 1e300
        return self.call("*", a, self.number(1 / divisor)) if is_usual else self.call("/", a, as_value)

    def _negated(self, a: int) -> int:
        return self.call("-", self.number(Fraction(0)), a)

    def _line(
        self, operation: int, a: int = 0, b: int = 0, c: int = 0, kind: int = 0, ends: tuple = (0.0, 0.0)
    ) -> int:
        # Two decimals may have the same floats around them, and are still not one number.
        key = (operation, a, b, c, kind, ends, len(self._lines) if ends[0] != ends[1] else 0)
        if key not in self._known:
            self._known[key] = self._fixed + len(self._lines)
            self._lines.append([operation, self._known[key], a, b, c, kind])
            self._ends.append(ends)
        return self._known[key]

    def finish_part(self, results: Sequence[int]) -> Indices:
        """Gives the part's values registers, which serve again once they are not needed, and the results'."""
        lines, free, count = self._lines[self.parts[-1] :], list[int](), self._fixed
        last_use = {value: at for at, line in enumerate(lines) for value in line[1:5]}
        last_use |= dict.fromkeys([*results, *range(self._fixed)], len(lines))
        places = {value: value for value in range(self._fixed)}
        for at, line in enumerate(lines):
            places[line[1]], count = (free.pop(), count) if free else (count, count + 1)
            free += [places[value] for value in set(line[1:5]) if last_use[value] == at]
            line[1:5] = [places[value] for value in line[1:5]]
        self.registers = max(self.registers, count)
        self.parts.append(len(self._lines))
        self._known.clear()
        return np.array([places[value] for value in results], np.int64)

    def arrays(self) -> tuple[Indices, Floats]:
        return np.array(self._lines, np.int64), np.array(self._ends, np.float64)
