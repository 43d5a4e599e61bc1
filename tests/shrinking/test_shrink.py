import hashlib
import html
import json
import re
import shlex
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
from command_files import DIFFERENCE, cli, write_chain, write_property

import preshrunk
from preshrunk.api import shrink as shrink_module
from preshrunk.model.activations import Sigmoid
from preshrunk.training import safety

UNIT_SQUARE = ((0, 1), (0, 1))
ODD_UNITS = ((5000, 9000), (0, 0.001))
OUTSIDE = ((8500, 9500), (0.0009, 0.001))
ODD_NAME = "<img src=x onerror=alert(1)>&.vnnlib"


def run(path, inputs):
    session = onnxruntime.InferenceSession(path)
    return session.run(None, {session.get_inputs()[0].name: inputs.astype(np.float32)})[0]


def samples(box, count=20_000):
    return np.random.default_rng(5).uniform(*np.transpose(box), (count, len(box)))


def write_domain(path, box):
    lines = [f"(declare-const X_{i} Real)" for i in range(len(box))]
    lines += [f"(assert (and (>= X_{i} {low}) (<= X_{i} {high})))" for i, (low, high) in enumerate(box)]
    path.write_text("\n".join(lines))
    return path


def record(folder):
    return json.loads((folder / "result.json").read_text())


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    """With u and v the inputs scaled to [0, 1], class 0 wins where |u - v| > 0.3, against one property."""
    folder = tmp_path_factory.mktemp("classifier")
    first = np.outer([1, -1] * 10, [1 / 4000, -1000])
    weights, biases = [first, [[1] * 20, [0] * 20]], [-5000 * first[:, 0], [0, 3]]
    network = write_chain(folder / "net.onnx", weights, biases, softmax=True)
    specs = [
        write_property(folder / "holds.vnnlib", "(>= Y_0 Y_1)", OUTSIDE),
        write_property(folder / ODD_NAME, "(>= Y_0 Y_1)", ((6300, 6600), (0, 0.00005))),
        write_property(folder / "empty.vnnlib", "(and (> Y_0 Y_1) (> Y_1 Y_0))", ODD_UNITS),
    ]
    arguments = ["shrink", network, *specs, "--domain", write_domain(folder / "domain.vnnlib", ODD_UNITS)]
    arguments += ["--neurons", 10, "--training-steps", 1500, "--distance-timeout", 3]
    printed = cli(*arguments, "-o", folder / "out")
    return SimpleNamespace(
        out=folder / "out", network=network, specs=specs, arguments=arguments, printed=printed
    )


@pytest.fixture
def plain(tmp_path):
    """Arguments for a network with values as outputs, short of its properties."""
    network = write_chain(tmp_path / "net.onnx", *DIFFERENCE)
    domain = write_domain(tmp_path / "domain.vnnlib", UNIT_SQUARE)
    return ["shrink", "--domain", domain, "-o", tmp_path / "out", network]


def test_the_model_is_a_drop_in_with_its_softmax(classifier):
    assert classifier.printed.exit_code == 0
    original, small = (onnx.load(path).graph for path in (classifier.network, classifier.out / "model.onnx"))
    assert (small.input, small.output) == (original.input, original.output)
    wanted, got = (
        run(path, samples(ODD_UNITS)) for path in (classifier.network, classifier.out / "model.onnx")
    )
    np.testing.assert_allclose(got.sum(axis=1), 1, atol=1e-5)
    agreement = np.mean(wanted.argmax(axis=1) == got.argmax(axis=1))
    assert agreement > 0.95
    assert record(classifier.out)["measurements"][0]["agreement"]["value"] == pytest.approx(
        agreement, abs=0.005
    )


