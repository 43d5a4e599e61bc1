"""Many queries, with results that survive an interruption."""

import hashlib
import math
import os
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

from preshrunk.api.batch_on_cluster import rows_from_cluster
from preshrunk.api.options import checked
from preshrunk.api.outputs import check_outputs
from preshrunk.api.sources import files_of
from preshrunk.api.verify import verify
from preshrunk.formats.answers import answer_record
from preshrunk.formats.cluster import connect
from preshrunk.formats.files import PathLike, read_bytes
from preshrunk.formats.instances import Instance, read_instances
from preshrunk.formats.locks import lock
from preshrunk.formats.networks import load_network
from preshrunk.formats.results import ERROR, ResultsFile, Row, cell
from preshrunk.model.arithmetic import Arithmetic
from preshrunk.model.deadline import Deadline
from preshrunk.model.errors import InputError, cause_of
from preshrunk.model.progress import Progress, log_warning, quiet
from preshrunk.model.readable import Readable
from preshrunk.model.verification import Verdict
from preshrunk.verifier.methods import DEFAULT_METHOD, VerifyingMethod, method_of

_Hasher = Callable[[Path], str | None]


@dataclass(frozen=True)
class BatchResults(Readable):
    rows: tuple[Row, ...]
    """One for each instance, in the order of the list."""
    resumed: int
    """How many of them an earlier run had finished."""

    @property
    def summary(self) -> str:
        counts = Counter(row.verdict for row in self.rows)
        return ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common())


@dataclass(frozen=True)
class _Job:
    instance: Instance
    timeout: float | None
    arithmetic: Arithmetic | None
    method: VerifyingMethod

    @property
    def cells(self) -> tuple[str, str]:
        return cell(self.instance.onnx), cell(self.instance.vnnlib)

    @property
    def files(self) -> list[Path]:
        return [*self.instance.networks, self.instance.spec]

    def question(self, spec_hash: str | None, network_hash: _Hasher) -> dict[str, Any]:
        """All that the row depends on."""
        networks = [network_hash(path) for path in self.instance.networks]
        return {
            "onnx_sha256": networks,
            "vnnlib_sha256": spec_hash,
            "arithmetic": self.arithmetic,
            "method": repr(self.method),
        }


@checked
def batch(
    instances: PathLike,
    output: PathLike,
    *,
    method: VerifyingMethod | str = DEFAULT_METHOD,
    timeout: float | None = None,
    threads: int | None = None,
    scheduler: str | None = None,
    seed: int = 0,
    arithmetic: Arithmetic | None = None,
    progress: Progress = quiet,
    announce: Callable[[str], None] = log_warning,
    on_row: Callable[[Row], None] | None = None,
) -> BatchResults:
    """Verify each instance of a VNN-COMP list, and add its row to the table `output` as it ends.

    `timeout` replaces the list's limits. An instance that fails gets the verdict "error". Rows that
    `output` already has are kept, unless they failed, their files have changed, or they ran out of time and
    now have more. With a `scheduler`, each instance goes with its files to a worker of that Dask cluster,
    where it gets `threads`, or by default one.
    """
    method = method_of(method)
    jobs = [
        _Job(instance, timeout or instance.timeout, arithmetic, method)
        for instance in read_instances(instances)
    ]
    results = ResultsFile(output)
    listed = {Path(instances), *(path for job in jobs for path in job.files)}
    inputs = list(filter(os.path.exists, listed))  # a path that cannot be looked up fails its own row only
    check_outputs([results.table, results.details], inputs)
    results.read()  # refuses a file of the user's own before anything is put beside it
    with connect(scheduler) if scheduler else nullcontext() as client, lock(results.table, is_folder=False):
        rows, unlisted = _resume(jobs, results)
        resumed = len(rows)
        results.replace([*unlisted, *rows.values()])
        left = {index: job.instance for index, job in enumerate(jobs) if index not in rows}
        threads = threads or (1 if client else None)
        settle = partial(
            _run, timeout=timeout, arithmetic=arithmetic, method=method, threads=threads, seed=seed
        )
        if client:
            if left and not client.nthreads():
                announce(f"The cluster at {scheduler} has no workers yet. The list waits for one.")
            finished = rows_from_cluster(client, left, settle)
        else:
            if left:
                import_module("scipy.sparse")  # or the first row that needs it would pay
            finished = ((index, settle(instance, announce=announce)) for index, instance in left.items())
        while len(rows) < len(jobs):
            progress(f"instance {len(rows) + 1} of {len(jobs)}", len(rows) / len(jobs))
            index, row = next(finished)
            results.append(rows.setdefault(index, row))
            if on_row:
                on_row(row)
        ordered = tuple(rows[index] for index in range(len(jobs)))
        if list(rows) != sorted(rows):
            results.replace([*unlisted, *ordered])
    return BatchResults(ordered, resumed)


