"""One proof on Dask workers on this machine, with its certificate checked.

python benchmarks/workers.py NETWORK PROPERTY [WORKERS...]
"""

import sys
import tempfile
from pathlib import Path

from distributed import LocalCluster

import preshrunk

if __name__ == "__main__":
    files, counts = sys.argv[1:3], list(map(int, sys.argv[3:])) or [1, 2]
    for workers in counts:
        settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        with LocalCluster(n_workers=workers, **settings) as cluster, tempfile.TemporaryDirectory() as folder:
            certificate = Path(folder, "proof.cert")
            found = preshrunk.verify(*files, scheduler=cluster.scheduler_address, certificate=certificate)
            print(
                f"{workers} workers: {found.verdict} in {found.seconds:.1f} s, {found.branches:,} branches",
                flush=True,
            )
            if workers == counts[-1]:
                print(preshrunk.check(*files, certificate).summary)
