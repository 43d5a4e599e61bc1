"""Integer networks: what a proof assumes of them against their compiled C, and making them with `shrink`."""

import json
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
from c_programs import CHAINS, chain, compiled, integers_of
from command_files import cli, write_chain, write_property
from onnx import helper, numpy_helper

import preshrunk
from preshrunk.data.original import Original
from preshrunk.formats.c.reader import source_of
from preshrunk.formats.networks import as_file, decode_network, encode_network
from preshrunk.model.integers import LARGEST_SUM
from preshrunk.model.linear import Dense
from preshrunk.model.network import Choice, DerivedOutput, Tensor
from preshrunk.model.size import ModelSize
from preshrunk.training.budgets import ByteBudget
from preshrunk.training.quantising import Quantiser


def radius_of(layer, values):
    reads = (
        replace(t.map, weight=t.map.radius).apply(abs(values[t.source]))
        for t in layer.terms
        if t.map.radius is not None
    )
    return sum(reads, layer.bias_radius if layer.bias_radius is not None else 0.0)


@pytest.mark.parametrize("arithmetic", ["int8", "int16"])
@pytest.mark.parametrize("name", ["chain", "squashed", "channels_last"])
def test_each_step_of_the_c_lies_within_the_enclosure(tmp_path, arithmetic, name):
    """Layer by layer, so that a radius that is too small cannot hide behind the others."""
    random = np.random.default_rng(0)
    network = integers_of(CHAINS[name](random), arithmetic)
    enclosure, outputs = network.enclosure.network, len(network.steps)
    inputs = (random.normal(size=(4000, enclosure.input_size)) * 1.5).astype(np.float32)
    integers = [network.conversion.apply(inputs).astype(np.int64)]
    for layer in network.layers:
        sums = (layer.map.apply(integers[-1] * 1.0) + layer.bias).astype(np.int64)
        if step := layer.rescaling:
            sums = np.minimum(
                (np.maximum(sums, 0) * step.multipliers.astype(np.int64)) >> step.shifts, step.top
            )
        integers.append(sums)
    preshrunk.export(as_file(network), tmp_path / "model.c")
    run = compiled(tmp_path / "model.c", "-O1", "-ftrapv")
    assert np.array_equal(run(integers[0], outputs, core=True), integers[-1])
    assert any((values == top).any() for values, top in zip(integers[:-1], network.tops, strict=True))

    known = [
        inputs.astype(float),
        *(v / 2.0 ** top.bit_length() for v, top in zip(integers, network.tops, strict=False)),
    ]
    errors = [0 * values for values in known]
    for number, layer in enumerate(enclosure.layers, 1):
        carried = sum(replace(t.map, weight=abs(t.map.weight)).apply(errors[t.source]) for t in layer.terms)
        centre, radius = layer.affine(known), radius_of(layer, known) + carried
        low, high = (layer.activation.apply(centre + side * radius) for side in (-1, 1))
        if number >= len(known):
            known.append((low + high) / 2)
            errors.append((high - low) / 2)
        seen = run(inputs, outputs) if layer is enclosure.layers[-1] else known[number]
        assert ((low <= seen) & (seen <= high)).all()


@pytest.mark.parametrize("arithmetic", ["int8", "int16"])
def test_no_input_overflows_a_sum_and_a_network_that_could_is_refused(tmp_path, arithmetic):
    random = np.random.default_rng(0)
    weights = [np.abs(random.normal(1, 0.1, shape)) for shape in ((40, 900), (2, 40))]
    real = preshrunk.Network.dense(weights, [np.zeros(40), np.array([1e6, 0])])
    network = integers_of(real, arithmetic)
    preshrunk.export(as_file(network), tmp_path / "model.c")
    worst = np.full((1, 900), 65535)
    scores = compiled(tmp_path / "model.c", "-O1")(worst, 2, core=True)
    assert np.array_equal(scores, network.scores(worst * 1.0))
    first, last = network.layers
    too_large = replace(first, bias=LARGEST_SUM + 1 - first.reach(network.tops[0])[1])
    with pytest.raises(preshrunk.InputError, match="layer 1 can overflow"):
        replace(network, layers=(too_large, last))


