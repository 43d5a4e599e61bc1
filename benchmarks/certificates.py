"""What certificates cost and what reusing them saves, on one thread, through the Python API.

Times are this process's CPU seconds with the kernels loaded. They include reading and writing the files.
"""

import argparse
import copy
import csv
import json
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

import preshrunk
from preshrunk.formats.instances import read_instances
from preshrunk.model.arrays import Floats
from preshrunk.model.network import Network

Result = TypeVar("Result")

HARDEST = 5
STEPS, RATE, BATCH = 200, 1e-5, 256
"""Of the fine-tuning, with Adam."""
DRIFT = 0.01
"""What it makes up for: each input reads too high by this share of the property's range."""


@dataclass(frozen=True)
class Proved:
    network: Path
    spec: Path
    certificate: Path
    plain: float
    recorded: float
    checked: float
    stands: bool


def timed(work: Callable[[], Result]) -> tuple[Result, float]:
    started = time.process_time()
    return work(), time.process_time() - started


def prove(pairs: list[tuple[Path, Path]], folder: Path, **settings: object) -> Iterator[Proved]:
    """Those that hold."""
    for number, (network, spec) in enumerate(pairs):
        verify, path = (
            partial(preshrunk.verify, network, spec, threads=1, **settings),
            folder / f"{number}.cert",
        )
        answer, plain = timed(verify)
        if answer.verdict == "unsat":
            answer, recorded = timed(partial(verify, certificate=path, timeout=None))
            stands, checked = timed(partial(preshrunk.check, network, spec, path))
            yield Proved(network, spec, path, plain, recorded, checked, bool(stands))


def gradients(network: Network, inputs: Floats, wanted: Floats) -> Iterator[Floats]:
    """Of the squared error of a dense ReLU chain, in each layer's weights, from the last layer back."""
    values = network.values(inputs)
    errors = values[-1] - wanted
    for layer, read in zip(network.layers[::-1], values[-2::-1], strict=True):
        yield errors.T @ read
        errors = errors @ layer.terms[0].map.weight * (read > 0)


def fine_tuned(proof: Proved, output: Path) -> Path:
    original, random = preshrunk.load_network(proof.network).network, np.random.default_rng(0)
    lower, upper = preshrunk.read_query(proof.spec).cases[0].box.outer
    network = copy.deepcopy(original)
    weights = [layer.terms[0].map.weight for layer in network.layers[::-1]]
    moments = [np.zeros((2, *weight.shape)) for weight in weights]
    for step in range(1, STEPS + 1):
        inputs = random.uniform(lower, upper, (BATCH, len(lower)))
        slopes = list(gradients(network, inputs + DRIFT * (upper - lower), original.logits(inputs)))
        for weight, slope, (mean, square) in zip(weights, slopes, moments, strict=True):
            mean += 0.1 * (slope - mean)
            square += 0.001 * (slope**2 - square)
            weight -= RATE * mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
    preshrunk.save_network(network, output)
    return output


def reuse_gain(proofs: list[Proved], folder: Path, timeout: float) -> str:
    """On the hardest instances that still hold after fine-tuning."""
    times = []
    for proof in sorted(proofs, key=lambda proof: -proof.plain):
        network = fine_tuned(proof, folder / "tuned.onnx")
        verify = partial(preshrunk.verify, network, proof.spec, threads=1, timeout=3 * timeout)
        answer, seconds = timed(verify)
        if answer.verdict == "unsat":
            times.append((seconds, timed(partial(verify, reuse=proof.certificate))[1]))
        if len(times) == HARDEST:
            break
    afresh, reused = np.sum(times, axis=0)
    return f"{afresh / reused:.1f} times ({reused:.2f} s against {afresh:.2f} s)"


def row(name: str, proofs: list[Proved], reuse: str) -> str:
    plain, recorded = sum(p.plain for p in proofs), sum(p.recorded for p in proofs)
    cells = [
        name,
        f"{sum(p.stands for p in proofs)} of {len(proofs)}",
        f"{plain:.2f} s",
        f"{recorded:.2f} s ({recorded / plain:.2f} times)",
        f"{sum(p.checked for p in proofs):.1f} s",
        f"{sum(p.certificate.stat().st_size for p in proofs) / 1e6:.1f} MB",
        reuse,
    ]
    return f"| {' | '.join(cells)} |"


def shrunk_pairs(runs: Path) -> Iterator[tuple[Path, Path]]:
    for model in sorted(runs.glob("*/model.onnx")):
        inputs = json.loads(model.with_name("result.json").read_text())["inputs"]
        yield from ((model, Path(file["path"])) for file in inputs if file["role"] == "property")


def peer_seconds(times: Path, proofs: list[Proved]) -> float:
    with times.open(newline="") as file:
        seconds = {(row["onnx"], row["vnnlib"]): float(row["solve_seconds"]) for row in csv.DictReader(file)}
    return sum(seconds[proof.network.name, proof.spec.name] for proof in proofs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lists", nargs="+", type=Path, help="instances.csv files")
    parser.add_argument("--shrunk", type=Path, help="a folder of runs of `shrink`, to prove in float32")
    parser.add_argument("--peer-times", type=Path, help="for the first list: onnx, vnnlib and solve_seconds")
    parser.add_argument("--timeout", type=float, default=5, help="slower instances are left out")
    arguments = parser.parse_args()

    print(
        f"| Instances that hold | Stand | Solving | Recording | Checking | Size | Reuse, {HARDEST} hardest |"
    )
    print("|---|---|---|---|---|---|---|")
    footnote = ""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for path in arguments.lists:
            pairs = [
                (item.network, item.spec) for item in read_instances(path) if isinstance(item.network, Path)
            ]
            list(prove(pairs[:1], folder, timeout=arguments.timeout))  # loads the kernels
            proofs = list(prove(pairs, folder, timeout=arguments.timeout))
            print(row(path.parent.name, proofs, reuse_gain(proofs, folder, arguments.timeout)), flush=True)
            if arguments.peer_times and not footnote:
                footnote = (
                    f"\nThe peer solves the first row in {peer_seconds(arguments.peer_times, proofs):.0f} s."
                )
        if arguments.shrunk:
            pairs = list(shrunk_pairs(arguments.shrunk))
            proofs = list(prove(pairs, folder, arithmetic="float32"))
            print(row(f"{len({model for model, _ in pairs})} shrunk networks, float32", proofs, "not run"))
    print(footnote)


if __name__ == "__main__":
    main()
