"""Write residual networks of the sizes of VNN-COMP's cifar100 and tinyimagenet sets, with random weights.

    python benchmarks/resnets.py FOLDER

Each gets a property: that the top class of a random image stays on top within 0.015.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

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


if __name__ == "__main__":
    for name, (side, classes) in SIZES.items():
        onnx.save(resnet(side, classes), path := Path(sys.argv[1], f"{name}.onnx"))
        image = np.random.default_rng(1).normal(size=(1, 3, side, side)).astype(np.float32)
        path.with_suffix(".vnnlib").write_text(robustness(path, image, RADIUS))
