"""The enumeration as tasks of the verifier's search."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np

from preshrunk.model.errors import InputError
from preshrunk.model.network import Network
from preshrunk.model.query import And, Box, Case, Constraint, Query
from preshrunk.model.verification import Verdict, Verification
from preshrunk.problem.lowering import CONDITION
from preshrunk.verifier.bounds.propagation import ALL_ROWS, OVERFLOW, UNSTABLE_ROWS, propagate_bounds
from preshrunk.verifier.circuits.circuit import limits_of
from preshrunk.verifier.enumeration.stars import OutputSet, Star
from preshrunk.verifier.enumeration.walking import walk
from preshrunk.verifier.explorer import Explorer, Task
from preshrunk.verifier.input_splitting.stack import Stack
from preshrunk.verifier.input_splitting.subdomain import Subdomain, rows_to_keep
from preshrunk.verifier.obligation import Obligation
from preshrunk.verifier.recording.journal import NOWHERE
from preshrunk.verifier.solving import solve

_MOST_UNDECIDED = 2500  # the simplex holds three square tables of about this many rows
_MOST_BYTES = 2 * 2**30
_BYTES_AROUND_A_STAR = 1500


@dataclass
class _Census:
    """What the threads have met. They only append, so they need no lock."""

    keeps_stars: bool
    counts: list[int] = field(default_factory=list)
    stars: list[Star] = field(default_factory=list)

    def opening(self, case: Case, threads: int) -> Task:
        return _Opening(case, self)

    def keep(self, star: Star) -> None:
        self.stars.append(star)
        size = _BYTES_AROUND_A_STAR + star.constraints.nbytes + star.generators.nbytes
        if size * len(self.stars) > _MOST_BYTES:
            raise InputError(
                f"the output set has over {len(self.stars):,} stars, or 2 GB. Narrow the domain."
            )


@dataclass(frozen=True)
class _Opening:
    case: Case
    census: _Census
    promise = -np.inf
    share = 1.0
    bytes = 0

    def advance(self, explorer: Explorer, budget: float) -> Sequence[Task]:
        obligation = Obligation(explorer.examiner.lowered, self.case)
        return [_Paths(obligation, limits_of(obligation.circuit), NOWHERE, 1.0, census=self.census)]


@dataclass(frozen=True, kw_only=True)
class _Paths(Subdomain):
    """A region whose stars are still to be met."""

    census: _Census

    def advance(self, explorer: Explorer, budget: float) -> list[Subdomain]:
        obligation, census, work = self.obligation, self.census, explorer.workspace(self.obligation)
        circuit, effort = obligation.within(self.limits), ALL_ROWS if len(obligation.radii) else UNSTABLE_ROWS
        if propagate_bounds(circuit, obligation.radii, work, effort) == OVERFLOW:
            raise OverflowError
        if np.count_nonzero(~circuit.variables["settled"][circuit.inputs :]) > _MOST_UNDECIDED:
            explorer.findings.give_up(f"over {_MOST_UNDECIDED:,} ReLUs are unstable, too many to enumerate")
            return []

        stack = self.stack_for(circuit, rows_to_keep(circuit), explorer)
        stars, depth = walk(circuit, stack, work, 0, budget, census.keeps_stars)
        while depth:
            census.keep(_star(stack, depth, obligation.case.box))
            stars, depth = walk(circuit, stack, work, depth, budget, census.keeps_stars)
        census.counts.append(stars)
        tally = stack.tally[0]
        explorer.branches += int(tally["branches"])
        shares = self.share * 0.5 ** stack.regions["depth"][: tally["regions"]]
        # The smallest first, which is depth first and keeps the queue short.
        regions: list[Subdomain] = [
            replace(self, limits=limits.copy(), share=share, promise=share)
            for share, limits in zip(shares.tolist(), stack.limits, strict=False)
        ]
        if tally["stuck"]:  # the default search finds this star's counterexample, or settles its rounding
            star = regions.pop()
            regions.append(Subdomain(obligation, star.limits, NOWHERE, star.share))
        return regions


def _star(stack: Stack, depth: int, box: Box) -> Star:
    """Read the star at which the walk has paused. Its conditions are the outputs and then their negatives."""
    frame, program = stack.frames[depth], stack.relaxation.program
    inputs, rows = np.split(stack.memory.variables[slice(*frame["variables"])], [frame["inputs"]])
    ends = np.array(box.outer)
    ends[:, inputs["origin"]] = inputs["lower"], inputs["upper"]
    slopes = np.zeros((len(rows), ends.shape[1]))
    slopes[:, inputs["origin"]] = program.generators[: len(rows), : len(inputs)] / inputs["radius"]
    offsets = program.centres[: len(rows)] - slopes[:, inputs["origin"]] @ inputs["centre"]
    splits, outputs = rows["imposed"], np.flatnonzero(rows["kind"] == CONDITION).reshape(2, -1)
    signs = np.where(rows["lower"][splits] >= 0, -1.0, 1.0)
    return Star(
        centre=offsets[outputs[0]],
        generators=slopes[outputs[0]],
        constraints=signs[:, None] * slopes[splits],
        limits=-signs * offsets[splits],
        box=ends,
        bounds=rows["lower"][outputs] * [[1], [-1]],
    )


def solve_by_enumeration(network: Network, query: Query, **settings: Any) -> Verification:
    """Settles a query on a piecewise linear network star by star. The settings are those of `solve`."""
    census = _Census(keeps_stars=False)
    found = solve(network, query, opening=census.opening, **settings)
    return replace(found, stars=sum(census.counts))


def enumerate_outputs(network: Network, boxes: Sequence[Box], **settings: Any) -> OutputSet:
    """The logits of a piecewise linear network on these boxes. The settings are those of `solve`."""
    census, outputs = _Census(keeps_stars=True), range(network.output_size)
    rows = And(
        tuple(Constraint((), ((j, Fraction(sign)),), Fraction(0)) for sign in (1, -1) for j in outputs)
    )
    query = Query(network.input_size, network.output_size, tuple(Case(box, rows) for box in boxes))
    found = solve(network, query, opening=census.opening, **settings)
    if found.verdict is Verdict.TIMED_OUT:
        raise TimeoutError(f"the time ran out after {len(census.stars):,} stars of the output set")
    if found.verdict is Verdict.UNKNOWN:
        raise InputError(f"{found.reason}. Narrow the domain.")
    return OutputSet(tuple(census.stars))


@cache
def call_kernels() -> None:
    """Calls each kernel once, so that `prepare` can load them."""
    network, box = Network.dense([[[1.0]]], [[0.0]]), Box((Fraction(0),), (Fraction(1),))
    enumerate_outputs(network, [box], threads=1)
