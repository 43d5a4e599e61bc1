"""The commands of a VNN-LIB file, from first to last."""

import re
from dataclasses import replace
from functools import partial

from preshrunk.formats.files import PathLike, read_text
from preshrunk.formats.vnnlib.assertions import Assertions
from preshrunk.formats.vnnlib.cases import Unbounded, split_into_cases
from preshrunk.formats.vnnlib.conjunction import Conjunction
from preshrunk.formats.vnnlib.declarations import Declarations
from preshrunk.formats.vnnlib.syntax import Form, Malformed, SourceText, show
from preshrunk.model.errors import InputError
from preshrunk.model.grid import Grid
from preshrunk.model.naming import input_name
from preshrunk.model.query import Box, Query, on_grids

MAX_TEXT_BYTES = 2**27
_PAST_ANY_OUTPUT = 2**62

_HARMLESS = ("set-logic", "set-info", "set-option", "get-info", "get-model", "get-value", "echo")


def read_query(path: PathLike) -> Query:
    """The property in a VNN-LIB file of any version."""
    return parse_query(read_text(path, MAX_TEXT_BYTES), path)


def read_domain(path: PathLike, input_size: int) -> tuple[Box, ...]:
    """The boxes of a VNN-LIB file that bounds inputs and says nothing else."""
    query = read_query(path)
    if query.input_size != input_size:
        raise InputError(f"declares {query.input_size} inputs, but the network has {input_size}.", path)
    if not query.cases:
        raise InputError("the domain is empty: some input's lower bound lies above its upper bound.", path)
    if not query.is_domain:
        raise InputError(
            "a domain is a box or an `or` of boxes, but this file also has conditions on outputs or between "
            "inputs. Is it a property? Keep only the bounds on single inputs.",
            path,
        )
    return tuple(case.box for case in query.cases)


def parse_query(text: str, name: PathLike = "<text>", exactly: bool = False) -> Query:
    """The property in VNN-LIB text. Errors give `name` as the place.

    A number that is compared with a float32 variable is a float32, unless all are to be read `exactly`.
    """
    source = SourceText(text)
    declarations = Declarations(source.mentions, _PAST_ANY_OUTPUT)
    try:
        asserted = _run_commands(source, declarations, exactly)
        if declarations.nonlinear.found:
            declarations = Declarations(source.mentions, declarations.signature().output_size)
            asserted = _run_commands(source := SourceText(text), declarations, exactly)
    except Malformed as error:
        raise InputError(error.cause, name, source.line(error.forms)) from None
    try:
        query = replace(declarations.signature(), nonlinear=declarations.nonlinear.found)
        if "float32" in declarations.types and not exactly:
            query = replace(query, read_exactly=partial(parse_query, text, name, exactly=True))
        cases = split_into_cases(asserted, query.input_size)
        return replace(query, cases=on_grids(cases, list(map(Grid, sorted(declarations.whole_inputs)))))
    except Malformed as error:
        raise InputError(error.cause, name) from None
    except Unbounded as error:
        variable = input_name(query, error.index)
        side, example = ("upper", f"<= {variable} 1.0") if error.upper else ("lower", f">= {variable} -1.0")
        where = " in one alternative of an `or`" if asserted.choices else ""
        advice = f"Every input needs both bounds, e.g. (assert ({example}))."
        cause = f"{variable} has no {side} bound{where}. {advice}"
        raise InputError(cause, name, source.first_line_with(variable.partition("[")[0])) from None


def _run_commands(source: SourceText, declarations: Declarations, exactly: bool) -> Conjunction:
    assertions, asserted = Assertions(declarations, exactly), Conjunction()
    ended_by = None
    for form in source:
        command = form[0] if form else None
        if command == "assert":
            if len(form) != 2:
                raise Malformed("assert takes one condition. Check the brackets, or join several with `and`.")
            if ended_by:
                raise Malformed(f"it is unclear whether an assert after ({ended_by}) counts. Move it up.")
            assertions.add(form[1], asserted)
        elif command in ("declare-const", "declare-fun"):
            declarations.declare_scalar(form)
        elif command == "declare-network":
            declarations.declare_network(form)
        elif command == "vnnlib-version":
            _check_version(form)
        elif command in ("check-sat", "exit") and len(form) == 1:
            ended_by = command
        elif command not in _HARMLESS:
            raise Malformed(f"{show(form)} is not a command of VNN-LIB, such as declare-const or assert.")
    return asserted


def _check_version(form: Form) -> None:
    if len(form) != 2 or not re.fullmatch(r"<[12]\.[0-9.]+>", str(form[1])):
        raise Malformed(f"{show(form)} is not supported. Versions 1.0 and 2.x are: (vnnlib-version <2.0>).")
