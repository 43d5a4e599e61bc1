"""Boxes around a loop's states from flowpipes, and whether its start is unsafe."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from preshrunk.analysis.loops.attack import starts_in
from preshrunk.analysis.loops.covering import Cutting, hull
from preshrunk.analysis.reach_sets import StepSet
from preshrunk.flowpipes.following import Fate, Follower, StartCell
from preshrunk.flowpipes.programs import chains_of
from preshrunk.formats.runnable import model_of
from preshrunk.model.arrays import Floats
from preshrunk.model.deadline import Deadline
from preshrunk.problem.conditions import holds
from preshrunk.problem.flow import FlowProblem

_REFINEMENTS = 4
_SIMULATED_RUNS, _MOST_SIMULATED_STATES = 128, 2**18
_LOOKS_AT_THE_START = 4000


def flow_sets(
    problem: FlowProblem, cuttings: Sequence[Cutting], deadline: Deadline, seed: int
) -> tuple[StepSet, ...]:
    """A box for each step from 1 on. A proof that went through all steps has them already."""
    steps, chains, random = problem.loop.horizon.steps, chains_of(problem), np.random.default_rng([seed, 21])
    boxes = []
    for case, hazard in enumerate(problem.hazards):
        cutting = cuttings[case] if len(cuttings) == len(problem.hazards) else None
        if (
            cutting
            and cutting.is_proved
            and cutting.boxes is not None
            and np.isfinite(cutting.boxes[1:]).all()
            and cutting.boxes.size
        ):
            boxes.append(cutting.boxes)
        else:
            follower = Follower(problem, chains, hazard)
            boxes.append(
                _boxes(follower, cutting.cells if cutting else [follower.whole], steps, deadline, problem)
            )
    count = max(min(_SIMULATED_RUNS, _MOST_SIMULATED_STATES // steps) // len(problem.hazards), 2)
    starts = np.vstack([starts_in(hazard.box, count, random) for hazard in problem.hazards])
    dynamics, controller = problem.loop.dynamics, model_of(problem.controller)
    seen = np.full((steps + 1, len(starts[0]), 2), np.nan)
    for step, period in enumerate(
        dynamics.periods(controller, starts, steps, dynamics.gusts(random, len(starts), steps)), 1
    ):
        seen[step] = np.column_stack([np.fmin.reduce(period.states[-1]), np.fmax.reduce(period.states[-1])])
        if not deadline.left:
            break
    proved = reduce(hull, boxes)
    # The simulation has an error of its own, and must not seem to leave the proved box.
    ends = np.concatenate([proved, seen.clip(proved[..., :1], proved[..., 1:])], axis=2)
    return tuple(StepSet(step, *map(tuple, ends[step].T.tolist())) for step in range(1, steps + 1))


def _boxes(
    follower: Follower, cells: list[StartCell], steps: int, deadline: Deadline, problem: FlowProblem
) -> Floats:
    """Each round of halving the cells gives boxes that hold, and what is left is common to them all."""
    best = np.tile([-np.inf, np.inf], (steps + 1, len(follower.whole.lower), 1))
    while deadline.left:
        fates = [follower.follow(cell, steps, deadline, judged=False, boxes=steps) for cell in cells]
        found = reduce(hull, map(_as_far_as_followed, fates))
        best = np.stack([np.maximum(best, found)[..., 0], np.minimum(best, found)[..., 1]], -1)
        if sum(2**cell.level for cell in cells) >= 2**_REFINEMENTS or not any(
            fate.blame.any() for fate in fates
        ):
            break
        sides = [int(fate.blame[: None if problem.loop.is_continuous else -1].argmax()) for fate in fates]
        cells = [
            part
            for cell, side in zip(cells, sides, strict=True)
            for part in (
                follower.halves(cell, side)
                if side < len(cell.lower)
                else [cell._replace(level=cell.level + 1)]
            )
        ]
    return best


def _as_far_as_followed(fate: Fate) -> Floats:
    boxes = fate.boxes.copy()
    boxes[0] = boxes[len(boxes) if fate.is_shown else fate.whole_steps + 1 :] = -np.inf, np.inf
    return boxes


def start_is_unsafe(problem: FlowProblem, seed: int) -> bool | None:
    """Whether the starting set meets the unsafe set. None where they come too close to tell."""
    chains, random = chains_of(problem), np.random.default_rng([seed, 22])
    answer: bool | None = False
    for hazard in problem.hazards:
        points = starts_in(hazard.box, 256, random)
        if hazard.unsafe.run(np.hstack([points, points])).any():
            return True
        follower = Follower(problem, chains, hazard)
        waiting, widths = [follower.whole], follower.whole.upper - follower.whole.lower
        for _ in range(_LOOKS_AT_THE_START // len(problem.hazards)):
            if waiting and not follower.starts_safe(cell := waiting.pop()):
                if holds(
                    hazard.unsafe, middle := hazard.box.snapped((cell.lower + cell.upper) / 2), middle[None]
                )[0]:
                    return True
                waiting += follower.halves(
                    cell, int(((cell.upper - cell.lower) / (widths + 1e-300)).argmax())
                )
        answer = None if waiting else answer
    return answer
