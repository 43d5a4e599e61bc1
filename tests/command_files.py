"""Small networks and properties for the commands' tests, written without the code under test."""

import numpy as np
import onnx
import onnxruntime
from click.testing import CliRunner
from onnx import helper, numpy_helper

from preshrunk.cli.main import main

DIFFERENCE = ([[[1, -1], [-1, 1]], [[1, 1], [1, 0]]], [[0, 0], [0, 0]])
"""Y_0 = |X_0 - X_1| and Y_1 = max(X_0 - X_1, 0)."""
SUM = ([[[1, 1], [1, 0]], [[1, 0], [0, 1]]], [[0, 0], [0, 0]])
"""Y_0 = X_0 + X_1 and Y_1 = X_0, where the inputs are positive."""


def write_chain(path, weights, biases, softmax=False):
    nodes, constants, value = [], [], "x"
    for k, (weight, bias) in enumerate(zip(weights, biases, strict=True)):
        if k:
            nodes.append(helper.make_node("Relu", [value], [value := f"relu{k}"]))
        constants.append(numpy_helper.from_array(np.array(weight, np.float32), f"w{k}"))
        constants.append(numpy_helper.from_array(np.array(bias, np.float32), f"b{k}"))
        nodes.append(helper.make_node("Gemm", [value, f"w{k}", f"b{k}"], [value := f"z{k}"], transB=1))
    if softmax:
        nodes.append(helper.make_node("Softmax", [value], [value := "p"]))
    inputs = [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["n", len(weights[0][0])])]
    outputs = [helper.make_tensor_value_info(value, onnx.TensorProto.FLOAT, ["n", len(biases[-1])])]
    graph = helper.make_graph(nodes, "chain", inputs, outputs, constants)
    onnx.save(helper.make_model(graph, ir_version=7, opset_imports=[helper.make_opsetid("", 13)]), path)
    return path


def run_file(path, inputs):
    return onnxruntime.InferenceSession(path).run(None, {"x": np.array([inputs], np.float32)})[0][0].tolist()


def property_text(unsafe, box=((0, 1), (0, 1)), outputs=2):
    lines = [f"(declare-const X_{i} Real)" for i in range(len(box))]
    lines += [f"(declare-const Y_{j} Real)" for j in range(outputs)]
    lines += [f"(assert (>= X_{i} {low})) (assert (<= X_{i} {high}))" for i, (low, high) in enumerate(box)]
    return "\n".join([*lines, f"(assert {unsafe})"])


def write_property(path, *arguments, **keywords):
    path.write_text(property_text(*arguments, **keywords))
    return path


def write_standard(path, unsafe, dtype="real", hidden="", second=None, shape="[1,2]"):
    """Network f maps A in the unit square to P. With `second`, g maps B = A to Q and has that clause."""
    first = "0," if shape.count(",") else ""
    text = "(vnnlib-version <2.0>)\n"
    text += (
        f"(declare-network f (declare-input A {dtype} {shape}) {hidden} (declare-output P {dtype} [1,2]))\n"
    )
    if second is not None:
        text += f"(declare-network g {second} (declare-input B real [1,2]) (declare-output Q real [1,2]))\n"
        text += "(assert (== A[0,0] B[0,0])) (assert (== A[0,1] B[0,1]))\n"
    text += "".join(f"(assert (>= A[{first}{i}] 0.0)) (assert (<= A[{first}{i}] 1.0))\n" for i in range(2))
    path.write_text(f"{text}(assert {unsafe})\n")
    return path


def cli(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
