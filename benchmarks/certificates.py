"""What certificates cost and what reusing them saves, on one thread, through the Python API.

Times are this process's CPU seconds with the kernels loaded. They include reading and writing the files.
"""

import argparse
import csv
import json
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

import preshrunk
from preshrunk.formats.instances import read_instances

Result = TypeVar("Result")

HARDEST = 5
CHANGE = 1e-3
"""Stands in for a small fine-tuning: every weight moves at random by about this share of itself."""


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


def fine_tuned(path: Path, output: Path) -> Path:
    network, random = preshrunk.load_network(path).network, np.random.default_rng(0)
    layers = []
    for layer in network.layers:
        weights = (term.map.weight * random.normal(1, CHANGE, term.map.weight.shape) for term in layer.terms)
        terms = (replace(t, map=replace(t.map, weight=w)) for t, w in zip(layer.terms, weights, strict=True))
        layers.append(replace(layer, terms=tuple(terms)))
    preshrunk.save_network(replace(network, layers=tuple(layers)), output)
    return output


def reuse_gain(proofs: list[Proved], folder: Path, timeout: float) -> str:
    afresh = reused = 0.0
    for proof in sorted(proofs, key=lambda proof: proof.plain)[-HARDEST:]:
        network = fine_tuned(proof.network, folder / "tuned.onnx")
        verify = partial(preshrunk.verify, network, proof.spec, threads=1, timeout=3 * timeout)
        afresh += timed(verify)[1]
        reused += timed(partial(verify, reuse=proof.certificate))[1]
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
