"""Reaching a Dask cluster."""

import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from typing import Any, TypeVar

from preshrunk import __version__
from preshrunk.model.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")

_SECONDS_TO_CONNECT, _SECONDS_BETWEEN_LOOKS = 10, 0.2


def connect(scheduler: str) -> Any:
    """A Dask client, to use in a `with` statement. Raises InputError if there can be none."""
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError(
            "--scheduler needs Dask. Install it with: pip install 'preshrunk[cluster]'"
        ) from error
    warnings.filterwarnings("ignore", "Sending large graph")  # the workers have no other way to get it
    try:
        return Client(scheduler, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {scheduler}: {error}") from error


def send_once(client: Any, value: object) -> Any:
    """A future of the value. Unlike scattered data, a task's result outlives the worker that has it."""
    return client.submit(_unpacked, _Packet(value), pure=False)


def map_on(client: Any, function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """As `map`, in one share for each thread of the workers. A share that they cannot do is done here."""
    if not (ways := min(worker_threads(client), len(items))):
        return map(function, items)
    shares = [_Packet((function, items[way::ways])) for way in range(ways)]
    futures = [client.submit(_mapped, share, __version__, pure=False) for share in shares]
    results: list[Any] = [None] * len(items)
    for way, future in enumerate(futures):
        results[way::ways] = result_of(client, future) or _mapped(shares[way], __version__)
    return iter(results)


def result_of(client: Any, future: Any, is_over: Callable[[], bool] = bool) -> Any:
    """Its result, or None once the cluster cannot give it. The scheduler repeats what a worker loses."""
    from distributed import KilledWorker

    ended = threading.Event()
    try:
        future.add_done_callback(lambda _: ended.set())
        while not ended.wait(_SECONDS_BETWEEN_LOOKS) and not is_over() and worker_threads(client):
            pass
        return future.result(_SECONDS_TO_CONNECT) if future.done() and not future.cancelled() else None
    except (KilledWorker, CancelledError, OSError):  # the last is also a timeout
        return None


def worker_threads(client: Any) -> int:
    """0 also if the scheduler has gone."""
    try:
        return sum(client.nthreads().values()) if client.status == "running" else 0
    except OSError:
        return 0


def require_version(theirs: str) -> None:
    """On a worker: a verdict must not be put together from two releases."""
    if theirs != __version__:
        raise InputError(f"a Dask worker has preshrunk {__version__}, not {theirs}. Install the same on all.")


class _Packet:
    """Dask looks inside lists, tuples and dictionaries, and leaves this alone."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _mapped(share: _Packet, version: str) -> list[Any]:
    require_version(version)
    return list(map(*share.value))


def _unpacked(packet: _Packet) -> object:
    return packet.value
