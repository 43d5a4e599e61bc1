"""What a release stored still opens. Each folder here was written by the commit that names it."""

import json
import shutil
from pathlib import Path

import pytest
from command_files import cli

import preshrunk

RELEASES = [path.parent for path in sorted(Path(__file__).parent.glob("*/checks.txt"))]


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def stored(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "stored"))
    return Path()


def test_certificates_are_accepted(stored):
    for line in (stored / "checks.txt").read_text().splitlines():
        result = cli("check", *line.split())
        assert result.exit_code == 0, line
        assert ("SMALLER region" in result.output) == ("corner" in line or "typed" in line)


def test_a_certificate_is_still_rejected_for_another_property(stored):
    assert not preshrunk.check("few.onnx", "violated.vnnlib", "holds.cert")


def test_a_batch_resumes(stored):
    before = (stored / "results.csv").read_bytes()
    assert preshrunk.batch("instances.csv", "results.csv").resumed == 2
    assert (stored / "results.csv").read_bytes() == before


def test_a_study_resumes(stored):
    cells = {path: path.read_bytes() for path in (stored / "study").glob("*/????????????????.*")}
    rows = (stored / "study/results.csv").read_text()
    preshrunk.study("study.toml", "study")
    assert {path: path.read_bytes() for path in (stored / "study").glob("*/????????????????.*")} == cells
    assert (stored / "study/results.csv").read_text() == rows


def test_a_run_is_put_aside_whole_by_the_next(stored):
    before = {name: (stored / "shrunk" / name).read_bytes() for name in ("result.json", "model.onnx")}
    options = {"domain": "domain.vnnlib", "hidden": [8], "training_steps": 100, "distance_timeout": 0}
    preshrunk.shrink("few.onnx", ["loose.vnnlib"], "shrunk", **options)
    assert {name: (stored / "shrunk/earlier-1" / name).read_bytes() for name in before} == before
    assert (
        json.loads(before["result.json"]).keys()
        <= json.loads((stored / "shrunk/result.json").read_text()).keys()
    )
