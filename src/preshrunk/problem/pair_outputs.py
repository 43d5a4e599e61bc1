"""A final Softmax spelt out as layers, for a property of two runs. The signs of its slopes stay exact."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from preshrunk.model.activations import Curve, Sigmoid
from preshrunk.model.assembly import Assembly
from preshrunk.model.linear import Dense
from preshrunk.model.network import Layer, Network, Term
from preshrunk.model.query import Case, Constraint, Query, constraints_of, rewritten


def without_softmax(network: Network, query: Query) -> tuple[Network, Query]:
    """The network whose outputs are its logits and then its own outputs, and the query on those.

    A comparison that means the same of the logits is put on them, where it is linear.
    """
    if not network.softmax:
        return network, query
    size = network.output_size
    group_of = {output: group for group in network.softmax for output in group}

    def restated(constraint: Constraint) -> Constraint:
        sums: dict[object, Fraction] = defaultdict(Fraction)
        for output, weight in constraint.outputs:
            sums[output // size, group_of.get(output % size, output)] += weight
        is_order = len(constraint.outputs) == 2 and not (constraint.inputs or constraint.bound)
        shift = 0 if (network.log_softmax or is_order) and not any(sums.values()) else size
        return replace(
            constraint, outputs=tuple((j + j // size * size + shift, c) for j, c in constraint.outputs)
        )

    cases = tuple(Case(case.box, rewritten(case.unsafe, restated)) for case in query.cases)
    used = {j % (2 * size) for case in cases for each in constraints_of(case.unsafe) for j, _ in each.outputs}
    assembly = Assembly(network)
    logits = [assembly.add(layer) for layer in network.layers][-1]
    terms = [assembly.place(logits, np.arange(size), np.arange(size), 2 * size)]
    for output in (output for output in range(size) if output + size in used):
        if group := group_of.get(output):
            value, entry = _share(assembly, logits, output, group, network.log_softmax), 0
        else:
            value, entry = logits, output
        terms.append(assembly.place(value, np.array([entry]), np.array([output + size]), 2 * size))
    assembly.sum(terms)
    return assembly.network(), replace(query, output_size=4 * size, cases=cases)


def _share(assembly: Assembly, logits: int, output: int, group: Sequence[int], is_logarithm: bool) -> int:
    """1 / (1 + Σ exp(z_k - z)), or its logarithm."""
    rivals = np.array([rival for rival in group if rival != output], np.int64)
    leads = np.eye(assembly.size(logits))[output] - np.eye(assembly.size(logits))[rivals]
    if len(rivals) == 1 and not is_logarithm:
        return assembly.sum([Term(logits, Dense(leads))], Sigmoid())
    powers = assembly.sum([Term(logits, Dense(-leads))], Curve("exp"))
    total = Term(powers, Dense(np.ones((1, len(rivals)))))
    last = assembly.add(Layer((total,), np.ones(1), Curve("log" if is_logarithm else "reciprocal")))
    return assembly.sum([assembly.pick(last, weight=-1)]) if is_logarithm else last
