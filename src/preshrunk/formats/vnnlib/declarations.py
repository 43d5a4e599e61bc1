"""The variables that a file declares. Input i is variable i, and output j is variable ~j."""

import re
from collections.abc import Callable
from dataclasses import replace

from preshrunk.formats.vnnlib.syntax import Form, Malformed, show, string_value
from preshrunk.model.network import Tensor
from preshrunk.model.nonlinear import NonlinearTerms
from preshrunk.model.query import DeclaredNetwork, Query

MAX_VARIABLES = 10_000_000

_FLAT_NAME = re.compile(r"[XY]_(?:0|[1-9][0-9]{0,8})")
_NAME = r"[A-Za-z][A-Za-z0-9_]*+"
_INDICES = r"\[((?:[0-9]{1,18}(?:,[0-9]{1,18})*+)?)\]"
_ENTRY = re.compile(rf"({_NAME})(?:{_INDICES})?")
_TENSOR = re.compile(rf'({_NAME}) ({_NAME}) ?{_INDICES}(?: ("[^"]+")| initialized)?')
_TYPE = re.compile(r"real|bool|double|b?float[0-9][a-z0-9]*|u?int[0-9]+|complex[0-9]+")
_MIXED_VERSIONS = "declare-const (VNN-LIB 1.0) and declare-network (VNN-LIB 2) can't be mixed in one file."
_EXAMPLES = {
    "declare-input": "(declare-input X real [1,5])",
    "declare-hidden": '(declare-hidden H real [1,8] "relu_1_out")',
    "declare-output": "(declare-output Y real [1,5])",
}


class Declarations:
    """The names declared so far, and what each stands for."""

    def __init__(self, is_mentioned: Callable[[str], bool], outputs: int) -> None:
        self._is_mentioned = is_mentioned
        self.nonlinear = NonlinearTerms(outputs)
        """They are numbered after the outputs, so a file that has any is read again once those are known."""
        self.types: set[str] = set()
        """Those of the tensors."""
        self.variables: dict[str, int] = {}
        """Every scalar of VNN-LIB 1.0, and those entries of tensors that have been looked up."""
        self.whole_inputs: set[int] = set()
        self._tensors: dict[str, tuple[Tensor, range]] = {}
        self._networks: dict[str, DeclaredNetwork] = {}
        self._inputs = self._outputs = 0

    def declare_scalar(self, form: Form) -> None:
        match form:
            case ["declare-const", str(name), sort] | ["declare-fun", str(name), [], sort]:
                is_whole = sort in ("Int", "int") and name[0] == "X"
                if sort not in ("Real", "real") and not is_whole:
                    raise Malformed(f"{show(name)} has the type {show(sort)}. Use Real, or for an input Int.")
            case _:
                raise Malformed(f"{show(form)} should look like (declare-const X_0 Real).")
        if self._networks:
            raise Malformed(_MIXED_VERSIONS)
        if not _FLAT_NAME.fullmatch(name):
            raise Malformed(f"{show(name)} is neither an input (X_0, X_1, ...) nor an output (Y_0, ...).")
        if name in self.variables:
            raise Malformed(f"{name} is declared twice.")
        if name[0] == "X":
            self.variables[name] = int(name[2:])
            self.whole_inputs.update([int(name[2:])] * is_whole)
            self._inputs += 1
        else:
            self.variables[name] = ~int(name[2:])
            self._outputs += 1

    def declare_network(self, form: Form) -> None:
        if self.variables and not self._networks:
            raise Malformed(_MIXED_VERSIONS)
        network = _network(form)
        if network.name in self._networks:
            raise Malformed(f"the network {network.name} is declared twice.")
        network = self._without_constants(network)
        self._check_relation(network)
        self._networks[network.name] = network
        for tensor in network.inputs:
            self._add(tensor, range(self._inputs, self._inputs + tensor.size))
            self._inputs += tensor.size
        for tensor in network.hidden + network.outputs:
            self._add(tensor, range(~self._outputs, ~(self._outputs + tensor.size), -1))
            self._outputs += tensor.size

    def look_up(self, token: str) -> int | None:
        """The variable that the token names, if any."""
        if token in self.variables:
            return self.variables[token]
        match = _ENTRY.fullmatch(token)
        if match is None or match[1] not in self._tensors:
            return None
        tensor, variables = self._tensors[match[1]]
        indices, shape = _integers(match[2]), tensor.fixed_shape
        if len(indices) != len(shape) or any(map(int.__ge__, indices, shape)):
            raise Malformed(
                f"{show(token)} does not fit the shape {list(shape)}. Give one index for each dimension, "
                "counting from 0."
            )
        flat = 0
        for index, length in zip(indices, shape, strict=True):
            flat = flat * length + index
        self.variables[token] = variables[flat]
        return variables[flat]

    def type_of(self, token: str) -> str | None:
        """The element type of the tensor that the token is an entry of, if it is one."""
        tensor, _ = self._tensors.get(token.partition("[")[0], (None, None))
        return tensor.dtype if tensor else None

    def signature(self) -> Query:
        """The query as declared, without its cases."""
        if not self._inputs:
            raise Malformed("no input is declared. A property starts with (declare-const X_0 Real).")
        if not self._networks:
            numbers = self.variables.values()
            if max(numbers) >= self._inputs or min(numbers) < -self._outputs:
                names = [f"X_{i}" for i in range(self._inputs)] + [f"Y_{j}" for j in range(self._outputs)]
                missing = next(name for name in names if name not in self.variables)
                raise Malformed(f"{missing} is not declared, though a later one is. Number them from 0.")
        return Query(self._inputs, self._outputs, (), tuple(self._networks.values()))

    def _without_constants(self, network: DeclaredNetwork) -> DeclaredNetwork:
        """The standard lists inputs that have an initializer too. They are known by having no bounds."""
        if len(network.inputs) == 1:
            return network
        inputs = tuple(tensor for tensor in network.inputs if self._is_mentioned(tensor.name))
        rest = tuple((at, tensor) for at, tensor in enumerate(network.inputs) if tensor not in inputs)
        return replace(network, inputs=inputs, unmentioned=rest) if inputs else network

    def _add(self, tensor: Tensor, variables: range) -> None:
        self.types.add(tensor.dtype)
        if tensor.name in self._tensors:
            raise Malformed(f"{tensor.name} is declared twice.")
        if not 0 < tensor.size <= MAX_VARIABLES - self._inputs - self._outputs:
            raise Malformed(f"{tensor.name} is empty, or passes the limit of {MAX_VARIABLES:,} variables.")
        self._tensors[tensor.name] = tensor, variables

    def _check_relation(self, network: DeclaredNetwork) -> None:
        name = network.equal_to or network.isomorphic_to
        if name is None:
            return
        other = self._networks.get(name)
        if other is None or other.equal_to or other.isomorphic_to:
            raise Malformed(
                f"{network.name} refers to {show(name)}, which must be an earlier network that has no "
                "equal-to or isomorphic-to itself."
            )

        def layout(tensors: tuple[Tensor, ...]) -> list[object]:
            return [(tensor.shape, network.equal_to and tensor.dtype) for tensor in tensors]

        if (layout(network.inputs), layout(network.outputs)) != (layout(other.inputs), layout(other.outputs)):
            what = "shapes and types" if network.equal_to else "shapes"
            raise Malformed(f"the inputs and outputs of {network.name} must have the {what} of {name}'s.")


