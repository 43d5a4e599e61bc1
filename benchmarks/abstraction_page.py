"""Write docs/abstraction-comparison.md and its figures: the comparisons of LiNNA's poster, on one core.

FOLDER holds mnist_3x100.onnx, fit.npz and eval.npz.
"""

from abstraction import table, timed  # isort: skip (it limits BLAS to one thread)

import argparse
import platform
import re
import statistics
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
from jax.example_libraries.optimizers import adam

from preshrunk import Network, load_network
from preshrunk.abstraction.names import METHODS
from preshrunk.abstraction.theorem import sampled_error_bound

DOCS = Path(__file__).resolve().parents[1] / "docs"
RATES = (0.1, 0.3, 0.5, 0.6, 0.7, 0.8, 0.9)
COMPARED = [name for name in METHODS if name != "exact"]
DRAWN = ["refit", "greedy-pruning", "greedy-adding", "variance", "deepabstract", "bisimulation"]
GROWTH = {
    "Width of 3 layers": {width: [width] * 3 for width in (25, 50, 100, 200, 400)},
    "Layers of 100 neurons": {depth: [100] * depth for depth in (1, 2, 4, 6, 8)},
}
GROWTH_RATE, ERROR_RATE = 0.7, 0.3
TRAINING_ROWS, TRAINING_STEPS = 6000, 1500

Data = Mapping[str, np.ndarray]

PAGE = """# Abstraction methods compared

The comparisons of the LiNNA poster, for the methods in [abstraction.md](abstraction.md). All of them are
preshrunk's own implementations. This page is written by `python benchmarks/abstraction_page.py FOLDER`,
here on one core ({processor}).

The network is the poster's 3×100 (from cxlvinchau/LiNNA), with an accuracy of {accuracy}%. The images are
MNIST's test set, by LeCun, Cortes and Burges: 1,000 are fitted, and the other 9,000 are measured.

## Accuracy and run time

![Accuracy against the share of neurons removed](figures/abstraction-accuracy.svg)

Accuracy in percent, by the share of hidden neurons removed. The time is the mean CPU time of one abstraction.

{by_rate}

## Wider and deeper networks

![Accuracy as width and depth grow](figures/abstraction-growth.svg)

Each network is trained on {training_rows:,} of the measuring images, and measured on the rest. Accuracy in
percent with {growth_rate:.0%} removed, and in brackets CPU seconds.

{growth}

## The neurons' errors with {error_rate:.0%} removed

![Errors of the replaced neurons, layer by layer](figures/abstraction-errors.svg)

The distance between a replaced neuron's true activation and what stands for it, on the measuring images.
A box spans the quartiles, and its whiskers the 1st to the 99th percentile.

The error theorem for `greedy-pruning`, which covers the fitted images only, and guarantees nothing elsewhere:
a = {theorem.a:.3g}, b = {theorem.b:.3g}, ε = {theorem.epsilon:.3g}, η = {theorem.eta:.3g}.

{theorem_table}
"""


def accuracy(network: Network, data: Data) -> float:
    return 100 * float(np.mean(network(data["x"]).argmax(axis=1) == data["y"]))


def trained(widths: Sequence[int], data: Data) -> Network:
    random = np.random.default_rng(0)
    start, update, layers_of = adam(lambda step: 1e-3 * (1 + jax.numpy.cos(np.pi * step / TRAINING_STEPS)))
    layers = [
        (random.normal(0, np.sqrt(2 / reads), (gives, reads)).astype(np.float32), np.zeros(gives, np.float32))
        for reads, gives in pairwise([784, *widths, 10])
    ]
    images, labels = jax.device_put((data["x"], data["y"]))

    def loss(layers: list, rows: jax.Array) -> jax.Array:
        values = images[rows]
        for weight, bias in layers:
            logits = values @ weight.T + bias
            values = jax.nn.relu(logits)
        return -jax.nn.log_softmax(logits)[np.arange(len(rows)), labels[rows]].mean()

    def step(state: tuple, plan: tuple[jax.Array, jax.Array]) -> tuple[tuple, None]:
        number, rows = plan
        return update(number, jax.grad(loss)(layers_of(state), rows), state), None

    batches = random.integers(len(labels), size=(TRAINING_STEPS, 64))
    state, _ = jax.lax.scan(step, start(layers), (np.arange(TRAINING_STEPS), batches))
    return Network.dense(*zip(*layers_of(state), strict=True))


def save(figure: plt.Figure, name: str) -> None:
    (DOCS / "figures").mkdir(exist_ok=True)
    figure.savefig(DOCS / f"figures/abstraction-{name}.svg", metadata={"Date": None})


