"""A small dual simplex that adds constraints as they are violated. Its answers are suggestions, not proofs.

It minimises t over noise in [-1, 1]^n. Each row of `generators` gives one z = centre + generators · noise,
and each cut demands `on_z * z + on_noise * noise[row] + on_t * t + constant >= 0`.

A library's solver takes a hundred microseconds for a call that has to take five, inside a kernel.
"""

from typing import NamedTuple

import numpy as np

from preshrunk.model.arrays import Floats, Indices
from preshrunk.verifier.circuit import Record, Records
from preshrunk.verifier.jit import inlined, kernel
from preshrunk.verifier.simd import (
    LANES,
    absolute,
    aligned_zeros,
    item,
    least,
    load,
    multiply_add,
    spread,
    store,
    total,
    where_less,
)

CUT = np.dtype(
    [
        ("row", "u8"),
        ("on_z", "f8"),
        ("on_noise", "f8"),
        ("on_t", "f8"),
        ("constant", "f8"),
        ("priority", "f8"),  # violation * priority decides which cut comes next
        ("dual", "f8"),
    ]
)
CUTS_PER_ROW = 4
_TOLERANCE = 1e-11
_LANE_NUMBERS = np.arange(float(LANES))


class Program(NamedTuple):
    generators: Floats  # [row, noise]; row i reads no noise past i
    centres: Floats
    cuts: Records
    solution: Floats  # the noise, and then t
    z: Floats
    # Row 0 of the tableau gives t, and each other row one basic noise, in terms of the columns.
    tableau: Floats
    basic: Indices  # [tableau row]: its place in `solution`
    owners: Indices  # [column]: a place in `solution`, or ~cut for that cut's slack
    directions: Floats  # [column]: +1 at its lower bound, -1 at its upper
    pivot_row: Floats
    ratios: Floats


@inlined
def padded(length: int) -> int:
    return (length + LANES - 1) // LANES * LANES


def new_program(rows: int) -> Program:
    width = padded(rows + 1)
    return Program(
        generators=aligned_zeros(2 * width * width).reshape(1, -1),
        centres=np.zeros(2 * width),
        cuts=np.zeros(CUTS_PER_ROW * rows, CUT),
        solution=aligned_zeros(width),
        z=aligned_zeros(width),
        tableau=aligned_zeros(width * width + width).reshape(1, -1),
        basic=np.zeros(width + 1, np.int64),
        owners=np.zeros(width, np.int64),
        directions=aligned_zeros(width),
        pivot_row=aligned_zeros(width),
        ratios=aligned_zeros(width),
    )


@inlined
def _argmin(values: Floats, width: int) -> tuple[int, float]:
    best, places, numbers = spread(np.inf), spread(0.0), load(_LANE_NUMBERS, 0)
    for start in range(0, width, LANES):
        chunk = load(values, start)
        places = where_less(chunk, best, numbers + start, places)
        best = where_less(chunk, best, chunk, best)
    smallest = least(best)
    return int(least(where_less(smallest, best, width, places))), smallest


@inlined
def _add_row(target: Floats, place: int, factor: float, source: Floats, row: int, width: int) -> None:
    for start in range(0, width, LANES):
        sums = multiply_add(factor, load(source, (0, row * width + start)), load(target, place + start))
        store(target, place + start, sums)


@inlined
def _update_z(program: Program, rows: int, noises: int, width: int) -> None:
    for row in range(rows):
        sums = spread(0.0)
        for start in range(0, min(row + 1, noises), LANES):
            sums = multiply_add(
                load(program.generators, (0, row * width + start)), load(program.solution, start), sums
            )
        program.z[row] = program.centres[row] + total(sums)


@inlined
def _cut_value(program: Program, cut: Record, noises: int) -> float:
    linear = cut.on_z * program.z[cut.row] + cut.on_noise * program.solution[cut.row]
    return linear + cut.on_t * program.solution[noises] + cut.constant


@inlined
def _worst_cut(program: Program, first: int, cuts: int, noises: int) -> tuple[int, float]:
    worst, score = -1, -_TOLERANCE
    for index in range(first, cuts):
        urgency = _cut_value(program, program.cuts[index], noises) * program.cuts[index].priority
        if urgency < score:
            worst, score = index, urgency
    return worst, -score


@inlined
def _worst_basic(program: Program, height: int) -> tuple[int, float]:
    worst, excess = -1, _TOLERANCE
    for row in range(1, height):
        beyond = abs(item(program.solution, program.basic[row])) - 1
        if beyond > excess:
            worst, excess = row, beyond
    return worst, excess


@inlined
def _coefficient(program: Program, cut: Record, place: int, width: int) -> float:
    on_z = cut.on_z * item(program.generators, (0, np.int64(cut.row) * width + place))
    return on_z + cut.on_noise if place == np.int64(cut.row) else on_z


@inlined
def _express_cut(program: Program, cut: Record, noises: int, height: int, width: int) -> None:
    for column in range(noises + 1):
        owner = program.owners[column]
        program.pivot_row[column] = _coefficient(program, cut, owner, width) if owner >= 0 else 0.0
    for row in range(height):
        factor = _coefficient(program, cut, program.basic[row], width) if row else cut.on_t
        if factor != 0:
            _add_row(program.pivot_row, 0, factor, program.tableau, row, width)


@inlined
def _move(program: Program, column: int, step: float, height: int, width: int) -> None:
    for row in range(height):
        program.solution[np.uint64(program.basic[row])] += step * item(
            program.tableau, (0, row * width + column)
        )
    if program.owners[column] >= 0:
        program.solution[program.owners[column]] += step


