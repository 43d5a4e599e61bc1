"""Small problems, and their answers by methods that share nothing with the verifier."""

import itertools
from fractions import Fraction

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, linprog, milp

from preshrunk.model.network import Network
from preshrunk.model.query import And, Box, Case, Constraint, Or, Query
from preshrunk.verifier.bounds.propagation import OPEN, UNSTABLE_ROWS, propagate_bounds
from preshrunk.verifier.circuits.lowering import lower_network
from preshrunk.verifier.circuits.workspace import new_workspace
from preshrunk.verifier.obligation import Obligation

LIMIT = 120  # seconds; only there so that a test that has gone wrong ends


def random_layers(seed, sizes):
    rng = np.random.default_rng(seed)
    weights = [rng.normal(size=(b, a)) / np.sqrt(a) for a, b in itertools.pairwise(sizes)]
    biases = [0.3 * rng.normal(size=size) for size in sizes[1:]]
    return [w.astype(np.float32).astype(float) for w in weights], [
        b.astype(np.float32).astype(float) for b in biases
    ]


def random_network(seed, sizes, activation=None):
    return Network.dense(*random_layers(seed, sizes), activation)


def cube(inputs, radius=1):
    return Box((Fraction(-radius),) * inputs, (Fraction(radius),) * inputs)


def at_most(on_outputs, bound):
    terms = tuple((j, Fraction(float(weight))) for j, weight in enumerate(on_outputs) if weight)
    return Constraint((), terms, Fraction(float(bound)))


def query_of(network, box, groups, bound):
    """Unsafe where, in some group, every row times the outputs is at most `bound`."""
    unsafe = Or(tuple(And(tuple(at_most(row, bound) for row in group)) for group in groups))
    return Query(network.input_size, network.output_size, (Case(box, unsafe),))


def least_by_enumeration(weights, biases, rows):
    """The least, over [-1, 1]^n, of the largest of rows · outputs: one LP for each activation pattern."""
    inputs = weights[0].shape[1]

    def least(constraints, objective_rows):
        table = np.array(
            [[*row[:-1], 0, row[-1]] for row in constraints]
            + [[*row[:-1], -1, row[-1]] for row in objective_rows]
        )
        found = linprog(
            np.eye(inputs + 1)[-1], table[:, :-1], -table[:, -1], bounds=[(-1, 1)] * inputs + [(None, None)]
        )
        return found.fun if found.status == 0 else np.inf

    def explore(layer, values, constraints):
        z = weights[layer] @ values + np.outer(biases[layer], np.eye(inputs + 1)[-1])
        if layer == len(weights) - 1:
            return least(constraints, np.array(rows) @ z)
        best = np.inf
        for pattern in map(np.array, itertools.product((0, 1), repeat=len(z))):
            within = [*constraints, *(z * (1 - 2 * pattern)[:, None])]
            if layer == len(weights) - 2 or least(within, [np.zeros(inputs + 1)]) < np.inf:
                best = min(best, explore(layer + 1, z * pattern[:, None], within))
        return best

    return explore(0, np.eye(inputs, inputs + 1), [])


def least_by_integer_program(weights, biases, radius=1):
    """The least first output over [-radius, radius]^n, with one binary variable for each ReLU."""
    inputs, neurons = weights[0].shape[1], sum(map(len, biases[:-1]))
    unit, rows = np.eye(inputs + 2 * neurons), []
    values, reach, place = unit[:inputs], np.full(inputs, float(radius)), inputs
    for weight, bias in zip(weights[:-1], biases[:-1], strict=True):
        z, reach = weight @ values, np.abs(weight) @ reach + np.abs(bias)
        values, on = (
            unit[place : place + len(z)],
            unit[place + neurons : place + neurons + len(z)] * reach[:, None],
        )
        rows += [LinearConstraint(values - z, bias), LinearConstraint(values - z + on, ub=bias + reach)]
        rows.append(LinearConstraint(values - on, ub=0))
        place += len(z)
    bounds = Bounds(
        [-radius] * inputs + [0] * 2 * neurons, [radius] * inputs + [np.inf] * neurons + [1] * neurons
    )
    whole = np.arange(len(unit)) >= inputs + neurons
    found = milp(
        weights[-1][0] @ values,
        constraints=rows,
        bounds=bounds,
        integrality=whole,
        options={"mip_rel_gap": 1e-7},
    )
    return found.fun + biases[-1][0]


def exact_outputs(weights, biases, point):
    values = [Fraction(float(x)) for x in point]
    for layer, (weight, bias) in enumerate(zip(weights, biases, strict=True)):
        values = [max(v, 0) for v in values] if layer else values
        values = [
            Fraction(float(b)) + sum(Fraction(float(w)) * v for w, v in zip(row, values, strict=True))
            for row, b in zip(weight, bias, strict=True)
        ]
    return values


def tightened(network, box=None, effort=UNSTABLE_ROWS, limit=1e99):
    """The circuit of a network on a box after one pass of bounds, and its workspace."""
    obligation = Obligation(
        lower_network(network), query_of(network, box or cube(network.input_size), [[[1]]], limit).cases[0]
    )
    circuit = obligation.within(None)
    work = new_workspace(len(circuit.variables), np.zeros(1, bool))
    assert propagate_bounds(circuit, obligation.radii, work, effort) == OPEN
    return circuit, work
