"""What `shrink` returns."""

from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from preshrunk.analysis.changes import Change
from preshrunk.analysis.comparison import RegionDistance
from preshrunk.data.fidelity import Fidelity
from preshrunk.model.arithmetic import Arithmetic, IntegerArithmetic
from preshrunk.model.footprint import Footprint
from preshrunk.model.network import Network
from preshrunk.model.readable import Readable
from preshrunk.model.signals import Signals
from preshrunk.model.size import ModelSize
from preshrunk.model.verification import NO_GRAPH_REASON, Verdict, Verification, slack_in_words
from preshrunk.shrinking.contradiction import Contradiction
from preshrunk.shrinking.long_runs import LongRuns
from preshrunk.shrinking.robustness import RobustComparison


class Start(StrEnum):
    FRESH = "fresh student"
    ORIGINAL = "the original"
    ABSTRACTION = "abstraction"
    TUNED_ABSTRACTION = "trained abstraction"


class Outcome(StrEnum):
    PROVED = "proved"
    MEASURED = "measured"
    """No property was given, so there was none to prove."""
    AGREEMENT_MISSED = "agreement-missed"
    """This and the next two have every property proved, and fall short in closeness."""
    ERROR_MISSED = "error-missed"
    NO_REPLACEMENT = "no-replacement"
    UNPROVED = "unproved"
    CONTRADICTORY = "contradictory"

    @property
    def is_success(self) -> bool:
        return self in (Outcome.PROVED, Outcome.MEASURED)


@dataclass(frozen=True, kw_only=True)
class Settings:
    arithmetic: Arithmetic | IntegerArithmetic
    decision: str | None
    neurons: int | None
    parameters: int | None = None
    bytes: int | None = None
    hidden: tuple[int, ...] | None
    keeps_shape: bool = False
    """Whether it is a repair."""
    channels: tuple[int, ...] | None = None
    min_agreement: float | None
    max_error: float | None = None
    within: float | None = None
    calls: int | None = None
    """The budget of a black box. Giving it again makes the run repeat."""
    training_steps: int
    name: str = "model"
    """The prefix of the names in the C."""
    seed: int
    threads: int
    timeout: float | None
    original_timeout: float
    distance_timeout: float
    steps: int | None = None
    window: tuple[int, int] | None = None
    """Of the closed loop, if the properties are about one."""
    forever: bool = False
    scope: str | None = None
    """When the closed loop's proofs hold, in words."""


@dataclass(frozen=True)
class InputFile:
    role: str
    path: str
    sha256: str


