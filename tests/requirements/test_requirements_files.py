"""Requirements files: what they mean, how they are refused, and the commands that take them."""

import json
import re
from fractions import Fraction
from itertools import product

import numpy as np
import pytest
from command_files import SUM, cli, property_text, run_file, write_chain
from onnx_graphs import Graph

import preshrunk
from preshrunk.api.specs import specs_of

VESSEL = """version = 1
[inputs]
pressure = { range = [1, 50], unit = "bar" }
cycles = { range = [0, 9], integer = true }
[outputs]
stress = { unit = "MPa" }
echo = {}
[require]
plausible = "0 <= stress <= 60"
alarm = "if pressure >= 40 and cycles > 5.5 then stress >= 45.9"
load = "increasing(stress, pressure)"
"""


@pytest.fixture
def files(tmp_path):
    (tmp_path / "vessel.toml").write_text(VESSEL)
    return write_chain(tmp_path / "net.onnx", *SUM), tmp_path / "vessel.toml"


def random_number(random, depth):
    """As the file and as Python write it."""
    if not depth:
        return [str(random.choice(["a", "b", "y", "z", "1", "2"]))] * 2
    (a, x), (b, y) = (random_number(random, random.integers(depth)) for _ in range(2))
    if random.random() < 0.15:
        c, w = random_condition(random, 0)
        return f"(if {c} then {a} else {b})", f"({x} if {w} else {y})"
    form = random.choice(["({} + {})", "({} - 2 * {})", "abs({} - {})", "min({}, {})", "max({}, {} / 2)"])
    return form.format(a, b), form.format(x, y)


def random_condition(random, depth):
    if not depth:
        (a, x), (b, y) = (random_number(random, random.integers(2)) for _ in range(2))
        sign = random.choice(["<", "<=", ">", ">=", "==", "!="])
        return f"{a} {sign} {b}", f"{x} {sign} {y}"
    (a, x), (b, y) = (random_condition(random, random.integers(depth)) for _ in range(2))
    forms = [("({} and {})",) * 2, ("({} or not {})",) * 2, ("(if {} then {})", "(not {} or {})")]
    ours, theirs = forms[random.integers(3)]
    return ours.format(a, b), theirs.format(x, y)


@pytest.mark.parametrize("seed", range(40))
def test_a_condition_means_what_python_makes_of_it(seed):
    text, python = random_condition(np.random.default_rng(seed), 3)
    inputs = {"a": {"range": [-1, 2], "integer": True}, "b": {"values": [0, 0.5, 2]}}
    spec = preshrunk.requirements(inputs=inputs, outputs=["y", "z"], require={"it": text})
    ((_, query, *_),) = specs_of([spec], preshrunk.Network.dense(*SUM))
    for point in product(range(-1, 3), (0, 0.5, 2), (-1, 0.5, 1, 2), (0, 2)):
        a, b, y, z = map(Fraction, point)
        is_unsafe = any(c.box.contains((a, b)) and c.unsafe.holds((a, b), (y, z)) for c in query.cases)
        assert is_unsafe != eval(python, {"a": a, "b": b, "y": y, "z": z}), (text, point)


@pytest.mark.parametrize("arithmetic", [None, "float32"])
@pytest.mark.parametrize("seed", range(6))
def test_discrete_inputs_are_decided_as_by_enumeration(tmp_path, seed, arithmetic):
    random = np.random.default_rng(seed)
    net = write_chain(
        tmp_path / "net.onnx",
        [random.normal(size=(6, 2)), random.normal(size=(1, 6))],
        [random.normal(size=6), [0]],
    )
    inputs = {"n": {"range": [-4, 4], "integer": True}, "v": {"values": [-2, 0.1, 0.7, 3]}}
    seen = np.sort([run_file(net, point)[0] for point in product(range(-4, 5), inputs["v"]["values"])])
    gap = np.diff(seen).argmax()
    for reach, verdict in ((-0.01, "unsat"), (0.01, "sat")):
        text = f"y < {seen[gap] - reach} or y > {seen[gap + 1] - 0.01}"
        spec = preshrunk.requirements(inputs=inputs, outputs=["y"], require={"gap": text})
        answer = preshrunk.verify(net, spec, certificate=tmp_path / "gap.cert", arithmetic=arithmetic)
        assert answer.verdict == verdict
        assert preshrunk.check(net, spec, tmp_path / "gap.cert")
        if verdict == "unsat":  # the proof must not pass for the real numbers between
            reals = {"n": {"range": [-4, 4]}, "v": {"range": [-2, 3]}}
            wider = preshrunk.requirements(inputs=reals, outputs=["y"], require={"gap": text})
            assert not preshrunk.check(net, wider, tmp_path / "gap.cert")
    assert answer.counterexample.inputs[0] % 1 == 0
    assert np.float32(answer.counterexample.inputs[1]) in np.float32(inputs["v"]["values"])


