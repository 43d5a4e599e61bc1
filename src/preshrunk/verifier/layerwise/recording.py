"""Bounds and multipliers as the steps of a proof by levels."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from preshrunk.model.arrays import Floats, Indices
from preshrunk.model.certificate import BOUNDS, COMBINE, ENTRY, SLOPES
from preshrunk.model.level_proofs import SYMBOLS, TIGHTEN
from preshrunk.problem.levels.graph import LevelGraph
from preshrunk.verifier.layerwise.alpha_beta import DualPass, Lagrangian, Multipliers
from preshrunk.verifier.layerwise.kernels import HIGH_SLOPE, LOW_SLOPE
from preshrunk.verifier.layerwise.propagation import Propagation
from preshrunk.verifier.recording.journal import NOWHERE, Journal, is_recording


def _entries(names: Indices, first: ArrayLike, second: ArrayLike) -> NDArray[Any]:
    entries = np.empty(len(names), ENTRY)
    entries["variable"], entries["first"], entries["second"] = names, first, second
    return entries


def note_pass(journal: Journal, slot: int, found: Propagation) -> int:
    """Gives the slot for the next step."""
    if not is_recording(journal):
        return NOWHERE
    bounds, graph, listed = found.bounds, found.bounds.graph, np.concatenate(found.listed)
    if len(smooth := listed[graph.is_smooth[listed]]):
        slopes = bounds.lines[smooth, LOW_SLOPE], bounds.lines[smooth, HIGH_SLOPE]
        slot = journal.add_with(slot, SLOPES, 0, _entries(graph.names[smooth], *slopes))
    if zonotope := found.zonotope:
        symbols = _entries(graph.names[np.concatenate(zonotope.symbols)], 0, 0)
        reaches = zonotope.restarts
        entries = np.append(symbols, _entries(graph.names[list(reaches)], list(reaches.values()), 0))
        slot = journal.add_with(slot, SYMBOLS, zonotope.end, entries)
    entries = _entries(graph.names[listed], bounds.lower[listed], bounds.upper[listed])
    return journal.add_with(slot, BOUNDS, found.thoroughness.reach, entries)


def slopes_of(lagrangian: Lagrangian, lanes: Multipliers, found: DualPass, lane: int) -> NDArray[Any]:
    """An entry for each neuron at which the lane has left CROWN's rule."""
    graph, slopes, sides = lagrangian.graph, found.slopes[:, lane], lanes.sides[:, lane]
    is_tuned = lagrangian.is_relu & (found.coefficients[:, lane] > 0) & (slopes != lagrangian.first_numbers)
    own = np.flatnonzero(is_tuned | (sides != 0) | graph.is_smooth[lagrangian.variables])
    return _entries(
        graph.names[lagrangian.variables[own]], slopes[own], -sides[own] * lanes.numbers[own, lane]
    )


def note_refutation(
    journal: Journal, slot: int, group: int, graph: LevelGraph, aims: Floats, slopes: NDArray[Any]
) -> int:
    """With these weights on the conditions. Gives the slot for the next step."""
    conditions = _entries(graph.levels[-1].names[aims != 0], 0, aims[aims != 0])
    return journal.add_with(slot, COMBINE, group, np.append(slopes, conditions))


def note_tightening(
    journal: Journal, slot: int, name: int, sign: float, lowest: float, slopes: NDArray[Any] | None
) -> int:
    """That sign * z is at least `lowest`. Gives the slot for the next step."""
    if slopes is None:
        return NOWHERE
    return journal.add_with(
        slot, COMBINE, TIGHTEN, np.append(_entries(np.array([name]), lowest, sign), slopes)
    )
