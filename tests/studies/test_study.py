import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from command_files import cli, run_file
from matplotlib.figure import Figure
from study_files import networks_in, read_table, write_study

import preshrunk
from preshrunk import InputError
from preshrunk.formats.networks import decode_network, self_contained
from preshrunk.formats.study_file import read_study
from preshrunk.studies import charts, running
from preshrunk.studies.cells import Cell
from preshrunk.studies.summary import settings_of

SWEEPS = """
[[sweep]]
name = "width"
verifier = "enumerate"
hidden = ["8", "2x8"]
seeds = 2
[[sweep]]
name = "methods"
method = ["refit", "prune", "exact", "shrink"]
training_steps = 200
hidden = "7"
[plane]
limits = [[0, 1], [-1, 1]]
polar = true
"""


@pytest.fixture
def undrawn(monkeypatch):
    monkeypatch.setattr("preshrunk.api.study._draw", lambda *_: ())


def test_a_study_fills_its_table_and_draws(tmp_path):
    out = tmp_path / "out"
    result = cli("study", write_study(tmp_path, SWEEPS), "-o", out, "--threads", 1)
    assert result.exit_code == 0
    assert "10 cells, 1 failed" in result.stdout
    rows = read_table(out)
    (failed,) = (row for row in rows if row["status"] == "failed")
    assert failed["method"] == "prune" and "no more than it had" in failed["reason"]
    done = [row for row in rows if row["status"] == "done"]
    assert {row["method"] for row in done} == {"original", "distill", "refit", "exact", "shrink"}
    assert {(row["property"], row["original_verdict"]) for row in done} == {
        ("holds.vnnlib", "unsat"),
        ("'=violated.vnnlib", "sat"),
    }
    students = [row for row in done if row["method"] == "distill"]
    assert len(students) == 8 and len({(out / row["file"]).read_bytes() for row in students}) == 4
    for row in students:
        assert row["verdict"] == row["original_verdict"] and float(row["agreement"]) > 0.7
        record = json.loads((out / "cells" / f"{row['cell']}.json").read_text())
        assert len(record["curve"]) == 1 + int(row["steps"]) // 2
        counterexample = record["properties"]["=violated.vnnlib"]["counterexample"]
        assert run_file(out / row["file"], counterexample["inputs"])[0] >= 0.3
    assert all(int(row["stars"]) > 1 for row in students if row["verdict"] == "unsat")
    assert {row["verdict"] for row in done if row["method"] == "shrink"} == {"unsat"}
    pictures = {"accuracy", "time", "relative-time", "miss-rate", "regions-width", "regions-methods"}
    assert {path.stem for path in (out / "figures").glob("*.png")} == pictures


def test_only_unfinished_cells_run_and_changes_are_noticed(tmp_path, undrawn):
    def run(file):
        news = []
        result = preshrunk.study(file, tmp_path / "out", threads=1, announce=news.append)
        return result.ran, any("changed" in line for line in news)

    def interrupt(activity, share):
        if activity.startswith("Finished 2"):
            raise KeyboardInterrupt

    file = write_study(tmp_path, 'hidden = "8"\nseeds = 3')
    with pytest.raises(KeyboardInterrupt):
        preshrunk.study(file, tmp_path / "out", threads=1, progress=interrupt)
    assert run(file) == (2, False)
    assert run(file) == (0, False)
    networks = networks_in(tmp_path / "out")
    (tmp_path / "out" / "networks" / min(networks)).unlink()
    assert run(file) == (1, False)
    assert networks_in(tmp_path / "out") == networks
    assert run(write_study(tmp_path, 'hidden = "1x8" # the same\nseeds = [2, 7]')) == (1, True)
    assert {row["seed"] for row in read_table(tmp_path / "out")} == {"", "2", "7"}
    (tmp_path / "holds.vnnlib").write_text((tmp_path / "holds.vnnlib").read_text().replace("Y_0 3", "Y_0 4"))
    assert run(file) == (3, True)


