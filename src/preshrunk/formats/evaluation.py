"""Evaluating a network as a runtime would, and judging whether a runtime agrees with it."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from preshrunk.model.activations import Curve, Sin
from preshrunk.model.arithmetic import FLOAT32_ROUNDOFF
from preshrunk.model.arrays import Floats
from preshrunk.model.network import Layer, Network

_ROUNDINGS_ALLOWED = 256
_SAMPLE_SCALES = (0.1, 1.0, 10.0)
_NOISY_RUNS = 4
_ROUNDINGS_IN_A_RADIUS = 8
# Beyond this, and below its inverse, float32 may have overflowed or underflowed on the way.
_LARGEST_COMPARED = 1e30


def run_in_own_precision(network: Network, inputs: Floats) -> Floats:
    """The outputs, with every weight and every step in the network's own floating-point type."""
    dtype = network.dtype
    with np.errstate(all="ignore"):
        values = [inputs.astype(dtype)]
        for layer in network.layers:
            terms = tuple(
                replace(term, map=replace(term.map, weight=term.map.weight.astype(dtype)))
                for term in layer.terms
            )
            rounded = replace(layer, terms=terms, bias=layer.bias.astype(dtype))
            values.append(layer.activation.apply(rounded.affine(values)).astype(dtype))
        return network.after_softmax(values[-1]).astype(np.float64)


@lru_cache(4)
def sample_inputs(size: int) -> Floats:
    """A few fixed inputs of different magnitudes, which float32 holds exactly.

    Two have one sign throughout, which shows whether a pool reads its padding.
    """
    samples = scatter((len(_SAMPLE_SCALES), size), 0) * np.array(_SAMPLE_SCALES)[:, None]
    samples = np.vstack([samples, np.abs(samples[1]), -np.abs(samples[1])])
    return samples.astype(np.float32).astype(np.float64)


def disagreement(
    network: Network, inputs: Floats, outputs: Floats, as_run: Network | None = None
) -> str | None:
    """Where `outputs` differ from the network's by more than float32 rounding explains, if they do.

    `as_run` is the same network with radii for a runtime's rounding, which show what cancels within a layer.
    """
    with np.errstate(all="ignore"):
        values = network.values(inputs)
        expected = network.after_softmax(values[-1])
        gap = np.abs(outputs - expected)
        # A LogSoftmax rounds a sum near 1, however near to 0 its logarithm is.
        scale = np.abs(expected) + (1 if network.log_softmax else 0)
        allowed = _ROUNDINGS_ALLOWED * FLOAT32_ROUNDOFF * scale + 1 / _LARGEST_COMPARED
        in_range = np.max([np.abs(value).max(axis=1) for value in values], axis=0) < _LARGEST_COMPARED
        wrong = ~(gap <= allowed) & in_range[:, None]
        if wrong.any():
            wrong &= ~_is_near_a_jump(network, values)[:, None]
        calm = as_run(inputs) if as_run else expected
        for run in range(_NOISY_RUNS):
            if wrong.any():
                shaken = np.abs(_noisy_outputs(as_run or network, inputs, run) - calm)
                wrong &= ~(gap <= allowed + shaken)
    if not wrong.any():
        return None
    row, output = np.argwhere(wrong)[0]
    return f"output {output} is {outputs[row, output]:.8g} there and {expected[row, output]:.8g} here"


def _noisy_outputs(network: Network, inputs: Floats, run: int) -> Floats:
    """The outputs under exaggerated rounding errors, which shows how far cancellation magnifies them."""
    values = [inputs]
    for index, layer in enumerate(network.layers):
        size = _size_of_terms(layer, values)
        # Runs come in pairs of opposite sign, so that one of them crosses a nearby kink.
        noise = scatter(size.shape, index + run // 2 * len(network.layers)) * (-1) ** run
        noise *= _ROUNDINGS_ALLOWED * FLOAT32_ROUNDOFF
        value = layer.activation.apply(layer.affine(values) + noise * size)
        if isinstance(layer.activation, Sin):  # or a long shift could come round to the same value
            noise *= np.maximum(size, 1)
        # Runtimes approximate these with an absolute error.
        values.append(value + noise if layer.activation.is_approximated else value)
    return network.after_softmax(values[-1])


def _is_near_a_jump(network: Network, values: list[Floats]) -> np.ndarray:
    """For each input, whether rounding could take a step either way. No output can be predicted then."""
    found = np.zeros(len(values[0]), bool)
    for layer in network.layers:
        if isinstance(layer.activation, Curve) and (to_jump := layer.activation.facts.to_jump):
            noise = _ROUNDINGS_ALLOWED * FLOAT32_ROUNDOFF * _size_of_terms(layer, values)
            found |= (to_jump(layer.affine(values)) < noise).any(axis=1)
    return found


def _size_of_terms(layer: Layer, values: list[Floats]) -> Floats:
    size = _size(layer.bias, layer.bias_radius)
    for term in layer.terms:
        sizes = replace(term.map, weight=_size(term.map.weight, term.map.radius))
        size = size + sizes.apply(np.abs(values[term.source]))
    return size


def _size(values: Floats, radius: Floats | None) -> Floats:
    """The magnitudes, or those of numbers that a few roundings would move by `radius`."""
    if radius is None:
        return np.abs(values)
    return np.maximum(np.abs(values), radius / (_ROUNDINGS_IN_A_RADIUS * FLOAT32_ROUNDOFF))


def scatter(shape: tuple[int, ...], seed: int) -> Floats:
    """Irregular numbers in [-1, 1], without the start-up cost of numpy.random."""
    steps = np.arange(1.0, np.prod(shape) + 1).reshape(shape)
    return np.sin((steps + seed) * (steps % 1009 + 0.37))
