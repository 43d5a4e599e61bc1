"""Time `preshrunk verify` and `preshrunk batch` beside a peer, on the same cores of a Linux machine.

The peer is a command line in which {onnx}, {vnnlib}, {timeout}, {cores} and {result} are filled in. Its
verdict and its own solve time are searched for in what it prints and what it writes to the file {result}.
"""

import argparse
import compileall
import csv
import json
import os
import re
import shlex
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import preshrunk
from preshrunk.formats.instances import Instance, read_instances
from preshrunk.verifier.methods import METHODS

PRESHRUNK = [sys.executable, "-m", "preshrunk"]
SETTLED = ("sat", "unsat")
GRACE_SECONDS = 15


@dataclass(frozen=True)
class Run:
    verdict: str
    solve_seconds: float
    process_seconds: float
    peak_mb: float


Runs = dict[str, list[Run]]
"""For each side, one run for each instance."""


def execute(
    command: Sequence[str], cores: Sequence[int], limit: float, wanted: str = ""
) -> tuple[str, float, float]:
    """The `wanted` lines of stdout, wall-clock seconds and peak memory in MB. Past `limit` it is killed."""
    os.sched_setaffinity(0, cores)  # the child inherits it
    with tempfile.TemporaryFile() as printed:
        started = time.perf_counter()
        child = subprocess.Popen(command, stdout=printed, stderr=subprocess.DEVNULL, process_group=0)
        watchdog = threading.Timer(limit + GRACE_SECONDS, os.killpg, (child.pid, signal.SIGKILL))
        watchdog.start()
        try:
            _, child.returncode, usage = os.wait4(child.pid, 0)
        except KeyboardInterrupt:
            os.killpg(child.pid, signal.SIGKILL)
            raise
        finally:
            watchdog.cancel()
        seconds = time.perf_counter() - started
        # A child's peak memory starts at ours, so a peer's long output must not be read whole.
        printed.seek(0)
        lines = (line.decode(errors="replace") for line in iter(lambda: printed.readline(2**20), b""))
        return (
            "".join(line for line in lines if re.search(wanted, line)),
            seconds,
            usage.ru_maxrss * 1024 / 1e6,
        )


def run_verify(instance: Instance, cores: Sequence[int], method: str) -> Run:
    files = [str(instance.network), str(instance.spec)]
    command = [*PRESHRUNK, "verify", *files, "--method", method, "--json", "--timeout", str(instance.timeout)]
    printed, seconds, peak = execute(command, cores, instance.timeout)
    answer = json.loads(printed) if printed else {"verdict": "error", "seconds": seconds}
    return Run(answer["verdict"], answer["seconds"], seconds, peak)


def run_peer(instance: Instance, cores: Sequence[int], options: argparse.Namespace) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "result")
        result.touch()
        fields = {"onnx": instance.network, "vnnlib": instance.spec, "timeout": f"{instance.timeout:g}"}
        command = [
            word.format(**fields, cores=len(cores), result=result) for word in shlex.split(options.peer)
        ]
        wanted = "|".join(filter(None, (options.peer_sat, options.peer_unsat, options.peer_seconds)))
        printed, seconds, peak = execute(command, cores, instance.timeout, wanted)
        printed += "\n" + result.read_text()
    patterns = {"sat": options.peer_sat, "unsat": options.peer_unsat}
    found = [verdict for verdict, pattern in patterns.items() if re.search(pattern, printed, re.MULTILINE)]
    own_times = re.findall(options.peer_seconds, printed, re.MULTILINE) if options.peer_seconds else []
    solving = sum(map(float, own_times)) if own_times else seconds
    return Run(found[0] if len(found) == 1 else "unknown", solving, seconds, peak)


def run_batch(instances: Sequence[Instance], cores: Sequence[int], method: str) -> list[Run]:
    with tempfile.TemporaryDirectory() as folder:
        listed, results = Path(folder, "instances.csv"), Path(folder, "results.csv")
        with listed.open("w", newline="") as file:
            csv.writer(file).writerows(
                (i.network.absolute(), i.spec.absolute(), i.timeout) for i in instances
            )
        limit = sum(instance.timeout + 1 for instance in instances)
        command = [*PRESHRUNK, "batch", str(listed), "-o", str(results), "--method", method]
        _, seconds, peak = execute(command, cores, limit)
        rows = read_table(results)
    return [Run(row["verdict"], float(row["seconds"]), seconds / len(rows), peak) for row in rows]


