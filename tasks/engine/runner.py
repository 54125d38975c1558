"""Plan some targets, and compute what is missing: in this process, or on workers."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Self

from sta_core.credentials import redacted
from sta_core.errors import DiskFull, StaError, Unreadable, raise_bad_videos, raise_faults
from sta_core.store import files
from sta_core.store.faults import Outage
from sta_core.store.ledger import Ledger
from sta_core.store.runs import Recorder, read_records
from sta_tasks.engine.jobs import Failure, Job, Outcome, attempt, lost_among
from sta_tasks.engine.plan import Graph, Plan
from sta_tasks.engine.progress import Progress
from sta_tasks.engine.resources import Resources
from sta_tasks.engine.schedule import Schedule
from sta_tasks.engine.stage import DRIVER, Flow, Stage
from sta_tasks.engine.tracking import Tracker
from sta_tasks.engine.versions import code_version, require_unedited

log = logging.getLogger(__name__)
TRAINERS = ("train", "demo", "scene")


class Runner:
    """Runs one flow, and keeps its record. `store` holds the outputs."""

    def __init__(
        self, store: str, recorder: Recorder, tracker: Tracker, resources: Resources
    ) -> None:
        self.recorder, self.resources, self.ledger = recorder, resources, Ledger(store)
        self.progress = Progress(recorder, tracker)
        self.models: dict[str, Any] = {}
        self._files, self._videos = set[str](), dict[str, str]()
        self._signatures: dict[str, dict[str, str]] = {}
        self._remade: set[str] = set()

    def follow[Result](self, start: Callable[[], Flow[Result]]) -> Result:
        """Take a flow to its end. If it finds one of its results damaged, it is started again."""
        flow = start()
        try:
            while True:
                if callable(step := next(flow)):
                    step()
                else:
                    self.run(step)
        except StopIteration as end:
            return end.value
        except Unreadable as error:
            if not self._discard(lost_among([error.url])):
                raise
        return self.follow(start)

    def explain(self, flow: Flow[Any]) -> dict[str, dict[str, Any]]:
        """What each stage would compute and why, up to the flow's first step with work."""
        ended = (r for r in read_records(self.recorder.store)[::-1] if r["state"] == "done")
        earlier = {name: own for r in ended for name, own in r.get("signatures", {}).items()}
        stages: dict[str, dict[str, Any]] = {}
        for plan in (self.plan(step) for step in flow if not callable(step)):
            stages |= plan.explain(earlier)
            if plan.missing:
                break
        return stages

    @contextmanager
    def recording(self) -> Iterator[Self]:
        """The record says how the block ended."""
        require_unedited()
        recorder, state = self.recorder, "stopped"
        try:
            yield self
            state = "done"
        except Exception as error:
            state = "failed"
            recorder.note(error=redacted(str(error)))
            if isinstance(error, StaError):
                error.details |= {"stages": self.progress.tallies(), "run": recorder.id}
            if isinstance(error, Outage):
                recorder.fall_silent()
            raise
        finally:
            try:
                with suppress(DiskFull):
                    self._save(final=True)
                recorder.end(state)
            except StaError as error:
                recorder.fall_silent()
                log.warning("The run's record is not up to date. %s", error)

    def plan(self, targets: Iterable[Stage]) -> Plan:
        """It writes nothing."""
        graph = Graph(targets)
        valid = self.ledger.survey(graph.units)
        missing = frozenset(url for url in graph.units if not valid.get(url))
        self.models |= graph.models
        return Plan(graph, missing, frozenset(missing & valid.keys()))

    def run(self, targets: Sequence[Stage]) -> None:
        """One bad video spares the rest. An input that proves to be lost is made again, once."""
        self.recorder.note(code=code_version())
        self.recorder.begin()
        while failed := self._execute(self.plan(targets)):
            if not self._discard(url for each in failed.values() for url in each.lost_inputs):
                _raise(failed)
            causes = {failure.cause for failure in failed.values()}
            # The next pass meets again whatever else failed.
            self.progress.failures = [f for f in self.progress.failures if f.cause not in causes]

    def _discard(self, urls: Iterable[str]) -> bool:
        """Remove damaged outputs, unless they were made again already. Says if there were any."""
        for url in sorted(lost := (set(urls) & self.progress.states.keys()) - self._remade):
            log.warning("%s is damaged or gone, and will be made again", url)
            files.remove(url)
        self._remade |= lost
        return bool(lost)

    def history(self) -> tuple[dict[str, Any], list[Any]]:
        """Each stage's tally, and the failures of this run and of the attempts before it."""
        failures = [*self.progress.failures, *self.recorder.earlier_failures()]
        return self.progress.tallies(), list(dict.fromkeys(failures))

    def _save(self, final: bool = False) -> None:
        """Bring the record and the ledger up to date."""
        if self.recorder.begun:
            self.recorder.needs(self._files, self._videos, final)
            self.ledger.save()
            self.recorder.beat()

    def _execute(self, plan: Plan) -> dict[Job, Failure]:
        self._record(plan)
        if not plan.missing:
            return {}
        schedule, failed, made = Schedule(plan, self.progress.started), dict[Job, Failure](), []
        shared = [job.seconds for job in schedule.jobs if job.stage.resource is not DRIVER]
        seconds, trains = sum(shared) - max(shared, default=0), self.recorder.command in TRAINERS
        workers = self.resources.workers_for(seconds, runs_models_here=trains)
        self.recorder.note(device=self.resources.device)
        self.progress.tracker.expect(seconds)
        self._save()  # So that `sta gc` keeps these files even if the run is killed.
        for url in sorted(plan.damaged):
            log.warning("%s is damaged, and will be made again", url)
            files.remove(url)
        try:
            for jobs, outcome in _outcomes(schedule, workers):
                done = [job for place, job in enumerate(jobs) if place not in outcome.failures]
                schedule.finish(done, outcome.seconds)
                made += [unit.url for job in done for unit in job.units]
                failed |= {jobs[place]: failure for place, failure in outcome.failures.items()}
                causes = {place: failure.cause for place, failure in outcome.failures.items()}
                self.progress.ended(jobs, causes, outcome.cpu_seconds)
        except BaseException as error:
            self.progress.stopped(redacted(str(error)) or type(error).__name__)
            raise
        self.progress.stopped()
        if absent := set(made) - self.ledger.survey(made, fresh=True).keys():
            raise StaError(
                f"{min(absent)} was written, and is not there. Every worker must reach the store "
                "under the same URL."
            )
        return failed

    def _record(self, plan: Plan) -> None:
        graph = plan.graph
        self._files |= {*graph.units, *graph.input_files}
        first = (unit for url, unit in graph.units.items() if not graph.inputs[url])
        videos = (unit.footage.video for unit in first if unit.footage)
        self._videos |= {video.url: video.identity for video in videos}
        self._signatures |= graph.signatures
        database = self.models.get("database")
        self.recorder.note(
            signatures=dict(self._signatures),
            database=database and {"location": database.url, "key": database.key},
            weights={
                role: {"location": model.location, "digest": model.digest}
                for role, model in self.models.items()
                if model is not database
            },
        )
        self.progress.planned(plan)


def _outcomes(schedule: Schedule, workers: Any) -> Iterator[tuple[Any, Outcome]]:
    """The driver's own jobs wait until the workers are idle, since training takes every core."""
    while ready := schedule.ready():
        if workers and schedule.ready(for_workers=True):
            yield from workers.execute(schedule)
        else:
            yield (jobs := schedule.take(ready[0])), attempt(jobs)


def _raise(failed: dict[Job, Failure]) -> None:
    others = {job: failure for job, failure in failed.items() if not failure.blames_video}
    subject = (
        f"The {next(iter(others or failed)).stage.name} stage failed. What it finished is kept"
    )
    causes = sorted({(job.video, failure.cause) for job, failure in failed.items()})
    if others:
        raise_faults(subject, [f"{video}: {cause}" if video else cause for video, cause in causes])
    raise_bad_videos(subject, dict(causes))