def test_the_proved_distance_is_above_every_difference_seen(classifier):
    wanted, got = (
        run(path, samples(ODD_UNITS)) for path in (classifier.network, classifier.out / "model.onnx")
    )
    distance = record(classifier.out)["distance"]
    assert 0.5 * np.abs(wanted - got).max() < distance["observed"] <= distance["proved"]
    assert np.abs(wanted - got).max() <= distance["proved"] + 1e-6
    assert distance["observed"] >= record(classifier.out)["measurements"][0]["largest_error"] - 1e-6
    assert "Observed by attack" in (classifier.out / "report.html").read_text(encoding="utf-8")


def test_the_written_file_meets_the_properties_also_outside_the_domain(classifier):
    model = classifier.out / "model.onnx"
    for region in (OUTSIDE, ((6300, 6600), (0, 0.00005))):
        assert (run(model, samples(region)).argmax(axis=1) == 1).all()
    assert [preshrunk.verify(model, spec).verdict for spec in classifier.specs] == ["unsat"] * 3


def test_the_reports_commands_check_each_certificate(classifier):
    page = (classifier.out / "report.html").read_text(encoding="utf-8")
    commands = [
        shlex.split(html.unescape(line)) for line in re.findall("<code>preshrunk (check .*?)</code>", page)
    ]
    assert [Path(words[3]).name for words in commands] == [f"{spec.stem}.cert" for spec in classifier.specs]
    assert all(cli(*words).stdout.endswith("(float32 arithmetic)\n") for words in commands)


def test_no_model_is_written_if_a_certificate_fails(plain, tmp_path, monkeypatch):
    monkeypatch.setattr("preshrunk.shrinking.certifying.flaw_in", lambda *_: "it is torn")
    spec = write_property(tmp_path / "p.vnnlib", "(>= Y_0 5)")
    printed = cli(*plain, spec, "--hidden", 4, "--training-steps", 50)
    assert printed.exit_code == 1
    assert "it is torn" in printed.output
    assert not (tmp_path / "out" / "model.onnx").exists()


def test_the_record_says_what_was_repaired_and_what_is_vacuous(classifier):
    result = record(classifier.out)
    assert [item["original"]["verdict"] for item in result["properties"]] == ["unsat", "sat", "unsat"]
    assert [item["repaired"] for item in result["properties"]] == [False, True, False]
    assert [bool(item["small"]["vacuous"]) for item in result["properties"]] == [False, False, True]
    assert len(result["trials"][0]["starts"]) == 3
    assert result["small"]["hidden_neurons"] <= 10
    for entry, path in (
        (result["small"], classifier.out / "model.onnx"),
        (result["inputs"][0], classifier.network),
    ):
        assert entry["sha256"] == hashlib.sha256(path.read_bytes()).hexdigest()
    assert all(
        word in classifier.printed.stdout for word in ("repaired", "VACUOUS", "not about the original")
    )


def test_the_same_seed_gives_the_same_bytes(classifier, tmp_path):
    printed = cli(*classifier.arguments, "-o", tmp_path, "--json", "--timeout", 3600)
    assert (tmp_path / "model.onnx").read_bytes() == (classifier.out / "model.onnx").read_bytes()
    assert json.loads(printed.stdout) == record(tmp_path)
    assert not record(tmp_path)["hit_time_limit"]


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_shows_names_as_text(classifier, tmp_path):
    browser = ["chromium", "--headless", "--no-sandbox", f"--user-data-dir={tmp_path}", "--dump-dom"]
    page = subprocess.check_output(
        [*browser, (classifier.out / "report.html").as_uri()], text=True, timeout=120
    )
    assert "<b>&lt;img src=x onerror=alert(1)&gt;&amp;.vnnlib</b>" in page
    assert page.count("<img") == page.count('<img src="data:image/png') == 1
    assert "<h2>Counterexamples</h2>" in page


