"""The program as scripts and shells meet it."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import click
import pytest
from command_files import SUM, cli, run_file, write_chain, write_standard

import preshrunk
from preshrunk.cli import options
from preshrunk.cli.terminal import printable, show

PRESHRUNK = [sys.executable, "-m", "preshrunk"]


def run_instance(network, spec, result):
    script = Path(__file__).parents[2] / "vnncomp/run_instance.sh"
    environment = os.environ | {"PRESHRUNK_PYTHON": sys.executable}
    status = subprocess.run([script, "v1", "test", network, spec, result, "60"], env=environment).returncode
    return status, result.read_text()


def test_name_and_version():
    assert cli("--name").stdout == "preshrunk\n"
    assert cli("--version").stdout == f"{preshrunk.__version__}\n"


def test_supports():
    assert cli("supports", "--onnx-element-types").stdout == "real\nfloat32\n"
    assert cli("supports", "--multiple-inputs-output-theories").stdout == "SIO\nMIO\n"
    assert {"Gemm", "Relu"} <= set(preshrunk.supports("onnx-operators"))
    assert cli("supports", "--vnnlib-versions", "--onnx-operators").exit_code == 2


def test_ctrl_c_stops_without_a_traceback(net, tmp_path):
    spec = tmp_path / "slow.vnnlib"
    os.mkfifo(spec)
    # A test run in the background ignores the signal, and its children would too.
    script = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); import preshrunk.__main__"
    )
    child = subprocess.Popen([sys.executable, "-c", script, "verify", net, spec], stderr=subprocess.PIPE)
    with spec.open("w"):  # returns once the child is reading
        child.send_signal(signal.SIGINT)
        assert child.communicate()[1] == b""
    assert child.returncode == -signal.SIGINT


def test_a_closed_pipe_is_quiet():
    reading, writing = os.pipe()
    os.close(reading)
    result = subprocess.run([*PRESHRUNK, "--help"], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (result.returncode, result.stderr) == (1, b"")


def test_a_name_that_the_code_page_lacks_is_escaped(net):
    command = [*PRESHRUNK, "inspect", net.rename(net.with_name("né名.onnx"))]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert "né\\u540d.onnx: a network" in printed.decode("cp1252")


def test_a_misspelt_command_gets_the_nearest():
    assert "Did you mean 'verify'?" in cli("verfy").stderr


def test_the_competition_witness_replays(net, violated, tmp_path):
    status, text = run_instance(net, violated, tmp_path / "result")
    assert status == 0
    assert re.fullmatch(r"sat\n\(\(X_0 \S+\)\n \(X_1 \S+\)\n \(Y_0 \S+\)\n \(Y_1 \S+\)\)\n", text)
    values = [float(value) for value in re.findall(r" ([-\d.]+)\)", text)]
    assert values[2:] == run_file(net, values[:2])
    assert values[2] >= 0.75


def test_the_competition_passes_several_networks_as_a_list(net, tmp_path):
    networks = str([("f", str(net)), ("g", str(write_chain(tmp_path / "sum.onnx", *SUM)))])
    spec = write_standard(tmp_path / "p.vnnlib", "(> P[0,0] (+ Q[0,0] 0.01))", second="")
    assert cli("verify", networks, spec, "--result-file", tmp_path / "result").exit_code == 0
    assert (tmp_path / "result").read_text() == "unsat\n"


def test_a_failure_replaces_an_earlier_result(net, tmp_path):
    (tmp_path / "result").write_text("unsat\n")
    assert run_instance(net, tmp_path / "missing.vnnlib", tmp_path / "result") == (2, "error\n")


def test_a_terminal_gets_whole_words_and_a_pipe_whole_lines(capsys, monkeypatch):
    lines = ["a well-made sentence", "row  of a table, left whole"]
    monkeypatch.setenv("COLUMNS", "10")
    show(False, {}, lines)
    assert capsys.readouterr().out.splitlines() == lines
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    show(False, {}, lines)
    assert capsys.readouterr().out.splitlines() == ["a", "well-made", "sentence", lines[1]]


def test_json_has_no_nan(capsys):
    show(True, {"point": {"outputs": (1.5, float("nan"), float("-inf"))}}, [])
    assert json.loads(capsys.readouterr().out)["point"] == {"outputs": [1.5, None, None]}


def test_names_cannot_steer_the_terminal():
    assert printable("é\x1b[2J\r\u202e") == r"é\x1b[2J\r\u202e"


@pytest.mark.parametrize(
    "option", ["--hidden=5,,5", "--hidden=0", "--hidden=x", "--min-agreement=97", "--min-agreement=nan"]
)
def test_sizes_are_validated(option):
    command = click.command()(
        options.option("hidden")(options.option("min_agreement")(lambda **values: values))
    )
    assert command(["--hidden=3, 2x4"], standalone_mode=False)["hidden"] == (3, 4, 4)
    with pytest.raises((click.BadParameter, preshrunk.InputError)):
        command([option], standalone_mode=False)
