"""The manual and the help say what the program does."""

import re
import shlex
import shutil
from pathlib import Path

import click
import numpy as np
import pytest
from command_files import cli, write_chain, write_property, write_standard

import preshrunk
from preshrunk.cli.main import COMMANDS, main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TRAINING = ("shrink", "demo", "distill", "study")
"""Too slow to run here, at the manual's sizes."""

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.M | re.S)


def command_lines(text):
    lines = re.findall(r"^[ $]*(?:\S*/)?preshrunk (.*)", text.replace("\\\n", " "), re.M)
    return [shlex.split(line, comments=True) for line in lines]


def command_named(name):
    return main.get_command(click.Context(main), name)


def options_of(command):
    return {name for param in command.params for name in param.opts} | {"--help"}


def parse(arguments):
    """Raises for an option that is unknown, missing or badly given."""
    if arguments[0].startswith("-"):
        assert arguments[0] in options_of(main)
    else:
        command_named(arguments[0]).make_context(arguments[0], arguments[1:])


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Small files under the names that the manual uses."""
    random = np.random.default_rng(0)
    for name in ("net", "network", "a", "b", "original", "out/model"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        weights = [random.normal(size=shape) for shape in ((20, 2), (2, 20))]
        write_chain(tmp_path / f"{name}.onnx", weights, [random.normal(size=20), [0, 0]])
    for name in ("property", "prop_1", "a", "b"):
        write_property(tmp_path / f"{name}.vnnlib", "(>= Y_0 1000)")
    write_property(tmp_path / "domain.vnnlib", "(>= X_0 0)")
    write_standard(tmp_path / "query.vnnlib", "(> P[0,0] Q[0,0])", second="")
    two_networks = (tmp_path / "query.vnnlib").read_text()
    (tmp_path / "close.vnnlib").write_text(two_networks.replace("k f", "k big").replace("k g", "k small"))
    (tmp_path / "instances.csv").write_text("net.onnx,property.vnnlib,60\n")
    for name in ("images", "fit"):
        np.savez(tmp_path / name, x=random.random((12, 2)))
    shutil.copytree(ROOT / "examples/lane_keeping", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def run_line(arguments):
    outputs = {"-o", "--picture", "--certificate"}
    words = [word for before, word in zip(["", *arguments], arguments, strict=False) if before not in outputs]
    files = re.findall(r"[^ =]+\.[a-z]\w+", " ".join(words))
    if arguments[0] in TRAINING or not all(Path(name).exists() for name in files):
        return
    hurry = ["--timeout", 0.5] if "--timeout" in options_of(command_named(arguments[0]) or main) else []
    result = cli(*arguments, *hurry)
    assert result.exit_code == 0, (arguments, result.output)


@each_page
def test_examples_parse_and_run(page, folder):
    names = {"preshrunk": preshrunk, "inputs": [[0.5, 0.5]], "counterexamples": [[0.5, 0.5]]}
    for language, text in blocks(page):
        if language == "python":
            code = compile(text, page.name, "exec")
            if not set(code.co_names) & set(TRAINING):
                exec(code, names)
        elif language in ("sh", "console"):
            for arguments in command_lines(text):
                parse(arguments)
                run_line(arguments)


@each_page
def test_commands_named_in_the_text_have_those_options(page):
    for name, rest in re.findall(rf"`(?:preshrunk )?({'|'.join(COMMANDS)}) ([^`]*)`", prose(page)):
        assert set(re.findall(r"--[a-z-]+", rest)) <= options_of(command_named(name)), name


@each_page
def test_relative_links_lead_somewhere(page):
    broken = []
    for file, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{file}#{anchor}")
    assert not broken


def test_the_api_page_has_every_public_name():
    first_cells = re.findall(r"^\|([^|]*)", (ROOT / "docs/api.md").read_text(encoding="utf-8"), re.M)
    assert sorted(re.findall(r"`(\w+)`", " ".join(first_cells))) == preshrunk.__all__


@pytest.mark.parametrize("name", COMMANDS)
def test_the_help_has_an_example(name):
    (example, *_) = command_lines(cli(name, "--help").stdout.partition("Example")[2])
    assert example[0] == name
    parse(example)
