"""The search's side: each of its threads stands for one thread of a worker, and waits for its errands."""

import threading
import uuid
from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from preshrunk import __version__
from preshrunk.formats.cluster import result_of, send_once, worker_threads
from preshrunk.model.errors import InputError, cause_of
from preshrunk.model.network import Network
from preshrunk.model.query import Case
from preshrunk.problem.levels.graph import LevelGraph
from preshrunk.verifier.cluster.packing import pack, unpack
from preshrunk.verifier.cluster.parcels import Parcel
from preshrunk.verifier.cluster.working import (
    CASE,
    CIRCUIT,
    GRAPH,
    LEVELS,
    SHARED,
    Commission,
    Report,
    load_kernels,
    run_errand,
)
from preshrunk.verifier.explorer import Explorer, Shared, Stopped, Task
from preshrunk.verifier.layerwise.obligation import LevelObligation
from preshrunk.verifier.obligation import Obligation
from preshrunk.verifier.recording.guide import Guide
from preshrunk.verifier.witness import Examiner

_LONGER_TURNS = 20
_NO_WORKERS = "The cluster has no workers, so the work is done here until one joins."


def prepare_workers(client: Any, network: Network, announce: Callable[[str], None]) -> None:
    """Have every worker load its kernels. Raises InputError if one cannot take part."""
    if not (workers := client.nthreads()):
        announce(_NO_WORKERS)
    sent = send_once(client, network) if workers else None
    settings = {"pure": False, "allow_other_workers": True}
    for future in [client.submit(load_kernels, __version__, sent, workers=[w], **settings) for w in workers]:
        try:
            result_of(client, future)
        except ImportError as error:
            raise InputError(f"a Dask worker cannot run preshrunk: {cause_of(error)}") from error


class Dispatcher:
    """What the threads of one search share."""

    def __init__(
        self, client: Any, examiner: Examiner, cases: tuple[Case, ...], guide: Guide, records: bool
    ) -> None:
        self.client, self.cases = client, cases
        self._commission = Commission(
            __version__, examiner.network, cases, guide, examiner.replay_suffices, records
        )
        self.threads = max(worker_threads(client), 1)
        self.numbers = {id(case): number for number, case in enumerate(cases)}
        self._sent: WeakKeyDictionary[Any, tuple[str, Any]] = WeakKeyDictionary()
        self._lock = threading.RLock()

    def explorer(self, *arguments: Any) -> Explorer:
        explorer = _Proxy(*arguments)
        explorer.dispatcher = self
        return explorer

    @property
    def commission(self) -> Any:
        return self.sent(self._commission, lambda: self._commission)[1]

    def sent(self, value: object, content: Callable[[], object]) -> tuple[str, Any]:
        """A token for the value and a future of its content, which last as long as it does."""
        with self._lock:
            if value not in self._sent:
                self._sent[value] = uuid.uuid4().hex, send_once(self.client, content())
            return self._sent[value]


class _Names:
    """The objects that one errand names. Its report can name no others, but for cases."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self.shared: dict[str, Any] = {}
        self.objects: dict[Any, Any] = {}
        self._graphs: dict[int, int] = {}
        self._dispatcher = dispatcher

    def of(self, each: Any) -> tuple[int, Any] | None:
        name: tuple[int, Any]
        if isinstance(each, Case) and id(each) in self._dispatcher.numbers:
            return CASE, self._dispatcher.numbers[id(each)]
        if isinstance(each, Obligation):
            name = CIRCUIT, self._dispatcher.numbers[id(each.case)]
        elif isinstance(each, LevelObligation):
            name = LEVELS, self._graphs.setdefault(id(each.graph), self._dispatcher.numbers[id(each.case)])
        elif isinstance(each, LevelGraph):  # its obligation has come first
            name = GRAPH, self._graphs[id(each)]
        elif isinstance(each, Shared):
            token, future = self._dispatcher.sent(each, lambda: pack(each, self.of))
            name, self.shared[token] = (SHARED, token), future
        else:
            return None
        self.objects[name] = each
        return name

    def named(self, name: tuple[int, Any]) -> Any:
        return self._dispatcher.cases[name[1]] if name[0] == CASE else self.objects[name]


class _Proxy(Explorer):
    dispatcher: Dispatcher
    turns_in_an_errand = _LONGER_TURNS
    _is_alone = False

    def advance(self, task: Task, budget: float) -> Sequence[Task]:
        return (Parcel([task]) if getattr(task, "can_travel", False) else task).advance(self, budget)

    def errand(self, work: Callable[..., Sequence[Any]], *arguments: Any) -> Sequence[Any]:
        names = _Names(self.dispatcher)
        content = self._sent(pack((work, arguments), names.of), names)
        if self.flags.stop[0]:
            raise Stopped
        if content is None:
            self._is_alone = True
            return work(self, *arguments)
        report: Report = unpack(content, names.named)
        self._is_alone, self.branches = False, self.branches + report.branches
        self.findings.dead_ends += report.dead_ends
        self.findings.doubt = self.findings.doubt or report.doubt
        if report.closest:
            self.findings.meet(*report.closest)
        for case, point in report.suspects:
            if not self.findings.are_final:
                self._judge(case, point, names)
        move = self.journal.graft(report.notes, report.entries)
        return [each.rehung(move) for each in report.results]

    def _sent(self, content: bytes, names: _Names) -> bytes | None:
        client, state = self.dispatcher.client, (self.findings.reason, bool(self.flags.others_wait[0]))
        try:
            if self._is_alone and not worker_threads(client):
                return None
            seed = int(self.random.integers(2**32))
            future = client.submit(
                run_errand, self.dispatcher.commission, seed, content, names.shared, *state, pure=False
            )
        except (OSError, RuntimeError):  # the scheduler has gone
            return None
        return result_of(client, future, lambda: bool(self.flags.stop[0]))

    def _judge(self, case: Case, point: Any, names: _Names) -> None:
        number = self.dispatcher.numbers[id(case)]
        if obligation := names.objects.get((LEVELS, number)):
            obligation.examine(self, point)
        else:
            self.examine(
                names.objects.get((CIRCUIT, number)) or Obligation(self.examiner.lowered, case), point
            )
