"""Time and memory of every command and its Python function: python benchmarks/commands.py [--quick] [NAME...]

Each runs on one core, on a small input, a large one, and one ten times larger, all made from a seed. The
network's weights grow tenfold, or for `batch`, `radius`, `reach` and `study` the instances, inputs, steps or
cells. A command is timed as a whole process. A function is timed in a process that has imported it, and that
has loaded its kernels. Times are the processor's, so other work on the machine hardly counts. Memory is the
process's peak. It needs a Unix.
"""

import argparse
import compileall
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

INPUTS, OUTPUTS, DEPTH = 20, 5, 3
TRAINING_STEPS = 300
EXAMPLE = Path(__file__).resolve().parents[1] / "examples/lane_keeping"


class Size(NamedTuple):
    name: str
    width: int
    count: int


class Call(NamedTuple):
    """`arguments` are positional in both interfaces, and `options` are the function's keywords."""

    name: str
    arguments: list[str]
    options: dict[str, Any]

    @property
    def command_line(self) -> list[str]:
        if self.name == "supports":
            return [self.name, f"--{self.arguments[0]}"]
        flags = (f"--{key.replace('_', '-')}={value}" for key, value in self.options.items())
        return [self.name, *self.arguments, *flags]


SIZES = (Size("Small", 20, 1), Size("Large", 200, 4), Size("Ten times larger", 645, 40))
SIZELESS = ("demo", "supports")

TIME_A_FUNCTION = """
import json, sys, time, preshrunk
name, arguments, options = json.loads(sys.argv[1])
function = getattr(preshrunk, name)
if name == "distill":
    options["recipe"] = preshrunk.Recipe(training_steps=options.pop("training_steps"))
if name == "check":
    function(*arguments, **options)  # loads its kernels
elif name not in ("inspect", "estimate", "distill", "abstract", "supports", "template"):
    from preshrunk.verifier.methods import load_verifier
    load_verifier(print)
started = time.process_time()
function(*arguments, **options)
print(time.process_time() - started)
"""


def calls(size: Size) -> Iterator[Call]:
    shrinking = {"domain": "domain.vnnlib", "decision": "argmax", "neurons": 30}
    steps = {"training_steps": TRAINING_STEPS}
    loop = {"plant": str(EXAMPLE / "car.toml"), "steps": size.count, "sets_timeout": 0}
    yield Call("supports", ["onnx-operators"], {})
    yield Call("inspect", ["net.onnx", "holds.vnnlib"], {})
    yield Call("verify", ["net.onnx", "holds.vnnlib"], {})
    yield Call("check", ["net.onnx", "holds.vnnlib", "holds.cert"], {})
    yield Call("batch", ["instances.csv"], {"output": "out/results.csv"})
    yield Call("bounds", ["net.onnx"], {"domain": "near.vnnlib", "tolerance": 0.001})
    yield Call("compare", ["net.onnx", "other.onnx"], {"domain": "near.vnnlib", "tolerance": 0.001})
    yield Call("radius", ["small.onnx"], {"inputs": "inputs.npy", "epsilon": 0.01})
    yield Call("estimate", ["net.onnx", "violated.vnnlib"], {"samples": 20_000})
    yield Call("reach", [str(EXAMPLE / "controller.onnx"), str(EXAMPLE / "in_lane.vnnlib")], loop)
    yield Call("abstract", ["net.onnx"], {"output": "out/a.onnx", **shrinking, "distance_timeout": 0})
    yield Call("distill", ["net.onnx"], {"output": "out/a.onnx", **shrinking, **steps})
    yield Call(
        "shrink", ["net.onnx", "holds.vnnlib"], {"output": "out", "min_agreement": 0.01, **shrinking, **steps}
    )
    yield Call(
        "repair", ["small.onnx", "holds.vnnlib"], {"output": "out", "domain": "domain.vnnlib", **steps}
    )
    yield Call("export", ["net.onnx"], {"output": "out/model.c"})
    yield Call("template", ["net.onnx"], {"output": "out/start.toml", "inputs": "inputs.npy"})
    yield Call("study", ["study.toml"], {"output": "out"})
    yield Call("demo", [], {"output": "out"})


