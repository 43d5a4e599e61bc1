"""A property on the outputs of a final Softmax or LogSoftmax, restated on the logits."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from decimal import ROUND_CEILING, Context
from fractions import Fraction
from functools import lru_cache
from itertools import islice

from preshrunk.model.arithmetic import (
    LOG_SOFTMAX_ERROR,
    SOFTMAX_ABSOLUTE_ERROR,
    Arithmetic,
    softmax_error,
)
from preshrunk.model.errors import InputError
from preshrunk.model.network import Signature
from preshrunk.model.query import And, Case, Constraint, Formula, Or, Query, all_of, any_of, disjuncts

Group = frozenset[int]
Restate = Callable[[Constraint, Group, "_Leads"], Formula]

_UPWARD = Context(prec=100, rounding=ROUND_CEILING)
# The rounding of a LogSoftmax is bounded for outputs whose logit trails no other by more than this.
_FURTHEST_BEHIND = 128


def on_logits(query: Query, network: Signature, arithmetic: Arithmetic = "real") -> Query:
    """The query with the network's outputs taken before their Softmax.

    Over the reals it means the same. In float32 it is met wherever a runtime's Softmax may meet the original.
    Raises InputError where it has no such form, and `tail.py` must spell the Softmax out.
    """
    group_of = {output: group for group in map(frozenset, network.softmax) for output in group}
    if not group_of:
        return query
    if any(output in group_of for term in query.nonlinear for output in term.outputs):
        raise InputError("a product or an abs reads the values of a final Softmax.")
    restate: Restate
    if network.log_softmax:
        restate = _log_constraint if arithmetic == "real" else _rounded_log_constraint
    else:
        restate = _constraint if arithmetic == "real" else _rounded_constraint
    cases = (Case(case.box, _formula(case.unsafe, group_of, restate)) for case in query.cases)
    return replace(query, cases=tuple(cases))


class _Leads:
    """The checks for underflow within one `or`. Comparisons with the same output share them."""

    def __init__(self) -> None:
        self._unlisted: dict[tuple[int, Fraction], set[int]] = {}

    def at_most(
        self, output: int, group: Group, lead: Fraction, spared: Collection[int]
    ) -> dict[int, Constraint]:
        """By rival: that the output leads it by at most this much, unless the `or` has that already."""
        unlisted = self._unlisted.setdefault((output, lead), set())
        if not unlisted:
            unlisted.update(group)  # the output itself stays, so this happens once
        rivals = unlisted.difference(spared, [output])
        self._unlisted[output, lead] = unlisted - rivals
        return {rival: _lead_at_most(output, rival, lead) for rival in rivals}


def _formula(
    formula: Formula, group_of: Mapping[int, Group], restate: Restate, leads: _Leads | None = None
) -> Formula:
    if isinstance(formula, And):
        return all_of([_formula(part, group_of, restate) for part in formula.parts])
    if isinstance(formula, Or):
        leads = leads or _Leads()
        parts = tuple(_formula(part, group_of, restate, leads) for part in formula.parts)
        return Or(tuple(dict.fromkeys(disjuncts(Or(parts)))))
    normalised = [output for output, _ in formula.outputs if output in group_of]
    return restate(formula, group_of[normalised[0]], leads or _Leads()) if normalised else formula


def _constraint(constraint: Constraint, group: Group, leads: _Leads) -> Formula:
    """The outputs y of a group sum to 1, so c·y <= b exactly where the sum of (c_i - b) exp(z_i) is <= 0."""
    coefficients = dict(constraint.outputs)
    if not constraint.inputs and group.issuperset(coefficients):
        members = sorted(group if constraint.bound else coefficients)
        shifted = ((i, coefficients.get(i, Fraction(0)) - constraint.bound) for i in members)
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
    raise InputError("the condition needs the values of a final Softmax.")


def _rounded_constraint(constraint: Constraint, group: Group, leads: _Leads) -> Formula:
    """What the logits must meet if the outputs do, each of which has a relative and an absolute error."""
    if _constraint(constraint, group, leads) == And(()):  # this also refuses what it would over the reals
        return And(())
    coefficients = dict(constraint.outputs)
    least = sum(each for each in coefficients.values() if each < 0)  # outputs lie in [0, 1]
    if least > constraint.bound or (least == constraint.bound and constraint.strict):
        return Or(())
    error = Fraction(softmax_error(len(group)))
    bound = constraint.bound + Fraction(SOFTMAX_ABSOLUTE_ERROR) * sum(map(abs, coefficients.values()))
    # Outputs that the constraint does not name have one weight. Unless it is positive, two stand for all.
    unnamed = (k for k in (group if least else sorted(group)) if k not in coefficients)
    others = list(islice(unnamed, None if bound < 0 else 2))
    weights = {
        i: (c := coefficients.get(i, Fraction(0))) - error * abs(c) - bound
        for i in sorted({*coefficients, *others})
    }
    # Each positive term w_i exp(z_i) is at most the sum of the negative ones, so its share is at most one of
    # them. Nearly all goes to the heaviest, which gives the margin. The rest are the checks for underflow.
    debts = {k: -weight for k, weight in weights.items() if weight < 0}
    heaviest = max(debts, key=debts.__getitem__, default=None)
    if heaviest is None:
        return Or(()) if any(weights.values()) else And(())
    shares = dict.fromkeys(debts, error / len(group)) | {heaviest: 1 - error if len(debts) > 1 else 1}

    creditors = [i for i, weight in weights.items() if weight > 0]

    def is_outweighed(i: int, leads: _Leads) -> Formula:
        named = {k: debt for k, debt in debts.items() if k in coefficients or k == heaviest}
        ways = {
            k: _lead_at_most(i, k, _log_rounded_up(debt / (shares[k] * weights[i])))
            for k, debt in named.items()
        }
        if bound > 0:
            lead = _log_rounded_up(bound / (error / len(group) * weights[i]))
            ways |= leads.at_most(i, group, lead, {*coefficients, heaviest})
        return any_of([ways[k] for k in sorted(ways)])

    return all_of([is_outweighed(i, leads if len(creditors) == 1 else _Leads()) for i in creditors])


def _log_constraint(constraint: Constraint, group: Group, leads: _Leads) -> Formula:
    """The outputs are the logits less one number, which cancels where the coefficients sum to 0."""
    coefficients = dict(constraint.outputs)
    if group.issuperset(coefficients) and not sum(coefficients.values()):
        return constraint
    raise InputError("the condition needs the values of a final LogSoftmax.")


def _rounded_log_constraint(constraint: Constraint, group: Group, leads: _Leads) -> Formula:
    """Output i errs in proportion to its size, which is that of the pivot's output plus z_pivot - z_i."""
    _log_constraint(constraint, group, leads)  # refuses what it would over the reals
    coefficients, error = dict(constraint.outputs), Fraction(LOG_SOFTMAX_ERROR)
    pivot, total = max(coefficients, key=coefficients.__getitem__), sum(map(abs, coefficients.values()))
    weights = {i: c + error * abs(c) for i, c in coefficients.items()}
    weights[pivot] -= error * total
    largest_output = _FURTHEST_BEHIND + len(group).bit_length() + 1  # the rest exceeds 1 + log n
    slack = total * (error * largest_output + Fraction(SOFTMAX_ABSOLUTE_ERROR))
    near = replace(constraint, outputs=tuple(weights.items()), bound=constraint.bound + slack)
    far = leads.at_most(pivot, group, Fraction(-_FURTHEST_BEHIND), ())
    return any_of([near, *(far[k] for k in sorted(far))])


def _lead_at_most(i: int, k: int, lead: Fraction) -> Constraint:
    """z_i - z_k <= lead."""
    return Constraint((), tuple(sorted([(i, Fraction(1)), (k, Fraction(-1))])), lead)


@lru_cache(maxsize=64)
def _log_rounded_up(ratio: Fraction) -> Fraction:
    """Any logarithm but that of 1 is irrational. Rounding up widens the unsafe set, so that proofs stand."""
    if ratio == 1:
        return Fraction(0)
    nearest = _UPWARD.ln(_UPWARD.divide(ratio.numerator, ratio.denominator))
    return Fraction(_UPWARD.next_plus(nearest))
