"""Time, memory, the kernel cache and the installer fail safely."""

import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from command_files import DIFFERENCE, cli, write_chain, write_property

from preshrunk.formats import kernel_cache
from preshrunk.model.deadline import Deadline


def test_work_that_outlasts_its_deadline_is_stopped():
    started, stopped = threading.Event(), threading.Event()

    def endless():
        try:
            started.set()
            while True:
                sum(range(100))
        finally:
            stopped.set()

    assert Deadline(0.2).run(endless) is None
    assert stopped.wait(60) or not started.is_set()
    assert Deadline(600).run(lambda: 7) == 7
    with pytest.raises(ZeroDivisionError):
        Deadline(600).run(lambda: 1 / 0)


def test_lack_of_memory_is_a_plain_error(tmp_path, monkeypatch):
    monkeypatch.setattr("preshrunk.verifier.solving.Search", lambda *_: np.empty(2**60, np.uint8))
    net, spec = (
        write_chain(tmp_path / "n.onnx", *DIFFERENCE),
        write_property(tmp_path / "p.vnnlib", "(>= Y_0 2)"),
    )
    result = cli("verify", net, spec)
    assert result.exit_code == 2
    assert "memory" in result.output
    assert "MemoryError" not in result.output


class Kernels:
    """A package whose one kernel inlines a function from another file."""

    def __init__(self, folder):
        self.folder = folder
        (folder / "outer.py").write_text(
            "from inner import constant\n"
            "from preshrunk.formats.kernel_cache import cached_kernel\n"
            "def plain(x): return x + constant()\n"
            f"kernel = cached_kernel(plain, {str(folder)!r})\n"
        )
        self.edit(1)

    def edit(self, number):
        (self.folder / "inner.py").write_text(f"import numba\nconstant = numba.njit(lambda: {number})\n")

    def run(self, **environment):
        """The kernel's result, and whether it came from the cache."""
        script = "from outer import kernel; print(kernel(10), len(kernel.stats.cache_hits))"
        inherited = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
        output = subprocess.check_output(
            [sys.executable, "-Bc", script], cwd=self.folder, env=inherited | environment
        )
        return tuple(map(int, output.split()))


def test_the_cache_is_never_stale_and_survives_damage(tmp_path):
    kernels = Kernels(tmp_path)
    assert [kernels.run(), kernels.run()] == [(11, 0), (11, 1)]
    kernels.edit(2)
    assert kernels.run() == (12, 0)
    (entry,) = (tmp_path / "__pycache__").iterdir()
    for damaged in (b"", entry.read_bytes()[:-100]):
        entry.write_bytes(damaged)
        assert kernels.run() == (12, 0)
    assert kernels.run() == (12, 1)


def test_kernels_run_where_nothing_can_be_written(tmp_path):
    (blocked := tmp_path / "__pycache__").touch()
    assert Kernels(tmp_path).run(HOME=str(blocked), XDG_CACHE_HOME=str(blocked)) == (11, 0)


def test_every_file_whose_constants_are_compiled_in_exists():
    assert all((Path(kernel_cache.__file__).parents[1] / name).is_file() for name in kernel_cache._CONSTANTS)


def test_the_installer_leaves_nothing_behind_without_a_python_that_is_new_enough(tmp_path):
    shutil.copytree(Path(__file__).parents[2] / "vnncomp", tmp_path / "vnncomp")
    (tools := tmp_path / "bin").mkdir()
    (tools / "dirname").symlink_to(shutil.which("dirname"))
    (tools / "python3").symlink_to(shutil.which("false"))
    command = [shutil.which("bash"), tmp_path / "vnncomp/install_tool.sh", "v1"]
    result = subprocess.run(command, env={"PATH": str(tools)}, capture_output=True, text=True, check=False)
    assert "3.11 or later" in result.stderr
    assert not (tmp_path / ".venv").exists()
