"""Whether a claim about two runs holds on a box, by bounds on the difference of each neuron between the runs.

Each activation multiplies that difference by a secant, whose range follows from the neuron's. So the rise is
linear in δ and in each secant. It is bounded forward by intervals and signs, as in Fast-Lip (Weng et al.,
2018), and backward by lines, as in Shi et al. (2022). A margin of exactly zero falls to the signs, or else to
fractions.
"""

from collections.abc import Sequence
from fractions import Fraction
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from preshrunk.checker.exact_rises import ExactRise
from preshrunk.checker.pair_regions import PairRegion
from preshrunk.checker.zonotopes import EVALUATION, TINY, AffineForm, Ends, Weights, Zonotopes
from preshrunk.model.activations import Identity
from preshrunk.model.arrays import Floats, round_up
from preshrunk.model.linear import Dense
from preshrunk.model.network import Layer, Network, Tensor, Term
from preshrunk.problem.pairs import Rise
from preshrunk.problem.slopes import secant_range

_SECANT_SPLITS, _MOST_LINES = 3, 2
"""Trying both ends of a secant pays only where so few lines give anything away.

Cuts are cheaper elsewhere.
"""
_MOST_EXACT_WEIGHTS, _MOST_EXACT_SECANTS = 20_000, 5
_NUMBERS_AT_ONCE = 2**16  # they stay in the cache

Secants = list[Ends | None]
"""For each layer, unless it is linear."""


class RiseBound(NamedTuple):
    """What one backward pass found, for each box."""

    rise: Floats
    rounding: Floats
    """How much of it went to rounding."""
    losses: list[Floats | None]
    """What the line through each neuron gave away."""
    stakes: list[Floats | None]
    """How far each neuron's secant can move the rise."""
    gradient: Floats
    """By δ."""


class Examination(NamedTuple):
    holds: NDArray[np.bool_]
    bound: RiseBound
    forms: list[AffineForm]
    """Of the second run. These two only guide a search."""


