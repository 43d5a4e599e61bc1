"""Measure the C that `export` writes, and print Markdown tables.

speed      microseconds for one input, beside other generators' C from the same ONNX file
agreement  the C against onnxruntime, on inputs with corners and values out of range
"""

import argparse
import ctypes
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

import preshrunk
from preshrunk.model.network import Network

ROUNDS, SECONDS_FOR_A_ROUND, ROWS = 7, 0.02, 64
DRIVER = """
void ENTRY(const void *, void *);
void rows(const float *x, long a, float *y, long b, long n)
{ for (long k = 0; k < n; k++) ENTRY(x + k * a, y + k * b); }
"""

Run = Callable[[np.ndarray], np.ndarray]


def compiled(source: Path, entry: str, command: str, outputs: int) -> Run:
    """The driver is a file of its own, so no generator's code is inlined into it."""
    folder = Path(tempfile.mkdtemp(dir=source.parent))
    (folder / "rows.c").write_text(DRIVER.replace("ENTRY", entry))
    shared = ["-shared", "-fPIC", "-fno-semantic-interposition", "-w", "-o", folder / "rows.so"]
    subprocess.run([*shlex.split(command), *shared, source, folder / "rows.c", "-lm"], check=True)
    rows = ctypes.CDLL(str(folder / "rows.so")).rows
    rows.argtypes = [ctypes.c_void_p, ctypes.c_long] * 2 + [ctypes.c_long]

    def run(inputs: np.ndarray) -> np.ndarray:
        results = np.empty((len(inputs), outputs), np.float32)
        rows(inputs.ctypes.data, inputs.shape[1], results.ctypes.data, outputs, len(inputs))
        return results

    return run


def generated(network: Path, options: argparse.Namespace, folder: Path) -> dict[str, tuple[Path, str]]:
    """Each generator's source and its entry point. The others get the file with a batch of one."""
    model = onnx.load(network)
    for value in (*model.graph.input, *model.graph.output):
        for axis in value.type.tensor_type.shape.dim:
            axis.dim_value = axis.dim_value or 1
    onnx.save(model, fixed := folder / "fixed.onnx")
    preshrunk.export(network, folder / "model.c")
    sources = {"preshrunk": (folder / "model.c", "model_run")}
    if options.emx_onnx_cgen:
        settings = ["--model-name", "entry", "--large-weight-threshold", "0"]
        settings += ["--large-temp-threshold", "0", "--fp32-accumulation-strategy", "simple"]
        command = [*shlex.split(options.emx_onnx_cgen), "compile", fixed, folder / "emx.c", *settings]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        sources["emx-onnx-cgen"] = folder / "emx.c", "entry"
    if options.onnx2c:
        (folder / "onnx2c.c").write_bytes(subprocess.check_output([options.onnx2c, fixed]))
        sources["onnx2c"] = folder / "onnx2c.c", "entry"
    return sources


def microseconds(runs: list[Run], inputs: np.ndarray) -> list[float]:
    """The best of several rounds, in which the runs take turns."""
    best = [np.inf] * len(runs)
    for _ in range(ROUNDS):
        for index, run in enumerate(runs):
            started, count = time.process_time(), 0
            while (spent := time.process_time() - started) < SECONDS_FOR_A_ROUND:
                count += len(run(inputs))
            best[index] = min(best[index], 1e6 * spent / count)
    return best


