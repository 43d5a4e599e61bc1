"""ARCH-COMP's closed loops, through the command line and with no settings.

    python benchmarks/archcomp.py CONTROLLERS [--only NAME...] [--forever | --shrink]

CONTROLLERS has the competition's networks, in the folders that archcomp_suite.py names.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from archcomp_suite import FOREVER, INSTANCES, SHRUNK, Instance, write_files


def _run(*arguments: object) -> tuple[dict[str, Any], float]:
    """The command's answer, and its time from start to exit."""
    began = time.perf_counter()
    command = [sys.executable, "-m", "preshrunk", *map(str, arguments), "--json"]
    printed = subprocess.run(command, capture_output=True, text=True, check=False)
    return json.loads(printed.stdout or "{}"), time.perf_counter() - began


def _reach(name: str, instance: Instance, controllers: Path, folder: Path, forever: bool) -> None:
    plant, specs = write_files(instance, controllers, folder)
    verdicts, flowpipes, solving, whole, checking = set(), 0, 0.0, 0.0, 0.0
    for spec, window in specs:
        files = [controllers / f"{instance.controller}.onnx", spec]
        loop = [
            "--plant",
            plant,
            "--window",
            window,
            *(["--forever"] if forever else ["--steps", instance.steps]),
        ]
        answer, seconds = _run("reach", *files, *loop, "--certificate", folder / "it.cert", "--timeout", 300)
        judged, more = _run("check", *files, folder / "it.cert", *loop)
        is_right = judged.get("stands") and judged["claim"] == answer["verdict"] == instance.expected
        verdicts.add(answer["verdict"] + ("" if is_right else " (NOT AS EXPECTED)"))
        flowpipes, solving = flowpipes + answer["branches"], solving + answer["seconds"]
        whole, checking = whole + seconds, checking + more
    print(
        f"| {name} | {', '.join(verdicts)} | {flowpipes} | {solving:.2f} | {whole:.2f} | {checking:.2f} |",
        flush=True,
    )


def _shrink(name: str, instance: Instance, neurons: int, controllers: Path, folder: Path) -> None:
    plant, ((spec, window),) = write_files(instance, controllers, folder)
    loop = ["--plant", plant, "--steps", instance.steps, "--window", window]
    controller = controllers / f"{instance.controller}.onnx"
    record, seconds = _run("shrink", controller, spec, *loop, "--neurons", neurons, "-o", folder / "out")
    print(f"{name} ({seconds:.0f} s): {record['summary']} {record['long_runs']}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("controllers", type=Path)
    parser.add_argument("--only", nargs="+", metavar="NAME")
    parser.add_argument("--forever", action="store_true")
    parser.add_argument("--shrink", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.shrink:
            for name in options.only or SHRUNK:
                _shrink(name, *SHRUNK[name], options.controllers, Path(scratch, name))
            return
        print("| Instance | Verdict | Flowpipes | `reach`, s | With start-up | `check` |")
        print("|---" * 6 + "|")
        for name in options.only or (FOREVER if options.forever else INSTANCES):
            _reach(name, INSTANCES[name], options.controllers, Path(scratch, name), options.forever)


if __name__ == "__main__":
    main()