def test_values_are_learnt_from_inputs_and_measured_on_held_out_rows(tmp_path):
    weights, biases = DIFFERENCE
    network = write_chain(
        tmp_path / "net.onnx", [weights[0], np.multiply(weights[1], [[1e4], [1e-3]])], biases
    )
    spec = write_property(tmp_path / "p.vnnlib", "(>= Y_0 9000)")
    rows = samples(UNIT_SQUARE, 500).repeat(2, axis=0)
    result = preshrunk.shrink(network, spec, tmp_path, inputs=rows, hidden=[6], training_steps=2000)
    assert (result.outcome, result.network.hidden_widths, result.fidelity.samples) == ("proved", (6,), 200)
    assert result.fidelity.agreement is None
    wanted, got = (run(path, samples(UNIT_SQUARE)) for path in (network, result.path))
    assert got[:, 0].max() < 9000
    assert (np.std(got - wanted, axis=0) < 0.15 * wanted.std(axis=0)).all()


def test_a_final_sigmoid_is_kept_so_that_probabilities_stay_probabilities(tmp_path):
    steep = preshrunk.Network.dense([DIFFERENCE[0][0], [[30, 30]]], [[0, 0], [-10]])
    teacher = replace(steep, layers=(steep.layers[0], replace(steep.layers[1], activation=Sigmoid())))
    spec = preshrunk.outputs_within(preshrunk.box([0.9, 0], [1, 0.1]), outputs=1, upper=0.9)
    result = preshrunk.shrink(
        teacher, spec, tmp_path, domain=preshrunk.box([0, 0], [1, 1]), hidden=[6], training_steps=1500
    )
    assert result.properties[0].repaired
    assert result.fidelity.relative_error.value < 0.2
    far_outside = run(result.path, samples(((-9, 9),) * 2))
    assert 0 <= far_outside.min() <= far_outside.max() <= 1


def test_an_exact_abstraction_is_not_trained(tmp_path, classifier, monkeypatch):
    monkeypatch.delattr("preshrunk.shrinking.candidates.trainer_for")
    domain = preshrunk.box(*np.transpose(ODD_UNITS))
    result = preshrunk.shrink(classifier.network, classifier.specs[0], tmp_path, domain=domain, neurons=2)
    assert (result.outcome, result.chosen.start) == ("proved", "abstraction")
    assert result.fidelity.agreement.value > 0.999


def test_with_no_time_to_train_the_abstraction_is_proved(tmp_path, plain, monkeypatch):
    monkeypatch.delattr("preshrunk.shrinking.candidates.trainer_for")
    monkeypatch.setattr("preshrunk.shrinking.proving._GRACE_SECONDS", 600)
    arguments = [*plain, write_property(tmp_path / "p.vnnlib", "(>= Y_0 5)"), "--neurons", 1, "--timeout", 1]
    arguments += ["--max-error", 100]
    for seconds_to_certify, outcome in (600, "proved"), (0, "unproved"):
        monkeypatch.setattr("preshrunk.shrinking.certifying._GRACE_SECONDS", seconds_to_certify)
        printed, result = cli(*arguments), record(tmp_path / "out")
        assert (result["outcome"], result["small"]["start"]) == (outcome, "abstraction")
        assert result["hit_time_limit"]
        assert ("the time ran out" in printed.stdout) == (outcome == "unproved")


def test_a_violation_that_training_misses_is_fed_back(tmp_path, plain, monkeypatch):
    monkeypatch.setattr(safety, "HINGE_WEIGHT", 1e-5)
    spec = write_property(tmp_path / "p.vnnlib", "(>= Y_0 0.9)")
    assert cli(*plain, spec, "--hidden", 2, "--training-steps", 1500).exit_code == 0
    assert record(tmp_path / "out")["trials"][0]["rounds"] >= 1
    assert run(tmp_path / "out" / "model.onnx", np.array([[0, 1], [1, 0]]))[:, 0].max() < 0.9


