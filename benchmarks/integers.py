"""Shrink ACAS Xu networks in float32, int16 and int8, check each certificate on the C, and print a table.

A run that has finished is not repeated.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from shrink import print_header, print_row, requirements

import preshrunk

ARITHMETICS = ("float32", "int16", "int8")


def shrunk(options: argparse.Namespace, network: str, specs: list[str], arithmetic: str) -> dict[str, Any]:
    """The run's result.json, with its CPU seconds and how many certificates stand for model.c."""
    folder, data = options.output / f"{network}-{arithmetic}", options.folder
    if not (record := folder / "benchmark.json").exists():
        command = [sys.executable, "-m", "preshrunk", "shrink", data / network, *(data / s for s in specs)]
        command += ["--domain", data / "domain.vnnlib", "--decision", "argmin", "--neurons", "100"]
        before = os.times()
        subprocess.run(
            [*command, "--arithmetic", arithmetic, "--threads", "1", "-o", folder], stdout=subprocess.DEVNULL
        )
        after, result = os.times(), json.loads((folder / "result.json").read_text())
        seconds = after.children_user + after.children_system - before.children_user - before.children_system
        checked = sum(
            preshrunk.check(
                folder / "model.c", data / item["name"], folder / item["certificate"], arithmetic=arithmetic
            ).stands
            for item in result["properties"]
            if result["c"]
        )
        record.write_text(json.dumps(result | {"cpu_seconds": seconds, "checked": checked}))
    return json.loads(record.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with the networks, domain.vnnlib and requirements.csv")
    parser.add_argument("networks", nargs="*", help="such as 1_9; by default all")
    parser.add_argument("--arithmetic", action="append", choices=ARITHMETICS)
    parser.add_argument("-o", "--output", type=Path, required=True)
    options = parser.parse_args()
    print_header("Network", "Arithmetic", "Proved and checked", "Agreement", "Flash", "RAM", "CPU seconds")
    for network, specs in requirements(options.folder).items():
        name = "_".join(network.split("_")[2:4])
        for arithmetic in (options.arithmetic or ARITHMETICS) if name in (options.networks or [name]) else ():
            run = shrunk(options, network, specs, arithmetic)
            agreement, sizes = run["measurements"][0]["agreement"]["value"], run["c"] or {}
            figures = sizes.get("flash_bytes"), sizes.get("ram_bytes"), f"{run['cpu_seconds']:.0f}"
            print_row([name, arithmetic, f"{run['checked']} of {len(specs)}", f"{agreement:.2%}", *figures])


if __name__ == "__main__":
    main()
