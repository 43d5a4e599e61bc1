"""A controller and a plant in a loop, unrolled into one network and one query."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from preshrunk.model.arithmetic import FLOAT32_ROUNDOFF, SMALLEST_NORMAL
from preshrunk.model.assembly import append_network
from preshrunk.model.errors import InputError
from preshrunk.model.linear import Dense, LinearMap, Sparse
from preshrunk.model.network import Layer, Network, Signature, Tensor, Term
from preshrunk.model.query import (
    Case,
    Formula,
    Query,
    all_of,
    any_of,
    conjuncts,
    constraints_of,
    output_bound,
    rewritten,
)
from preshrunk.problem.horizon import Horizon

MOST_UNROLLED_STEPS = 1000
MAX_LAYERS = 50_000

_MOST_DENSE_WIRING = 2**16


class Places(NamedTuple):
    """What errors call the three parts."""

    controller: str
    plant: str
    query: str


def close_loop(
    controller: Network,
    plant: Network,
    query: Query,
    horizon: Horizon,
    places: Places,
    largest_state: Fraction | None = None,
) -> tuple[Network, Query]:
    """The network and query that are `sat` exactly if the loop reaches an unsafe state within the window.

    `plant` maps the state, followed by the control, to the next state. In `query`, X is the starting state
    and Y is a state. The network's outputs are the states at the window's steps, one after another.
    With `largest_state` the earlier steps follow, and it is unsafe too to give the controller a larger one.
    """
    check_loop(controller, plant, query, places)
    if horizon.steps * (len(controller.layers) + len(plant.layers)) > MAX_LAYERS:
        raise InputError(
            f"the unrolled loop is past the limit of {MAX_LAYERS:,} layers. Use fewer steps or substeps."
        )
    size = controller.input_size
    steps = [*horizon.window, *(range(1, horizon.first) if largest_state else ())]
    network, offsets = unroll(controller, plant, steps), range(0, size * len(horizon.window), size)
    too_large = [
        output_bound(output, sign * largest_state, upper=sign < 0)
        for output in range(network.output_size)
        for sign in (1, -1)
        if largest_state and steps[output // size] < horizon.last
    ]
    cases = tuple(Case(case.box, _at_any(case.unsafe, offsets, too_large)) for case in query.cases)
    return network, Query(size, network.output_size, cases)


def reading_float32(controller: Network) -> Network:
    """The controller on real numbers, each of which it first rounds to float32."""
    size = controller.input_size
    copy = _placing(size, 0, size)
    rounding = replace(copy, radius=FLOAT32_ROUNDOFF * copy.weight)
    layers = [Layer((Term(0, rounding),), np.zeros(size), bias_radius=np.full(size, SMALLEST_NORMAL))]
    append_network(layers, controller, 1)
    return replace(controller, layers=tuple(layers))


def behind(sensor: Network, controller: Network, places: Places) -> Network:
    """The controller as a function of the state, of which it reads what the sensor gives."""
    check_observations(controller, sensor.output_size, places)
    layers = list(sensor.layers)
    append_network(layers, controller, len(layers))
    state = Tensor("state", ("batch", sensor.input_size), controller.dtype)
    return replace(controller, layers=tuple(layers), inputs=(state,))


def check_observations(controller: Signature, count: int, places: Places) -> None:
    if controller.input_size != count:
        raise InputError(
            f"the controller takes {controller.input_size} input(s), but {places.plant} lists "
            f"{count} observation(s).",
            places.controller,
        )


def unroll(controller: Network, plant: Network, steps: Sequence[int]) -> Network:
    """The network from the starting state to the states at these steps."""
    size, controls = controller.input_size, controller.output_size
    layers: list[Layer] = []
    states = [0]
    for _ in range(max(steps)):
        control = append_network(layers, controller, states[-1])
        layers.append(_joining([(states[-1], size), (control, controls)]))
        states.append(append_network(layers, plant, len(layers)))
    layers.append(_joining([(states[step], size) for step in steps]))
    return Network(
        tuple(layers),
        (Tensor("start", ("batch", size), controller.dtype),),
        (Tensor("states", ("batch", size * len(steps)), controller.dtype),),
    )


def start_and_state(unsafe: Formula) -> tuple[list[Formula], list[Formula]]:
    """The conditions that must all hold: those on X alone, and those that speak of Y."""
    start: list[Formula] = []
    state: list[Formula] = []
    for part in conjuncts(unsafe):
        (state if any(constraint.outputs for constraint in constraints_of(part)) else start).append(part)
    return start, state


def check_loop(
    controller: Signature, plant: Signature | tuple[int, int], query: Query, places: Places, reads: int = 0
) -> None:
    """Stop unless the parts fit. `plant` is a network, or its numbers of states and of controls.

    The controller `reads` that many observations, or else the state.
    """
    controls = controller.output_size
    if isinstance(plant, tuple):
        size, inputs = plant[0], [Tensor("state", (plant[0],)), Tensor("control", (plant[1],))]
    else:
        size, inputs = plant.output_size, list(plant.inputs)
    for network, place in ((controller, places.controller), (plant, places.plant)):
        if isinstance(network, Signature) and network.softmax:
            raise InputError("a network that ends in Softmax cannot be part of a loop.", place)
    if reads:
        check_observations(controller, reads, places)
    elif controller.input_size != size:
        raise InputError(
            f"the controller takes {controller.input_size} input(s), but the state of {places.plant} has "
            f"size {size}. A plant's equations can say what it reads, with `observations`.",
            places.controller,
        )
    if [tensor.size for tensor in inputs] not in ([size, controls], [size + controls]):
        taken = " and ".join(f"{tensor.name!r} of size {tensor.size}" for tensor in inputs)
        raise InputError(
            f"the plant takes {taken}. It must take its state, of size {size}, followed by the {controls} "
            f"output(s) of {places.controller}.",
            places.plant,
        )
    if not query.is_end_to_end:
        raise InputError("a loop's property declares one network, and no hidden nodes.", places.query)
    if (query.input_size, query.output_size) != (size, size):
        raise InputError(
            f"it declares {query.input_size} input(s) and {query.output_size} output(s), but the state of "
            f"{places.plant} has size {size}. X is the starting state and Y is an unsafe state, so declare "
            f"{size} of each.",
            places.query,
        )


def _joining(parts: Sequence[tuple[int, int]]) -> Layer:
    """The layer that gives these values, each with its size, one after another."""
    ends = np.cumsum([size for _, size in parts]).tolist()
    terms = (
        Term(source, _placing(size, end - size, ends[-1]))
        for (source, size), end in zip(parts, ends, strict=True)
    )
    return Layer(tuple(terms), np.zeros(ends[-1]))


def _placing(size: int, start: int, total: int) -> LinearMap:
    if total**2 <= _MOST_DENSE_WIRING:  # spares a small loop the import of SciPy
        return Dense(np.eye(total, size, -start))
    return Sparse.place(size, start, total)


def _at_any(unsafe: Formula, offsets: Sequence[int], others: Sequence[Formula]) -> Formula:
    """The conditions on the start stay outside the `or`, where the verifier narrows the region with them."""
    start, state = start_and_state(unsafe)
    return all_of([*start, any_of([*(_shifted(all_of(state), offset) for offset in offsets), *others])])


def _shifted(formula: Formula, offset: int) -> Formula:
    return rewritten(
        formula, lambda old: replace(old, outputs=tuple((j + offset, c) for j, c in old.outputs))
    )
