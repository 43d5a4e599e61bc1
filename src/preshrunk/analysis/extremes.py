"""How far each output goes on a union of boxes: attained from inside, and proved from outside."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from preshrunk.analysis.sweeping import tighten
from preshrunk.analysis.tightening import DEFAULT_TOLERANCE, RangeTightening
from preshrunk.data.climbing import peaks
from preshrunk.data.regions import spread_over
from preshrunk.formats.runnable import Runnable, run_on
from preshrunk.model.arrays import Floats, in_chunks
from preshrunk.model.network import Network
from preshrunk.model.progress import Progress, quiet
from preshrunk.model.query import Box
from preshrunk.verifier.allowance import Allowance

_ROUNDING, _UNDERFLOW = 1e-11, 1e-300  # far more than working out a Softmax's limits loses
_OUTPUTS_RUN, _MOST_OUTPUTS_TO_CLIMB = 16, 256


@dataclass(frozen=True)
class Extreme:
    """One end of an output's range."""

    proved: float
    """The output never passes this. It is infinite where nothing was proved."""
    attained: float
    inputs: tuple[float, ...]
    """Where the output is `attained`."""


@dataclass(frozen=True)
class Range:
    lower: Extreme
    upper: Extreme


@dataclass(frozen=True)
class Extremes:
    ranges: tuple[Range, ...]
    converged: bool
    """Whether every gap is within the tolerance."""
    branches: int

    @property
    def proved(self) -> tuple[Floats, Floats]:
        """The lower and the upper corner of a box that holds every output."""
        lower, upper = np.array([(each.lower.proved, each.upper.proved) for each in self.ranges]).T
        return lower, upper


def extremes(
    network: Network,
    boxes: Sequence[Box],
    *,
    timeout: float | None = None,
    max_branches: int | None = None,
    tolerance: float | None = None,
    share: float = DEFAULT_TOLERANCE,
    threads: int | None = None,
    seed: int = 0,
    progress: Progress = quiet,
) -> Extremes:
    """The range of each logit, tightened until every gap is within `tolerance` or a limit is reached.

    `tolerance` is in the outputs' units, and by default is that `share` of each attained range.
    """
    allowance = Allowance(timeout, max_branches, threads, seed, progress)
    search = RangeTightening(
        network, boxes, spread_over(network, boxes, allowance.random), tolerance, share=share
    )
    search.start(allowance)
    for _ in tighten(search, allowance):
        allowance.report(f"tightening: the widest gap is {np.max(search.proved - search.levels):.3g}")
    return Extremes(ranges_of(search), search.has_converged, allowance.branches)


def ranges_of(search: RangeTightening) -> tuple[Range, ...]:
    def end(index: int, sign: int) -> Extreme:
        proved, attained = (sign * float(values[index]) + 0.0 for values in (search.proved, search.attained))
        return Extreme(proved, attained, tuple(search.inputs[index].tolist()))

    size = len(search.proved) // 2
    return tuple(Range(end(size + output, -1), end(output, 1)) for output in range(size))


def of_outputs(
    network: Network, boxes: Sequence[Box], logits: Sequence[Range], random: np.random.Generator
) -> tuple[Range, ...]:
    """Ranges after any Softmax, from those of the logits, with a last search for what is attained."""

    def signed(points: Floats) -> Floats:
        outputs = network(points)
        return np.stack([-outputs, outputs], axis=2).reshape(len(points), -1)

    starts = np.array([end.inputs for each in logits for end in (each.lower, each.upper)])
    points = (
        peaks(signed, network, boxes, starts, random) if len(logits) <= _MOST_OUTPUTS_TO_CLIMB else starts
    )
    distinct, which = np.unique(points, axis=0, return_inverse=True)
    outputs = in_chunks(network, distinct)[which.ravel(), np.arange(len(points)) // 2]
    proved = _after_softmax(network, np.array([(each.lower.proved, each.upper.proved) for each in logits]))
    ends = [
        Extreme(limit, float(outputs[end]), tuple(points[end].tolist()))
        for end, limit in enumerate(proved.ravel().tolist())
    ]
    return tuple(map(Range, ends[::2], ends[1::2]))


def rounding_notes(source: Runnable, ranges: Sequence[Range]) -> tuple[str, ...]:
    """A warning if the file, run where the ends are attained, goes well past a range that is proved."""
    points = np.array([end.inputs for each in ranges[:_OUTPUTS_RUN] for end in (each.lower, each.upper)])
    lower, upper = np.array([(each.lower.proved, each.upper.proved) for each in ranges]).T
    outputs, room = run_on(source, points), DEFAULT_TOLERANCE * np.maximum(np.abs(lower), np.abs(upper))
    return tuple(
        f"WARNING: rounding takes output {output} to {outputs[row, output]:.6g} when the file is run."
        for row, output in np.argwhere((outputs < lower - room) | (outputs > upper + room))[:1]
    )


def _after_softmax(network: Network, logits: Floats) -> Floats:
    """A probability rises with its own logit, and falls with every rival's. Rows are (lower, upper)."""
    limits, outward = logits.copy(), np.array([-1, 1])
    for group in network.softmax:
        rivals = logits[list(group), ::-1]
        for place, output in enumerate(group):
            leads = np.delete(rivals, place, axis=0) - logits[output]
            log = -np.logaddexp.reduce(leads, axis=0, initial=0)
            log = np.minimum(log * (1 - outward * _ROUNDING) + outward * _ROUNDING, 0)
            limits[output] = log if network.log_softmax else (np.exp(log) + outward * _UNDERFLOW).clip(0, 1)
    return limits
