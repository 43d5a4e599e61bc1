"""Counterexamples that must meet an equation, which no search that only compares margins can hit."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import islice

import numpy as np

from preshrunk.model.arrays import Floats, in_chunks
from preshrunk.model.deadline import Deadline
from preshrunk.model.margins import excess_of, margins_of
from preshrunk.model.network import Network
from preshrunk.model.query import (
    And,
    Box,
    Case,
    Constraint,
    Formula,
    Query,
    conjuncts,
    constraints_of,
    negation,
)
from preshrunk.model.verification import Verdict
from preshrunk.problem.binding import Problem
from preshrunk.problem.lowering import groups_of
from preshrunk.problem.ties import merge_tied_inputs

ExactPoint = tuple[Fraction, ...]

_GROUPS, _SAMPLES, _STARTS, _PROJECTIONS = 8, 1024, 4, 40
_GRIDS, _TRIES = (2, 4, 6, 8, 11, 14, 17, 20, 22, 23, 24), 12  # as bits of an input's size
_HALVINGS, _NEIGHBOURS = 26, 2048
_BRANCHES = 64


@dataclass(frozen=True)
class OnEquations:
    candidates: Floats
    """Values of the input type that meet the equations on inputs exactly. The caller must judge them."""
    is_violated: bool
    """Whether some real input is proved to violate the property."""
    impossible: Constraint | None
    """An equation that no floating-point numbers meet, as its half that says at most."""


def has_equations(query: Query) -> bool:
    """Other than those that tie two inputs."""
    return any(
        not _is_tie(each) for case in query.cases for each in _equations(list(constraints_of(case.unsafe)))
    )


def on_equations(
    problem: Problem, start: Floats | None, seed: int, deadline: Deadline
) -> Iterator[OnEquations]:
    """For each way to be unsafe that has equations. `problem` is over the reals."""
    network, query, merged = merge_tied_inputs(problem.network, problem.query)
    near = None if start is None else start[np.unique(merged, return_index=True)[1]]
    groups = ((case.box, conjuncts(group)) for case in query.cases for group in groups_of(case.unsafe))
    searches = (_Search(network, box, parts, seed, deadline) for box, parts in groups if _equations(parts))
    for search in islice(searches, _GROUPS):
        if deadline.left:
            found = search.run(near)
            yield replace(found, candidates=found.candidates[:, merged])


def _equations(parts: Sequence[Formula]) -> list[Constraint]:
    """Of each pair of constraints that make an equation, the half whose first coefficient is positive."""
    halves = [p for p in parts if isinstance(p, Constraint) and not p.strict and (p.inputs or p.outputs)]
    shapes = Counter((tuple(i for i, _ in h.inputs), tuple(j for j, _ in h.outputs)) for h in halves)
    if max(shapes.values(), default=0) < 2:  # the usual case, and quicker to see than hashing fractions
        return []
    known = set(halves)
    return [h for h in dict.fromkeys(halves) if (h.inputs + h.outputs)[0][1] > 0 and _other_half(h) in known]


def _other_half(half: Constraint) -> Constraint:
    return replace(half.negated(), strict=False)


def _is_tie(equation: Constraint) -> bool:
    weights = [weight for _, weight in equation.inputs]
    return not (equation.outputs or equation.bound) and len(weights) == 2 and not sum(weights)


def _has_binary_solutions(equation: Constraint) -> bool:
    """With coprime whole coefficients, sums of binary fractions give every binary fraction, and no other."""
    weights = [weight for _, weight in equation.inputs + equation.outputs]
    unit = Fraction(math.gcd(*(w.numerator for w in weights)), math.lcm(*(w.denominator for w in weights)))
    return (equation.bound / unit).denominator.bit_count() == 1


class _Search:
    def __init__(
        self, network: Network, box: Box, parts: Sequence[Formula], seed: int, deadline: Deadline
    ) -> None:
        self._network, self._box, self._deadline = network, box, deadline
        self._random, self._equations = np.random.default_rng(seed), _equations(parts)
        halves = {*self._equations, *map(_other_half, self._equations)}
        self._rest = And(tuple(part for part in parts if part not in halves))
        self._on_outputs = [equation for equation in self._equations if equation.outputs]
        self._pivots = _solved([equation for equation in self._equations if not equation.outputs], box)

    def run(self, near: Floats | None) -> OnEquations:
        points = self._samples(near)
        margins, excesses = self._measured(points)
        order = np.argsort(margins, kind="stable")[: np.count_nonzero(margins <= 0)]
        points, excesses = points[order], excesses[order]
        if self._on_outputs:
            sides = zip(points[excesses < 0][:_STARTS], points[excesses > 0], strict=False)
            ends = [pair for below, above in sides if (pair := self._crossing(below, above))]
        else:
            ends = [(point, point) for point in points[:_STARTS]]
        impossible = next((each for each in self._equations if not _has_binary_solutions(each)), None)
        candidates = [] if impossible else [row for point, _ in ends for row in self._snapped(point)]
        return OnEquations(
            np.reshape(candidates, (-1, self._network.input_size)),
            len(self._on_outputs) <= 1 and any(self._is_violated(*pair) for pair in ends),
            impossible,
        )

    def _samples(self, near: Floats | None) -> Floats:
        """Points of the box that meet the equations on inputs, up to rounding."""
        lower, upper = self._box.outer
        points = self._random.uniform(lower, upper, (_SAMPLES, len(lower)))
        if near is not None:
            points = near + (points - near) * np.geomspace(1e-6, 1, _SAMPLES)[:, None]
        normals, offsets = np.zeros((len(self._pivots), len(lower))), np.zeros(len(self._pivots))
        for row, (pivot, (offsets[row], weights)) in enumerate(self._pivots.items()):
            normals[row, [pivot, *weights]] = [1, *(-float(weight) for weight in weights.values())]
        if self._pivots:
            moves = np.linalg.pinv(normals * (upper - lower)).T * (upper - lower)
            room = (upper - lower) * self._random.uniform(0, 0.01, (_SAMPLES, 1)) ** 2
            for _ in range(_PROJECTIONS):
                points = points.clip(lower + room, upper - room)
                points -= (points @ normals.T - offsets) @ moves
        return points[((lower <= points) & (points <= upper)).all(axis=1)]

    def _measured(self, points: Floats) -> tuple[Floats, Floats]:
        """The margin of the other conditions, and the excess in the first equation on outputs."""
        if not len(points):
            return np.empty(0), np.empty(0)
        outputs = in_chunks(self._network.logits, points)
        excesses = (
            excess_of(self._on_outputs[0], points, outputs) if self._on_outputs else np.zeros(len(points))
        )
        return margins_of(self._rest, points, outputs), excesses

    def _crossing(self, below: Floats, above: Floats) -> tuple[Floats, Floats] | None:
        """Two close points on either side of the equation, at which the other conditions hold."""
        ends = np.array([below, above])
        for _ in range(_HALVINGS):
            excess = self._measured(middle := ends.mean(axis=0, keepdims=True))[1][0]
            ends[int(excess > 0)] = middle[0]
        ends = ends + 2 * (ends - ends[::-1])  # so that neither lies within rounding of it
        return (ends[0], ends[1]) if (self._measured(ends)[0] <= 0).all() else None

    def _exact(self, point: Floats) -> ExactPoint:
        """With the pivots worked out from the other inputs."""
        box, values = self._box, list(map(Fraction, point.tolist()))
        values = [
            low if low == high else x for low, x, high in zip(box.lower, values, box.upper, strict=True)
        ]
        for pivot, (offset, weights) in self._pivots.items():
            values[pivot] = offset + sum(weight * values[index] for index, weight in weights.items())
        return tuple(values)

    def _snapped(self, point: Floats) -> Iterator[Floats]:
        """Nearby float32 points. On a coarse grid sums are exact, and on the finest one is met by luck."""
        size = np.abs(self._box.outer).max(axis=0)
        for bits in _GRIDS:
            grid = np.ldexp(1.0, np.frexp(size)[1] - bits)
            count = _NEIGHBOURS if bits == _GRIDS[-1] and self._on_outputs and not self._pivots else _TRIES
            steps = self._random.integers(-4, 5, (count, len(point))) * (np.arange(count) > 0)[:, None]
            for moved in (np.rint(point / grid) + steps) * grid:
                if self._pivots and self._deadline.left:
                    exact = self._exact(moved)
                    moved = np.array(exact, np.float32).astype(np.float64)
                    if any(moved[pivot] != exact[pivot] for pivot in self._pivots):
                        continue
                yield moved

    def _is_violated(self, below: Floats, above: Floats) -> bool:
        """The network is continuous, so it meets an equation between two points on either side of it."""
        first, second = self._exact(below), self._exact(above)
        claims: list[tuple[Box, Formula]] = [
            (Box(tuple(map(min, first, second)), tuple(map(max, first, second))), self._rest)
        ]
        for equation in self._on_outputs:
            claims += [(Box(first, first), equation), (Box(second, second), _other_half(equation))]
        are_met = all(
            each.holds(end, ()) for each in self._equations if not each.outputs for end in (first, second)
        )
        is_inside = self._box.contains(first) and self._box.contains(second)
        return are_met and is_inside and all(self._holds(*claim) for claim in claims)

    def _holds(self, box: Box, formula: Formula) -> bool:
        from preshrunk.verifier.solving import solve

        query = Query(self._network.input_size, self._network.output_size, (Case(box, negation(formula)),))
        found = solve(self._network, query, timeout=self._deadline.timeout, threads=1, max_branches=_BRANCHES)
        return found.verdict is Verdict.UNSAT


def _solved(equations: Sequence[Constraint], box: Box) -> dict[int, tuple[Fraction, dict[int, Fraction]]]:
    """By Gauss-Jordan elimination: some inputs, each as an offset plus weights on the others."""
    pivots: dict[int, tuple[Fraction, dict[int, Fraction]]] = {}

    def substituted(offset: Fraction, weights: dict[int, Fraction]) -> tuple[Fraction, dict[int, Fraction]]:
        weights = dict(weights)
        for pivot in pivots.keys() & weights.keys():
            factor = weights.pop(pivot)
            offset += factor * pivots[pivot][0]
            for index, weight in pivots[pivot][1].items():
                weights[index] = weights.get(index, 0) + factor * weight
        return offset, {index: weight for index, weight in weights.items() if weight}

    for equation in equations:
        offset, weights = substituted(-equation.bound, dict(equation.inputs))
        if free := [index for index in weights if box.lower[index] < box.upper[index]]:
            # Dividing by the least numerator keeps the others binary fractions most often.
            pivot = min(free, key=lambda index: abs(weights[index].numerator))
            factor = -weights.pop(pivot)
            pivots[pivot] = offset / factor, {index: weight / factor for index, weight in weights.items()}
            pivots.update({other: substituted(*pivots[other]) for other in pivots})
    return pivots
