"""Whole processes on one thread: CPU seconds and peak memory of `verify`, and of `check` on each proof.

python benchmarks/large_networks.py SET/instances.csv... [--timeout SECONDS]
"""

import argparse
import csv
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from preshrunk.formats.instances import read_instances


def run(*arguments: object) -> tuple[str, float, int]:
    """The first line of its output, its CPU seconds and its peak in MB."""
    command = [sys.executable, "-m", "preshrunk", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    output, (_, _, usage) = process.stdout.read(), os.wait4(process.pid, 0)
    return output.partition("\n")[0], usage.ru_utime + usage.ru_stime, usage.ru_maxrss // 1024


def measure(instances: Path, timeout: float, certificate: Path) -> None:
    with instances.with_name("expected.csv").open() as table:
        expected = {(row["onnx"], row["vnnlib"]): row["expected"] for row in csv.DictReader(table)}
    seconds, peaks, ratios, listed = [], [], [], read_instances(instances)
    for each in listed:
        files = each.network, each.spec
        verdict, spent, peak = run(
            "verify", *files, "--threads=1", f"--timeout={timeout}", "--certificate", certificate
        )
        assert {verdict, expected[each.onnx, each.vnnlib]} != {"sat", "unsat"}, each
        seconds, peaks = seconds + [spent] * (verdict in ("sat", "unsat")), [*peaks, peak]
        if verdict == "unsat":
            outcome, checking, _ = run("check", *files, certificate)
            assert outcome.startswith("accepted: unsat"), (each, outcome)
            ratios.append(checking / spent)
    median, ratio = statistics.median(seconds), max(ratios, default=0)
    print(f"{instances.parent.name}: {len(seconds)} of {len(listed)} solved, median {median:.1f} s")
    print(f"at most {max(seconds):.1f} s and {max(peaks)} MB; `check` at most {ratio:.2f} times as long")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lists", nargs="+", type=Path)
    parser.add_argument("--timeout", type=float, default=60)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for path in options.lists:
            measure(path, options.timeout, Path(folder, "proof.cert"))
