"""The default method."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from preshrunk.abstraction import greedy, maps
from preshrunk.abstraction.blocks import Replacement
from preshrunk.abstraction.plan import Plan, Subject, inputs_used
from preshrunk.abstraction.regression import Link, regress
from preshrunk.abstraction.trace import Trace, cast, steepness
from preshrunk.model.activations import Activation, Clip, Identity, MaxPool, Relu
from preshrunk.model.arrays import Floats, Indices
from preshrunk.model.linear import Convolution, Dense
from preshrunk.model.network import Layer, Network, Term

_ENOUGH_INPUTS = 2048
_MOST_FEATURES = 2**23
_RIDGE = 1e-4
_DAMPING = 0.1
_SHARPNESS = 5
_VALUE_WEIGHT = 0.02


@dataclass(frozen=True, kw_only=True)
class Refit:
    """The most faithful method. Pick it unless the kept neurons must stay as they are.

    It prunes the units that move the outputs least, under one budget for all layers. Then, layer by layer,
    least squares refits the kept units on the small network's own activations, so that they also carry what
    they can of the removed ones.
    """

    needs_inputs = True

    def plan(self, subject: Subject) -> Plan:
        fit = _Fit(subject)
        rankings = []
        for block, products, weighting in zip(subject.blocks, fit.products, fit.weightings, strict=True):
            order, errors = greedy.prune(products, weighting)
            rankings.append((order, errors / block.cost))
        return Plan(lambda neurons: subject.choose(neurons, rankings), fit.project, fit.refit)


class _Fit:
    """The original's statistics on the inputs. They are estimates, so float32 is precise enough."""

    def __init__(self, subject: Subject) -> None:
        random = np.random.default_rng(subject.seed)
        self.subject = subject
        count = min(_ENOUGH_INPUTS, inputs_used(subject.network))
        self.trace = Trace.of(subject.network, _with_crossings(subject.required_inputs(), count, random))
        self.margin = self._typical_margin()
        gradients = self.trace.gradients(self._probe(random))
        self.means, self.products, self.weightings = [], [], []
        for block in subject.blocks:
            rows = maps.by_unit(self.trace.values[block.value], block.units)
            effects = maps.by_unit(gradients[block.value], block.units)
            self.means.append(rows.mean(axis=0, dtype=np.float64).astype(np.float32))
            self.products.append(greedy.gram(rows - self.means[-1], _RIDGE))
            self.weightings.append(greedy.gram(effects, _RIDGE) * len(effects))

    def project(self, index: int, kept: Indices) -> Replacement:
        products, mean, block = self.products[index], self.means[index], self.subject.blocks[index]
        coefficients = np.linalg.solve(products[np.ix_(kept, kept)], products[kept]).T
        positions = self.trace.values[block.value].shape[1] // block.units
        return Replacement.of(kept, coefficients, np.repeat(mean - coefficients @ mean[kept], positions))

    def refit(self, small: Network, replacements: Sequence[Replacement]) -> Network:
        heads = {block.layers[0]: index for index, block in enumerate(self.subject.blocks)}
        followers = {layer for block in self.subject.blocks for layer in block.layers[1:]}
        layers, values, changed = [], self.trace.values[:1], set()
        for place, layer in enumerate(small.layers):
            original, target = self.subject.network.layers[place], self.trace.arguments[place]
            reads_changes = any(term.source in changed for term in layer.terms)
            shrank = len(layer.bias) < len(original.bias)
            if place not in followers and (units := _free_units(layer)) and (reads_changes or shrank):
                bias, link = original.bias, self._link(layer, place == len(small.layers) - 1)
                if shrank:
                    replacement = replacements[heads[place]]
                    bias = bias[maps.entries(replacement.kept, len(replacement.coefficients), len(bias))]
                    target = self._target(heads[place], replacement)
                # The original's bias is the same across a channel, as a convolution's should be.
                layer, target = replace(layer, bias=bias), maps.by_unit(target, units)
                if reads_changes:
                    layer = _refit_on_sources(layer, values, target, link)
                else:
                    layer = _refit_on_own_rows(
                        layer, original, self.trace.arguments[place], replacement, target, link
                    )
            if reads_changes or shrank:
                changed.add(place + 1)
            layers.append(layer)
            single = cast(layer, np.dtype(np.float32))
            values.append(single.activation.apply(single.affine(values)))
        return replace(small, layers=tuple(layers))

    def _target(self, index: int, replacement: Replacement) -> Floats:
        """The kept units' arguments, moved so that they make up for what their replacement misses."""
        block, kept, coefficients = self.subject.blocks[index], replacement.kept, replacement.coefficients
        head = block.layers[0]
        target = maps.by_unit(self.trace.arguments[head], block.units)[:, kept]
        activation = self.trace.layers[head].activation
        if len(block.layers) == 1 and _is_rising(activation):
            weighed = self.weightings[index] @ coefficients
            curvature = coefficients.T @ weighed
            curvature[np.diag_indices_from(curvature)] *= 1 + _DAMPING
            move = weighed @ np.linalg.inv(curvature) / steepness(activation)
            move[kept] -= coefficients.T @ move
            rows = maps.by_unit(self.trace.values[block.value], block.units)
            target = target + (rows - self.means[index]) @ move.astype(np.float32)
        return maps.flattened(target, len(self.trace.values[0]))

    def _link(self, layer: Layer, is_last: bool) -> Link | None:
        activation = cast(layer, np.dtype(np.float32)).activation
        if is_last and self.subject.decision and self.margin and isinstance(activation, Identity):
            scale = self.subject.decision.sign * self.margin / _SHARPNESS
            # Close calls count most. The linear part keeps the outputs' values.
            return lambda rows: 2 * scale * _softmax(rows / scale) + _VALUE_WEIGHT * rows
        by_position = isinstance(activation, Clip) and _free_units(layer) != len(layer.bias)
        if not _is_rising(activation) or by_position:
            return None
        slope = steepness(activation)
        return activation.apply if slope == 1 else lambda rows: activation.apply(rows) / slope

    def _typical_margin(self) -> float:
        """The median lead of the winning output, or 0 where outputs are values."""
        if self.subject.decision is None:
            return 0.0
        scores = np.sort(self.subject.decision.sign * self.trace.values[-1], axis=1)
        return float(np.median(scores[:, -1] - scores[:, -2]))

    def _probe(self, random: np.random.Generator) -> Floats:
        """A random direction in the outputs for each input. For decisions it sets close rivals apart."""
        logits = self.trace.values[-1]
        signs = random.choice(np.array([-1, 1], np.float32), logits.shape)
        if not (self.subject.decision and self.margin):
            return signs
        chances = _softmax(logits * (self.subject.decision.sign / self.margin))
        signs *= np.sqrt(chances)
        return signs - chances * signs.sum(axis=1, keepdims=True)


