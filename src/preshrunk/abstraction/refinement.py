"""Restoring the units that matter most at counterexamples."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from preshrunk.abstraction.abstractor import Abstraction, in_range
from preshrunk.abstraction.blocks import Bases
from preshrunk.abstraction.trace import Trace
from preshrunk.model.arrays import Floats
from preshrunk.model.errors import InputError
from preshrunk.model.network import Network

Unit = tuple[int, int]
"""The index of a block, and of a unit in it."""

_GROWTH = 0.03  # of the kept units, in each round
_MOST_COUNTEREXAMPLES = 256


@dataclass(frozen=True, kw_only=True)
class Difference:
    """The unit whose replacement is furthest from its true activation. It ignores what that does later."""

    def rank(self, abstraction: Abstraction, points: Floats) -> list[Unit]:
        return _ranked(abstraction, map(np.abs, abstraction.activation_errors(points)))


@dataclass(frozen=True, kw_only=True)
class Gradient:
    """The unit whose error, to first order, adds most to the outputs' error. Quick, and the default."""

    def rank(self, abstraction: Abstraction, points: Floats) -> list[Unit]:
        subject = abstraction.abstractor.subject
        with in_range():
            trace = Trace.of(subject.network, points)
        gradients = trace.gradients(_output_errors(abstraction, points))
        errors = zip(subject.blocks, abstraction.activation_errors(points), strict=True)
        return _ranked(abstraction, (gradients[block.value] * error for block, error in errors))


@dataclass(frozen=True, kw_only=True)
class LookAhead:
    """Try restoring each of the gradient's best `candidates`, and take the one that helps most. Slowest."""

    candidates: int = 8

    def __post_init__(self) -> None:
        if self.candidates < 1:
            raise InputError(f"look-ahead needs at least 1 candidate, not {self.candidates}.")

    def rank(self, abstraction: Abstraction, points: Floats) -> list[Unit]:
        def error_after(unit: Unit) -> float:
            tried = abstraction.abstractor.keeping(_with(abstraction.kept, [unit]))
            return float(np.square(_output_errors(tried, points)).sum())

        units = Gradient().rank(abstraction, points)
        return sorted(units[: self.candidates], key=error_after) + units[self.candidates :]


Strategy = Difference | Gradient | LookAhead


def restore(abstraction: Abstraction, counterexamples: Floats, units: int, by: Strategy) -> Abstraction:
    """The abstraction with that many more neurons or channels, as long as any are missing."""
    points = counterexamples[:: math.ceil(len(counterexamples) / _MOST_COUNTEREXAMPLES)]
    bases = _with(abstraction.kept, by.rank(abstraction, points)[:units])
    return abstraction.abstractor.stressing(points).keeping(bases)


def refine_until(abstraction: Abstraction, find: Callable[[Network], Floats], by: Strategy) -> Abstraction:
    """Restore units until `find` gives no counterexample, or none is left to restore."""
    everything = sum(block.units for block in abstraction.abstractor.subject.blocks)
    while len(points := find(abstraction.network)) and (kept := sum(map(len, abstraction.kept))) < everything:
        abstraction = restore(abstraction, points, max(round(_GROWTH * kept), 1), by)
    return abstraction


def _output_errors(abstraction: Abstraction, points: Floats) -> Floats:
    subject = abstraction.abstractor.subject
    errors = abstraction.network.logits(points) - subject.network.logits(points)
    # Moving all outputs together changes no decision.
    return errors - errors.mean(axis=1, keepdims=True) if subject.decision else errors


def _ranked(abstraction: Abstraction, blames: Iterable[Floats]) -> list[Unit]:
    """The removed units, by their blame for each neuron that they would bring back."""
    scores = {}
    for index, (block, blame) in enumerate(zip(abstraction.abstractor.subject.blocks, blames, strict=True)):
        totals = blame.sum(axis=0).reshape(block.units, -1).sum(axis=1) / block.cost
        for unit in np.setdiff1d(np.arange(block.units), abstraction.kept[index]).tolist():
            scores[index, unit] = totals[unit]
    return sorted(scores, key=scores.__getitem__, reverse=True)


def _with(kept: Bases, units: Iterable[Unit]) -> Bases:
    bases = list(kept)
    for index, unit in units:
        bases[index] = np.union1d(bases[index], [unit])
    return tuple(bases)