def test_an_unproved_network_is_never_called_model(tmp_path, plain):
    """One neuron cannot go up and then down again."""
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "model.onnx").write_text("an earlier run's")
    steps = [("(>= Y_0 0)", 0), ("(<= Y_0 1)", 0.45), ("(>= Y_0 0)", 0.9)]
    specs = [
        write_property(tmp_path / f"{low}.vnnlib", unsafe, ((low, low + 0.1), (0, 1)))
        for unsafe, low in steps
    ]
    printed = cli(*plain, *specs, "--hidden", 1, "--training-steps", 200)
    assert (printed.exit_code, record(tmp_path / "out")["outcome"]) == (1, "unproved")
    assert [path.name for path in (tmp_path / "out").glob("*.onnx")] == ["unproved.onnx"]
    assert (tmp_path / "out" / "earlier-1" / "model.onnx").read_text() == "an earlier run's"


@pytest.mark.parametrize(
    ("unsafe", "guilty"),
    [
        (["(>= Y_0 Y_1)", "(>= Y_0 5)", "(>= Y_1 Y_0)"], ["0.vnnlib", "2.vnnlib"]),
        (["(or (>= Y_0 1) (<= Y_0 2))"], ["0.vnnlib"]),
        (["(> Y_0 Y_1)", "(> Y_1 0)", "(< Y_0 1)"], ["0.vnnlib", "1.vnnlib", "2.vnnlib"]),
    ],
)
def test_a_contradiction_is_named_without_training(tmp_path, plain, unsafe, guilty):
    regions = [((0, 0.5), (0, 1)), ((0.4, 1), (0, 1)), ((0.5, 1), (0.9, 2))]
    specs = [write_property(tmp_path / f"{i}.vnnlib", text, regions[i]) for i, text in enumerate(unsafe)]
    assert cli(*plain, *specs).exit_code == 1
    result = record(tmp_path / "out")
    assert (result["contradiction"]["properties"], result["trials"]) == (guilty, [])
    assert not list((tmp_path / "out").glob("*.onnx"))


def test_no_model_stands_if_its_record_cannot_be_written(tmp_path, plain, monkeypatch):
    def full_disk(path, content):
        if path.name == "result.json":
            raise preshrunk.InputError("cannot be written: No space left on device.", path)
        path.write_bytes(content)

    monkeypatch.setattr(shrink_module, "write_atomically", full_disk)
    spec = write_property(tmp_path / "p.vnnlib", "(>= Y_0 9)")
    assert cli(*plain, spec, "--hidden", 1, "--training-steps", 1).exit_code == 2
    assert not list((tmp_path / "out").glob("*.onnx"))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--neurons", 3, "--hidden", 3], "Give one of them"),
        (["--min-agreement", 0.9], "Give --decision"),
        (["--neurons", 10**9], "hidden neurons"),
    ],
)
def test_bad_options_leave_no_folder(tmp_path, plain, options, cause):
    printed = cli(*plain, write_property(tmp_path / "p.vnnlib", "(>= Y_0 9)"), *options)
    assert (printed.exit_code, cause in printed.stderr, (tmp_path / "out").exists()) == (2, True, False)


def test_with_no_domain_and_no_inputs_it_says_what_to_give(tmp_path, plain):
    printed = cli("shrink", *plain[3:], write_property(tmp_path / "p.vnnlib", "(>= Y_0 9)"))
    assert (printed.exit_code, "--domain" in printed.stderr, "--inputs" in printed.stderr) == (2, True, True)


def test_the_demo_gives_c_that_meets_requirements_which_its_original_violates(tmp_path):
    printed = cli("demo", "-o", tmp_path)
    assert (printed.exit_code, str(tmp_path / "model.c") in printed.stdout) == (0, True)
    assert "proved, repaired" in printed.stdout
    # A thin pipe's hoop stress, 40 bar · 100 mm / 4 mm, with the example's factor of 1.8 for its welds.
    stresses = run(tmp_path / "model.onnx", np.array([[40, 4, 20, 0], [40, 4, 20, 2], [41, 4, 20, 2]]))[:, 0]
    assert abs(stresses[0] - 180) < 15 and stresses[0] == stresses[1] <= stresses[2]