def _resume(jobs: Sequence[_Job], results: ResultsFile) -> tuple[dict[int, Row], list[Row]]:
    """The earlier rows that still stand, by their job's index, and those of instances that are not listed."""
    earlier: dict[tuple[str, str], deque[Row]] = defaultdict(deque)
    for row in results.read():
        earlier[row.onnx, row.vnnlib].append(row)
    standing, network_hash = {}, cache(_network_hash)
    for index, job in enumerate(jobs):
        if earlier[job.cells]:
            row = earlier[job.cells].popleft()
            if _still_stands(row, job, results.table, network_hash):
                standing[index] = row
    listed = {job.cells for job in jobs}
    return standing, [row for cells, rows in earlier.items() if cells not in listed for row in rows]


def _still_stands(row: Row, job: _Job, table: Path, network_hash: _Hasher) -> bool:
    had_seconds = row.details.get("timeout") or row.seconds
    if row.verdict == ERROR or (row.verdict == Verdict.TIMED_OUT and (job.timeout or math.inf) > had_seconds):
        return False
    if row.details:
        return row.details.get("question") == job.question(_spec_hash(job.instance.spec), network_hash)
    # The table has come without its details, so only the files' dates can tell, and not of the options.
    if job.arithmetic or job.method != DEFAULT_METHOD:
        return False
    return all(_last_change(path) <= table.stat().st_mtime for path in files_of(job.files))


def _last_change(path: Path) -> float:
    """A file that is moved or unpacked into place keeps its old date, but not its old ctime."""
    return max(path.stat().st_mtime, path.stat().st_ctime) if path.is_file() else math.inf


def _run(
    instance: Instance,
    timeout: float | None,
    arithmetic: Arithmetic | None,
    method: VerifyingMethod,
    **settings: Any,
) -> Row:
    job = _Job(instance, timeout or instance.timeout, arithmetic, method)
    spec_hash = _spec_hash(job.instance.spec)
    clock = Deadline(None)
    try:
        answer = verify(
            instance.network,
            instance.spec,
            timeout=job.timeout,
            arithmetic=arithmetic,
            method=method,
            **settings,
        )
    except Exception as error:  # whatever it is, the other instances must still get their turn
        return Row(*job.cells, ERROR, round(clock.seconds, 6), {"error": cause_of(error)})
    details = {"question": job.question(spec_hash, answer.sha256.get), "timeout": job.timeout}
    return Row(*job.cells, answer.verdict.value, round(answer.seconds, 6), details | answer_record(answer))


def _spec_hash(path: Path) -> str | None:
    """The property's hash, or None if it cannot be read, which the instance's own error will explain."""
    try:
        return hashlib.sha256(read_bytes(path)).hexdigest() if path.is_file() else None
    except (InputError, OSError):
        return None


def _network_hash(path: Path) -> str | None:
    """The network's hash. That takes loading it, since retraining may change only its external data."""
    try:
        return load_network(path).sha256
    except InputError:
        return None
