"""Long runs that are killed, doubled, or cannot write. Nothing finished is lost, and no part looks whole."""

import errno
import hashlib
import json
import os
import random
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from command_files import cli, write_property
from study_files import SQUARE, read_table, write_study

from preshrunk.formats.files import write_atomically
from preshrunk.model.errors import InputError

STOP_IN_A_WRITE = """
import os, sys
from preshrunk.cli.main import run

writes = int(sys.argv.pop(1))

def count(event, arguments):
    global writes
    is_write = event == "os.rename" or (event == "open" and arguments[1] == "a")
    if is_write and str(arguments[0]).startswith("out") and not (writes := writes - 1):
        print("stopped", flush=True)
        input()

sys.addaudithook(count)
run()
"""

RUNS = {
    "batch": "batch instances.csv -o out/results.csv",
    "study": "study study.toml -o out --threads 1",
    "shrink": "shrink net.onnx holds.vnnlib --domain domain.vnnlib --hidden 2 --training-steps 1 "
    "--max-error 100 -o out",
}
WRITES = {"batch": range(5, 14), "study": range(3, 8), "shrink": range(1, 5)}
"""By then `batch` and `study` have finished some of their work, and none has finished all."""
OUT = Path("out")

each_run = pytest.mark.parametrize("command", RUNS)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_study(tmp_path, 'method = "refit"\nneurons = [3, 4, 5]')
    write_property(tmp_path / "domain.vnnlib", "(>= X_0 -1)", SQUARE)
    Path("instances.csv").write_text("net.onnx,holds.vnnlib,60\n" * 6)
    # Drawing takes most of these runs' time.
    monkeypatch.setattr("preshrunk.api.study._draw", lambda *_: (OUT / "figures/none.png",))
    monkeypatch.setattr("preshrunk.report.page.report_page", lambda *_: "<html></html>")


def visible_files():
    return {path: path.read_bytes() for path in OUT.rglob("[!.]*") if path.is_file()}


def assert_only_whole_files():
    for path, content in visible_files().items():
        if path.suffix == ".json":
            json.loads(content)
        elif path.suffix == ".onnx":
            onnx.checker.check_model(content)
    for model in OUT.rglob("model.onnx"):
        record = json.loads(model.with_name("result.json").read_text())
        assert record["small"]["sha256"] == hashlib.sha256(model.read_bytes()).hexdigest()
        (certificate,) = model.parent.glob("certificates/*")
        assert cli("check", model, "holds.vnnlib", certificate).exit_code == 0


def assert_a_new_run_finishes(command):
    kept = [content for path, content in visible_files().items() if path.name != "index.json"]
    assert cli(*RUNS[command].split()).exit_code == 0
    assert_only_whole_files()
    if command == "batch":
        assert [row["verdict"] for row in read_table(OUT)] == ["unsat"] * 6
        kept = [content for content in kept if content.startswith(b"onnx,")]
    elif command == "study":
        assert [row["status"] for row in read_table(OUT)] == ["done"] * 8
    else:
        assert (OUT / "model.onnx").exists()
    assert all(any(now.startswith(before) for now in visible_files().values()) for before in kept)


def assert_refused(command, cause):
    result = cli(*RUNS[command].split())
    assert result.exit_code == 2
    assert result.stderr.splitlines()[-1].startswith("error: out")
    assert cause in result.stderr


@each_run
def test_a_second_run_is_refused_and_a_killed_one_loses_nothing(command):
    writes = random.Random(command).choice(WRITES[command])
    arguments = [sys.executable, "-c", STOP_IN_A_WRITE, str(writes), *RUNS[command].split()]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as first:
        try:
            assert first.stdout.readline() == "stopped\n"
            before = visible_files()
            assert_refused(command, "another run")
            assert visible_files() == before
        finally:
            first.kill()
    assert_only_whole_files()
    assert_a_new_run_finishes(command)


@pytest.mark.parametrize(("command", "writes"), [("batch", 1), ("study", 2), ("study", 5), ("shrink", 3)])
def test_a_full_disk_loses_nothing(command, writes, monkeypatch):
    room = iter(range(writes))

    def fsync(descriptor):
        if next(room, None) is None:
            os.ftruncate(descriptor, os.fstat(descriptor).st_size // 2)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        assert_refused(command, "No space left")
    assert not list(OUT.rglob("*.partial"))
    assert_only_whole_files()
    if command != "shrink":  # whose next run starts afresh
        assert_a_new_run_finishes(command)


@pytest.mark.parametrize(
    "line",
    [
        *RUNS.values(),
        "demo -o out",
        "distill net.onnx -o out/small.onnx --domain domain.vnnlib --neurons 3",
        "abstract net.onnx -o out/small.onnx --domain domain.vnnlib --neurons 3",
        "verify net.onnx holds.vnnlib --certificate out/proof.cert",
    ],
)
def test_a_read_only_folder_is_refused_before_the_work(line, monkeypatch):
    OUT.mkdir()
    monkeypatch.setattr(os, "access", lambda path, mode: Path(path).name != "out")  # root may write anywhere
    result = cli(*line.split())
    assert result.exit_code == 2
    assert result.stderr == "error: out: cannot be used as the output folder: it is read-only.\n"
    assert not list(OUT.iterdir())


def test_writing_to_a_link_keeps_it():
    Path("link").symlink_to("target")
    write_atomically("link", b"content")
    assert Path("link").is_symlink()
    assert Path("target").read_bytes() == b"content"


def test_no_file_replaces_a_folder_or_a_device():
    os.mkfifo("pipe")
    for name in (".", "pipe"):
        with pytest.raises(InputError, match="a folder or a device"):
            write_atomically(name, b"content")
    assert Path("pipe").is_fifo()
