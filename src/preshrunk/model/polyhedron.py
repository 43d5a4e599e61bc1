"""Exact questions about linear constraints, by the simplex method on fractions.

Bland's rule, always to take the lowest index, keeps it from cycling. A strict constraint gives up an
infinitesimal, as in Dutertre and de Moura's solver for linear arithmetic.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from fractions import Fraction

from preshrunk.model.query import Constraint

_Column = int | tuple[str, int] | str
"""The slack of a constraint by its number, an input or output as ("X", i) or ("Y", j), or a constant."""
_CONSTANT, _INFINITESIMAL = "1", "epsilon"
_ZERO = Fraction(0)


class OutOfEffort(Exception):
    """The question is too large to settle within the allowance."""


@dataclass
class PivotBudget:
    """An allowance of elementary steps. Unlike a clock, it gives the same answer on every run."""

    steps: int

    def spend(self, steps: int) -> None:
        self.steps -= steps
        if self.steps < 0:
            raise OutOfEffort


class Polyhedron:
    """The real inputs and outputs that meet all of the constraints. `watched` inputs have an `extreme`."""

    def __init__(
        self, constraints: Iterable[Constraint], effort: PivotBudget, watched: Collection[int] = ()
    ) -> None:
        self._effort = effort
        self._rows: dict[_Column, dict[_Column, Fraction]] = {}
        self._users: dict[_Column, set[_Column]] = defaultdict(set)
        for number, constraint in enumerate(constraints):
            # The columns stand for -X and -Y, so a slack has the constraint's own coefficients.
            row: dict[_Column, Fraction] = {("X", i): c for i, c in constraint.inputs}
            row |= {("Y", j): c for j, c in constraint.outputs}
            row[_CONSTANT] = constraint.bound
            if constraint.strict:
                row[_INFINITESIMAL] = Fraction(-1)
            self._insert(number, row)
        variables = [column for column in self._users if isinstance(column, tuple)]
        for variable in sorted(variables, key=lambda column: len(self._users[column])):
            self._solve_for(variable, keep=variable[0] == "X" and variable[1] in watched)
        self.is_empty = not self._find_point()

    def extreme(self, index: int, upper: bool) -> Fraction | None:
        """The supremum or infimum of a watched input, or None if it has none. The set must not be empty."""
        row = self._rows.get(("X", index))
        if row is None or any(isinstance(column, tuple) for column in row):
            return None
        while improving := [k for k, c in row.items() if isinstance(k, int) and (c < 0) == upper]:
            entering = min(improving)
            limits = [
                ([part / -rate for part in self._value(slack)], slack)
                for slack in self._slacks_using(entering)
                if (rate := self._rows[slack][entering]) < 0
            ]
            if not limits:
                return None
            self._pivot(min(limits)[1], entering)
        return -row.get(_CONSTANT, _ZERO)

    def _solve_for(self, variable: _Column, keep: bool) -> None:
        """Take a variable, which has no sign to respect, out of the rows of the slacks."""
        slacks = self._slacks_using(variable)
        if len(self._users[variable]) == len(slacks) == 1 and not keep:
            self._remove(slacks[0])  # The variable alone can meet this constraint.
        elif slacks:
            self._pivot(min(slacks, key=lambda slack: len(self._rows[slack])), variable)
            if not keep:
                self._remove(variable)

    def _find_point(self) -> bool:
        """Pivot until no slack is negative. One that no column can raise proves that there is no point."""
        while negative := [k for k in self._rows if isinstance(k, int) and self._value(k) < (_ZERO, _ZERO)]:
            self._effort.spend(len(self._rows))
            slack = min(negative)
            raising = [k for k, c in self._rows[slack].items() if isinstance(k, int) and c > 0]
            if not raising:
                return False
            self._pivot(slack, min(raising))
        return True

    def _pivot(self, leaving: int, entering: _Column) -> None:
        old = self._remove(leaving)
        inverse = Fraction(1) / old.pop(entering)
        factor = -inverse
        new = {column: c * factor for column, c in old.items()} | {leaving: inverse}
        bits = max(c.numerator.bit_length() + c.denominator.bit_length() for c in new.values())
        self._effort.spend(len(new) * len(self._users[entering]) * (1 + bits // 1000) ** 2)
        for user in self._users.pop(entering):
            row = self._rows[user]
            weight = row.pop(entering)
            for column, c in new.items():
                row[column] = row[column] + weight * c if column in row else weight * c
                self._users[column].add(user)
                if not row[column]:
                    del row[column]
                    self._users[column].remove(user)
        self._insert(entering, new)

    def _value(self, slack: int) -> tuple[Fraction, Fraction]:
        row = self._rows[slack]
        return row.get(_CONSTANT, _ZERO), row.get(_INFINITESIMAL, _ZERO)

    def _slacks_using(self, column: _Column) -> list[int]:
        return sorted(user for user in self._users[column] if isinstance(user, int))

    def _insert(self, name: _Column, row: dict[_Column, Fraction]) -> None:
        self._effort.spend(len(row))
        self._rows[name] = row
        for column in row:
            self._users[column].add(name)

    def _remove(self, name: _Column) -> dict[_Column, Fraction]:
        row = self._rows.pop(name)
        for column in row:
            self._users[column].remove(name)
        return row
