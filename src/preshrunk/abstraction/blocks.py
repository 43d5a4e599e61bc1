"""Which parts of a network can lose units, and the network without them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from preshrunk.abstraction import maps
from preshrunk.model.activations import Clip, Identity, MaxPool
from preshrunk.model.arrays import Floats, Indices
from preshrunk.model.linear import Convolution, Dense, LinearMap, Sparse
from preshrunk.model.network import Layer, Network, Term

Shape = tuple[int, ...]
Bases = tuple[Indices, ...]
"""The units that each block keeps, in rising order."""


@dataclass(frozen=True)
class Block:
    """A layer, and the layers after it that treat its units one by one, as pooling does."""

    layers: tuple[int, ...]
    units: int
    cost: int
    """Hidden neurons in one unit."""

    @property
    def value(self) -> int:
        """The value that the rest of the network reads."""
        return self.layers[-1] + 1

    @property
    def is_neurons(self) -> bool:
        """Whether it is one layer of single neurons."""
        return len(self.layers) == self.cost == 1


@dataclass(frozen=True, eq=False)
class Replacement:
    """A block's value is taken to be `coefficients @ kept units + offset`, at each position."""

    kept: Indices
    coefficients: Floats
    """[units, kept units]"""
    offset: Floats | None = None
    """One entry for each of the block's value."""

    @staticmethod
    def of(kept: Indices, coefficients: Floats, offset: Floats | None = None) -> "Replacement":
        """The replacement in which each kept unit stands for exactly itself."""
        coefficients = np.array(coefficients, np.float64)
        coefficients[kept] = np.eye(len(kept))
        return Replacement(kept, coefficients, offset)

    def restore(self, kept_values: Floats) -> Floats:
        """The block's whole value, from that of its kept units."""
        rows = maps.by_unit(kept_values, len(self.kept)) @ self.coefficients.T
        values = maps.flattened(rows, len(kept_values))
        return values if self.offset is None else values + self.offset


def find_blocks(network: Network) -> tuple[Network, tuple[Block, ...]]:
    """The blocks, and the same function written so that every map into and out of them is mixable."""
    layers = [_exact(layer) for layer in network.layers]
    shapes = _shapes(layers)
    blocks: list[Block] = []
    for head in range(network.output_layer):
        if _prepares_input(layers[head]) or any(head in block.layers for block in blocks):
            continue
        block = _block_from(
            layers, head, network.output_layer, len(layers[head].bias) // math.prod(shapes[head])
        )
        rewritten = _with_mixable_maps(layers, shapes, block) if block.cost else None
        if rewritten:
            layers = rewritten
            blocks.append(block)
    return replace(network, layers=tuple(layers)), tuple(blocks)


def replace_units(network: Network, blocks: Sequence[Block], replacements: Sequence[Replacement]) -> Network:
    """The network with only the kept units. Every layer that read the others reads their replacement."""
    layers = list(network.layers)
    changes = [(b, r) for b, r in zip(blocks, replacements, strict=True) if len(r.kept) < b.units]
    for block, replacement in changes:
        for index in block.layers:
            layers[index] = _keep(layers[index], replacement.kept, block.units, index == block.layers[0])
    for block, replacement in changes:
        for index in readers(layers, block.value):
            layers[index] = _read_replacement(layers[index], block.value, replacement)
    return replace(network, layers=tuple(layers))


def readers(layers: Sequence[Layer], value: int) -> list[int]:
    return [index for index, layer in enumerate(layers) if any(t.source == value for t in layer.terms)]


def _exact(layer: Layer) -> Layer:
    """Drops the radii, which tie the weights to the original's file."""
    terms = tuple(Term(term.source, replace(term.map, radius=None)) for term in layer.terms)
    return Layer(terms, layer.bias, layer.activation)


def _prepares_input(layer: Layer) -> bool:
    """Whether it only selects, scales or clips the inputs, as the first layer of a .nnet file does."""

    def is_plain(linear: LinearMap) -> bool:
        if isinstance(linear, Dense) and isinstance(layer.activation, Clip):
            return bool((np.count_nonzero(linear.weight, axis=1) <= 1).all())
        return isinstance(linear, Sparse)

    return all(term.source == 0 and is_plain(term.map) for term in layer.terms)


def _shapes(layers: Sequence[Layer]) -> list[Shape]:
    """The spatial shape of each layer's argument. It is empty where that is no image."""
    preactivations: list[Shape] = []
    values: list[Shape] = [()]
    for layer in layers:
        if isinstance(layer.activation, MaxPool):
            preactivations.append(layer.activation.window.input_shape)
            values.append(layer.activation.window.output_shape)
            continue
        known = [t.map.window.output_shape for t in layer.terms if isinstance(t.map, Convolution)]
        known += [values[t.source] for t in layer.terms if maps.is_diagonal(t.map)]
        preactivations.append(next(filter(None, known), ()))
        values.append(preactivations[-1])
    return preactivations


def _block_from(layers: Sequence[Layer], head: int, output_layer: int, units: int) -> Block:
    chain = [head]
    while len(after := readers(layers, chain[-1] + 1)) == 1 and after[0] < output_layer:
        layer = layers[after[0]]
        pools_across = (
            isinstance(layer.activation, MaxPool)
            and len(layer.bias) != units * layer.activation.window.input_positions
        )
        if len(layer.terms) > 1 or pools_across or not maps.is_unitwise(layer.terms[0].map, units):
            break
        chain += after
    neurons = sum(layers[i].size for i in chain if not isinstance(layers[i].activation, Identity | MaxPool))
    return Block(tuple(chain), units, neurons // units)


def _with_mixable_maps(layers: Sequence[Layer], shapes: Sequence[Shape], block: Block) -> list[Layer] | None:
    """Makes the block's readers mixable. None where a convolution splits its channels in another way."""
    rewritten = list(layers)
    for index in [block.layers[0], *readers(layers, block.value)]:
        is_head, terms = index == block.layers[0], list(layers[index].terms)
        for place, term in enumerate(terms):
            if not is_head and term.source != block.value:
                continue
            linear = maps.mixable(term.map, shapes[index])
            if linear is None:
                return None
            channels = linear.weight.shape[0 if is_head else 1]
            if isinstance(linear, Convolution) and channels != block.units:
                return None
            terms[place] = Term(term.source, linear)
        rewritten[index] = replace(layers[index], terms=tuple(terms))
    return rewritten


def _keep(layer: Layer, kept: Indices, units: int, is_head: bool) -> Layer:
    keep = maps.keep_outputs if is_head else maps.keep_both_sides
    rows, activation = maps.entries(kept, units, len(layer.bias)), layer.activation
    if isinstance(activation, Clip):
        activation = Clip(activation.lower[rows], activation.upper[rows])
    terms = tuple(Term(term.source, keep(term.map, kept, units)) for term in layer.terms)
    return Layer(terms, layer.bias[rows], activation)


def _read_replacement(layer: Layer, value: int, replacement: Replacement) -> Layer:
    terms, bias = list(layer.terms), layer.bias
    for place, term in enumerate(terms):
        if term.source == value:
            terms[place] = Term(value, maps.mix_inputs(term.map, replacement.coefficients))
            if replacement.offset is not None:
                bias = bias + term.map.apply(replacement.offset[None])[0]
    return Layer(tuple(terms), bias, layer.activation)
