"""From the bytes of an ONNX file to a self-contained model that holds only what the outputs need."""

from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from google.protobuf.message import DecodeError

from preshrunk.formats.files import MAX_FILE_BYTES
from preshrunk.formats.onnx.limits import MAX_NODES
from preshrunk.formats.onnx.schema import DTYPES, OPSETS, proto, type_name
from preshrunk.formats.onnx.tensors import read_external_data
from preshrunk.model.errors import InputError
from preshrunk.model.query import DeclaredNetwork

INTEGER_PREFIX = "integer."
"""Of the names of an integer network's constants."""

# Later versions add nothing that is read here, and onnxruntime refuses those that are newer than itself.
_IR_VERSION_CAP = 10


@dataclass(frozen=True)
class Container:
    """`model` has its nodes in the order of evaluation, and its external data inlined."""

    model: proto.ModelProto
    opset: int
    outputs: tuple[proto.ValueInfoProto, ...]
    external_data: tuple[bytes, ...]
    notes: tuple[str, ...]
    declared_outputs: int = 0
    """For a whole model, how many of its outputs the file has. The tensors within its maps follow."""

    @property
    def claims_integers(self) -> bool:
        """Whether it has the constants of one of preshrunk's integer networks."""
        return any(tensor.name == f"{INTEGER_PREFIX}input_top" for tensor in self.model.graph.initializer)


def open_container(content: bytes, folder: Path, declared: DeclaredNetwork | None = None) -> Container:
    """The hidden nodes that are `declared` become the first outputs."""
    source, hidden = _parse(content), declared.hidden_nodes if declared else ()
    if declared:
        _free_declared_inputs(source.graph, declared)
    opset = _opset(source)
    outputs, notes = _numeric_outputs(source.graph)
    outputs = [proto.ValueInfoProto(name=name) for name in hidden] + outputs
    nodes, used = _needed_nodes(source.graph, [output.name for output in outputs])

    model = proto.ModelProto(
        ir_version=min(source.ir_version, _IR_VERSION_CAP), opset_import=source.opset_import
    )
    graph = model.graph
    graph.name = "network"
    graph.node.extend(nodes)
    graph.initializer.extend(tensor for tensor in source.graph.initializer if tensor.name in used)
    unused = {tensor.name for tensor in source.graph.initializer} - used
    graph.input.extend(value for value in source.graph.input if value.name not in unused)
    graph.output.extend({output.name: output for output in outputs}.values())
    return Container(model, opset, tuple(outputs), _inline_external_data(graph, folder), tuple(notes))


