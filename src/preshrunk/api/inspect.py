"""What files hold, in plain words, and whether they fit each other."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from preshrunk.api.sources import NetworkSource, QuerySource, open_network, open_problems, open_query, path_of
from preshrunk.api.specs import applied, requirements_in, signals_of
from preshrunk.formats.files import suffix_of
from preshrunk.formats.requirements.queries import AppliedRequirements, applied_alone
from preshrunk.formats.runnable import Runnable, network_of, notes_of
from preshrunk.formats.samples import read_samples
from preshrunk.model.activations import Identity, Relu
from preshrunk.model.errors import InputError
from preshrunk.model.linear import Convolution, Dense
from preshrunk.model.network import Layer, Tensor
from preshrunk.model.properties import domain_query
from preshrunk.model.query import DeclaredNetwork, Query
from preshrunk.model.readable import Readable
from preshrunk.model.requirements import Requirements
from preshrunk.problem.vacuity import why_vacuous
from preshrunk.problem.wording import describe


@dataclass(frozen=True, kw_only=True)
class NetworkSummary:
    """A network as preshrunk reads it: constants folded, and one layer for each activation."""

    name: str
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    input_size: int
    output_size: int
    hidden_neurons: int
    layers: tuple[str, ...]
    """In words, with equal neighbours counted, such as "6 × dense 50 ReLU"."""
    softmax: bool
    log_softmax: bool
    notes: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class PropertySummary:
    """`is_domain` says that the file constrains inputs only. `networks` is empty for VNN-LIB 1.0."""

    name: str
    input_size: int
    output_size: int
    regions: int
    networks: tuple[DeclaredNetwork, ...]
    is_domain: bool
    description: str
    vacuous: str | None


@dataclass(frozen=True, kw_only=True)
class Fit:
    """Whether the property can be checked on these networks, and the obstacle if not."""

    property: str
    networks: tuple[str, ...]
    fits: bool
    reason: str | None = None


@dataclass(frozen=True, kw_only=True)
class SampleSummary:
    """A file of samples, as it is read for one network. `first` shows which columns were taken."""

    name: str
    network: str
    count: int
    has_labels: bool
    least: float
    most: float
    first: tuple[float, ...]


@dataclass(frozen=True)
class Inspection(Readable):
    networks: tuple[NetworkSummary, ...]
    properties: tuple[PropertySummary, ...]
    samples: tuple[SampleSummary, ...]
    fits: tuple[Fit, ...]


def inspect(*sources: NetworkSource | QuerySource) -> Inspection:
    """Describe networks, properties and files of samples, given in any order, and try them on each network.

    A property about several networks is tried on all of those given, in their order.
    """
    networks: list[tuple[str, Runnable]] = []
    queries: list[tuple[str, Query]] = []
    requirements: list[tuple[str, Requirements]] = []
    sample_files: list[str] = []
    for number, source in enumerate(sources, start=1):
        name = str(path_of(source) or f"argument {number}")
        if isinstance(source, Runnable):
            networks.append((name, source))
        elif found := requirements_in(source):
            requirements.append((name, found))
        elif isinstance(source, Query) or suffix_of(name) in (".vnnlib", ".smt2"):
            queries.append((name, open_query(source)))
        elif suffix_of(name) in (".onnx", ".nnet", ".c"):
            networks.append((name, open_network(name)))
        elif suffix_of(name) in (".npy", ".npz", ".csv", ".tsv"):
            sample_files.append(name)
        else:
            kinds = "networks (.onnx, .nnet, .c), properties (.vnnlib, .toml) and samples (.npy, .npz, .csv)"
            raise InputError(f"inspect takes {kinds}.", name)
    if sample_files and not networks:
        raise InputError("samples are read for a network. Give that too.", sample_files[0])
    stated = [
        (f"{name}: {key}" if key else name, query)
        for name, each in requirements
        for key, query in _queries_of(applied_alone(each)).items()
    ]
    misfits = {(name, n): _misfit(each, s) for name, each in requirements for n, s in networks}
    naming = {n: [each for name, each in requirements if not misfits[name, n]] for n, _ in networks}
    return Inspection(
        tuple(_summarise_network(*each) for each in networks),
        tuple(_summarise_property(*each) for each in queries + stated),
        tuple(_summarise_samples(name, *each, naming[each[0]]) for name in sample_files for each in networks),
        tuple(fit for name, query in queries for fit in _fits(name, query, networks))
        + tuple(
            Fit(property=name, networks=(n,), fits=not why, reason=why) for (name, n), why in misfits.items()
        ),
    )


def _queries_of(requirements: AppliedRequirements) -> dict[str, Query]:
    """Its domain, and then each requirement."""
    return {
        "": replace(domain_query(requirements.domain), signals=requirements.signals)
    } | requirements.queries


def _misfit(requirements: Requirements, source: Runnable) -> str | None:
    try:
        applied(requirements, source)
        if requirements.statements:
            open_problems(source, requirements, "real")
    except InputError as error:
        return error.cause
    return None


def _summarise_network(name: str, source: Runnable) -> NetworkSummary:
    network = network_of(source)
    runs = [(text, len(list(run))) for text, run in groupby(map(_layer_in_words, network.layers))]
    return NetworkSummary(
        name=name,
        inputs=network.inputs,
        outputs=network.outputs,
        input_size=network.input_size,
        output_size=network.output_size,
        hidden_neurons=network.hidden_neurons,
        layers=tuple(text if count == 1 else f"{count} × {text}" for text, count in runs),
        softmax=bool(network.softmax),
        log_softmax=network.log_softmax,
        notes=notes_of(source),
    )


def _layer_in_words(layer: Layer) -> str:
    maps = [term.map for term in layer.terms]
    is_dense = any(isinstance(each, Dense) for each in maps)
    kind = (
        "convolution" if any(isinstance(m, Convolution) for m in maps) else "dense" if is_dense else "linear"
    )
    match layer.activation:
        case Identity():
            activation = ""
        case Relu(leak):
            activation = " ReLU" if leak == 0 else " Abs" if leak == -1 else " leaky ReLU"
        case other:
            activation = f" {type(other).__name__}"
    return f"{kind} {layer.size}{activation}{f' (sum of {len(maps)} branches)' if len(maps) > 1 else ''}"


def _summarise_property(name: str, query: Query) -> PropertySummary:
    return PropertySummary(
        name=name,
        input_size=len(query.signals.inputs) if query.signals else query.input_size,
        output_size=len(query.signals.outputs) if query.signals and query.output_size else query.output_size,
        regions=len(query.cases),
        networks=() if query.signals else query.networks,
        is_domain=query.is_domain,
        description=describe(query),
        vacuous=why_vacuous(query),
    )


def _summarise_samples(
    name: str, network_name: str, source: Runnable, naming: Sequence[Requirements]
) -> SampleSummary:
    samples = read_samples(name, network_of(source), signals_of(naming, source))
    return SampleSummary(
        name=name,
        network=network_name,
        count=len(samples.inputs),
        has_labels=samples.labels is not None,
        least=float(samples.inputs.min()),
        most=float(samples.inputs.max()),
        first=tuple(samples.inputs[0].tolist()),
    )


def _fits(name: str, query: Query, networks: Sequence[tuple[str, Runnable]]) -> Iterator[Fit]:
    groups = [networks] if len(query.distinct_networks) > 1 and networks else [[each] for each in networks]
    for group in groups:
        names, sources = zip(*group, strict=True)
        reason = _obstacle(query, sources)
        yield Fit(property=name, networks=names, fits=reason is None, reason=reason)


def _obstacle(query: Query, sources: Sequence[Runnable]) -> str | None:
    needed = query.distinct_networks
    if len(needed) > 1 and len(needed) != len(sources):
        return f"it is about {len(needed)} networks ({', '.join(needed)}). Give that many, in that order."
    if query.is_domain and len(sources) == 1:
        size = network_of(sources[0]).input_size
        return None if size == query.input_size else f"it has {query.input_size} inputs, the network {size}."
    try:
        open_problems(dict(zip(needed, sources, strict=True)) if needed else sources[0], query, "real")
    except InputError as error:
        return error.cause
    return None
