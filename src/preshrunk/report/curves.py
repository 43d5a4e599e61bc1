"""Learning curves as a picture."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from preshrunk.report.figures import encode_figure
from preshrunk.training.recipe import Score


def learning_curves(curve: Sequence[Score], kind: str) -> bytes:
    measures = {"loss": "Loss"}
    if curve[0].training_accuracy is not None:
        measures["accuracy"] = "Agreement with the original"
    figure = Figure(figsize=(5 * len(measures), 3.4), layout="constrained")
    for panel, (measure, label) in zip(
        figure.subplots(1, len(measures), squeeze=False)[0], measures.items(), strict=True
    ):
        for rows in ("training", "validation"):
            values = [getattr(score, f"{rows}_{measure}") for score in curve[1:]]
            panel.plot([score.steps for score in curve[1:]], values, ".-", markersize=3, label=rows)
        panel.set(xlabel="Steps", ylabel=label, yscale="log" if measure == "loss" else "linear")
        panel.grid(alpha=0.3)
        panel.legend(frameon=False)
    return encode_figure(figure, kind)
