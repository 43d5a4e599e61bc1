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
# A gap gets a symbol above the first share of its value's size. Above the second it gets one if it is over
# the third share of the value's range, as where rounding has grown through many layers in a small region.
_SMALLEST_GAP, _ROUNDING, _OF_THE_RANGE = 2.0**-32, 2.0**-44, 2.0**-18


class Bend(NamedTuple):
    """Neurons of one layer. Each is `slope * argument + offset + gap * symbol`, but for a few roundings.

    The argument is taken without its remainder there, which the gap holds.
    """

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
        widths = [
            sizes[0],
            *(max(sizes[n], len(each.bias)) * (n in chains) for n, each in enumerate(cone.layers, 1)),
        ]
        self._most_symbols = _MOST_COEFFICIENTS // np.maximum.accumulate(widths[::-1])[::-1]  # at each value
        self._firsts = np.cumsum([0, *sizes])
        self.names, self.bends, self._room = np.zeros(0, np.int64), [], _MOST_KEPT_COEFFICIENTS
        inputs = BulkForm.between(lower[cone.inputs], upper[cone.inputs]).checked()
        if np.count_nonzero(inputs.remainder > _SMALLEST_GAP * inputs.size) > self._most_symbols[0]:
            raise OverflowError
        values = {0: self._with_symbols(0, inputs, 0 * inputs.remainder)}
        last_readers = {
            source: number
            for number, chain in chains.items()
            for source in (
                chain.sources if chain else [link.source for link in cone.layers[number - 1].links]
            )
        }
        for number, chain in chains.items():
            layer = cone.layers[number - 1]
            found = self._chain(number, chain, values) if chain else self._layer(number, layer, values)
            values = {source: form for source, form in values.items() if last_readers.get(source, 0) > number}
            values[number] = found.checked()
        self.conditions = self._widened(found.tightened().checked())

    def _chain(self, number: int, chain: Chain, values: dict[int, BulkForm]) -> BulkForm:
        values |= {source: values[source].tightened() for source in chain.sources}
        band, roots = chain.band(values)
        return self._with_symbols(number, band.of(roots), band.gap)

    def _layer(self, number: int, layer: ConeLayer, values: dict[int, BulkForm]) -> BulkForm:
        z, activation = summed(layer, values).checked(), layer.activation
        if isinstance(activation, MatrixProducts):
            return self._with_symbols(number, *multiplied(activation, z))
        if isinstance(activation, SoftmaxRows):
            return summing_to_one(activation, self._with_symbols(number, *probabilities(activation, z)))
        if activation == Identity():
            return z
        z, first = z.tightened().checked(), len(self.names)
        band = band_of(activation, z.lower, z.upper)
        form = self._with_symbols(number, band.of(z), band.gap)
        rows, columns = self.names[first:] - self._firsts[number], np.arange(first, len(self.names))
        if 0 < (cost := len(rows) * max(first, 1)) <= self._room:
            own = Band(*(part[rows] for part in band))._replace(gap=form.generators[rows, columns])
            self.bends.append(Bend(on_rows(activation, rows), z.on(rows), own, columns))
            self._room -= cost
        return form

    def _with_symbols(self, number: int, form: BulkForm, gap: Floats) -> BulkForm:
        """With a gap that its size already counts. A symbol takes the remainder too, or that would grow."""
        gap, first = (gap + form.remainder) * (1 + FEW_ROUNDINGS), len(self.names)
        least = np.clip(
            _OF_THE_RANGE * (form.upper - form.lower), _ROUNDING * form.size, _SMALLEST_GAP * form.size
        )
        rows = np.flatnonzero(gap > least + 1e-100)[: self._most_symbols[number] - first]
        self.names = np.append(self.names, self._firsts[number] + rows)
        form = self._widened(form)
        form.generators[rows, first + np.arange(len(rows))], gap[rows] = gap[rows], 0
        return form._replace(remainder=gap, size=form.size * (1 + 4 * FEW_ROUNDINGS))

    def _widened(self, form: BulkForm) -> BulkForm:
        """With a column for every symbol so far."""
        if (width := form.generators.shape[1]) == len(self.names):
            return form
        generators = np.zeros((len(form.centre), len(self.names)))
        generators[:, :width] = form.generators
        return form._replace(generators=generators)
