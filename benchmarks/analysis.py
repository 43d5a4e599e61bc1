"""The tables of docs/analysis.md, in Markdown: python benchmarks/analysis.py FOLDER [TABLE ...]

FOLDER holds benchmarks/acasxu, data/mnist and data/two_networks. It takes about two minutes, on one thread.
"""

import math
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from tables import chosen, parser_for

import preshrunk
from preshrunk import Network
from preshrunk.data.regions import ValidRange
from preshrunk.formats.vnnlib.reader import read_domain
from preshrunk.model.query import Box

Rows = Iterator[tuple[object, ...]]


class Files:
    def __init__(self, folder: Path) -> None:
        self._acasxu = folder / "benchmarks/acasxu"
        self.mnist = preshrunk.load_network(folder / "data/mnist/mnist_3x100.onnx").network
        self.fit, self.images = folder / "data/mnist/fit.npz", folder / "data/mnist/eval.npz"
        self.pair = [folder / f"data/two_networks/{name}.onnx" for name in ("original", "pruned")]
        self.domain = read_domain(self.spec("domain"), 5)[0]

    def acas(self, name: str) -> Network:
        return preshrunk.load_network(self._acasxu / f"ACASXU_run2a_{name}_batch_2000.onnx").network

    def spec(self, name: str) -> Path:
        return self._acasxu / f"{name}.vnnlib"

    def box_of(self, name: str) -> Box:
        return preshrunk.read_query(self.spec(name)).cases[0].box

    def balls(self, count: int, epsilon: float) -> list[Box]:
        images = np.load(self.images)["x"][:count].astype(float)
        return [ValidRange(0.0, 1.0).around(image, epsilon) for image in images]

    def fifths(self, count: int) -> list[Box]:
        """Random boxes, a fifth of each input's range wide."""
        lower, upper = self.domain.outer
        starts = lower + np.random.default_rng(0).uniform(0, 0.8, (count, 5)) * (upper - lower)
        return [preshrunk.box(start, start + (upper - lower) / 5) for start in starts]


def parameters(chain: Network) -> tuple[list[np.ndarray], list[np.ndarray]]:
    return [layer.terms[0].map.weight for layer in chain.layers], [layer.bias for layer in chain.layers]


def widened(chain: Network, noise: float) -> Network:
    """Four scaled copies of each hidden neuron share its work. Then each weight moves by that share."""
    random, (weights, biases) = np.random.default_rng(0), parameters(chain)
    for k in range(len(weights) - 1):
        scales = random.uniform(0.5, 2, 4 * len(biases[k]))
        weights[k], biases[k] = np.tile(weights[k], (4, 1)) * scales[:, None], np.tile(biases[k], 4) * scales
        weights[k + 1] = np.tile(weights[k + 1], 4) / (4 * scales)
    return Network.dense([weight * random.normal(1, noise, weight.shape) for weight in weights], biases)


def ranges(files: Files) -> Rows:
    yield "Network and region, 2 s", "Proved width / attained, worst output", "Seconds"
    for name, network, region in (
        ("ACAS Xu 1_1, property 1's box", files.acas("1_1"), files.box_of("prop_1")),
        ("ACAS Xu 1_1, the domain", files.acas("1_1"), files.domain),
        ("MNIST 3×100, ε = 0.01", files.mnist, files.balls(1, 0.01)),
    ):
        found = preshrunk.bounds(network, region, timeout=2, threads=1)
        ratios = [
            (r.upper.proved - r.lower.proved) / (r.upper.attained - r.lower.attained) for r in found.outputs
        ]
        yield name, max(ratios), found.seconds


def radii(files: Files) -> Rows:
    yield "MNIST 3×100, 0.25 s each", "Images", "Proved", "Broken", "Seconds"
    limits = {"timeout_each": 0.25, "threads": 1}
    for epsilon, count in ((0.005, 1000), (0.02, 50)):
        found = preshrunk.radius(files.mnist, files.images, epsilon=epsilon, first=count, **limits)
        shares = f"{found.proved_share:.1%}", f"{found.broken_share:.1%}"
        yield f"Share at ε = {epsilon}", count, *shares, found.seconds
    found = preshrunk.radius(files.mnist, files.images, first=9, **limits)
    proved = statistics.median(each.proved or 0 for each in found.radii)
    broken = statistics.median(math.inf if each.broken is None else each.broken for each in found.radii)
    yield "Median radius", len(found.radii), proved, broken, found.seconds


def estimates(files: Files) -> Rows:
    yield "ACAS Xu, property 2", "Method", "Share", "95% from", "to", "Seconds"
    for name in ("2_1", "5_3"):
        found = preshrunk.estimate(files.acas(name), files.spec("prop_2"))
        yield f"Network {name}", found.method, found.share, found.low, found.high, found.seconds


