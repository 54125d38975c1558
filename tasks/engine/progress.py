"""Count what each stage has done, for the terminal, the run's record and Prefect."""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from sta_core.progress import progress
from sta_core.store.runs import Failure, Recorder
from sta_tasks.engine.jobs import Job
from sta_tasks.engine.plan import Plan
from sta_tasks.engine.stage import Stage
from sta_tasks.engine.tracking import Tracker

log = logging.getLogger(__name__)
COMPUTED, REUSED, FAILED = COUNTS = ("computed", "reused", "failed")


class Progress:
    """A stage's `seconds` run from its first job to its last, so those of two stages overlap."""

    def __init__(self, recorder: Recorder, tracker: Tracker) -> None:
        self.recorder, self.tracker = recorder, tracker
        self.failures: list[Failure] = []
        self.states: dict[str, str] = {}
        self._makers: dict[str, str] = {}
        self._tallies: dict[str, Any] = defaultdict(Counter)
        self._done, self._totals = Counter[str](), dict[str, int]()
        self._running: dict[str, tuple[Any, float]] = {}

    def tallies(self) -> dict[str, dict[str, Any]]:
        facts = (*COUNTS, "seconds", "cpu_seconds")
        return {stage: {f: tally[f] for f in facts} for stage, tally in self._tallies.items()}

    def planned(self, plan: Plan) -> None:
        self._done.clear()
        self._totals = {name: sum(u.size for u in units) for name, units in plan.pending.items()}
        for name, units in plan.graph.stages.items():
            new = [unit for unit in units if unit.url not in self.states]
            self._mark((unit for unit in new if unit.url not in plan.missing), REUSED)
            if new or name in plan.pending:
                self._tallies.setdefault(name, Counter())
                state = "Pending" if name in plan.pending else "Cached"
                # An earlier step of the flow may have made its weights.
                used = (getattr(p, "location", getattr(p, "url", "")) for p in units[0].parts)
                inputs = {*plan.graph.upstream(units), *filter(None, map(self._makers.get, used))}
                self.tracker.tell("task", name=name, state=state, inputs=sorted(inputs - {name}))
            self._makers |= {unit.url: name for unit in units if unit.kept}
        self._note()

    def started(self, name: str) -> None:
        if name not in self._running:
            # The driver's long stages, such as training, draw their own bars.
            bar = progress(name, self._totals[name], "items", hidden=self._totals[name] == 1)
            self._running[name] = bar, time.perf_counter()
            self.tracker.tell("state", name=name, state="Running")
            self._note()

    def ended(self, jobs: Sequence[Job], causes: dict[int, str], cpu_seconds: float) -> None:
        name, size = jobs[0].stage.name, sum(job.size for job in jobs)
        for place, job in enumerate(jobs):
            self._mark(job.units, FAILED if place in causes else COMPUTED)
        self.failures += {Failure(name, jobs[p].video, cause) for p, cause in causes.items()}
        self._tallies[name]["cpu_seconds"] += cpu_seconds
        self._done[name] += size
        self._running[name][0].update(size)
        if self._done[name] == self._totals[name]:
            self._close(name)
        self._note()

    def stopped(self, error: str = "") -> None:
        """End the stages that a failure before them, or this `error`, left unfinished."""
        for name in list(self._running):
            self._close(name, error)
        self._note()

    def _close(self, name: str, error: str = "") -> None:
        bar, since = self._running.pop(name)
        bar.close()
        tally, seconds = self._tallies[name], time.perf_counter() - since
        tally["seconds"] += seconds
        log.info("%s: computed %d in %.0f s", name, tally[COMPUTED], tally["seconds"])
        if tally[FAILED]:
            error = "\n".join(failure.cause for failure in self.failures if failure.stage == name)
        self.tracker.tell("state", name=name, state="Failed" if error else "Completed", text=error)

    def _mark(self, units: Iterable[Stage], state: str) -> None:
        for unit in units:
            if before := self.states.get(unit.url):
                self._tallies[unit.name][before] -= 1
            self._tallies[unit.name][state] += 1
            self.states[unit.url] = state

    def _note(self) -> None:
        running = [
            {"stage": n, "done": self._done[n], "total": self._totals[n]} for n in self._running
        ]
        self.recorder.note(
            stages=self.tallies(),
            progress=running[0] if running else None,
            running=running,
            failures=[failure._asdict() for failure in self.failures],
        )
