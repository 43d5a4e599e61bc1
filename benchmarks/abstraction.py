"""Measure abstraction's fidelity, speed and memory on one core, and print Markdown tables.

FOLDER holds data/mnist/{mnist_3x100.onnx,fit.npz,eval.npz} and benchmarks/mnistfc/mnist-net_256x4.onnx.

--linna is a command line that runs LiNNA's greedy pruning with projection. {onnx}, {inputs}, {reduce} and
{result} are filled in. It must write the .npz file {result} with `seconds`, and for each layer k from 0 the
arrays `weight<k>`, `bias<k>` and `kept<k>`.
"""

import os

from preshrunk.model.decision import ARGMAX

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

import argparse
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from preshrunk import Network, abstract, load_network, save_network
from preshrunk.abstraction import Abstraction, Abstractor, LinearCombination, Method, Refit, abstract_network

RATES = (0.5, 0.7, 0.8, 0.9)


def table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(
        "| " + " | ".join(map(str, row)) + " |" for row in [header, ["---"] * len(header), *rows]
    )


def timed(
    network: Network, inputs: np.ndarray, rate: float, method: Method, repeats: int = 5
) -> tuple[Abstraction, float]:
    """The abstraction, and the median of its CPU seconds."""
    neurons, seconds = round(network.hidden_neurons * (1 - rate)), []
    for _ in range(repeats):
        started = time.process_time()
        found = abstract_network(network, inputs, neurons=neurons, method=method, decision=ARGMAX)
        seconds.append(time.process_time() - started)
    return found, statistics.median(seconds)


def run_linna(command: str, network: Network, inputs: Path, rate: float) -> tuple[Network, list[set], float]:
    with tempfile.TemporaryDirectory() as folder:
        fields = {"onnx": f"{folder}/net.onnx", "inputs": inputs, "reduce": rate, "result": f"{folder}/r.npz"}
        save_network(network, fields["onnx"])
        subprocess.run([word.format(**fields) for word in shlex.split(command)], check=True)
        result, layers = dict(np.load(fields["result"])), range(len(network.layers))
    small = Network.dense([result[f"weight{k}"] for k in layers], [result[f"bias{k}"] for k in layers])
    return small, [set(result[f"kept{k}"].tolist()) for k in layers[:-1]], float(result["seconds"])


def same_neurons(ours: Abstraction, theirs: Sequence[set]) -> str:
    shared = sum(len(set(kept.tolist()) & other) for kept, other in zip(ours.kept, theirs, strict=True))
    return f"{shared}/{sum(map(len, theirs))}"


def without_silent_neurons(network: Network, inputs: np.ndarray) -> Network:
    active = tuple(np.flatnonzero(value.any(axis=0)) for value in network.values(inputs)[1:-1])
    return Abstractor(network, inputs, method=LinearCombination()).keeping(active).network


def poster_table(folder: Path, linna: str | None) -> str:
    network = load_network(folder / "mnist_3x100.onnx").network
    fit, fresh = (np.load(folder / name)["x"] for name in ("fit.npz", "eval.npz"))
    wanted = network(fresh).argmax(axis=1)

    def agreement(small: Network) -> str:
        return f"{np.mean(small(fresh).argmax(axis=1) == wanted):.1%}"

    columns = []
    for rate in RATES:
        default, default_seconds = timed(network, fit, rate, Refit())
        pruned, pruned_seconds = timed(network, fit, rate, LinearCombination())
        values = abstract(network, inputs=fit, reduce=rate)
        distilled = abstract(network, inputs=fit, reduce=rate, decision="argmax", distill=True)
        column = {
            "Default": agreement(default.network),
            "Default, without `--decision`": agreement(values.network),
            "Default, with `--distill`": agreement(distilled.network)
            + " (dropped)" * (not distilled.distilled),
            "Greedy pruning": agreement(pruned.network),
            "Default, CPU seconds": f"{default_seconds:.3f}",
            "Greedy pruning, CPU seconds": f"{pruned_seconds:.3f}",
        }
        if linna:
            small, kept, seconds = run_linna(linna, network, folder / "fit.npz", rate)
            # LiNNA's test for dependent neurons also drops live ones that follow a silent one.
            awake = without_silent_neurons(network, fit)
            kept_awake = run_linna(linna, awake, folder / "fit.npz", rate)[1]
            ours = abstract_network(awake, fit, neurons=sum(map(len, kept_awake)), method=LinearCombination())
            column |= {
                "LiNNA's greedy pruning": agreement(small),
                "LiNNA, CPU seconds": f"{seconds:.1f}",
                "LiNNA's time over the default's": f"{seconds / default_seconds:,.0f}×",
                "LiNNA's time over greedy pruning's": f"{seconds / pruned_seconds:,.0f}×",
                "Same neurons as LiNNA": same_neurons(pruned, kept),
                "The same, with silent neurons removed first": same_neurons(ours, kept_awake),
            }
        columns.append(column)
    header = ["Agreement on the poster's network; share removed", *(f"{rate:.0%}" for rate in RATES)]
    return table(header, ([name, *(column[name] for column in columns)] for name in columns[0]))


def whole_command(network: Path, inputs: Path, rate: float, output: Path) -> list[str]:
    """Wall-clock seconds, CPU seconds and peak memory, with start-up, files and the held-out measurement."""
    options = ["--inputs", inputs, "--reduce", str(rate), "--decision", "argmax", "-o", output]
    started = time.perf_counter()
    child = subprocess.Popen(
        [sys.executable, "-m", "preshrunk", "abstract", network, *options], stdout=subprocess.DEVNULL
    )
    _, child.returncode, usage = os.wait4(child.pid, 0)
    if child.returncode:
        raise SystemExit(f"abstracting {network} failed")
    seconds = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
    return [*(f"{each:.2f}" for each in seconds), f"{usage.ru_maxrss / 1024:.0f}"]


def command_table(folder: Path) -> str:
    random, mnist = np.random.default_rng(0), folder / "data/mnist"
    sizes = list(pairwise([784, *[1000] * 6, 10]))
    weights = [random.normal(0, np.sqrt(2 / reads), (gives, reads)) for reads, gives in sizes]
    fresh, rows = np.load(mnist / "eval.npz")["x"], []
    with tempfile.TemporaryDirectory() as temporary:
        wide, output = Path(temporary, "wide.onnx"), Path(temporary, "small.onnx")
        save_network(Network.dense(weights, [np.zeros(gives) for _, gives in sizes]), wide)
        jobs = [
            ("The poster's 3×100", mnist / "mnist_3x100.onnx", 0.8),
            ("mnistfc's 4×256", folder / "benchmarks/mnistfc/mnist-net_256x4.onnx", 0.9),
            ("6×1000, random weights", wide, 0.5),
            ("6×1000, random weights", wide, 0.9),
        ]
        for name, path, rate in jobs:
            costs = whole_command(path, mnist / "fit.npz", rate, output)
            before, after = (load_network(file).run(fresh).argmax(axis=1) for file in (path, output))
            rows.append([name, f"{rate:.0%}", f"{np.mean(before == after):.1%}", *costs])
    return table(["The whole command", "Removed", "Agreement", "Seconds", "CPU seconds", "Peak MB"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--linna", metavar="COMMAND")
    arguments = parser.parse_args()
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    # A child's peak memory counts its parent's, so these run while this process is still small.
    print(command_table(arguments.folder), end="\n\n", flush=True)
    print(poster_table(arguments.folder / "data/mnist", arguments.linna))


if __name__ == "__main__":
    main()
