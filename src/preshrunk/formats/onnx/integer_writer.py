"""An integer network as a drop-in ONNX file that gives the very bits of its C.

The core is int32 arithmetic throughout. MatMulInteger and QLinearMatMul would not do: some processors
saturate within them, and runtimes round them in their own ways. The steps in float32 are those of
`c/kernels.txt`, one node for each, so that a sigmoid or a Softmax has the same bits too.
"""

import numpy as np
from numpy.typing import ArrayLike

from preshrunk.formats.c.source import SERIES
from preshrunk.formats.c.windows import window_fields
from preshrunk.formats.integer_tables import ending_tables
from preshrunk.formats.onnx.container import INTEGER_PREFIX
from preshrunk.formats.onnx.schema import TYPE_CODES
from preshrunk.formats.onnx.writer import NetworkWriter, Wire
from preshrunk.model.integers import IntegerLayer, IntegerNetwork
from preshrunk.model.linear import Dense

"""Of the names of the constants from which the network is read back."""

_LAST_DECAY = len(SERIES["decays"]) - 1


def write_integer_onnx(network: IntegerNetwork) -> bytes:
    return _IntegerWriter(network).encode()


class _IntegerWriter(NetworkWriter):
    def __init__(self, network: IntegerNetwork) -> None:
        super().__init__(network.enclosure.network)
        self.integers, self.node = network, self.graph.node

    def _outputs_from(self, inputs: Wire) -> Wire:
        network, given = self.integers, self._cast(self._flat(inputs).name, "float32")
        values = self._converted(given)
        for number, layer in enumerate(network.layers, 1):
            values = self._layer(number, layer, values)
        values = self.node("Mul", self._cast(values, "float32"), self._table("output_steps", network.steps))
        outputs = self._softmax(Wire(self._finished(values), (len(network.steps),)))
        has_nan = self.node("ReduceMax", self._cast(self.node("IsNaN", given), "float32"), axes=[1])
        guarded = self._where("Greater", has_nan, self._number(0), self._number(np.nan), outputs.name)
        return Wire(self._cast(guarded, self.network.dtype), outputs.shape)

    def _table(self, name: str, values: ArrayLike, dtype: str = "float32") -> str:
        return self.graph.constant(np.asarray(values).astype(dtype), INTEGER_PREFIX + name)

    def _number(self, value: ArrayLike, dtype: str = "float32") -> str:
        return self.graph.constant(np.asarray(value, dtype))

    def _cast(self, values: str, dtype: str) -> str:
        return self.node("Cast", values, to=TYPE_CODES[dtype])

    def _where(self, comparison: str, left: str, right: str, then: str, otherwise: str) -> str:
        """C's conditional."""
        return self.node("Where", self.node(comparison, left, right), then, otherwise)

    def _converted(self, inputs: str) -> str:
        conversion, zero = self.integers.conversion, self._number(0)
        picked = self.node("Gather", inputs, self._table("input_order", conversion.order, "int32"), axis=1)
        moved = self.node("Sub", picked, self._table("input_origins", conversion.origins))
        scaled = self.node("Mul", moved, self._table("input_scales", conversion.scales))
        raised = self._where("Greater", scaled, zero, scaled, zero)
        return self._cast(self.node("Min", raised, self._table("input_top", conversion.top)), "int32")

    def _layer(self, number: int, layer: IntegerLayer, values: str) -> str:
        linear, node = layer.map, self.node
        rows = linear.weight.reshape(len(linear.weight), -1)
        stored = self._table(f"weights_{number}", rows, self.integers.arithmetic)
        weights = node("Transpose", self._cast(stored, "int32"))
        if isinstance(linear, Dense):
            products = node("MatMul", values, weights)
        else:
            window, channels = linear.window, linear.input_channels
            taps = window.taps[:, None, :] + np.arange(channels)[:, None] * window.input_positions
            is_inside = np.tile(window.taps >= 0, channels)
            where = self._number(taps.reshape(is_inside.shape) * is_inside, "int32")
            patches = node("Gather", values, where, axis=1)
            fields = window_fields(window, 1, channels, linear.output_channels)
            self.graph.describe(
                patches, " ".join([f"window_{number}", *(f"{k}={n}" for k, n in fields.items())])
            )
            padded = node("Mul", patches, self._cast(self._number(is_inside, "uint8"), "int32"))
            products = node("Flatten", node("Transpose", node("MatMul", padded, weights), perm=[0, 2, 1]))
        sums = node("Add", products, self._table(f"bias_{number}", layer.bias, "int32"))
        if not (rescaling := layer.rescaling):
            return sums
        multipliers = self._table(f"multipliers_{number}", rescaling.multipliers, "int32")
        scaled = node("Mul", node("Max", sums, self._number(0, "int32")), multipliers)
        shifted = node("Div", scaled, self._table(f"divisors_{number}", 1 << rescaling.shifts, "int32"))
        return node("Min", shifted, self._table(f"top_{number}", rescaling.top, "int32"))

    def _finished(self, values: str) -> str:
        tables = [self._table(name, table) for name, table in ending_tables(self.integers).items()]
        if not tables:
            return values
        (squashed, scales, offsets, lower, upper), zero, one = tables, self._number(0), self._number(1)
        small = self._decay(self.node("Abs", values))
        sigmoid = self.node(
            "Div", self._where("Less", values, zero, small, one), self.node("Add", one, small)
        )
        values = self._multiply_add(self._where("Greater", squashed, zero, sigmoid, values), scales, offsets)
        raised = self._where("Less", values, lower, lower, values)
        return self._where("Greater", raised, upper, upper, raised)

    def _multiply_add(self, left: str, right: str, addend: str) -> str:
        return self.node("Add", self.node("Mul", left, right), addend)

    def _series(self, name: str, argument: str) -> str:
        total, *lower = (self._number(coefficient) for coefficient in SERIES[name][::-1])
        for coefficient in lower:
            total = self._multiply_add(total, argument, coefficient)
        return total

    def _decay(self, exponent: str) -> str:
        limited = self.node("Min", exponent, self._number(_LAST_DECAY))
        whole = self.node("Floor", limited)
        decay = self.node("Gather", self._number(SERIES["decays"]), self._cast(whole, "int32"))
        return self.node("Div", decay, self._series("exp_series", self.node("Sub", limited, whole)))

    def _normalised(self, logits: Wire, group: tuple[int, ...]) -> Wire:
        node, logits = self.node, self._columns(logits, group)
        lowered = node("Sub", logits.name, node("ReduceMax", logits.name, axes=[1]))
        kind = "log_softmax" if self.network.log_softmax else "softmax"
        self.graph.describe(lowered, " ".join([kind, *map(str, group)]))
        powers = self._decay(node("Neg", lowered))
        total, *others = (self._columns(Wire(powers, logits.shape), [k]).name for k in range(logits.shape[0]))
        for power in others:
            total = node("Add", total, power)
        if self.network.log_softmax:
            return Wire(node("Sub", lowered, self._logarithm(total)), logits.shape)
        return Wire(node("Div", powers, total), logits.shape)

    def _logarithm(self, value: str) -> str:
        node, halvings, one = self.node, self._number(0), self._number(1)
        for bits in (16, 8, 4, 2, 1):
            power = self._number(2**bits)
            halvings = node(
                "Add", halvings, self._where("Less", value, power, self._number(0), self._number(bits))
            )
            value = node("Div", value, self._where("Less", value, power, one, power))
        ratio = node("Div", node("Sub", value, one), node("Add", value, one))
        series = node("Mul", self._series("log_series", node("Mul", ratio, ratio)), ratio)
        return self._multiply_add(halvings, self._number(np.log(2)), series)
