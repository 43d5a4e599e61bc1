"""A C file as tables of constants, calls and kernels, and the text of each."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from textwrap import fill
from urllib.parse import quote

import numpy as np

from preshrunk.formats.c.spelling import WIDTH, Table, c_type, comment, initialiser
from preshrunk.model.activations import Clip
from preshrunk.model.errors import InputError
from preshrunk.model.network import Signature

FORMAT = 1
"""The version of the code. A file is recognised by writing it again, so a changed kernel needs a new one."""


SERIES: Mapping[str, Table] = {
    "exp_series": np.array([1 / math.factorial(k) for k in range(12)], np.float32),
    "decays": np.array([math.exp(-whole) for whole in range(85)], np.float32),
    "log_series": np.array([2 / (2 * k + 1) for k in range(8)], np.float32),
}
"""The constants of the kernels `decay` and `logarithm`."""

_NO_LIMIT = float(np.finfo(np.float32).max)
_MOST_STACK = 2**18  # bytes. A thread on a desktop may have no more than twice that
_COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)


def runs(*columns: Table) -> tuple[int, list[Table]]:
    """The longest runs of equal length on which every column is constant, and the columns' value on each."""
    changes = np.flatnonzero(np.any([column[1:] != column[:-1] for column in columns], axis=0)) + 1
    length = math.gcd(len(columns[0]), *changes.tolist())
    return length, [column[::length] for column in columns]


def finite_limits(limits: Clip) -> tuple[Table, Table]:
    """C has no constant for infinity, so the largest float stands for no limit."""
    lower, upper = (
        end.clip(-_NO_LIMIT, _NO_LIMIT).astype(np.float32) for end in (limits.lower, limits.upper)
    )
    return lower, upper


def limits_from(lower: Table, upper: Table) -> Clip:
    return Clip(np.where(lower > -_NO_LIMIT, lower, -np.inf), np.where(upper < _NO_LIMIT, upper, np.inf))


@dataclass
class EntryPoint:
    """A function that users call, with the constants and the buffers that it needs."""

    prototype: str
    uses_floats: bool = True
    tables: dict[str, Table] = field(default_factory=dict)
    windows: dict[str, dict[str, int]] = field(default_factory=dict)
    buffers: dict[str, tuple[np.dtype, int]] = field(default_factory=dict)
    statements: list[str] = field(default_factory=list)

    @staticmethod
    def on_floats(name: str, signature: Signature) -> "EntryPoint":
        """`NAME_run`, up to its answer to a NaN."""
        statements = [
            f"if (has_nan(inputs, {signature.input_size})) {{",
            f"    fill_with_nan(outputs, {signature.output_size});",
            "    return;",
            "}",
        ]
        return EntryPoint(f"void {name}_run(const float *inputs, float *outputs)", statements=statements)

    def give(self, values: str, signature: Signature) -> None:
        """Ends it with any Softmax or LogSoftmax, and the copy to the outputs."""
        for number, group in enumerate(signature.softmax, 1):
            kernel = "log_softmax" if signature.log_softmax else "softmax"
            self.call(kernel, values, self.table(f"group_{number}", np.array(group), "int32"), len(group))
        self.call("copy", values, "outputs", signature.output_size)

    def table(self, name: str, values: Table, dtype: str = "float32") -> str:
        with np.errstate(over="ignore"):
            self.tables[name] = np.asarray(values).astype(dtype).ravel()
        if not np.isfinite(self.tables[name]).all():
            raise InputError("the network has a weight that is NaN or too large for a C float.")
        return name

    def reserve(self, name: str, length: int, dtype: str = "float32") -> str:
        """Makes the buffer of that name at least so long."""
        self.buffers[name] = np.dtype(dtype), max(length, self.buffers.get(name, (None, 0))[1])
        return name

    def call(self, kernel: str, *arguments: object) -> None:
        self.statements.append(f"{kernel}({', '.join(map(str, arguments))});")

    def remark(self, text: str) -> None:
        self.statements += ["", f"/* {text} */"]

    @property
    def ram(self) -> int:
        return sum(dtype.itemsize * length for dtype, length in self.buffers.values())

    @property
    def is_reentrant(self) -> bool:
        """Whether its buffers are on the stack."""
        return self.ram <= _MOST_STACK

    @property
    def kernels(self) -> list[str]:
        """The kernels that it uses. Each stands after those that it uses itself."""
        words, kernels = _words("\n".join(self.statements)), []
        for name, text in reversed(_library().items()):
            if name in words:
                kernels.append(text)
                words |= _words(text)
        return kernels[::-1]

    @property
    def constants(self) -> dict[str, Table]:
        """Its tables, and those of its kernels."""
        used = _words("".join(self.kernels))
        return {name: table for name, table in SERIES.items() if name in used} | self.tables

    def text(self, with_numbers: bool) -> str:
        tables = [
            f"static const {c_type(table.dtype)} {name}[{table.size}] = "
            f"{initialiser(table if with_numbers else table[:1])};\n"
            for name, table in self.constants.items()
        ]
        windows = [_window(name, fields) for name, fields in self.windows.items()]
        storage = "" if self.is_reentrant else "static "
        buffers = [f"{storage}{c_type(kind)} {name}[{n}];" for name, (kind, n) in self.buffers.items()]
        body = "".join(f"    {line}\n" if line else "\n" for line in (*buffers, *self.statements))
        checks = [_library()["IEEE_754"]] * self.uses_floats
        function = f"{self.prototype};\n\n{self.prototype}\n{{\n{body}}}\n"
        return "\n".join([*checks, *tables, *self.kernels, *windows, function])


