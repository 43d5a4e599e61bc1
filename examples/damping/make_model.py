"""Writes windows.npy, which is simulated, and gru.onnx: a GRU with random weights and a fitted readout."""

from pathlib import Path

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

ROWS, STEPS, UNITS = 6000, 12, 96

random = np.random.default_rng(0)
damping, height, phase = (random.uniform(*ends, (ROWS, 1)) for ends in ((0.05, 0.5), (0.7, 1), (-0.6, 0.6)))
time = 0.6 * np.arange(STEPS)
windows = height * np.exp(-damping * time) * np.cos(time * np.sqrt(1 - damping**2) + phase)
windows = np.float32(windows + random.normal(0, 0.003, windows.shape))[..., None]
np.save("windows.npy", windows)


def model(readout: np.ndarray, offset: np.ndarray) -> bytes:
    same = np.random.default_rng(1)
    constants = {
        "W": same.normal(0, 1, (1, 3 * UNITS, 1)),
        "R": same.normal(0, UNITS**-0.5, (1, 3 * UNITS, UNITS)),
        "B": same.normal(0, 0.3, (1, 6 * UNITS)),
        "readout": readout,
        "offset": offset,
    }
    tensors = [numpy_helper.from_array(np.float32(array), name) for name, array in constants.items()]
    nodes = [
        helper.make_node("Transpose", ["history"], ["steps"], perm=[1, 0, 2]),
        helper.make_node("GRU", ["steps", "W", "R", "B"], ["", "last"], hidden_size=UNITS),
        helper.make_node("Flatten", ["last"], ["state"], axis=2),
        helper.make_node("Gemm", ["state", "readout", "offset"], ["damping"]),
    ]
    inputs = [helper.make_tensor_value_info("history", TensorProto.FLOAT, ["batch", STEPS, 1])]
    outputs = [helper.make_tensor_value_info("damping", TensorProto.FLOAT, ["batch", len(offset)])]
    graph = helper.make_graph(nodes, "damping", inputs, outputs, tensors)
    return helper.make_model(
        graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]
    ).SerializeToString()


(states,) = onnxruntime.InferenceSession(model(np.eye(UNITS), np.zeros(UNITS))).run(
    None, {"history": windows}
)
centred = states - states.mean(axis=0, dtype=float)
readout = np.linalg.solve(centred.T @ centred + 0.01 * np.eye(UNITS), centred.T @ damping)
Path("gru.onnx").write_bytes(model(readout, damping.mean() - states.mean(axis=0) @ readout))
