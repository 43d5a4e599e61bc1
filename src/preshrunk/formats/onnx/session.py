"""An ONNX model in onnxruntime, as a function on rows of flat inputs."""

import re
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
import onnxruntime

from preshrunk.formats.onnx.schema import proto
from preshrunk.formats.onnx.tensors import decode_tensor, encode_tensor
from preshrunk.model.arrays import Floats
from preshrunk.model.network import Tensor

Shape = tuple[int, ...]

_INPUT_VALUES_AT_ONCE, _MOST_ROWS_AT_ONCE = 2**16, 2048
_FEWEST_ROWS_TO_BATCH = 17  # fewer take less time than finding out whether batches work
_PROBED_ROWS = 4
_BATCH_TOLERANCE = 1e-4  # of the outputs' size; a batch may sum in another order


class Session:
    """Runs with a default session's graph optimisations, as users and the competition's scorer do."""

    def __init__(
        self,
        model: proto.ModelProto,
        inputs: Sequence[Tensor],
        outputs: Sequence[str],
        optimised: bool = True,
    ) -> None:
        self._model, self._names, self._optimised = model, list(outputs), optimised
        ends = np.cumsum([tensor.size for tensor in inputs]).tolist()
        self._inputs = [
            (tensor.name, slice(end - tensor.size, end), np.dtype(tensor.dtype), tensor.fixed_shape)
            for tensor, end in zip(inputs, ends, strict=True)
        ]
        self._is_batched = all(tensor.is_batched for tensor in inputs)
        self._single = self._open(model)
        self._batched: onnxruntime.InferenceSession | None = None
        self._has_probed = False

    def run(self, inputs: Floats) -> Floats:
        """[rows, inputs] to [rows, outputs]. There is at least one row."""
        if len(inputs) >= _FEWEST_ROWS_TO_BATCH and not self._has_probed:
            self._batched, self._has_probed = self._batching_session(inputs[:_FEWEST_ROWS_TO_BATCH]), True
        if len(inputs) < _FEWEST_ROWS_TO_BATCH or not self._batched:
            return self._run_singly(inputs)
        step = min(max(_INPUT_VALUES_AT_ONCE // inputs.shape[1], _PROBED_ROWS), _MOST_ROWS_AT_ONCE)
        batches = (inputs[start : start + step] for start in range(0, len(inputs), step))
        return np.vstack([self._run_batch(self._batched, batch) for batch in batches])

    def tensors(self, inputs: Floats, names: Sequence[str]) -> list[np.ndarray]:
        """The named outputs as they are, for one row at a time, each stacked along a new first axis."""
        if not names:
            return []
        feeds = self._columns(inputs, lambda shape: (len(inputs), *shape))
        rows = [
            self._single.run(names, {name: rows[index, ...] for name, rows in feeds.items()})
            for index in range(len(inputs))
        ]
        return [np.array(output) for output in zip(*rows, strict=True)]

    def _open(self, model: proto.ModelProto) -> onnxruntime.InferenceSession:
        return onnxruntime.InferenceSession(
            model.SerializeToString(),
            _options(self._optimised),
            providers=["CPUExecutionProvider"],
            enable_fallback=False,
        )

    def _batching_session(self, rows: Floats) -> onnxruntime.InferenceSession | None:
        """A dynamic first axis is neither needed nor enough: the graph may fix it later, or mix its rows."""
        wanted = self._run_singly(rows[:_PROBED_ROWS])
        for is_rewritten in (False, True)[not self._is_batched :]:
            try:
                session = self._open(_with_dynamic_batch(self._model)) if is_rewritten else self._single
                gaps = np.abs(self._run_batch(session, rows)[:_PROBED_ROWS] - wanted)
            except Exception:  # onnxruntime's errors have no narrower base class
                continue
            if (gaps <= _BATCH_TOLERANCE * np.abs(wanted).max()).all():
                return session
        return None

    def _run_singly(self, inputs: Floats) -> Floats:
        return _joined(self.tensors(inputs, self._names), len(inputs))

    def _run_batch(self, session: onnxruntime.InferenceSession, inputs: Floats) -> Floats:
        feed = self._columns(inputs, lambda shape: (len(inputs), *shape[shape[:1] == (1,) :]))
        return _joined(session.run(self._names, feed), len(inputs))

    def _columns(self, inputs: Floats, shaped: Callable[[Shape], Shape]) -> dict[str, np.ndarray]:
        with np.errstate(over="ignore"):
            return {
                name: inputs[:, columns].astype(dtype).reshape(shaped(shape))
                for name, columns, dtype, shape in self._inputs
            }


def _joined(outputs: Sequence[np.ndarray], rows: int) -> Floats:
    return np.concatenate([output.reshape(rows, -1) for output in outputs], axis=1, dtype=np.float64)


def _with_dynamic_batch(fixed: proto.ModelProto) -> proto.ModelProto:
    """A guess at the model that was exported for one row, as it would be for many."""
    model = proto.ModelProto()
    model.CopyFrom(fixed)
    graph = model.graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for value in graph.output:
        value.type.tensor_type.ClearField("shape")
    for value in graph.input:
        if value.name not in constants:
            value.type.tensor_type.ClearField("shape")
    for index, node in enumerate(graph.node):
        if node.op_type == "Constant" and node.attribute[0].HasField("t"):
            constants[node.output[0]] = node.attribute[0].t
        elif node.op_type == "Reshape" and node.input[1] in constants:
            shape = decode_tensor(constants[node.input[1]]).copy()
            if shape[:1].tolist() == [1]:
                shape[0], node.input[1] = 0 if -1 in shape else -1, f"{node.input[1]} for batches {index}"
                graph.initializer.append(encode_tensor(node.input[1], shape))
                node.ClearField("attribute")
    return model


@cache
def _options(optimised: bool) -> onnxruntime.SessionOptions:
    """The session's options. With no threads and no arena it is quick to make, and computes the same."""
    options = onnxruntime.SessionOptions()
    if not optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    options.log_severity_level = 4
    return options


def reason_of(error: Exception) -> str:
    """onnxruntime's message without its error codes and source locations."""
    text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : |/\S+\.(?:cc|h):\d+ \S*(?:\(.*?\))?", "", str(error))
    return " ".join(text.split())[:200].rstrip(".").removesuffix(" in node ()").removesuffix(" in")
