"""Run jobs on Dask: on a scheduler whose address is given, or on a cluster of its own."""

import logging
import os
import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack
from functools import cached_property
from socket import gethostname
from threading import Event
from unittest.mock import patch

from distributed import Client, Future, KilledWorker, Scheduler, SpecCluster
from distributed.comm import CommClosedError

from sta_core.errors import StaError
from sta_core.settings.pipeline import Settings
from sta_tasks.engine import workers
from sta_tasks.engine.jobs import Failure, Job, Outcome, attempt
from sta_tasks.engine.schedule import Schedule
from sta_tasks.engine.stage import GPU, Stage
from sta_tasks.engine.versions import code_version
from sta_tasks.frames import Frames

log = logging.getLogger(__name__)
# It logs a traceback, as information, when a worker is stopped with a message on its way.
logging.getLogger("distributed.batched").setLevel(logging.WARNING)
# One task runs and one waits beside it, so that a worker never idles while the driver answers.
TASKS_A_WORKER, POLL_SECONDS = 2, 0.5
DEATHS = "every worker that took it died, perhaps for memory"


class _Task:
    """Not a list or a dataclass, which Dask would walk through at every submission."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        self.jobs, self.code = jobs, code_version()

    def __call__(self) -> Outcome | StaError:
        """An error that was raised would have the worker log a traceback."""
        if self.code != code_version():
            return StaError(
                f"A worker on {gethostname()} has other code than this run. Install the same "
                "release on both, and start both again."
            )
        try:
            return attempt(self.jobs)
        except StaError as error:
            return error


class Cluster(ExitStack):
    """Nothing starts before a stage needs it. Leaving the block stops whatever did."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._settings, self._address = settings, settings.cluster.address
        self._seen = {"GPU"} if settings.device == "cuda" else set[str]()

    def has_gpus(self) -> bool:
        self._count("first", "")
        return "GPU" in self._seen

    def execute(self, schedule: Schedule) -> Iterator[tuple[Sequence[Job], Outcome]]:
        running: dict[Future, tuple[list[Job], str]] = {}
        suspects, tried_alone, ended = deque[Job](), set[Job](), Event()

        def submit(jobs: list[Job], pool: str) -> None:
            needs, key = {pool: 1} if pool else {}, f"{jobs[0].stage.name}-{os.urandom(8).hex()}"
            future = self._client.submit(_Task(jobs), key=key, resources=needs)
            running[future] = jobs, pool
            future.add_done_callback(lambda _: ended.set())

        try:
            while running or suspects or schedule.ready(for_workers=True):
                in_use = {pool: jobs[0].stage.name for jobs, pool in running.values()}
                counts = {pool: self._count(name, pool) for pool, name in in_use.items()}
                busy = Counter(pool for _, pool in running.values())
                for stage in schedule.ready(for_workers=True):
                    if (pool := self._pool(stage)) not in counts:
                        counts[pool] = self._count(stage.name, pool)
                    while busy[pool] < counts[pool] * TASKS_A_WORKER and stage in schedule.ready():
                        submit(schedule.take(stage, counts[pool]), pool)
                        busy[pool] += 1
                # Dask blames every task that a dead worker held, so these go alone, and last.
                if suspects and not running:
                    tried_alone.add(job := suspects.popleft())
                    submit([job], self._pool(job.stage))
                ended.wait(POLL_SECONDS)
                ended.clear()
                for future in [future for future in running if future.done()]:
                    jobs, _ = running.pop(future)
                    try:
                        outcome = future.result()
                    except KilledWorker:
                        if jobs[0] not in tried_alone:
                            log.warning("Workers died on %d jobs; trying each alone", len(jobs))
                            suspects.extend(jobs)
                            continue
                        # Only the frames stage opens the file, which may crash its decoder.
                        outcome = Outcome({0: Failure(DEATHS, issubclass(jobs[0].stage, Frames))})
                    if isinstance(outcome, StaError):
                        raise outcome
                    yield jobs, outcome
        except (CancelledError, CommClosedError, ConnectionError) as error:
            raise StaError(
                f"The Dask scheduler was lost ({error}). What was finished is kept."
            ) from None
        finally:
            for future in running:
                future.release()

    def _pool(self, stage: type[Stage]) -> str:
        """The Dask resource to ask for. Once a GPU was seen, it gets the models and only those."""
        if "" not in self._seen:
            self._count(stage.name, "")
        if "GPU" not in self._seen or self._settings.device == "cpu":
            return ""
        return "GPU" if stage.resource is GPU else "CPU" * ("CPU" in self._seen)

    def _count(self, stage: str, pool: str) -> int:
        """The workers of a pool, or of any. While there are none, it waits."""
        # Its own workers are restarted when they die, however short the wait that was asked for.
        patience = self._settings.cluster.wait_seconds
        patience = (
            patience if self._settings.cluster.address else max(patience, workers.JOIN_SECONDS)
        )
        lack = f"The {stage} stage needs a worker{f' that advertises {pool}=1' * bool(pool)}"
        if not (count := self._present()[pool]):
            log.warning("%s. Waiting up to %g s for one", lack, patience)
        deadline = time.monotonic() + patience
        while not count:
            if time.monotonic() >= deadline:
                raise StaError(
                    f"{lack}, and {self._address} has none. Start some with "
                    f"`sta worker {self._address}`{', or set device=cpu' * (pool == 'GPU')}."
                )
            time.sleep(POLL_SECONDS)
            count = self._present()[pool]
        return count

    def _present(self) -> Counter[str]:
        if self._client.status != "running":
            raise ConnectionError("its connection closed")
        present = self._client.scheduler_info(n_workers=-1)["workers"].values()
        counts = Counter(name for worker in present for name in ("", *worker["resources"]))
        # Other workers than ours advertise no CPU, and would be left idle.
        is_ours = counts[""] == counts["CPU"] + counts["GPU"]
        self._seen |= {name for name in counts if name != "CPU" or is_ours}
        return counts

    @cached_property
    def _client(self) -> Client:
        try:
            self._address = self._address or self._start()
            client = self.enter_context(Client(self._address, set_as_default=False))
            client.forward_logging("sta_core", logging.WARNING)
            return client
        except (OSError, RuntimeError, ValueError) as error:
            raise StaError(f"Cannot reach a Dask scheduler at {self._address}: {error}") from None

    def _start(self) -> str:
        gpus, host = workers.visible_gpus(self._settings.device), workers.LOOPBACK
        count = workers.worker_count(self._settings.workers)
        log.info("Starting Dask with %d CPU workers and %d GPU workers", count, len(gpus))
        own = self.enter_context(workers.specification(self._settings, gpus, host=host))
        options = {"host": host, "port": 0, "dashboard": False, "dashboard_address": f"{host}:0"}
        # This process keeps its own thread counts, for training.
        with patch.dict(os.environ):
            scheduler = {"cls": Scheduler, "options": options}
            cluster = self.enter_context(SpecCluster(own, scheduler, silence_logs=logging.ERROR))
        return cluster.scheduler_address
