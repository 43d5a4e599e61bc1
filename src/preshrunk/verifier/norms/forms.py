"""CROWN that stops short of the inputs, and gives its linear forms."""

from preshrunk.model.arrays import Floats
from preshrunk.verifier.bounds.crown import crown_backward, forget_touches, load_block, row_bounds
from preshrunk.verifier.circuits.circuit import Circuit
from preshrunk.verifier.circuits.passes import clear_pair
from preshrunk.verifier.circuits.simd import LANES
from preshrunk.verifier.circuits.workspace import Workspace
from preshrunk.verifier.jit import entry_point


@entry_point
def linear_forms(
    circuit: Circuit, earlier: int, first: int, end: int, forms: Floats, work: Workspace
) -> None:
    """For the rows of blocks `first` to `end`, whose level starts at block `earlier`.

    z >= forms[0, row] · (inputs, 1), and -z >= forms[1, row] · (inputs, 1). Only the inputs may be unsettled.
    """
    for number in range(first, end):
        block = circuit.blocks[number]
        load_block(circuit, block, work)
        constant = crown_backward(circuit, earlier, work, True)
        forget_touches(circuit, work)
        for slot in range(block.rows):
            row = block.first + slot - circuit.blocks[first].first
            low, high = row_bounds(circuit.variables[block.first + slot], constant, slot)
            forms[0, row, circuit.inputs], forms[1, row, circuit.inputs] = low, -high
            for index in range(circuit.inputs):
                forms[0, row, index] = work.coefficients[index, slot]
                forms[1, row, index] = work.coefficients[index, LANES + slot]
        for index in range(circuit.inputs):
            clear_pair(work.coefficients, index)
