"""Load this package's kernels ahead of any clock."""

from fractions import Fraction
from functools import cache

import numpy as np

from preshrunk.model.activations import Relu
from preshrunk.model.certificate import ENTRY, LEAF
from preshrunk.model.network import Network
from preshrunk.model.query import And, output_bound
from preshrunk.problem.levels.building import LevelBuilder
from preshrunk.verifier.layerwise.alpha_beta import Lagrangian, Multipliers
from preshrunk.verifier.layerwise.ascent import first_multipliers
from preshrunk.verifier.layerwise.attack import attack
from preshrunk.verifier.layerwise.crew import Crew
from preshrunk.verifier.layerwise.propagation import Thoroughness, propagate
from preshrunk.verifier.recording.journal import new_journal


@cache
def call_level_kernels() -> None:
    network = Network.dense([[[1.0]]] * 2, [[0.0]] * 2, Relu(0.5))  # a leak has sparse rows
    graph = LevelBuilder.of(network).with_conditions([And((output_bound(0, Fraction(-1, 4), upper=True),))])
    crew, upper = Crew(np.zeros(1, np.bool_)), np.ones(graph.size)
    attack(graph, (np.zeros(1), upper[:1]), np.arange(1), 1, graph.is_needed, np.random.default_rng(0), crew)
    lagrangian = Lagrangian(
        propagate(graph, -upper, upper, np.ones(1, np.bool_), Thoroughness(1, 1), crew).bounds
    )
    lanes = Multipliers(np.arange(1), *(each[:, None] for each in first_multipliers(lagrangian, 0)))
    lagrangian.follow(lagrangian.bound(lanes.of(np.arange(1), np.float32), crew), crew)
    lagrangian.bound(lanes.of(np.arange(1), np.float64), crew)
    journal = new_journal(True)
    journal.add_with(start := journal.start(), LEAF, 0, np.zeros(0, ENTRY))
    journal.proof([start])
