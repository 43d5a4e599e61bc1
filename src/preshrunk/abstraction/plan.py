"""What every method is given, and what it gives back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from preshrunk.abstraction.blocks import Bases, Block, Replacement, find_blocks
from preshrunk.abstraction.maps import by_unit, mix_inputs
from preshrunk.abstraction.trace import Trace
from preshrunk.data.splitting import row_kinds
from preshrunk.model.arrays import Floats, Indices
from preshrunk.model.decision import Decision
from preshrunk.model.errors import InputError
from preshrunk.model.network import Network

_FEWEST_INPUTS, _MOST_INPUTS = 64, 8192
_MOST_VALUES = 2**24  # 128 MB of activations
# Few counterexamples are repeated, or they would count for nothing among the inputs.
_ROWS_PER_STRESS, _MOST_REPEATS = 256, 16


def inputs_used(network: Network) -> int:
    """How many inputs a method fits at most: as many as keep all of the network's values in memory."""
    size = network.input_size + sum(len(layer.bias) for layer in network.layers)
    return min(max(_MOST_VALUES // size, _FEWEST_INPUTS), _MOST_INPUTS)


@dataclass(frozen=True, eq=False)
class Subject:
    """A network to be abstracted, and what is known of its use."""

    network: Network
    blocks: tuple[Block, ...]
    inputs: Floats
    decision: Decision | None
    seed: int
    stressed: Floats
    """Counterexamples, each as often as it should count."""

    @staticmethod
    def of(network: Network, inputs: Floats | None, decision: Decision | None, seed: int) -> "Subject":
        rows = np.asarray([] if inputs is None else inputs, np.float64).reshape(-1, network.input_size)
        if len(rows) > (count := inputs_used(network)):
            rows = np.random.default_rng(seed).choice(rows, count, replace=False)
        return Subject(
            *find_blocks(network), rows, decision if decision and decision.is_plain else None, seed, rows[:0]
        )

    def stressing(self, points: Floats) -> "Subject":
        """The subject with these counterexamples added. The oldest make room."""
        repeats = np.clip(_ROWS_PER_STRESS // len(points), 1, _MOST_REPEATS)
        rows = np.concatenate([points.repeat(repeats, axis=0), self.stressed])
        return replace(self, stressed=rows[: inputs_used(self.network) // 4])

    @property
    def fewest_neurons(self) -> int:
        """What is left when each block keeps one unit."""
        return self.network.hidden_neurons - sum((block.units - 1) * block.cost for block in self.blocks)

    def required_inputs(self) -> Floats:
        if not len(self.inputs):
            raise InputError(
                "abstraction needs inputs, to see what the neurons do. Give --inputs or --domain."
            )
        return self.inputs

    @cached_property
    def activations(self) -> list[Floats]:
        """Semantic information: for each block, a column of activations for each unit."""
        values = Trace.of(self.network, self.required_inputs()).values
        return [by_unit(values[block.value], block.units) for block in self.blocks]

    @cached_property
    def parameters(self) -> list[Floats]:
        """Syntactic information: for each block, a column of incoming weights and bias for each unit.

        The weights from units that are copies of each other are summed, so copies of copies look alike.
        """
        columns, copies = [], dict[int, Floats]()
        for block in self.blocks:
            head = self.network.layers[block.layers[0]]
            linears = [
                mix_inputs(t.map, copies[t.source]) if t.source in copies else t.map for t in head.terms
            ]
            weights = [linear.weight.reshape(block.units, -1) for linear in linears]
            rows = np.column_stack([*weights, head.bias.reshape(block.units, -1).mean(axis=1)])
            if (kinds := row_kinds(rows.astype(np.float32))).max() < block.units - 1:
                copies[block.value] = np.eye(kinds.max() + 1)[kinds]
            columns.append(rows.T)
        return columns

    def share(self, neurons: int, prices: Sequence[Floats]) -> list[int]:
        """How many units each block keeps, within `neurons` in all.

        `prices` has for each block the price of its first removal, its second, and so on. The cheapest next
        removal comes first, and a block's last unit stays.
        """
        removals = [
            (price, -index)
            for index, block in enumerate(self.blocks)
            for price in np.maximum.accumulate(prices[index][: block.units - 1]).tolist()
        ]
        counts, spare = [1] * len(self.blocks), neurons - self.fewest_neurons
        for _, place in sorted(removals, reverse=True):
            if self.blocks[-place].cost <= spare:
                counts[-place] += 1
                spare -= self.blocks[-place].cost
        return counts

    def choose(self, neurons: int, rankings: Sequence[tuple[Indices, Floats]]) -> Bases:
        """The bases, from each block's order of removal and its prices."""
        counts = self.share(neurons, [prices for _, prices in rankings])
        return tuple(np.sort(order[-count:]) for (order, _), count in zip(rankings, counts, strict=True))


def even_prices(units: int) -> Floats:
    """Prices at which every block loses the same share."""
    return (np.arange(units) + 0.5) / units


@dataclass(frozen=True)
class Plan:
    """A method, prepared for one subject."""

    choose: Callable[[int], Bases]
    """The units to keep, for a number of hidden neurons."""
    replace: Callable[[int, Indices], Replacement]
    """How the kept units of a block, given by its index, stand for all of its units."""
    refit: Callable[[Network, Sequence[Replacement]], Network] | None = None
    """What the method does to the network after replacing, if anything."""