def by_rate(network: Network, fit: np.ndarray, fresh: Data) -> str:
    figure, axes = plt.subplots(figsize=(6, 3.4))
    rows = []
    for name in COMPARED:
        runs = [timed(network, fit, rate, METHODS[name], repeats=1) for rate in RATES]
        scores = [accuracy(found.network, fresh) for found, _ in runs]
        seconds = statistics.mean(seconds for _, seconds in runs)
        rows.append([f"`{name}`", *(f"{score:.1f}" for score in scores), f"{seconds:.3f}"])
        if name in DRAWN:
            axes.plot(np.multiply(RATES, 100), scores, marker=".", label=name)
    axes.set(xlabel="Hidden neurons removed, %", ylabel="Accuracy, %")
    axes.legend()
    save(figure, "accuracy")
    return table(["Method", *(f"{rate:.0%}" for rate in RATES), "Seconds"], rows)


def growth(fit: np.ndarray, data: Data) -> str:
    training, fresh = (
        {k: v[rows] for k, v in data.items()} for rows in (np.s_[:TRAINING_ROWS], np.s_[TRAINING_ROWS:])
    )
    figure, panels = plt.subplots(1, len(GROWTH), figsize=(8, 3.2), sharey=True)
    tables = []
    for axes, (title, shapes) in zip(panels, GROWTH.items(), strict=True):
        networks = [trained(widths, training) for widths in shapes.values()]
        rows = [["The original", *(f"{accuracy(network, fresh):.1f}" for network in networks)]]
        for name in DRAWN:
            runs = [timed(network, fit, GROWTH_RATE, METHODS[name], repeats=1) for network in networks]
            scores = [accuracy(found.network, fresh) for found, _ in runs]
            rows.append(
                [f"`{name}`", *(f"{s:.1f} ({run[1]:.3f})" for s, run in zip(scores, runs, strict=True))]
            )
            axes.plot(list(shapes), scores, marker=".", label=name)
        axes.set(xlabel=title)
        tables.append(table([title, *shapes], rows))
    panels[0].set(ylabel=f"Accuracy with {GROWTH_RATE:.0%} removed, %")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center")
    save(figure, "growth")
    return "\n\n".join(tables)


def draw_errors(network: Network, fit: np.ndarray, fresh: Data) -> None:
    names = ["greedy-pruning", "variance", "deepabstract", "bisimulation"]
    figure, panels = plt.subplots(1, len(names), figsize=(8, 2.8), sharey=True)
    for axes, name in zip(panels, names, strict=True):
        found, _ = timed(network, fit, ERROR_RATE, METHODS[name], repeats=1)
        errors = zip(found.activation_errors(fresh["x"]), found.kept, strict=True)
        replaced = [np.abs(np.delete(error, kept, axis=1)).ravel() for error, kept in errors]
        axes.boxplot(replaced, whis=(1, 99), showfliers=False)
        axes.set(title=name, xlabel="Layer")
    panels[0].set(ylabel="Absolute error")
    save(figure, "errors")


def processor() -> str:
    details = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", details.read_text()) if details.exists() else None
    return found[1] if found else platform.machine()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    folder = parser.parse_args().folder
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "0", "figure.constrained_layout.use": True})
    network = load_network(folder / "mnist_3x100.onnx").network
    fit, fresh = np.load(folder / "fit.npz")["x"], dict(np.load(folder / "eval.npz"))
    draw_errors(network, fit, fresh)
    theorem = sampled_error_bound(timed(network, fit, ERROR_RATE, METHODS["greedy-pruning"], repeats=1)[0])
    names = [*range(1, len(theorem.layers)), "Outputs"]
    rows = [
        [name, layer.neurons, *(f"{figure:.3g}" for figure in (layer.epsilon, layer.observed, layer.bound))]
        for name, layer in zip(names, theorem.layers, strict=True)
    ]
    page = PAGE.format(
        processor=processor(),
        accuracy=f"{accuracy(network, fresh):.1f}",
        by_rate=by_rate(network, fit, fresh),
        training_rows=TRAINING_ROWS,
        growth_rate=GROWTH_RATE,
        growth=growth(fit, fresh),
        error_rate=ERROR_RATE,
        theorem=theorem,
        theorem_table=table(["Layer", "Neurons", "ε", "Observed error", "Bound on the sampled inputs"], rows),
    )
    (DOCS / "abstraction-comparison.md").write_text(page, encoding="utf-8")


if __name__ == "__main__":
    main()
