"""The one way to run a stage: list what exists, and do the jobs whose outputs are missing."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from itertools import groupby
from typing import Any, Literal, NamedTuple

from sta_core.errors import BadVideo, SharedFault, StaError, raise_bad_videos, raise_faults
from sta_core.progress import progress
from sta_core.store.faults import Outage, with_retries
from sta_core.store.keys import key_in, keyed_url
from sta_core.store.ledger import Ledger
from sta_core.store.runs import Failure, Recorder
from sta_core.store.weights import mark_latest
from sta_core.video.shards import Shard
from sta_tasks.workspace import Used

log = logging.getLogger(__name__)

# A model runs on a GPU worker where there is one. The driver can start loader processes, which
# Dask's daemonic workers cannot.
Place = Literal["worker", "model", "driver"]


@dataclass(frozen=True, eq=False)
class Job:
    """`work` writes every one of `outputs`. `label` is its video, if it has just one.

    `size` weighs it against the other jobs of its stage.
    """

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
    """Counts files. `cpu_seconds` are those of the jobs themselves, on all workers together."""

    computed: int = 0
    reused: int = 0
    failed: int = 0
    seconds: float = 0.0
    cpu_seconds: float = 0.0


class Cause(NamedTuple):
    """Why a job failed. Only a video's own fault lets a run go on without that video."""

    text: str
    blames_video: bool = False


@dataclass
class Outcome:
    """Of a batch of jobs. `causes` are by place in the batch."""

    causes: dict[int, Cause] = field(default_factory=dict)
    seconds: float = 0.0
    cpu_seconds: float = 0.0


def attempt(jobs: Sequence[Job]) -> Outcome:
    """Do every job: one bad video spares the rest."""
    started, cpu_started, causes = time.perf_counter(), time.process_time(), {}
    for place, job in enumerate(jobs):
        try:
            with_retries(job.work)
        except Outage, SharedFault:
            raise
        except StaError as error:
            causes[place] = Cause(str(error), isinstance(error, BadVideo) and bool(job.label))
    return Outcome(causes, time.perf_counter() - started, time.process_time() - cpu_started)


