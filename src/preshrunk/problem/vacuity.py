"""Properties that hold for an empty reason, and so say nothing about a network."""

from collections.abc import Sequence

from preshrunk.model.polyhedron import OutOfEffort, PivotBudget, Polyhedron
from preshrunk.model.query import Box, Constraint, Formula, Or, Query, conjuncts, constraints_of

_STEPS = 30_000


def why_vacuous(query: Query) -> str | None:
    """Why no network at all could violate the property, or None if that can't be shown quickly.

    A reason is a proof: it is found in exact arithmetic.
    """
    effort = PivotBudget(_STEPS)
    try:
        if any(_possible(case.box, conjuncts(case.unsafe), effort) for case in query.cases):
            return None
    except OutOfEffort:
        return None
    if _region_is_empty(query):
        return "the input region is empty: no input meets all of the conditions on the inputs"
    return "the unsafe conditions contradict each other"


def _region_is_empty(query: Query) -> bool:
    effort = PivotBudget(_STEPS)
    try:
        return not any(
            _possible(case.box, [part for part in conjuncts(case.unsafe) if _on_inputs(part)], effort)
            for case in query.cases
        )
    except OutOfEffort:
        return False


def _on_inputs(formula: Formula) -> bool:
    constraints = list(constraints_of(formula))
    return bool(constraints) and not any(constraint.outputs for constraint in constraints)


def _possible(box: Box, conditions: Sequence[Constraint | Or], effort: PivotBudget) -> bool:
    """Whether some input in the box and some outputs meet all of the conditions."""
    constraints = [part for part in conditions if isinstance(part, Constraint)]
    choices = [part for part in conditions if isinstance(part, Or)]
    effort.spend(len(conditions) + 1)
    # The outputs go first and alone, so that thousands of tied inputs can't hide a plain contradiction.
    on_outputs = [constraint for constraint in constraints if not constraint.inputs]
    if Polyhedron(on_outputs, effort).is_empty:
        return False
    sides = _sides(box, constraints, effort)
    if sides and Polyhedron(constraints + sides, effort).is_empty:
        return False
    if not choices:
        return True
    # Each `or` is tried alone before their combinations, of which there can be very many.
    if not all(_possible(box, [*constraints, choice], effort) for choice in choices[1:]):
        return False
    return any(
        _possible(box, [*constraints, *conjuncts(alternative), *choices[1:]], effort)
        for alternative in choices[0].parts
    )


def _sides(box: Box, constraints: Sequence[Constraint], effort: PivotBudget) -> list[Constraint]:
    """The sides of the box that can conflict with the constraints."""
    sides = {(index, c < 0) for constraint in constraints for index, c in constraint.inputs}
    effort.spend(len(sides))
    return [box.bounds_on(index)[upper] for index, upper in sorted(sides)]
