"""Wherever the cells run, and whoever dies, the networks and the verdicts are the same."""

import os
import socket
import subprocess
import sys

import psutil
import pytest
from dask_cluster import cluster  # noqa: F401
from study_files import networks_in, without_times, write_study

import preshrunk
from preshrunk import InputError

GRID = 'hidden = "8"\nseeds = 10'


def workers_of(pid):
    children = [child for child in psutil.Process(pid).children() if child.status() != psutil.STATUS_ZOMBIE]
    return [child for child in children if "LokyProcess" in str(child.cmdline())]


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reference")
    preshrunk.study(write_study(folder, GRID), folder / "out", threads=1)
    return folder


def test_a_cluster_that_loses_a_worker_gives_the_same_study(reference, cluster, tmp_path, monkeypatch):  # noqa: F811
    client, processes = cluster
    pids, killed = client.run(os.getpid), []

    def kill_a_busy_worker(activity, share):
        if not killed and activity.startswith("Finished"):
            busy = max(client.processing().items(), key=lambda item: len(item[1]))
            assert busy[1]
            killed.extend(process for process in processes if process.pid == pids[busy[0]])
            killed[0].kill()

    monkeypatch.chdir(reference)
    out = tmp_path / "out"
    result = preshrunk.study(
        "study.toml", out, scheduler=client.scheduler.address, progress=kill_a_busy_worker
    )
    assert killed[0].wait() != 0
    assert (result.ran, result.failed) == (11, 0)
    assert without_times(out) == without_times(reference / "out")
    assert networks_in(out) == networks_in(reference / "out")


def test_a_local_process_that_dies_takes_only_its_own_cell(reference, tmp_path):
    killed = []

    def kill_the_workers(activity, share):
        if not killed and activity.startswith("Finished"):
            killed.extend(workers_of(os.getpid()))
            for process in killed:
                process.kill()

    first = preshrunk.study(reference / "study.toml", tmp_path, threads=2, progress=kill_the_workers)
    assert len(killed) == 2 and 1 <= first.failed <= 2
    assert preshrunk.study(reference / "study.toml", tmp_path, threads=1).ran == first.failed
    assert without_times(tmp_path) == without_times(reference / "out")
    assert networks_in(tmp_path) == networks_in(reference / "out")


def test_workers_end_with_a_study_that_is_killed(reference, tmp_path):
    script = (
        "import sys, preshrunk\n"
        "def pause(activity, share): share and input('finished one\\n')\n"
        "preshrunk.study(*sys.argv[1:], threads=2, progress=pause)"
    )
    command = [sys.executable, "-c", script, reference / "study.toml", tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as study:
        assert study.stdout.readline() == "finished one\n"
        assert len(workers_of(study.pid)) == 2
        study.kill()
        study.communicate(timeout=60)  # returns once no process is left that holds its stdout


def test_a_scheduler_that_does_not_answer_is_an_error(reference, tmp_path, monkeypatch):
    monkeypatch.setattr("preshrunk.formats.cluster._SECONDS_TO_CONNECT", 0.2)
    with socket.socket() as silent, pytest.raises(InputError, match="no Dask scheduler answers"):
        silent.bind(("127.0.0.1", 0))
        preshrunk.study(
            reference / "study.toml", tmp_path, scheduler=f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        )
