"""Run `preshrunk shrink` on ACAS Xu, and print Markdown tables. A run that has finished is not repeated.

seeds     network 1_1 with properties 1 to 6, once for each seed
networks  every network of requirements.csv, with its properties
repairs   `preshrunk repair` on each network that violates one of them
proofs    after `networks`: the time to verify those properties on the originals and on the small networks
"""

import argparse
import csv
import json
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from tables import parser_for, print_tables

import preshrunk

HEADLINE = "ACASXU_run2a_1_1_batch_2000.onnx"
NOTABLE_SHARE = 0.01
COLUMNS = ("Proved", "Repaired", "Agreement", "Lowest recall", "RMS error / std", "Refinements", "Seconds")

Record = dict[str, Any]


def shrink(
    options: argparse.Namespace, network: str, specs: Sequence[str], seed: int, name: str, job: str = "shrink"
) -> Record:
    """The run's result.json, with the whole process's wall-clock time."""
    folder, data = options.output / name, options.folder
    if not (folder / "process_seconds").exists():
        command = [sys.executable, "-m", "preshrunk", job, data / network, *(data / s for s in specs)]
        command += ["--domain", data / "domain.vnnlib", "--decision", "argmin", "-o", folder]
        command += [
            "--seed",
            str(seed),
            "--threads",
            "1",
            *(["--neurons", str(options.neurons)] * (job == "shrink")),
        ]
        started = time.perf_counter()
        subprocess.run(command, stdout=subprocess.DEVNULL, check=False)
        if not (folder / "result.json").exists():
            sys.exit(f"shrink failed on {network}")
        (folder / "process_seconds").write_text(str(time.perf_counter() - started))
    record = json.loads((folder / "result.json").read_text())
    return record | {"process_seconds": float((folder / "process_seconds").read_text())}


def cells(record: Record) -> list[str]:
    (measured,), properties = record["measurements"], record["properties"]
    recalls = [kept["recall"]["value"] for kept in measured["recalls"] if kept["share"] >= NOTABLE_SHARE]
    return [
        f"{sum(item['proved'] for item in properties)} of {len(properties)}",
        str(sum(item["repaired"] for item in properties)),
        f"{measured['agreement']['value']:.2%}",
        f"{min(recalls):.1%}",
        f"{measured['relative_error']['value']:.3f}",
        str(record["trials"][0]["rounds"]),
        f"{record['process_seconds']:.0f}",
    ]


def print_row(row: Iterable[object]) -> None:
    print("| " + " | ".join(map(str, row)) + " |", flush=True)


def print_header(*titles: str) -> None:
    print_row(titles)
    print_row(["---"] * len(titles))


def requirements(folder: Path) -> dict[str, list[str]]:
    specs = defaultdict(list)
    with (folder / "requirements.csv").open(newline="") as file:
        for row in csv.DictReader(file):
            specs[row["onnx"]].append(row["vnnlib"])
    return specs


def seeds(options: argparse.Namespace) -> None:
    print_header("Seed", *COLUMNS)
    specs = [f"prop_{number}.vnnlib" for number in range(1, 7)]
    for seed in range(options.seeds):
        print_row([seed, *cells(shrink(options, HEADLINE, specs, seed, f"seed-{seed}"))])


def repairs(options: argparse.Namespace) -> None:
    networks(options, "repair")


def networks(options: argparse.Namespace, job: str = "shrink") -> None:
    print_header("Network", *COLUMNS)
    records = []
    for network, specs in requirements(options.folder).items():
        verdicts = (
            preshrunk.verify(options.folder / network, options.folder / spec).verdict for spec in specs
        )
        if job == "repair" and "sat" not in verdicts:
            continue
        name = Path(network).stem + "-repaired" * (job == "repair")
        records.append(shrink(options, network, specs, 0, name, job))
        print_row([Path(network).stem, *cells(records[-1])])
    properties = [item for record in records for item in record["properties"]]
    agreements = [record["measurements"][0]["agreement"]["value"] for record in records]
    print(
        f"\n{sum(item['proved'] for item in properties)} of {len(properties)} proved, "
        f"{sum(item['repaired'] for item in properties)} of them repaired. "
        f"Agreement: {min(agreements):.2%} at least, {statistics.mean(agreements):.2%} on average. "
        f"Median time: {statistics.median(record['process_seconds'] for record in records):.0f} s."
    )


def proofs(options: argparse.Namespace) -> None:
    """On one thread, with the files already read."""
    answers = defaultdict(list)
    for network, specs in requirements(options.folder).items():
        small = options.output / Path(network).stem / "model.onnx"
        for side, path in (("Originals", options.folder / network), ("Small networks", small)):
            file = preshrunk.load_network(path)
            for spec in specs:
                query = preshrunk.read_query(options.folder / spec)
                answers[side].append(preshrunk.verify(file, query, threads=1, timeout=options.timeout))
    print_header("Verified", "Hold", "Violated", "Branches", "Median (ms)", "Total (s)")
    totals = []
    for side, found in answers.items():
        verdicts, seconds = [answer.verdict for answer in found], [answer.seconds for answer in found]
        counts = verdicts.count("unsat"), verdicts.count("sat"), sum(answer.branches for answer in found)
        totals.append(sum(seconds))
        print_row([side, *counts, f"{1000 * statistics.median(seconds):.1f}", f"{totals[-1]:.2f}"])
    print(f"\nThe small networks verify {totals[0] / totals[1]:.1f} times faster.")


def main() -> None:
    parser = parser_for(__doc__, "the networks, the properties and domain.vnnlib")
    parser.add_argument("--neurons", type=int, default=100)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--timeout", type=float, default=116, help="for each query of `proofs`")
    print_tables(parser, seeds, networks, repairs, proofs)


if __name__ == "__main__":
    main()