@dataclass(frozen=True, kw_only=True)
class PropertyResult:
    name: str
    meaning: str
    path: Path | None = None
    requirement: str | None = None
    """Its name in a requirements file."""
    certificate: Path | None = None
    """Within the run's folder. It has been checked."""
    original: Verification | None = None
    small: Verification | None = None
    """None where the run ended first, on properties that contradict each other."""
    largest_change: Change | None = None
    """Of any output in the property's region. In a loop it is that of a state, at the window's steps."""

    @property
    def proved(self) -> bool:
        return self.small is not None and self.small.is_proved

    @property
    def repaired(self) -> bool:
        """The original violates it, and the small network is proved to meet it."""
        return self.proved and self.original is not None and self.original.verdict is Verdict.SAT

    @property
    def vacuous(self) -> str | None:
        return self.small.vacuous if self.small else None

    @property
    def before(self) -> str:
        """The original's verdict in a word."""
        if self.original is None:
            return "not verified"
        if self.original.reason == NO_GRAPH_REASON:
            return "no violation found"
        return {Verdict.UNSAT: "holds", Verdict.SAT: "violated"}.get(self.original.verdict, "unsettled")

    @property
    def after(self) -> str:
        """The small network's verdict in a few words."""
        if self.small is None:
            return "not verified"
        if not self.proved:
            seen = self.small.counterexample or self.small.runtime_violation
            return "violated" if seen else "unsettled"
        return "holds vacuously" if self.vacuous else "proved, repaired" if self.repaired else "proved"


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One size that was tried. Its figures come from the inputs that were set aside for choosing."""

    widths: tuple[int, ...]
    proved: int
    fidelity: Fidelity
    start: Start
    starts: dict[Start, Fidelity]
    rounds: int
    chosen: bool


@dataclass(frozen=True, kw_only=True, eq=False)
class Shrunk(Readable):
    outcome: Outcome
    folder: Path
    original_size: ModelSize
    properties: tuple[PropertyResult, ...]
    settings: Settings = field(repr=False)
    files: tuple[InputFile, ...] = field(repr=False)
    signals: Signals | None = field(default=None, repr=False)
    states: Signals | None = field(default=None, repr=False)
    long_runs: LongRuns | None = None
    """In a closed loop: both controllers, simulated far beyond the horizon."""
    """The names and units from a requirements file."""
    ranges: tuple[tuple[str, ...], ...] = field(default=(), repr=False)
    """That file's inputs, as the rows of a table."""
    network: Network | None = None
    """As read back from `path`. None where the properties contradict each other."""
    path: Path | None = None
    """model.onnx, or unproved.onnx."""
    sha256: str | None = None
    footprint: Footprint | None = None
    """Of model.c, if that was written."""
    measurements: dict[str, Fidelity] = field(default_factory=dict)
    """By the inputs that they were measured on, which played no part in training or choosing."""
    distance: RegionDistance | None = None
    """Observed and proved over a whole region, where there was time for it."""
    robustness: RobustComparison | None = None
    trials: tuple[Trial, ...] = field(default=(), repr=False)
    contradiction: Contradiction | None = None
    shortfall: str | None = None
    """How a proved network fails to be close enough, or why that cannot be judged."""
    is_unchanged: bool = False
    """Whether a repair found nothing to change."""
    hit_time_limit: bool = False
    notes: tuple[str, ...] = ()
    seconds: float = 0.0

    @property
    def fidelity(self) -> Fidelity | None:
        """The main measurement: on the held-out rows if inputs were given, and otherwise on the domain."""
        return next(iter(self.measurements.values()), None)

    @property
    def original_widths(self) -> tuple[int, ...]:
        return self.original_size.hidden_widths or ()

    @property
    def size(self) -> ModelSize:
        return (
            self.original_size
            if self.is_unchanged
            else ModelSize.of(self.network)
            if self.network
            else ModelSize()
        )

    @property
    def role(self) -> str:
        """What to call the new network."""
        return "repaired network" if self.settings.keeps_shape else "small network"

    @property
    def chosen(self) -> Trial | None:
        return next((trial for trial in self.trials if trial.chosen), None)

    @property
    def proofs_are_about(self) -> str:
        kind = self.settings.arithmetic
        runs = f"the {self.role} over the reals" if kind == "real" else f"every {kind} run of the {self.role}"
        if slacks := [
            item.small.slack for item in self.properties if item.small and item.small.slack is not None
        ]:
            runs += f" (a property of two runs holds {slack_in_words(max(slacks))})"
        return f"{runs}, {self.settings.scope}" if self.settings.scope else runs

    @property
    def property_signals(self) -> Signals | None:
        """The names of the properties' X and Y, which in a closed loop are states."""
        return self.states or self.signals

    @property
    def summary(self) -> str:
        """The outcome in one sentence."""
        if self.contradiction:
            first, *others = self.contradiction.properties
            if not others:
                return f"No network can meet {first}: at some input it calls every output unsafe."
            return f"No network can meet {first} and {' and '.join(others)}: they contradict each other."
        assert self.network and self.fidelity
        before = ModelSize() if self.settings.keeps_shape else self.original_size
        small = f"{self.role} ({self.size.beside(before)})"
        total, proved = len(self.properties), sum(item.proved for item in self.properties)
        if proved < total:
            return f"NOT PROVED: the best {small} is proved to meet only {proved} of {total} properties."
        met = "the property" if total == 1 else "both properties" if total == 2 else f"all {total} properties"
        if vacuous := sum(bool(item.vacuous) for item in self.properties):
            met += f" ({vacuous} of them vacuous)" if total > 1 else " (which is vacuous)"
        met += f" {self.settings.scope}" * bool(self.settings.scope)
        if self.is_unchanged:
            return f"The network is proved to meet {met} as it is, so nothing was changed."
        close = _closeness_in_words(self.fidelity)
        if changes := [item.largest_change for item in self.properties if item.largest_change]:
            most = max(changes, key=lambda change: change.size)
            where = "the property applies" if total == 1 else "a property applies"
            close += f", and was seen to differ by up to {most.size:.3g} where {where}"
        if self.robustness:
            close += f", and {self.robustness.in_words}"
        said = f"The {small} is proved to meet {met}; it {close}." if total else f"The {small} {close}."
        return f"{self.shortfall}. {said}" if self.shortfall else said


def _closeness_in_words(fidelity: Fidelity) -> str:
    if agreement := fidelity.agreement:
        share = agreement.value if agreement.value == 1 else min(agreement.value, 0.9999)  # or it reads 100%
        return f"takes the original's decision on {share:.2%} of the inputs tested"
    close = f"has an RMS error of {fidelity.rms_error.value:.3g} on the inputs tested"
    if errors := [error for error in fidelity.relative_errors if error is not None]:
        whose = "the output's" if len(fidelity.relative_errors) == 1 else "the worst output's"
        close += f" ({max(errors):.1%} of {whose} standard deviation)"
    return close
