"""Where cells run: here, in local processes, or on a Dask cluster. Outcomes come as they are finished."""

import os
import threading
import warnings
from collections.abc import Generator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, suppress
from multiprocessing import Pipe
from typing import Any

from preshrunk.formats.cluster import connect, send_once
from preshrunk.model.threads import thread_limits
from preshrunk.studies.cells import Cell, StudySubject
from preshrunk.studies.running import CellResult, run_cell

Tasks = Mapping[str, tuple[StudySubject, Cell]]
Outcomes = Generator[tuple[str, CellResult], None, None]

_ONE_THREAD = thread_limits(1) | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}  # workers may share a GPU


def run_locally(tasks: Tasks, cores: int) -> Outcomes:
    """Runs cells in processes. Each has a pool to itself, so that one that dies takes only its own cell."""
    if min(cores, len(tasks)) <= 1:
        yield from ((key, run_cell(*task)) for key, task in tasks.items())
        return
    from loky import BrokenProcessPool, ProcessPoolExecutor

    # loky replaces a worker that has grown, as JAX's caches make it. No cell is lost by that.
    warnings.filterwarnings("ignore", "A worker was restarted")
    waiting = list(tasks)[::-1]
    idle: list[ProcessPoolExecutor] = []
    running: dict[Future, tuple[str, ProcessPoolExecutor]] = {}
    lifeline, held = Pipe(duplex=False)

    def stop(pool: ProcessPoolExecutor) -> None:
        pool.shutdown(kill_workers=bool(running))  # killing needs pgrep or taskkill, which some systems lack

    with lifeline, held, ExitStack() as pools:
        while waiting or running:
            while waiting and len(running) < cores:
                if not idle:
                    idle.append(
                        ProcessPoolExecutor(1, env=_ONE_THREAD, initializer=_end_with, initargs=[lifeline])
                    )
                    pools.callback(stop, idle[-1])
                pool = idle.pop()
                with suppress(BrokenProcessPool):  # it died between two cells
                    future = pool.submit(run_cell, *tasks[waiting[-1]])
                    running[future] = waiting.pop(), pool
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                key, pool = running.pop(future)
                idle.append(pool)
                error = future.exception()
                yield key, CellResult.of(error) if error else future.result()


def _end_with(lifeline: Any) -> None:
    """A study that is killed cannot tell its workers to stop, but every system closes its end of a pipe."""

    def watch() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def run_on_cluster(tasks: Tasks, scheduler: str) -> Outcomes:
    """The scheduler gives the cells of a worker that dies to the others."""
    with connect(scheduler) as client:
        from distributed import as_completed

        subjects = {subject: send_once(client, subject) for subject in {s for s, _ in tasks.values()}}
        keys = {
            client.submit(_run_on_one_thread, subjects[subject], cell, pure=False, priority=-place): key
            for place, (key, (subject, cell)) in enumerate(tasks.items())
        }
        for future in as_completed(keys, loop=client.loop):
            try:
                outcome = future.result()
            except Exception as error:
                outcome = CellResult.of(error)
            yield keys.pop(future), outcome


def _run_on_one_thread(subject: StudySubject, cell: Cell) -> CellResult:
    os.environ.update(_ONE_THREAD)
    return run_cell(subject, cell)
