"""Pictures of a closed loop: its runs, the proved sets and the unsafe set."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from preshrunk.analysis.reach_sets import StepSet, sample_starts
from preshrunk.model.arrays import Floats
from preshrunk.model.loop_evidence import LoopEvidence
from preshrunk.model.query import Constraint, constraints_of
from preshrunk.model.verification import Verification
from preshrunk.problem.conditions import hazards_of
from preshrunk.problem.flow import FlowProblem
from preshrunk.problem.loop_problem import LoopProblem
from preshrunk.report.figures import encode_figure

_RUNS = 60
_MOST_STATES = 8
_PANELS_IN_A_ROW = 3
_PIXELS = 400
_NEAR = 10  # times the spread of the runs
_LARGEST_DRAWN = 1e100
_RUN, _PROVED, _UNSAFE, _MARKED = "#555555", "#2463a5", "#f3b9bf", "#c0182b"


@dataclass(frozen=True, eq=False)
class _Scene:
    """One controller's runs, as [run, step, state]. The first is the counterexample or the least safe."""

    problem: LoopProblem
    runs: Floats
    violated: bool
    sets: Sequence[StepSet]

    @staticmethod
    def of(problem: LoopProblem, found: Verification | None, sets: Sequence[StepSet], seed: int) -> "_Scene":
        starts = sample_starts(problem, _RUNS, seed)
        violation = found and found.counterexample
        if violation:
            starts = np.vstack([violation.inputs, starts])
        runs = problem.loop.simulate(problem.controller, starts)[0]
        if (
            found and isinstance(found.proof, LoopEvidence) and found.proof.run
        ):  # it may need its disturbances
            own = FlowProblem.like(problem).rerun(found.proof.run)[0].states[: runs.shape[1]]
            runs[0, : len(own)] = own
        if not violation:
            slack = [problem.slack(run[0], run[problem.loop.horizon.window]).min() for run in runs]
            runs = runs[np.argsort(slack)]
        return _Scene(problem, np.where(np.abs(runs) < _LARGEST_DRAWN, runs, np.nan), bool(violation), sets)

    def unsafe(self, step: int, varied: dict[int, Floats]) -> np.ndarray:
        """Where the first run would be unsafe at that step, if these states had these values instead."""
        shape = next(iter(varied.values())).shape
        if not len(self.runs):
            return np.zeros(shape, bool)
        states = np.tile(self.runs[0, step], (math.prod(shape), 1))
        for state, values in varied.items():
            states[:, state] = values.ravel()
        return (self.problem.slack(self.runs[0, 0], states) <= 0).reshape(shape)


def reach_picture(
    problem: LoopProblem, found: Verification, sets: Sequence[StepSet], kind: str, seed: int
) -> bytes:
    """Each state against the steps, and the plane of two of them. `kind` is png, svg or pdf."""
    scene, states = _Scene.of(problem, found, sets, seed), _states_shown(problem)
    count = len(states) + (len(states) > 1)
    rows, columns = math.ceil(count / _PANELS_IN_A_ROW), min(count, _PANELS_IN_A_ROW)
    figure = Figure(figsize=(max(4.2 * columns, 9), 3.4 * rows + 1), layout="constrained")
    panels = [figure.add_subplot(rows, columns, number + 1) for number in range(count)]
    for panel, state in zip(panels, sorted(states), strict=False):
        _draw_steps(panel, scene, state, _limits([scene], state))
    if len(states) > 1:
        _draw_plane(panels[-1], scene, *sorted(states[:2]))
    model = "" if problem.loop.is_continuous else " of the discrete-time model"
    figure.suptitle(f"{found.verdict.in_words.capitalize()} ({problem.loop.when}{model})")
    _add_legend(figure, [scene])
    return encode_figure(figure, kind)


def runs_side_by_side(loops: dict[str, tuple[LoopProblem, Verification | None]], seed: int) -> Figure:
    """A column for each titled controller, from the same starting states and on the same scales."""
    scenes = [_Scene.of(problem, found, (), seed) for problem, found in loops.values()]
    states = sorted(_states_shown(scenes[0].problem))
    figure = Figure(figsize=(10, 2.2 * len(states) + 0.8), layout="constrained")
    panels = figure.subplots(len(states), len(scenes), sharex=True, sharey="row", squeeze=False)
    for row, state in zip(panels, states, strict=True):
        for panel, scene in zip(row, scenes, strict=True):
            _draw_steps(panel, scene, state, _limits(scenes, state))
            panel.label_outer()
    for panel, title in zip(panels[0], loops, strict=True):
        panel.set_title(title)
    _add_legend(figure, scenes)
    return figure


def _states_shown(problem: LoopProblem) -> list[int]:
    """The states to draw. Those that the unsafe set speaks of come first."""
    return list(dict.fromkeys([*_states_named(problem), *range(problem.stated.output_size)]))[:_MOST_STATES]


def _states_named(problem: LoopProblem) -> list[int]:
    size, hazards = problem.stated.input_size, hazards_of(problem.stated)
    read = (entry - size for _, unsafe in hazards for _, call in unsafe.calls for entry in call.operands)
    return [state for state in read if 0 <= state < size]


