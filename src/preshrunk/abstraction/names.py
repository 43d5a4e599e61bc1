"""The methods and the refinement strategies, by their names on the command line."""

from collections.abc import Mapping
from typing import TypeVar

from preshrunk.abstraction.abstractor import Method
from preshrunk.abstraction.clusters import Bisimulation, DeepAbstract
from preshrunk.abstraction.exact import ExactRemoval
from preshrunk.abstraction.linear import (
    Basis,
    Fitting,
    GreedyAdding,
    GreedyPruning,
    Information,
    LinearCombination,
    LinearProgram,
    Projection,
    Variance,
)
from preshrunk.abstraction.refinement import Difference, Gradient, LookAhead, Strategy
from preshrunk.abstraction.refit import Refit
from preshrunk.model.errors import InputError

Value = TypeVar("Value")

_BASES: dict[str, Basis] = {
    "greedy-pruning": GreedyPruning(),
    "greedy-adding": GreedyAdding(),
    "variance": Variance(),
}
_COEFFICIENTS: dict[str, Fitting] = {"": Projection(), "-lp": LinearProgram()}
_INFORMATION: dict[str, Information] = {"": "semantic", "-syntactic": "syntactic"}

METHODS: Mapping[str, Method | ExactRemoval] = {
    "refit": Refit(),
    **{
        first + second + third: LinearCombination(basis=basis, coefficients=coefficients, information=source)
        for third, source in _INFORMATION.items()
        for second, coefficients in _COEFFICIENTS.items()
        for first, basis in _BASES.items()
    },
    "deepabstract": DeepAbstract(),
    "bisimulation": Bisimulation(),
    "exact": ExactRemoval(),
}
STRATEGIES: Mapping[str, Strategy] = {
    "gradient": Gradient(),
    "difference": Difference(),
    "look-ahead": LookAhead(),
}


def look_up(given: Value | str, table: Mapping[str, Value]) -> Value:
    """The value of that name. A value of one of the table's types stands for itself."""
    if isinstance(given, str):
        if given in table:
            return table[given]
    elif type(given) in map(type, table.values()):
        return given
    raise InputError(f"{given!r} is none of {', '.join(table)}.")


def name_of(method: Method | ExactRemoval) -> str:
    plain = ExactRemoval() if isinstance(method, ExactRemoval) else method
    return next(name for name, value in METHODS.items() if value == plain)
