"""Outputs that follow from the numeric ones, such as a classifier's label: finding their rule, and writing
it.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from preshrunk.formats.evaluation import scatter
from preshrunk.formats.onnx.container import Container
from preshrunk.formats.onnx.graph_builder import GraphBuilder
from preshrunk.formats.onnx.schema import TYPE_CODES, proto
from preshrunk.formats.onnx.session import Session
from preshrunk.formats.onnx.tensors import decode_tensor
from preshrunk.model.arrays import Floats
from preshrunk.model.decision import Decision
from preshrunk.model.errors import InputError
from preshrunk.model.network import Choice, DerivedOutput, Signature, Tensor

_PROBES = 64
_LEAST_MATCH = 0.8  # a support vector machine's label is not always that of its highest probability
_COMPARISONS = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual")


def derived_outputs(whole: Container, signature: Signature) -> tuple[DerivedOutput, ...]:
    """Each label is matched with the rule that gives it most often on sample inputs."""
    graph, numeric = whole.model.graph, {tensor.name: tensor for tensor in signature.outputs}
    maps = {node.output[0]: node for node in graph.node if node.op_type == "ZipMap"}
    labels = [value.name for value in graph.output if value.name not in numeric and value.name not in maps]
    points = np.vstack([scatter((_PROBES, signature.input_size), 1) * scale for scale in (0.1, 1, 100)])
    session = Session(whole.model, signature.inputs, list(numeric))
    scores, answers = session.run(points), dict(zip(labels, session.tensors(points, labels), strict=True))
    found = []
    for position, value in enumerate(graph.output[: whole.declared_outputs]):
        declared = partial(DerivedOutput, position=position, declaration=value.SerializeToString())
        if node := maps.get(value.name):
            found.append(declared(numeric[node.input[0]], keys=next(_class_lists(node))))
        elif value.name in answers:
            given = answers[value.name]
            tensor = Tensor(value.name, given.shape[1:], given.dtype.name)
            entries = given.reshape(len(points), -1).T
            choices = [_best_choice(graph, signature, scores, entry) for entry in entries]
            found.append(declared(tensor, choices=tuple(filter(None, choices)) if all(choices) else ()))
    return tuple(found)


def _best_choice(
    graph: proto.GraphProto, signature: Signature, scores: Floats, labels: np.ndarray
) -> Choice | None:
    def match(choice: Choice) -> float:
        picked = Decision(choice.decision).of(scores[:, choice.columns])
        return float(np.mean(np.array(choice.classes, object)[picked] == labels.astype(object)))

    best = max(_candidates(graph, signature), key=match, default=None)
    return best if best and match(best) >= _LEAST_MATCH else None


def _candidates(graph: proto.GraphProto, signature: Signature) -> Iterator[Choice]:
    """The likeliest come first, since samples may not tell them apart."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    constants |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
    tables = [classes for node in graph.node for classes in _class_lists(node)]
    for node in graph.node:
        if node.op_type in ("Gather", "ArrayFeatureExtractor") and (table := constants.get(node.input[0])):
            tables += [tuple(_entries(table))] if len(table.dims) == 1 else []
    thresholds, outputs = [], {tensor.name for tensor in signature.outputs}
    for node in graph.node:
        if node.op_type in _COMPARISONS and (limit := constants.get(node.input[1])):
            number = float(_entries(limit)[0])
            thresholds += [number] if node.input[0] in outputs else [(1 + math.tanh(number / 2)) / 2, number]
    for columns in _groups(signature):
        rules = (
            ["argmax", "argmin"]
            if len(columns) > 1
            else [f"threshold:{t!r}" for t in (*thresholds, 0.5, 0.0)]
        )
        size = max(len(columns), 2)
        for classes in (*tables, tuple(range(size)), (1, 0)):
            if len(classes) == size:
                yield from (Choice(columns, rule, classes) for rule in rules)


def _groups(signature: Signature) -> Iterator[tuple[int, ...]]:
    """The flat outputs along the last axis of each tensor, and then each by itself."""
    start = 0
    for tensor in signature.outputs:
        rows = np.arange(start, start := start + tensor.size).reshape(-1, (tensor.fixed_shape or (1,))[-1])
        yield from map(tuple, rows.tolist())
    yield from ((column,) for column in range(start if start <= _PROBES else 0))


def _class_lists(node: proto.NodeProto) -> Iterator[tuple[Any, ...]]:
    for attribute in node.attribute:
        if attribute.name.startswith("classlabels"):
            yield tuple(attribute.ints) or tuple(name.decode() for name in attribute.strings)


def _entries(tensor: proto.TensorProto) -> list[Any]:
    return [text.decode() for text in tensor.string_data] or decode_tensor(tensor).ravel().tolist()


def write_label(graph: GraphBuilder, output: DerivedOutput, scores: str, batch: int) -> None:
    """Add the nodes of a label. `scores` names the flat outputs, as [batch, outputs]."""
    if not output.choices:
        raise InputError(
            f"output {output.tensor.name!r} is neither a number nor a class picked from the scores, so a "
            "drop-in network cannot give it. Export the original without that output."
        )
    entries = []
    for columns, rule, classes in output.choices:
        own, decision = (
            graph.node("Gather", scores, graph.constant(np.array(columns)), axis=1),
            Decision(rule),
        )
        if decision.threshold is None:
            index = graph.node("ArgMax" if decision.sign > 0 else "ArgMin", own, axis=1, keepdims=1)
        else:
            wide = graph.node("Cast", own, to=TYPE_CODES["float32"])
            above = graph.node("Greater", wide, graph.constant(np.array(decision.threshold, np.float32)))
            index = graph.node("Cast", above, to=TYPE_CODES["int64"])
        entries.append(graph.node("Gather", graph.constant(np.array(classes, output.tensor.dtype)), index))
    shape = output.tensor.fixed_shape
    shape = (batch, *shape[1:]) if shape[:1] == (1,) else shape
    label = graph.node(
        "Reshape", graph.node("Concat", *entries, axis=1), graph.constant(np.array(shape, np.int64))
    )
    graph.expose(label, output.tensor.name)
