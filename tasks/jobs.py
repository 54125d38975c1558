"""The one way to run a stage: list what exists, and do the jobs whose outputs are missing."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from sta_core.errors import StaError, raise_faults
from sta_core.progress import progress
from sta_core.store import files
from sta_core.store.keys import key_in, keyed_url
from sta_core.store.weights import mark_latest
from sta_core.video.shards import Shard

log = logging.getLogger(__name__)

# A model runs on a GPU worker where there is one. The driver can start loader processes, which
# Dask's daemonic workers cannot.
Place = Literal["worker", "model", "driver"]


@dataclass(frozen=True, eq=False)
class Job:
    """`work` writes every one of `outputs`. `size` weighs the job in the progress bar."""

    outputs: tuple[str, ...]
    work: Callable[[], None]
    label: str = ""
    size: int = 1

    @property
    def url(self) -> str:
        return self.outputs[0]

    @property
    def key(self) -> str:
        return key_in(self.url)


def parts_of(jobs: Sequence[Job]) -> list[Job]:
    """One for each output, for later stages to refer to."""
    return [Job((url,), job.work, job.label) for job in jobs for url in job.outputs]


def keyed_job(
    folder: str,
    key: tuple[Any, ...],
    work: Callable[[str], None],
    label: str = "",
    size: int = 1,
    suffix: str = ".parquet",
) -> Job:
    """A job with one output, named by `key`: all that its content depends on."""
    url = keyed_url(folder, *key, suffix=suffix)
    return Job((url,), partial(work, url), label, size)


def shard_job(folder: str, key: tuple[Any, ...], work: Callable[[str], None], shard: Shard) -> Job:
    return keyed_job(folder, key, work, shard.video.video, len(shard.uids))


@dataclass
class Tally:
    computed: int = 0
    reused: int = 0
    failed: int = 0
    seconds: float = 0.0


def attempt(jobs: Sequence[Job]) -> list[str]:
    """Do every job, and return the causes of those that failed: one bad video spares the rest."""
    failures = []
    for job in jobs:
        try:
            job.work()
        except StaError as error:
            failures.append(f"{job.label}: {error}" if job.label else str(error))
    return failures


class Runner:
    """Runs jobs in this process. A subclass sends them elsewhere by overriding `execute`."""

    def __init__(self) -> None:
        self.stages: dict[str, Tally] = {}
        # Stage and cause. A flow puts in those of its earlier attempts, for the report.
        self.failures: list[tuple[str, str]] = []
        self._whole: set[str] = set()

    def run(self, stage: str, jobs: Sequence[Job], place: Place = "worker") -> None:
        started, tally = time.perf_counter(), self.stages.setdefault(stage, Tally())
        wanted = {url for job in jobs for url in job.outputs} - self._whole
        missing = wanted - _existing(wanted)
        pending = list({job.outputs: job for job in jobs if missing & set(job.outputs)}.values())
        failures: list[str] = []
        if pending:
            # One job has no progress to show here. If it trains, it draws its own bar.
            size = sum(job.size for job in pending)
            with progress(stage, size, "items", hidden=len(pending) == 1) as bar:
                for done, causes in self.execute(stage, pending, place):
                    failures += causes
                    bar.update(sum(job.size for job in done))
        failed = missing - _existing(missing) if failures else set()
        tally.reused += len(wanted - missing)
        tally.computed += len(missing - failed)
        tally.failed += len(failed)
        tally.seconds += (seconds := time.perf_counter() - started)
        self.failures += [(stage, cause) for cause in sorted(failures)]
        raise_faults(f"The {stage} stage failed. What it finished is kept", sorted(failures))
        if pending:
            log.info("%s: computed %d in %.0f s", stage, len(missing), seconds)
        self._whole |= wanted

    def publish(self, url: str) -> None:
        """Make whole weights, or a whole database, the ones that later runs use."""
        mark_latest(url)

    def execute(
        self, stage: str, jobs: list[Job], place: Place
    ) -> Iterator[tuple[Sequence[Job], list[str]]]:
        """Batches of jobs as they end, each with its failures."""
        for job in jobs:
            yield [job], attempt([job])


def _existing(urls: set[str]) -> set[str]:
    folders = {url.rpartition("/")[0] for url in urls}
    return urls & {f"{folder}/{name}" for folder in folders for name in files.names_in(folder)}
