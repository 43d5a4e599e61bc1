"""Running the user's own graph in onnxruntime."""

import re
from collections.abc import Callable
from functools import cache, partial

import numpy as np
import onnxruntime

from preshrunk.formats.evaluation import disagreement, run_in_own_precision, sample_inputs
from preshrunk.formats.onnx.schema import proto
from preshrunk.model.arithmetic import Float32Network
from preshrunk.model.arrays import Floats
from preshrunk.model.errors import InputError
from preshrunk.model.network import Network

Run = Callable[[Floats], Floats]

_INPUT_VALUES_AT_ONCE = 2**18


def checked_runner(
    model: proto.ModelProto, network: Network, in_float32: Callable[[], Float32Network]
) -> tuple[Run, tuple[str, ...]]:
    """A function that runs `model`, once it is seen to agree with `network`, and notes for the user."""
    samples = sample_inputs(network.input_size)
    try:
        session = _Session(model, network)
        outputs = session.run_singly(samples)
    except Exception as error:  # onnxruntime's errors have no narrower base class
        note = (
            f"onnxruntime cannot run this file ({_reason(error)}), so preshrunk evaluates it itself, in "
            f"{network.dtype}, and the import could not be checked against onnxruntime."
        )
        return partial(run_in_own_precision, network), (note,)
    if outputs.shape[1] != network.output_size:
        difference: str | None = f"it has {outputs.shape[1]} outputs there and {network.output_size} here"
    elif difference := disagreement(network, samples, outputs):
        as_run = in_float32()  # slower, but it knows of cancellation and overflow between folded nodes
        finite = [not as_run.may_overflow(np.abs(sample)) for sample in samples]
        difference = (
            disagreement(network, samples[finite], outputs[finite], as_run.network) if any(finite) else None
        )
    if difference:
        raise InputError(
            f"the imported network differs from onnxruntime on a sample input: {difference}. "
            "No verdict on it could be trusted. Please report this, with the file."
        )
    return session.run, ()


class _Session:
    def __init__(self, model: proto.ModelProto, network: Network) -> None:
        self._session = onnxruntime.InferenceSession(
            model.SerializeToString(), _options(), providers=["CPUExecutionProvider"], enable_fallback=False
        )
        self._network = network
        self._names = [tensor.name for tensor in network.outputs]
        self._takes_batches: bool | None = None

    def run(self, inputs: Floats) -> Floats:
        if len(inputs) > 1 and self._takes_batches is None:
            self._takes_batches = self._batches_agree()
        if len(inputs) <= 1 or not self._takes_batches:
            return self.run_singly(inputs)
        step = max(1, _INPUT_VALUES_AT_ONCE // inputs.shape[1])
        return np.vstack(
            [self._run_batch(inputs[start : start + step]) for start in range(0, len(inputs), step)]
        )

    def run_singly(self, inputs: Floats) -> Floats:
        rows = [self._run_batch(row[None]) for row in inputs]
        return np.vstack(rows) if rows else np.empty((0, self._network.output_size))

    def _batches_agree(self) -> bool:
        """A dynamic first axis is not enough: the graph may fix it later, or mix its rows."""
        if not all(tensor.is_batched for tensor in self._network.inputs):
            return False
        samples = sample_inputs(self._network.input_size)
        try:
            outputs = self._run_batch(samples)
        except Exception:  # as above
            return False
        return outputs.shape[1] == self._network.output_size and not disagreement(
            self._network, samples, outputs
        )

    def _run_batch(self, inputs: Floats) -> Floats:
        feed, start = {}, 0
        for tensor in self._network.inputs:
            shape = tensor.fixed_shape if len(inputs) == 1 else (len(inputs), *tensor.fixed_shape[1:])
            with np.errstate(over="ignore"):
                feed[tensor.name] = inputs[:, start : start + tensor.size].astype(tensor.dtype).reshape(shape)
            start += tensor.size
        results = self._session.run(self._names, feed)
        return np.concatenate(
            [result.reshape(len(inputs), -1) for result in results], axis=1, dtype=np.float64
        )


@cache
def _options() -> onnxruntime.SessionOptions:
    """The graph runs node by node as it is written, and the session is quick to make."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    options.log_severity_level = 4
    return options


def _reason(error: Exception) -> str:
    """onnxruntime's message without its error codes and source locations."""
    text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : |/\S+\.(?:cc|h):\d+ \S*(?:\(.*?\))?", "", str(error))
    return " ".join(text.split())[:200].rstrip(".").removesuffix(" in node ()").removesuffix(" in")
