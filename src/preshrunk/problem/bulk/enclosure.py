"""A zonotope with its most important neurons put back in, as a small network that encloses the large one."""

import numpy as np

from preshrunk.model.activations import Activation, Identity
from preshrunk.model.arrays import Indices, sum_error
from preshrunk.model.bulk import Selection
from preshrunk.model.linear import Dense
from preshrunk.model.network import Layer, Term
from preshrunk.problem.bulk.cone import on_rows
from preshrunk.problem.bulk.forms import LARGEST, TINY, Band, BulkForm
from preshrunk.problem.bulk.zonotope import ConeZonotope

MOST_ENCLOSING_WEIGHTS = 2**24
"""Of a selection: its neurons and conditions, times the symbols or, if they are more, times themselves."""


def can_enclose(zonotope: ConeZonotope, selection: Selection) -> bool:
    """Whether the selection names only what there is, and is not too large."""
    conditions, symbols, neurons = selection
    bent = zonotope.names[np.concatenate([np.zeros(0, np.int64), *(b.columns for b in zonotope.bends)])]
    rows = len(conditions) + len(neurons)
    return bool(
        np.isin(neurons, bent).all()
        and np.isin(symbols, np.setdiff1d(zonotope.names, neurons)).all()
        and rows * max(rows, len(zonotope.names)) <= MOST_ENCLOSING_WEIGHTS
    )


@np.errstate(all="ignore")
def enclosing_layers(zonotope: ConeZonotope, selection: Selection) -> list[Layer]:
    """Whatever values the kept conditions take together, these layers give at some inputs in [-1, 1]."""
    writer = _Writer(zonotope, selection)
    for bend in zonotope.bends:
        if len(rows := np.flatnonzero(np.isin(zonotope.names[bend.columns], selection.neurons))):
            argument = writer.add(bend.argument.on(rows), on_rows(bend.activation, rows))
            writer.define(bend.columns[rows], argument, Band(*(part[rows] for part in bend.band)))
    writer.add(zonotope.conditions.on(selection.conditions), Identity())
    return writer.layers


class _Writer:
    """Writes forms as layers. The column of a kept neuron's symbol comes to stand for that neuron's value.

    The inputs are the kept symbols, and then one for each row, which holds all that the row leaves out.
    """

    def __init__(self, zonotope: ConeZonotope, selection: Selection) -> None:
        self.layers: list[Layer] = []
        self._kept = np.searchsorted(zonotope.names, selection.symbols)
        self._is_left_out = ~np.isin(zonotope.names, np.append(selection.symbols, selection.neurons))
        self._inputs = len(self._kept) + len(selection.neurons) + len(selection.conditions)
        self._magnitudes, self._own_input = np.ones(len(zonotope.names)), len(self._kept)
        self._rounding = sum_error(2 * len(zonotope.names) + 32)
        self._symbols: list[tuple[Indices, BulkForm]] = []  # of each layer: its columns, and their symbols

    def add(self, form: BulkForm, activation: Activation) -> BulkForm:
        """Gives the form in the new columns, with only the remainder that this adds, and stale bounds."""
        old, weights = np.zeros((2, len(form.centre), len(self._magnitudes)))
        old[:, : form.generators.shape[1]] = form.generators
        weights += old
        for columns, _ in self._symbols:
            weights[:, columns] = 0
        centre, remainder, size = form.centre, 0 * form.remainder, form.size
        for columns, symbols in self._symbols:
            part = old[:, columns]
            weights += part @ symbols.generators
            centre, remainder = centre + part @ symbols.centre, remainder + np.abs(part) @ symbols.remainder
            size = size + np.abs(part) @ symbols.size
        remainder = remainder + self._rounding * size + TINY
        left_out = np.abs(weights[:, self._is_left_out]).sum(axis=1)
        spare = (form.remainder + remainder + left_out) * (1 + self._rounding)
        if not (size + spare < LARGEST).all():
            raise OverflowError
        on_inputs, rows = np.zeros((len(centre), self._inputs)), np.arange(len(centre))
        on_inputs[:, : len(self._kept)] = weights[:, self._kept]
        on_inputs[rows, self._own_input + rows] = spare
        matrices = [on_inputs, *(np.ascontiguousarray(weights[:, columns]) for columns, _ in self._symbols)]
        terms = tuple(Term(source, Dense(matrix)) for source, matrix in enumerate(matrices))
        self.layers.append(Layer(terms, centre, activation))
        self._own_input += len(centre)
        size = (form.size + np.abs(centre) + np.abs(weights) @ self._magnitudes + remainder) * (
            1 + self._rounding
        )
        return form._replace(centre=centre, generators=weights, remainder=remainder, size=size)

    def define(self, columns: Indices, argument: BulkForm, band: Band) -> None:
        """Each of these symbols is (value - slope * argument - offset) / gap."""
        self._magnitudes[columns] = np.maximum(-band.lower, band.upper)
        slope, steepness = -band.slope / band.gap, np.abs(band.slope) / band.gap
        generators = slope[:, None] * argument.generators
        generators[np.arange(len(columns)), columns] = 1 / band.gap
        size = steepness * argument.size + (self._magnitudes[columns] + np.abs(band.offset)) / band.gap
        remainder = steepness * argument.remainder + self._rounding * size
        centre = slope * argument.centre - band.offset / band.gap
        self._symbols.append(
            (columns, BulkForm(centre, generators, remainder, -size, size, size + remainder))
        )