def _limits(scenes: Sequence[_Scene], state: int, steps: slice = slice(None)) -> tuple[float, float]:
    """Around the runs, and the edges of the unsafe set that are near them."""
    values = np.concatenate([scene.runs[:, steps, state].ravel() for scene in scenes])
    values = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
    edges = np.array(
        [
            float(edge.bound) / float(edge.outputs[0][1])
            for edge in _constraints(scenes[0].problem)
            if not edge.inputs and [index for index, _ in edge.outputs] == [state]
        ]
    )
    values = np.append(values, edges[np.abs(edges - values.mean()) <= _NEAR * np.ptp(values)])
    margin = 0.12 * np.ptp(values) + 1e-6 * np.abs(values).max() or 1
    return values.min() - margin, values.max() + margin


def _constraints(problem: LoopProblem) -> list[Constraint]:
    return [constraint for case in problem.stated.cases for constraint in constraints_of(case.unsafe)]


def _draw_steps(panel: Axes, scene: _Scene, state: int, limits: tuple[float, float]) -> None:
    horizon = scene.problem.loop.horizon
    if state in _states_named(scene.problem):
        heights = np.linspace(*limits, _PIXELS)
        unsafe = np.array([scene.unsafe(step, {state: heights}) for step in horizon.window]).T
        _shade(panel, unsafe, (horizon.first - 0.5, horizon.last + 0.5), limits)
    for entry in scene.sets:
        _outline(panel, (entry.step - 0.3, entry.step + 0.3), _ends(entry, state, limits))
    values = scene.runs[:, :, state]
    _draw_runs(panel, np.indices(values.shape)[1], values, scene.violated)
    panel.set(xlabel="step", ylabel=scene.problem.loop.state_names[state])
    panel.set(xlim=(-0.5, horizon.steps + 0.5), ylim=limits)
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))


def _draw_plane(panel: Axes, scene: _Scene, across: int, up: int) -> None:
    """Draws two states at the window's steps alone, since runs may pass the unsafe set at any other."""
    problem, runs = scene.problem, scene.runs
    horizon, names = problem.loop.horizon, problem.loop.state_names
    steps = slice(horizon.first, horizon.last + 1)
    widths, heights = _limits([scene], across, steps), _limits([scene], up, steps)
    worst = horizon.window[problem.slack(runs[0, 0], runs[0, steps]).argmin()] if len(runs) else 0
    x, y = np.meshgrid(np.linspace(*widths, _PIXELS), np.linspace(*heights, _PIXELS))
    _shade(panel, scene.unsafe(worst, {across: x, up: y}), widths, heights)
    for entry in scene.sets:
        if entry.step in horizon.window:
            _outline(panel, _ends(entry, across, widths), _ends(entry, up, heights))
    _draw_runs(panel, runs[:, steps, across], runs[:, steps, up], scene.violated)
    panel.set(title=horizon.in_words, xlabel=names[across], ylabel=names[up], xlim=widths, ylim=heights)


def _ends(entry: StepSet, state: int, limits: tuple[float, float]) -> Floats:
    """An end that is out of sight stays out of sight, but finite."""
    low, high = limits
    return np.clip([entry.lower[state], entry.upper[state]], 2 * low - high, 2 * high - low)


def _shade(panel: Axes, unsafe: np.ndarray, across: tuple[float, float], up: tuple[float, float]) -> None:
    colours = ListedColormap(["white", _UNSAFE])
    placing = {"extent": (*across, *up), "origin": "lower", "aspect": "auto", "interpolation": "nearest"}
    panel.imshow(unsafe, colours, vmin=0, vmax=1, **placing)  # type: ignore[arg-type]


def _outline(panel: Axes, across: ArrayLike, up: ArrayLike) -> None:
    (left, right), (bottom, top) = np.array([across, up])
    panel.add_patch(
        Rectangle((left, bottom), right - left, top - bottom, fc=(_PROVED, 0.06), ec=_PROVED, zorder=3)
    )


def _draw_runs(panel: Axes, across: Floats, up: Floats, violated: bool) -> None:
    panel.plot(across.T, up.T, ".-", color=_RUN, lw=0.5, ms=2, alpha=0.35)
    panel.plot(across[:1].T, up[:1].T, ".-", color=_MARKED if violated else "black", lw=1.2, ms=4, zorder=4)


def _add_legend(figure: Figure, scenes: Sequence[_Scene]) -> None:
    keys = [
        Line2D([], [], color=_RUN, lw=0.8, label="simulated runs"),
        Patch(color=_UNSAFE, label="unsafe (other states as on the marked run)"),
    ]
    for violated in sorted({scene.violated for scene in scenes}):
        colour, label = (_MARKED, "counterexample") if violated else ("black", "least safe run seen")
        keys.append(Line2D([], [], color=colour, marker=".", label=label))
    if any(scene.sets for scene in scenes):
        keys.append(Patch(fc=(_PROVED, 0.06), ec=_PROVED, label="proved set"))
    figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False)
