"""The integer network in an ONNX file that preshrunk wrote.

Its named constants suggest a network. The file is accepted only if the graph that would be written for that
network computes each output by the very same nodes from the very same numbers.
"""

import hashlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from preshrunk.formats.integer_tables import MALFORMED, integer_network
from preshrunk.formats.onnx.container import INTEGER_PREFIX, Container, open_container
from preshrunk.formats.onnx.importer import declared_shape, input_tensor
from preshrunk.formats.onnx.integer_writer import write_integer_onnx
from preshrunk.formats.onnx.schema import DTYPES, proto
from preshrunk.formats.onnx.tensors import decode_tensor
from preshrunk.model.errors import InputError
from preshrunk.model.integers import IntegerNetwork, PlainSignature
from preshrunk.model.network import Tensor

_CHANGED = (
    "this is one of preshrunk's integer networks, but its graph is not as preshrunk writes it. Use the file "
    "as it was written, and ask only about its inputs and outputs."
)


def read_integer_onnx(container: Container) -> IntegerNetwork:
    """For a file that claims to be such a network."""
    graph = container.model.graph
    named = {
        t.name.removeprefix(INTEGER_PREFIX): t
        for t in graph.initializer
        if str(t.name).startswith(INTEGER_PREFIX)
    }
    tables = {name: decode_tensor(tensor) for name, tensor in named.items()}
    try:
        for name in [name for name in tables if name.startswith("divisors_")]:
            tables[name.replace("divisors", "shifts")] = np.frexp(tables[name])[1] - 1
        notes = [str(node.doc_string).split() for node in graph.node]
        windows = {
            name: {key: int(number) for key, number in (field.split("=") for field in fields)}
            for name, *fields in filter(None, notes)
            if name.startswith("window_")
        }
        network = integer_network(_signature(container, notes, tables["output_steps"].size), tables, windows)
    except InputError:
        raise
    except MALFORMED as error:
        raise InputError(_CHANGED) from error
    if list(_digests(container)) != list(_digests(open_container(write_integer_onnx(network), Path()))):
        raise InputError(_CHANGED)
    return network


def _signature(container: Container, notes: list[list[str]], size: int) -> PlainSignature:
    inputs = tuple(map(input_tensor, container.model.graph.input))
    normalisations = [note for note in notes if note[:1] in (["softmax"], ["log_softmax"])]
    groups = tuple(tuple(map(int, note[1:])) for note in normalisations)
    outputs = []
    for value in container.outputs:
        shape = declared_shape(value)  # that of a ZipMap's tensor is not declared
        dtype = DTYPES.get(value.type.tensor_type.elem_type, "float32")
        outputs.append(Tensor(value.name, (inputs[0].shape[0], size) if shape is None else shape, dtype))
    return PlainSignature(inputs, tuple(outputs), groups, any(n[0] == "log_softmax" for n in normalisations))


def _digests(container: Container) -> Iterator[object]:
    """For each output, a digest of all that it is computed from. Only the inputs' names count."""
    graph = container.model.graph

    def digest(*parts: object) -> str:
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    known = {value.name: digest(value.name) for value in graph.input}
    for tensor in graph.initializer:
        array = decode_tensor(tensor)
        known[tensor.name] = digest(array.dtype.name, array.shape, array.tobytes())
    for node in graph.node:
        attributes = sorted(map(proto.AttributeProto.SerializeToString, node.attribute))
        for place, name in enumerate(node.output):
            known[name] = digest(node.domain, node.op_type, attributes, place, *map(known.get, node.input))
        if (node.domain, node.op_type, len(node.input), len(node.output)) == ("", "Identity", 1, 1):
            known[node.output[0]] = known[node.input[0]]  # it is there only if a label reads the output too
    yield container.opset
    yield from (known[output.name] for output in container.outputs)
