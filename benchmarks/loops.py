"""Prove and shrink the controllers of two closed loops, and print a Markdown table.

FOLDER holds double_integrator/controller.npz and single_pendulum/controller_single_pendulum.onnx. The
simulations that the proofs are compared with are written out here, and share no code with `reach`.
"""

import argparse
import statistics
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import preshrunk
from preshrunk.api.reach import Reach
from preshrunk.model.arrays import Floats

INTEGRATOR = """\
states = ["position", "velocity"]
controls = ["u"]
[next]
position = "position + velocity + 0.5 * clip(u, -1, 1)"
velocity = "velocity + clip(u, -1, 1)"
"""
PENDULUM = """\
states = ["theta", "omega"]
controls = ["u"]
period = 0.05
substeps = {}
[derivatives]
theta = "omega"
omega = "2 * sin(theta) + 8 * u"
"""
INTEGRATOR_START, PENDULUM_START = [(2.5, 3), (-0.25, 0.25)], [(1, 1.175), (0, 0.2)]
STAYING: dict[str, Any] = {"steps": 20, "window": (10, 20)}
GRID = 300
REPEATS = 5

Row = tuple[str, str, str, float]


def write_spec(path: Path, start: list[tuple[float, float]], safe: list[tuple[float, float]]) -> Path:
    lines = [f"(declare-const {side}_{index} Real)" for side in "XY" for index in range(2)]
    lines += [f"(assert (and (>= X_{i} {low}) (<= X_{i} {high})))" for i, (low, high) in enumerate(start)]
    exits = " ".join(f"(< Y_{i} {low}) (> Y_{i} {high})" for i, (low, high) in enumerate(safe))
    path.write_text("\n".join([*lines, f"(assert (or {exits}))"]))
    return path


def simulate(
    controller: Path, start: list[tuple[float, float]], move: Callable[..., Any], steps: int
) -> Floats:
    """[step from 1, state, run], for a grid of starts."""
    network, runs = preshrunk.load_network(controller).network, []
    state = np.reshape(np.meshgrid(*(np.linspace(low, high, GRID) for low, high in start)), (2, -1))
    for _ in range(steps):
        runs.append(state := np.array(move(*state, network(state.T)[:, 0])))
    return np.array(runs)


def timed(controller: Path, spec: Path, **options: Any) -> tuple[Reach, float]:
    results = [preshrunk.reach(controller, spec, threads=1, **options) for _ in range(REPEATS)]
    return results[0], statistics.median(result.seconds for result in results)


def integrator_rows(data: Path, folder: Path) -> Iterator[Row]:
    def move(position: Floats, velocity: Floats, u: Floats) -> tuple[Floats, Floats]:
        return position + velocity + 0.5 * u.clip(-1, 1), velocity + u.clip(-1, 1)

    arrays, controller = np.load(data / "double_integrator" / "controller.npz"), folder / "integrator.onnx"
    weights, biases = [arrays[f"W{i}"].T for i in range(3)], [arrays[f"b{i}"] for i in range(3)]
    preshrunk.save_network(preshrunk.Network.dense(weights, biases), controller)
    (plant := folder / "integrator.toml").write_text(INTEGRATOR)
    spec = write_spec(folder / "integrator.vnnlib", INTEGRATOR_START, [(-0.01, 0.01)] * 2)
    runs = simulate(controller, INTEGRATOR_START, move, 20)

    result, seconds = timed(controller, spec, plant=plant, steps=5)
    proved = np.array([np.subtract(entry.upper, entry.lower) for entry in result.sets])
    excess = (proved / np.ptp(runs[:5], axis=2)).max() - 1
    work = "Double integrator, sets of 5 steps"
    yield work, "Within 1% of the simulated width, in under 1 s", f"At most {excess:.3%} wider", seconds

    result, seconds = timed(controller, spec, plant=plant, sets_timeout=0, **STAYING)
    outcome = f"`{result.verdict}`; simulation reaches {np.abs(runs[9:]).max():.4f}"
    yield "The same, steps 10 to 20", "Both states proved within ±0.01", outcome, seconds


def pendulum_rows(data: Path, folder: Path, substeps: int, target: str, seed: int | None) -> Iterator[Row]:
    def peak(controller: Path) -> str:
        def move(theta: Floats, omega: Floats, u: Floats) -> tuple[Floats, Floats]:
            stride = 0.05 / substeps
            for _ in range(substeps):
                theta, omega = theta + stride * omega, omega + stride * (2 * np.sin(theta) + 8 * u)
            return theta, omega

        return f"simulation peaks at θ = {simulate(controller, PENDULUM_START, move, 20)[9:, 0].max():.3f}"

    original = data / "single_pendulum" / "controller_single_pendulum.onnx"
    (plant := folder / "pendulum.toml").write_text(PENDULUM.format(substeps))
    spec = write_spec(folder / "pendulum.vnnlib", PENDULUM_START, [(0, 1)])
    result, seconds = timed(original, spec, plant=plant, sets_timeout=0, **STAYING)
    found = f" at θ = {result.counterexample.outputs[0]:.3f}" if result.counterexample else ""
    yield (
        f"Pendulum, `substeps = {substeps}`",
        target,
        f"`{result.verdict}`{found}; {peak(original)}",
        seconds,
    )
    if seed is None:
        return
    neurons = preshrunk.load_network(original).network.hidden_neurons
    output = folder / f"small-{substeps}"
    small = preshrunk.shrink(original, spec, output, plant=plant, neurons=neurons // 2, seed=seed, **STAYING)
    assert small.network and small.path and small.fidelity
    outcome = f"{small.network.hidden_neurons} of {neurons} neurons, {small.properties[0].after}"
    outcome += f"; RMS error {small.fidelity.rms_error.value:.1g}; {peak(small.path)}"
    yield "`shrink` on that model", "Half the size, proved", outcome, small.seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--seed", type=int, default=0, help="of shrinking")
    parser.add_argument("--no-shrink", action="store_true")
    options = parser.parse_args()
    seed = None if options.no_shrink else options.seed
    print("| Work | Target | Result | Seconds |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        for rows in (
            integrator_rows(options.folder, Path(name)),
            pendulum_rows(options.folder, Path(name), 5, "θ proved in [0, 1] from 0.5 s to 1 s", seed),
            pendulum_rows(options.folder, Path(name), 1, "The violation found", seed),
        ):
            for *cells, seconds in rows:
                print(f"| {' | '.join(cells)} | {seconds:.2g} |", flush=True)


if __name__ == "__main__":
    main()
