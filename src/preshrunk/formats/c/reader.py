"""The network that a C file computes.

The calls and the tables suggest a network. The file is accepted only if the C that would be written for that
network has the very same tokens and numbers, so nothing rests on the suggestion being careful.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from urllib.parse import unquote

import numpy as np

from preshrunk.formats.c.float_calls import layers_of_calls
from preshrunk.formats.c.floats import float_source
from preshrunk.formats.c.integer_core import integer_source
from preshrunk.formats.c.source import FORMAT, CSource
from preshrunk.formats.c.spelling import Table
from preshrunk.formats.c.tokens import Token, UnrecognisedCodeError, read_tokens
from preshrunk.formats.integer_tables import MALFORMED, integer_network
from preshrunk.formats.onnx.limits import MAX_ELEMENTS
from preshrunk.model.errors import InputError
from preshrunk.model.integers import IntegerNetwork, PlainSignature
from preshrunk.model.network import Network, Tensor

_ADVICE = "preshrunk reads only the C that it writes, with any comments and layout."
_ENTRY = re.compile(r"void (\w+)_run \( const float \* inputs , float \* outputs \) \{ (.*)", re.DOTALL)
_CALL = re.compile(r"(\w+) \( ([^()]*) \)")
_WINDOW = re.compile(r"static const struct window (\w+) = \{ ([^{}]*) \}")
_TENSOR = re.compile(r"\b(input|output)=([\w%.~-]+):((?:\d{1,9},)*\d{0,9});", re.ASCII)


def source_of(network: Network | IntegerNetwork, name: str) -> CSource:
    return float_source(network, name) if isinstance(network, Network) else integer_source(network, name)


def read_c(text: str) -> Network | IntegerNetwork:
    """Raises UnrecognisedCodeError for any code but preshrunk's own."""
    tokens, tables = read_tokens(text)
    code = " ".join(token.text for token in tokens)
    version = re.search(r"preshrunk_format = (\d{1,9}) ", code)
    if version and int(version[1]) != FORMAT:
        raise InputError(f"this C has format {version[1]}, and this preshrunk reads {FORMAT}. Upgrade it.")
    if not (version and (entry := _ENTRY.search(code))):
        raise UnrecognisedCodeError(f"this is not a network's source, as model.c is. {_ADVICE}")
    try:
        network = _suggested(text, code, entry[2], tables)
        source = source_of(network, entry[1])
    except InputError as error:
        raise UnrecognisedCodeError(error.cause) from error
    except MALFORMED as error:
        raise UnrecognisedCodeError(f"its calls and its tables do not make a network. {_ADVICE}") from error
    _compare(tokens, tables, source)
    return network


def _suggested(text: str, code: str, body: str, tables: Mapping[str, Table]) -> Network | IntegerNetwork:
    calls = [(kernel, listed.replace(" ", "").split(",")) for kernel, listed in _CALL.findall(body)]
    if any(each.isdigit() and int(each) > MAX_ELEMENTS for _, listed in calls for each in listed):
        raise ValueError("a layer is too large")
    windows = {
        name: {key: int(number) for key, number in re.findall(r"\. (\w+) = (\d+)", fields)}
        for name, fields in _WINDOW.findall(code)
    }
    last = dict(calls)
    inputs, outputs = int(last["has_nan"][1]), int(last["fill_with_nan"][1])
    groups = tuple(
        tuple(tables[listed[1]].tolist()) for kernel, listed in calls if kernel.endswith("softmax")
    )
    signature = PlainSignature(
        _tensors(text, "input", inputs), _tensors(text, "output", outputs), groups, "log_softmax" in last
    )
    if "input_top" in tables:
        return integer_network(signature, tables, windows)
    return signature.with_layers(layers_of_calls(calls, tables, windows, inputs))


def _tensors(text: str, role: str, size: int) -> tuple[Tensor, ...]:
    """Those that the opening comment lists. They only name the values, so one flat tensor can stand in."""
    listed = [
        Tensor(unquote(name), tuple(int(length) for length in shape.split(",") if length))
        for own, name, shape in _TENSOR.findall(text[: text.find("preshrunk_format")])
        if own == role
    ]
    if sum(tensor.size for tensor in listed) != size:
        listed = [Tensor(f"{role}s", (1, size))]
    return tuple(
        replace(t, shape=("batch", *t.shape[1:])) if len(t.shape) > 1 and t.shape[0] == 1 else t
        for t in listed
    )


def _compare(tokens: Sequence[Token], tables: Mapping[str, Table], source: CSource) -> None:
    expected, _ = read_tokens(source.text(with_numbers=False))
    end = Token("the end of the file", tokens[-1].line)
    for found, wanted in zip_longest(tokens, expected, fillvalue=end):
        if found.text != wanted.text:
            cause = f"the code is not recognised: it has `{found.text[:40]}` where `{wanted.text}` belongs."
            raise UnrecognisedCodeError(f"{cause} {_ADVICE}", line=found.line)
    for name, table in source.constants.items():
        if name not in tables or not np.array_equal(tables[name], table):
            line = next(token.line for token in tokens if token.text == name)
            raise UnrecognisedCodeError(f"the numbers of {name} do not fit the code. {_ADVICE}", line=line)
