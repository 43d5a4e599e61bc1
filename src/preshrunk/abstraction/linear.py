"""LiNNA's methods: keep a basis, and replace each other unit by a linear combination of it."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from preshrunk.abstraction import greedy
from preshrunk.abstraction.blocks import Replacement
from preshrunk.abstraction.plan import Plan, Subject, even_prices
from preshrunk.model.arrays import Floats, Indices
from preshrunk.model.errors import InputError

_RIDGE = 1e-9
_MOST_SLACKS = 2048  # inputs in one linear program


@dataclass(frozen=True, kw_only=True)
class GreedyPruning:
    """Remove the unit that leaves its layer's projection error smallest, whichever layer that is."""

    def rank(self, columns: Floats) -> tuple[Indices, Floats]:
        order, errors = greedy.prune(greedy.gram(columns, _RIDGE), np.eye(columns.shape[1]))
        return order, np.cumsum(errors)


@dataclass(frozen=True, kw_only=True)
class GreedyAdding:
    """Add the unit that lowers the projection error most. Every layer keeps the same share."""

    def rank(self, columns: Floats) -> tuple[Indices, Floats]:
        return greedy.add(greedy.gram(columns, _RIDGE))[::-1], even_prices(columns.shape[1])


@dataclass(frozen=True, kw_only=True)
class Variance:
    """Keep the units that vary most, measured against the others of their layer."""

    def rank(self, columns: Floats) -> tuple[Indices, Floats]:
        variances = columns.var(axis=0)
        order = variances.argsort(kind="stable")
        return order, variances[order] / (np.linalg.norm(variances) or 1.0)


@dataclass(frozen=True, kw_only=True)
class Projection:
    """The coefficients with the least squared error."""

    def solve(self, columns: Floats, kept: Indices) -> Floats:
        basis = columns[:, kept]
        return greedy.solve(greedy.gram(basis, _RIDGE), basis.T @ columns / len(basis)).T


@dataclass(frozen=True, kw_only=True)
class LinearProgram:
    """The coefficients with the least sum of slacks, that is, of absolute errors. Slow: one LP a unit."""

    def solve(self, columns: Floats, kept: Indices) -> Floats:
        import highspy

        if len(columns) > _MOST_SLACKS:
            columns = np.random.default_rng(0).choice(columns, _MOST_SLACKS, replace=False)
        scales = np.abs(columns).max(axis=0)
        columns = columns / np.where(scales > 0, scales, 1)
        # The dual, max target · u with basis' u = 0 and |u| <= 1, has a row for each kept unit and not for
        # each input. Only its objective differs between units. Its multipliers are the coefficients.
        samples, basis = np.arange(len(columns), dtype=np.int32), columns[:, kept]
        solver = highspy.Highs()
        solver.setOptionValue("output_flag", False)
        solver.setOptionValue("presolve", "off")
        solver.addVars(len(samples), -np.ones(len(samples)), np.ones(len(samples)))
        for column in basis.T:
            solver.addRow(0, 0, len(samples), samples, np.ascontiguousarray(column))
        coefficients = Projection().solve(columns, kept)
        for unit in np.setdiff1d(np.flatnonzero(scales), kept):
            solver.changeColsCost(len(samples), samples, basis @ coefficients[unit] - columns[:, unit])
            solver.run()
            # Where the solver gives up, the projection stands.
            if solver.getModelStatus() == highspy.HighsModelStatus.kOptimal:
                coefficients[unit] -= solver.getSolution().row_dual
        return coefficients * scales[:, None] / np.where(scales > 0, scales, np.inf)[kept]


Basis = GreedyPruning | GreedyAdding | Variance
Fitting = Projection | LinearProgram
Information = Literal["semantic", "syntactic"]


@dataclass(frozen=True, kw_only=True)
class LinearCombination:
    """LiNNA (Chau, Křetínský and Mohr). Kept units stay as they are, and the error theorem applies.

    Semantic information is the activations on inputs. Syntactic information is the incoming weights and
    biases: it needs no inputs, and is far less faithful.
    """

    basis: Basis = field(default_factory=GreedyPruning)
    coefficients: Fitting = field(default_factory=Projection)
    information: Information = "semantic"

    def __post_init__(self) -> None:
        if not (isinstance(self.basis, Basis) and isinstance(self.coefficients, Fitting)):
            raise InputError("give values, as in basis=Variance(), coefficients=LinearProgram().")
        if self.information not in ("semantic", "syntactic"):
            raise InputError(f"the information must be semantic or syntactic, not {self.information!r}.")

    @property
    def needs_inputs(self) -> bool:
        return self.information == "semantic"

    def plan(self, subject: Subject) -> Plan:
        columns = subject.activations if self.needs_inputs else subject.parameters
        rankings = [self.basis.rank(block) for block in columns]
        return Plan(
            lambda neurons: subject.choose(neurons, rankings),
            lambda index, kept: Replacement.of(kept, self.coefficients.solve(columns[index], kept)),
        )
