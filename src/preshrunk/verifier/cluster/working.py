"""What a worker does with an errand. It keeps nothing that the search could not send again."""

import threading
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from preshrunk.formats.cluster import require_version
from preshrunk.model.arrays import Floats
from preshrunk.model.network import Network
from preshrunk.model.progress import log_warning
from preshrunk.model.query import Case
from preshrunk.verifier.circuits.circuit import Records
from preshrunk.verifier.cluster.packing import pack, unpack
from preshrunk.verifier.explorer import Explorer, Flags
from preshrunk.verifier.findings import Findings
from preshrunk.verifier.forms import Forms
from preshrunk.verifier.layerwise.obligation import LevelObligation
from preshrunk.verifier.obligation import Obligation
from preshrunk.verifier.preparing import kernels_for, prepare
from preshrunk.verifier.recording.guide import Guide
from preshrunk.verifier.recording.journal import new_annex
from preshrunk.verifier.witness import Examiner, Witness

CASE, CIRCUIT, LEVELS, GRAPH, SHARED = range(5)
"""What a name stands for. It goes with the number of a case, or for the last with a token."""

_MOST_SUSPECTS, _SHARED_KEPT = 8, 4


class Report(NamedTuple):
    """An errand's results, and all else that it has found."""

    results: Any
    notes: Records
    entries: Records
    branches: int
    doubt: str | None
    dead_ends: int
    suspects: list[tuple[Case, Floats]]
    """Points that look unsafe. Only the side that has the user's files can judge them."""
    closest: tuple[float, Case, Floats] | None


@dataclass
class _Suspecting(Findings):
    suspects: list[tuple[Case, Floats]] = field(default_factory=list)

    def record(self, candidate: Witness) -> None:
        super().record(candidate)
        del self.suspects[_MOST_SUSPECTS - 1 :]
        self.suspects.insert(
            0 if candidate.over_reals else len(self.suspects), (candidate.case, candidate.inputs)
        )


@dataclass(frozen=True, eq=False)
class Commission:
    """All that stays the same through one search."""

    version: str
    network: Network
    cases: tuple[Case, ...]
    guide: Guide
    replay_suffices: bool
    records: bool

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "benches"}


class _Bench:
    """One thread's part in one search."""

    def __init__(self, commission: Commission, seed: int) -> None:
        self._commission = commission
        self._kept: dict[Any, Any] = {}
        # Where only a run decides, the bounds are not asked, and every point is a suspect.
        examiner = Examiner(commission.network, Forms(commission.network), None, commission.replay_suffices)
        self.explorer = Explorer(examiner, Findings(0), Flags(), (seed,), new_annex(commission.records), 1)
        self._case_names = {id(case): (CASE, number) for number, case in enumerate(commission.cases)}

    def run(self, content: bytes, shared: dict[str, bytes], doubt: str | None, others_wait: bool) -> bytes:
        explorer, names = self.explorer, dict(self._case_names)
        explorer.findings = findings = _Suspecting(len(self._commission.cases), doubt=doubt)
        explorer.branches, explorer.flags.others_wait[0] = 0, others_wait
        explorer.journal.annexed()  # whatever an errand that failed has left
        used: dict[Any, Any] = {}

        def named(name: tuple[int, Any]) -> Any:
            if name not in used:
                used[name] = self._kept.pop(name, None) or self._made(name, shared, named)
                names[id(used[name])] = name
            return used[name]

        work, arguments = unpack(content, named)
        self._kept = dict(list(self._kept.items())[-_SHARED_KEPT:]) | used
        with np.errstate(all="ignore"):
            results = work(explorer, *arguments)
        unreported = max(findings.dead_ends - len(findings.suspects), 0)
        notes, entries = explorer.journal.annexed()
        found = explorer.branches, findings.doubt, unreported, findings.suspects, findings.closest
        return pack(Report(results, notes, entries, *found), lambda each: names.get(id(each)))

    def _made(self, name: tuple[int, Any], shared: dict[str, bytes], named: Any) -> Any:
        (kind, key), forms = name, self.explorer.examiner.forms
        if kind == SHARED:
            return unpack(shared[key], named)
        if kind == GRAPH:
            return named((LEVELS, key)).graph
        case = self._commission.cases[key]
        if kind == CIRCUIT:
            return Obligation(forms.circuit, case, self._commission.guide)
        return LevelObligation(forms.levels, case) if kind == LEVELS else case


def run_errand(commission: Commission, seed: int, *errand: Any) -> bytes:
    """The benches hang from the commission, so they go when the search lets go of it."""
    benches = vars(commission).setdefault("benches", {})
    if threading.get_ident() not in benches:
        load_kernels(commission.version, commission.network)
        benches[threading.get_ident()] = _Bench(commission, seed)
    return benches[threading.get_ident()].run(*errand)


def load_kernels(version: str, network: Network) -> None:
    require_version(version)
    prepare(log_warning, kernels_for(network))
