"""Arguments that may be paths or objects, turned into objects."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from preshrunk.api.paths import files_of as files_of
from preshrunk.api.paths import path_of
from preshrunk.api.specs import QuerySource, open_spec, specs_of
from preshrunk.api.specs import open_query as open_query
from preshrunk.formats.files import PathLike, read_bytes
from preshrunk.formats.networks import NetworkFile, load_network
from preshrunk.formats.runnable import Runnable
from preshrunk.model.arithmetic import Arithmetic
from preshrunk.model.errors import InputError
from preshrunk.model.query import DeclaredNetwork, Query
from preshrunk.model.specs import Spec
from preshrunk.problem.binding import Problem, bind

if TYPE_CHECKING:
    from preshrunk.problem.closed_loop import Loop
    from preshrunk.problem.horizon import Horizon

NetworkSource = PathLike | Runnable
NetworkSources = NetworkSource | Mapping[str, NetworkSource]
"""One network, or one for each name that a VNN-LIB 2 query declares."""


def open_network(source: NetworkSource, declared: DeclaredNetwork | None = None) -> Runnable:
    """A path is loaded. `declared` is what a VNN-LIB 2 query says of it, such as its hidden nodes."""
    if not isinstance(source, Runnable):
        return load_network(
            _required_path(source, "a network is an ONNX or .nnet file, or a Network"), declared
        )
    if not declared:
        return source
    names_nodes = declared.hidden or declared.unmentioned
    if isinstance(source, NetworkFile):
        lists_more = len(declared.inputs) > len(source.network.inputs)
        return load_network(source.path, declared) if names_nodes or lists_more else source
    if names_nodes:
        raise InputError(
            "hidden nodes and initializers are in an ONNX file. Give the file in place of the Network."
        )
    return source


def _required_path(source: object, rule: str) -> Path:
    if (path := path_of(source)) is None:
        raise InputError(f"{rule}, not {type(source).__name__}.")
    return path


def open_problems(
    networks: NetworkSources,
    source: QuerySource,
    arithmetic: Arithmetic | None = None,
    posing: Callable[..., Problem] = bind,
) -> list[tuple[Spec, Problem]]:
    """Read a property or requirements, and the networks that they speak of, and check that they fit."""
    opened, place = open_spec(source), path_of(source)
    if isinstance(opened, Query):
        problem = posing(opened, *open_networks(networks, opened, place), arithmetic=arithmetic, place=place)
        return [(Spec(str(place or "the property"), opened, place), problem)]
    if isinstance(networks, Mapping) and len(networks) != 1:
        raise InputError(f"requirements are about one network, but {len(networks)} are given.", place)
    network = open_network(next(iter(networks.values())) if isinstance(networks, Mapping) else networks)
    return [
        (
            spec,
            posing(
                spec.query, *[network] * max(len(spec.query.networks), 1), arithmetic=arithmetic, place=place
            ),
        )
        for spec in specs_of([opened], network)
    ]


def open_or_run(
    networks: NetworkSources,
    source: QuerySource,
    arithmetic: Arithmetic | None = None,
    posing: Callable[..., Problem] = bind,
) -> list[tuple[Spec, Problem]]:
    """As `open_problems`, but a file with operators that cannot be read is taken as it runs, if it does."""
    try:
        return open_problems(networks, source, arithmetic, posing)
    except InputError as unread:
        if (
            not unread.cause.startswith("unsupported op")
            or arithmetic == "real"
            or not (path := path_of(networks))
        ):
            raise
        from preshrunk.formats.onnx.unread import onnx_black_box

        try:
            box = onnx_black_box(read_bytes(path), path, unread.cause, threads=1)
        except InputError:
            raise unread from None
    return open_problems(box, source, "float32", posing)


def open_networks(networks: NetworkSources, query: Query, place: Path | None) -> list[Runnable]:
    """Opens each network that the query speaks of, in order. `place` is the query's file."""
    if query.networks:
        sources = _sources_by_name(query, networks, place)
        return [open_network(sources[d.equal_to or d.name], d) for d in query.networks]
    given = list(networks.values()) if isinstance(networks, Mapping) else [networks]
    if len(given) != 1:
        raise InputError(f"a VNN-LIB 1.0 property is about one network, but {len(given)} are given.", place)
    return [open_network(given[0])]


def _sources_by_name(query: Query, given: NetworkSources, place: Path | None) -> Mapping[str, NetworkSource]:
    needed = query.distinct_networks
    sources = given if isinstance(given, Mapping) else {needed[0]: given}
    advice = "Give " + " ".join(f"--network {name}=FILE" for name in needed) + "."
    equals = {declared.name: declared.equal_to for declared in query.networks}
    for name in sources:
        if name not in equals:
            raise InputError(f"network {name} is not declared. {advice}", place)
        if (other := equals[name]) and other in sources and not _are_same(sources[name], sources[other]):
            raise InputError(
                f"network {name} is declared equal to {other}, but has another file. {advice}", place
            )
    for name in needed:
        if name not in sources:
            raise InputError(f"network {name} has no file. {advice}", place)
    return sources


def _are_same(first: NetworkSource, second: NetworkSource) -> bool:
    if first == second:
        return True
    ours, theirs = open_network(first), open_network(second)
    return isinstance(ours, NetworkFile) and isinstance(theirs, NetworkFile) and ours.sha256 == theirs.sha256


WindowSource = str | tuple[int, int] | None


def open_loop(plant: NetworkSource, horizon: "Horizon") -> "Loop":
    from preshrunk.formats.plants import load_plant
    from preshrunk.problem.closed_loop import Loop

    return Loop.of(plant if isinstance(plant, Runnable) else load_plant(plant), horizon)


def loop_if_any(
    plant: NetworkSource | None, steps: int | None, window: WindowSource, forever: bool = False
) -> "Loop | None":
    if plant is not None and (steps is not None or forever):
        from preshrunk.problem.horizon import Horizon

        return open_loop(plant, Horizon.of(steps, window, forever))
    if plant is not None:
        raise InputError(
            "--plant needs --steps, the number of steps that the closed loop runs for, or --forever."
        )
    if steps is not None or window is not None or forever:
        raise InputError("--steps, --window and --forever are about a closed loop. Give --plant too.")
    return None
