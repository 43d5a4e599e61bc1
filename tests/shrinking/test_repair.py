"""`repair` keeps the shape and changes little."""

import numpy as np
import onnxruntime
import pytest
from command_files import cli, write_chain, write_property

import preshrunk

SQUARE = preshrunk.box([-1, -1], [1, 1])
POINTS = np.random.default_rng(5).uniform(-1, 1, (5000, 2)).astype(np.float32)


def outputs_of(path):
    return onnxruntime.InferenceSession(path).run(None, {"x": POINTS})[0]


@pytest.fixture
def net(tmp_path):
    random = np.random.default_rng(0)
    weights = [random.normal(size=shape) / 2 for shape in ((16, 2), (12, 16), (1, 12))]
    return write_chain(tmp_path / "net.onnx", weights, [random.normal(size=len(w)) / 3 for w in weights])


def test_a_violation_goes_and_little_else_changes(net, tmp_path):
    before = outputs_of(net)
    limit = float(np.quantile(before, 0.98))
    spec = write_property(tmp_path / "p.vnnlib", f"(>= Y_0 {limit})", [(-1, 1)] * 2, 1)
    assert "preshrunk repair" in cli("verify", net, spec).stderr
    result = preshrunk.repair(net, spec, tmp_path / "out", domain=SQUARE, distance_timeout=0)
    after = outputs_of(result.path)
    assert (result.outcome, result.chosen.start, result.network.hidden_widths) == (
        "proved",
        "the original",
        (16, 12),
    )
    assert after.max() < limit
    assert np.median(np.abs(after - before)) < 0.03 * before.std()
    assert preshrunk.check(result.path, spec, tmp_path / "out/certificates/p.cert", arithmetic="float32")


def test_a_network_that_needs_none_stays_as_it_is(net, tmp_path):
    spec = write_property(tmp_path / "p.vnnlib", "(>= Y_0 100)", [(-1, 1)] * 2, 1)
    preshrunk.save_query(SQUARE, tmp_path / "d.vnnlib")
    done = cli("repair", net, spec, "--domain", tmp_path / "d.vnnlib", "-o", tmp_path / "out")
    assert (done.exit_code, "nothing was changed" in done.stdout) == (0, True)
    assert (tmp_path / "out/model.onnx").read_bytes() == net.read_bytes()
    assert preshrunk.check(net, spec, tmp_path / "out/certificates/p.cert")


def test_it_needs_the_layers(tmp_path):
    with pytest.raises(preshrunk.InputError, match="needs the network's layers"):
        preshrunk.repair(
            lambda x: x[:, 0], preshrunk.outputs_within(SQUARE, outputs=1, upper=2), tmp_path, domain=SQUARE
        )
