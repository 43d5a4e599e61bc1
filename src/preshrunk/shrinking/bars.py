"""How close a student must be to count as a replacement."""

from collections.abc import Mapping
from dataclasses import dataclass

from preshrunk.data.fidelity import Fidelity
from preshrunk.shrinking.result import Outcome

_MOST_ERROR = 0.25  # of an output's standard deviation
_NOTABLE_SHARE, _POOR_RECALL = 0.01, 0.5
_FEWEST_ROWS = 20
_PLENTY_OF_SAMPLES = 10_000


@dataclass(frozen=True)
class Bars:
    """The user's own. With neither, the default ones hold."""

    min_agreement: float | None = None
    max_error: float | None = None

    def __bool__(self) -> bool:
        return bool(self.min_agreement or self.max_error)

    def seem_cleared(self, fidelity: Fidelity) -> bool:
        """Whether a student is close enough to choose.

        Where samples are cheap it asks for room, so that the final measurement will agree.
        """
        is_plenty = fidelity.samples >= _PLENTY_OF_SAMPLES
        share = fidelity.agreement
        if share and (share.low if is_plenty and share.value < 1 else share.value) < (
            self.min_agreement or 0
        ):
            return False
        room = fidelity.rms_error.high / fidelity.rms_error.value if fidelity.rms_error.value else 1
        return not self.max_error or fidelity.worst_error * room <= self.max_error

    def judge(self, measurements: Mapping[str, Fidelity]) -> tuple[Outcome | None, str | None]:
        """The outcome of a student that falls short on any of these, and in words how it does.

        Too few rows to judge by get words, and no outcome.
        """
        for on, fidelity in measurements.items():
            if self.min_agreement and fidelity.score < self.min_agreement:
                return (
                    Outcome.AGREEMENT_MISSED,
                    f"AGREEMENT MISSED: it is under {self.min_agreement:.2%} on {on}",
                )
            if self.max_error and not fidelity.worst_error <= self.max_error:
                error = f"{fidelity.worst_error:.3g} of an output's standard deviation"
                return (
                    Outcome.ERROR_MISSED,
                    f"ERROR TOO LARGE: it is {error} on {on}, over {self.max_error:g}",
                )
        if self:
            return None, None
        for on, fidelity in measurements.items():
            if flaw := _flaw(fidelity):
                return Outcome.NO_REPLACEMENT, f"NO REPLACEMENT: {flaw} on {fidelity.samples:,} {on}"
        if (rows := max(fidelity.samples for fidelity in measurements.values())) < _FEWEST_ROWS:
            return (
                None,
                f"TOO FEW ROWS TO JUDGE ITS CLOSENESS: {rows} were held out, and {_FEWEST_ROWS} are needed",
            )
        return None, None


def _flaw(fidelity: Fidelity) -> str | None:
    if not (fidelity.agreement or fidelity.worst_error <= _MOST_ERROR):
        return f"its RMS error is {fidelity.worst_error:.0%} of an output's standard deviation"
    for kept in fidelity.recalls:
        if kept.recall and kept.share >= _NOTABLE_SHARE and kept.recall.value < _POOR_RECALL:
            return f"it keeps only {kept.recall.value:.0%} of the decision {kept.name}"
    return None
