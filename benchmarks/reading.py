"""How fast networks and properties are read, and whether every one under a folder loads.

python benchmarks/reading.py [FOLDER]

A network's time is everything that `load_network` does, the check against onnxruntime included.
"""

import argparse
import statistics
import sys
import tempfile
import time
import tracemalloc
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from preshrunk import InputError, load_network, read_query, robust_around, save_query
from preshrunk.problem.vacuity import why_vacuous

SIZES = (3_072, 30_720)
MUST_BE_REFUSED = "syntax_error.vnnlib"


def milliseconds(action: Callable[[], object], runs: int) -> float:
    """The median CPU time."""
    times = []
    for _ in range(runs):
        start = time.process_time()
        action()
        times.append(time.process_time() - start)
    return 1000 * statistics.median(times)


def peak_megabytes(action: Callable[[], object]) -> float:
    tracemalloc.start()
    action()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def print_scaling() -> None:
    """Every bound is a different number of 17 digits, so that no cache helps."""
    print(
        "| Inputs | File (MB) | Reading (ms) | Peak memory (MB) | Vacuity check (ms) |\n|---|---|---|---|---|"
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "robustness.vnnlib")
        for size in SIZES:
            save_query(robust_around(np.random.default_rng(0).normal(size=size), 0.01, 3, outputs=10), path)
            read = partial(read_query, path)
            reading, vacuity = milliseconds(read, 9), milliseconds(partial(why_vacuous, read()), 9)
            megabytes = path.stat().st_size / 1e6
            print(
                f"| {size:,} | {megabytes:.2f} | {reading:.1f} | {peak_megabytes(read):.1f} | {vacuity:.3f} |"
            )


def loads(path: Path, load: Callable[[Path], object], problems: list[str]) -> bool:
    """Whether the file loads. An outcome other than the expected one is added to `problems`."""
    try:
        load(path)
    except InputError as error:
        if path.name != MUST_BE_REFUSED:
            problems.append(str(error))
        return False
    if path.name == MUST_BE_REFUSED:
        problems.append(f"{path} was read, and should have been refused")
    return True


def cells_for(paths: list[Path], load: Callable[[Path], object], problems: list[str]) -> str:
    times = [milliseconds(partial(load, path), 3) for path in paths if loads(path, load, problems)]
    spread = f"{statistics.median(times):.1f}, {max(times):.1f}" if times else "–"
    return f"{len(times)} of {len(paths)} | {spread}"


def print_folder(folder: Path) -> list[str]:
    sets: dict[str, list[Path]] = defaultdict(list)
    for path in sorted(folder.rglob("*")):
        if path.name.removesuffix(".gz").endswith((".onnx", ".nnet", ".vnnlib")):
            sets["/".join(path.relative_to(folder).parent.parts[:2]) or "."].append(path)
    problems = [] if sets else [f"{folder} has no networks or properties"]
    print("\n| Folder | Networks | Median, slowest (ms) | Properties | Median, slowest (ms) |")
    print("|---|---|---|---|---|")
    for name, paths in sets.items():
        properties = [path for path in paths if ".vnnlib" in path.suffixes]
        networks = [path for path in paths if path not in properties]
        cells = [
            name,
            cells_for(networks, load_network, problems),
            cells_for(properties, read_query, problems),
        ]
        print(f"| {' | '.join(cells)} |")
    return problems


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    folder = parser.parse_args().folder
    print_scaling()
    if folder and (problems := print_folder(folder)):
        sys.exit("\n".join(problems))


if __name__ == "__main__":
    main()
