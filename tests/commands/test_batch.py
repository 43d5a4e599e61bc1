import csv
import json
import os
import shutil

import onnx
import pytest
from command_files import DIFFERENCE, SUM, cli, write_chain, write_property

import preshrunk
from preshrunk import Verdict, Verification

HEADER = "onnx,vnnlib,verdict,seconds\n"


@pytest.fixture
def listed(tmp_path, net, holds, violated):
    path = tmp_path / "instances.csv"
    path.write_text(f"./net.onnx,holds.vnnlib,60\n{net},violated.vnnlib,60\n")
    return path


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out" / "results.csv"


def table(path):
    header, *rows = csv.reader(path.read_text().splitlines())
    assert header == HEADER.strip().split(",")
    assert all(float(row[3]) > 0 for row in rows)
    return [tuple(row[:3]) for row in rows]


def verdicts(path):
    return [row[2] for row in table(path)]


def test_rows_repeat_the_paths_as_written(listed, out, net):
    result = cli("batch", listed, "-o", out)
    assert result.exit_code == 0
    assert table(out) == [("./net.onnx", "holds.vnnlib", "unsat"), (str(net), "violated.vnnlib", "sat")]
    assert "1  property holds" in result.stdout
    details = out.with_name("results.csv.details.jsonl").read_text().splitlines()
    assert json.loads(details[1])["counterexample"]["outputs"][0] >= 0.75


def test_a_failing_instance_is_a_row_and_is_tried_again(listed, out, holds):
    moved = holds.rename(holds.with_suffix(".away"))
    result = cli("batch", listed, "-o", out)
    assert (result.exit_code, verdicts(out)) == (0, ["error", "sat"])
    assert "No such file" in result.stderr
    moved.rename(holds)
    assert preshrunk.batch(listed, out).resumed == 1
    assert verdicts(out) == ["unsat", "sat"]


def test_an_impossible_path_fails_only_its_own_row(listed, out):
    listed.write_text(f"{'n' * 300}.onnx,{'p' * 300}.vnnlib,60\nnet.onnx,holds.vnnlib,60\n")
    assert [preshrunk.batch(listed, out).resumed for _ in range(2)] == [0, 1]
    assert verdicts(out) == ["error", "unsat"]


def test_an_exception_is_no_verdict(listed, out, monkeypatch):
    monkeypatch.setattr("preshrunk.verifier.solving.solve", lambda *_, **__: 1 / 0)
    rows = preshrunk.batch(listed, out).rows
    assert verdicts(out) == ["error", "error"]
    assert "ZeroDivisionError" in rows[0].details["error"]


def test_an_interrupted_run_resumes(listed, out):
    def interrupt(row):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        preshrunk.batch(listed, out, on_row=interrupt)
    before = out.read_text()
    assert verdicts(out) == ["unsat"]
    assert preshrunk.batch(listed, out).resumed == 1
    assert out.read_text().startswith(before)
    assert verdicts(out) == ["unsat", "sat"]


@pytest.mark.parametrize("torn", ["results.csv", "results.csv.details.jsonl"])
@pytest.mark.parametrize("lost", [1, 3, 12, 25])
def test_a_torn_last_line_is_dropped(listed, out, torn, lost):
    preshrunk.batch(listed, out)
    expected, path = table(out), out.with_name(torn)
    path.write_bytes(path.read_bytes()[:-lost])
    assert preshrunk.batch(listed, out).resumed == (1 if path == out else 2)
    assert table(out) == expected


def test_a_changed_file_is_verified_again_whatever_its_date(listed, out, net):
    preshrunk.batch(listed, out)
    os.utime(write_chain(net, *SUM), (0, 0))
    assert preshrunk.batch(listed, out).resumed == 0
    assert verdicts(out) == ["sat", "sat"]


def test_a_table_without_details_is_trusted_only_if_newer_than_the_files(listed, tmp_path, holds):
    out = tmp_path / "results.csv"
    out.write_bytes(f"\ufeff{HEADER}./net.onnx,holds.vnnlib,unsat,123.5\n".replace("\n", "\r\n").encode())
    assert preshrunk.batch(listed, out).rows[0].seconds == 123.5
    os.utime(out, (0, 0))
    assert preshrunk.batch(listed, out).rows[0].seconds != 123.5


def test_without_details_a_file_that_was_replaced_by_an_older_one_counts_as_changed(listed, out, net):
    assert preshrunk.batch(listed, out).summary == "1 unsat, 1 sat"
    out.with_name("results.csv.details.jsonl").unlink()
    os.utime(out, (1000, 1000))
    for path in (write_chain(net, *SUM), *net.parent.glob("*.vnnlib")):
        os.utime(path, (0, 0))
    assert preshrunk.batch(listed, out).summary == "2 sat"


def test_a_timeout_is_tried_again_only_with_more_time(listed, out, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(
            "preshrunk.verifier.solving.solve", lambda *_, **__: Verification(verdict=Verdict.TIMED_OUT)
        )
        preshrunk.batch(listed, out)
    assert preshrunk.batch(listed, out).resumed == 2
    assert preshrunk.batch(listed, out, timeout=61).resumed == 0
    assert verdicts(out) == ["unsat", "sat"]


def test_repeated_instances_and_rows_no_longer_listed_are_kept(listed, out):
    preshrunk.batch(listed, out)
    listed.write_text("./net.onnx,holds.vnnlib,60\n" * 2)
    assert [preshrunk.batch(listed, out).resumed for _ in range(2)] == [1, 2]
    assert verdicts(out) == ["sat", "unsat", "unsat"]


@pytest.mark.parametrize("name", ["instances.csv", "holds.vnnlib", "notes.csv", "edited.csv", "other"])
def test_inputs_and_foreign_files_are_left_alone(listed, tmp_path, name):
    (tmp_path / "notes.csv").write_text("my notes")
    (tmp_path / "edited.csv").write_text(f"{HEADER}a,b,sat,1,my remark\n")
    (tmp_path / "other.details.jsonl").write_text('{"mine": 1}')
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert cli("batch", listed, "-o", tmp_path / name).exit_code == 2
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_path_is_never_a_formula(listed, out, net):
    shutil.copy(net, net.with_name("=1+1.onnx"))
    listed.write_text("=1+1.onnx,holds.vnnlib,60\n")
    assert [preshrunk.batch(listed, out).resumed for _ in range(2)] == [0, 1]
    assert table(out) == [("./=1+1.onnx", "holds.vnnlib", "unsat")]


def test_vacuous_rows_are_counted_also_after_resuming(listed, out, holds):
    write_property(holds, "(>= X_0 2)")
    assert "VACUOUS" in cli("batch", listed, "-o", out).stdout
    summary = json.loads(cli("batch", listed, "-o", out, "--json").stdout)
    assert (summary["resumed"], summary["vacuous"], summary["verdicts"]["unsat"]) == (2, 1, 1)


def test_changed_external_weights_are_verified_again(listed, out, net):
    def save(weights):
        net.with_name("weights").unlink(missing_ok=True)
        model = onnx.load(write_chain(net, *weights))
        onnx.save(model, net, save_as_external_data=True, location="weights", size_threshold=0)
        return net.read_bytes()

    graph = save(DIFFERENCE)
    assert [preshrunk.batch(listed, out).resumed for _ in range(2)] == [0, 2]
    assert save(SUM) == graph
    assert preshrunk.batch(listed, out).resumed == 0
    assert verdicts(out) == ["sat", "sat"]