def test_int_in_vnnlib(tmp_path):
    net, text = write_chain(tmp_path / "net.onnx", *SUM), property_text("(< 2.2 Y_0 2.8)", ((0, 5), (0, 5)))
    for declared, verdict in ((text, "sat"), (re.sub(r"(X_.) Real", r"\1 Int", text), "unsat")):
        (path := tmp_path / "p.vnnlib").write_text(declared)
        preshrunk.save_query(preshrunk.read_query(path), tmp_path / "again.vnnlib")
        assert preshrunk.verify(net, tmp_path / "again.vnnlib").verdict == verdict


def test_verify_lists_each_requirement_and_check_finds_it(files, tmp_path):
    net, spec = files
    assert cli("verify", net, spec, "--certificate", tmp_path / "proofs", "--expect", "unsat").exit_code == 0
    (tmp_path / "proofs/alarm.cert").rename(tmp_path / "renamed.cert")
    assert "requirement alarm holds" in cli("check", net, spec, tmp_path / "renamed.cert").stdout
    spec.write_text(VESSEL.replace("45.9", "46.1"))
    assert cli("check", net, spec, tmp_path / "renamed.cert").exit_code == 1
    lines = cli("verify", net, spec).stdout.splitlines()
    assert lines[:2] == ["sat", "plausible: unsat: 0 <= stress <= 60"]
    assert re.fullmatch(r"  at pressure = 40(\.0\d+)? bar, cycles = 6", lines[3])
    record = json.loads(cli("verify", net, spec, "--json").stdout)
    assert [each["verdict"] for each in record["requirements"]] == ["unsat", "sat", "unsat"]
    assert record["counterexample"]["runs"][0]["inputs"]["cycles"] == 6


def test_a_folder_stands_only_if_every_requirement_has_a_certificate_that_does(files, tmp_path):
    net, spec, folder = *files, tmp_path / "proofs"
    preshrunk.verify(net, spec, certificate=folder)
    result = cli("check", net, spec, folder, "--expect", "unsat")
    assert (result.exit_code, result.stdout.splitlines()[0]) == (
        0,
        "accepted: unsat, 3 of 3 requirements hold",
    )
    record = json.loads(cli("check", net, spec, folder, "--json").stdout)
    assert {name: each["stands"] for name, each in record["requirements"].items()} == dict.fromkeys(
        ["plausible", "alarm", "load"], True
    )

    spec.write_text(VESSEL.replace("45.9", "46.1"))
    assert preshrunk.check(net, spec, folder).flaw == "alarm.cert does not stand"
    (folder / "alarm.cert").write_bytes((folder / "plausible.cert").read_bytes())
    assert preshrunk.check(net, spec, folder).flaw == "alarm.cert does not stand"
    (folder / "alarm.cert").unlink()
    missing = preshrunk.check(net, spec, folder)
    assert (missing.claim, missing.flaw) == ("unknown", "alarm.cert is missing")
    assert cli("check", net, spec, folder).exit_code == 1

    preshrunk.verify(net, spec, certificate=folder)
    result = cli("check", net, spec, folder, "--expect", "unsat")
    assert (result.exit_code, result.stdout.splitlines()[0]) == (1, "accepted: sat, 2 of 3 requirements hold")


def test_a_folder_needs_requirements(files, tmp_path):
    net, spec = files
    spec.write_text(VESSEL.partition("[require]")[0])
    (tmp_path / "p.vnnlib").write_text(property_text("(< 2.2 Y_0 2.8)", ((0, 5), (0, 5))))
    for other in (spec, tmp_path / "p.vnnlib"):
        with pytest.raises(preshrunk.InputError, match="a folder is checked against requirements"):
            preshrunk.check(net, other, tmp_path)


def test_translated_requirements_get_the_same_verdicts(files, tmp_path):
    net, spec = files
    spec.write_text(
        VESSEL + 'blind = "ignores(stress, cycles)"\nodd = "stress - pressure != 4.5"\n'.replace("!=", "<=")
    )
    assert cli("translate", net, spec, "-o", tmp_path / "out").exit_code == 0
    for name, answer in preshrunk.verify(net, spec).requirements.items():
        assert preshrunk.verify(net, tmp_path / f"out/{name}.vnnlib").verdict == answer.verdict


def test_names_of_tensors_decide_the_order(tmp_path):
    g = Graph(speed=[1, 1], past=[1, 2])
    net = g.save(tmp_path, g.Gemm(g.Concat("speed", "past", axis=1), [[1.0], [10.0], [0.0]]))
    inputs = {"past": {"range": [0, 1], "size": 2}, "speed": {"range": [5, 6]}}
    require = {"low": "y <= 16.01", "blind": "ignores(y, past[1])", "all": "increasing(y, past)"}
    assert (
        preshrunk.verify(net, preshrunk.requirements(inputs=inputs, outputs=["y"], require=require)).verdict
        == "unsat"
    )
    misplaced = {"other": {"range": [0, 1], "size": 2}, "speed": {"range": [5, 6]}}
    with pytest.raises(preshrunk.InputError, match="another's place"):
        preshrunk.verify(
            net, preshrunk.requirements(inputs=misplaced, outputs=["y"], require={"low": "y <= 1"})
        )