@pytest.mark.parametrize(("arithmetic", "error"), [("int8", 0.02), ("int16", 3e-4)])
def test_raw_units_of_very_different_sizes_lose_nothing(arithmetic, error):
    random = np.random.default_rng(0)
    plain, centres, spans = (
        chain(random),
        np.array([0, 1e5, -3e-4, 7e8, 20]),
        np.array([1e-6, 1e3, 1e-4, 1e9, 5]),
    )
    weight = plain.layers[0].terms[0].map.weight / spans
    first = replace(plain.layers[0], terms=(replace(plain.layers[0].terms[0], map=Dense(weight)),))
    raw = replace(plain, layers=(replace(first, bias=first.bias - weight @ centres), *plain.layers[1:]))
    inputs = (centres + spans * random.uniform(-1, 1, (4000, 5))).astype(np.float32).astype(float)
    file = as_file(Quantiser(arithmetic, inputs[:2000], centres - spans, centres + spans)(raw))
    assert np.sqrt(np.mean((file.run(inputs[2000:]) - raw(inputs[2000:])) ** 2)) < error * raw(inputs).std()


def test_an_integer_file_is_read_from_its_graph_and_any_other_graph_is_refused():
    network = integers_of(CHAINS["softmax"](np.random.default_rng(0)), "int8")
    content = encode_network(network)
    file = decode_network(content, "m.onnx")
    assert encode_network(file.integers) == content
    assert ModelSize.of(file.network).hidden_widths == (9, 6)
    model = onnx.load_from_string(content)
    onnx.checker.check_model(model, full_check=True)
    next(node for node in model.graph.node if node.op_type == "Max").op_type = "Min"
    with pytest.raises(preshrunk.InputError, match="not as preshrunk writes it"):
        decode_network(model.SerializeToString(), "m.onnx")


@pytest.mark.parametrize("arithmetic", [None, "int8", "int16"])
@pytest.mark.parametrize("name", ["chain", "log_softmax", "squashed"])
def test_a_budget_never_counts_fewer_bytes_than_the_c_has(arithmetic, name):
    network = as_file(CHAINS[name](np.random.default_rng(0))).network
    flash = source_of(integers_of(network, arithmetic) if arithmetic else network, "model").flash
    assert 0 <= ByteBudget(0, arithmetic).of_widths(Original(network), network.hidden_widths) - flash < 250


def test_shrink_proves_int8_of_the_c_that_it_writes(tmp_path):
    random, out = np.random.default_rng(0), tmp_path / "out"
    weights = [random.normal(size=(24, 2)) / [1000, 0.01], random.normal(size=(2, 24)) / 5]
    net = write_chain(tmp_path / "net.onnx", weights, [random.normal(size=24), np.zeros(2)])
    box = ((0, 1000), (0, 0.01))
    inputs = random.uniform(*np.transpose(box), (20_000, 2))
    spec = write_property(
        tmp_path / "p.vnnlib",
        f"(>= (- Y_0 Y_1) {np.quantile(-np.diff(preshrunk.load_network(net).run(inputs)), 0.98):.4f})",
        box,
    )
    domain = write_property(tmp_path / "d.vnnlib", "(>= X_0 0)", box)
    options = [
        "--domain",
        domain,
        "--bytes",
        150,
        "--training-steps",
        800,
        "--distance-timeout",
        0,
        "--threads",
        1,
    ]
    done = cli("shrink", net, spec, *options, "--arithmetic", "int8", "--name", "pump", "-o", out)
    assert done.exit_code == 0, done.stdout
    record = json.loads((out / "result.json").read_text())
    assert (record["arithmetic"], record["properties"][0]["repaired"]) == ("int8", True)
    assert 130 <= record["c"]["flash_bytes"] <= 150
    assert f"{record['c']['ram_bytes']} bytes" in (out / "report.html").read_text()
    for name in ("model.c", "model.onnx"):
        verdict = cli("check", out / name, spec, out / "certificates" / "p.cert", "--arithmetic", "int8")
        assert verdict.stdout.startswith("accepted: unsat") and "int8" in verdict.stdout
    assert cli(
        "check", out / "model.c", spec, out / "certificates" / "p.cert", "--arithmetic", "int16"
    ).exit_code
    outputs = compiled(out / "model.c", "-O2", name="pump")(inputs, 2)
    assert np.array_equal(outputs, preshrunk.load_network(out / "model.onnx").run(inputs))
    assert (outputs[:, 0] - outputs[:, 1]).max() < float(spec.read_text().split()[-1].rstrip(")"))


def write_quantised(path, scale, after="DequantizeLinear"):
    """Y_0 = X_0 and Y_1 = X_1 / 2 before any rounding, with a scale for each row of the weights."""
    constants = {"s": np.float32(scale), "z": np.int8(-3), "w": np.array([[100, 0], [0, 50]], np.int8)}
    constants |= {"ws": np.array([0.01, 0.01], np.float32), "wz": np.zeros(2, np.int8)}
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "s", "z"], ["q"]),
        helper.make_node(
            "Identity" if after == "DequantizeLinear" else after, ["q"] * (1 + (after == "Add")), ["r"]
        ),
        helper.make_node("DequantizeLinear", ["r", "s", "z"], ["d"]),
        helper.make_node("DequantizeLinear", ["w", "ws", "wz"], ["weights"], axis=0),
        helper.make_node("Gemm", ["d", "weights"], ["y"], transB=1),
    ]
    ends = ([helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["n", 2])] for name in "xy")
    graph = helper.make_graph(
        nodes, "qdq", *ends, [numpy_helper.from_array(np.array(v), k) for k, v in constants.items()]
    )
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 14)]), path)
    return path


