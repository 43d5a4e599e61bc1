"""Any function of one variable, however many neurons spell it out, as one band around a line.

The variable's range is cut into pieces, on each of which the function has an affine form in one symbol.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.sparse import coo_array, csr_array

from preshrunk.model.activations import Activation, Clip, Curve, Identity, Relu
from preshrunk.model.arrays import Floats, Indices
from preshrunk.model.bulk import Joint
from preshrunk.problem.bulk.cone import Cone, ConeLayer, Link
from preshrunk.problem.bulk.forms import FEW_ROUNDINGS, TINY, Band, BulkForm, summed
from preshrunk.problem.slopes import line_through, value_range

# These are part of the certificate format.
_PIECES_OF_A_CURVE, _PIECES_IN_A_ROUND, _ROUNDS = 16, 32, 3
_VALUES_AT_ONCE = 2**17
_CONSTANT = -1


def band_of(activation: Activation, lower: Floats, upper: Floats) -> Band:
    if activation == Relu():
        return _band_on_piece(activation, lower, upper)
    pieces = _pieces(lower, upper, np.linspace(0, 1, _PIECES_OF_A_CURVE + 1))
    return _fitted(pieces, _activated(activation, pieces))


def _band_on_piece(activation: Activation, lower: Floats, upper: Floats) -> Band:
    if isinstance(activation, Clip) and lower.ndim > 1:
        activation = Clip(activation.lower[:, None], activation.upper[:, None])
    least, most = value_range(activation, lower, upper)
    slope, offset, gap = line_through(activation, (lower, upper), (least, most))
    size = np.abs(slope) * np.maximum(-lower, upper) + np.abs(offset) + gap
    return Band(slope, offset, gap + FEW_ROUNDINGS * size + TINY, least, most)


def _looseness(found: BulkForm) -> Floats:
    """Each piece's share in what the band and the two bounds lose."""
    attained = np.abs(found.generators.sum(axis=2)) - found.remainder
    above = found.upper - (found.centre + attained).max(axis=1, keepdims=True)
    below = (found.centre - attained).min(axis=1, keepdims=True) - found.lower
    noise = 1e-8 * found.size.max(axis=1, keepdims=True)
    roots = np.sqrt(noise + np.maximum([found.remainder, above, below], 0)) - np.sqrt(noise)
    return (roots / (roots.sum(axis=2, keepdims=True) + np.sqrt(noise))).sum(axis=0)


def _refined(shares: Floats, looseness: Floats) -> Floats:
    """With more knots, which the pieces get in proportion."""
    totals = np.cumsum(np.pad(looseness + 0.01 * np.diff(shares), ((0, 0), (1, 0))), axis=1)
    steps = (np.arange(_PIECES_IN_A_ROUND) + 0.5) / _PIECES_IN_A_ROUND
    more = [np.interp(steps * own[-1], own, old) for own, old in zip(totals, shares, strict=True)]
    return np.sort(np.hstack([shares, more]))


def _joined(forms: Sequence[BulkForm]) -> BulkForm:
    return BulkForm(*(np.hstack(parts) for parts in zip(*forms, strict=True)))


def _pieces(lower: Floats, upper: Floats, shares: Floats) -> BulkForm:
    """[value, piece], between knots at these shares of each range. They cover it, whatever the shares."""
    knots = np.clip(lower[:, None] + shares * (upper - lower)[:, None], lower[:, None], upper[:, None])
    knots[:, 0], knots[:, -1] = lower, upper
    form = BulkForm.between(np.minimum(knots[:, :-1], knots[:, 1:]), np.maximum(knots[:, :-1], knots[:, 1:]))
    return form._replace(generators=form.remainder[..., None], remainder=0 * form.remainder)


def _activated(activation: Activation, z: BulkForm) -> BulkForm:
    band = _band_on_piece(activation, z.lower, z.upper)
    form = band.of(z)
    return form._replace(remainder=form.remainder + band.gap).checked()


def _fitted(z: BulkForm, values: BulkForm) -> Band:
    """From the pieces of a variable and a function's forms on them. The line is that of least squares."""
    lengths = z.generators[..., 0] / z.generators[..., 0].sum(axis=1, keepdims=True)
    along, across = (f.centre - (lengths * f.centre).sum(axis=1, keepdims=True) for f in (z, values))
    slope = ((lengths * along * across).sum(axis=1) / (lengths * along * along).sum(axis=1))[:, None]
    heights = values.centre - slope * z.centre
    reach = np.abs(values.generators.sum(axis=2) - slope * z.generators.sum(axis=2)) + values.remainder
    reach += FEW_ROUNDINGS * (values.size + np.abs(slope) * z.size)
    least, most = (heights - reach).min(axis=1), (heights + reach).max(axis=1)
    lower, upper = values.lower.min(axis=1), values.upper.max(axis=1)
    is_sloped = most - least < upper - lower
    around = BulkForm.between(np.where(is_sloped, least, lower), np.where(is_sloped, most, upper))
    return Band(np.where(is_sloped, slope[:, 0], 0), around.centre, around.remainder, lower, upper)