def read_table(path: Path) -> list[dict[str, str]]:
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def print_totals(runs: Runs, expected: Sequence[str | None]) -> None:
    print("| | Solved | Wrong | Solving (s) | Whole process (s) | Median process (s) | Peak memory (MB) |")
    print("|---|---|---|---|---|---|---|")
    for side, own in runs.items():
        solved = sum(run.verdict in SETTLED for run in own)
        wrong = sum({run.verdict, truth} == set(SETTLED) for run, truth in zip(own, expected, strict=True))
        processes = [run.process_seconds for run in own]
        median = "" if side == "batch" else f"{statistics.median(processes):.2f}"
        checked = wrong if any(expected) else "not checked"
        print(
            f"| {side} | {solved}/{len(own)} | {checked} | {solving(own):.2f} "
            f"| {sum(processes):.1f} | {median} | {max(run.peak_mb for run in own):.0f} |"
        )
    print()


def print_ratios(runs: Runs, instances: Sequence[Instance]) -> None:
    pairs = list(zip(runs["verify"], runs["peer"], strict=True))
    ratios = [ours.process_seconds / peer.process_seconds for ours, peer in pairs]
    worst = instances[ratios.index(max(ratios))]
    whole = sum(peer.process_seconds for _, peer in pairs) / sum(ours.process_seconds for ours, _ in pairs)
    print(f"- Solving, the peer's total over batch's: {solving(runs['peer']) / solving(runs['batch']):.1f}")
    print(f"- One process for each instance, the peer's total over verify's: {whole:.2f}")
    print(
        f"- Instances on which verify is slower: {sum(ratio > 1 for ratio in ratios)}. At worst it takes "
        f"{max(ratios):.2f} times the peer's time ({worst.onnx}, {worst.vnnlib})"
    )
    contradictions = sum({ours.verdict, peer.verdict} == set(SETTLED) for ours, peer in pairs)
    print(f"- Verdicts that contradict the peer's: {contradictions}")


def solving(runs: Sequence[Run]) -> float:
    return sum(run.solve_seconds for run in runs)


def warm_up(method: str) -> None:
    """As after an install and a first run: the bytecode and the kernels are cached."""
    compileall.compile_dir(Path(preshrunk.__file__).parent, quiet=1)
    script = f"from preshrunk.verifier.methods import METHODS; METHODS[{method!r}].prepare(len)"
    subprocess.run([sys.executable, "-c", script], check=True)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("instances", type=Path, help="a VNN-COMP list, with one network in each row")
    parser.add_argument("--expected", type=Path, help="a table with the columns onnx, vnnlib and expected")
    parser.add_argument("--method", choices=METHODS, default="branch-and-bound")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take every Nth instance")
    parser.add_argument("--cores", type=int, default=1, help="how many cores each side gets")
    parser.add_argument("--timeout", type=float, help="replaces the list's limits")
    parser.add_argument("--rows", type=Path, default=Path("build/verify.csv"), help="where every run is kept")
    parser.add_argument("--peer", metavar="COMMAND")
    parser.add_argument("--peer-sat", default=r"^(sat|violated)\b", metavar="REGEX")
    parser.add_argument("--peer-unsat", default=r"^(unsat|holds)\b", metavar="REGEX")
    parser.add_argument("--peer-seconds", metavar="REGEX", help="its one group is summed over all matches")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    cores = sorted(os.sched_getaffinity(0))[: options.cores]
    listed = read_instances(options.instances)[:: options.every]
    instances = [replace(instance, timeout=options.timeout or instance.timeout) for instance in listed]
    if not all(instance.timeout for instance in instances):
        sys.exit("The list has no time limits. Give --timeout.")
    table = read_table(options.expected) if options.expected else []
    truth = {(row["onnx"], row["vnnlib"]): row["expected"] for row in table}
    options.rows.parent.mkdir(parents=True, exist_ok=True)
    options.rows.write_text("side,onnx,vnnlib,verdict,solve_seconds,process_seconds,peak_mb\n")

    def keep(side: str, done: Sequence[Instance], runs: Sequence[Run]) -> None:
        with options.rows.open("a", newline="") as file:
            rows = ([side, i.onnx, i.vnnlib, *vars(run).values()] for i, run in zip(done, runs, strict=True))
            csv.writer(file, lineterminator="\n").writerows(rows)

    sides = {"verify": lambda instance: run_verify(instance, cores, options.method)}
    if options.peer:
        sides["peer"] = lambda instance: run_peer(instance, cores, options)
    warm_up(options.method)
    runs: Runs = {"batch": run_batch(instances, cores, options.method)} | {side: [] for side in sides}
    keep("batch", instances, runs["batch"])
    for number, instance in enumerate(instances, 1):  # in turns, so that a change of load meets both sides
        print(f"instance {number} of {len(instances)}", file=sys.stderr)
        for side, run in sides.items():
            runs[side].append(run(instance))
            keep(side, [instance], runs[side][-1:])

    print(f"{len(instances)} instances on {len(cores)} core(s)\n")
    print_totals(runs, [truth.get((instance.onnx, instance.vnnlib)) for instance in instances])
    if options.peer:
        print_ratios(runs, instances)


if __name__ == "__main__":
    main()
