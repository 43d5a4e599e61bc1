import json

import numpy as np
import pytest
from click.testing import CliRunner
from vnnlib_oracle import declare

from preshrunk import Network, box, inspect, never_decides, robust_around, save_network, save_query
from preshrunk.cli.main import main
from preshrunk.formats.vnnlib.reader import parse_query
from preshrunk.problem.wording import describe

NETWORK = Network.dense([np.ones((4, 2)), np.ones((4, 4)), np.ones((3, 4))], [np.ones(n) for n in (4, 4, 3)])


@pytest.mark.parametrize(
    ("unsafe", "words"),
    [
        ("(>= Y_0 3.5)", "Y_0 < 3.5 must hold"),
        ("(or (< Y_0 -1) (> Y_0 (+ Y_1 2)))", "Y_0 >= -1 and Y_0 <= Y_1 + 2 must hold"),
        ("(or (>= Y_0 Y_1) (>= Y_2 Y_1))", "Y_1 must be the largest output, with no tie"),
        ("(or (< Y_0 Y_1) (< Y_2 Y_1))", "Y_1 must be the smallest output"),
        ("(and (<= Y_2 Y_0) (<= Y_2 Y_1))", "Y_2 must never be the smallest output, even in a tie"),
        ("(and (> Y_2 Y_0) (> Y_2 Y_1))", "Y_2 must never be the largest output on its own"),
        ("(<= Y_0 Y_1 Y_2)", "it must never happen that Y_0 <= Y_1 and Y_1 <= Y_2"),
        (
            "(and (= Y_0 X_0) (or (< Y_1 0) (< Y_2 0)))",
            "it must never happen that Y_0 = X_0 and (Y_1 < 0 or Y_2 < 0)",
        ),
    ],
)
def test_a_property_in_words(unsafe, words):
    query = parse_query(f"{declare(2, 3)} (assert (and (< 0 X_0) (<= X_0 1) (= X_1 0.5) {unsafe}))")
    assert describe(query) == f"Where X_0 is in (0, 1] and X_1 = 0.5, {words}."


def test_many_inputs_are_summed_up():
    words = describe(robust_around(np.linspace(0, 1, 3072), 0.25, 7, outputs=10, valid_range=(0, 1)))
    assert "3,072 inputs lie in a box that reaches at most 0.25 from its centre" in words
    assert len(words) < 200


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_network(NETWORK, "net.onnx")
    save_query(never_decides(box(0, [1, 1]), 0, outputs=3), "good.vnnlib")
    save_query(never_decides(box(0, [1, 1, 1]), 0, outputs=3), "wide.vnnlib")
    (tmp_path / "domain.vnnlib").write_text(declare(2, 0) + "(assert (<= 0 X_0 1)) (assert (<= 0 X_1 1))")
    (tmp_path / "empty.vnnlib").write_text(declare(2, 3) + "(assert (< 0 X_0 0))")
    return lambda *arguments: CliRunner().invoke(main, ["inspect", *arguments])


def test_text_says_what_each_file_is_and_what_fits(run):
    result = run("good.vnnlib", "net.onnx", "wide.vnnlib", "domain.vnnlib", "empty.vnnlib")
    assert result.exit_code == 0
    for expected in [
        "net.onnx: a network with 2 inputs and 3 outputs, and 8 hidden neurons",
        "Layers: 2 × dense 4 ReLU, dense 3",
        "Y_0 must never be the largest output",
        "domain.vnnlib: a domain of 2 inputs",
        "Vacuous: it holds for any network, because the input region is empty",
        "good.vnnlib fits net.onnx",
        "domain.vnnlib fits net.onnx",
        "wide.vnnlib does not fit net.onnx: ",
    ]:
        assert expected in result.stdout


def test_samples_are_shown_as_they_are_read(run, tmp_path):
    (tmp_path / "inputs.csv").write_text("id;X_1;X_0;label\n1;0,5;-2;2\n2;3;1;0")
    assert run("inputs.csv", "net.onnx").stdout.endswith(
        "inputs.csv: 2 samples for net.onnx, with labels\n  Values run from -2 to 3\n  The first is -2, 0.5\n"
    )


def test_json(run):
    answer = json.loads(run("net.onnx", "good.vnnlib", "wide.vnnlib", "--json").stdout)
    assert answer["format_version"] == 1
    assert answer["networks"][0]["hidden_neurons"] == 8
    assert [fit["fits"] for fit in answer["fits"]] == [True, False]


@pytest.mark.parametrize("name", ["missing.onnx", "missing.vnnlib", "inputs.csv", "notes.pdf"])
def test_a_file_that_cannot_be_used_exits_2(run, name):
    result = run(name)
    assert result.exit_code == 2
    assert name in result.stderr


def test_a_property_of_two_networks_needs_both():
    query = parse_query("""(declare-network f (declare-input A real [1,2]) (declare-output P real [1,3]))
        (declare-network g (declare-input B real [1,2]) (declare-output Q real [1,3]))
        (assert (<= 0 A[0,0] A[0,1] B[0,0] B[0,1] 1)) (assert (< P[0,0] Q[0,0]))""")
    assert "2 networks" in inspect(query, NETWORK).fits[0].reason
    assert [fit.fits for fit in inspect(query, NETWORK, NETWORK).fits] == [True]
