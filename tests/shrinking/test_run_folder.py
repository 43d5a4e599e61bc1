import subprocess
import sys

import pytest

from preshrunk.formats.run_folder import claim
from preshrunk.model.errors import InputError


def write(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(name)


def names(folder):
    return sorted(path.name for path in folder.iterdir() if path.name != ".lock")


def test_each_earlier_run_gets_its_own_subfolder_and_other_files_stay(tmp_path):
    for files in (("model.onnx", "result.json", "notes.txt"), ("unproved.onnx",), ()):
        write(tmp_path, *files)
        with claim(tmp_path, []):
            pass
    assert names(tmp_path) == ["earlier-1", "earlier-2", "notes.txt"]
    assert names(tmp_path / "earlier-1") == ["model.onnx", "result.json"]
    assert names(tmp_path / "earlier-2") == ["unproved.onnx"]


def test_a_move_that_was_cut_short_is_finished(tmp_path):
    write(tmp_path, ".moving/model.onnx", "result.json")
    with claim(tmp_path, []) as earlier:
        assert names(earlier) == ["model.onnx", "result.json"]


def test_an_input_is_never_moved_whatever_it_is_called(tmp_path):
    write(tmp_path, "model.onnx")
    (tmp_path / "link.onnx").symlink_to(tmp_path / "model.onnx")
    with pytest.raises(InputError, match="would be moved"), claim(tmp_path, [tmp_path / "link.onnx"]):
        pass
    assert names(tmp_path) == ["link.onnx", "model.onnx"]


def test_a_second_run_is_refused_until_the_first_is_killed(tmp_path):
    hold = "import sys\nfrom preshrunk.formats.run_folder import claim\n"
    hold += "with claim(sys.argv[1], []): print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", hold, tmp_path], **pipes) as first:
        first.stdout.readline()
        write(tmp_path, "result.json")
        with pytest.raises(InputError, match="another run"), claim(tmp_path, []):
            pass
        assert names(tmp_path) == ["result.json"]
        first.kill()
    with claim(tmp_path, []) as earlier:
        assert names(earlier) == ["result.json"]


def test_a_file_is_not_a_folder(tmp_path):
    write(tmp_path, "out")
    with pytest.raises(InputError, match="output folder"), claim(tmp_path / "out", []):
        pass
