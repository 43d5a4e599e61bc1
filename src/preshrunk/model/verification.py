"""What the verifier answers."""

from dataclasses import dataclass, field
from decimal import ROUND_CEILING, Context
from enum import StrEnum
from typing import TYPE_CHECKING

from preshrunk.model.arithmetic import Arithmetic
from preshrunk.model.readable import Readable

if TYPE_CHECKING:
    from preshrunk.model.cuts import AnyProof
    from preshrunk.model.loop_evidence import LoopEvidence


ROUNDING_REASON = "the margin is within rounding of zero, so there is neither a proof nor a certain violation"


NO_GRAPH_REASON = "it has no graph to verify. Sampling and an attack found no violation, which proves nothing"


class Verdict(StrEnum):
    SAT = "sat"
    UNSAT = "unsat"
    UNKNOWN = "unknown"
    TIMED_OUT = "timed-out"

    @property
    def in_words(self) -> str:
        return {
            Verdict.SAT: "property violated",
            Verdict.UNSAT: "property holds",
            Verdict.UNKNOWN: "property unsettled",
            Verdict.TIMED_OUT: "property unsettled: out of time",
        }[self]


class EulerClaim(StrEnum):
    """What a certificate of 0.1.0 shows of a differential equation. It took one Euler step a period."""

    SAT = "sat-euler"
    UNSAT = "unsat-euler"

    @property
    def in_words(self) -> str:
        model = "in Euler's model only, which says NOTHING of the differential equation"
        return f"{Verdict[self.name].in_words} {model}"


@dataclass(frozen=True)
class Point:
    """An input that the network's input type can hold, and the outputs there. Both are flat."""

    inputs: tuple[float, ...]
    outputs: tuple[float, ...]


@dataclass(frozen=True, kw_only=True)
class Verification(Readable):
    """A verdict with its evidence."""

    verdict: Verdict
    arithmetic: Arithmetic = "real"
    """The numbers that the verdict is about."""
    counterexample: Point | None = None
    """After `sat`: violates the property when the file is run and, in real arithmetic, over the reals."""
    reason: str | None = None
    """After `unknown`: why."""
    closest: Point | None = None
    """After `unknown` or `timed-out`: the point that came nearest to a violation."""
    runtime_violation: Point | None = None
    """A point at which rounding makes the file violate the property. It is the counterexample too, unless
    the reals were asked for."""
    suspect: tuple[float, ...] | None = field(default=None, repr=False, compare=False)
    """The input that came nearest to a violation in the search, as it was met. Others start from it."""
    vacuous: str | None = None
    """After `unsat`: why the property would hold for any network, if it would."""
    slack: float | None = None
    """After `unsat` for two runs: it holds exactly over the reals, and to within this as the file runs."""
    proof: "AnyProof | LoopEvidence | None" = field(default=None, repr=False, compare=False)
    """After `unsat`: its steps, if they were asked for and fit in a certificate. Flowpipes always give their
    evidence, after `sat` too."""
    notes: tuple[str, ...] = ()
    branches: int = 0
    """How many regions the search bounded."""
    stars: int | None = None
    """After enumeration: how many stars it met. After `unsat` those are all."""
    seconds: float = 0.0

    @property
    def is_proved(self) -> bool:
        """A proof over the reals does not count where a run was seen to violate the property."""
        return self.verdict is Verdict.UNSAT and self.runtime_violation is None

    @property
    def summary(self) -> str:
        if self.vacuous:
            return f"property holds, but it is VACUOUS, and no evidence about this network: {self.vacuous}"
        if self.slack is not None:
            return f"{self.verdict.in_words} {slack_in_words(self.slack)} ({self.seconds:.3f} s)"
        cause = " by rounding" * (self.verdict is Verdict.SAT and self.runtime_violation is not None)
        return f"{self.verdict.in_words}{cause} ({self.arithmetic} arithmetic, {self.seconds:.3f} s)"


def slack_in_words(slack: float) -> str:
    above = Context(2, ROUND_CEILING).create_decimal(slack)
    return f"exactly over the reals, and to within {float(above):.2g} as the file runs"
