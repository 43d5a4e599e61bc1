"""Removing neurons without changing the function on a domain."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from preshrunk.abstraction.blocks import Block, Replacement, find_blocks, readers, replace_units
from preshrunk.abstraction.maps import by_unit
from preshrunk.abstraction.plan import inputs_used
from preshrunk.abstraction.stability import Stability, StabilityProver
from preshrunk.data.sampling import uniform
from preshrunk.model.activations import Identity
from preshrunk.model.arrays import Floats, Indices
from preshrunk.model.deadline import Deadline
from preshrunk.model.errors import InputError
from preshrunk.model.network import Layer, Network, Term
from preshrunk.model.progress import Progress, quiet
from preshrunk.model.query import Box

_DEPENDENT = 1e-12
"""A relative remainder that only float64's rounding explains."""
_MOST_CANCELLATION = 30
"""Merged weights that cancel further would lose too many of float32's digits."""


@dataclass(frozen=True, kw_only=True)
class StableNeurons:
    """Counts of hidden neurons, over the whole domain."""

    constant: int
    """Proved always off, or always at a limit of a Clip."""
    linear: int
    """Proved always on, or always on one side of a leaky ReLU."""
    unsettled: int
    """Never seen to change, but not proved within the budget. They stay."""


@dataclass(frozen=True, kw_only=True)
class ExactRemoval:
    """Drop the neurons that the verifier proves always off, and merge those that it proves always on.

    The function on the domain stays the same, but for the rounding of merged weights. It takes no size, and
    pays on small domains. `max_branches` is the verifier's budget for each neuron.
    """

    max_branches: int = 2000

    needs_inputs = False

    def __post_init__(self) -> None:
        if self.max_branches < 1:
            raise InputError(f"max_branches must be at least 1, not {self.max_branches}.")

    def apply(
        self,
        network: Network,
        domain: Sequence[Box],
        *,
        timeout: float | None = None,
        seed: int = 0,
        progress: Progress = quiet,
    ) -> tuple[Network, StableNeurons]:
        samples = uniform(domain)(np.random.default_rng(seed), inputs_used(network))
        prover = StabilityProver(network, domain, samples, self.max_branches, Deadline(timeout), progress)
        small, blocks = find_blocks(network)
        found = [(block, stability) for block in blocks if (stability := prover.examine(block))]
        remaining = []
        for block, stability in found:
            small, always_on = _simplify(small, block, stability, samples[:1])
            remaining.append((replace(block, units=len(always_on)), always_on))
        for block, always_on in reversed(remaining):
            small = _merge_by_readers(small, block, always_on)
        return small, StableNeurons(
            constant=sum(block.cost * int(s.constant.sum()) for block, s in found),
            linear=sum(block.cost * int((s.linear & ~s.constant).sum()) for block, s in found),
            unsettled=sum(block.cost * s.unsettled for block, s in found),
        )


def _simplify(network: Network, block: Block, found: Stability, point: Floats) -> tuple[Network, np.ndarray]:
    """Removes the units that are affine in the others, and says which of the rest are always on."""
    head, values = network.layers[block.layers[0]], network.values(point)
    if block.is_neurons and found.linear.all():
        linear_layer = _mix_rows(head, np.diag(found.slope))
        missing = (values[block.value] - linear_layer.affine(values))[0]
        linear_layer = Layer(linear_layer.terms, linear_layer.bias + missing, Identity())
        return _with_layer(network, block, linear_layer), np.zeros(block.units, bool)
    keep, coefficients = ~found.linear, np.eye(block.units) * ~found.constant
    if len(linear := np.flatnonzero(found.linear & ~found.constant)):
        rows = np.hstack([t.map.weight[linear].reshape(len(linear), -1) for t in head.terms])
        basis, mixes = _independent(rows * found.slope[linear, None])
        coefficients[np.ix_(linear, linear[basis])] = mixes
        keep[linear[basis]] = True
    keep[0] |= not keep.any()
    replacement = Replacement.of(np.flatnonzero(keep), coefficients[:, keep])
    # What the kept units leave over is the same on the whole domain, so one point gives it.
    value = values[block.value]
    offset = value - replacement.restore(value.reshape(block.units, -1)[keep].reshape(1, -1))
    return replace_units(network, [block], [replace(replacement, offset=offset[0])]), found.always_on[keep]


def _independent(rows: Floats) -> tuple[Indices, Floats]:
    """A basis among the rows, and each row as a mix of it."""
    from scipy.linalg import qr

    lengths = np.linalg.norm(rows, axis=1)
    lengths[lengths == 0] = 1
    triangle, order = qr(rows.T / lengths, mode="r", pivoting=True)
    rank = int((np.abs(triangle.diagonal()) > _DEPENDENT).sum())
    mixes = np.linalg.solve(triangle[:rank, :rank], triangle[:rank]).T[np.argsort(order)]
    return order[:rank], mixes * lengths[:, None] / lengths[order[:rank]]


def _merge_by_readers(network: Network, block: Block, always_on: np.ndarray) -> Network:
    """Add a neuron to others if its outgoing weights are a mix of theirs with no negative share.

    Such a sum of neurons that are always on is itself always on.
    """
    from scipy.optimize import nnls

    terms = [t for i in readers(network.layers, block.value) for t in network.layers[i].terms]
    outgoing = [t.map.weight for t in terms if t.source == block.value]
    if always_on.sum() < 2 or not outgoing:
        return network
    columns = np.vstack([by_unit(weight, block.units) for weight in outgoing])
    mixing, keep = np.eye(block.units), np.ones(block.units, bool)
    for unit in np.flatnonzero(always_on):
        others = np.flatnonzero(always_on & keep & (np.arange(block.units) != unit))
        if not len(others):
            break
        shares, _ = nnls(columns[:, others], columns[:, unit])
        remainder = np.linalg.norm(columns[:, others] @ shares - columns[:, unit])
        sizes = np.linalg.norm(columns[:, others], axis=0) @ shares, np.linalg.norm(columns[:, unit])
        if remainder <= _DEPENDENT * sizes[1] and sizes[0] <= _MOST_CANCELLATION * sizes[1]:
            mixing[others] += shares[:, None] * mixing[unit]
            keep[unit] = False
    merged = _with_layer(network, block, _mix_rows(network.layers[block.layers[0]], mixing))
    return replace_units(merged, [block], [Replacement(np.flatnonzero(keep), np.eye(block.units)[:, keep])])


def _mix_rows(layer: Layer, mixing: Floats) -> Layer:
    terms = tuple(
        Term(t.source, replace(t.map, weight=np.tensordot(mixing, t.map.weight, 1))) for t in layer.terms
    )
    return Layer(terms, mixing @ layer.bias, layer.activation)


def _with_layer(network: Network, block: Block, head: Layer) -> Network:
    layers = list(network.layers)
    layers[block.layers[0]] = head
    return replace(network, layers=tuple(layers))
