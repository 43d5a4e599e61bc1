"""How long networks take to load: python benchmarks/loading.py [FOLDER]

FOLDER holds one subfolder for each benchmark, and is ../shared/benchmarks unless given. A load is everything
that `load_network` does, the check against onnxruntime included.
"""

import statistics
import sys
import time
from pathlib import Path

from preshrunk.formats.networks import load_network

REPEATS = 7


def milliseconds(path: Path) -> float:
    """The median CPU time of one load."""
    times = []
    for _ in range(REPEATS):
        start = time.process_time()
        load_network(path)
        times.append(time.process_time() - start)
    return 1000 * statistics.median(times)


def main() -> None:
    folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).resolve().parents[2] / "shared/benchmarks"
    print("| Benchmark | Networks | Largest file, kB | Median load, ms | Slowest, ms |")
    print("|---|---:|---:|---:|---:|")
    for benchmark in sorted(folder.iterdir()):
        if paths := sorted(benchmark.rglob("*.onnx")):
            times = [milliseconds(path) for path in paths]
            size = max(path.stat().st_size for path in paths) / 1000
            print(
                f"| {benchmark.name} | {len(paths)} | {size:.0f} "
                f"| {statistics.median(times):.1f} | {max(times):.1f} |"
            )


if __name__ == "__main__":
    main()
