"""Both controllers' runs far beyond the proved horizon. A proof for forty steps says nothing of the next."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from preshrunk.formats.runnable import Runnable
from preshrunk.model.arrays import Floats, Indices, inside
from preshrunk.problem.closed_loop import Loop
from preshrunk.problem.conditions import Hazard, Nearness

_TIMES_THE_HORIZON, _FEWEST_STEPS, _MOST_STEPS = 25, 1000, 5000
_TAIL = 0.2  # the last share of a run, which shows where it ends up
_SETTLED = 0.1  # a state's range in the tails, beside its range in all
_ASTRAY = 0.025  # of a state's range in all, beyond half its range in the tails
_LARGEST_STATE = 1e30


def length_of(loop: Loop) -> int:
    steps = loop.horizon.steps
    return max(min(max(_TIMES_THE_HORIZON * steps, _FEWEST_STEPS), _MOST_STEPS), 2 * steps)


class Simulated(NamedTuple):
    states: Floats
    """[run, step, state]"""
    margins: Floats
    """[run, period, condition]. They are infinite before the window, and where a condition does not apply."""

    @property
    def safe_steps(self) -> Indices:
        """How many periods each run lasts until it is unsafe or diverges."""
        diverges = ~np.all(np.abs(self.states[:, 1:]) < _LARGEST_STATE, axis=2)
        fails = np.asarray(np.any(self.margins < 0, axis=2) | diverges)
        return np.where(fails.any(axis=1), fails.argmax(axis=1), fails.shape[1])


def simulate(
    loop: Loop,
    controller: Runnable,
    starts: Floats,
    gusts: Floats,
    conditions: Sequence[tuple[Hazard, Nearness]],
) -> Simulated:
    """For as many periods as there are `gusts`. The window is taken to have no end."""
    states, margins = [starts], np.full((len(starts), len(gusts), len(conditions)), np.inf)
    dynamics, begins = loop.dynamics.fitted(controller, starts, 1e-4), loop.horizon.begins
    for step, period in enumerate(dynamics.periods(controller, starts, len(gusts), gusts), 1):
        states.append(period.states[-1].copy())
        for number, (_, nearness) in enumerate(conditions if step >= begins else ()):
            margins[:, step - 1, number] = nearness(starts, period.states[0 if step > begins else -1 :]).min(
                axis=0
            )
    for number, (hazard, _) in enumerate(conditions):
        margins[~inside(starts, *hazard.box.outer), :, number] = np.inf
    return Simulated(np.stack(states, axis=1), margins)


@dataclass(frozen=True, kw_only=True)
class LongRuns:
    """Simulated from the same starts, with the same disturbances. None of it is proved."""

    runs: int
    steps: int
    unsafe_before: int
    """The original's runs that break a property, at any time from the window's start, or that diverge."""
    unsafe_after: int
    fails_sooner: int
    """The runs that the new network keeps safe for under half as long as the original does."""
    fails_later: int
    """And the reverse."""
    settling: tuple[str, ...]
    """The states that settle in the original's runs, if those are safe."""
    astray: int
    """The new network's runs in which one of those ends up elsewhere."""
    largest_offset: float
    """Of such a state from where the original's runs end up, as a share of its whole range in them."""

    @staticmethod
    def of(before: Simulated, after: Simulated, names: Sequence[str], horizon: int) -> "LongRuns":
        runs, steps = before.margins.shape[:2]
        tails = [each.states[:, -max(round(_TAIL * steps), 1) :] for each in (before, after)]
        with np.errstate(all="ignore"):
            low, high, travel = tails[0].min((0, 1)), tails[0].max((0, 1)), np.ptp(before.states, axis=(0, 1))
            # A repair differs on purpose.
            settles = (high - low < _SETTLED * travel) & (before.safe_steps >= horizon).all()
            beyond = np.nan_to_num(np.maximum(low - tails[1], tails[1] - high), nan=np.inf, posinf=np.inf)
            offsets = (beyond.max(axis=1).clip(0) / travel)[:, settles]
            allowed = (_ASTRAY + (high - low) / 2 / travel)[settles]
        return LongRuns(
            runs=runs,
            steps=steps,
            unsafe_before=int((before.safe_steps < steps).sum()),
            unsafe_after=int((after.safe_steps < steps).sum()),
            fails_sooner=int((2 * after.safe_steps < before.safe_steps).sum()),
            fails_later=int((2 * before.safe_steps < after.safe_steps).sum()),
            settling=tuple(name for name, each in zip(names, settles, strict=True) if each),
            astray=int((offsets > allowed).any(axis=1).sum()),
            largest_offset=float(offsets.max(initial=0).clip(max=_LARGEST_STATE)),
        )

    @property
    def flaw(self) -> str | None:
        """How the new network fails where the original does not. Where both do, chance gets its due."""
        some = f"of {self.runs} simulated runs of {self.steps:,} steps"
        if self.unsafe_after > self.unsafe_before + 2 * np.sqrt(self.unsafe_before):
            before = self.unsafe_before or "none"
            return f"it is unsafe in {self.unsafe_after} {some}, and the original in {before}"
        if self.fails_sooner > self.fails_later + 3 * np.sqrt(self.fails_sooner + self.fails_later):
            return f"in {self.fails_sooner} {some} it is safe for under half as long as the original"
        return f"in {self.astray} {some} it does not end up where the original does" if self.astray else None

    @property
    def in_words(self) -> str:
        ending = ""
        if self.settling:
            ending = f" It ends up where the original does in {', '.join(self.settling)}, give or take"
            ending += f" {self.largest_offset:.2%} of the range that each covers."
        return (
            f"In {self.runs} simulated runs of {self.steps:,} steps, which prove nothing, the new network is "
            f"unsafe in {self.unsafe_after} and the original in {self.unsafe_before}.{ending}"
        )
