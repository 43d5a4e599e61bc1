"""Inputs and domains that may be paths or objects, turned into objects."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from preshrunk.api.sources import path_of
from preshrunk.api.specs import applied, requirements_in
from preshrunk.data.regions import ValidRange
from preshrunk.formats.files import PathLike
from preshrunk.formats.networks import NetworkFile
from preshrunk.formats.runnable import Runnable, model_of
from preshrunk.formats.samples import Samples, checked_samples, read_samples
from preshrunk.formats.vnnlib.reader import read_domain
from preshrunk.model.errors import InputError, about
from preshrunk.model.network import Signature
from preshrunk.model.query import Box
from preshrunk.model.requirements import Requirements
from preshrunk.model.signals import Signals
from preshrunk.problem.fit import check_units

SampleSource = PathLike | Samples | np.ndarray | Sequence[float] | Sequence[Sequence[float]]
DomainSource = PathLike | Box | Sequence[Box] | Requirements


def open_samples(source: SampleSource, reader: Runnable, signals: Signals | None = None) -> Samples:
    """A file, one input, or an array with an input in each row. `reader` is the network that takes them."""
    samples = _samples(source, model_of(reader), signals)
    if isinstance(reader, NetworkFile):
        with about(path_of(source)):
            reader.check_units(samples.inputs.min(axis=0), samples.inputs.max(axis=0))
    return samples


def _samples(source: SampleSource, network: Signature, signals: Signals | None) -> Samples:
    if path := path_of(source):
        return read_samples(path, network, signals)
    given, labels = (source.inputs, source.labels) if isinstance(source, Samples) else (source, None)
    try:
        inputs = np.asarray(given, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"the inputs are not an array of numbers: {error}") from error
    return checked_samples(inputs, None if labels is None else np.asarray(labels), network)


def open_domain(source: DomainSource, reader: Runnable) -> tuple[Box, ...]:
    if requirements := requirements_in(source):
        boxes: tuple[Box, ...] = (applied(requirements, reader).domain,)
    else:
        boxes = _boxes(source, model_of(reader).input_size)
    with about(path_of(source)):
        check_units(reader, boxes)
    return boxes


def _boxes(source: DomainSource, input_size: int) -> tuple[Box, ...]:
    if path := path_of(source):
        return read_domain(path, input_size)
    given = source if isinstance(source, Sequence) else [source]
    boxes = tuple(box for box in given if isinstance(box, Box) and len(box.lower) == input_size)
    if not boxes or len(boxes) < len(given):
        raise InputError(
            "a domain is a VNN-LIB or requirements file, or one or more box(lower, upper) of "
            f"{input_size} inputs."
        )
    return boxes


def open_valid_range(
    limits: tuple[ArrayLike, ArrayLike] | None, domain: DomainSource | None, inputs: np.ndarray
) -> ValidRange:
    """What real inputs may be moved within: the limits or the domain, if either is given."""
    if limits is not None and domain is not None:
        raise InputError("--valid-range and --domain both state the valid inputs. Give one.")
    if domain is not None:
        boxes = _boxes(domain, inputs.shape[1])
        if len(boxes) > 1:
            raise InputError(f"around inputs, the domain is one box, and not {len(boxes)}.", path_of(domain))
        return ValidRange(*boxes[0].outer).require(inputs)
    if limits is None:
        return ValidRange.of(inputs)
    try:
        lower, upper = (np.broadcast_to(np.ravel(x).astype(float), inputs.shape[1]) for x in limits)
    except (TypeError, ValueError) as error:
        raise InputError(f"a valid range is (lower, upper), each 1 or {inputs.shape[1]} numbers.") from error
    if not (lower <= upper).all():
        raise InputError("the valid range is empty. Give the lower limit first.")
    return ValidRange(lower, upper).require(inputs)
