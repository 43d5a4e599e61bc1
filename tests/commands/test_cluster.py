"""`verify`, `batch` and `reach` on a real scheduler. One cluster serves all, to save time."""

import numpy as np
import onnx
from command_files import DIFFERENCE, cli, write_chain, write_property
from dask_cluster import cluster  # noqa: F401
from distributed import get_task_stream
from level_networks import convolution, network_of
from loop_files import write_controller, write_plant
from verifier_oracles import LIMIT, cube, least_by_integer_program, query_of, random_layers

import preshrunk
from preshrunk.formats.networks import save_network
from preshrunk.model.activations import Relu
from preshrunk.model.linear import Dense
from preshrunk.model.network import Layer, Term
from preshrunk.verifier.cluster import sending


def spreads_a_list(address, folder):
    write_chain(folder / "net.onnx", *DIFFERENCE)
    external = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
    onnx.save(onnx.load(folder / "net.onnx"), folder / "outside.onnx", **external)
    write_property(folder / "holds.vnnlib", "(>= Y_0 1.5)")
    write_property(folder / "fails.vnnlib", "(>= Y_0 0.5)")
    (folder / "broken.vnnlib").write_text("(assert")
    rows = [
        f"{n}.onnx,{p}.vnnlib,60" for n in ("net", "outside") for p in ("holds", "fails", "broken", "absent")
    ]
    (instances := folder / "list.csv").write_text("\n".join(rows))
    here = preshrunk.batch(instances, folder / "here.csv")  # first, so that kernels are compiled once
    assert cli("batch", instances, "-o", folder / "there.csv", "--scheduler", address).exit_code == 0
    there = preshrunk.batch(instances, folder / "there.csv", scheduler=address)
    assert [row.verdict for row in there.rows] == ["unsat", "sat", "error", "error"] * 2
    assert there.resumed == preshrunk.batch(instances, folder / "there.csv").resumed == 4
    for ours, theirs in zip(here.rows, there.rows, strict=True):
        assert all(ours.details.get(key) == theirs.details.get(key) for key in ("error", "question"))


def spreads_a_loop(client, folder):
    """Its flowpipes hold only once the starting box is cut."""
    text = 'states = ["x", "v"]\ncontrols = ["u"]\nperiod = 0.5\n[derivatives]\nx = "v"\nv = "u - 4 * sin(x)"'
    files = (
        write_controller(folder),
        write_property(folder / "loop.vnnlib", "(>= Y_0 2.2)", ((-2, 2), (0, 0.5))),
    )
    loop, address = {"plant": write_plant(folder, text), "steps": 6}, client.scheduler.address
    preshrunk.reach(*files, **loop | {"steps": 1}, sets_timeout=0)  # so that kernels are compiled once
    with get_task_stream(client) as stream:
        found = preshrunk.reach(
            *files, **loop, sets_timeout=0, scheduler=address, certificate=folder / "loop.cert"
        )
    assert found.verdict == "unsat" and preshrunk.check(*files, folder / "loop.cert", **loop)
    assert any("mapped" in task["key"] and task["status"] == "OK" for task in stream.data)
    files = files[0], write_property(folder / "loop.vnnlib", "(>= Y_0 2.9)")
    assert (
        preshrunk.reach(*files, plant=write_plant(folder), steps=9, sets_timeout=0, scheduler=address).verdict
        == "sat"
    )


def wide_network(inputs):
    """Too large to unroll, and quick all the same: nearly all of it is off."""
    rng = np.random.default_rng(0)
    first, middle = Dense(rng.normal(size=(64 * 144, inputs)) / inputs**0.5), convolution(rng, 64, 64, 12)
    bias = np.where(np.arange(64 * 144) % 144 == 70, 0.0, -99.0) - 99 * (np.arange(64 * 144) >= 12 * 144)
    layers = [Layer((Term(0, first),), bias, Relu()), Layer((Term(1, middle),), bias, Relu())]
    return network_of(
        [*layers, Layer((Term(2, Dense(rng.normal(size=(1, 64 * 144)))),), np.zeros(1))], inputs
    )


def problems(folder):
    """Each way to split, with the least output."""
    for sizes in [(4, 9, 9, 6, 1), (24, 8, 8, 1)]:
        layers = random_layers(1, sizes)
        yield (
            write_chain(folder / f"{sizes[0]}.onnx", *layers),
            sizes[0],
            least_by_integer_program(*layers),
            1e-4,
        )
    for inputs in (3, 20):
        network, on = wide_network(inputs), np.arange(12) * 144 + 70
        first, middle, last = (layer.terms[0].map for layer in network.layers)
        weights = [first.weight[on], middle.weight[:12, :12, 1, 1], last.weight[:, on]]
        save_network(network, folder / f"{inputs}.onnx")
        yield (
            folder / f"{inputs}.onnx",
            inputs,
            least_by_integer_program(weights, [0 * on, 0 * on, [0]]),
            0.02,
        )


def test_a_cluster_gives_the_same_verdicts_whoever_dies(cluster, tmp_path, monkeypatch):  # noqa: F811
    (client, processes), reports, unpack = cluster, [], sending.unpack
    address, certificate, folder = client.scheduler.address, tmp_path / "p.cert", tmp_path / "files"
    folder.mkdir()
    spreads_a_list(address, folder)
    spreads_a_loop(client, folder)
    monkeypatch.setattr(sending, "unpack", lambda *given: reports.append(unpack(*given)) or reports[-1])

    def decides(path, inputs, least, gap, is_spread=True):
        network = preshrunk.load_network(path).network
        safe, unsafe = (query_of(network, cube(inputs), [[[1]]], least + shift) for shift in (-gap, gap))
        reports.clear()
        found = preshrunk.verify(path, safe, scheduler=address, certificate=certificate, timeout=LIMIT)
        assert found.verdict == "unsat" and preshrunk.check(path, safe, certificate)
        assert any(len(report.notes) for report in reports) == is_spread
        assert not preshrunk.check(path, unsafe, certificate)
        assert preshrunk.verify(path, unsafe, scheduler=address, timeout=LIMIT).verdict == "sat"

    known = list(problems(folder))
    for problem in known:
        decides(*problem)

    submit, victims = type(client).submit, list(processes)

    def submit_and_kill(self, function, *arguments, **settings):
        future = submit(self, function, *arguments, **settings)
        if function is sending.run_errand and len(victims) > survivors:
            victims.pop().kill()
        return future

    monkeypatch.setattr(type(client), "submit", submit_and_kill)
    for survivors in (1, 0):
        decides(*known[0], is_spread=bool(survivors))
        assert len(victims) == survivors


def test_an_address_that_is_none_is_an_error(net, holds):
    result = cli("verify", net, holds, "--scheduler", "nonsense://")
    assert result.exit_code == 2 and "no Dask scheduler answers" in result.stderr
