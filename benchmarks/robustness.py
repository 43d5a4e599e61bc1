"""Shrink a classifier for robustness, and compare both networks on unseen inputs. Prints a Markdown table."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

import preshrunk
from preshrunk.formats.samples import Samples, read_samples


def row(name: str, path: Path, unseen: Samples, sample: Samples, options: argparse.Namespace) -> str:
    file = preshrunk.load_network(path)
    accuracy = (file.run(unseen.inputs).argmax(axis=1) == unseen.labels).mean()
    started = time.process_time()
    found = preshrunk.radius(file, sample, epsilon=options.epsilon, timeout_each=options.timeout_each)
    cpu = time.process_time() - started
    proved, broken = (round(len(found.radii) * share) for share in (found.proved_share, found.broken_share))
    return (
        f"| {name} | {file.network.hidden_neurons} | {accuracy:.1%} | {proved} | {broken} "
        f"| {len(found.radii) - proved - broken} | {found.seconds:.1f} | {cpu:.1f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("network", type=Path)
    parser.add_argument("seen", type=Path, help="the inputs for --robust-on")
    parser.add_argument(
        "unseen", type=Path, help="labelled inputs: accuracy is on all, robustness on a sample"
    )
    parser.add_argument("--neurons", type=int, help="by default a tenth of the original's")
    parser.add_argument("--epsilon", type=float, default=0.03)
    parser.add_argument("--samples", type=int, default=100)
    parser.add_argument("--timeout-each", type=float, default=5)
    parser.add_argument("--seeds", type=int, default=1, help="how many small networks to make")
    options = parser.parse_args()
    original = preshrunk.load_network(options.network).network
    neurons = options.neurons or original.hidden_neurons // 10
    unseen = read_samples(options.unseen, original)
    if unseen.labels is None:
        parser.error(f"{options.unseen} has no labels")
    chosen = np.random.default_rng(0).permutation(len(unseen.inputs))[: options.samples]
    sample = Samples(unseen.inputs[chosen], unseen.labels[chosen])
    print("| Network | Neurons | Accuracy | Proved | Broken | Unsettled | Seconds | CPU seconds |")
    print("|---" * 8 + "|")
    for seed in range(options.seeds):
        with tempfile.TemporaryDirectory() as folder:
            settings = {
                "robust_on": options.seen,
                "epsilon": options.epsilon,
                "neurons": neurons,
                "seed": seed,
            }
            small = preshrunk.shrink(options.network, [], folder, **settings)
            name = f"Small, seed {seed}, made in {small.seconds:.0f} s"
            print(row(name, Path(folder, "model.onnx"), unseen, sample, options), flush=True)
    print(row("Original", options.network, unseen, sample, options))


if __name__ == "__main__":
    main()
