"""Running the user's own graph in onnxruntime, once that is seen to compute what was imported."""

from collections.abc import Callable
from functools import partial

import numpy as np
import onnxruntime

from preshrunk.formats.evaluation import disagreement, run_in_own_precision, sample_inputs
from preshrunk.formats.onnx.schema import proto
from preshrunk.formats.onnx.session import Session, reason_of
from preshrunk.model.arithmetic import Float32Network
from preshrunk.model.arrays import Floats
from preshrunk.model.errors import InputError, is_lack_of_memory
from preshrunk.model.network import Network

Runner = Callable[[Floats], Floats]


def checked_runner(
    model: proto.ModelProto, network: Network, in_float32: Callable[[], Float32Network]
) -> tuple[Runner, tuple[str, ...]]:
    """A function that runs `model`, once it is seen to agree with `network`, and notes for the user."""
    samples = sample_inputs(network.input_size)
    open_session = partial(Session, model, network.inputs, [tensor.name for tensor in network.outputs])
    try:
        session = open_session()
        outputs = session.run(samples)
    except Exception as error:  # onnxruntime's errors have no narrower base class
        if is_lack_of_memory(error):
            raise MemoryError from error
        note = (
            f"onnxruntime cannot run this file ({reason_of(error)}), so preshrunk evaluates it itself, in "
            f"{network.dtype}, and the import could not be checked against onnxruntime."
        )
        return partial(run_in_own_precision, network), (note,)
    if not (difference := _difference(network, samples, outputs, in_float32)):
        return session.run, ()
    if not _difference(network, samples, open_session(optimised=False).run(samples), in_float32):
        raise InputError(
            f"the graph optimiser of onnxruntime {onnxruntime.__version__} changes what this file computes: "
            f"on a sample input, {difference}. No proof would hold for a default session. Upgrade "
            "onnxruntime, or export the network in another way."
        )
    raise InputError(
        f"the imported network differs from onnxruntime on a sample input: {difference}. "
        "No verdict on it could be trusted. Please report this, with the file."
    )


def _difference(
    network: Network, samples: Floats, outputs: Floats, in_float32: Callable[[], Float32Network]
) -> str | None:
    if outputs.shape[1] != network.output_size:
        return f"it has {outputs.shape[1]} outputs there and {network.output_size} here"
    if not disagreement(network, samples, outputs):
        return None
    as_run = in_float32()  # slower, but it knows of cancellation and overflow between folded nodes
    finite = [not as_run.may_overflow(np.abs(sample)) for sample in samples]
    return disagreement(network, samples[finite], outputs[finite], as_run.network) if any(finite) else None
