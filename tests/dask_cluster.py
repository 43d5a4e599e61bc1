"""A real Dask scheduler and two workers, on loopback."""

import subprocess
import sys

import pytest
from distributed import Client, LocalCluster


@pytest.fixture
def cluster(tmp_path):
    """The workers start in a folder that has none of the test's files."""
    scheduler = LocalCluster(
        n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0", scheduler_kwargs={"dashboard": False}
    )
    command = [sys.executable, "-m", "distributed.cli.dask_worker", scheduler.scheduler_address, "--no-nanny"]
    command += ["--nthreads=1", "--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    with scheduler, Client(scheduler, set_as_default=False) as client:
        processes = [
            subprocess.Popen([*command, "--local-directory", tmp_path], cwd=tmp_path) for _ in range(2)
        ]
        try:
            client.wait_for_workers(2, timeout=120)
            yield client, processes
        finally:
            for process in processes:
                process.kill()
                process.wait()
