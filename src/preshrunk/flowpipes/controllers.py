"""Networks on Taylor models. Each neuron's error is a symbol of its own, so that errors can cancel."""

from typing import NamedTuple

import numpy as np

from preshrunk.flowpipes.curves import KINKS, fit_curve, fit_kinks
from preshrunk.flowpipes.forms import (
    HIGH,
    LOW,
    SIZE,
    Registers,
    add_products,
    add_scaled,
    assign,
    erase,
    load,
    magnitude,
    norms,
    scale,
    slack,
    store,
)
from preshrunk.flowpipes.jit import HUGE, SLOP, TINY, summing, uncounted
from preshrunk.model.arrays import Floats, Indices

BIAS, BIAS_RADIUS, KIND, LEAK, FIRST_KINK, SECOND_KINK = range(6)


class Chains(NamedTuple):
    """Networks as chains of dense layers, one after another in flat arrays."""

    starts: Indices
    """Each network's first layer, and the end of the last."""
    layers: Indices
    """For each layer: its first weight, its first neuron, its neurons and its inputs."""
    weights: Floats
    radii: Floats
    neurons: Floats
    largest: Floats
    """For each network, the size of an input beyond which it may overflow."""


class ChainMemory(NamedTuple):
    forms: Floats
    """Two flat buffers, which layers take in turn."""
    errors: Floats
    """For each of a layer's values, its own error, which has no column yet. The next layer's follow."""
    sizes: Floats
    shares: Floats
    """For each neuron, the starting symbols' parts in its argument."""
    linear: Floats


@summing
def _weighted_sum(total: Floats, weights: Floats, rows: Floats) -> None:
    erase(total)
    for j in range(0, len(weights) - 3, 4):
        a, b, c, d = weights[j], weights[j + 1], weights[j + 2], weights[j + 3]
        first, second, third, fourth = rows[j], rows[j + 1], rows[j + 2], rows[j + 3]
        for column in range(len(total)):
            total[column] += a * first[column] + b * second[column] + c * third[column] + d * fourth[column]
    for j in range(len(weights) // 4 * 4, len(weights)):
        add_scaled(total, weights[j], rows[j])


@summing
def _take_errors(columns: Floats, weights: Floats, radii: Floats, errors: Floats, sizes: Floats) -> float:
    """Gives the errors of a neuron's inputs their columns, and bounds what its weights' radii add."""
    total = 0.0
    for j in range(len(weights)):
        columns[j] = weights[j] * errors[j]
        total += (radii[j] + SLOP * abs(weights[j])) * sizes[j]
    return total


@uncounted
def _activate(
    row: Floats, error: float, neuron: Floats, curved: int, linear: Floats, shares: Floats
) -> float:
    """Applies a neuron's activation to its argument in place, and gives the new error."""
    origin = row[0] + neuron[BIAS]
    row[0] = 0.0
    near, other = norms(row, curved)
    error += neuron[BIAS_RADIUS] + SLOP * (abs(origin) + near + other + error) + TINY
    spread, (below, above) = near + other + error, slack(row, curved)
    if not abs(origin) + spread < HUGE:
        return np.inf
    low, high = origin - spread + below, origin + spread - above
    sure = (other + error) ** 2 / 2
    off = 2 * near * (other + error) + sure
    if neuron[KIND] == KINKS:
        fit = fit_kinks(neuron[LEAK], neuron[FIRST_KINK], neuron[SECOND_KINK], low, high, origin, off)
    else:
        fit = fit_curve(int(neuron[KIND]), low, high, origin, off)
    for symbol in range(len(shares)):
        shares[symbol] = abs(row[symbol + 1]) / spread
    assign(linear, row[: len(linear)])
    scale(row, fit[1])
    row[0] = fit[0] + fit[2] * sure
    if fit[2] != 0:
        add_products(row, fit[2], linear, linear, curved)
    size = abs(fit[0]) + fit[3] + (abs(fit[1]) + abs(fit[2]) * spread) * spread
    return fit[3] + abs(fit[1]) * error + abs(fit[2]) * off + SLOP * size


@uncounted
def run_chain(
    r: Registers,
    chains: Chains,
    memory: ChainMemory,
    which: int,
    inputs: Indices,
    first_output: int,
    used: int,
    blame: Floats,
) -> bool:
    """Sets the registers from `first_output` on, where `used` columns are in use. False if it is undefined.

    The network's errors end up in the outputs' remainders.
    """
    half, width, side = len(memory.errors) // 2, used, 0
    values, spare = memory.forms[0][: len(inputs) * used].reshape(len(inputs), used), r.forms[0, 0]
    for j in range(len(inputs)):
        facts = r.facts[inputs[j]]
        if not max(-facts[LOW], facts[HIGH]) <= chains.largest[which]:
            return False
        memory.errors[j], memory.sizes[j] = store(r, inputs[j], spare), facts[SIZE]
        assign(values[j], spare[:used])
    for number in range(chains.starts[which], chains.starts[which + 1]):
        at, first, rows, reads = chains.layers[number]
        weights = chains.weights[at : at + rows * reads].reshape(rows, reads)
        side = 1 - side
        earlier, values = values, memory.forms[side][: rows * (width + reads)].reshape(rows, width + reads)
        for i in range(rows):
            row, radii = values[i], chains.radii[at + i * reads :]
            _weighted_sum(row[:width], weights[i], earlier)
            error = _take_errors(row[width:], weights[i], radii, memory.errors, memory.sizes)
            shares = memory.shares[first + i - chains.layers[chains.starts[which], 1]]
            error = _activate(row, error, chains.neurons[first + i], r.curved, memory.linear, shares)
            memory.errors[half + i], memory.sizes[half + i] = error, magnitude(row) + error
            if not memory.sizes[half + i] < HUGE:
                return False
        assign(memory.errors, memory.errors[half : half + rows])
        assign(memory.sizes, memory.sizes[half : half + rows])
        width += reads
    hidden = width - used - len(inputs)
    for i in range(len(values)):
        erase(spare[used:])
        assign(spare, values[i, :used])
        spread = magnitude(values[i, 1:]) + memory.errors[i] + TINY
        for neuron in range(hidden + 1):
            error = abs(values[i, width - hidden + neuron]) if neuron < hidden else memory.errors[i]
            blame[-2] += error / spread
            for symbol in range(len(blame) - 2):
                blame[symbol] += error / spread * memory.shares[neuron + i * (neuron == hidden), symbol]
        load(r, first_output + i, spare, (magnitude(values[i, used:]) + memory.errors[i]) * (1 + SLOP))
    return True
