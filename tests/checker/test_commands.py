"""`verify --certificate`, `reach --certificate`, `verify --reuse` and `check`, as users run them."""

import json
import zlib

import pytest
from command_files import DIFFERENCE, SUM, cli, write_chain, write_property, write_standard
from loop_files import write_controller, write_plant
from onnx_graphs import Graph

import preshrunk
from preshrunk.formats.certificate import encode_certificate
from preshrunk.model.activations import Sigmoid
from preshrunk.model.certificate import Certificate


@pytest.fixture
def files(tmp_path):
    """A network, a property that it meets, and the certificate."""
    network = write_chain(tmp_path / "net.onnx", *DIFFERENCE)
    spec = write_property(tmp_path / "p.vnnlib", "(>= Y_0 1.01)")
    assert cli("verify", network, spec, "--certificate", tmp_path / "p.cert").stdout == "unsat\n"
    return network, spec, tmp_path / "p.cert"


def edit_header(path, **changes):
    first, header, body = path.read_bytes().split(b"\n", 2)
    path.write_bytes(b"\n".join([first, json.dumps(json.loads(header) | changes).encode(), body]))


def test_a_proof_stands_for_its_own_files_only(files, tmp_path):
    network, spec, certificate = files
    result = cli("check", *files)
    assert (result.exit_code, result.stdout) == (0, "accepted: unsat, property holds (real arithmetic)\n")
    assert json.loads(cli("check", *files, "--json").stdout)["stands"] is True

    other = cli("check", write_chain(tmp_path / "sum.onnx", *SUM), spec, certificate)
    assert other.exit_code == 1
    assert other.stdout.startswith("rejected: it was written for another network")
    assert not preshrunk.check(network, write_property(tmp_path / "q.vnnlib", "(>= Y_0 1)"), certificate)


def test_a_proof_over_the_reals_does_not_pass_for_float32(tmp_path):
    """Over the reals Y_0 is X_0, and in float32 it is 0."""
    network = write_chain(tmp_path / "net.onnx", [[[1, 0]], [[1], [0]]], [[2**26], [-(2**26), 0]])
    spec = write_property(tmp_path / "p.vnnlib", "(<= Y_0 0.25)", box=((0.5, 1), (0, 1)))
    files = network, spec, tmp_path / "p.cert"
    assert preshrunk.verify(network, spec, certificate=files[2], arithmetic="real").verdict == "unsat"
    assert preshrunk.check(*files)
    assert "float32 is demanded" in preshrunk.check(*files, arithmetic="float32").flaw
    edit_header(files[2], arithmetic="float32")
    assert not preshrunk.check(*files)

    assert preshrunk.verify(network, spec, certificate=files[2], arithmetic="float32").verdict == "sat"
    assert preshrunk.check(*files)
    edit_header(files[2], arithmetic="real")
    assert "over the reals" in preshrunk.check(*files).flaw


def test_a_proof_does_not_pass_where_float32_may_overflow(tmp_path):
    network = write_chain(tmp_path / "net.onnx", [[[1e30, 0]], [[1e30], [0]]], [[0], [0, 0]])
    files = network, write_property(tmp_path / "p.vnnlib", "(<= Y_1 -1e60)"), tmp_path / "p.cert"
    assert "overflows" in preshrunk.verify(*files[:2]).reason
    assert preshrunk.verify(*files[:2], certificate=files[2], arithmetic="real").verdict == "unsat"
    edit_header(files[2], arithmetic="float32")
    assert "overflow" in preshrunk.check(*files).flaw


@pytest.mark.parametrize("arithmetic", ["real", "float32"])
@pytest.mark.parametrize(
    ("unsafe", "softmax", "claim"),
    [
        ("(>= Y_0 0.5)", False, "sat"),
        ("(>= Y_0 1)", False, "sat"),
        ("(or (>= Y_0 1.01) (and (>= Y_1 0.6) (<= Y_0 0.5)))", False, "unsat"),
        ("(and (>= Y_0 1) (< Y_0 1))", False, "unsat"),
        ("(>= Y_0 0.8)", True, "unsat"),
    ],
)
def test_each_verdict_has_evidence(tmp_path, unsafe, softmax, claim, arithmetic):
    files = (
        write_chain(tmp_path / "n.onnx", *DIFFERENCE, softmax),
        write_property(tmp_path / "p.vnnlib", unsafe),
    )
    preshrunk.verify(*files, certificate=tmp_path / "c", arithmetic=arithmetic)
    result = preshrunk.check(*files, tmp_path / "c")
    assert (result.flaw, result.claim, result.arithmetic) == (None, claim, arithmetic)


@pytest.mark.parametrize("inputs", [None, (0.5, 0.5), (3.0, 0.0), (0.9, 0.0), (1.0,), (1e300, 0.0)])
def test_false_counterexamples_and_false_vacuity(files, inputs):
    """0.9 would violate the property, but is no float32."""
    network, spec, certificate = files
    certificate.write_bytes(encode_certificate(Certificate("real", counterexample=inputs)))
    assert cli("check", network, write_property(spec, "(>= Y_0 0.5)"), certificate).exit_code == 1