@dataclass(frozen=True)
class Chain:
    """Layers in which each row depends on one *root*, an entry of an earlier value that has a form."""

    layers: Mapping[int, ConeLayer]
    """By the number of its value. Only the last gets a form."""
    roots: Mapping[int, Indices]
    """Of each layer's rows. Entries are numbered through all values in order."""
    firsts: Indices
    """The number of each value's first entry."""

    @property
    def sources(self) -> list[int]:
        return sorted(
            {link.source for layer in self.layers.values() for link in layer.links} - {*self.layers}
        )

    def band(self, values: Mapping[int, BulkForm]) -> tuple[Band, BulkForm]:
        """And its argument, which is each row's root. Each round adds knots where the last was loose."""
        picks, even = self._picks(), np.linspace(0, 1, _PIECES_IN_A_ROUND + 1)
        shares = {source: np.tile(even, (len(values[source].centre), 1)) for source in self.sources}
        for rounds_left in reversed(range(_ROUNDS)):
            pieces = {n: _pieces(values[n].lower, values[n].upper, own) for n, own in shares.items()}
            roots, found = self._on_pieces(pieces, picks)
            if rounds_left:
                looseness = _looseness(found).reshape(len(found.centre), 2, -1).sum(axis=1)
                shares = {p.source: _refined(shares[p.source], p.weight.T @ looseness) for p in picks}
        nothing = np.zeros(len(found.centre))
        return _fitted(roots, found), summed(ConeLayer(picks, nothing, nothing), values)

    def _on_pieces(
        self, pieces: Mapping[int, BulkForm], picks: tuple[Link, ...]
    ) -> tuple[BulkForm, BulkForm]:
        """Each row's root and its value on all pieces, and then on them again with any jump taken."""
        count, below, above = pieces[self.sources[0]].centre.shape[1], [], []
        step = max(_VALUES_AT_ONCE // max(layer.size for layer in self.layers.values()), 1)
        for start in range(0, count, step):
            lanes = slice(start, min(start + step, count))
            some = {source: BulkForm(*(part[:, lanes] for part in form)) for source, form in pieces.items()}
            found, has_jumps = self._followed(some, lanes.stop - start, above=False)
            below.append(found)
            above.append(self._followed(some, lanes.stop - start, above=True)[0] if has_jumps else found)
        # Each row picks one entry or none, so these sums are exact.
        picked = [[pick.times(pick.weight, part) for part in pieces[pick.source]] for pick in picks]
        roots = BulkForm(*(np.sum(parts, axis=0) for parts in zip(*picked, strict=True)))
        return _joined([roots, roots]), _joined(below + above)

    def _picks(self) -> tuple[Link, ...]:
        roots, links = self.roots[max(self.layers)], []
        for source in self.sources:
            first, end = self.firsts[source : source + 2]
            rows = np.flatnonzero((first <= roots) & (roots < end))
            weight = csr_array((np.ones(len(rows)), (rows, roots[rows] - first)), (len(roots), end - first))
            links.append(Link(source, weight, 0 * weight))
        return tuple(links)

    def _followed(self, pieces: Mapping[int, BulkForm], lanes: int, above: bool) -> tuple[BulkForm, bool]:
        """The last layer on each piece, and whether a piece has a jump.

        The first step that jumps once on a piece is held at the level below or above, so two calls cover it.
        """
        values, known = dict(pieces), np.unique(np.concatenate(list(self.roots.values())))
        is_held = np.zeros((len(known), lanes), bool)
        for number, layer in self.layers.items():
            form = summed(layer, values, (lanes,)).tightened().checked()
            assert not isinstance(layer.activation, Joint)
            if isinstance(layer.activation, Curve) and layer.activation.facts.to_jump:
                lower, upper = layer.activation.range(form.lower, form.upper)
                roots, rows = np.unique(np.searchsorted(known, self.roots[number]), return_index=True)
                jumps = np.zeros(lower.shape, bool)
                jumps[rows] = (upper - lower == 1)[rows] & ~is_held[roots]
                is_held[roots] |= jumps[rows]
                level = upper if above else lower
                form = BulkForm.between(np.where(jumps, level, lower), np.where(jumps, level, upper))
            elif layer.activation != Identity():
                form = _activated(layer.activation, form)
            values[number] = form
        return form, bool(is_held.any())


def chains_of(cone: Cone) -> dict[int, Chain | None]:
    """The values that get forms, each with the chain that it ends, or with None if it is an ordinary layer.

    A value gets a form if a row that mixes variables reads it. What follows then starts from that form.
    """
    firsts, layers = np.cumsum([0, *cone.sizes]), dict(enumerate(cone.layers, 1))
    support = cache(lambda link: coo_array(link.unrolled().magnitude > 0))
    has_form, is_ordinary, before = {0, len(layers)}, set[int](), -1
    roots: dict[int, Indices] = {}
    while before < (before := len(is_ordinary)):
        neurons: dict[int, Floats] = {}  # of each value without a form: how many lie behind each row
        for number, layer in layers.items():
            if number in is_ordinary:
                continue
            least, most = np.full(layer.size, firsts[-1]), np.full(layer.size, _CONSTANT)
            count = np.full(layer.size, float(layer.activation != Identity()))
            for link in () if isinstance(layer.activation, Joint) else layer.links:
                reads, is_root = support(link), link.source in has_form
                own = firsts[link.source] + reads.col if is_root else roots[link.source][reads.col]
                np.minimum.at(least, reads.row, np.where(own == _CONSTANT, firsts[-1], own))
                np.maximum.at(most, reads.row, own)
                count = count if is_root else count + reads @ neurons[link.source]
            roots[number], neurons[number] = most, count
            if (least < most).any() or most.max() == _CONSTANT or (number in has_form and count.max() < 2):
                is_ordinary.add(number)
                has_form |= {number, *(link.source for link in layer.links)}

    def chain(last: int) -> Chain:
        own = {last}
        for number in range(last, 0, -1):
            own |= {link.source for link in layers[number].links if number in own} - has_form
        return Chain({n: layers[n] for n in sorted(own)}, {n: roots[n] for n in own}, firsts)

    return {number: None if number in is_ordinary else chain(number) for number in sorted(has_form - {0})}