@pytest.mark.parametrize(
    ("scale", "unsafe", "verdict"),
    [
        (0.6, "(>= Y_0 1.1)", "sat"),  # 1 is rounded up to 1.2
        (0.6, "(>= Y_0 1.35)", "unsat"),
        (0.001, "(>= (- X_0 Y_0) 0.5)", "sat"),  # it saturates at 0.13
        (0.001, "(>= Y_0 0.131)", "unsat"),
        (0.01, "(>= Y_1 0.51)", "unsat"),
    ],
)
def test_verify_shows_what_a_conversion_broke(tmp_path, scale, unsafe, verdict):
    net = write_quantised(tmp_path / "q.onnx", scale)
    assert preshrunk.verify(net, write_property(tmp_path / "p.vnnlib", unsafe)).verdict == verdict


def test_arithmetic_on_quantised_values_and_their_export_are_refused(tmp_path):
    with pytest.raises(preshrunk.InputError, match="Add node"):
        preshrunk.load_network(write_quantised(tmp_path / "q.onnx", 0.1, after="Add"))
    with pytest.raises(preshrunk.InputError, match="it is quantised"):
        preshrunk.export(write_quantised(tmp_path / "q.onnx", 0.1), tmp_path / "model.c")


@pytest.mark.parametrize(("weight", "is_exact"), [(0.0, True), (-0.2, False)])
def test_an_order_that_follows_from_signs_survives_rounding(tmp_path, weight, is_exact):
    """The output rises with `a` either way. With a path that falls, the rounded output does not."""
    real = preshrunk.Network.dense(
        [[[1, 0.3], [-0.7, 1], [0.9, -0.1]], [[1, -0.1, weight]]], [[2, 2, 2], [0]]
    )
    preshrunk.save_network(file := as_file(integers_of(real, "int8")), tmp_path / "net.onnx")
    (tmp_path / "r.toml").write_text(
        "version = 1\n[inputs]\na = { range = [-0.5, 0.5] }\nb = { range = [0, 0.5] }\n[outputs]\ny = {}\n"
        '[require]\nrises = "increasing(y, a)"\n'
    )
    preshrunk.verify(file, tmp_path / "r.toml", certificate=tmp_path / "r.cert")
    slack = preshrunk.check(tmp_path / "net.onnx", tmp_path / "r.toml", tmp_path / "r.cert").slack
    outputs = file.run(np.column_stack([np.linspace(-0.5, 0.5, 20_000), np.full(20_000, 0.3)]))[:, 0]
    fall = (np.maximum.accumulate(outputs) - outputs).max()
    assert fall <= slack
    assert (slack == 0, fall == 0) == (is_exact, is_exact)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_an_integer_network_keeps_the_originals_tensors_and_labels(tmp_path, dtype):
    real = chain(np.random.default_rng(0), softmax=((0, 1, 2, 3),))
    label = helper.make_tensor_value_info("label", onnx.TensorProto.INT64, ["n"]).SerializeToString()
    derived = DerivedOutput(
        Tensor("label", (1,), "int64"), 0, label, (Choice((0, 1, 2, 3), "argmax", (5, 6, 7, 8)),)
    )
    tensors = (Tensor("a", ("n", 2), dtype), Tensor("b", ("n", 1, 3), dtype)), (Tensor("p", ("n", 4), dtype),)
    real = replace(real, inputs=tensors[0], outputs=tensors[1], derived=(derived,))
    preshrunk.save_network(as_file(integers_of(real, "int16")), tmp_path / "m.onnx")
    inputs = np.random.default_rng(1).uniform(-1, 1, (50, 5)).astype(dtype)
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    labels, shares = session.run(None, {"a": inputs[:, :2], "b": inputs[:, None, 2:]})
    assert (shares.dtype, labels.tolist()) == (dtype, (5 + real(inputs).argmax(axis=1)).tolist())
    assert np.abs(shares - real(inputs)).max() < 1e-3
    preshrunk.export(tmp_path / "m.onnx", tmp_path / "m.c")
    assert [tensor.name for tensor in preshrunk.load_network(tmp_path / "m.c").network.inputs] == ["a", "b"]