def test_two_networks_with_tied_inputs(files, tmp_path):
    spec = write_standard(tmp_path / "two.vnnlib", "(>= P[0,0] (+ Q[0,0] 0.01))", second="")
    given = ["--network", f"f={files[0]}", "--network", f"g={write_chain(tmp_path / 'sum.onnx', *SUM)}"]
    assert cli("verify", spec, *given, "--certificate", files[2]).stdout == "unsat\n"
    assert cli("check", spec, files[2], *given).exit_code == 0


def test_a_counterexample_with_tied_inputs_stands_on_a_smooth_network(tmp_path):
    """No rounded bound shows that two inputs are equal, and fractions cannot hold a sigmoid."""
    network = preshrunk.Network.dense(*DIFFERENCE, Sigmoid())
    spec = write_property(tmp_path / "p.vnnlib", "(and (= X_0 X_1) (>= Y_0 0.9))")
    assert preshrunk.verify(network, spec, certificate=tmp_path / "c").verdict == "sat"
    assert preshrunk.check(network, spec, tmp_path / "c")


def test_pooling_windows_that_share_their_one_value(tmp_path):
    graph = Graph(x=[1, 1, 1])
    network = graph.save(tmp_path, graph.MaxPool("x", kernel_shape=[2], pads=[1, 1]))
    true, false = (
        write_property(tmp_path / f"{bound}.vnnlib", f"(>= (+ Y_0 Y_1) {bound})", [(0, 1)])
        for bound in (2.5, 1.5)
    )
    assert preshrunk.verify(network, false).verdict == "sat"
    assert preshrunk.verify(network, true, certificate=tmp_path / "c").verdict == "unsat"
    assert preshrunk.check(network, true, tmp_path / "c")
    assert not preshrunk.check(network, false, tmp_path / "c")


def test_a_closed_loop_is_checked_for_the_steps_given(tmp_path):
    """x comes to 1 + (2 - 2 / 2^k), which is 2.75 at step 3."""
    files = write_controller(tmp_path), write_property(tmp_path / "p.vnnlib", "(>= Y_0 2.8)")
    plant, certificate = ["--plant", write_plant(tmp_path), "--steps"], tmp_path / "p.cert"
    for steps, other, verdict in ((3, 4, "unsat"), (4, 3, "sat")):
        cli("reach", *files, *plant, steps, "--sets-timeout", 0, "--certificate", certificate)
        assert cli("check", *files, certificate, *plant, steps).stdout.startswith(f"accepted: {verdict}")
        assert cli("check", *files, certificate, *plant, other).exit_code == 1
    assert (
        "give --plant" in cli("check", write_chain(tmp_path / "n.onnx", *SUM), files[1], certificate).stdout
    )


def not_a_number(content):
    first, header, body = content.split(b"\n", 2)
    plain, steps = zlib.decompress(body), json.loads(header)["steps"] * 17
    return b"\n".join([first, header, zlib.compress(plain[:steps] + b"\xff" * (len(plain) - steps))])


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[:-5],
        lambda content: content + b"x",
        lambda content: content[1:],
        lambda content: content[:30],
        lambda content: content[:22] + b"[" * 100_000,
        lambda content: content.replace(b'"format_version": 2', b'"format_version": 1'),
        lambda content: content.replace(b'"steps": ', b'"steps": 99999999999'),
        lambda content: content.replace(b'"steps": ', b'"steps": 0.'),
        lambda content: content.replace(b'"claim"', b'"clam"'),
        not_a_number,
    ],
)
def test_a_damaged_file_is_named(files, damage):
    files[2].write_bytes(damage(files[2].read_bytes()))
    result = cli("check", *files)
    assert result.exit_code == 2
    assert result.stderr.startswith(f"error: {files[2]}: ")


def test_reuse_gives_the_new_networks_own_verdict(files, tmp_path):
    _, spec, old = files
    new = tmp_path / "new.cert"
    for bias, verdict in ((0.005, "unsat"), (0.02, "sat")):
        tuned = write_chain(tmp_path / "tuned.onnx", DIFFERENCE[0], [[0, 0], [bias, 0]])
        assert cli("verify", tuned, spec, "--reuse", old, "--certificate", new).stdout.split()[0] == verdict
        assert preshrunk.check(tuned, spec, new)
    assert "starts afresh" in cli("verify", tuned, spec, "--reuse", new).stderr


def test_what_cannot_be_certified_is_refused_and_nothing_is_overwritten(files):
    network, spec, certificate = files
    before = [path.read_bytes() for path in files]
    for options in (
        [spec],
        [certificate, "--reuse", certificate],
        [certificate, "--via-abstraction"],
        [certificate, "--method", "enumerate"],
    ):
        assert cli("verify", network, spec, "--certificate", *options).exit_code == 2
    assert [path.read_bytes() for path in files] == before
