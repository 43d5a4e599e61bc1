import json
import os
from dataclasses import FrozenInstanceError

import numpy as np
import onnx
import pytest
from command_files import DIFFERENCE, SUM, cli, run_file, write_chain, write_property, write_standard

import preshrunk
from preshrunk import InputError, Network, Point, Verdict, Verification


def test_a_property_that_holds(net, holds):
    result = cli("verify", net, holds)
    assert (result.exit_code, result.stdout) == (0, "unsat\n")
    assert "property holds" in result.stderr


def test_a_counterexample_has_the_outputs_of_onnxruntime(tmp_path):
    net = write_chain(tmp_path / "net.onnx", [[[0.1, 0.7], [0.3, 0.9]]], [[0.01, 0.2]])
    result = cli("verify", net, write_property(tmp_path / "p.vnnlib", "(>= Y_0 0.75)"), "--json")
    answer = json.loads(result.stdout)
    point = answer["counterexample"]
    assert (result.exit_code, answer["verdict"], answer["meaning"]) == (0, "sat", "property violated")
    assert all(0 <= x <= 1 and x == float(np.float32(x)) for x in point["inputs"])
    assert point["outputs"] == run_file(net, point["inputs"])
    assert point["outputs"][0] >= 0.75


def test_a_violation_is_said_in_words(net, tmp_path):
    spec = write_property(
        tmp_path / "p.vnnlib", "(or (>= Y_0 7) (and (>= Y_0 0.5) (< Y_1 Y_0) (<= X_0 X_1)))"
    )
    assert "unsafe because Y_0 >= 0.5 and Y_1 < Y_0\n" in cli("verify", net, spec).stderr


def test_several_properties_are_sent_to_batch(net, holds, violated):
    assert "`batch` verifies many" in cli("verify", net, holds, violated).stderr


def test_expect_sets_the_exit_status(net, violated):
    assert cli("verify", net, violated, "--expect", "sat").exit_code == 0
    assert cli("verify", net, violated, "--expect", "unsat").exit_code == 1


def test_objects_serve_as_well_as_paths(net, holds, violated):
    for network in (str(net), preshrunk.load_network(net), Network.dense(*DIFFERENCE)):
        assert preshrunk.verify(network, preshrunk.read_query(holds)).verdict is Verdict.UNSAT
        answer = preshrunk.verify(network, violated, timeout=60)
        assert answer.verdict is Verdict.SAT
    with pytest.raises(FrozenInstanceError):
        answer.verdict = Verdict.UNSAT


@pytest.mark.parametrize("unsafe", ["(>= X_0 2)", "(and (> Y_0 Y_1) (> Y_1 Y_0))"])
def test_a_vacuous_property_is_called_so(net, tmp_path, unsafe):
    spec = write_property(tmp_path / "p.vnnlib", unsafe)
    result = cli("verify", net, spec, "--json")
    answer = json.loads(result.stdout)
    assert (answer["verdict"], answer["meaning"]) == ("unsat", "property holds vacuously")
    assert "VACUOUS" in result.stderr
    assert answer["vacuous"] in result.stderr


def test_a_pinned_input_takes_the_nearest_value_and_says_so(net, tmp_path):
    answer = preshrunk.verify(
        net, write_property(tmp_path / "p.vnnlib", "(>= Y_0 0.5)", ((0.1, 0.1), (0, 1)))
    )
    assert answer.counterexample.inputs[0] == float(np.float32(0.1))
    assert answer.notes


def test_an_unsettled_answer_shows_its_evidence(net, holds, monkeypatch):
    found = Verification(
        verdict=Verdict.UNKNOWN,
        reason="too close to call",
        closest=Point((1.0, 0.25), (9.0, 9.0)),
        runtime_violation=Point((0.0, 0.5), (9.0, 9.0)),
        notes=("a remark",),
    )
    monkeypatch.setattr("preshrunk.verifier.solving.solve", lambda *_, **__: found)
    result = cli("verify", net, holds, "--arithmetic", "real")
    assert result.stdout == "unknown\n"
    for text in ("unsettled", "too close to call", "outputs 0.75, 0.75", "WARNING", "0.5, 0.0", "a remark"):
        assert text in result.stderr


def test_the_timeout_covers_reading(net, tmp_path):
    never_written = tmp_path / "slow.vnnlib"
    os.mkfifo(never_written)
    assert cli("verify", net, never_written, "--timeout", 0.05).stdout == "timed-out\n"
    never_written.write_text("")  # lets the reader go


def test_softmax_outputs_are_never_read_as_logits(tmp_path):
    net = write_chain(tmp_path / "net.onnx", [[[4, 0], [0, 4], [0, 0]]], [[0, 0, -1]], softmax=True)

    def verify(unsafe):
        return preshrunk.verify(net, write_property(tmp_path / "p.vnnlib", unsafe, outputs=3))

    assert verify("(>= Y_2 Y_0)").verdict is Verdict.UNSAT
    assert sum(verify("(> Y_1 Y_0)").counterexample.outputs) == pytest.approx(1)
    assert verify("(>= Y_0 2)").vacuous
    assert verify("(>= Y_0 0.99)").verdict is Verdict.UNSAT  # the logit reaches 4


