"""The figures of docs/analysis.md: python benchmarks/analysis.py [TABLE ...] [--shared FOLDER] [--threads N]

Each table is printed in Markdown. All of them take about five minutes.
"""

import argparse
import math
import statistics
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import preshrunk
from preshrunk.analysis.comparison.difference import difference
from preshrunk.analysis.extremes import extremes
from preshrunk.analysis.regions import ValidRange
from preshrunk.api.compare import Comparison
from preshrunk.formats.vnnlib import read_domain
from preshrunk.model.network import Network
from preshrunk.model.query import Box

Rows = Iterator[tuple[object, ...]]

PIXELS = ValidRange(0.0, 1.0)


@dataclass
class Setting:
    shared: Path
    threads: int

    def __post_init__(self) -> None:
        self.mnist = self.shared / "data/mnist/mnist_3x100.onnx"
        self.images = self.shared / "data/mnist/eval.npz"
        self.pair = [self.shared / f"data/two_networks/{name}.onnx" for name in ("original", "pruned")]
        self.domain = self.spec("domain")

    def acas(self, name: str) -> Path:
        return self.shared / f"benchmarks/acasxu/ACASXU_run2a_{name}_batch_2000.onnx"

    def spec(self, name: str) -> Path:
        return self.shared / f"benchmarks/acasxu/{name}.vnnlib"

    def balls(self, count: int, epsilon: float) -> list[Box]:
        return [PIXELS.around(image, epsilon) for image in np.load(self.images)["x"][:count].astype(float)]

    def fifths(self, count: int) -> list[Box]:
        """Random boxes, a fifth of each input's range wide."""
        lower, upper = read_domain(self.domain, 5)[0].outer
        starts = lower + np.random.default_rng(0).uniform(0, 0.8, (count, 5)) * (upper - lower)
        return [preshrunk.box(start, start + (upper - lower) / 5) for start in starts]


def distances(setting: Setting) -> Rows:
    def row(name: str, results: list[Comparison]) -> tuple[object, ...]:
        ratios = [result.proved / result.observed for result in results]
        return name, len(ratios), statistics.median(ratios), max(ratios), max(r.seconds for r in results)

    def on(regions: list[Box], a: Path, b: Path, timeout: float) -> list[Comparison]:
        return [
            preshrunk.compare(a, b, region, timeout=timeout, threads=setting.threads) for region in regions
        ]

    yield "Networks and regions", "Regions", "Median proved / observed", "Worst", "Slowest, s"
    yield row(
        "ACAS Xu and its pruned copy, a fifth of each range, 20 s", on(setting.fifths(10), *setting.pair, 20)
    )
    with tempfile.TemporaryDirectory() as folder:
        for method in ("greedy-pruning", "refit"):
            small, fit = Path(folder, f"{method}.onnx"), setting.mnist.with_name("fit.npz")
            preshrunk.abstract(setting.mnist, small, inputs=fit, reduce=0.3, method=method)
            name = f"MNIST 3×100 and its 30% abstraction by {method}, ε = 0.01, 2 s"
            yield row(name, on(setting.balls(5, 0.01), setting.mnist, small, 2))


def links(setting: Setting) -> Rows:
    original = preshrunk.load_network(setting.mnist).network
    weights = [layer.terms[0].map.weight.astype(np.float16) for layer in original.layers]
    rounded = Network.dense(weights, [layer.bias for layer in original.layers])
    yield "MNIST 3×100 and its weights in float16, 2 s", "Observed", "Proved", "Proved with no links"
    for epsilon in (0.01, 0.05):
        region = setting.balls(1, epsilon)
        found = preshrunk.compare(original, rounded, region, timeout=2, threads=setting.threads)
        apart = extremes(difference(original, rounded, {}), region, timeout=2, threads=setting.threads)
        yield f"ε = {epsilon}", found.observed, found.proved, float(np.abs(apart.proved).max())


def agreements(setting: Setting) -> Rows:
    yield "ACAS Xu and its pruned copy, 10 s", "Sampled agreement", "Proved"
    for name, region in (("The domain", setting.domain), ("Property 3's box", boxes_of(setting, "prop_3"))):
        found = preshrunk.compare(
            *setting.pair, region, decision="argmin", timeout=10, threads=setting.threads
        )
        assert found.agreement
        yield name, f"{found.agreement.sampled.value:.1%}", f"{found.agreement.proved:.1%}"


def ranges(setting: Setting) -> Rows:
    yield "Network and region, 5 s", "Proved width / attained, worst output", "Seconds"
    for name, network, region in (
        ("ACAS Xu 1_1, property 3's box", setting.acas("1_1"), boxes_of(setting, "prop_3")),
        ("ACAS Xu 1_1, property 1's box", setting.acas("1_1"), boxes_of(setting, "prop_1")),
        ("ACAS Xu 1_1, the domain", setting.acas("1_1"), setting.domain),
        ("MNIST 3×100, ε = 0.01", setting.mnist, setting.balls(1, 0.01)),
    ):
        found = preshrunk.bounds(network, region, timeout=5, threads=setting.threads)
        ratios = [
            (r.upper.proved - r.lower.proved) / (r.upper.attained - r.lower.attained) for r in found.outputs
        ]
        yield name, max(ratios), found.seconds


