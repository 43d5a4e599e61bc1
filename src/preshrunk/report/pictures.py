"""The report's pictures, each with its caption."""

import base64
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

from preshrunk.formats.runnable import model_of
from preshrunk.problem.closed_loop import Loop
from preshrunk.report.comparison import TITLES, SideBySide
from preshrunk.report.figures import encode_figure
from preshrunk.report.trajectories import runs_side_by_side
from preshrunk.shrinking.goals.loops import LoopSafetyGoal
from preshrunk.shrinking.job import Job
from preshrunk.shrinking.result import Shrunk

_MOST_LOOPS = 4
_CALLS_FOR_RUNS, _RUNS = 0.3, 100  # a black box that cannot give so many for that share gets no picture
_BLUE, _RED = "#2463a5", "#c0182b"


@dataclass(frozen=True)
class Picture:
    uri: str
    caption: str

    @staticmethod
    def of(figure: Figure, caption: str) -> "Picture":
        return Picture(
            "data:image/png;base64," + base64.b64encode(encode_figure(figure, dpi=170)).decode(), caption
        )


def both_networks(job: Job, result: Shrunk) -> Picture:
    assert result.network
    # A closed loop's property bounds where runs start, and applies wherever they go.
    numbers = {item.name: number for number, item in enumerate(result.properties, 1)}
    numbered = ((numbers[item.name], item) for item in (() if loop_of(job) else job.properties))
    regions = {
        str(number): [case.box for case in item.query.cases]
        for number, item in numbered
        if item.query.is_end_to_end
    }
    comparison = SideBySide(job.original, result.network, job.usage.choosing, job.decision, job.signals)
    return Picture.of(*comparison.draw(regions=regions))


def loop_of(job: Job) -> Loop | None:
    return next((goal.loop for goal in job.goals if isinstance(goal, LoopSafetyGoal)), None)


def both_loops(job: Job, loop: Loop, result: Shrunk) -> list[Picture]:
    """For each property, the runs of the two controllers."""
    assert result.network
    results = {item.name: item for item in result.properties}
    shown = [(item, results[item.name]) for item in job.properties if not item.vacuous]
    networks, pictures = (model_of(job.original.source), result.network), []
    if job.original.affordable(_CALLS_FOR_RUNS, 10**9) < _RUNS * loop.horizon.steps:
        return []
    for item, verdicts in shown[:_MOST_LOOPS]:
        before, after = (loop.bind(item.problem.stated, network, arithmetic="real") for network in networks)
        columns = zip(TITLES, [(before, verdicts.original), (after, verdicts.small)], strict=True)
        caption = f"{item.name}: simulated runs of both controllers, from the same starting states."
        pictures.append(Picture.of(runs_side_by_side(dict(columns), job.seed), caption))
    return pictures


def size_against_closeness(result: Shrunk) -> Picture:
    figure = Figure(figsize=(10, 2.8), layout="constrained")
    panel = figure.subplots()
    trials = sorted(result.trials, key=lambda trial: sum(trial.widths))
    label, scale = ("Agreement (%)", 100) if trials[0].fidelity.agreement else ("RMS error", -1)
    neurons = np.array([sum(trial.widths) for trial in trials])
    scores = np.array([trial.fidelity.score for trial in trials]) * scale
    proved = np.array([trial.proved == len(result.properties) for trial in trials])
    chosen = np.array([trial.chosen for trial in trials])
    if proved.any():
        panel.plot(
            neurons[proved],
            scores[proved],
            "o-",
            color=_BLUE,
            label="proved" if result.properties else "tried",
        )
    if not proved.all():
        panel.plot(neurons[~proved], scores[~proved], "x", color=_RED, label="not proved")
    panel.plot(neurons[chosen], scores[chosen], "o", color="black", fillstyle="none", ms=13, label="chosen")
    panel.set(xlabel="Hidden neurons", ylabel=label)
    panel.locator_params("x", integer=True)
    panel.margins(y=0.15)
    panel.grid(alpha=0.3)
    panel.legend(frameon=False)
    return Picture.of(figure, "Each size that was tried.")
