"""A list's instances on the workers of a Dask cluster, which need none of its files."""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from preshrunk import __version__
from preshrunk.api.sources import files_of
from preshrunk.formats.cluster import require_version, send_once, worker_threads
from preshrunk.formats.instances import Instance
from preshrunk.formats.results import ERROR, Row, cell
from preshrunk.model.errors import InputError, cause_of

Settle = Callable[[Instance], Row]
Contents = dict[Path, bytes]

_QUEUED_FOR_A_THREAD, _SECONDS_BETWEEN_LOOKS = 3, 1.0


def rows_from_cluster(
    client: Any, instances: Mapping[int, Instance], settle: Settle
) -> Iterator[tuple[int, Row]]:
    """Each row as it is finished. The scheduler gives the instances of a worker that dies to the others.

    Files are read as their turn nears, and a network is sent once for all its instances.
    """
    waiting, uses = list(instances)[::-1], Counter(n for each in instances.values() for n in each.networks)
    running: dict[Any, int] = {}
    networks: dict[Path, Any] = {}
    ended: SimpleQueue[Any] = SimpleQueue()
    threads = 0
    while waiting or running:
        while waiting and len(running) <= _QUEUED_FOR_A_THREAD * threads:
            instance = instances[index := waiting.pop()]
            try:
                for path in set(instance.networks) - set(networks):
                    networks[path] = send_once(client, _contents(path))
                files = [networks[path] for path in instance.networks]
                job = send_once(client, (settle, _placed(instance, Path.absolute), _contents(instance.spec)))
                future = client.submit(_settle_there, __version__, job, files, pure=False, priority=-index)
                running[future] = index
                future.add_done_callback(ended.put)
            except (InputError, OSError):
                yield index, settle(instance)  # which says what is wrong with its files
            uses.subtract(instance.networks)
            networks = {path: future for path, future in networks.items() if uses[path]}
            threads = threads or worker_threads(client)
        try:
            future = ended.get(bool(running), _SECONDS_BETWEEN_LOOKS)
        except Empty:
            threads = worker_threads(client)
        else:
            yield (index := running.pop(future)), _row_of(future, instances[index])


def _row_of(future: Any, instance: Instance) -> Row:
    try:
        return future.result()
    except Exception as error:  # as when it has killed one worker after another
        return Row(cell(instance.onnx), cell(instance.vnnlib), ERROR, 0.0, {"error": cause_of(error)})


def _contents(path: Path) -> Contents:
    """A file, and then its external data. Raises InputError for what cannot be laid out again."""
    if not path.is_file():
        raise InputError("it is not a file.", path)
    files = list(files_of([path]))
    for each in files[1:]:
        is_below = each.is_relative_to(path.parent) and ".." not in each.relative_to(path.parent).parts
        if not (is_below and each.is_file() and each.resolve().is_relative_to(path.parent.resolve())):
            raise InputError("it is not a file in its network's folder.", each)
    return {each.absolute(): each.read_bytes() for each in files}


def _placed(instance: Instance, place: Callable[[Path], Path]) -> Instance:
    network = instance.network
    moved = (
        {name: place(path) for name, path in network.items()}
        if isinstance(network, Mapping)
        else place(network)
    )
    return replace(instance, network=moved, spec=place(instance.spec))


def _settle_there(version: str, job: tuple[Settle, Instance, Contents], networks: Sequence[Contents]) -> Row:
    """The files get a folder each, as they had: external data lies beside its network, or below."""
    require_version(version)
    (settle, instance, spec), places = job, {}
    with tempfile.TemporaryDirectory() as folder:
        for number, files in enumerate([spec, *networks]):
            first = next(iter(files))
            for path, content in files.items():
                inner = path.name if path is first else path.relative_to(first.parent)
                places[path] = copy = Path(folder, str(number), inner)
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(content)
        row = settle(_placed(instance, places.__getitem__))

    def restored(value: Any) -> Any:
        for path, copy in places.items() if isinstance(value, str) else ():
            value = value.replace(str(copy), str(path))
        return list(map(restored, value)) if isinstance(value, list | tuple) else value

    return replace(row, details={key: restored(value) for key, value in row.details.items()})
