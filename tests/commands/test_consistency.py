"""What all commands and results have in common."""

import inspect
import os
from collections import defaultdict

import click
import pytest
from command_files import cli, write_property

import preshrunk
from preshrunk.cli.main import COMMANDS, main


def test_an_option_is_described_alike_wherever_it_is():
    descriptions = defaultdict(set)
    for name in COMMANDS:
        for param in main.get_command(click.Context(main), name).params:
            if isinstance(param, click.Option):
                descriptions[param.opts[-1]].add((param.help or "").partition(". ")[0].removesuffix("."))
    differing = {option for option, texts in descriptions.items() if len(texts) > 1}
    # Each command has its own output and methods.
    assert differing == {"--output", "--method"}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_has_each_option_of_its_function(name):
    options = {param.name for param in main.get_command(click.Context(main), name).params}
    parameters = inspect.signature(getattr(preshrunk, name)).parameters.values()
    keywords = {each.name for each in parameters if each.kind is each.KEYWORD_ONLY}
    assert keywords - options <= {"progress", "announce", "on_row", "recipe"}


@pytest.mark.parametrize(
    "line",
    [
        "proove",
        "verify net.onnx",
        "verify net.onnx holds.vnnlib --timeout soon",
        "verify net.onnx holds.vnnlib --threads 0",
        "verify net.onnx holds.vnnlib --certificate net.onnx",
        "verify net.onnx holds.vnnlib --certificate same --result-file SAME",
        "bounds net.onnx",
        "abstract net.onnx --reduce 0.5 --inputs missing.npy -o small.onnx",
        "abstract net.onnx --reduce 0.5 --domain holds.vnnlib -o .",
        "batch holds.vnnlib -o net.onnx/results.csv",
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(line, net, holds, monkeypatch):
    monkeypatch.chdir(net.parent)
    before = {path: path.read_bytes() for path in net.parent.iterdir()}
    result = cli(*line.split())
    assert (result.exit_code, result.stdout, len(result.stderr.splitlines())) == (2, "", 1)
    assert result.stderr.startswith("error: ")
    assert {path: path.read_bytes() for path in net.parent.iterdir()} == before


def test_threads_also_limits_the_libraries(net, holds, monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    assert cli("estimate", net, "--seed", 1, "--threads=3", holds, "--samples", 10).exit_code == 0
    assert os.environ["OPENBLAS_NUM_THREADS"] == "3"


def test_a_result_prints_as_an_outline(net, violated):
    answer = preshrunk.verify(net, violated)
    heading, *lines = repr(answer).splitlines()
    assert heading.startswith("Answer: property violated (real arithmetic, ")
    assert "  verdict: sat" in lines
    assert str(list(answer.counterexample.inputs)) in str(answer)
    assert "None" not in str(answer)


def test_large_values_print_briefly(tmp_path):
    query = preshrunk.read_query(write_property(tmp_path / "p.vnnlib", "(>= Y_0 1)", [(0, 0.5)] * 784))
    assert "0.5, ... 784 in all]" in repr(query)
    assert len(repr(query)) < 600
