"""A small dual simplex that adds constraints as they are violated. Its answers are suggestions, not proofs.

It minimises t over noise in [-1, 1]^n. Each row of `generators` gives one z = centre + generators · noise,
and each cut demands `on_z * z + on_noise * (one noise) + on_t * t + constant >= 0`.

A library's solver takes a hundred microseconds for a call that has to take five, inside a kernel.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from preshrunk.model.arrays import Floats, Indices
from preshrunk.verifier.circuits.circuit import Record, Records
from preshrunk.verifier.circuits.simd import (
    LANES,
    absolute,
    aligned_empty,
    aligned_zeros,
    item,
    least,
    load,
    multiply_add,
    store,
    total,
    where_less,
    zero_like,
)
from preshrunk.verifier.jit import inlined, kernel

CUT = np.dtype(
    [
        ("row", "u8"),
        ("noise", "u8"),  # the row reads only the noises before this one
        ("on_z", "f8"),
        ("on_noise", "f8"),
        ("on_t", "f8"),
        ("constant", "f8"),
        ("dual", "f8"),
    ]
)
_CUTS_PER_ROW = 4
_TOLERANCE = 1e-13
_PACE_STEPS = 4
_LANE_NUMBERS = np.arange(float(LANES))


class SimplexProgram(NamedTuple):
    generators: Floats  # [row, noise]
    centres: Floats
    cuts: Records
    solution: Floats  # the noises, and then t
    # Row 0 of the tableau gives t, and each other row one basic noise, in terms of the columns.
    tableau: Floats
    basic: Indices  # [tableau row]: its place in `solution`
    owners: Indices  # [column]: a place in `solution`, or ~cut for that cut's slack
    directions: Floats  # [column]: +1 at its lower bound, -1 at its upper
    pivot_row: Floats
    ratios: Floats


@inlined
def width_for(noises: int) -> int:
    """Whole vectors for the noises and t."""
    return (noises // LANES + 1) * LANES


def new_program(rows: int, noises: int) -> SimplexProgram:
    stride = width_for(noises) | LANES  # an odd number of cache lines, so that rows do not evict each other
    height = min(noises, _CUTS_PER_ROW * rows) + 2
    return SimplexProgram(
        generators=aligned_empty(rows, stride),  # the large tables are written before they are read
        centres=np.zeros(rows),
        cuts=np.zeros(_CUTS_PER_ROW * rows, CUT),
        solution=aligned_zeros(stride + LANES + rows),
        tableau=aligned_empty(height, stride),
        basic=np.zeros(height, np.int64),
        owners=np.zeros(stride, np.int64),
        directions=aligned_zeros(stride),
        pivot_row=aligned_zeros(stride),
        ratios=aligned_zeros(stride),
    )


@inlined
def _argmin(values: Floats, width: int) -> tuple[int, float]:
    best, places, numbers = zero_like(values) + np.inf, zero_like(values), load(_LANE_NUMBERS, 0)
    for start in range(0, width, LANES):
        chunk = load(values, start)
        places = where_less(chunk, best, numbers + start, places)
        best = where_less(chunk, best, chunk, best)
    smallest = least(best)
    return int(least(where_less(smallest, best, width, places))), smallest


@inlined
def _worst_cut(program: SimplexProgram, cuts: int, noises: int) -> tuple[int, float]:
    """The cut that most needs adding, or -1, and its violation."""
    worst, violation, row, z = -1, _TOLERANCE, np.uint64(len(program.centres)), 0.0
    for index in range(cuts):
        cut = program.cuts[index]
        if cut.row != row:
            row, sums = cut.row, zero_like(program.solution)
            for start in range(0, min(int(np.int64(cut.noise)), noises), LANES):
                sums = multiply_add(
                    load(program.generators, (row, start)), load(program.solution, start), sums
                )
            z = program.centres[row] + total(sums)
        room = cut.on_z * z + cut.on_noise * program.solution[cut.noise] + cut.constant
        room += cut.on_t * program.solution[noises]
        if -room > violation:
            worst, violation = index, -room
    return worst, violation


@inlined
def _worst_basic(program: SimplexProgram, height: int) -> tuple[int, float]:
    """The tableau row whose noise is furthest outside [-1, 1], or -1, and by how much."""
    worst, excess = -1, _TOLERANCE
    for row in range(1, height):
        beyond = abs(item(program.solution, program.basic[row])) - 1
        if beyond > excess:
            worst, excess = row, beyond
    return worst, excess


@inlined
def _coefficient(program: SimplexProgram, cut: Record, noise: int) -> float:
    on_z = cut.on_z * item(program.generators, (cut.row, noise))
    return on_z + cut.on_noise if noise == np.int64(cut.noise) else on_z


@inlined
def _express_cut(program: SimplexProgram, cut: Record, noises: int, height: int) -> None:
    """Make the cut, in terms of the columns, the pivot row."""
    for column in range(noises + 1):
        owner = program.owners[column]
        program.pivot_row[column] = _coefficient(program, cut, owner) if owner >= 0 else 0.0
    for row in range(height):
        factor = _coefficient(program, cut, program.basic[row]) if row else cut.on_t
        if factor != 0:
            for start in range(0, width_for(noises), LANES):
                sums = multiply_add(
                    factor, load(program.tableau, (row, start)), load(program.pivot_row, start)
                )
                store(program.pivot_row, start, sums)


@inlined
def _move(program: SimplexProgram, column: int, step: float, height: int) -> None:
    for row in range(height):
        program.solution[np.uint64(program.basic[row])] += step * item(program.tableau, (row, column))
    if program.owners[column] >= 0:
        program.solution[program.owners[column]] += step


@inlined
def _repair(program: SimplexProgram, violation: float, height: int, width: int) -> tuple[int, float]:
    """Move the cheapest columns until the pivot row is met. Gives the one that ends between its bounds.

    If all together fall short, gives -1 and a step in the duals that passes every ratio and takes t past 0.
    """
    sizes = zero_like(program.pivot_row)
    for start in range(0, width, LANES):
        sizes = sizes + absolute(load(program.pivot_row, start))
    usable, passed = 1e-10 * total(sizes), 0.0
    for start in range(0, width, LANES):
        row, directions = load(program.pivot_row, start), load(program.directions, start)
        ratios = absolute(load(program.tableau, (0, start)) / row)
        store(program.ratios, start, where_less(usable, row * directions, ratios, np.inf))
    while True:
        column, ratio = _argmin(program.ratios, width)
        if ratio == np.inf:
            return -1, passed + 2 * abs(program.solution[program.basic[0]]) / violation
        gain = 2 * abs(program.pivot_row[column])
        if program.owners[column] < 0 or gain >= violation:
            _move(program, column, violation / program.pivot_row[column], height)
            return column, 0.0
        _move(program, column, 2 * program.directions[column], height)
        program.directions[column] *= -1
        program.ratios[column] = np.inf
        violation, passed = violation - gain, ratio


@inlined
def _pivot(program: SimplexProgram, column: int, sign: float, height: int, width: int) -> None:
    """Exchange `column` for sign * (the pivot row's variable). Tableau row `height` gets the old column."""
    tableau, inverse = program.tableau, 1 / program.pivot_row[column]
    distances = load(_LANE_NUMBERS, 0) - column
    for start in range(0, width, LANES):
        others = load(program.pivot_row, start) * -inverse
        store(tableau, (height, start), where_less(absolute(distances + start), 0.5, sign * inverse, others))
    for row in range(height):
        factor = item(tableau, (row, column))
        if factor != 0:
            for start in range(0, width, LANES):
                old = where_less(absolute(distances + start), 0.5, 0.0, load(tableau, (row, start)))
                store(tableau, (row, start), multiply_add(factor, load(tableau, (height, start)), old))


@inlined
def _start(program: SimplexProgram, cut: int, noises: int) -> None:
    """The corner that minimises t under one cut of the form on_t * (t - z) + constant >= 0."""
    row, unit, t = program.cuts[cut].row, 1 / program.cuts[cut].on_t, 0.0
    for column in range(width_for(noises)):
        cost = program.generators[row, column] if column < noises else 0.0
        direction = 0.0 if column >= noises else 1.0 if cost > 0 else -1.0
        program.tableau[0, column], program.directions[column] = cost, direction
        program.owners[column], program.solution[column], program.pivot_row[column] = column, -direction, 0.0
        t -= abs(cost)
    program.tableau[0, noises], program.directions[noises], program.owners[noises] = unit, 1.0, ~cut
    program.basic[0] = noises
    program.solution[noises] = t + program.centres[row] - program.cuts[cut].constant * unit


@inlined
def _read_duals(program: SimplexProgram, noises: int, overshoot: float) -> None:
    for column in range(noises + 1):
        if program.owners[column] < 0:
            dual = program.tableau[0, column] - overshoot * program.pivot_row[column]
            program.cuts[~program.owners[column]].dual += max(dual, 0.0)


@kernel
def minimise(
    program: SimplexProgram,
    noises: int,
    cuts: int,
    first_cut: int,
    enough: float,
    patience: float,
    stop: NDArray[np.bool_],
) -> int:
    """Raise the lower bound on t, and leave the `solution` and the cuts' duals. Gives the steps taken.

    It stops at the optimum, once t passes `enough`, or if at its pace that needs over `patience` steps.
    """
    width, height, steps, overshoot = width_for(noises), 1, 0, 0.0
    for index in range(cuts):
        program.cuts[index].dual = 0.0
    _start(program, first_cut, noises)
    t, pace = program.solution[noises], 0.0
    while t <= enough and (steps < _PACE_STEPS or pace * patience >= -t or patience == np.inf):
        steps += 1
        cut, sign = -1, 1.0
        leaving, violation = _worst_basic(program, height)
        if leaving >= 0:
            sign = -1.0 if program.solution[program.basic[leaving]] > 0 else 1.0
            for start in range(0, width, LANES):
                store(program.pivot_row, start, load(program.tableau, (leaving, start)) * sign)
        else:
            cut, violation = _worst_cut(program, cuts, noises)
            if cut < 0:
                break
            _express_cut(program, program.cuts[cut], noises, height)

        column, overshoot = _repair(program, violation, height, width)
        if column < 0:
            if cut >= 0:
                program.cuts[cut].dual = overshoot
            break
        _pivot(program, column, sign, height, width)
        program.basic[height] = program.owners[column]
        height += program.owners[column] >= 0
        program.directions[column] = sign
        program.owners[column] = ~cut if cut >= 0 else program.basic[leaving]
        if leaving >= 0:
            height -= 1
            program.basic[leaving] = program.basic[height]
            for start in range(0, width, LANES):
                store(program.tableau, (leaving, start), load(program.tableau, (height, start)))
        is_cycling = steps > 8 * cuts
        if height == len(program.basic) or is_cycling or stop[0]:
            break
        pace += (program.solution[noises] - t - pace) / min(steps, _PACE_STEPS)
        t = program.solution[noises]
    _read_duals(program, noises, overshoot)
    return steps