def _network(form: Form) -> DeclaredNetwork:
    if len(form) < 2 or not isinstance(form[1], str) or not re.fullmatch(_NAME, form[1]):
        raise Malformed("declare-network needs a name: a letter, then letters, digits or '_'.")
    tensors: dict[str, list[Tensor]] = {kind: [] for kind in _EXAMPLES}
    nodes: list[str] = []
    relation: dict[str, str] = {}
    for clause in form[2:]:
        match clause:
            case ["equal-to" | "isomorphic-to" as kind, str(other)] if not relation:
                relation[kind] = other
            case list([str(kind), *_]) if kind in tensors:
                tensor, node = _tensor(clause, kind)
                tensors[kind].append(tensor)
                nodes += [string_value(node)] if node else []
            case _:
                raise Malformed(f"{show(clause)} does not belong here in declare-network.", clause)
    inputs, hidden, outputs = (tuple(tensors[kind]) for kind in _EXAMPLES)
    if not inputs or not outputs:
        raise Malformed(f"the network {form[1]} needs a declare-input and a declare-output.")
    return DeclaredNetwork(
        form[1],
        inputs,
        outputs,
        hidden,
        tuple(nodes),
        relation.get("equal-to"),
        relation.get("isomorphic-to"),
    )


def _tensor(clause: Form, kind: str) -> tuple[Tensor, str | None]:
    """The declared tensor, and the quoted name of its ONNX node if it is hidden."""
    match = _TENSOR.fullmatch(" ".join(part if isinstance(part, str) else "()" for part in clause[1:]))
    if match is None or (match[4] is None) == (kind == "declare-hidden"):
        raise Malformed(f"{show(clause)} should look like {_EXAMPLES[kind]}.", clause)
    if not _TYPE.fullmatch(match[2].lower()):
        raise Malformed(f"{show(match[2])} is not a type. Use real, or an ONNX type such as float32.", clause)
    return Tensor(match[1], _integers(match[3]), match[2].lower()), match[4]


def _integers(text: str | None) -> tuple[int, ...]:
    return tuple(map(int, text.split(","))) if text else ()