@dataclass(frozen=True)
class CSource:
    """Everything in a model's C file. An integer network's core comes before `NAME_run`."""

    name: str
    signature: Signature
    arithmetic: str
    entry_points: tuple[EntryPoint, ...]

    @property
    def constants(self) -> dict[str, Table]:
        return {name: table for entry in self.entry_points for name, table in entry.constants.items()}

    @property
    def flash(self) -> int:
        """The bytes of its constants. Those of its code depend on the compiler."""
        fields = sum(len(own) for entry in self.entry_points for own in entry.windows.values())
        return 4 * fields + sum(table.nbytes for table in self.constants.values())

    @property
    def ram(self) -> int:
        """The bytes of its buffers."""
        return sum(entry.ram for entry in self.entry_points)

    def text(self, with_numbers: bool = True) -> str:
        """The file. Without the numbers, each table has only its first."""
        *core, run = (entry.text(with_numbers) for entry in self.entry_points)
        if core:
            run = f"#ifndef {self.name.upper()}_INTEGERS_ONLY\n\n{run}\n#endif\n"
        version = f"enum {{ preshrunk_format = {FORMAT} }};\n"
        return "\n".join([self._heading() + "\n", version, _library()["PREAMBLE"], *core, run])

    def _heading(self) -> str:
        tensors = (("input", self.signature.inputs), ("output", self.signature.outputs))
        return comment(
            f"A neural network in {self.arithmetic} arithmetic, written by preshrunk. Its header says how to "
            "call it.",
            "`preshrunk check` judges a certificate against the numbers and the code in this file, which "
            "therefore does not include that header. It rejects any code that it does not recognise, so "
            "change only comments and layout. Floats are hexadecimal, which C converts exactly.",
            "The flat inputs and outputs hold these tensors, each row by row:",
            *(
                f" {role}={quote(tensor.name, safe='')}:{','.join(map(str, tensor.fixed_shape))};"
                for role, own in tensors
                for tensor in own
            ),
        )


def _window(name: str, fields: Mapping[str, int]) -> str:
    listed = ", ".join(f".{key}={number}" for key, number in fields.items())
    lines = fill(listed, WIDTH - 20, initial_indent="    ", subsequent_indent="    ")
    return f"static const struct window {name} = {{\n{lines.replace('=', ' = ')}\n}};\n"


def _words(code: str) -> set[str]:
    return set(re.findall(r"\w+", _COMMENT.sub(" ", code)))


@cache
def _library() -> dict[str, str]:
    """The kernels by name. $w and $a stand for the bits of a weight and of an activation."""
    text = files(__package__).joinpath("kernels.txt").read_text("ascii")
    kernels = {}
    for part in text.split("@@ ")[1:]:
        for weight, activation in (("8", "16"), ("8", "8"), ("16", "16")):
            name, _, code = part.replace("$w", weight).replace("$a", activation).partition("\n")
            kernels[name] = code.strip() + "\n"
    return kernels