class RiseChecker:
    """For one claim about one network, whose outputs are those that the claim's sums speak of."""

    def __init__(self, network: Network, claim: Rise) -> None:
        self.claim, self.region = claim, PairRegion(claim)
        network = _with_sums(network, claim)
        self.zonotopes = Zonotopes(network, self.region.free)
        self._layers, self._matrices = network.layers, self.zonotopes.matrices
        self._signs = [
            [(m.weights + m.radii > 0, m.radii - m.weights > 0) for m in each] for each in self._matrices
        ]
        self._signs = [
            [(up.astype(np.float32), down.astype(np.float32)) for up, down in each] for each in self._signs
        ]
        self._least = round_up(claim.least)
        self._only_signs = _narrows_of(network) if claim.least == 0 and not claim.strict else set()
        self._exact = ExactRise(self._matrices) if _suits_fractions(self._matrices) else None
        widest = max(network.input_size, *(layer.size for layer in network.layers))
        self.boxes_at_once = max(1, _NUMBERS_AT_ONCE // (widest * (2 + len(self.zonotopes.free) // 2)))

    def examine(self, lower: Floats, upper: Floats) -> Examination:
        """On boxes in the region's coordinates."""
        with np.errstate(all="ignore"):
            first, second, steps, is_empty = self.region.runs(lower, upper)
            ours = self.zonotopes.preactivations(*first)
            theirs = ours if second is first else self.zonotopes.preactivations(*second)
            secants = self._secants(ours, theirs)
            holds, bound = self._bounded(secants, steps)
            if second is not first:
                holds |= self._clears(np.nextafter(theirs[-1].lower[:, 0] - ours[-1].upper[:, 0], -np.inf))
            for row, side in enumerate(self.claim.sides, 1):
                holds |= (ours, theirs)[side.run][-1].lower[:, row] > round_up(side.bound)
            holds &= np.isfinite([ours[-1].size, theirs[-1].size]).all(axis=(0, 2))
            is_open = ~holds & np.isfinite(bound.rise + ours[-1].size[:, 0] + theirs[-1].size[:, 0])
            if len(rows := np.flatnonzero(is_open & self._is_near(bound))):
                holds[rows] = self._by_cases(*_take((secants, steps), rows))
        return Examination(holds | is_empty, bound, theirs)

    def _clears(self, rise: Floats) -> NDArray[np.bool_]:
        return rise > self._least if self.claim.strict else rise >= self._least

    def _is_near(self, bound: RiseBound) -> NDArray[np.bool_]:
        """Whether only the lines and rounding may stand in the way."""
        losses = [loss for loss in bound.losses if loss is not None]
        is_worth = sum(np.count_nonzero(loss, axis=1) for loss in losses) <= _MOST_LINES
        return is_worth & (
            bound.rise + sum(loss.sum(axis=1) for loss in losses) + 2 * bound.rounding >= self._least
        )

    def _secants(self, ours: Sequence[AffineForm], theirs: Sequence[AffineForm]) -> Secants:
        found: Secants = []
        for number, (layer, a, b) in enumerate(zip(self._layers, ours, theirs, strict=True)):
            first = a.lower, a.upper
            if isinstance(layer.activation, Identity):
                found.append(None)
                continue
            least, most = secant_range(layer.activation, first, first if a is b else (b.lower, b.upper))
            if number in self._only_signs and layer.activation.slopes[0] >= 0:
                least = most = (~(most <= 0)).astype(float)
            found.append((least, most))
        return found

    def _forward(self, secants: Secants, steps: Ends) -> tuple[list[Ends], list[Floats]]:
        """The range of each preactivation's difference, and its rounding."""
        values, differences, slacks = [steps], [], []
        for layer, matrices, secant in zip(self._layers, self._matrices, secants, strict=True):
            middle = reach = np.zeros((len(steps[0]), len(layer.bias)))
            slack = middle + TINY
            for matrix in matrices:
                low, high = values[matrix.source]
                middle, reach = (
                    middle + (low + high) / 2 @ matrix.weights,
                    reach + (high - low) / 2 @ matrix.magnitudes,
                )
                slack = slack + np.maximum(-low, high) @ matrix.errors
            low, high = middle - reach - slack, middle + reach + slack
            differences.append((low, high))
            slacks.append(slack)
            if secant:
                corners = secant[0] * low, secant[0] * high, secant[1] * low, secant[1] * high
                low, high = reduce(np.minimum, corners), reduce(np.maximum, corners)
                error = EVALUATION * np.maximum(-low, high) + TINY
                low, high = low - error, high + error
            values.append((low, high))
        return differences, slacks

    def _never_falls(self, secants: Secants, differences: list[Ends], steps: Ends) -> NDArray[np.bool_]:
        """Whether the signs rule out a fall. They take no rounding."""
        signs = [(steps[1] > 0, steps[0] < 0)]
        for matrices, ways, secant, (low, high) in zip(
            self._matrices, self._signs, secants, differences, strict=True
        ):
            rises = falls = np.zeros(low.shape, np.float32)
            for matrix, (up, down) in zip(matrices, ways, strict=True):
                may_rise, may_fall = (each.astype(np.float32) for each in signs[matrix.source])
                rises, falls = (
                    rises + may_rise @ up + may_fall @ down,
                    falls + may_rise @ down + may_fall @ up,
                )
            goes_up, goes_down = (rises > 0) & ~(high <= 0), (falls > 0) & ~(low >= 0)
            if secant:
                keeps, turns = ~(secant[1] <= 0), ~(secant[0] >= 0)
                goes_up, goes_down = goes_up & keeps | goes_down & turns, goes_down & keeps | goes_up & turns
            signs.append((goes_up, goes_down))
        return ~signs[-1][1][:, 0]

    def _bounded(self, secants: Secants, steps: Ends) -> tuple[NDArray[np.bool_], RiseBound]:
        """Where the secants show the claim, and the backward bound."""
        differences, slacks = self._forward(secants, steps)
        bound = self._backward(secants, differences, slacks, steps)
        holds = self._clears(bound.rise) | self._clears(differences[-1][0][:, 0])
        if self._clears(np.zeros(1)) and not holds.all():
            holds |= self._never_falls(secants, differences, steps)
        return holds, bound

    def _backward(
        self, secants: Secants, differences: list[Ends], slacks: list[Floats], steps: Ends
    ) -> RiseBound:
        boxes, count = len(steps[0]), len(self._layers)
        factors: dict[int, Floats] = {
            count: np.tile(np.eye(1, self._layers[-1].size), (boxes, 1)),
            0: 0 * steps[0],
        }
        rise, rounding = np.zeros(boxes), np.full(boxes, TINY)
        losses: list[Floats | None] = [None] * count
        stakes = list(losses)
        for number in reversed(range(count)):
            if (factor := factors.pop(number + 1, None)) is None:
                continue
            scale = np.abs(factor)
            if secant := secants[number]:
                # The product is at least `least * d` for d >= 0, and `most * d` below. This is their chord.
                ends, (low, high) = (factor * secant[0], factor * secant[1]), differences[number]
                least, most = np.minimum(*ends), np.maximum(*ends)
                above, below = np.maximum(high, 0), np.maximum(-low, 0)
                share = (most - least) * (below / (above + below + 1e-300))
                factor, scale = least + share, np.maximum(-least, most)
                losses[number], stakes[number] = share * above, (most - least) * (above + below)
                rise -= (share * above).sum(axis=1) * (1 + self.zonotopes.rounding)
            rounding += 2 * (scale * slacks[number]).sum(axis=1)
            for matrix in self._matrices[number]:
                part = factor @ matrix.weights.T
                factors[matrix.source] = factors[matrix.source] + part if matrix.source in factors else part
        rise += np.minimum(factors[0] * steps[0], factors[0] * steps[1]).sum(axis=1)
        return RiseBound(rise - rounding, rounding, losses, stakes, factors[0])

    def _by_cases(self, secants: Any, steps: Ends, splits: int = _SECANT_SPLITS) -> NDArray[np.bool_]:
        """The rise is linear in each secant, so it is least at one end. This tries both ends of the worst."""
        holds, bound = self._bounded(secants, steps)
        is_tie = ~holds & (bound.rise + 2 * bound.rounding >= self._least)
        for row in np.flatnonzero(is_tie) if self._exact else ():
            holds[row] = self._holds_exactly(*_take((secants, steps), row))
        rows = np.flatnonzero(~holds & ~is_tie & self._is_near(bound))
        losses = {number: loss[rows] for number, loss in enumerate(bound.losses) if loss is not None}
        if not (splits and len(rows) and losses):
            return holds
        worst = np.argmax([loss.max(axis=1) for loss in losses.values()], axis=0)
        secants, steps = _take((secants, steps), np.tile(rows, 2))
        for place, (number, loss) in enumerate(losses.items()):
            own = np.flatnonzero(worst == place)
            (least, most), neurons = secants[number], loss[own].argmax(axis=1)
            most[own, neurons], least[own + len(rows), neurons] = least[own, neurons], most[own, neurons]
        holds[rows] = self._by_cases(secants, steps, splits - 1).reshape(2, -1).all(axis=0)
        return holds

    def _holds_exactly(self, secants: Secants, steps: Ends) -> bool:
        assert self._exact
        least = self._exact.least(secants, steps, _MOST_EXACT_SECANTS)
        return least is not None and (
            least > self.claim.least if self.claim.strict else least >= self.claim.least
        )


def _take(arrays: Any, rows: Any) -> Any:
    """Those rows of each array in a tree of them."""
    if arrays is None or isinstance(arrays, np.ndarray):
        return arrays if arrays is None else arrays[rows]
    return type(arrays)(_take(each, rows) for each in arrays)


def _suits_fractions(layers: Sequence[Sequence[Weights]]) -> bool:
    matrices = [matrix for each in layers for matrix in each]
    are_exact = all(matrix.is_exact and isinstance(matrix.weights, np.ndarray) for matrix in matrices)
    return (
        are_exact and sum(int(np.count_nonzero(matrix.weights)) for matrix in matrices) <= _MOST_EXACT_WEIGHTS
    )


def _with_sums(network: Network, claim: Rise) -> Network:
    """The network whose outputs are the claim's sum, and then those of its sides."""
    sums, terms = [claim.sum, *(side.sum for side in claim.sides)], []
    sources = ((0, network.input_size), (len(network.layers), network.output_size))
    for (source, size), rows in zip(sources, zip(*sums, strict=True), strict=True):
        weights, radii = np.zeros((2, len(sums), size))
        for row, coefficients in enumerate(rows):
            for index, c in coefficients:
                weights[row, index], radii[row, index] = float(c), round_up(abs(c - Fraction(float(c))))
        terms += [Term(source, Dense(weights, radii))] * any(rows)
    layers = (*network.layers, Layer(tuple(terms), np.zeros(len(sums))))
    return Network(layers, network.inputs, (Tensor("sums", (len(sums),)),))


def _narrows_of(network: Network) -> set[int]:
    """The last layers, while the first output depends on all else through one neuron. Those only scale it."""
    found, number, neuron = set(), len(network.layers) - 1, 0
    while number >= 0:
        found.add(number)
        row = network.layers[number].readings
        if row.weights[neuron] != 1 or not _keeps_sign(network.layers[number]):
            break
        number, neuron = int(row.source[neuron]) - 1, int(row.entry[neuron])
    return found


def _keeps_sign(layer: Layer) -> bool:
    """Whether each weight has a known sign, so that no path hides in a radius."""
    maps = (term.map for term in layer.terms)
    return all(
        m.radius is None or bool(((m.radius < np.abs(m.weight)) | (m.radius == 0)).all()) for m in maps
    )
