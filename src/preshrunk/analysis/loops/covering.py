"""Cuts a box into cells until a flowpipe shows each of them safe."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from preshrunk.flowpipes.following import Fate, Follower, StartCell
from preshrunk.model.arrays import Floats
from preshrunk.model.deadline import Deadline
from preshrunk.model.loop_evidence import MOST_LEVELS, Tree

_CELLS_FOR_A_THREAD = 8  # at a time, where there are several threads
_NARROWEST = 2.0**-22  # a cell's side, as a share of the box's
_MOST_STEPS_IN_A_PIPE = 2**17
_TIME_BLAME = 0.5  # its weight beside a side's


@dataclass(eq=False)
class _Node:
    cell: StartCell
    share: float
    side: int | None = None
    halves: tuple["_Node", ...] = ()


@dataclass(eq=False)
class Cutting:
    """A depth-first search that goes on a wave of cells at a time."""

    follower: Follower
    steps: int
    is_continuous: bool
    boxed_steps: int = 0
    pipes: int = 0
    work: int = 0
    """In periods that were followed."""
    done: float = 0.0
    """The share of the box that is shown safe."""
    stuck: tuple[StartCell, Fate] | None = None
    """A cell that fails, and that neither cuts nor shorter steps can help."""
    doubts: list[StartCell] = field(default_factory=list)
    """The cells that failed last."""
    boxes: Floats | None = None
    longest: int = 0
    """The most periods that a cell's runs were followed for."""

    def __post_init__(self) -> None:
        self._root = _Node(self.follower.whole, 1.0)
        self._waiting = [self._root]

    @property
    def is_proved(self) -> bool:
        return not (self._waiting or self.stuck)

    @property
    def is_over(self) -> bool:
        return bool(self.stuck) or not self._waiting

    def advance(self, deadline: Deadline, threads: int, each: Callable[..., Iterator[Fate]] = map) -> None:
        """`each` maps over the wave, as a pool of that many threads does."""
        wave = self._waiting[-1 if threads == 1 else -_CELLS_FOR_A_THREAD * threads :]

        follow = partial(_follow, self.follower, self.steps, deadline, self.boxed_steps)
        fates = list((each if len(wave) > 1 else map)(follow, [node.cell for node in wave]))
        if not deadline.left and not all(fate.is_shown for fate in fates):
            return
        del self._waiting[-len(wave) :]
        for node, fate in zip(wave, fates, strict=True):
            self.pipes, self.work = self.pipes + 1, self.work + fate.work
            if fate.is_shown:
                self.done, self.longest = self.done + node.share, max(self.longest, fate.step)
                self.boxes = hull(self.boxes, fate.boxes)
            else:
                self.doubts = [*self.doubts[-63:], node.cell]
                self._refine(node, fate)

    def _refine(self, node: _Node, fate: Fate) -> None:
        cell, whole = node.cell, self.follower.whole
        widths, is_open = cell.upper - cell.lower, np.zeros(len(cell.lower) + 1, bool)
        least = np.maximum(_NARROWEST * (whole.upper - whole.lower), 2.0**-36 * abs(cell.lower))
        is_open[self.follower.free] = (widths > least)[self.follower.free]
        is_open[-1] = self.is_continuous and cell.level < MOST_LEVELS
        is_open[-1] &= (fate.step + 1) << cell.level < _MOST_STEPS_IN_A_PIPE
        blame = fate.blame * np.append(np.ones(len(widths)), _TIME_BLAME)
        if not blame[is_open].any():  # the widest side, then
            blame = np.append(
                widths / np.maximum(whole.upper - whole.lower, 1e-300), 2.0 ** -(3 * cell.level + 3)
            )
        if not is_open.any():
            self.stuck = cell, fate
        elif (side := int(np.where(is_open, blame, -1).argmax())) == len(widths):
            node.cell = cell._replace(level=cell.level + 1)
            self._waiting.append(node)
        else:
            node.side, node.halves = (
                side,
                tuple(_Node(half, node.share / 2) for half in self.follower.halves(cell, side)),
            )
            self._waiting += node.halves

    def _nodes(self) -> Iterator[_Node]:
        waiting = [self._root]
        while waiting:
            yield (node := waiting.pop())
            waiting += node.halves[::-1]

    @property
    def tree(self) -> Tree:
        return tuple(-1 - node.cell.level if node.side is None else node.side for node in self._nodes())

    @property
    def cells(self) -> list[StartCell]:
        return [node.cell for node in self._nodes() if node.side is None]


def _follow(follower: Follower, steps: int, deadline: Deadline, boxes: int, cell: StartCell) -> Fate:
    return follower.follow(cell, steps, deadline, boxes=boxes)


def hull(first: Floats | None, second: Floats) -> Floats:
    """Of boxes whose last axis is their two ends."""
    if first is None:
        return second
    return np.stack(
        [np.minimum(first[..., 0], second[..., 0]), np.maximum(first[..., 1], second[..., 1])], -1
    )