def radii(setting: Setting) -> Rows:
    limits = {"timeout_each": 1, "threads": setting.threads}
    yield "MNIST 3×100, 1 s each", "Images", "Proved", "Broken", "Seconds"
    for epsilon in (0.01, 0.02):
        found = preshrunk.radius(setting.mnist, setting.images, epsilon=epsilon, first=30, **limits)
        yield (
            f"Share at ε = {epsilon}",
            30,
            f"{found.proved_share:.0%}",
            f"{found.broken_share:.0%}",
            found.seconds,
        )
    found = preshrunk.radius(setting.mnist, setting.images, first=5, **limits)
    proved = statistics.median(each.proved or 0 for each in found.radii)
    broken = statistics.median(math.inf if each.broken is None else each.broken for each in found.radii)
    yield "Median radius", 5, proved, broken, found.seconds


def estimates(setting: Setting) -> Rows:
    yield "ACAS Xu, property 2", "Method", "Share", "95% from", "to", "Seconds"
    for name in ("2_1", "5_3", "1_1"):
        found = preshrunk.estimate(setting.acas(name), setting.spec("prop_2"))
        yield f"Network {name}", found.method, found.share, found.low, found.high, found.seconds


def coverage(setting: Setting) -> Rows:
    yield "Corner of the unit cube", "True share", "Seeds", "95% intervals that hold it", "Median high / low"
    for inputs, side, seeds in ((3, 0.02, 60), (10, 0.5, 40)):
        network = Network.dense([np.ones((1, inputs))], [[0]])
        query = preshrunk.outputs_within(preshrunk.box(np.zeros(inputs), 1), outputs=1, lower=side)
        truth = side**inputs / math.factorial(inputs)
        found = [preshrunk.estimate(network, query, samples=1000, seed=seed) for seed in range(seeds)]
        covered = sum(each.low <= truth <= each.high for each in found)
        yield (
            f"{inputs} inputs",
            truth,
            seeds,
            covered,
            statistics.median(each.high / each.low for each in found),
        )


def abstractions(setting: Setting) -> Rows:
    random, width = np.random.default_rng(0), 500
    sizes = ((width, 2), (width, width), (1, width))
    wide = Network.dense(
        [random.normal(size=s) / s[1] ** 0.5 for s in sizes], [random.normal(size=s[0]) for s in sizes]
    )
    outputs = wide(random.uniform(-1, 1, (2000, 2)))
    ceiling = preshrunk.outputs_within(
        preshrunk.box([-1, -1], 1), outputs=1, upper=outputs.max() + np.ptp(outputs)
    )
    label = int(np.load(setting.images)["y"][0])
    yield "Query, 20 s", "Direct, s", "Via abstraction, s", "How it ended"
    for name, network, query in (
        ("ACAS Xu 1_1, property 1", setting.acas("1_1"), setting.spec("prop_1")),
        ("ACAS Xu 1_1, property 3", setting.acas("1_1"), setting.spec("prop_3")),
        ("ACAS Xu 3_3, property 4", setting.acas("3_3"), setting.spec("prop_4")),
        ("ACAS Xu 2_1, property 2 (violated)", setting.acas("2_1"), setting.spec("prop_2")),
        (
            "MNIST 3×100, ε = 0.005",
            setting.mnist,
            preshrunk.always_decides(setting.balls(1, 0.005), label, outputs=10),
        ),
        ("Random 2×500 with 2 inputs, a loose limit", wide, ceiling),
    ):
        direct, via = (
            preshrunk.verify(network, query, timeout=20, threads=setting.threads, via_abstraction=flag)
            for flag in (False, True)
        )
        assert direct.verdict is via.verdict
        yield name, direct.seconds, via.seconds, via.notes[-1]


def boxes_of(setting: Setting, name: str) -> list[Box]:
    return [case.box for case in preshrunk.read_query(setting.spec(name)).cases]


TABLES: dict[str, Callable[[Setting], Rows]] = {
    table.__name__: table
    for table in (ranges, radii, estimates, coverage, distances, links, agreements, abstractions)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=", ".join(TABLES))
    parser.add_argument("--shared", type=Path, default=Path(__file__).resolve().parents[2] / "shared")
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    setting = Setting(arguments.shared, arguments.threads)
    for name in arguments.tables or TABLES:
        for number, row in enumerate(TABLES[name](setting)):
            cells = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row)
            print(f"| {' | '.join(cells)} |", flush=True)
            if number == 0:
                print("|---" * len(row) + "|")
        print()


if __name__ == "__main__":
    main()
