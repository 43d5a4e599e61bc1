"""An integer network from the named tables that both its C and its ONNX file hold."""

from collections.abc import Mapping
from itertools import count, takewhile

import numpy as np

from preshrunk.formats.c.source import finite_limits, limits_from
from preshrunk.formats.c.spelling import Table
from preshrunk.formats.c.windows import window_of
from preshrunk.model.arithmetic import IntegerArithmetic
from preshrunk.model.arrays import Floats
from preshrunk.model.integers import Conversion, IntegerLayer, IntegerNetwork, Rescaling, sigmoid_ending
from preshrunk.model.linear import Convolution, Dense
from preshrunk.model.network import Signature

MALFORMED = (ValueError, LookupError, OverflowError, ZeroDivisionError)
"""What tables that do not fit each other can raise."""


def integer_network(
    signature: Signature, tables: Mapping[str, Table], windows: Mapping[str, Mapping[str, int]]
) -> IntegerNetwork:
    """The network that the tables suggest. The caller writes it again, and compares that with the file."""

    def spread(name: str, size: int) -> Floats:
        """A short table gives each of its numbers to a run of neurons."""
        table = tables[name].ravel().astype(np.float64)
        return table.repeat(size // len(table)).reshape(size)

    order = tables.get("input_order", np.arange(signature.input_size)).astype(np.int64)
    origins, scales = (spread(f"input_{name}", len(order)) for name in ("origins", "scales"))
    conversion, layers = Conversion(order, origins, scales, int(tables["input_top"].item())), []
    reads = len(order)
    for number in takewhile(lambda number: f"weights_{number}" in tables, count(1)):
        weight = tables[f"weights_{number}"].astype(np.float64)
        linear: Dense | Convolution
        if fields := windows.get(f"window_{number}"):
            window = window_of(fields)
            linear = Convolution(weight.reshape(-1, fields["channels"], *window.kernel_shape), window)
        else:
            linear = Dense(weight.reshape(-1, reads))
        reads, rescaling = linear.outputs, None
        if f"top_{number}" in tables:
            multipliers, shifts = (spread(f"{name}_{number}", reads) for name in ("multipliers", "shifts"))
            rescaling = Rescaling(multipliers, shifts.astype(np.int64), int(tables[f"top_{number}"].item()))
        layers.append(IntegerLayer(linear, spread(f"bias_{number}", reads), rescaling))
    ending = None
    if "output_offsets" in tables:
        squashed, scales, offsets, lower, upper = (
            spread(f"output_{name}", reads) for name in ("squashed", "scales", "offsets", "lower", "upper")
        )
        ending = sigmoid_ending(squashed != 0, scales, offsets, limits_from(lower, upper))
    arithmetic: IntegerArithmetic = "int8" if tables["weights_1"].dtype == np.int8 else "int16"
    return IntegerNetwork(
        signature, arithmetic, conversion, tuple(layers), spread("output_steps", reads), ending
    )


def ending_tables(network: IntegerNetwork) -> dict[str, Table]:
    """The constants of its ending, in the order in which they are used."""
    if not (ending := network.ending):
        return {}
    squashed = np.array([squash.asymptotes is not None for squash in ending.squashes], np.uint8)
    floats = {"scales": ending.scales, "offsets": ending.offsets}
    floats |= dict(zip(("lower", "upper"), finite_limits(ending.limits), strict=True))
    return {"output_squashed": squashed} | {f"output_{k}": v.astype(np.float32) for k, v in floats.items()}
