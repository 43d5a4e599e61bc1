"""How far points are from a case's unsafe condition, and which one constraint keeps each of them safe."""

import numpy as np

from preshrunk.data.scales import own_scale
from preshrunk.model.arrays import Floats, Indices
from preshrunk.model.query import And, Case, Constraint, Formula, conjuncts, constraints_of

_REGION_TOLERANCE = 1e-6
_OPPOSITE, _MOST_WALLS = -0.999, 2000  # the first is a cosine


class Slack:
    """A case in floats, for training alone. Slack is positive where a point is safe.

    Each constraint is measured in its own standard deviations over `logits`, a sample of the teacher's.
    """

    def __init__(self, case: Case, logits: Floats) -> None:
        self.lower, self.upper = case.box.outer
        self._unsafe = case.unsafe
        constraints = list(constraints_of(case.unsafe))
        self._rows = {id(constraint): row for row, constraint in enumerate(constraints)}
        # One spare row of zeros stands for "no constraint decides".
        self._on_inputs = np.zeros((len(constraints) + 1, len(self.lower)))
        self._on_outputs = np.zeros((len(constraints) + 1, logits.shape[1]))
        self._bounds = np.array([*(float(constraint.bound) for constraint in constraints), 0])
        for row, constraint in enumerate(constraints):
            for index, coefficient in constraint.inputs:
                self._on_inputs[row, index] = coefficient
            for index, coefficient in constraint.outputs:
                self._on_outputs[row, index] = coefficient
        self._units = own_scale(logits @ self._on_outputs.T)
        self.closed: set[int] = set()
        """The constraints that a point must not escape through."""

    def measure(self, points: Floats, logits: Floats) -> tuple[Floats, Floats]:
        """Each point's slack, and its gradient in the logits. Slack is infinite where no output matters."""
        slack, rows = self.exits(points, logits)
        return slack, self._on_outputs[rows] / self._units[rows, None]

    def walls(self) -> list[list[int]]:
        """For each `and` that bounds outputs from opposite sides, its constraints on outputs."""
        found, pending = [], [self._unsafe]
        while pending:
            if isinstance(formula := pending.pop(), Constraint):
                continue
            parts = conjuncts(formula) if isinstance(formula, And) else formula.parts
            pending += parts
            rows = [self._rows[id(part)] for part in parts if isinstance(part, Constraint) and part.outputs]
            if isinstance(formula, And) and 1 < len(rows) <= _MOST_WALLS:
                normals = self._on_outputs[rows] / np.linalg.norm(self._on_outputs[rows], axis=1)[:, None]
                found += [rows] * bool((normals @ normals.T).min() < _OPPOSITE)
        return found

    def exits(self, points: Floats, logits: Floats) -> tuple[Floats, Indices]:
        """Each point's slack, and the constraint that decides it."""
        excess = self._on_inputs @ points.T + self._on_outputs @ logits.T - self._bounds[:, None]
        slacks = excess / self._units[:, None]
        fixed = ~self._on_outputs.any(axis=1)
        rounding = _REGION_TOLERANCE * np.abs(self._on_inputs[fixed]) @ np.abs(points.T)
        slacks[fixed] = np.where(excess[fixed] > rounding, np.inf, -np.inf)
        slacks[list(self.closed)] = -np.inf
        return self._deciding(self._unsafe, slacks)

    def _deciding(self, formula: Formula, slacks: Floats) -> tuple[Floats, Indices]:
        """An `and` is escaped through its easiest part, and an `or` only through its hardest."""
        count = slacks.shape[1]
        if isinstance(formula, Constraint):
            return slacks[self._rows[id(formula)]], np.full(count, self._rows[id(formula)])
        sign = 1 if isinstance(formula, And) else -1
        slack, rows = np.full(count, -sign * np.inf), np.full(count, -1)
        for part in formula.parts:
            part_slack, part_rows = self._deciding(part, slacks)
            decides = sign * part_slack > sign * slack
            slack, rows = np.where(decides, part_slack, slack), np.where(decides, part_rows, rows)
        return slack, rows
