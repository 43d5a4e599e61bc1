"""Products with one block of rows, for two vectors of cases at a time. They know nothing of activations."""

from preshrunk.verifier.circuits.circuit import Circuit, Record, Table
from preshrunk.verifier.circuits.simd import (
    LANES,
    Vector,
    item,
    lanes_of,
    load,
    multiply_add,
    store,
    zero_like,
)
from preshrunk.verifier.jit import inlined

WIDTH = 2 * LANES
Pair = tuple[Vector, Vector]


@inlined
def load_pair(table: Table, row: int) -> Pair:
    return load(table, (row, 0)), load(table, (row, lanes_of(table)))


@inlined
def store_pair(table: Table, row: int, pair: Pair) -> None:
    store(table, (row, 0), pair[0])
    store(table, (row, lanes_of(table)), pair[1])


@inlined
def zero_pair(table: Table) -> Pair:
    return zero_like(table), zero_like(table)


@inlined
def clear_pair(table: Table, row: int) -> None:
    store_pair(table, row, zero_pair(table))


@inlined
def _add_scaled(sums: Pair, weight: float, pair: Pair) -> Pair:
    return multiply_add(weight, pair[0], sums[0]), multiply_add(weight, pair[1], sums[1])


@inlined
def push_back(circuit: Circuit, block: Record, rows: Table, table: Table) -> None:
    """table[column] += weight[row, column] * rows[row]. All eight of `rows` must be finite."""
    weights, columns = circuit.weights, circuit.columns
    for row in range(0, block.rows, 4):
        a, b = load_pair(rows, row), load_pair(rows, row + 1)
        c, d = load_pair(rows, row + 2), load_pair(rows, row + 3)
        for entry in range(block.start, block.stop):
            column = item(columns, entry)
            sums = _add_scaled(load_pair(table, column), item(weights, (entry, row)), a)
            sums = _add_scaled(sums, item(weights, (entry, row + 1)), b)
            sums = _add_scaled(sums, item(weights, (entry, row + 2)), c)
            store_pair(table, column, _add_scaled(sums, item(weights, (entry, row + 3)), d))


@inlined
def pull_forward(circuit: Circuit, block: Record, table: Table, rows: Table) -> None:
    """rows[row] = the sum of weight[row, column] * table[column]."""
    weights, columns = circuit.weights, circuit.columns
    for row in range(0, block.rows, 4):
        a = b = c = d = zero_pair(table)
        for entry in range(block.start, block.stop):
            values = load_pair(table, item(columns, entry))
            a = _add_scaled(a, item(weights, (entry, row)), values)
            b = _add_scaled(b, item(weights, (entry, row + 1)), values)
            c = _add_scaled(c, item(weights, (entry, row + 2)), values)
            d = _add_scaled(d, item(weights, (entry, row + 3)), values)
        store_pair(rows, row, a)
        store_pair(rows, row + 1, b)
        store_pair(rows, row + 2, c)
        store_pair(rows, row + 3, d)


@inlined
def block_product(circuit: Circuit, block: Record, values: Table) -> Vector:
    """The block's eight rows times one vector of values."""
    sums = zero_like(values)
    for entry in range(block.start, block.stop):
        sums = multiply_add(
            load(circuit.weights, (entry, 0)), item(values, item(circuit.columns, entry)), sums
        )
    return sums