class Runner:
    """Runs jobs in this process. A subclass sends them elsewhere by overriding `distribute`."""

    def __init__(self) -> None:
        self.stages: dict[str, Tally] = {}
        self.failures: list[Failure] = []
        self.used = Used()
        # Called before the first stage that has work, so that an idle run never waits for it.
        self.before_work: Callable[[], Any] = lambda: None
        self.ledger = Ledger()
        self.recorder: Recorder | None = None
        self._stage_of: dict[str, str] = {}
        self._whole: set[str] = set()
        self._computed: set[str] = set()
        self._remade: set[str] = set()

    def attach(self, recorder: Recorder) -> None:
        """From here on it keeps a record, and checks what it reuses."""
        self.recorder, self.ledger = recorder, Ledger(recorder.store)

    def run(self, stage: str, jobs: Sequence[Job], place: Place = "worker") -> None:
        if self.recorder:
            self.recorder.begin()
        started, tally = time.perf_counter(), self.stages.setdefault(stage, Tally())
        wanted = {url for job in jobs for url in job.outputs} - self._whole
        self._stage_of |= dict.fromkeys(wanted, stage)
        missing = wanted - (reused := self.ledger.sound(wanted))
        self._whole |= reused
        tally.reused += len(reused)
        pending = {job.outputs: job for job in jobs if not missing.isdisjoint(job.outputs)}
        try:
            if pending:
                self.before_work()
                self.compute(stage, list(pending.values()), place, missing)
                log.info(
                    "%s: computed %d in %.0f s", stage, len(missing), time.perf_counter() - started
                )
        finally:
            tally.seconds += time.perf_counter() - started

    def publish(self, url: str) -> None:
        """Make whole weights, or a whole database, the ones that later runs use."""
        mark_latest(url)

    def execute(
        self, stage: str, jobs: list[Job], place: Place
    ) -> Iterator[tuple[Sequence[Job], Outcome]]:
        """Batches of jobs as they end."""
        return _one_by_one(jobs) if place == "driver" else self.distribute(stage, jobs, place)

    def distribute(
        self, stage: str, jobs: list[Job], place: Place
    ) -> Iterator[tuple[Sequence[Job], Outcome]]:
        return _one_by_one(jobs)

    def reopen(self, error: StaError) -> bool:
        """Whether `error` came of damaged or vanished outputs, which another pass will make again.

        Each is made again only once.
        """
        text = "\n".join([str(error), *error.details.get("faults", ())])
        lost = self.ledger.lost_among(text, self._whole - self._remade)
        for url in lost:
            tally = self.stages[self._stage_of[url]]
            tally.computed -= url in self._computed
            tally.reused -= url not in self._computed
        self._whole -= lost
        self._remade |= lost
        if lost:
            # The next pass meets again whatever else failed along with them.
            self.failures = [each for each in self.failures if each.cause not in text]
        return bool(lost)

    def tallies(self) -> dict[str, dict[str, Any]]:
        return {stage: asdict(tally) for stage, tally in self.stages.items()}

    def save(self, final: bool = False) -> None:
        """Bring the record and the ledger up to date."""
        if self.recorder and self.recorder.begun:
            self.recorder.needs({*self._stage_of, *self.used.files}, self.used.videos, final)
            self.recorder.note(weights=dict(self.used.weights), database=self.used.database)
            self._report(None)
            self.ledger.save()
            self.recorder.beat()

    def compute(self, stage: str, jobs: list[Job], place: Place, missing: set[str]) -> None:
        # So that `sta gc` keeps this stage's files even if the run is killed in it.
        self.save()
        tally, failed = self.stages[stage], self._causes(stage, jobs, place)
        made = self.ledger.sound(missing, fresh=True)
        self._whole |= made
        self._computed |= made
        tally.computed += len(made)
        tally.failed = sum(
            own == stage and url not in self._whole for url, own in self._stage_of.items()
        )
        if failed:
            self.failures += sorted({Failure(stage, j.label, c.text) for j, c in failed.items()})
            _raise_failures(f"The {stage} stage failed. What it finished is kept", failed)
        if absent := missing - made:
            raise StaError(
                f"{min(absent)} was written, and is not there. Every worker must reach the store "
                "under the same URL."
            )

    def _causes(self, stage: str, jobs: list[Job], place: Place) -> dict[Job, Cause]:
        """Does the jobs, and says why those that failed did."""
        size, done, failed = sum(job.size for job in jobs), 0, dict[Job, Cause]()
        self._report({"stage": stage, "done": 0, "total": size})
        # One job has no progress to show here. If it trains, it draws its own bar.
        with progress(stage, size, "items", hidden=len(jobs) == 1) as bar:
            for batch, outcome in self.execute(stage, jobs, place):
                failed |= {batch[index]: cause for index, cause in outcome.causes.items()}
                self.stages[stage].cpu_seconds += outcome.cpu_seconds
                bar.update(weight := sum(job.size for job in batch))
                self._report({"stage": stage, "done": (done := done + weight), "total": size})
        return failed

    def _report(self, progress: dict[str, Any] | None) -> None:
        if self.recorder:
            failures = [failure._asdict() for failure in self.failures]
            self.recorder.note(stages=self.tallies(), progress=progress, failures=failures)


def _one_by_one(jobs: list[Job]) -> Iterator[tuple[Sequence[Job], Outcome]]:
    return (([job], attempt([job])) for job in jobs)


def _raise_failures(subject: str, failed: dict[Job, Cause]) -> None:
    failures = sorted({(job.label, cause.text) for job, cause in failed.items()})
    if not all(cause.blames_video for cause in failed.values()):
        raise_faults(subject, [f"{video}: {text}" if video else text for video, text in failures])
    by_video = groupby(failures, lambda failure: failure[0])
    raise_bad_videos(subject, {v: "; ".join(text for _, text in own) for v, own in by_video})
