"""Inputs that the property holds equal become one input, as when two networks are fed the same values."""

from collections import defaultdict
from dataclasses import replace
from fractions import Fraction

import numpy as np

from preshrunk.model.arrays import Indices
from preshrunk.model.assembly import append_network
from preshrunk.model.linear import Sparse
from preshrunk.model.network import Layer, Network, Tensor, Term
from preshrunk.model.query import And, Box, Case, Constraint, Formula, Query


def merge_tied_inputs(network: Network, query: Query) -> tuple[Network, Query, Indices]:
    """The same problem over fewer inputs, and for each old input the new one that stands for it."""
    merged = tied_inputs(query)
    if (size := int(merged.max()) + 1) == query.input_size:
        return network, query, merged

    layers = [Layer((Term(0, Sparse.select(merged, size)),), np.zeros(len(merged)))]
    append_network(layers, network, 1)
    narrowest = min((tensor.dtype for tensor in network.inputs), key=lambda name: np.dtype(name).itemsize)
    network = replace(network, layers=tuple(layers), inputs=(Tensor("merged", (size,), narrowest),))
    return network, merged_query(query, merged), merged


def merged_query(query: Query, merged: Indices) -> Query:
    """The query over the inputs that `tied_inputs` leaves."""
    if (size := int(merged.max()) + 1) == query.input_size:
        return query
    cases = [
        Case(box, _merge_formula(case.unsafe, merged))
        for case in query.cases
        if (box := _merge_box(case.box, merged, size))
    ]
    return Query(size, query.output_size, tuple(cases))


def tied_inputs(query: Query) -> Indices:
    """For each input, a number from 0 that it shares with those that every case holds equal to it."""
    merged = np.arange(query.input_size)
    orders = set.intersection(*(_orders(case.unsafe) for case in query.cases)) if query.cases else set()
    ties = sorted(pair for pair in orders if pair[::-1] in orders)
    for left, right in ties:
        merged[merged == merged[left]] = merged[right]
    return np.unique(merged, return_inverse=True)[1] if ties else merged


def _orders(formula: Formula) -> set[tuple[int, int]]:
    """The pairs (i, j) for which the formula demands X_i <= X_j outright."""
    match formula:
        case And(parts):
            return set().union(*map(_orders, parts))
        case Constraint(((i, a), (j, b)), (), bound, False) if a == -b and bound == 0:
            return {(i, j) if a > 0 else (j, i)}
    return set()


def _merge_formula(formula: Formula, merged: Indices) -> Formula:
    if not isinstance(formula, Constraint):
        parts = (_merge_formula(part, merged) for part in formula.parts)
        return type(formula)(tuple(parts))
    sums: dict[int, Fraction] = defaultdict(Fraction)
    for index, weight in formula.inputs:
        sums[int(merged[index])] += weight
    result = replace(formula, inputs=tuple(sorted(item for item in sums.items() if item[1])))
    return And(()) if not result.inputs and not result.outputs and result.holds((), ()) else result


def _merge_box(box: Box, merged: Indices, size: int) -> Box | None:
    members = defaultdict(list)
    for old, new in enumerate(merged.tolist()):
        members[new].append(old)
    lows = [max((box.lower[i], i in box.open_lower) for i in members[new]) for new in range(size)]
    highs = [min((box.upper[i], i not in box.open_upper) for i in members[new]) for new in range(size)]
    if any(low >= high for low, high in zip(lows, highs, strict=True)):
        return None
    return Box(
        tuple(value for value, _ in lows),
        tuple(value for value, _ in highs),
        frozenset(new for new, (_, is_open) in enumerate(lows) if is_open),
        frozenset(new for new, (_, is_closed) in enumerate(highs) if not is_closed),
    ).on(
        list(
            {
                merged[grid.index]: replace(grid, index=int(merged[grid.index])) for grid in box.discrete
            }.values()
        )
    )
