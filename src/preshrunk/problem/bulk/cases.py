"""One case of a problem in bulk, and the small problem that a selection makes of it."""

from collections.abc import Sequence
from fractions import Fraction
from functools import cached_property

import numpy as np

from preshrunk.model.arrays import Indices
from preshrunk.model.bulk import BulkLayer, Selection
from preshrunk.model.network import Layer, Network, Tensor
from preshrunk.model.query import (
    And,
    Box,
    Case,
    Constraint,
    Formula,
    Or,
    Query,
    constraints_of,
    output_bound,
    rewritten,
)
from preshrunk.problem.bulk.cone import Cone, cone_of
from preshrunk.problem.bulk.enclosure import can_enclose, enclosing_layers
from preshrunk.problem.bulk.zonotope import ConeZonotope

NOWHERE_UNSAFE = Or(())


class BulkCase:
    """A case that has a constraint. Its *conditions* are its distinct constraints, from left to right."""

    def __init__(self, layers: Sequence[BulkLayer], query: Query, case: Case) -> None:
        self.case, self._layers, self._sizes = case, layers, (query.input_size, query.output_size)
        self._constraints = list(dict.fromkeys(constraints_of(case.unsafe)))
        self.conditions = np.arange(len(self._constraints))
        self.cone = cone_of(layers, self._sizes, self._constraints)

    @cached_property
    def zonotope(self) -> ConeZonotope | None:
        """None if the cone is too large for one, or cannot be bounded."""
        try:
            return ConeZonotope(self.cone, *self.case.box.outer)
        except OverflowError:
            return None

    def cone_of(self, conditions: Indices) -> Cone:
        if len(conditions) == len(self.conditions):
            return self.cone
        return cone_of(self._layers, self._sizes, [self._constraints[n] for n in conditions.tolist()])

    def unsafe(self, conditions: Indices) -> Formula:
        """The formula with these conditions as outputs 0, 1 and so on, and with all others false."""
        kept = {self._constraints[number]: place for place, number in enumerate(conditions.tolist())}

        def as_output(each: Constraint) -> Formula:
            return output_bound(kept[each], Fraction(0), upper=True) if each in kept else NOWHERE_UNSAFE

        return _without_false(rewritten(self.case.unsafe, as_output))

    def may_keep(self, selection: Selection) -> bool:
        """Whether it is in order, and leaves out only conditions that cannot hold."""
        if not all((np.diff(names) > 0).all() for names in selection):
            return False
        left_out = np.setdiff1d(self.conditions, selection.conditions)
        if len(left_out) + len(selection.conditions) != len(self.conditions):
            return False
        return not len(left_out) or bool(
            self.zonotope and (self.zonotope.conditions.lower[left_out] > 0).all()
        )

    def reduced(self, selection: Selection) -> tuple[Network, Query] | None:
        """A query that is met if the case is, given that it `may_keep` the selection. None if there is none.

        It is about the cone of the kept conditions or, with attention, symbols or neurons, an enclosure.
        """
        if not (len(selection.conditions) and len((cone := self.cone_of(selection.conditions)).inputs)):
            return None
        layers: Sequence[Layer]
        if not (cone.has_attention or len(selection.symbols) or len(selection.neurons)):
            layers, inputs, whole = cone.as_layers(), cone.inputs.tolist(), self.case.box
            box = Box(tuple(whole.lower[n] for n in inputs), tuple(whole.upper[n] for n in inputs))
        elif self.zonotope and can_enclose(self.zonotope, selection):
            try:
                layers = enclosing_layers(self.zonotope, selection)
            except OverflowError:
                return None
            count = layers[0].terms[0].map.inputs
            box = Box((Fraction(-1),) * count, (Fraction(1),) * count)
        else:
            return None
        sizes = len(box.lower), len(selection.conditions)
        tensors = [(Tensor(name, (size,), "float64"),) for name, size in zip("XY", sizes, strict=True)]
        query = Query(*sizes, (Case(box, self.unsafe(selection.conditions)),))
        return Network(tuple(layers), tensors[0], tensors[1]), query


def _without_false(formula: Formula) -> Formula:
    if isinstance(formula, Constraint):
        return formula
    parts = tuple(map(_without_false, formula.parts))
    possible = tuple(part for part in parts if part != NOWHERE_UNSAFE)
    if isinstance(formula, Or):
        return Or(possible)
    return And(parts) if len(possible) == len(parts) else NOWHERE_UNSAFE
