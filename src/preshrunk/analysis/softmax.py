"""A property on the outputs of a final Softmax, restated on the logits."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from decimal import ROUND_CEILING, Context
from fractions import Fraction

from preshrunk.model.errors import InputError
from preshrunk.model.query import And, Case, Constraint, Formula, Or, Query

Group = tuple[int, ...]

_UPWARD = Context(prec=100, rounding=ROUND_CEILING)


def on_logits(query: Query, groups: Sequence[Group]) -> Query:
    """The query that means the same over the reals, with each group's outputs taken before their Softmax."""
    if not groups:
        return query
    group_of = {output: group for group in groups for output in group}
    return replace(query, cases=tuple(Case(c.box, _formula(c.unsafe, group_of)) for c in query.cases))


def _formula(formula: Formula, group_of: Mapping[int, Group]) -> Formula:
    if not isinstance(formula, Constraint):
        return type(formula)(tuple(_formula(part, group_of) for part in formula.parts))
    normalised = [output for output, _ in formula.outputs if output in group_of]
    return _constraint(formula, group_of[normalised[0]]) if normalised else formula


def _constraint(constraint: Constraint, group: Group) -> Formula:
    """The outputs y of a group sum to 1, so c·y <= b exactly where the sum of (c_i - b) exp(z_i) is <= 0."""
    coefficients = dict(constraint.outputs)
    if not constraint.inputs and coefficients.keys() <= set(group):
        shifted = ((i, coefficients.get(i, Fraction(0)) - constraint.bound) for i in sorted(group))
        weights = {i: weight for i, weight in shifted if weight}
        if not weights:
            return Or(()) if constraint.strict else And(())
        if max(weights.values()) < 0:
            return And(())
        if min(weights.values()) > 0:
            return Or(())
        if len(weights) == 2:
            signs = tuple((i, weight / abs(weight)) for i, weight in weights.items())
            ratio = -min(weights.values()) / max(weights.values())
            return Constraint((), signs, _log_rounded_up(ratio), constraint.strict)
    outputs = ", ".join(str(output) for output in coefficients)
    raise InputError(
        f"a condition on output {outputs} is about the values of a final Softmax. Only comparisons between "
        "two outputs of one Softmax can be proved, such as (>= Y_0 Y_1), or thresholds if it has just two. "
        "To bound the logits, export the network without its Softmax."
    )


def _log_rounded_up(ratio: Fraction) -> Fraction:
    """Any logarithm but that of 1 is irrational. Rounding up widens the unsafe set, so that proofs stand."""
    if ratio == 1:
        return Fraction(0)
    nearest = _UPWARD.ln(_UPWARD.divide(ratio.numerator, ratio.denominator))
    return Fraction(_UPWARD.next_plus(nearest))