def write_inputs(size: Size, seed: int) -> None:
    """Into the current folder."""
    import numpy as np

    import preshrunk

    random = np.random.default_rng(seed)
    for name, width in (("other", size.width), ("small", SIZES[0].width), ("net", size.width)):
        shapes = list(pairwise([INPUTS, *[width] * DEPTH, OUTPUTS]))
        weights = [random.normal(0, (2 / takes) ** 0.5, (gives, takes)) for takes, gives in shapes]
        network = preshrunk.Network.dense(weights, [random.normal(0, 0.1, gives) for _, gives in shapes])
        preshrunk.save_network(network, f"{name}.onnx")
    np.save("inputs.npy", random.uniform(-1, 1, (25 * size.count, INPUTS)))
    centre = random.uniform(-0.5, 0.5, INPUTS)
    near, middle = preshrunk.box(centre - 0.001, centre + 0.001), network(centre)[0]
    for name, margin in (("holds", 10), ("violated", 0)):
        limited = preshrunk.outputs_within(near, outputs=OUTPUTS, upper=middle + margin)
        preshrunk.save_query(limited, f"{name}.vnnlib")
    for name, box in (("near", near), ("domain", preshrunk.box([-1] * INPUTS, 1))):
        lines = (
            f"(declare-const X_{i} Real) (assert (>= X_{i} {float(low)})) (assert (<= X_{i} {float(high)}))"
            for i, (low, high) in enumerate(zip(box.lower, box.upper, strict=True))
        )
        Path(f"{name}.vnnlib").write_text("\n".join(lines))
    Path("instances.csv").write_text("small.onnx,holds.vnnlib,60\n" * 10 * size.count)
    Path("study.toml").write_text(
        'network = "small.onnx"\nproperties = ["holds.vnnlib"]\ndomain = [-1, 1]\ndecision = "argmax"\n'
        f'method = "refit"\nneurons = 30\nseeds = {size.count}\n'
    )
    preshrunk.verify("net.onnx", "holds.vnnlib", certificate="holds.cert")
    preshrunk.check("net.onnx", "holds.vnnlib", "holds.cert")  # so that no timed run has to compile


def measure(folder: Path, *arguments: str) -> tuple[float, float, str]:
    """Seconds, peak megabytes and the output of a Python process. This one stays small, or it would count."""
    shutil.rmtree(folder / "out", ignore_errors=True)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([sys.executable, *arguments], cwd=folder, **pipes) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(arguments)} failed:\n{output}")
    seconds = usage.ru_utime + usage.ru_stime
    return seconds, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3), output


def cells(call: Call, folder: Path) -> list[str]:
    seconds, megabytes, _ = measure(folder, "-m", "preshrunk", *call.command_line)
    _, own_megabytes, output = measure(folder, "-c", TIME_A_FUNCTION, json.dumps(call))
    own_seconds = float(output.split()[-1])
    return [f"{seconds:.2f} s, {megabytes:.0f} MB", f"{own_seconds:.3f} s, {own_megabytes:.0f} MB"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only these commands")
    parser.add_argument("--quick", action="store_true", help="only the small inputs, and no demo")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    sizes = SIZES[:1] if given.quick else SIZES
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    compileall.compile_dir(Path(__file__).resolve().parents[1] / "src", quiet=1)
    print("| |", *(f"{size.name}: {way} |" for size in sizes for way in ("command", "function")))
    print("|---|" + "---:|" * 2 * len(sizes))
    with tempfile.TemporaryDirectory() as root:
        folders = [Path(root, str(size.width)) for size in sizes]
        for size, folder in zip(sizes, folders, strict=True):
            folder.mkdir()
            maker = f"import runpy; own = runpy.run_path({str(Path(__file__).resolve())!r}); "
            measure(folder, "-c", f"{maker}own['write_inputs'](own['Size']{tuple(size)}, {given.seed})")
        seconds, megabytes, _ = measure(folders[0], "-m", "preshrunk", "--help")
        print(f"| `--help` | {seconds:.2f} s, {megabytes:.0f} MB |" + " |" * (2 * len(sizes) - 1))
        for row in zip(*map(calls, sizes), strict=True):
            name = row[0].name
            if name in given.names or not (given.names or (given.quick and name == "demo")):
                runs = zip(row[:1] if name in SIZELESS else row, folders, strict=False)
                texts = [text for call, folder in runs for text in cells(call, folder)]
                texts += [""] * (2 * len(sizes) - len(texts))
                print(f"| `{name}` | {' | '.join(texts)} |", flush=True)


if __name__ == "__main__":
    main()