def _with_crossings(inputs: Floats, count: int, random: np.random.Generator) -> Floats:
    """The inputs, and up to `count` more rows that take up to half of their entries from another input."""
    inputs, missing = inputs.astype(np.float32), max(count - len(inputs), 0)
    first, second = (
        inputs[np.arange(missing) % len(inputs)],
        inputs[random.integers(len(inputs), size=missing)],
    )
    swapped = random.random(first.shape, np.float32) < random.random((missing, 1), np.float32) / 2
    return np.concatenate([inputs, np.where(swapped, second, first)])


def _softmax(rows: Floats) -> Floats:
    powers = np.exp(rows - rows.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


def _is_rising(activation: Activation) -> bool:
    return (
        activation.leak >= 0
        if isinstance(activation, Relu)
        else not isinstance(activation, Identity | MaxPool)
    )


def _free_units(layer: Layer) -> int:
    """The units of a layer in which each has weights of its own for all that it reads, and else 0."""
    linears = [term.map for term in layer.terms]
    is_free = all(isinstance(m, Dense) or (isinstance(m, Convolution) and m.groups == 1) for m in linears)
    counts = {len(linear.weight) for linear in linears}
    return counts.pop() if is_free and len(counts) == 1 else 0


def _refit_on_sources(layer: Layer, values: Sequence[Floats], target: Floats, link: Link | None) -> Layer:
    units = target.shape[1]
    positions, widths = len(layer.bias) // units, [term.map.weight[0].size for term in layer.terms]
    batch = max(_MOST_FEATURES // (positions * sum(widths)), 1)
    values = [value[:batch] for value in values]
    features = np.hstack([maps.patches(term.map, values[term.source]) for term in layer.terms])
    start = maps.by_unit(cast(layer, features.dtype).affine(values), units)
    weights, intercepts = regress(features, start, target[: len(start)], link)
    changes = [part.T for part in np.split(weights, np.cumsum(widths)[:-1])]
    return _changed(layer, changes, np.repeat(intercepts, positions))


def _refit_on_own_rows(
    layer: Layer,
    original: Layer,
    arguments: Floats,
    replacement: Replacement,
    target: Floats,
    link: Link | None,
) -> Layer:
    """Mix the original's rows. They are far fewer than a first layer's inputs, and hold all that it saw."""
    units = len(replacement.coefficients)
    features = maps.by_unit(arguments, units)
    weights, intercepts = regress(features, features[:, replacement.kept], target, link)
    changes = [weights.T @ term.map.weight.reshape(units, -1) for term in original.terms]
    return _changed(layer, changes, weights.T @ original.bias.reshape(units, -1) + intercepts[:, None])


def _changed(layer: Layer, weight_changes: Sequence[Floats], bias_change: Floats) -> Layer:
    terms = tuple(
        Term(term.source, replace(term.map, weight=term.map.weight + change.reshape(term.map.weight.shape)))
        for term, change in zip(layer.terms, weight_changes, strict=True)
    )
    return Layer(terms, layer.bias + bias_change.ravel(), layer.activation)