@inlined
def _repair(program: Program, violation: float, height: int, width: int) -> tuple[int, float]:
    """Move the cheapest columns until the pivot row is met. Gives the one that ends between its bounds.

    That is -1 if all of them together fall short, by the amount returned.
    """
    largest = spread(0.0)
    for start in range(0, width, LANES):
        largest = largest + absolute(load(program.pivot_row, start))
    usable = 1e-10 * total(largest)
    for start in range(0, width, LANES):
        row, directions = load(program.pivot_row, start), load(program.directions, start)
        ratios = absolute(load(program.tableau, (0, start)) / row)
        store(program.ratios, start, where_less(usable, row * directions, ratios, np.inf))
    while True:
        column, ratio = _argmin(program.ratios, width)
        if ratio == np.inf:
            return -1, violation
        gain = 2 * abs(program.pivot_row[column])
        if program.owners[column] < 0 or gain >= violation:
            _move(program, column, violation / program.pivot_row[column], height, width)
            return column, 0.0
        _move(program, column, 2 * program.directions[column], height, width)
        program.directions[column] *= -1
        program.ratios[column] = np.inf
        violation -= gain


@inlined
def _pivot(program: Program, column: int, sign: float, height: int, width: int) -> None:
    """Exchange `column` for sign * (the pivot row's variable). Tableau row `height` gets the old column."""
    tableau, inverse = program.tableau, 1 / program.pivot_row[column]
    numbers = load(_LANE_NUMBERS, 0)
    for start in range(0, width, LANES):
        elsewhere = absolute(numbers + (start - column))
        entering = where_less(elsewhere, 0.5, sign * inverse, load(program.pivot_row, start) * -inverse)
        store(tableau, (0, height * width + start), entering)
    for row in range(height):
        factor = item(tableau, (0, row * width + column))
        if factor != 0:
            for start in range(0, width, LANES):
                old = where_less(
                    absolute(numbers + (start - column)), 0.5, 0.0, load(tableau, (0, row * width + start))
                )
                new = multiply_add(factor, load(tableau, (0, height * width + start)), old)
                store(tableau, (0, row * width + start), new)


@inlined
def _start(program: Program, cut: int, noises: int, width: int) -> None:
    """The corner that minimises t under one cut of the form t >= z."""
    row, t = np.int64(program.cuts[cut].row), 0.0
    for column in range(width):
        cost = program.generators[0, row * width + column] if column < noises else 0.0
        direction = 0.0 if column >= noises else 1.0 if cost > 0 else -1.0
        program.tableau[0, column], program.directions[column] = cost, direction
        program.owners[column], program.solution[column], program.pivot_row[column] = column, -direction, 0.0
        t -= abs(cost)
    program.tableau[0, noises], program.directions[noises], program.owners[noises] = 1.0, 1.0, ~cut
    program.basic[0] = noises
    program.solution[noises] = t + program.centres[row] - program.cuts[cut].constant


@inlined
def _read_duals(program: Program, cuts: int, noises: int, overshoot: float) -> None:
    for index in range(cuts):
        program.cuts[index].dual = 0.0
    for column in range(noises + 1):
        if program.owners[column] < 0:
            dual = program.tableau[0, column] - overshoot * program.pivot_row[column]
            program.cuts[~program.owners[column]].dual = max(dual, 0.0)


@kernel
def minimise(
    program: Program, shape: tuple[int, int, int], first_cut: int, enough: float, steps: int, knobs: Floats
) -> int:
    """Raise the lower bound on t until it is optimal, passes `enough`, or `steps` are spent.

    `shape` counts the rows, noises and cuts. Leaves `solution` and the cuts' duals, and gives the steps taken.
    """
    rows, noises, cuts = shape
    width, height = padded(noises + 1), 1
    _start(program, first_cut, noises, width)
    for step in range(steps):
        if program.solution[noises] > enough:
            _read_duals(program, cuts, noises, 0.0)
            return step
        leaving, violation = _worst_basic(program, height)
        cut, sign = -1, 1.0
        if leaving < 0 or violation < knobs[1]:
            _update_z(program, rows, noises, width)
            cut, _ = _worst_cut(program, 0, cuts, noises)
        if cut >= 0:
            violation = -_cut_value(program, program.cuts[cut], noises)
            _express_cut(program, program.cuts[cut], noises, height, width)
        elif leaving >= 0:
            sign = -1.0 if program.solution[program.basic[leaving]] > 0 else 1.0
            for start in range(0, width, LANES):
                store(program.pivot_row, start, load(program.tableau, (0, leaving * width + start)) * sign)
        else:
            _read_duals(program, cuts, noises, 0.0)
            return step

        column, shortfall = _repair(program, violation, height, width)
        if column < 0:
            # Infeasible: the duals may go any distance along the pivot row. Go far enough to pass `enough`.
            overshoot = 2 * (abs(enough) + abs(program.solution[noises]) + 1e-6) / shortfall
            for other in range(noises + 1):
                if program.pivot_row[other] != 0 and program.owners[other] >= 0:
                    overshoot = max(overshoot, min(program.tableau[0, other] / program.pivot_row[other], 1e9))
            _read_duals(program, cuts, noises, overshoot)
            if cut >= 0:
                program.cuts[cut].dual += overshoot
            return step
        _pivot(program, column, sign, height, width)
        program.basic[height] = program.owners[column]
        height += program.owners[column] >= 0
        program.directions[column] = sign
        if cut >= 0:
            program.owners[column] = ~cut
        else:
            program.owners[column] = program.basic[leaving]
            height -= 1
            program.basic[leaving] = program.basic[height]
            for start in range(0, width, LANES):
                store(
                    program.tableau,
                    (0, leaving * width + start),
                    load(program.tableau, (0, height * width + start)),
                )
    _read_duals(program, cuts, noises, 0.0)
    return steps
