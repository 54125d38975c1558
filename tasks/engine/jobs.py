"""Do a batch of jobs in this process, and say of each failure what kind it is."""

import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

from sta_core.errors import BadVideo, SharedFault, StaError, Unreadable
from sta_core.hardware import PRECISION
from sta_core.store import files
from sta_core.store.faults import Outage, with_retries
from sta_core.store.ledger import is_whole
from sta_tasks.engine.stage import Stage


@dataclass(frozen=True, eq=False)
class Job:
    """Units of one stage that are computed together, and the URLs that they read."""

    units: Sequence[Stage]
    inputs: Sequence[str] = ()

    @property
    def stage(self) -> type[Stage]:
        return type(self.units[0])

    @cached_property
    def size(self) -> int:
        return sum(unit.size for unit in self.units)

    @property
    def seconds(self) -> float:
        return sum(unit.seconds for unit in self.units)

    @property
    def video(self) -> str:
        """Its video's id, if it has just one."""
        videos = {unit.footage.video.video if unit.footage else "" for unit in self.units}
        return videos.pop() if len(videos) == 1 else ""


class Failure(NamedTuple):
    """A run can go on without a video that is to blame, and can make `lost_inputs` again."""

    cause: str
    blames_video: bool = False
    lost_inputs: tuple[str, ...] = ()


@dataclass
class Outcome:
    """Of a batch of jobs. `failures` are by place in the batch."""

    failures: dict[int, Failure] = field(default_factory=dict)
    seconds: float = 0.0
    cpu_seconds: float = 0.0


def attempt(jobs: Sequence[Job]) -> Outcome:
    """Do jobs of one stage. One that fails spares the rest, unless the fault is of them all."""
    started, cpu_started = time.perf_counter(), time.process_time()
    places, failures = range(len(jobs)), dict[int, Failure]()
    for group in [places] if jobs[0].stage.takes_batches else ([place] for place in places):
        try:
            with_retries(partial(_compute, [u for place in group for u in jobs[place].units]))
        except Outage, SharedFault:
            raise
        except StaError as error:
            failures |= {place: _diagnose(error, jobs[place]) for place in group}
    # The driver may train on this GPU next.
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        torch.cuda.empty_cache()
    return Outcome(failures, time.perf_counter() - started, time.process_time() - cpu_started)


def lost_among(urls: Sequence[str]) -> tuple[str, ...]:
    """Those that are gone or damaged."""
    urls = [url for url in urls if url]
    with ThreadPoolExecutor() as pool:
        return tuple(url for url, ok in zip(urls, pool.map(is_whole, urls), strict=True) if not ok)


def _compute(units: list[Stage]) -> None:
    # A worker that was lost, or another run, may have done some of them by now.
    if missing := [unit for unit in units if not files.exists(unit.url)]:
        with PRECISION.set(getattr(missing[0], "precision", "fp32")):
            type(missing[0]).compute(missing)


def _diagnose(error: StaError, job: Job) -> Failure:
    # All of its own inputs are checked, so that one more pass mends them all.
    lost = lost_among([error.url, *job.inputs]) if isinstance(error, Unreadable) else ()
    return Failure(str(error), isinstance(error, BadVideo) and bool(job.video), lost)
