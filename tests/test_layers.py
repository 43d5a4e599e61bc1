"""Imports point down, and a command loads only the libraries that it needs."""

import ast
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from command_files import DIFFERENCE, write_chain, write_property

import preshrunk
from preshrunk.cli.main import COMMANDS

LAYERS = [
    {"cli"},
    {"api"},
    {"studies"},
    {"report"},
    {"shrinking"},
    {"analysis"},
    {"abstraction"},
    {"training", "verifier", "checker"},
    {"data", "flowpipes"},
    {"problem"},
    {"formats"},
    {"model"},
]
DEPTH = {package: depth for depth, layer in enumerate(LAYERS) for package in layer}
ROOT = Path(preshrunk.__file__).parent


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def libraries_loaded(*arguments):
    script = "import sys, preshrunk.cli.main as m; m.main(standalone_mode=False); print(*sys.modules)"
    command = [sys.executable, "-c", script, *arguments]
    return set(subprocess.check_output(command, text=True).splitlines()[-1].split())


def test_imports_point_down():
    wrong = []
    for path in ROOT.glob("*/**/*.py"):
        package = path.relative_to(ROOT).parts[0]
        targets = {name.split(".")[1] for name in imported_names(path) if name.startswith("preshrunk.")}
        wrong += [(path, t) for t in targets - {package, "__version__"} if DEPTH.get(t, -1) <= DEPTH[package]]
    assert not wrong


def test_no_two_public_classes_share_a_name():
    classes = [
        node.name
        for path in ROOT.rglob("*.py")
        for node in ast.parse(path.read_text(encoding="utf-8")).body
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_")
    ]
    assert [name for name, count in Counter(classes).items() if count > 1] == []


@pytest.mark.parametrize("command", ["shrink", "distill", "study", "demo"])
def test_help_does_not_wait_for_jax(command):
    assert "jax" not in libraries_loaded(command, "--help")


TRUSTED = re.compile(
    r"(model|formats|problem|checker|flowpipes)(\..*)?|api(\.(check|notebook|options|paths|sources|specs))?"
    r"|cli(\.(check|main|options|start_up|terminal))?|training(\.recipe)?"  # the last only has options' names
)
OPTIONAL = re.compile(
    r"closed_loop|flow|plants|equations|formats.requirements|pair|formats\.c\.|integer|nnet|writer|unread|tail"
    r"|wording|exact|lemmas|operators\.(logic|normalising|indexing|recurrent|quantisation)"
)
MOST_TRUSTED_MODULES = 115


def test_check_loads_only_what_the_manual_says_to_trust(tmp_path):
    network = write_chain(tmp_path / "net.onnx", *DIFFERENCE)
    spec = write_property(tmp_path / "p.vnnlib", "(>= Y_0 1.5)")
    preshrunk.verify(network, spec, certificate=tmp_path / "p.cert")
    loaded = libraries_loaded("check", network, spec, tmp_path / "p.cert")
    assert "preshrunk.checker.rules" in loaded
    assert not loaded & {"highspy", "scipy.optimize", "jax"}
    ours = [name.partition(".")[2] for name in loaded if name.startswith("preshrunk.")]
    assert [name for name in ours if not TRUSTED.fullmatch(name) or OPTIONAL.search(name)] == []
    assert len(ours) <= MOST_TRUSTED_MODULES


def test_help_loads_no_numpy():
    loaded = libraries_loaded("--help")
    assert "click" in loaded
    assert "numpy" not in loaded


def test_verify_loads_only_what_it_needs(tmp_path):
    network = write_chain(tmp_path / "net.onnx", *DIFFERENCE)
    loaded = libraries_loaded("verify", network, write_property(tmp_path / "p.vnnlib", "(>= Y_0 0.5)"))
    assert "numba" in loaded
    assert not loaded & {"jax", "matplotlib", "onnx", "scipy.linalg", "scipy.sparse", "highspy", "rich"}


def test_abstract_loads_no_training_library(tmp_path):
    network = write_chain(tmp_path / "net.onnx", *DIFFERENCE)
    domain = write_property(tmp_path / "d.vnnlib", "(>= X_0 0)")
    options = ["--domain", domain, "--neurons", "1", "--distance-timeout", "0", "-o", tmp_path / "small.onnx"]
    loaded = libraries_loaded("abstract", network, *options)
    assert "preshrunk.report.tables" in loaded
    assert not loaded & {"jax", "matplotlib"}


def test_the_typed_exports_are_the_lazy_ones():
    typed = {name for name in imported_names(ROOT / "__init__.py") if name.startswith("preshrunk.")}
    assert typed == {f"preshrunk.{module}.{name}" for name, module in preshrunk._EXPORTS.items()}
    for name in preshrunk.__all__:
        assert getattr(preshrunk, name).__name__ == name


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_a_function_of_its_name(command):
    assert callable(getattr(preshrunk, command))
