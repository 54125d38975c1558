"""This machine's Dask workers: some for its cores, and one pinned to each GPU."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import dask
from dask.system import CPU_COUNT
from distributed import Nanny

from sta_core.hardware import usable_gpus
from sta_core.settings.pipeline import Settings

LOOPBACK = "127.0.0.1"
MOST_DEFAULT_WORKERS, JOIN_SECONDS = 8, 120
THREAD_VARIABLES = (
    *("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"),
    *("OPENCV_FOR_THREADS_NUM", "POLARS_MAX_THREADS"),
)
# An idle cluster should leave the cores to training.
QUIET = {
    "distributed.worker.profile.enabled": False,
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.client.scheduler-info-interval": "60s",
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.admin.system-monitor.gil.enabled": False,
}


class _Nanny(Nanny):
    async def kill(self, *arguments: Any, **options: Any) -> None:
        """A file appears only once it is whole, so there is no task to wait for."""
        if self.process and self.process.process:
            await self.process.process.kill()
        await super().kill(*arguments, **options)


def worker_count(setting: int) -> int:
    return setting or min(CPU_COUNT, MOST_DEFAULT_WORKERS)


def visible_gpus(device: str) -> list[str]:
    """The value of CUDA_VISIBLE_DEVICES that pins a worker to each."""
    count, named = len(usable_gpus(device)), os.environ.get("CUDA_VISIBLE_DEVICES")
    return named.split(",")[:count] if named else [str(index) for index in range(count)]


@contextmanager
def specification(settings: Settings, gpus: list[str], **options: Any) -> Iterator[dict[str, Any]]:
    """The workers as Dask specifies them, to start within the block. They share out the cores."""
    count = worker_count(settings.workers)
    # What a killed worker was writing goes with this folder.
    with TemporaryDirectory(prefix="sta-workers-", ignore_cleanup_errors=True) as scratch:
        variables = dict.fromkeys(THREAD_VARIABLES, str(max(CPU_COUNT // count, 1)))
        # Dask runs jobs in a thread, and a heap of its own would take more page faults.
        variables |= {"MALLOC_ARENA_MAX": "1", "TMPDIR": scratch}
        options |= {
            "dashboard_address": f"{LOOPBACK}:0",
            "local_directory": scratch,
            "nthreads": 1,
            "memory_limit": 0,  # Dask holds no data here, so there is nothing for it to spill.
            "silence_logs": logging.ERROR,
            "death_timeout": JOIN_SECONDS,
        }
        own = [
            {"env": {"CUDA_VISIBLE_DEVICES": gpu}, "resources": {"GPU" if gpu else "CPU": 1}}
            for gpu in [""] * count + gpus
        ]
        # Nannies set their workers' variables in this process too.
        with (
            patch.dict(os.environ),
            dask.config.set({**QUIET, "distributed.nanny.pre-spawn-environ": variables}),
        ):
            yield {
                f"{os.path.basename(scratch)}-{number}": {"cls": _Nanny, "options": options | each}
                for number, each in enumerate(own)
            }
