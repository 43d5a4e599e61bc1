"""The worked examples run as their page gives them."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from command_files import cli

ROOT = Path(__file__).parents[1]
SCRIPTS = re.findall(r"^```sh\ncd (.*?)\n(.*?)^```", (ROOT / "docs/examples.md").read_text(), re.M | re.S)


@pytest.mark.parametrize(("folder", "script"), SCRIPTS, ids=[folder for folder, _ in SCRIPTS])
def test_an_example_succeeds(folder, script, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / folder, tmp_path / "example"))
    for program, *arguments in map(shlex.split, script.splitlines()):
        if program == "preshrunk":
            result = cli(*arguments)
            assert result.exit_code == 0, result.output
        elif program == "cc" and not shutil.which(program):
            pytest.skip("needs a C compiler")
        else:
            subprocess.run([sys.executable if program == "python" else program, *arguments], check=True)
