"""Properties of two runs, on the Adult classifiers and on networks that are trained here.

python benchmarks/pairs.py ../shared verdicts monotone shrunk -o build/pairs
"""

import argparse
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
from tables import parser_for, print_tables

import preshrunk

CASES = ("monotone", "global-robustness-sat", "global-robustness-unsat", "integer-inputs")
ADULT = {"AC-1": 16, "AC-4": 32, "AC-5": 32, "AC-7": 32}
"""With the neurons that each is shrunk to."""
INPUTS, WIDTH = 6, 32


def verdicts(options: argparse.Namespace) -> None:
    for case in CASES:
        folder = options.folder / "cases" / case
        answer = preshrunk.verify(folder / "net.onnx", folder / "prop.vnnlib", threads=1)
        print(f"{case}: {answer.verdict} in {answer.seconds:.3f} s")
    folder, started = options.folder / "data/adult", time.perf_counter()
    for name in ADULT:
        print(
            f"{name}: {preshrunk.verify(folder / f'{name}.onnx', folder / 'adult.toml', threads=1).summary}"
        )
    print(f"All 16: {time.perf_counter() - started:.2f} s")


def shrunk(options: argparse.Namespace) -> None:
    folder = options.folder / "data/adult"
    table = np.loadtxt(folder / "eval.csv", delimiter=",", skiprows=1)
    for name, neurons in ADULT.items():
        files = folder / f"{name}.onnx", folder / "adult.toml", options.output / name
        result = preshrunk.shrink(*files, inputs=folder / "fit.csv", neurons=neurons, threads=1)
        before, after = (
            preshrunk.load_network(p).run(table[:, :-1])[:, 0] > 0.5 for p in (files[0], result.path)
        )
        accuracies = " to ".join(f"{np.mean(each == table[:, -1]):.2%}" for each in (before, after))
        print(
            f"{name}: {result.outcome}, agreement {np.mean(before == after):.2%}, accuracy "
            f"{accuracies}, {result.seconds:.0f} s"
        )


def trained(seed: int) -> tuple[preshrunk.Network, float]:
    """A network that Adam fits, with no constraint, to a function that rises with X_0.

    Also its steepest slope.
    """
    import jax

    random = np.random.default_rng(seed)
    mixing = random.normal(size=(INPUTS, 4)) * 0.7
    mixing[0] = np.abs(mixing[0]) * [1, 1, 0, 0]
    sizes = (INPUTS, WIDTH, WIDTH, 1)
    layers = [(random.normal(size=(a, b)) / a**0.5, random.normal(size=b) * 0.3) for a, b in pairwise(sizes)]

    def run(layers: list, x: jax.Array) -> jax.Array:
        for weight, bias in layers[:-1]:
            x = jax.nn.relu(x @ weight + bias)
        return (x @ layers[-1][0] + layers[-1][1])[..., 0]

    def loss(layers: list, x: jax.Array) -> jax.Array:
        z = x @ mixing
        wanted = (
            x[:, 0] / 2 + jax.nn.tanh(z[:, 0]) + jax.nn.softplus(z[:, 1]) + jax.numpy.sin(z[:, 2]) * z[:, 3]
        )
        return ((run(layers, x) - wanted) ** 2).mean()

    @jax.jit
    def step(state: tuple, x: jax.Array) -> tuple:
        gradient = jax.grad(loss)(state[0], x)
        first = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, state[1], gradient)
        second = jax.tree.map(lambda v, g: 0.99 * v + 0.01 * g * g, state[2], gradient)
        return (
            jax.tree.map(lambda p, m, v: p - 0.002 * m / (v**0.5 + 1e-8), state[0], first, second),
            first,
            second,
        )

    slopes = jax.jit(lambda layers, x: jax.grad(lambda at: run(layers, at).sum())(x)[:, 0])
    state = layers, *[jax.tree.map(np.zeros_like, layers)] * 2
    for _ in range(100):
        for _ in range(500):
            state = step(state, random.uniform(-1.1, 1.1, (256, INPUTS)))
        seen = slopes(state[0], random.uniform(-1.2, 1.2, (1_000_000, INPUTS)).clip(-1, 1))
        if seen.min() > 0.05:
            break
    weights, biases = zip(
        *((np.asarray(weight).T, np.asarray(bias)) for weight, bias in state[0]), strict=True
    )
    return preshrunk.Network.dense(weights, biases), float(abs(seen).max())


def _steeper(path: Path, inputs: dict, limit: float, timeout: float) -> list | None:
    """Two inputs between which the slope passes the limit, in a piece that is too small for sampling."""
    require = {"smooth": f"lipschitz(y, x[0]) <= {limit:.4f}"}
    requirements = preshrunk.requirements(inputs=inputs, outputs=["y"], require=require)
    answer = preshrunk.verify(path, requirements, timeout=timeout)
    point = answer.counterexample or (answer.closest if answer.verdict == "unknown" else None)
    return point and np.reshape(point.inputs, (2, -1)).tolist()


def monotone(options: argparse.Namespace) -> None:
    """It leaves each network and its queries in the output folder, for other verifiers."""
    for seed in range(options.seeds):
        network, steepest = trained(seed)
        preshrunk.save_network(network, path := options.output / f"monotone-{seed}.onnx")
        inputs = {"x": {"range": [-1, 1], "size": INPUTS}}
        while pair := _steeper(path, inputs, 1.1 * steepest, options.timeout):
            steepest = max(
                1.1 * steepest, abs(np.diff(network(pair)[:, 0]) / np.diff(np.array(pair)[:, 0]))[0]
            )
        require = {"rises": "increasing(y, x[0])", "smooth": f"lipschitz(y, x[0]) <= {1.1 * steepest:.4f}"}
        requirements = preshrunk.requirements(inputs=inputs, outputs=["y"], require=require)
        preshrunk.translate(path, requirements, folder := path.with_suffix(""))
        answer = preshrunk.verify(path, requirements, timeout=options.timeout, threads=1, certificate=folder)
        for name, each in answer.requirements.items():
            checked = each.verdict == "unsat" and preshrunk.check(path, requirements, folder / f"{name}.cert")
            print(
                f"seed {seed}, {each.statement}: {each.verdict} in {each.seconds:.2f} s and "
                f"{each.branches:,} boxes" + (f", checked in {checked.seconds:.2f} s" if checked else "")
            )


def main() -> None:
    parser = parser_for(__doc__, "the folder with cases/ and data/adult/")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--timeout", type=float, default=60, help="for each network of `monotone`")
    print_tables(parser, verdicts, monotone, shrunk)


if __name__ == "__main__":
    main()
