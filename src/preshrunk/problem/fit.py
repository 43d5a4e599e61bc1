"""Whether a property's declarations, units and arithmetic fit the networks that are given for it."""

from collections.abc import Sequence
from typing import get_args

import numpy as np

from preshrunk.formats.networks import NetworkFile
from preshrunk.formats.runnable import (
    Runnable,
)
from preshrunk.model.arithmetic import Arithmetic, IntegerArithmetic
from preshrunk.model.errors import InputError
from preshrunk.model.network import Signature, Tensor
from preshrunk.model.query import Box, DeclaredNetwork, Query
from preshrunk.model.signals import plain_name


def check_fit(query: Query, networks: Sequence[Signature], names: Sequence[str]) -> None:
    """Raise an InputError for the first misfit. `names` says how to call each network."""
    if len(networks) != max(1, len(query.networks)):
        raise InputError(
            f"the property is about {max(1, len(query.networks))} networks, not {len(networks)}."
        )
    if not query.networks:
        _check_sizes(query, networks[0], names[0])
        return
    for declared, network, name in zip(query.networks, networks, names, strict=True):
        _check_tensors(declared, "input", declared.inputs, network.inputs, name)
        hidden = len(declared.hidden)
        _check_tensors(declared, "hidden node", declared.hidden, network.outputs[:hidden], name)
        _check_tensors(declared, "output", declared.outputs, network.outputs[hidden:], name)


def integers_in(*sources: Runnable) -> IntegerArithmetic | None:
    """The arithmetic of the first source, which in a closed loop is the controller, if it has integers."""
    first = sources[0]
    return first.integers.arithmetic if isinstance(first, NetworkFile) and first.integers else None


def check_arithmetic(arithmetic: Arithmetic | None) -> None:
    if arithmetic not in (None, *get_args(Arithmetic)):
        raise InputError(f"arithmetic must be real or float32, not {arithmetic!r}.")


def check_units(source: Runnable, boxes: Sequence[Box]) -> None:
    if isinstance(source, NetworkFile) and source.clips_inputs and boxes:
        lower, upper = np.array([box.outer for box in boxes]).swapaxes(0, 1)
        source.check_units(lower.min(axis=0), upper.max(axis=0))


def declared_arithmetic(query: Query, networks: Sequence[Signature], asked: Arithmetic | None) -> Arithmetic:
    """A declared type demands a proof about that type, so it must be the network's own."""
    advice = "Give --arithmetic real for a proof about the reals."
    typed = [
        (ours, theirs)
        for declared, network in zip(query.networks, networks, strict=False)
        for ours, theirs in zip(
            declared.inputs + declared.hidden + declared.outputs,
            network.inputs + network.outputs,
            strict=True,
        )
        if ours.dtype != "real"
    ]
    for ours, theirs in typed:
        if ours.dtype != theirs.dtype:
            cause = f"but the network's {theirs.name!r} is {theirs.dtype}"
            raise InputError(f"{ours.name} is declared {ours.dtype}, {cause}. {advice}")
    if asked == "float32" or any(ours.dtype == "float32" for ours, _ in typed):
        return "float32"
    if typed:
        ours = typed[0][0]
        raise InputError(
            f"{ours.name} is declared {ours.dtype}, which demands a proof about that type. {advice}"
        )
    return "real"


def _check_sizes(query: Query, network: Signature, name: str) -> None:
    if query.output_size == 0:
        raise InputError("it declares no outputs, so it describes a domain, and no unsafe case.")
    for role, declared, actual in (
        ("inputs", query.input_size, network.input_size),
        ("outputs", query.output_size, network.output_size),
    ):
        if declared != actual:
            raise InputError(
                f"the number of {role} is {declared} in this property, but {actual} in {name}. "
                "Is the property meant for another network?"
            )


def _check_tensors(
    network: DeclaredNetwork, role: str, declared: Sequence[Tensor], actual: Sequence[Tensor], name: str
) -> None:
    if len(declared) != len(actual):
        listed = ", ".join(f"{tensor.name} {tensor.shape_in_words}" for tensor in actual)
        raise InputError(
            f"network {network.name} declares {len(declared)} {role} tensor(s), but {name} has "
            f"{len(actual)}: {listed}. Declare each of them, in that order."
        )
    places = {plain_name(tensor.name): place for place, tensor in enumerate(actual)}
    for ours, theirs in zip(declared, actual, strict=True):
        if (
            plain_name(ours.name) in places
            and plain_name(ours.name) != plain_name(theirs.name)
            and role != "hidden node"
        ):
            raise InputError(
                f"declarations are matched by position, so {ours.name} would stand for the {role} "
                f"{theirs.name!r} of {name}. Declare them in its order: {', '.join(t.name for t in actual)}."
            )
    for ours, theirs in zip(declared, actual, strict=True):
        counterpart = f"{role} {theirs.name!r} of {name}"
        if ours.long_axes != theirs.long_axes:
            dynamic = any(isinstance(length, str) for length in theirs.shape)
            raise InputError(
                f"{ours.name} is declared with shape {ours.shape_in_words}, but {counterpart} has "
                f"{theirs.shape_in_words}.{' Declare a dynamic dimension as 1.' if dynamic else ''}"
            )