def test_an_accident_is_a_row_and_is_tried_again(tmp_path, undrawn, monkeypatch):
    def run_out_of_memory(*arguments):
        raise MemoryError("none left")

    file = write_study(tmp_path, 'hidden = "8"')
    with monkeypatch.context() as patch:
        patch.setattr(running, "_shrunk", run_out_of_memory)
        assert (
            preshrunk.study(file, tmp_path / "out", threads=1).rows[-1]["reason"]
            == "there is not enough memory for this job."
        )
    again = preshrunk.study(file, tmp_path / "out", threads=1)
    assert (again.ran, again.failed) == (1, 0)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('hiden = "8"', "unknown key 'hiden'. Did you mean 'hidden'"),
        ("[[sweep]]\nsample = 3", "'sample' in sweep 1"),
        ("hidden = [8, 8]", "hidden must be widths in quotes"),
        ('hidden = "0x8"', "hidden must be widths"),
        ("neurons = 3\nseeds = true", "seeds must be a whole number"),
        ("neurons = 3\nseeds = 1000000000000", "more cells than the limit"),
        ("neurons = []", "empty list for neurons"),
        ('neurons = 3\nmethod = "refti"', "'refti' is none of"),
        ('neurons = 3\nname = "../up"', "name must be"),
        ("neurons = 3\n[plane]\naxes = [0, 2]", "of the 2 inputs"),
        ('neurons = 3\ninputs = "x.npy"', "x.npy.*--files"),
        ("", "give one size"),
        ("version = 2", "version 2 is unknown"),
        ("hidden = 4x50", "not valid TOML.*line 11"),
    ],
)
def test_a_bad_study_is_refused_before_anything_is_written(tmp_path, text, cause):
    with pytest.raises(InputError, match=rf"study\.toml: .*{cause}"):
        preshrunk.study(write_study(tmp_path, text), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_copy_of_a_network_has_its_own_rows_and_runs_once(tmp_path, undrawn):
    file = write_study(
        tmp_path, '[[sweep]]\nnetwork = ["net.onnx", "copy.onnx"]\nmethod = "refit"\nneurons = 4'
    )
    shutil.copy(tmp_path / "net.onnx", tmp_path / "copy.onnx")
    result = preshrunk.study(file, tmp_path / "out", threads=1)
    assert [row["network"] for row in result.rows] == ["net.onnx"] * 4 + ["copy.onnx"] * 4
    assert result.ran == 2


def test_a_table_of_the_users_own_is_left_alone(tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(InputError, match="would be lost"):
        preshrunk.study(write_study(tmp_path, 'hidden = "8"'), tmp_path)
    assert (tmp_path / "results.csv").read_text() == "mine"


def test_external_data_travels_with_the_network(tmp_path):
    write_study(tmp_path, "")
    onnx.save(
        onnx.load(tmp_path / "net.onnx"),
        tmp_path / "split.onnx",
        save_as_external_data=True,
        size_threshold=0,
    )
    file = decode_network(self_contained(tmp_path / "split.onnx"), "nowhere/split.onnx")
    assert file.run([-0.5, 0.25]) == pytest.approx(np.array([[0.5, 0.25]]))


def test_a_miss_is_anything_but_a_proof_of_what_the_original_meets():
    verdicts = [("a", "unsat", after) for after in ("unsat", "sat", "timed-out", "unsat")] + [
        ("b", "sat", "sat")
    ]
    rows = [dict(zip(("property", "original_verdict", "verdict"), row, strict=True)) for row in verdicts]
    assert settings_of("sweep", [], rows)[0].miss_rates == {"a": 0.5}


def test_a_panel_never_mixes_agreement_with_error():
    figures = [("decides", 0.9, 0.25), ("regresses", None, 150)]
    keys = ("network", "agreement", "rms_error")
    rows = [dict(zip(keys, row, strict=True), cell=row[0], status="done") for row in figures]
    charts._draw_closeness(panel := Figure().subplots(), settings_of("sweep", ["network"], rows))
    assert panel.get_ylabel() == "RMS error"
    assert {y for line in panel.lines for y in line.get_ydata()} == {0.25, 150}


def test_the_shipped_studies_have_the_thesis_grid_and_settings():
    folder = Path(__file__).parents[2] / "examples" / "thesis"
    cells = {
        path.stem: [Cell.of(point, "argmax") for sweep in read_study(path).sweeps for point in sweep.points]
        for path in folder.glob("*.toml")
    }
    assert {name: len(own) for name, own in cells.items()} == {
        "sweeps": 420,
        "losses": 90,
        "xor": 33,
        "shrink": 21,
        "methods": 10,
        "stars": 21,
    }
    recipes = {cell.recipe for cell in cells["sweeps"]}
    assert {(each.loss, each.rate, each.epochs, each.patience) for each in recipes} == {
        ("hard", 0.001, 500, 20)
    }
    assert {each.samples for each in recipes} == {2**power for power in range(9, 16)}
