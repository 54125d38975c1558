"""This machine's Dask workers: some for its cores, and one pinned to each GPU."""

import asyncio
import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from typing import Any

import dask
from dask.system import CPU_COUNT
from distributed import Nanny, Status
from distributed.utils import LoopRunner

from sta_core.errors import StaError, refuse_credentials
from sta_core.hardware import usable_gpus
from sta_core.settings.loading import load_settings

log = logging.getLogger(__name__)
LOOPBACK = "127.0.0.1"
GPU = {"GPU": 1}
MOST_DEFAULT_WORKERS = 8
JOIN_SECONDS = 120
THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "OPENCV_FOR_THREADS_NUM",
    "POLARS_MAX_THREADS",
)
# Dask runs jobs in a thread. glibc would give that a heap of its own, which takes more page faults.
ONE_HEAP = {"MALLOC_ARENA_MAX": "1"}


def join(address: str, *settings: str) -> None:
    """Work for the scheduler at `address` until it closes."""
    refuse_credentials(address)
    loaded = load_settings(*settings)
    count, gpus = worker_count(loaded.workers), visible_gpus(loaded.device)
    with configured(), running(address, [""] * count + gpus, count) as nannies:
        log.info("Joined %s with %d CPU workers and %d GPU workers", address, count, len(gpus))
        while any(nanny.status != Status.closed for nanny in nannies):
            time.sleep(1)


def worker_count(setting: int) -> int:
    return setting or min(CPU_COUNT, MOST_DEFAULT_WORKERS)


def visible_gpus(device: str) -> list[str]:
    """The value of CUDA_VISIBLE_DEVICES that pins a worker to each."""
    count, named = len(usable_gpus(device)), os.environ.get("CUDA_VISIBLE_DEVICES")
    return named.split(",")[:count] if named else [str(index) for index in range(count)]


def configured() -> dask.config.set:
    # An idle cluster should leave the cores to training.
    return dask.config.set(
        {
            "distributed.worker.profile.enabled": False,
            "distributed.scheduler.active-memory-manager.start": False,
            "distributed.client.scheduler-info-interval": "60s",
            "distributed.admin.tick.interval": "1s",
            "distributed.admin.system-monitor.interval": "5s",
            "distributed.admin.system-monitor.gil.enabled": False,
        }
    )


@contextmanager
def running(
    address: str, gpus: list[str], sharing: int, host: str | None = None
) -> Iterator[list[Nanny]]:
    """A worker for each of `gpus`, where "" is none. Each gets a `sharing`th of the cores.

    Stages do not overlap, and a video is decoded on one thread, so no two of them fight for one.
    """
    loop, nannies = LoopRunner(), list[Nanny]()
    before = {name: os.environ.get(name) for name in (*THREAD_VARIABLES, *ONE_HEAP, "TMPDIR")}

    async def start(scratch: str) -> None:
        nannies.extend(
            Nanny(address, host=host, local_directory=scratch, **_options(gpu)) for gpu in gpus
        )
        await asyncio.gather(*nannies)

    async def stop() -> None:
        await asyncio.gather(*map(_kill, nannies), return_exceptions=True)

    # What a killed worker was writing goes with this folder.
    with TemporaryDirectory(prefix="sta-workers-", ignore_cleanup_errors=True) as scratch:
        variables = dict.fromkeys(THREAD_VARIABLES, str(max(CPU_COUNT // sharing, 1)))
        loop.start()
        try:
            with dask.config.set(
                {"distributed.nanny.pre-spawn-environ": variables | ONE_HEAP | {"TMPDIR": scratch}}
            ):
                try:
                    loop.run_sync(start, scratch)
                except (OSError, RuntimeError, ValueError) as error:
                    raise StaError(f"Cannot start workers for {address}: {error}") from error
                finally:
                    _restore(before)
            yield nannies
        finally:
            loop.run_sync(stop)
            loop.stop()
            _restore(before)


def _options(gpu: str) -> dict[str, Any]:
    return {
        "dashboard_address": f"{LOOPBACK}:0",
        "nthreads": 1,
        "memory_limit": 0,  # Dask holds no data here, so there is nothing for it to spill.
        "env": {"CUDA_VISIBLE_DEVICES": gpu},
        "resources": GPU if gpu else {},
        "silence_logs": logging.ERROR,
        "death_timeout": JOIN_SECONDS,
    }


async def _kill(nanny: Nanny) -> None:
    """A file appears only once it is whole, so there is nothing to wait for."""
    if nanny.status == Status.running and nanny.process and nanny.process.process:
        nanny.close_gracefully()
        await nanny.process.process.kill()
        await nanny.finished()
    await nanny.close()


def _restore(variables: dict[str, str | None]) -> None:
    """Nannies set their workers' variables in this process too, where training wants all cores."""
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