def coverage(files: Files) -> Rows:
    yield "Corner of the unit cube", "True share", "95% intervals that hold it", "Median high / low"
    for inputs, side, seeds in ((3, 0.02, 40), (10, 0.5, 20)):
        network = Network.dense([np.ones((1, inputs))], [[0]])
        query = preshrunk.outputs_within(preshrunk.box(np.zeros(inputs), 1), outputs=1, lower=side)
        truth = side**inputs / math.factorial(inputs)
        found = [preshrunk.estimate(network, query, samples=1000, seed=seed) for seed in range(seeds)]
        covered = sum(each.low <= truth <= each.high for each in found)
        width = statistics.median(each.high / each.low for each in found)
        yield f"{inputs} inputs", truth, f"{covered} of {seeds}", width


def distances(files: Files) -> Rows:
    weights, biases = parameters(files.mnist)
    rounded = Network.dense([weight.astype(np.float16) for weight in weights], biases)
    pruned = preshrunk.abstract(files.mnist, inputs=files.fit, reduce=0.3, method="greedy-pruning").network
    yield "Networks and regions", "Limit, s", "Regions", "Median proved / observed", "Worst"
    for name, pair, regions, timeout in (
        ("ACAS Xu and its pruned copy, a fifth of each range", files.pair, files.fifths(10), 20),
        ("The same, the whole domain", files.pair, [files.domain], 1),
        ("The same, the whole domain", files.pair, [files.domain], 5),
        (
            "MNIST 3×100, 30% removed by `greedy-pruning`, ε = 0.01",
            (files.mnist, pruned),
            files.balls(5, 0.01),
            1,
        ),
        (
            "MNIST 3×100, weights rounded to float16, ε = 0.01",
            (files.mnist, rounded),
            files.balls(1, 0.01),
            1,
        ),
    ):
        found = [preshrunk.compare(*pair, region, timeout=timeout, threads=1) for region in regions]
        ratios = [each.proved / each.observed for each in found]
        yield name, timeout, len(regions), statistics.median(ratios), max(ratios)


def agreements(files: Files) -> Rows:
    yield "ACAS Xu and its pruned copy, 4 s", "Sampled agreement", "Proved"
    for name, region in (("The domain", files.domain), ("Property 3's box", files.box_of("prop_3"))):
        found = preshrunk.compare(*files.pair, region, decision="argmin", timeout=4, threads=1).agreement
        assert found
        yield name, f"{found.sampled.value:.1%}", f"{found.proved:.1%}"


def abstractions(files: Files) -> Rows:
    labels, acas, limits = np.load(files.images)["y"], files.acas("1_1"), {"timeout": 1.5, "threads": 1}
    balls = enumerate(files.balls(10, 0.02))
    robust = [preshrunk.always_decides(ball, int(labels[index]), outputs=10) for index, ball in balls]
    safe = [files.spec(f"prop_{number}") for number in (1, 3, 4)]
    yield "Queries, 1.5 s each", "Settled directly", "Seconds", "Via abstraction", "Seconds"
    for name, network, queries in (
        ("ACAS Xu 1_1, properties 1, 3 and 4", acas, safe),
        ("The same, widened, weights moved by 0.01%", widened(acas, 1e-4), safe),
        ("The same, widened, weights moved by 1%", widened(acas, 1e-2), safe),
        (
            "MNIST 3×100, widened, weights moved by 0.01%, 10 images at ε = 0.02",
            widened(files.mnist, 1e-4),
            robust,
        ),
    ):
        cells: list[object] = []
        for via in (False, True):
            found = [preshrunk.verify(network, query, via_abstraction=via, **limits) for query in queries]
            cells += (
                sum(each.verdict in ("sat", "unsat") for each in found),
                sum(each.seconds for each in found),
            )
        yield name, *cells


TABLES: dict[str, Callable[[Files], Rows]] = {
    table.__name__: table
    for table in (ranges, radii, estimates, coverage, distances, agreements, abstractions)
}


def text(cell: object) -> str:
    return f"{cell:{',.0f' if cell >= 100 else '.3g'}}" if isinstance(cell, float) else str(cell)


def main() -> None:
    options = chosen(parser_for(__doc__, "the folder with benchmarks/ and data/", keeps_runs=False), TABLES)
    files = Files(options.folder)
    for name in options.tables:
        header, *rows = TABLES[name](files)
        print(f"| {' | '.join(map(str, header))} |\n|---|{'---:|' * (len(header) - 1)}")
        for row in rows:
            print(f"| {' | '.join(map(text, row))} |")
        print(flush=True)


if __name__ == "__main__":
    main()
