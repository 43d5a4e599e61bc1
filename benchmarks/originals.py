"""Shrinking originals that only run: PyTorch exports, a tree ensemble and a slow function.

python benchmarks/originals.py ../shared/data networks forest slow -o build/originals

`forest` needs scikit-learn and skl2onnx.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from tables import parser_for, print_tables

import preshrunk

FRIEDMAN_BOX = ([0, 40 * np.pi, 0, 1], [100, 560 * np.pi, 1, 11])
SECONDS_A_ROW = 0.01


def relative_error(got: np.ndarray, wanted: np.ndarray) -> float:
    return float(np.sqrt(np.square(got.ravel() - wanted.ravel()).mean()) / wanted.std())


def outputs(path: Path, rows: np.ndarray) -> np.ndarray:
    """The first output, one row at a time, since some of the files have a fixed batch."""
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    (tensor,) = session.get_inputs()
    shaped = np.float32(rows).reshape(len(rows), 1, *tensor.shape[1:])
    return np.concatenate([session.run(None, {tensor.name: row})[0] for row in shaped])


def report(name: str, result: object, figure: str, started: float) -> None:
    cpu = time.process_time() - started
    print(f"{name}: {result.outcome}, {figure}, {result.seconds:.0f} s, {cpu:.0f} CPU s", flush=True)


def networks(options: argparse.Namespace) -> None:
    folder = options.folder / "originals"
    rows, region = np.load(folder / "eval.npz")["x"], preshrunk.box([-1.1] * 24, 1.1)
    in_range = preshrunk.outputs_within(region, outputs=1, lower=-0.2, upper=1.2)
    for path in sorted(folder.glob("*.onnx")):
        started, output = time.process_time(), options.output / path.stem
        result = preshrunk.shrink(path, in_range, output, inputs=folder / "fit.npz", neurons=64, threads=1)
        report(
            path.stem,
            result,
            f"error {relative_error(outputs(result.path, rows), outputs(path, rows)):.3f}",
            started,
        )


def forest(options: argparse.Namespace) -> None:
    from skl2onnx import to_onnx
    from sklearn.ensemble import GradientBoostingClassifier

    folder, path = options.folder / "adult", options.output / "forest.onnx"
    fit, held = (
        np.loadtxt(folder / name, np.float32, delimiter=",", skiprows=1) for name in ("fit.csv", "eval.csv")
    )
    model = GradientBoostingClassifier(random_state=0).fit(fit[:, :-1], fit[:, -1].astype(int))
    options.output.mkdir(parents=True, exist_ok=True)
    path.write_bytes(to_onnx(model, fit[:1, :-1]).SerializeToString())
    region = preshrunk.box(fit[:, :-1].min(axis=0), fit[:, :-1].max(axis=0))
    in_range, started = (
        preshrunk.outputs_within(region, outputs=2, lower=-0.01, upper=1.01),
        time.process_time(),
    )
    result = preshrunk.shrink(
        path, in_range, options.output / "forest", inputs=folder / "fit.csv", neurons=32, threads=1
    )
    accuracies = (np.mean(outputs(each, held[:, :-1]) == held[:, -1]) for each in (path, result.path))
    report("forest", result, "accuracy " + " to ".join(f"{each:.2%}" for each in accuracies), started)


def slow(options: argparse.Namespace) -> None:
    def friedman(x: np.ndarray) -> np.ndarray:
        return np.hypot(x[:, 0], x[:, 1] * x[:, 2] - 1 / (x[:, 1] * x[:, 3]))

    def slowed(x: np.ndarray) -> np.ndarray:
        time.sleep(SECONDS_A_ROW * len(x))
        return friedman(x)

    region, started = preshrunk.box(*FRIEDMAN_BOX), time.process_time()
    in_range = preshrunk.outputs_within(region, outputs=1, lower=-100, upper=2000)
    result = preshrunk.shrink(slowed, in_range, options.output / "slow", domain=region, neurons=32, threads=1)
    rows = np.random.default_rng(1).uniform(*FRIEDMAN_BOX, (10_000, 4))
    report(
        "Friedman 2",
        result,
        f"error {relative_error(outputs(result.path, rows), friedman(rows)):.3f}",
        started,
    )


def main() -> None:
    print_tables(parser_for(__doc__, "the folder with originals/ and adult/"), networks, forest, slow)


if __name__ == "__main__":
    main()
