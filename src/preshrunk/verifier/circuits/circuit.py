"""The one form in which the kernels see a network together with its unsafe condition.

A circuit is a list of variables, the inputs first. Every other variable has a row: its preactivation is
`z = weights · (earlier values) + bias ± error`, and its value is `f(z)` for the f that its kind names. The
last variables are conditions. The unsafe case is that all conditions of some group have `z <= 0`.

Rows are stored in blocks of up to eight that share a list of columns, so dense layers, convolutions and skip
connections all run through the same vector code.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from preshrunk.model.arrays import UNIT_ROUNDOFF
from preshrunk.problem.lowering import CONDITION
from preshrunk.verifier.circuits.simd import LANES, aligned_empty
from preshrunk.verifier.jit import inlined

Record = Any
Records = Any
Span = tuple[int, int]  # a first index, and one past the last
Table = NDArray[np.floating[Any]]  # float64, or float32 where it only serves suggestions

# Bounds past LARGEST are refused. That keeps the total effect of underflow in any pass below TINY.
LARGEST = 1e100
TINY = 1e-150

VARIABLE = np.dtype(
    [
        ("lower", "f8"),  # bounds on z; a condition whose group is refuted has lower = +inf
        ("upper", "f8"),
        ("bias", "f8"),
        ("error", "f8"),
        ("slack", "f8"),  # the error, plus the rounding of any one pass through this row
        ("low_slope", "f8"),  # value >= low_slope * (weights · earlier values) + low_offset
        ("low_offset", "f8"),
        ("high_slope", "f8"),  # and the same from above
        ("high_offset", "f8"),
        ("centre", "f8"),  # the value lies within centre ± radius
        ("radius", "f8"),
        ("origin", "i4"),  # the index in the full circuit
        ("name", "i4"),  # the index in a certificate, which knows nothing of blocks
        ("group", "i4"),
        ("kind", "u1"),
        ("imposed", "?"),  # a split set its bounds, so they are constraints that the rest does not imply
        ("settled", "?"),  # its two lines coincide, up to rounding
        ("has_plane", "?"),  # a ReLU of the inputs, which `convex_hull.py` bounds from above
    ],
    align=True,
)

# All that the search has learnt of a variable in one region.
LIMITS = np.dtype([("lower", "f8"), ("upper", "f8"), ("imposed", "?")])

BLOCK = np.dtype(
    [
        ("first", "i8"),  # variables first, first + 1, ...
        ("rows", "i8"),
        ("start", "i8"),  # entries start to stop
        ("stop", "i8"),
        ("level", "i8"),  # rows of one level do not read each other
    ]
)


class Circuit(NamedTuple):
    inputs: int
    variables: Records
    blocks: Records
    columns: NDArray[np.uint32]  # [entry]: the variable that it reads
    weights: Table  # [entry, row in the block], zero past the block's rows


def empty_circuit(variables: int, blocks: int, entries: int) -> Circuit:
    """Memory for circuits of up to this size."""
    return Circuit(
        0,
        np.empty(variables, VARIABLE),
        np.empty(blocks, BLOCK),
        np.empty(entries, np.uint32),
        aligned_empty(entries, LANES),
    )


def limits_of(circuit: Circuit) -> Records:
    return circuit.variables[list(LIMITS.names or ())].astype(LIMITS)


@inlined
def with_weights(circuit: Circuit, weights: Table) -> Circuit:
    return Circuit(circuit.inputs, circuit.variables, circuit.blocks, circuit.columns, weights)


@inlined
def rounding(circuit: Circuit) -> float:
    """Bounds the relative error of any sum in a pass, twice over: none has more terms than 3 per variable."""
    return (6 * len(circuit.variables) + 32) * UNIT_ROUNDOFF


@inlined
def is_kept(variable: Record) -> bool:
    """Whether condensing keeps it as a variable."""
    if variable.kind == CONDITION:
        return variable.lower <= 0
    return variable.imposed or not variable.settled


@inlined
def level_end(circuit: Circuit, number: int) -> int:
    """One past the last block in the level of this one."""
    end = number + 1
    while end < len(circuit.blocks) and circuit.blocks[end].level == circuit.blocks[number].level:
        end += 1
    return end


@inlined
def first_condition(circuit: Circuit) -> int:
    first = len(circuit.variables)
    while first > 0 and circuit.variables[first - 1].kind == CONDITION:
        first -= 1
    return first


@inlined
def group_end(circuit: Circuit, first: int) -> int:
    """One past the last condition in the group that starts at `first`."""
    end = first + 1
    while end < len(circuit.variables) and circuit.variables[end].group == circuit.variables[first].group:
        end += 1
    return end


@inlined
def open_group(circuit: Circuit, first: int) -> Span:
    """The next group that is not refuted, from the start of one. It is empty if there is none."""
    while first < len(circuit.variables) and circuit.variables[first].lower > 0:
        first += 1
    return first, group_end(circuit, first) if first < len(circuit.variables) else first


@inlined
def refute_group(circuit: Circuit, first: int, end: int) -> None:
    for index in range(first, end):
        circuit.variables[index].lower = np.inf
