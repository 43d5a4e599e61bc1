"""One pass of a zonotope (as in DeepZ; Singh et al., 2018) through a cone, in which every gap is a symbol."""

from typing import NamedTuple

import numpy as np

from preshrunk.model.activations import Activation, Identity
from preshrunk.model.arrays import Floats, Indices
from preshrunk.model.bulk import MatrixProducts, SoftmaxRows
from preshrunk.problem.bulk.attention import multiplied, probabilities, summing_to_one
from preshrunk.problem.bulk.cone import Cone, ConeLayer, on_rows
from preshrunk.problem.bulk.curves import Chain, band_of, chains_of
from preshrunk.problem.bulk.forms import FEW_ROUNDINGS, Band, BulkForm, summed

# These are part of the certificate format.
_MOST_COEFFICIENTS = 2**25  # in one form. Past it a gap joins the remainder
_MOST_KEPT_COEFFICIENTS = 2**24  # in the arguments of all bends
_SMALLEST_GAP = 2.0**-32  # of a value's size


class Bend(NamedTuple):
    """Neurons of one layer whose symbols say exactly where in its band each value lies."""

    activation: Activation
    argument: BulkForm
    band: Band
    columns: Indices
    """Of their symbols."""


class ConeZonotope:
    """Raises OverflowError if the cone is too large, or cannot be bounded."""

    conditions: BulkForm
    names: Indices
    """Of each symbol: the entry that it arose at, numbered through all values of the cone. They ascend."""
    bends: list[Bend]

    @np.errstate(all="ignore")
    def __init__(self, cone: Cone, lower: Floats, upper: Floats) -> None:
        chains, sizes = chains_of(cone), cone.sizes
        widest = max([sizes[0], *(max(sizes[n], len(cone.layers[n - 1].bias)) for n in chains)])
        self._most_symbols, self._firsts = _MOST_COEFFICIENTS // widest, np.cumsum([0, *sizes])
        self.names, self.bends, self._room = np.zeros(0, np.int64), [], _MOST_KEPT_COEFFICIENTS
        inputs = BulkForm.between(lower[cone.inputs], upper[cone.inputs]).checked()
        if np.count_nonzero(inputs.remainder > _SMALLEST_GAP * inputs.size) > self._most_symbols:
            raise OverflowError
        values = {0: self._absorbed(0, inputs, 0 * inputs.remainder)}
        last_readers = {
            source: number
            for number, chain in chains.items()
            for source in (
                chain.sources if chain else [link.source for link in cone.layers[number - 1].links]
            )
        }
        for number, chain in chains.items():
            found = (
                self._chain(number, chain, values)
                if chain
                else self._layer(number, cone.layers[number - 1], values)
            )
            values = {source: form for source, form in values.items() if last_readers.get(source, 0) > number}
            values[number] = found.checked()
        self.conditions = self._widened(found.tightened().checked())

    def _chain(self, number: int, chain: Chain, values: dict[int, BulkForm]) -> BulkForm:
        values |= {source: values[source].tightened() for source in chain.sources}
        band, roots = chain.band(values)
        return self._absorbed(number, band.of(roots), band.gap)

    def _layer(self, number: int, layer: ConeLayer, values: dict[int, BulkForm]) -> BulkForm:
        z, activation = summed(layer, values).checked(), layer.activation
        if isinstance(activation, MatrixProducts):
            return self._absorbed(number, *multiplied(activation, z))
        if isinstance(activation, SoftmaxRows):
            return summing_to_one(activation, self._absorbed(number, *probabilities(activation, z)))
        if activation == Identity():
            return z
        z, first = z.tightened().checked(), len(self.names)
        band = band_of(activation, z.lower, z.upper)
        form, rows = self._with_symbols(number, band.of(z), band.gap)
        if 0 < (cost := len(rows) * max(first, 1)) <= self._room:
            own = Band(*(part[rows] for part in band))
            self.bends.append(Bend(on_rows(activation, rows), z.on(rows), own, first + np.arange(len(rows))))
            self._room -= cost
        return form

    def _absorbed(self, number: int, form: BulkForm, gap: Floats) -> BulkForm:
        """The new symbols take the remainder too, which would grow from layer to layer."""
        gap = (gap + form.remainder) * (1 + FEW_ROUNDINGS)
        form = form._replace(remainder=0 * gap, size=form.size + 2 * FEW_ROUNDINGS * gap)
        return self._with_symbols(number, form, gap)[0]

    def _with_symbols(self, number: int, form: BulkForm, gap: Floats) -> tuple[BulkForm, Indices]:
        """The form with its gap, whose size already counts that, and the rows that got a symbol for it."""
        first = len(self.names)
        rows = np.flatnonzero(gap > _SMALLEST_GAP * form.size + 1e-100)[: self._most_symbols - first]
        self.names = np.append(self.names, self._firsts[number] + rows)
        form, remainder = self._widened(form), (form.remainder + gap) * (1 + FEW_ROUNDINGS)
        form.generators[rows, first + np.arange(len(rows))] = gap[rows]
        remainder[rows] = form.remainder[rows]
        return form._replace(remainder=remainder, size=form.size * (1 + 2 * FEW_ROUNDINGS)), rows

    def _widened(self, form: BulkForm) -> BulkForm:
        """With a column for every symbol so far."""
        if (width := form.generators.shape[1]) == len(self.names):
            return form
        generators = np.zeros((len(form.centre), len(self.names)))
        generators[:, :width] = form.generators
        return form._replace(generators=generators)
