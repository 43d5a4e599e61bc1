"""The report's pictures."""

import base64
import math
from dataclasses import dataclass

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from preshrunk.model.arrays import Floats
from preshrunk.model.decision import Decision
from preshrunk.model.network import Network
from preshrunk.report.figures import encode_figure
from preshrunk.report.planes import Plane, liveliest_plane
from preshrunk.report.trajectories import runs_side_by_side
from preshrunk.shrinking.closed_loop import LoopJob
from preshrunk.shrinking.job import Job
from preshrunk.shrinking.result import Shrunk
from preshrunk.training.imitation import affordable_rows
from preshrunk.training.sampling import in_chunks

_MOST_PIXELS = 240
_MOST_HIDDEN_VALUES = 10**8
_MOST_CURVES = 4
_BLUE, _RED = "#2463a5", "#c0182b"
_TITLES = ("Original", "Small network")


@dataclass(frozen=True)
class Picture:
    uri: str
    caption: str


def both_networks(job: Job, small: Network) -> Picture:
    figure, caption = comparison(job.teacher, small, job.usage.choosing, job.decision)
    return Picture(_as_uri(figure), caption)


def comparison(
    original: Network, small: Network, inputs: Floats, decision: Decision | None, plane: Plane | None = None
) -> tuple[Figure, str]:
    """Their decisions or values side by side, and where they differ, with a caption."""
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    if len(free := np.flatnonzero(np.ptp(inputs, axis=0))) == 1:
        _draw_curves(figure, original, small, inputs, int(free[0]))
        return figure, "The outputs of both networks."
    plane = plane or liveliest_plane(original, inputs, decision)
    points = min(affordable_rows(original) / 4, _MOST_HIDDEN_VALUES / (original.hidden_neurons + 1))
    pixels = min(_MOST_PIXELS, math.ceil(math.sqrt(points)))
    before, after = (in_chunks(network, plane.points(pixels)) for network in (original, small))
    panels = figure.subplots(1, 3, sharex=True, sharey=True)
    if decision:
        _draw_decisions(figure, plane, decision, before, after)
    else:
        _draw_values(figure, plane, before, after)
    for panel in panels:
        panel.set_xlabel(plane.labels[0])
    panels[0].set_ylabel(plane.labels[1])
    subject = "Decision regions" if decision else "The output that differs most"
    why = " It was picked because the original varies most on it." if plane.caption else ""
    return figure, f"{subject}. {plane.caption}{why}"


def both_loops(job: LoopJob, result: Shrunk) -> list[Picture]:
    """For each property, the runs of the two controllers."""
    assert result.network
    shown = [pair for pair in zip(job.properties, result.properties, strict=True) if not pair[0].vacuous]
    pictures = []
    for item, verdicts in shown[:_MOST_CURVES]:
        before, after = (
            job.loop.bind(item.problem.stated, network, arithmetic="real")
            for network in (job.teacher, result.network)
        )
        columns = zip(_TITLES, [(before, verdicts.original), (after, verdicts.small)], strict=True)
        caption = f"{item.name}: simulated runs of both controllers, from the same starting states."
        pictures.append(Picture(_as_uri(runs_side_by_side(dict(columns), job.seed)), caption))
    return pictures


def size_against_closeness(result: Shrunk) -> Picture:
    figure = Figure(figsize=(10, 2.8), layout="constrained")
    panel = figure.subplots()
    neurons = np.array([sum(trial.widths) for trial in result.trials])
    scores = np.array([trial.fidelity.score for trial in result.trials]) * (
        100 if result.settings.decision else -1
    )
    proved = np.array([trial.proved == len(result.properties) for trial in result.trials])
    chosen = np.array([trial.chosen for trial in result.trials])
    panel.plot(neurons[proved], scores[proved], "o-", color=_BLUE, label="proved")
    panel.plot(neurons[~proved], scores[~proved], "x", color=_RED, label="not proved")
    panel.plot(neurons[chosen], scores[chosen], "o", color="black", fillstyle="none", ms=13, label="chosen")
    panel.set(xlabel="Hidden neurons", ylabel="Agreement (%)" if result.settings.decision else "RMS error")
    panel.margins(y=0.15)
    panel.grid(alpha=0.3)
    panel.legend(frameon=False)
    return Picture(_as_uri(figure), "Size against closeness.")


def _draw_decisions(figure: Figure, plane: Plane, decision: Decision, before: Floats, after: Floats) -> None:
    choices = decision.of(before), decision.of(after)
    taken = np.union1d(*choices)
    palette = colormaps["Set2" if len(taken) <= 8 else "tab20"]
    colours = palette(np.arange(len(taken)) % palette.N)[:, :3]
    images = [colours[np.searchsorted(taken, chosen)] for chosen in choices]
    marked = np.where((choices[0] != choices[1])[:, None], 0, 0.7 + 0.3 * images[0])
    for panel, image, title in zip(figure.axes, [*images, marked], [*_TITLES, "Disagreements"], strict=True):
        panel.imshow(_square(image), **_placed(plane))
        panel.set_title(title)
    keys = [Patch(color=colour, label=f"Y_{index}") for index, colour in zip(taken, colours, strict=True)]
    keys = [*keys[: palette.N], Patch(color="black", label="disagree")]
    figure.legend(handles=keys, loc="outside lower center", ncols=min(len(keys), 9), frameon=False)


def _draw_values(figure: Figure, plane: Plane, before: Floats, after: Floats) -> None:
    output = np.square(after - before).mean(axis=0).argmax()
    values, panels = np.array([before[:, output], after[:, output]]), figure.axes[:3]
    for panel, own, title in zip(panels[:2], values, _TITLES, strict=True):
        image = panel.imshow(_square(own), vmin=values.min(), vmax=values.max(), **_placed(plane))
        panel.set_title(f"{title}, Y_{output}")
    figure.colorbar(image, ax=panels[:2])
    figure.colorbar(panels[2].imshow(_square(np.abs(values[1] - values[0])), cmap="Reds", **_placed(plane)))
    panels[2].set_title("Difference")


def _draw_curves(figure: Figure, original: Network, small: Network, inputs: Floats, axis: int) -> None:
    line = np.linspace(inputs.min(axis=0), inputs.max(axis=0), 1000)
    before, after = original(line)[:, :_MOST_CURVES], small(line)[:, :_MOST_CURVES]
    values, errors = figure.subplots(1, 2)
    for output in range(before.shape[1]):
        values.plot(line[:, axis], before[:, output], color=f"C{output}", lw=4, alpha=0.35)
        values.plot(line[:, axis], after[:, output], color=f"C{output}", lw=1, label=f"Y_{output}")
    errors.plot(line[:, axis], after - before, lw=1)
    values.set(title="Original (thick) and small network (thin)", xlabel=f"X_{axis}")
    errors.set(title="Difference", xlabel=f"X_{axis}")
    values.legend(frameon=False)


def _square(rows: Floats) -> Floats:
    side = round(len(rows) ** 0.5)
    return rows.reshape(side, side, *rows.shape[1:])


def _placed(plane: Plane) -> dict:
    return {"extent": plane.limits.ravel(), "origin": "lower", "aspect": "auto", "interpolation": "nearest"}


def _as_uri(figure: Figure) -> str:
    return "data:image/png;base64," + base64.b64encode(encode_figure(figure, dpi=170)).decode()
