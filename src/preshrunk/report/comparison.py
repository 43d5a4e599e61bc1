"""A picture of two networks side by side, and of where they differ."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from preshrunk.data.original import Original
from preshrunk.formats.runnable import model_of, run_on
from preshrunk.model.arrays import Floats, in_chunks
from preshrunk.model.decision import Decision
from preshrunk.model.network import Network
from preshrunk.model.query import Box
from preshrunk.model.signals import Signal, Signals
from preshrunk.report.figures import literal
from preshrunk.report.planes import Plane, liveliest_plane

TITLES = ("Original", "Small network")

_FEWEST_PIXELS, _MOST_PIXELS = 24, 320
_MOST_WORK = 10**10
_MOST_HIDDEN_VALUES = 10**8
_CALLS_FOR_A_PICTURE = 0.04  # as a share of a black box's
_MOST_CURVES = 4
_MOST_OUTLINES = 12


@dataclass(frozen=True, eq=False)
class SideBySide:
    original: Original
    small: Network
    inputs: Floats
    """Typical ones, which say where to look."""
    decision: Decision | None
    signals: Signals | None = None

    @cached_property
    def _names(self) -> Signals:
        return self.signals or Signals.numbered(self.small.input_size, self.small.output_size)

    def draw(
        self, plane: Plane | None = None, regions: Mapping[str, Sequence[Box]] | None = None
    ) -> tuple[Figure, str]:
        """The figure and its caption. Each of `regions` is outlined and labelled where the plane cuts it."""
        figure = Figure(figsize=(10, 3.8), layout="constrained")
        if len(free := np.flatnonzero(np.ptp(self.inputs, axis=0))) == 1:
            self._draw_curves(figure, int(free[0]))
            return figure, "The outputs of both networks."
        plane = plane or liveliest_plane(self.original, self.inputs, self.decision, self._names.inputs)
        points = plane.points(self._pixels())
        before, after = self._outputs(points)
        panels = figure.subplots(1, 3, sharex=True, sharey=True)
        if self.decision:
            _draw_decisions(figure, plane, self.decision, before, after)
            subject = "Each colour is a decision, and black is where the two differ."
        else:
            _draw_values(figure, plane, before, after, self._names.outputs)
            subject = "The output that differs most, and the size of the difference."
        cuts = [(label, cut) for label, boxes in (regions or {}).items() for cut in plane.cuts(boxes)]
        for panel in panels:
            panel.set_xlabel(literal(plane.labels[0]))
        for panel in panels[:2]:
            _outline(panel, cuts[:_MOST_OUTLINES])
        panels[0].set_ylabel(literal(plane.labels[1]))
        outlined = "A dashed box is where the property of that number applies." if cuts else ""
        return figure, " ".join(filter(None, (subject, outlined, plane.caption)))

    def _pixels(self) -> int:
        """The pixels on a side of the picture. A large original gets fewer."""
        points = min(
            _MOST_WORK / self.original.work,
            _MOST_HIDDEN_VALUES / ((self.original.size.hidden_neurons or 0) + 1),
        )
        pixels = min(_MOST_PIXELS, max(math.ceil(math.sqrt(points)), _FEWEST_PIXELS))
        return max(math.isqrt(self.original.affordable(_CALLS_FOR_A_PICTURE, pixels**2)), 2)

    def _outputs(self, points: Floats) -> tuple[Floats, Floats]:
        return run_on(model_of(self.original.source), points), in_chunks(self.small, points)

    def _draw_curves(self, figure: Figure, axis: int) -> None:
        count = self.original.affordable(_CALLS_FOR_A_PICTURE, 1000)
        line = np.linspace(self.inputs.min(axis=0), self.inputs.max(axis=0), count)
        before, after = (outputs[:, :_MOST_CURVES] for outputs in self._outputs(line))
        values, errors = figure.subplots(1, 2)
        for output in range(before.shape[1]):
            values.plot(line[:, axis], before[:, output], color=f"C{output}", lw=4, alpha=0.35)
            values.plot(
                line[:, axis],
                after[:, output],
                color=f"C{output}",
                lw=1,
                label=literal(self._names.outputs[output].label),
            )
        errors.plot(line[:, axis], after - before, lw=1)
        values.set(
            title="Original (thick) and small network (thin)",
            xlabel=(label := literal(self._names.inputs[axis].label)),
        )
        errors.set(title="Difference", xlabel=label)
        values.legend(frameon=False)


def _draw_decisions(figure: Figure, plane: Plane, decision: Decision, *outputs: Floats) -> None:
    """With several heads, the colours are the first one's, and any head can disagree."""
    theirs, ours = map(decision.choices, outputs)
    before, after = theirs[:, 0], ours[:, 0]
    taken = np.union1d(before, after)
    palette = colormaps["Set2" if len(taken) <= 8 else "tab20"]
    colours = palette(np.arange(len(taken)) % palette.N)[:, :3]
    images = [colours[np.searchsorted(taken, chosen)] for chosen in (before, after)]
    marked = np.where((theirs != ours).any(axis=1, keepdims=True), 0, 0.7 + 0.3 * images[0])
    for panel, image, title in zip(figure.axes, [*images, marked], [*TITLES, "Disagreements"], strict=True):
        panel.imshow(_square(image), **_placed(plane))
        panel.set_title(title)
    keys = [
        Patch(color=colour, label=decision.name_of(index))
        for index, colour in zip(taken, colours, strict=True)
    ]
    keys = [*keys[: palette.N], Patch(color="black", label="disagree")]
    figure.legend(handles=keys, loc="outside lower center", ncols=min(len(keys), 9), frameon=False)


def _draw_values(
    figure: Figure, plane: Plane, before: Floats, after: Floats, outputs: Sequence[Signal]
) -> None:
    output = np.square(after - before).mean(axis=0).argmax()
    values, panels = np.array([before[:, output], after[:, output]]), figure.axes[:3]
    for panel, own, title in zip(panels[:2], values, TITLES, strict=True):
        image = panel.imshow(_square(own), vmin=values.min(), vmax=values.max(), **_placed(plane))
        panel.set_title(f"{title}, {literal(outputs[output].label)}")
    figure.colorbar(image, ax=panels[:2])
    figure.colorbar(panels[2].imshow(_square(np.abs(values[1] - values[0])), cmap="Reds", **_placed(plane)))
    panels[2].set_title("Difference")


def _outline(panel: Axes, cuts: Sequence[tuple[str, Floats]]) -> None:
    tag = {"boxstyle": "circle,pad=0.2", "facecolor": "white", "linewidth": 0.5}
    for label, cut in cuts:
        width, height = np.ptp(cut, axis=1)
        panel.add_patch(Rectangle(tuple(cut[:, 0]), width, height, fill=False, linestyle="--"))
        panel.annotate(label, tuple(cut.mean(axis=1)), ha="center", va="center", fontsize="small", bbox=tag)


def _square(rows: Floats) -> Floats:
    side = math.isqrt(len(rows))
    return rows.reshape(side, side, *rows.shape[1:])


def _placed(plane: Plane) -> dict:
    return {"extent": plane.limits.ravel(), "origin": "lower", "aspect": "auto", "interpolation": "nearest"}