def test_a_tie_goes_to_the_first_output(tmp_path):
    net = write_chain(tmp_path / "net.onnx", [[[1], [1]]], [[0, 0]])
    spec = preshrunk.requirements(
        inputs={"x": {"range": [0, 1]}},
        outputs=["go", "stop"],
        decision="argmax",
        require={"a": "decision == go", "b": "decision != go"},
    )
    assert [each.verdict for each in preshrunk.verify(net, spec).requirements.values()] == ["unsat", "sat"]


def test_a_template_names_the_columns_and_its_samples_are_read_by_them(files, tmp_path):
    net, table, spec = files[0], tmp_path / "rows.csv", tmp_path / "new.toml"
    table.write_text('Inlet pressure (bar),"wall-count"\n1.234,3\n49.87,7\n20.5,4\n')
    assert cli("template", net, "--inputs", table, "-o", spec).exit_code == 0
    assert 'Inlet_pressure = { range = [1.2, 49.9], unit = "bar" }' in spec.read_text()
    assert "wall_count = { range = [3, 7], integer = true }" in spec.read_text()
    assert cli("template", net, "-o", spec).exit_code == 2
    spec.write_text(re.sub(r"# (monotone)", r"\1", spec.read_text()))
    assert preshrunk.verify(net, spec).verdict == "unsat"
    table.write_text("note,wall-count,Inlet pressure (bar)\nfine,3,1.5\nfine,5,2.5\n")
    (samples,) = preshrunk.inspect(net, spec, table).samples
    assert samples.first == (1.5, 3)


def test_requirements_serve_as_a_domain_and_for_an_estimate(files):
    net, spec = files
    assert preshrunk.bounds(net, domain=spec, timeout=5).outputs[0].upper.proved == pytest.approx(
        59, abs=0.01
    )
    spec.write_text(VESSEL.partition("plausible")[0] + 'few = "stress - pressure < 7.5"')
    share = preshrunk.estimate(net, spec, samples=4000)
    assert share.low < 0.2 < share.high and share.example.inputs[1] in (8, 9)


@pytest.mark.parametrize(
    "encode", [lambda text: text.encode("utf-8-sig"), lambda text: text.replace("\n", "\r\n").encode()]
)
def test_a_file_reads_the_same_however_it_was_saved(files, encode):
    net, spec = files
    spec.write_bytes(encode(VESSEL.replace("<=", "≤")))
    assert preshrunk.verify(net, spec).verdict == "unsat"


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (
            "0 <= stress",
            "0 <= stres",
            "require.plausible, column 6: unknown name 'stres'. Did you mean 'stress'?",
        ),
        ("integer = true", "integr = true", "inputs.cycles: unknown key 'integr'. Did you mean 'integer'?"),
        ("[require]", "[requires]", "Did you mean 'require'?"),
        ("[1, 50]", "[50, 1]", "inputs.pressure.range must be two numbers, the lower first"),
        ("[1, 50]", "[1, inf]", "inputs.pressure.range"),
        ("[1, 50]", "[1, 1e999999999]", "inputs.pressure.range"),
        ("[0, 9]", "[0.2, 0.8]", "no whole number"),
        ("echo = {}", "", "[outputs] has 1 values, but the network has 2"),
        ("echo = {}", "cycles = {}", "an input has that name too"),
        ("version = 1", "version = 2", "version 2 is unknown"),
        (
            "(stress, pressure)",
            "(pressure, stress)",
            "require.load, column 1: increasing takes an output and then",
        ),
        ('"increasing', '"not increasing', "a claim about two runs can follow"),
        ("increasing(stress, pressure)", "lipschitz(stress, pressure) >= 1", "bounded from above"),
        ("increasing(stress, pressure)", "ignores(decision, cycles)", "there is no decision"),
        ('"0 <= stress <= 60"', '"stress"', "require.plausible, column 1"),
        ('"0 <= stress <= 60"', "“0 <= stress”", "line 9"),
        ("load =", '"../load" =', "also that of a certificate"),
        ("load =", 'decision = "argmax"\nload =', "above the first table"),
        ("0 <= stress", "0 <= " + "abs(stress - 1) + " * 12 + "stress", "limit of 256 cases"),
    ],
)
def test_an_error_names_the_key_and_the_cause(files, old, new, cause):
    net, spec = files
    spec.write_text(VESSEL.replace(old, new))
    result = cli("verify", net, spec)
    assert result.exit_code == 2 and cause in result.stderr and "vessel.toml" in result.stderr


def test_a_study_takes_requirements_as_its_property_and_its_domain(files, tmp_path):
    files[1].write_text(VESSEL.partition("load")[0])
    settings = 'network = "net.onnx"\nproperties = "vessel.toml"\ndomain = "vessel.toml"\nmethod = "exact"\n'
    (tmp_path / "study.toml").write_text(settings)
    result = preshrunk.study(tmp_path / "study.toml", tmp_path / "out", threads=1)
    assert [row["verdict"] for row in result.rows] == ["unsat", "unsat"]
