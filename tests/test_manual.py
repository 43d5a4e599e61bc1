"""The manual and the help say what the program does."""

import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import click
import numpy as np
import pytest
from command_files import cli, write_chain, write_property, write_standard

import preshrunk
from preshrunk.cli.main import COMMANDS, main
from preshrunk.formats.study_file import Sweep

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
RUN_ELSEWHERE = re.compile(r"^demo|pipe\.|scheduler|ACASXU|SET/")
"""CI runs the demo, which is the pipe, on each installation.

The others need a cluster, or benchmark files.
"""
OPEN_ENDED = {"bounds", "compare", "estimate", "radius"}
"""These improve their answer until the time is up, and succeed however little of it they get."""
TRAINING = {"shrink", "repair", "distill"}
STEPS = 100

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


def write_stand_in(path):
    """A small file of the kind that the name suggests."""
    random = np.random.default_rng(0)
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".onnx":
        weights = [random.normal(size=shape) / shape[1] ** 0.5 for shape in ((220, 2), (2, 220))]
        write_chain(path, weights, [random.normal(size=220), [0, 0]])
    elif path.suffix == ".npz":
        np.savez(path, x=random.random((40, 2)), y=random.integers(2, size=40))
    elif path.suffix == ".csv":
        path.write_text("net.onnx,property.vnnlib,60\n" if "instances" in path.name else "0.5,0.5\n")
    elif path.stem in ("query", "close"):
        text = write_standard(path, "(> P[0,0] (+ Q[0,0] 1000.0))", second="").read_text()
        path.write_text(
            text if path.stem == "query" else text.replace("k f", "k big").replace("k g", "k small")
        )
    else:
        write_property(path, "(>= X_0 0)" if "domain" in path.name else "(>= Y_0 1000)")


@pytest.fixture
def folder(page, tmp_path, monkeypatch):
    """The shipped examples, the page's own study, and stand-ins for the other files that it names."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    shutil.copytree(ROOT / "examples/lane_keeping", ".", dirs_exist_ok=True)
    code = "\n".join(text for _, text in blocks(page)).replace("*", "1")
    names = re.findall(r"(?<![\w/.])((?:out/)?[a-z]\w*\.(?:onnx|vnnlib|npz|csv))\b", code)
    for name in {"net.onnx", "property.vnnlib", *names}:
        if not (Path(name).exists() or f"-o {name}" in code):
            write_stand_in(Path(name))
    for language, text in blocks(page):
        if language == "toml" and "network =" in text:
            Path("study.toml").write_text(text)
        elif language == "toml" and "[outputs]" in text:
            Path("vessel.toml").write_text(text)


@pytest.fixture
def hurried(monkeypatch):
    """Training takes a few steps, and a sweep has one cell for each method."""
    every_point = Sweep.points.fget

    def few_points(sweep):
        first = {point.get("method"): point for point in reversed(every_point(sweep))}
        return [point | {"training_steps": STEPS, "epochs": 2} for point in first.values()]

    def distill(*arguments, recipe=None, real=preshrunk.distill, **options):
        return real(*arguments, recipe=replace(recipe or preshrunk.Recipe(), training_steps=STEPS), **options)

    def shrink(*arguments, real=preshrunk.shrink, **options):
        return real(*arguments, **options | {"training_steps": STEPS, "distance_timeout": 0})

    def study(*arguments, real=preshrunk.study, **options):
        result = real(*arguments, **options | {"threads": 1})
        assert not result.failed, [row["reason"] for row in result.rows]
        return result

    monkeypatch.setattr(Sweep, "points", property(few_points))
    for function in (distill, shrink, study):
        monkeypatch.setitem(vars(preshrunk), function.__name__, function)


def run_line(arguments):
    limit = ["--timeout", 0.5] if arguments[0] in OPEN_ENDED else []
    if is_hurried := arguments[0] in TRAINING and "--training-steps" not in arguments:
        limit = ["--training-steps", STEPS * (10 if "--plant" in arguments else 1)]
    result = cli(*(word.replace("*", "1") for word in arguments), *limit)
    assert result.exit_code == 0 or (is_hurried and "NO REPLACEMENT" in result.output), (
        arguments,
        result.output,
    )


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page.name != "examples.md"], ids=lambda page: page.name
)
def test_examples_parse_and_run(page, folder, hurried):
    names = {"preshrunk": preshrunk, "inputs": [[0.5, 0.5]], "counterexamples": [[0.5, 0.5]]}
    for language, text in blocks(page):
        if language == "python":
            code = compile(text, page.name, "exec")
            if not RUN_ELSEWHERE.search(text):
                exec(code, names)
        elif language == "lisp":
            Path("shown.vnnlib").write_text(text)
            preshrunk.read_query("shown.vnnlib")
        elif language in ("sh", "console"):
            for arguments in command_lines(text):
                parse(arguments)
                if not RUN_ELSEWHERE.search(" ".join(arguments)):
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