def speed(network: Path, options: argparse.Namespace, folder: Path) -> None:
    file, sources = preshrunk.load_network(network), generated(network, options, folder)
    rows = max(ROWS, 10**7 // file.size.multiply_adds)
    inputs = np.random.default_rng(0).uniform(-0.5, 0.5, (rows, file.network.input_size)).astype(np.float32)
    for command in options.compiler or ["gcc -O2"]:
        runs = [compiled(*source, command, file.network.output_size) for source in sources.values()]
        for run in runs:
            np.testing.assert_allclose(run(inputs), file.run(inputs), rtol=1e-3, atol=1e-3)
        ours, *theirs = times = microseconds(runs, inputs)
        cells = [f"{name} {spent:.3g}" for name, spent in zip(sources, times, strict=True)]
        lead = f"{min(theirs) / ours:.1f} times" if theirs else ""
        print(f"| {network} | `{command}` | {' | '.join(cells)} | {lead} |", flush=True)


def proved_rounding(network: Network, inputs: np.ndarray) -> np.ndarray:
    """How far any float32 run can be from the exact outputs, by intervals. There is no Softmax."""
    values = network.values(inputs)
    errors = [np.zeros_like(values[0])]
    for layer, value in zip(network.layers, values[1:], strict=True):
        error = 0 if layer.bias_radius is None else layer.bias_radius
        for term in layer.terms:
            linear, read = term.map, errors[term.source]
            error = error + replace(linear, weight=np.abs(linear.weight)).apply(read)
            if linear.radius is not None:
                error = error + replace(linear, weight=linear.radius).apply(
                    np.abs(values[term.source]) + read
                )
        ends = [layer.activation.apply(layer.affine(values) + side * error) for side in (-1, 1)]
        errors.append(np.abs(np.array(ends) - value).max(axis=0))
    return errors[-1]


def agreement(network: Path, options: argparse.Namespace, folder: Path) -> None:
    """A quarter each: within the range, at its corners, up to 10 times beyond it, and of any size."""
    file, random = preshrunk.load_network(network), np.random.default_rng(0)
    preshrunk.export(network, folder / "model.c")
    commands, (low, high) = options.compiler or ["gcc -O2"], options.range
    runs = [compiled(folder / "model.c", "model_run", each, file.network.output_size) for each in commands]
    differing, worst = np.zeros(len(runs), int), np.zeros(len(runs))
    shape = (min(options.inputs // 4, max(2**16 // file.network.input_size, 1)), file.network.input_size)
    for _ in range(batches := -(-options.inputs // (4 * shape[0]))):
        shares = random.random(shape), random.integers(2, size=shape), random.uniform(-10, 11, shape)
        wild = random.normal(size=shape) * 10.0 ** random.uniform(-40, 12, shape)
        if file.integers:
            wild.flat[random.integers(wild.size, size=60)] = [np.inf, -np.inf, np.nan, 3e38, -3e38, -0.0] * 10
        inputs = np.vstack([*(low + (high - low) * share for share in shares), wild]).astype(np.float32)
        theirs = file.run(inputs).astype(np.float32)
        if not file.integers:
            exact, allowed = file.network(inputs), proved_rounding(file.in_float32.network, inputs)
        for index, run in enumerate(runs):
            ours = run(inputs)
            differing[index] += (ours.view(np.uint32) != theirs.view(np.uint32)).any(axis=1).sum()
            if not file.integers:
                worst[index] = np.maximum(worst[index], (np.abs(ours - exact) / allowed).max())
    for command, count, share in zip(commands, differing, worst, strict=True):
        rounding = "" if file.integers else f"at most {share:.1%} of the proved rounding"
        print(f"| {network} | `{command}` | {count:,} of {4 * shape[0] * batches:,} differ | {rounding} |")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("work", choices=["speed", "agreement"])
    parser.add_argument("networks", nargs="+", type=Path, help="ONNX files with one input and one output")
    parser.add_argument("--compiler", action="append", help="such as 'gcc -O2'; may be given several times")
    parser.add_argument("--onnx2c", help="the path of that program")
    parser.add_argument("--emx-onnx-cgen", help="the command that runs that program")
    parser.add_argument("--inputs", type=int, default=10**6)
    parser.add_argument("--range", type=float, nargs=2, default=(-0.5, 0.5), help="of the usual inputs")
    options = parser.parse_args()
    for network in options.networks:
        with tempfile.TemporaryDirectory() as folder:
            {"speed": speed, "agreement": agreement}[options.work](network, options, Path(folder))


if __name__ == "__main__":
    main()
