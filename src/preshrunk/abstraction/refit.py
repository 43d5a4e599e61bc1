"""The default method."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from preshrunk.abstraction import greedy, maps
from preshrunk.abstraction.blocks import Replacement
from preshrunk.abstraction.plan import Plan, Subject, inputs_used
from preshrunk.abstraction.regression import RIDGE, Link, centred, fit_on_rows, fit_on_sources, free_units
from preshrunk.abstraction.trace import Trace, cast
from preshrunk.data.scales import own_scale
from preshrunk.data.variations import variations
from preshrunk.model.activations import Clip, Identity
from preshrunk.model.arrays import Floats, Indices
from preshrunk.model.network import Layer, Network

_ENOUGH_INPUTS = 2048  # fewer are filled up with variations
_DAMPING = 0.1  # of the Newton step that moves the kept units' targets
_SHARPNESS = 5  # of the Softmax through which outputs are fitted, against the typical margin
_VALUE_WEIGHT = 0.02  # of the outputs' values beside that Softmax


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
            order, errors = greedy.rank(products, weighting)
            rankings.append((order, errors / block.cost))
        return Plan(lambda neurons: subject.choose(neurons, rankings), fit.project, fit.refit)


class _Fit:
    """The original's statistics on the inputs. They are estimates, so float32 is precise enough."""

    def __init__(self, subject: Subject) -> None:
        random = np.random.default_rng(subject.seed)
        self.subject = subject
        given, count = subject.required_inputs(), min(_ENOUGH_INPUTS, inputs_used(subject.network))
        inputs = [subject.stressed, given, variations(given)(random, max(count - len(given), 0))]
        self.trace = Trace.of(subject.network, np.concatenate(inputs, dtype=np.float32))
        self.margin = self._typical_margin()
        gradients = self.trace.gradients(self._probe(random))
        self.means, self.products, self.weightings = [], [], []
        for block in subject.blocks:
            rows, mean = centred(maps.by_unit(self.trace.values[block.value], block.units))
            effects = maps.by_unit(gradients[block.value], block.units)
            self.means.append(mean)
            self.products.append(greedy.Gram(rows, RIDGE))
            self.weightings.append(greedy.Gram(effects, RIDGE, len(effects)))

    def project(self, index: int, kept: Indices) -> Replacement:
        products, mean, block = self.products[index], self.means[index], self.subject.blocks[index]
        coefficients = products.projection(kept)
        positions = self.trace.values[block.value].shape[1] // block.units
        return Replacement.of(kept, coefficients, np.repeat(mean - coefficients @ mean[kept], positions))

    def refit(self, small: Network, replacements: Sequence[Replacement]) -> Network:
        """Each layer that lost units, or that reads a changed one, is fitted again in turn."""
        blocks = self.subject.blocks
        heads = {
            block.layers[0]: (index, replacement)
            for index, (block, replacement) in enumerate(zip(blocks, replacements, strict=True))
            if len(replacement.kept) < block.units
        }
        followers = {place for block in blocks for place in block.layers[1:]}
        followers.update(range(small.output_layer + 1, len(small.layers)))
        layers, values, changed = list(small.layers), self.trace.values[:1], set[int]()
        for place, layer in enumerate(small.layers):
            reads_changes = any(term.source in changed for term in layer.terms)
            if not reads_changes and place not in heads:
                values.append(self.trace.values[place + 1])
                continue
            if place not in followers and free_units(layer):
                layers[place] = self._fitted(
                    place, layer, heads.get(place), values if reads_changes else None
                )
            changed.add(place + 1)
            single = cast(layers[place], np.dtype(np.float32))
            values.append(single.activation.apply(single.affine(values)))
        return replace(small, layers=tuple(layers))

    def _fitted(
        self, place: int, layer: Layer, shrunk: tuple[int, Replacement] | None, values: list[Floats] | None
    ) -> Layer:
        """`shrunk` is its block if it lost units. `values` are the earlier ones, if what it reads changed."""
        original, preactivations = self.subject.network.layers[place], self.trace.preactivations[place]
        units = free_units(layer)
        kept = shrunk[1].kept if shrunk else np.arange(units)
        target = self._target(*shrunk) if shrunk else maps.by_unit(preactivations, units)
        # Unlike the replaced bias, the original's is the same across a channel with padding.
        layer = replace(layer, bias=original.bias.reshape(-1, len(layer.bias) // units)[kept].ravel())
        link = self._link(layer, is_last=place == len(self.trace.layers) - 1)
        if values or free_units(original) > greedy.MOST_UNITS:
            return fit_on_sources(layer, values or self.trace.values, target, link)
        return fit_on_rows(layer, original, preactivations, kept, target, link)

    def _target(self, index: int, replacement: Replacement) -> Floats:
        """The kept units' preactivations, moved so that they make up for what their replacement misses."""
        block, kept = self.subject.blocks[index], replacement.kept
        head, coefficients = block.layers[0], replacement.coefficients.astype(np.float32)
        target = maps.by_unit(self.trace.preactivations[head], block.units).take(kept, axis=1)
        activation = self.trace.layers[head].activation
        if len(block.layers) == 1 and activation.is_rising and len(kept) <= greedy.MOST_UNITS:
            weighed = self.weightings[index].weighed(coefficients)
            curvature = (coefficients.T @ weighed).astype(np.float64)
            curvature[np.diag_indices_from(curvature)] *= 1 + _DAMPING
            move = weighed @ (greedy.inverse(curvature) / activation.steepness).astype(np.float32)
            move[kept] -= coefficients.T @ move
            rows = maps.by_unit(self.trace.values[block.value], block.units)
            target = target + (rows - self.means[index]) @ move
        return target

    def _link(self, layer: Layer, is_last: bool) -> Link | None:
        activation = cast(layer, np.dtype(np.float32)).activation
        if is_last and self.subject.decision and self.margin and isinstance(activation, Identity):
            scale = self.subject.decision.sign * self.margin / _SHARPNESS
            # Close calls count most. The linear part keeps the outputs' values.
            return lambda rows: 2 * scale * _softmax(rows / scale) + _VALUE_WEIGHT * rows
        by_position = isinstance(activation, Clip) and free_units(layer) != len(layer.bias)
        if not activation.is_rising or by_position:
            return None
        slope = activation.steepness
        return activation.apply if slope == 1 else lambda rows: activation.apply(rows) / slope

    def _typical_margin(self) -> float:
        """The median lead of the winning output, or 0 where outputs are values."""
        if self.subject.decision is None:
            return 0.0
        scores = np.sort(self.subject.decision.sign * self.trace.values[-1], axis=1)
        return float(np.median(scores[:, -1] - scores[:, -2]))

    def _probe(self, random: np.random.Generator) -> Floats:
        """A random direction in the outputs for each input: in their own units, or between close rivals."""
        logits = self.trace.values[-1]
        signs = random.choice(np.array([-1, 1], np.float32), logits.shape)
        if not (self.subject.decision and self.margin):
            return signs / own_scale(logits).astype(np.float32)
        chances = _softmax(logits * (self.subject.decision.sign / self.margin))
        signs *= np.sqrt(chances)
        return signs - chances * signs.sum(axis=1, keepdims=True)


def _softmax(rows: Floats) -> Floats:
    powers = np.exp(rows - rows.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)
