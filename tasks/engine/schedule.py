"""Hand out a plan's jobs as their inputs appear, so that all stages work at once."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import count

from sta_tasks.engine.jobs import Job
from sta_tasks.engine.plan import Plan
from sta_tasks.engine.stage import DRIVER, Stage

# A task costs a round trip through the scheduler, and later stages wait for its end. A stage that
# takes batches also has to fill its pipeline anew for each.
TASK_SECONDS, BATCHED_TASK_SECONDS, MOST_JOBS = 1.0, 30.0, 256


class Backlog:
    """One stage's ready jobs. The largest go first, so that the workers end together."""

    def __init__(self, seconds: float) -> None:
        self._heap, self._order = list[tuple[int, int, Job]](), count()
        self._seconds, self._left, self._rate = seconds, 0, 0.0

    def __bool__(self) -> bool:
        return bool(self._heap)

    def add(self, job: Job) -> None:
        heapq.heappush(self._heap, (-job.size, next(self._order), job))
        self._left += job.size

    def learn(self, batch: Sequence[Job], seconds: float) -> None:
        """The rate may only double each time: jobs that failed or were skipped seem quick."""
        rate = sum(job.size for job in batch) / max(seconds, 1e-3)
        self._rate = min(rate, 2 * self._rate) if self._rate else rate

    def take(self, workers: int) -> list[Job]:
        """A task's worth of jobs, or less towards the end."""
        room = min(self._rate * self._seconds, self._left / (2 * workers))
        batch = [heapq.heappop(self._heap)[2]]
        size = batch[0].size
        while self._heap and len(batch) < MOST_JOBS and size + self._heap[0][2].size <= room:
            batch.append(heapq.heappop(self._heap)[2])
            size += batch[-1].size
        self._left -= size
        return batch


class Schedule:
    """A job that fails is never finished, so those that need it are never ready."""

    def __init__(self, plan: Plan, on_start: Callable[[str], None]) -> None:
        self.jobs: list[Job] = []
        self._backlogs: dict[type[Stage], Backlog] = {}
        self._dependents, self._awaited = defaultdict(list), dict[Job, int]()
        self._on_start, by_stage = on_start, defaultdict(list)
        for units in plan.pending.values():
            for unit in units:
                by_stage[type(unit)].append(unit)
        for stage, units in by_stage.items():
            seconds = BATCHED_TASK_SECONDS if stage.takes_batches else TASK_SECONDS
            self._backlogs[stage] = Backlog(seconds)
            for group in stage.jobs(units):
                inputs = {url for unit in group for url in plan.graph.inputs[unit.url]}
                self.jobs.append(job := Job(group, sorted(inputs)))
                for url in (awaited := inputs & plan.missing):
                    self._dependents[url].append(job)
                self._wait(job, len(awaited))

    def ready(self, for_workers: bool = False) -> list[type[Stage]]:
        """The stages with a job to take, earliest first, so that a CPU loads each model once."""
        stages = (stage for stage, backlog in self._backlogs.items() if backlog)
        return [stage for stage in stages if not (for_workers and stage.resource is DRIVER)]

    def take(self, stage: type[Stage], workers: int = 1) -> list[Job]:
        self._on_start(stage.name)
        return self._backlogs[stage].take(workers)

    def finish(self, jobs: Sequence[Job], seconds: float) -> None:
        if jobs:
            self._backlogs[jobs[0].stage].learn(jobs, seconds)
        for unit in (unit for job in jobs for unit in job.units):
            for job in self._dependents.pop(unit.url, ()):
                self._wait(job, self._awaited[job] - 1)

    def _wait(self, job: Job, inputs: int) -> None:
        self._awaited[job] = inputs
        if not inputs:
            self._backlogs[job.stage].add(job)
