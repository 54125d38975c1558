"""Run jobs on a Dask cluster whose workers may come and go."""

import logging
import sys
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import replace
from socket import gethostname
from threading import Event
from typing import Protocol

from distributed import Client, Future, KilledWorker
from distributed.comm import CommClosedError

from sta_core.errors import StaError
from sta_core.store import files
from sta_core.store.runs import code_version
from sta_tasks.batching import Backlog
from sta_tasks.jobs import Cause, Job, Outcome, Place, Runner, attempt

log = logging.getLogger(__name__)
# One runs and one waits beside it, so that a worker never idles while the driver answers.
TASKS_A_WORKER = 2
FEWEST_SHARDS_A_GPU_TASK = 4
POLL_SECONDS = 5.0
# Dask tries a task on four workers before it gives it up. A job may end so this often.
DEATHS_A_JOB = 2
DEATHS = "every worker that took it died, perhaps for memory"


class Workers(Protocol):
    is_own: bool

    def client_for(self, place: Place) -> Client: ...

    def needs(self, place: Place) -> dict[str, int]:
        """Dask's resources."""

    def count(self, stage: str, needs: dict[str, int]) -> int:
        """Those that can serve a stage. While there are none, it waits."""


class Batch:
    """Not a list or a dataclass, which Dask would walk through at every submission.

    `code` is the version that must do the jobs, if the workers may have another.
    """

    def __init__(self, jobs: Sequence[Job], code: dict[str, str] | None = None) -> None:
        self.jobs, self.code = jobs, code


def _outcome_or_error(batch: Batch) -> Outcome | StaError:
    """An error that was raised would have the worker log a traceback."""
    try:
        return attempt_missing(batch)
    except StaError as error:
        return error


def attempt_missing(batch: Batch) -> Outcome:
    """A worker that was lost, or another run, may have done some of the jobs by now."""
    # Its results would be stored under keys that stand for the driver's code.
    if batch.code and batch.code != code_version():
        raise StaError(
            f"A worker on {gethostname()} has other code than this machine. Install the same "
            "release on both, and restart the workers."
        )
    with ThreadPoolExecutor() as pool:
        done = list(pool.map(lambda job: all(map(files.exists, job.outputs)), batch.jobs))
    pairs = zip(batch.jobs, done, strict=True)
    outcome = attempt([replace(job, work=_nothing) if is_done else job for job, is_done in pairs])
    # The driver may train on this GPU next.
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        torch.cuda.empty_cache()
    return outcome


class ClusterRunner(Runner):
    def __init__(self, workers: Workers) -> None:
        super().__init__()
        self.workers = workers

    def distribute(
        self, stage: str, jobs: list[Job], place: Place
    ) -> Iterator[tuple[Sequence[Job], Outcome]]:
        try:
            yield from self._submit(stage, jobs, place)
        except (CancelledError, CommClosedError, ConnectionError) as error:
            raise StaError(
                f"The Dask scheduler was lost in the {stage} stage ({error}). "
                "What was finished is kept."
            ) from None

    def _submit(
        self, stage: str, jobs: list[Job], place: Place
    ) -> Iterator[tuple[Sequence[Job], Outcome]]:
        client, backlog = self.workers.client_for(place), Backlog(jobs)
        running: dict[Future, list[Job]] = {}
        suspects, deaths, ended = deque[Job](), Counter[Job](), Event()

        code = None if self.workers.is_own else code_version()

        def start(batch: list[Job], needs: dict[str, int]) -> None:
            future = client.submit(
                _outcome_or_error, Batch(batch, code), resources=needs, pure=False
            )
            running[future] = batch
            future.add_done_callback(lambda _: ended.set())

        try:
            while backlog or running or suspects:
                count = self.workers.count(stage, needs := self.workers.needs(place))
                while backlog and len(running) < count * TASKS_A_WORKER:
                    start(backlog.take(count, FEWEST_SHARDS_A_GPU_TASK if needs else 1), needs)
                # Dask blames every task that a dead worker held, so these go alone, and last.
                if suspects and not running:
                    start([suspects.popleft()], needs)
                ended.wait(POLL_SECONDS)
                ended.clear()
                for future in [future for future in running if future.done()]:
                    batch = running.pop(future)
                    try:
                        if isinstance(outcome := future.result(), StaError):
                            raise outcome
                        backlog.learn(batch, outcome.seconds)
                    except KilledWorker:
                        deaths.update(batch)
                        if deaths[batch[0]] < DEATHS_A_JOB:
                            log.warning(
                                "%s: workers died on %d jobs; trying each alone", stage, len(batch)
                            )
                            suspects.extend(batch)
                            continue
                        # Only the frames stage opens the file, which may crash its decoder.
                        outcome = Outcome({0: Cause(DEATHS, blames_video=stage == "frames")})
                    yield batch, outcome
        finally:
            for future in running:
                future.release()


def _nothing() -> None:
    pass