def open_whole(content: bytes, folder: Path) -> Container:
    """The model with every node and output, for running it. `outputs` are still the numeric ones."""
    model = _parse(content)
    model.ir_version, declared = min(model.ir_version, _IR_VERSION_CAP), len(model.graph.output)
    outputs, notes = _numeric_outputs(model.graph)
    named = {output.name for output in model.graph.output}
    model.graph.output.extend(output for output in outputs if output.name not in named)
    opset = max(
        (entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=OPSETS[1]
    )
    return Container(
        model, opset, tuple(outputs), _inline_external_data(model.graph, folder), tuple(notes), declared
    )


def external_locations(content: bytes) -> set[str]:
    """The names of the files in which the model keeps data."""
    entries = (entry for tensor in _external_tensors(_parse(content).graph) for entry in tensor.external_data)
    return {str(entry.value) for entry in entries if entry.key == "location"}


def _parse(content: bytes) -> proto.ModelProto:
    try:
        model = proto.ModelProto.FromString(content)
    except DecodeError as error:
        raise InputError("this is not an ONNX file, or it is damaged or cut short.") from error
    if not model.graph.output:
        raise InputError("this is not an ONNX model, or it is cut short: it has no graph with an output.")
    if len(model.graph.node) > MAX_NODES:
        raise InputError(f"the graph has more nodes than the limit of {MAX_NODES:,}.")
    if model.graph.sparse_initializer:
        raise InputError("sparse initializers are not supported. Export the weights as dense tensors.")
    return model


def _free_declared_inputs(graph: proto.GraphProto, declared: DeclaredNetwork) -> None:
    """A query may list the inputs that have an initializer. Those that it constrains lose theirs."""
    is_whole = len(declared.inputs) + len(declared.unmentioned) == len(graph.input)
    initialized = {tensor.name for tensor in graph.initializer}
    for position, tensor in declared.unmentioned:
        if not (is_whole and graph.input[position].name in initialized):
            raise InputError(
                f"no input with an initializer matches {tensor.name}, so that needs bounds in the property."
            )
    if not is_whole:
        return
    constant = {position for position, _ in declared.unmentioned}
    fed = {value.name for position, value in enumerate(graph.input) if position not in constant}
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name in fed:
            del graph.initializer[index]


def _opset(model: proto.ModelProto) -> int:
    versions = [entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")]
    if not versions:
        raise InputError("the file names no version of the ONNX operator set. It may be cut short.")
    version = versions[-1]  # as in onnxruntime
    if not OPSETS[0] <= version <= OPSETS[1]:
        raise InputError(
            f"opset {version} is not supported. Export with one from {OPSETS[0]} to {OPSETS[1]}."
        )
    return version


def _numeric_outputs(graph: proto.GraphProto) -> tuple[list[proto.ValueInfoProto], list[str]]:
    """The outputs that are scores. Classifiers add a label, and may wrap the scores in dictionaries."""
    wrapped = {
        name: node.input[0]
        for node in graph.node
        if node.op_type == "ZipMap" and node.input
        for name in node.output
    }
    outputs, notes = [], []
    for output in graph.output:
        code = output.type.tensor_type.elem_type
        if output.name in wrapped:
            outputs.append(proto.ValueInfoProto(name=wrapped[output.name]))
            notes.append(
                f"Output {output.name!r} is a ZipMap; its tensor {outputs[-1].name!r} is read instead."
            )
        elif code and "float" not in type_name(code):
            notes.append(f"Output {output.name!r} holds {type_name(code)} labels, which Y does not count.")
        elif code and DTYPES.get(code) not in ("float32", "float64"):
            raise InputError(f"output {output.name!r} is {type_name(code)}. Export in float32 or float64.")
        else:
            outputs.append(output)
    if not outputs:
        raise InputError("every output is a label. Export the scores from which the label is chosen.")
    return outputs, notes


def _needed_nodes(graph: proto.GraphProto, outputs: list[str]) -> tuple[list[proto.NodeProto], set[str]]:
    """The nodes that the outputs depend on, in order, and the names of the tensors involved."""
    nodes = list(graph.node)
    given = {value.name for value in graph.input} | {tensor.name for tensor in graph.initializer}
    producers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in producers or name in given:
                raise InputError(f"tensor {name!r} is defined twice.")
            producers[name] = index

    reads: dict[int, list[int]] = {}
    used, pending = set(outputs), list(outputs)
    while pending:
        name = pending.pop()
        if name not in producers and name not in given:
            raise InputError(f"the graph has no tensor named {name!r}.")
        if name in producers and producers[name] not in reads:
            inputs = list(filter(None, nodes[producers[name]].input))
            reads[producers[name]] = [producers[read] for read in inputs if read in producers]
            used.update(inputs)
            pending += inputs

    if all(earlier < index for index, sources in reads.items() for earlier in sources):
        return [nodes[index] for index in sorted(reads)], used
    try:
        return [nodes[index] for index in TopologicalSorter(reads).static_order()], used
    except CycleError as error:
        raise InputError(f"the graph has a cycle through {nodes[error.args[1][0]].output[0]!r}.") from error


def _external_tensors(graph: proto.GraphProto) -> list[proto.TensorProto]:
    attached = [item.t for node in graph.node for item in node.attribute if item.HasField("t")]
    return [t for t in (*graph.initializer, *attached) if t.data_location == proto.TensorProto.EXTERNAL]


def _inline_external_data(graph: proto.GraphProto, folder: Path) -> tuple[bytes, ...]:
    contents, room = [], MAX_FILE_BYTES
    for tensor in _external_tensors(graph):
        contents.append(read_external_data(tensor, folder, room))
        room -= len(contents[-1])
        tensor.raw_data = contents[-1]
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")
    return tuple(contents)
