"""Bounds that a file leaves to follow from its constraints between inputs."""

from collections import defaultdict, deque

from preshrunk.formats.vnnlib.conjunction import Conjunction
from preshrunk.formats.vnnlib.numbers import in_range
from preshrunk.model.polyhedron import OutOfEffort, PivotBudget, Polyhedron
from preshrunk.model.query import Constraint, all_of, conjuncts


def derive_missing_bounds(region: Conjunction, effort: PivotBudget) -> bool:
    """Add the missing bounds that can be derived. False if the region turns out to have no point."""
    constraints = [part for part in conjuncts(all_of(region.parts)) if isinstance(part, Constraint)]
    constraints = [constraint for constraint in constraints if not constraint.outputs]
    _propagate(region, constraints)
    try:
        return _optimise(region, constraints, effort)
    except OutOfEffort:
        return True  # The caller names the bound that is still missing, and the user can write it down.


def _optimise(region: Conjunction, constraints: list[Constraint], effort: PivotBudget) -> bool:
    """The bounds that only several constraints together give, as in a tilted box."""
    mentioned = {index for constraint in constraints for index, _ in constraint.inputs}
    unbounded = mentioned - (region.lower.keys() & region.upper.keys())
    if not unbounded:
        return True
    polyhedron = Polyhedron(constraints + region.bounds(), effort, watched=unbounded)
    if polyhedron.is_empty:
        return False
    for index in sorted(unbounded):
        for upper, bounds in ((False, region.lower), (True, region.upper)):
            if index not in bounds and (value := polyhedron.extreme(index, upper)) is not None:
                region.bound(index, in_range(value), upper, strict=False)
    return True


def _propagate(region: Conjunction, constraints: list[Constraint]) -> None:
    """A constraint bounds one of its inputs once all of its other terms have a least value."""
    waiting: dict[tuple[int, bool], list[int]] = defaultdict(list)
    missing = [0] * len(constraints)
    for number, constraint in enumerate(constraints):
        for index, coefficient in constraint.inputs:
            if index not in (region.upper if coefficient < 0 else region.lower):
                waiting[index, coefficient < 0].append(number)
                missing[number] += 1
    ready = deque(number for number, count in enumerate(missing) if count <= 1)
    while ready:
        for side in _bound_from(constraints[ready.popleft()], region):
            for number in waiting.pop(side, []):
                missing[number] -= 1
                if missing[number] <= 1:
                    ready.append(number)


def _bound_from(constraint: Constraint, region: Conjunction) -> list[tuple[int, bool]]:
    """Add the missing bounds that this one constraint gives, and list them as (index, is upper)."""
    least = {
        index: coefficient * bounds[index][0]
        for index, coefficient in constraint.inputs
        if index in (bounds := region.upper if coefficient < 0 else region.lower)
    }
    slack = constraint.bound - sum(least.values())
    added = []
    for index, coefficient in constraint.inputs:
        upper = coefficient > 0
        others_are_bounded = len(least) - (index in least) == len(constraint.inputs) - 1
        if others_are_bounded and index not in (region.upper if upper else region.lower):
            region.bound(index, in_range((slack + least.get(index, 0)) / coefficient), upper, strict=False)
            added.append((index, upper))
    return added