@pytest.mark.parametrize(("threshold", "verdict"), [(0.9820, Verdict.SAT), (0.9821, Verdict.UNSAT)])
def test_a_threshold_on_a_softmax_of_two(tmp_path, threshold, verdict):
    """Y_0 is at most 1 / (1 + exp(-4)) = 0.98201."""
    net = write_chain(tmp_path / "net.onnx", [[[4, 0], [0, 4]]], [[0, 0]], softmax=True)
    spec = write_property(tmp_path / "p.vnnlib", f"(>= Y_0 {threshold})")
    assert preshrunk.verify(net, spec).verdict is verdict


def test_the_standard_form_prints_every_variable(net, tmp_path):
    hidden = '(declare-hidden H real [1,2] "relu1")'
    spec = write_standard(tmp_path / "p.vnnlib", "(>= H[0,1] 0.75)", hidden=hidden)
    lines = cli("verify", spec, "--network", f"f={net}").stdout.splitlines()
    assert [lines[0], *lines[1::3]] == ["sat", "A real [1,2]", "H real [1,2]", "P real [1,2]"]
    a, h, p = ([float(line) for line in lines[start : start + 2]] for start in (2, 5, 8))
    assert h == [0, pytest.approx(a[1] - a[0])]
    assert h[1] >= 0.75
    assert p == run_file(net, a)


def test_assignments_can_be_serialised(net, tmp_path):
    spec = write_standard(tmp_path / "p.vnnlib", "(>= P[0,0] 0.75)", dtype="float32")
    result = cli("verify", net, spec, "--arithmetic", "real", "--serialise-assignments", tmp_path / "out")
    a, p = (onnx.numpy_helper.to_array(onnx.load_tensor(tmp_path / "out" / f"{name}.pb")) for name in "AP")
    assert (result.stdout, a.shape, a.dtype) == ("sat\n", (1, 2), np.float32)
    assert p[0].tolist() == run_file(net, a[0])


def test_two_networks(net, tmp_path):
    networks = {"g": write_chain(tmp_path / "sum.onnx", *SUM), "f": net}
    spec = write_standard(tmp_path / "p.vnnlib", "(> P[0,0] (+ Q[0,0] 0.01))", second="")
    assert preshrunk.verify(networks, spec).verdict is Verdict.UNSAT
    write_standard(spec, "(> Q[0,0] (+ P[0,0] 1.5))", second="(isomorphic-to f)")
    point = preshrunk.verify(networks, spec).counterexample
    assert point.inputs[:2] == point.inputs[2:]
    assert list(point.outputs) == run_file(net, point.inputs[:2]) + run_file(networks["g"], point.inputs[2:])


def test_an_equal_network_shares_its_file(net, tmp_path):
    spec = write_standard(tmp_path / "p.vnnlib", "(> Q[0,1] (+ P[0,0] 0.01))", second="(equal-to f)")
    assert preshrunk.verify({"f": net}, spec).verdict is Verdict.UNSAT


@pytest.mark.parametrize(
    ("declaration", "names", "message"),
    [
        ({}, "h", "network h is not declared. Give --network f=FILE."),
        ({"second": ""}, "f", "network g has no file"),
        ({"dtype": "float64"}, "f", "--arithmetic real"),
        ({"dtype": "float64"}, "f", "A is declared float64, but the network's 'x' is float32"),
        ({"hidden": '(declare-hidden H real [1,3] "relu1")'}, "f", "H is declared with shape [1,3]"),
        ({"hidden": "(declare-output R real [1])"}, "f", "declares 2 output tensor(s)"),
    ],
)
def test_declarations_must_fit(net, tmp_path, declaration, names, message):
    spec = write_standard(tmp_path / "p.vnnlib", "(>= P[0,0] 0.5)", **declaration)
    result = cli("verify", spec, *(f"--network={name}={net}" for name in names))
    assert (result.exit_code, result.stdout) == (2, "")
    assert result.stderr.startswith(f"error: {spec}: ")
    assert message in result.stderr


def test_axes_of_length_one_may_be_left_out(net, tmp_path):
    spec = write_standard(tmp_path / "p.vnnlib", "(>= P[0,0] 1.5)", shape="[2]")
    assert preshrunk.verify(net, spec).verdict is Verdict.UNSAT


def test_swapped_arguments(net, holds):
    result = cli("verify", holds, net)
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
    assert "swapped" in result.stderr


@pytest.mark.parametrize(
    "option", ["--timeout=nan", "--timeout=0", "--threads=0", "--seed=-1", "--network=f"]
)
def test_bad_options(net, holds, option):
    result = cli("verify", net, holds, option)
    assert (result.exit_code, result.stdout) == (2, "")
    assert option.partition("=")[0] in result.stderr


@pytest.mark.parametrize("limit", [{"timeout": float("nan")}, {"timeout": -1}, {"threads": 0}, {"seed": -1}])
def test_bad_limits(net, holds, limit):
    with pytest.raises(InputError, match=next(iter(limit))):
        preshrunk.verify(net, holds, **limit)


def test_the_result_file_is_never_an_input(net, holds):
    before = holds.read_bytes()
    assert cli("verify", net, holds, "--result-file", holds).exit_code == 2
    assert holds.read_bytes() == before
    assert "folder" in cli("verify", net, holds, "--result-file", holds.parent).stderr


def test_the_shared_pair_of_networks(shared):
    folder = shared / "data/two_networks"
    networks = {"f": folder / "original.onnx", "g": folder / "pruned.onnx"}
    assert preshrunk.verify(networks, folder / "contradiction.vnnlib").vacuous
    close = preshrunk.verify(networks, folder / "outputs_close.vnnlib").counterexample
    assert np.abs(np.subtract(close.outputs[:5], close.outputs[5:])).max() <= 0.05
