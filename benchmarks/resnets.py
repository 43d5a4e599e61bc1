"""The first full bound on residual networks of the sizes of VNN-COMP's cifar100 and tinyimagenet sets.

    python benchmarks/resnets.py FOLDER cifar100 [--peer COMMAND]

It writes a network with random weights, and the property that the top class of a random image stays on top
within 0.015. The peer's command gets those two files, and must print as JSON its CPU `seconds` and its lower
`bounds` on the top score less each other one.
"""

import argparse
import json
import resource
import shlex
import subprocess
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import preshrunk
from preshrunk.model.deadline import Deadline
from preshrunk.verifier.methods import load_verifier
from preshrunk.verifier.one_pass import OnePass

SIZES = {"cifar100": (32, 100), "tinyimagenet": (56, 200)}
RADIUS = 0.015


class Graph:
    """Weights are drawn as PyTorch draws them, and batch normalisation is as it starts."""

    def __init__(self) -> None:
        self.nodes, self.constants, self.random = [], [], np.random.default_rng(0)

    def node(self, operator: str, *inputs: str | np.ndarray, **attributes: object) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        self.nodes.append(helper.make_node(operator, names, [name := f"v{len(self.nodes)}"], **attributes))
        return name

    def _constant(self, array: np.ndarray) -> str:
        self.constants.append(numpy_helper.from_array(array.astype(np.float32), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def weights(self, *shape: int) -> tuple[np.ndarray, np.ndarray]:
        limit = np.prod(shape[1:]) ** -0.5
        return self.random.uniform(-limit, limit, shape), self.random.uniform(-limit, limit, shape[0])

    def convolution(self, image: str, reads: int, writes: int, size: int, stride: int, pad: int) -> str:
        weight, bias = self.weights(writes, reads, size, size)
        image = self.node("Conv", image, weight, bias, strides=[stride] * 2, pads=[pad] * 4)
        ones, zeros = np.ones(writes), np.zeros(writes)
        return self.node("BatchNormalization", image, ones, zeros, zeros, ones)


def resnet(side: int, classes: int) -> onnx.ModelProto:
    graph, channels, left = Graph(), 64, (side - 1) // 2
    image = graph.node("Relu", graph.convolution("image", 3, channels, 3, 2, 0))
    for block in range(8):
        stride = 1 if block % 4 else 2
        inner = graph.node("Relu", graph.convolution(image, channels, 128, 3, stride, 1))
        shortcut = image if stride == 1 else graph.convolution(image, channels, 128, 1, 2, 0)
        image = graph.node("Add", graph.convolution(inner, 128, 128, 3, 1, 1), shortcut)
        channels, left = 128, -(-left // stride)
    flat = graph.node("Flatten", image)
    hidden = graph.node("Relu", graph.node("Gemm", flat, *graph.weights(classes, 128 * left**2), transB=1))
    scores = graph.node("Gemm", hidden, *graph.weights(classes, classes), transB=1)
    inputs = [helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 3, side, side])]
    outputs = [helper.make_tensor_value_info(scores, TensorProto.FLOAT, [1, classes])]
    body = helper.make_graph(graph.nodes, "resnet", inputs, outputs, graph.constants)
    return helper.make_model(body, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)


def robustness(network: Path, image: np.ndarray, radius: np.ndarray | float) -> str:
    """VNN-LIB for: some other class reaches the top one's score within this radius."""
    session = onnxruntime.InferenceSession(network)
    scores = session.run(None, {session.get_inputs()[0].name: image})[0].ravel()
    lower, upper, top = (image - radius).ravel().tolist(), (image + radius).ravel().tolist(), scores.argmax()
    lines = [f"(declare-const X_{i} Real)" for i in range(image.size)]
    lines += [f"(declare-const Y_{j} Real)" for j in range(len(scores))]
    lines += [
        f"(assert (>= X_{i} {lower[i]!r}))\n(assert (<= X_{i} {upper[i]!r}))" for i in range(image.size)
    ]
    rivals = " ".join(f"(and (>= Y_{j} Y_{top}))" for j in range(len(scores)) if j != top)
    return "\n".join([*lines, f"(assert (or {rivals}))\n"])


def first_bound(network: Path, spec: Path) -> tuple[float, np.ndarray]:
    """With the reading of both files."""
    load_verifier(print, inputs=preshrunk.load_network(network).network)
    start = time.process_time()
    (case,) = preshrunk.read_query(spec).cases
    bounds = OnePass(preshrunk.load_network(network).network).margins(
        case.unsafe, *case.box.outer, Deadline(None)
    )
    return time.process_time() - start, bounds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("size", choices=SIZES)
    parser.add_argument("--peer")
    options = parser.parse_args()
    (side, classes), files = (
        SIZES[options.size],
        [options.folder / f"{options.size}.{end}" for end in ("onnx", "vnnlib")],
    )
    onnx.save(resnet(side, classes), files[0])
    image = np.random.default_rng(1).normal(size=(1, 3, side, side)).astype(np.float32)
    files[1].write_text(robustness(files[0], image, RADIUS))
    seconds, bounds = first_bound(*files)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    print(f"preshrunk: {seconds:.1f} CPU s, {peak} MB, mean bound {bounds.mean():.4g}", flush=True)
    if options.peer:
        theirs = json.loads(subprocess.check_output([*shlex.split(options.peer), *files]))
        peak, rival = (
            resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024,
            np.array(theirs["bounds"]),
        )
        print(f"peer: {theirs['seconds']:.1f} CPU s, {peak} MB, mean bound {rival.mean():.4g}")
        print(f"{theirs['seconds'] / seconds:.1f} times as fast")
        print(f"{np.sum(bounds >= rival)} of {len(rival)} bounds no looser")
