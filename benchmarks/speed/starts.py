"""Commands whose time depends on no input. `serve` and `worker` are timed until they are ready."""

import subprocess
from collections.abc import Callable
from tempfile import TemporaryDirectory
from typing import Any

import httpx
from distributed import LocalCluster

from benchmarks.footage import FOLDER
from benchmarks.measure import PeakMemory, timed
from benchmarks.speed.interfaces import STA
from sta_tasks.engine.workers import LOOPBACK, worker_count
from tests.helpers import TINY, inline
from tests.processes import eventually, prefect_server, started

ROUNDS, DEPLOYMENTS, POLL_SECONDS = 5, 4, 0.1


def run() -> dict[str, Any]:
    return {"--help": _quick("--help"), "settings": _quick("settings"), **_services()}


def _quick(word: str) -> dict[str, float]:
    def once() -> None:
        subprocess.run([STA, word], capture_output=True, check=True)

    return {"seconds": timed(once, ROUNDS)[0]}


def _services() -> dict[str, Any]:
    with TemporaryDirectory() as folder, prefect_server(folder) as url:

        def is_deployed() -> bool:
            return httpx.post(f"{url}/deployments/count", json={}).json() == DEPLOYMENTS

        manifest = inline("demo", store := FOLDER / "operations/demo")["outputs"]["manifest"]
        words = ("serve", *TINY, "--manifest", manifest, "--store", str(store))
        serve = _until(is_deployed, folder, *words, PREFECT_API_URL=url)
    with (
        TemporaryDirectory() as folder,
        LocalCluster(n_workers=0, host=LOOPBACK, dashboard_address=f"{LOOPBACK}:0") as cluster,
    ):

        def has_joined() -> bool:
            return len(cluster.scheduler.workers) >= worker_count(0)

        worker = _until(has_joined, folder, "worker", cluster.scheduler_address)
    return {"serve": serve, "worker": worker}


def _until(ready: Callable[[], bool], cwd: str, *words: str, **variables: str) -> dict[str, float]:
    with started("sta", *words, cwd=cwd, **variables) as child, PeakMemory(child.pid) as peak:
        seconds, _ = timed(lambda: eventually(ready, POLL_SECONDS))
    return {"seconds": seconds, "peak_gb": peak.gb}
