"""Whether a property's declarations fit the networks that are given for it."""

from collections.abc import Sequence

from preshrunk.formats.answers import tensor_shape
from preshrunk.model.errors import InputError
from preshrunk.model.network import Signature, Tensor
from preshrunk.model.query import DeclaredNetwork, Query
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
        listed = ", ".join(f"{tensor.name} {tensor_shape(tensor)}" for tensor in actual)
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
                f"{ours.name} is declared with shape {tensor_shape(ours)}, but {counterpart} has "
                f"{tensor_shape(theirs)}.{' Declare a dynamic dimension as 1.' if dynamic else ''}"
            )
