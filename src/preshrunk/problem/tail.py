"""Layers after a network's own, for a property that is not linear in its logits.

They spell out a final Softmax, and then the property's products and absolute values.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from preshrunk.formats.ball import Ball
from preshrunk.formats.onnx.affine import Source, layers_of
from preshrunk.formats.onnx.balancing import balance_for, probes_of, spreads_of
from preshrunk.formats.onnx.operators.normalising import softmax_of
from preshrunk.formats.onnx.values import Variable, as_variable, concatenate, reshaped
from preshrunk.model.activations import Activation, Identity, Relu, Square
from preshrunk.model.arithmetic import SMALLEST_NORMAL, Arithmetic
from preshrunk.model.arrays import Floats
from preshrunk.model.assembly import Assembly, append_network
from preshrunk.model.linear import Sparse
from preshrunk.model.network import Layer, Network, Tensor, Term
from preshrunk.model.nonlinear import NonlinearTerm, Summands, with_terms
from preshrunk.model.query import Query


def with_softmax_layers(network: Network, arithmetic: Arithmetic) -> Network:
    """The same function, with no marked Softmax. In float32 its radii cover a runtime's."""
    source, by_size = Source(network.output_size, in_float32=arithmetic == "float32"), defaultdict(list)
    for group in network.softmax:
        by_size[len(group)].append(group)
    logits, tables = source.read(), [np.array(groups) for groups in by_size.values()]
    parts = [reshaped(softmax_of(Variable(logits, table), 1, network.log_softmax), [-1]) for table in tables]
    grouped = np.concatenate([table.ravel() for table in tables])
    rest = np.setdiff1d(np.arange(source.size), grouped)
    order = np.argsort(np.concatenate([grouped, rest]))
    outputs = as_variable(concatenate([*parts, Variable(logits, rest)], 0)).moved(lambda array: array[order])
    layers = list(network.layers)
    append_network(
        layers, Network(layers_of(outputs.flat(), source), network.outputs, network.outputs), len(layers)
    )
    return replace(network, layers=tuple(layers), softmax=(), log_softmax=False)


def with_term_layers(network: Network, query: Query, arithmetic: Arithmetic) -> tuple[Network, Query]:
    """The network with the query's terms as further outputs, and the query as a linear one on those."""
    terms, inputs = query.nonlinear, query.input_size
    if not terms:
        return network, query
    outputs, assembly = query.output_size + len(terms), Assembly(network)
    for layer in network.layers:
        last = assembly.add(layer)

    def placed(value: int, rows: Sequence[int], weight: float = 1.0) -> Term:
        return assembly.place(value, np.arange(len(rows)), np.array(rows, np.int64), inputs + outputs, weight)

    # One vector holds the inputs, the outputs and the terms so far. A runtime may flush an output to zero.
    own = range(inputs, inputs + query.output_size)
    flushed = (
        np.where(np.isin(np.arange(inputs + outputs), own), SMALLEST_NORMAL, 0)
        if arithmetic == "float32"
        else None
    )
    first = Layer(
        (placed(0, range(inputs)), placed(last, own)), np.zeros(inputs + outputs), Identity(), flushed
    )
    known, balances = assembly.add(first), _balances(network, query)
    for numbers in _by_depth(terms, query.output_size):
        parts, rows = [assembly.pick(known)], defaultdict[tuple[Activation, int], dict[int, Summands]](dict)
        for number in numbers:
            for activation, sign, summands in _neurons(terms[number], balances[number]):
                rows[activation, sign][own.stop + number] = summands
        for (activation, sign), sums in rows.items():
            neurons = assembly.add(_layer(list(sums.values()), activation, known, inputs, inputs + outputs))
            parts.append(placed(neurons, list(sums), sign))
        known = assembly.sum(parts)
    assembly.sum([assembly.pick(known, np.arange(inputs, inputs + outputs))])
    longer = replace(assembly.network(), outputs=(*network.outputs, Tensor("terms", (len(terms),))))
    return longer, replace(query, output_size=outputs, nonlinear=())


def _by_depth(terms: Sequence[NonlinearTerm], first: int) -> list[list[int]]:
    depths: list[int] = []
    for term in terms:
        depths.append(
            max((depths[output - first] + 1 for output in term.outputs if output >= first), default=0)
        )
    return [np.flatnonzero(np.array(depths) == depth).tolist() for depth in range(max(depths) + 1)]


def _neurons(term: NonlinearTerm, balance: Fraction) -> list[tuple[Activation, int, Summands]]:
    """The term as a sum of neurons, each with its sign and its argument."""
    if len(term.sums) == 1 or term.sums[0] == term.sums[1]:
        return [(Relu(-1) if len(term.sums) == 1 else Square(), 1, term.sums[0])]
    found: list[tuple[Activation, int, Summands]] = []
    for sign in (1, -1):
        total: dict[int | None, Fraction] = defaultdict(Fraction)
        for summands, factor in zip(term.sums, (balance / 2, sign / (2 * balance)), strict=True):
            for key, coefficient in summands:
                total[key] += factor * coefficient
        found.append((Square(), sign, tuple(total.items())))
    return found


def _layer(sums: Sequence[Summands], activation: Activation, source: int, inputs: int, size: int) -> Layer:
    def nearest(numbers: Iterable[Fraction]) -> tuple[Floats, Floats | None]:
        balls = list(map(Ball.around, numbers))
        radii = np.array([ball.error for ball in balls], np.float64)
        return np.array([ball.mid for ball in balls]), radii if radii.any() else None

    rows = [{key if key >= 0 else inputs + ~key: c for key, c in each if key is not None} for each in sums]
    weights, radii = nearest(c for row in rows for c in row.values())
    columns, starts = np.array([column for row in rows for column in row]), np.cumsum([0, *map(len, rows)])
    bias, error = nearest(dict(each).get(None, Fraction(0)) for each in sums)
    return Layer((Term(source, Sparse(weights, columns, starts, size, radii)),), bias, activation, error)


@np.errstate(all="ignore")
def _balances(network: Network, query: Query) -> list[Fraction]:
    """For each term, the scale at which its two factors vary alike."""
    if not query.cases:
        return [Fraction(1)] * len(query.nonlinear)
    inputs = probes_of([case.box for case in query.cases]).T
    outputs = with_terms(query.nonlinear, inputs, network.logits(inputs.T).T, float)

    def spread(summands: Summands) -> Floats:
        values = NonlinearTerm((summands, ((None, Fraction(1)),))).value(inputs, outputs, float)
        return spreads_of(values[:, None], np.zeros(1, np.int64))

    return [Fraction(balance_for(spread(term.sums[0]), spread(term.sums[-1]))[0]) for term in query.nonlinear]


def tail_of(longer: Network, network: Network) -> Network:
    """The layers that `longer` has after those of `network`. Its input is the inputs and then the logits."""
    size, count = network.input_size + network.output_size, len(network.layers)
    assembly = Assembly(Network.dense([np.zeros((1, size))], [np.zeros(1)]))
    ends = np.split(np.arange(size), [network.input_size])
    inputs, logits = (assembly.sum([assembly.pick(0, entries)]) for entries in ends)
    values = [inputs, *[logits] * count]
    for layer in longer.layers[count:]:
        values.append(assembly.copy(layer, values))
    return assembly.network()
