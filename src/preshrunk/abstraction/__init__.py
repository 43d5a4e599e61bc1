"""Removing neurons from a network, with no training."""

from preshrunk.abstraction.abstractor import Abstraction, Abstractor, Method, abstract_network
from preshrunk.abstraction.clusters import Bisimulation, DeepAbstract
from preshrunk.abstraction.exact import ExactRemoval
from preshrunk.abstraction.linear import (
    GreedyAdding,
    GreedyPruning,
    LinearCombination,
    LinearProgram,
    Projection,
    Variance,
)
from preshrunk.abstraction.refinement import Difference, Gradient, LookAhead
from preshrunk.abstraction.refit import Refit

__all__ = [
    "Abstraction",
    "Abstractor",
    "Bisimulation",
    "DeepAbstract",
    "Difference",
    "ExactRemoval",
    "Gradient",
    "GreedyAdding",
    "GreedyPruning",
    "LinearCombination",
    "LinearProgram",
    "LookAhead",
    "Method",
    "Projection",
    "Refit",
    "Variance",
    "abstract_network",
]
