"""An integer network as C: a core with no floating point, and `NAME_run`, which converts around it."""

import numpy as np

from preshrunk.formats.c.source import CSource, EntryPoint, runs
from preshrunk.formats.c.windows import window_fields
from preshrunk.formats.integer_tables import ending_tables
from preshrunk.model.integers import BITS, IntegerLayer, IntegerNetwork
from preshrunk.model.linear import Dense


def integer_source(network: IntegerNetwork, name: str) -> CSource:
    entry_points = _core(network, name), _around_core(network, name)
    return CSource(name, network.signature, network.arithmetic, entry_points)


def _core(network: IntegerNetwork, name: str) -> EntryPoint:
    core = EntryPoint(f"void {name}_run_integers(const uint16_t *inputs, int32_t *scores)", uses_floats=False)
    bits, size = BITS[network.arithmetic], len(network.conversion.order)
    top = core.table("input_top", np.array(network.conversion.top), "uint16")
    core.remark("Any input above the top counts as the top.")
    core.call("saturate", "inputs", top, core.reserve("values_16", size, "uint16"), size)
    for number, layer in enumerate(network.layers, 1):
        _layer(core, number, layer, bits, 16 if number == 1 else bits)
    return core


def _layer(core: EntryPoint, number: int, layer: IntegerLayer, bits: int, bits_read: int) -> None:
    linear, size, rescaling = layer.map, len(layer.bias), layer.rescaling
    sums = core.reserve("sums", size, "int32") if rescaling else "scores"
    repeats, (bias,) = runs(layer.bias)
    core.remark(f"Layer {number}: {size} sum{'s' * (size != 1)}.")
    core.call("start_sums", core.table(f"bias_{number}", bias, "int32"), len(bias), repeats, sums)
    operands = f"values_{bits_read}", core.table(f"weights_{number}", linear.weight, f"int{bits}"), sums
    if isinstance(linear, Dense):
        core.call(f"dense_w{bits}_a{bits_read}", *operands, linear.inputs, size)
    else:
        channels = linear.input_channels, linear.output_channels
        core.windows[f"window_{number}"] = window_fields(linear.window, 1, *channels)
        patch = core.reserve(f"patch_{bits_read}", linear.weight[0].size, f"uint{bits_read}")
        pixel = core.reserve("pixel", linear.output_channels, "int32")
        core.call(f"convolve_w{bits}_a{bits_read}", *operands, f"&window_{number}", patch, pixel)
    if rescaling:
        repeats, (multipliers, shifts) = runs(rescaling.multipliers, rescaling.shifts)
        core.call(
            f"rescale_a{bits}",
            sums,
            core.table(f"multipliers_{number}", multipliers, "uint8"),
            core.table(f"shifts_{number}", shifts, "uint8"),
            len(shifts),
            repeats,
            core.table(f"top_{number}", np.array(rescaling.top), f"uint{bits}"),
            core.reserve(f"values_{bits}", size, f"uint{bits}"),
        )


def _around_core(network: IntegerNetwork, name: str) -> EntryPoint:
    signature, conversion = network.signature, network.conversion
    run, inputs = EntryPoint.on_floats(name, signature), "inputs"
    size, outputs = len(conversion.order), signature.output_size
    if not np.array_equal(conversion.order, np.arange(signature.input_size)):
        inputs = run.reserve("reordered", size)
        run.call("reorder", "inputs", run.table("input_order", conversion.order, "int32"), inputs, size)
    repeats, (origins, scales) = runs(conversion.origins, conversion.scales)
    ends = run.table("input_origins", origins), run.table("input_scales", scales)
    integers, scores = run.reserve("integers", size, "uint16"), run.reserve("scores", outputs, "int32")
    run.call("convert", inputs, *ends, len(scales), repeats, "input_top", integers)
    run.call(f"{name}_run_integers", integers, scores)
    values = run.reserve("values", outputs)
    run.call("to_floats", scores, run.table("output_steps", network.steps), values, outputs)
    if tables := ending_tables(network):
        run.call("finish", values, outputs, *(run.table(k, v, v.dtype.name) for k, v in tables.items()))
    run.give(values, signature)
    return run
