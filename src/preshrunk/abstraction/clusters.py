"""Methods that group similar units, and let one unit stand for each group."""

from dataclasses import dataclass

import numpy as np

from preshrunk.abstraction.blocks import Bases, Replacement
from preshrunk.abstraction.plan import Plan, Subject, even_prices
from preshrunk.model.arrays import Floats, Indices

_MOST_ROUNDS = 50


@dataclass(frozen=True, kw_only=True)
class DeepAbstract:
    """k-means on the activations (Ashok, Hashemi, Křetínský and Mohr). Every layer keeps the same share."""

    needs_inputs = True

    def plan(self, subject: Subject) -> Plan:
        distances = [_squared_distances(columns) for columns in subject.activations]

        def choose(neurons: int) -> Bases:
            counts = subject.share(neurons, [even_prices(block.units) for block in subject.blocks])
            random = np.random.default_rng(subject.seed)
            return tuple(
                _representatives(apart, _k_means(apart, count, random))
                for apart, count in zip(distances, counts, strict=True)
            )

        return Plan(choose, lambda index, kept: _by_nearest(distances[index], kept))


@dataclass(frozen=True, kw_only=True)
class Bisimulation:
    """Merge units whose incoming weights and biases differ by at most δ (Prabhakar). Needs no inputs.

    δ is the same for all layers, and as small as the size allows.
    """

    needs_inputs = False

    def plan(self, subject: Subject) -> Plan:
        from scipy.cluster.hierarchy import linkage
        from scipy.spatial.distance import pdist, squareform

        pairs = [pdist(np.ascontiguousarray(columns.T), "chebyshev") for columns in subject.parameters]
        trees = [linkage(apart, "complete") if len(apart) else np.empty((0, 4)) for apart in pairs]
        distances = [squareform(apart) for apart in pairs]

        def choose(neurons: int) -> Bases:
            counts = subject.share(neurons, [tree[:, 2] for tree in trees])
            return tuple(
                _representatives(apart, _cut(tree, count))
                for apart, tree, count in zip(distances, trees, counts, strict=True)
            )

        return Plan(choose, lambda index, kept: _by_nearest(distances[index], kept))


def _squared_distances(columns: Floats) -> Floats:
    products = columns.T @ columns
    return np.maximum(products.diagonal()[:, None] + products.diagonal() - 2 * products, 0)


def _k_means(squares: Floats, count: int, random: np.random.Generator) -> Indices:
    """Each unit's cluster, by k-means++ on squared distances alone. No cluster is ever empty."""
    seeds = [int(random.integers(len(squares)))]
    gaps = squares[seeds[0]]
    for _ in range(count - 1):
        chance = gaps + np.finfo(float).tiny
        chance[seeds] = 0
        seeds.append(int(random.choice(len(chance), p=chance / chance.sum())))
        gaps = np.minimum(gaps, squares[seeds[-1]])
    labels = squares[:, seeds].argmin(axis=1)
    labels[seeds] = np.arange(count)
    for _ in range(_MOST_ROUNDS):
        members = np.eye(count)[labels] / np.bincount(labels)
        to_members = squares @ members
        moved = (to_members - (members * to_members).sum(axis=0) / 2).argmin(axis=1)
        if np.array_equal(moved, labels) or len(np.unique(moved)) < count:
            break
        labels = moved
    return labels


def _cut(tree: Floats, count: int) -> Indices:
    """Each unit's cluster, after the merges that leave `count` clusters."""
    units = len(tree) + 1
    labels = np.arange(units)
    for step, (first, second) in enumerate(tree[: units - count, :2]):
        labels[(labels == first) | (labels == second)] = units + step
    return labels


def _representatives(distances: Floats, labels: Indices) -> Indices:
    """Of each cluster, the unit nearest to the others."""
    clusters = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    return np.sort([units[distances[np.ix_(units, units)].sum(axis=1).argmin()] for units in clusters])


def _by_nearest(distances: Floats, kept: Indices) -> Replacement:
    return Replacement.of(kept, np.eye(len(kept))[distances[:, kept].argmin(axis=1)])
