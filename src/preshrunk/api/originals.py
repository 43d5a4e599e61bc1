"""Opening a model that need only run, together with the inputs on which it is used."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from preshrunk.api.data_sources import DomainSource, SampleSource, open_domain, open_samples
from preshrunk.api.sources import NetworkSource, open_network, path_of
from preshrunk.api.specs import applied, requirements_in, signals_of
from preshrunk.data.original import PROBES, Original, calls_for, probed
from preshrunk.data.sampling import uniform
from preshrunk.formats.black_box import BlackBox
from preshrunk.formats.files import read_bytes
from preshrunk.formats.functions import function_black_box, is_function
from preshrunk.formats.networks import NetworkFile
from preshrunk.formats.runnable import Runnable, decode_model
from preshrunk.formats.samples import Samples, input_size_in
from preshrunk.formats.vnnlib.reader import read_query
from preshrunk.model.arrays import Floats
from preshrunk.model.decision import Decision
from preshrunk.model.errors import InputError
from preshrunk.model.network import Network
from preshrunk.model.query import Box, Query
from preshrunk.model.threads import available_cores

ModelSource = NetworkSource | Callable[[np.ndarray], ArrayLike]
"""A network, any other ONNX file, or a function on a batch, such as a PyTorch module or a scikit-learn model.
"""


class Opened(NamedTuple):
    source: Runnable
    domain: tuple[Box, ...]
    samples: Samples | None


def decision_of(original: Original, asked: str | None, sources: Iterable[object]) -> Decision | None:
    """The rule asked for, or that of any requirements among the arguments, or else the original's own."""
    found = [applied(each, original.source) for each in filter(None, map(requirements_in, sources))]
    rule = original.decision(asked or next((each.decision for each in found if each.decision), None))
    return rule.named([signal.name for signal in found[0].signals.outputs]) if rule and found else rule


def open_model(
    model: ModelSource,
    domain: DomainSource | None,
    inputs: SampleSource | None,
    threads: int | None,
    otherwise: Callable[[], Floats] | None = None,
    specs: Iterable[object] = (),
    needs_layers: bool = False,
) -> Opened:
    """A black box is tried on a few typical inputs. With no domain and no inputs, `otherwise` gives those.

    Requirements among the `specs`, or as the domain, name the columns of the inputs.
    """
    threads = threads or available_cores()
    source: Runnable
    if is_function(model):
        source = function_black_box(model, _first_input(domain, inputs, otherwise), threads)
    elif (path := path_of(model)) and not isinstance(model, NetworkFile):
        source = decode_model(read_bytes(path), path, threads, needs_layers)
    else:
        source = open_network(cast(NetworkSource, model))
    samples = None if inputs is None else open_samples(inputs, source, signals_of([*specs, domain], source))
    boxes = () if domain is None else open_domain(domain, source)
    is_unplaced = isinstance(source, BlackBox) and not (boxes or samples)
    return Opened(
        probed(source, boxes, Samples(otherwise()) if is_unplaced and otherwise else samples), boxes, samples
    )


def original_of(source: Runnable, calls: int | None, timeout: float | None) -> Original:
    """With a black box's budget of calls."""
    return Original(source, (calls or calls_for(source, timeout)) if isinstance(source, BlackBox) else calls)


def points_in(queries: Sequence[Query]) -> Floats:
    """A few inputs of the properties' regions."""
    boxes = [
        case.box for query in queries for case in query.cases if query.input_size == queries[0].input_size
    ]
    if not boxes:
        raise InputError("no input meets the property's conditions, so there is no region to sample.")
    points = uniform(boxes)(np.random.default_rng(0), PROBES)
    return points[:, : points.shape[1] // 2] if queries[0].is_of_two_runs else points


def _first_input(
    domain: DomainSource | None, inputs: SampleSource | None, otherwise: Callable[[], Floats] | None
) -> Floats:
    """A function does not say how many inputs it takes, so its domain or its samples must."""
    if requirements := requirements_in(domain):
        domain = replace(requirements, outputs=())
        return uniform(open_domain(domain, _taking(requirements.input_size)))(np.random.default_rng(0), 1)[0]
    if domain is not None:
        path, first = path_of(domain), domain[0] if isinstance(domain, Sequence) and domain else domain
        size = read_query(path).input_size if path else len(first.lower) if isinstance(first, Box) else 1
        return np.mean(open_domain(domain, _taking(size))[0].outer, axis=0)
    if inputs is None:
        assert otherwise
        return otherwise()[0]
    if path := path_of(inputs):
        size = input_size_in(path)
    else:
        size = math.prod(np.asarray(inputs.inputs if isinstance(inputs, Samples) else inputs).shape[1:])
    return open_samples(inputs, _taking(size)).inputs[0]


def _taking(size: int) -> Network:
    """A stand-in with that many inputs and one output, for which any labels will do."""
    return Network.dense([np.zeros((1, size))], [np.zeros(1)])
