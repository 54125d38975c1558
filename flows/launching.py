"""Plan a request, and start only what its work needs."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

from sta_core.errors import StaError
from sta_core.store.runs import Recorder
from sta_flows.commands import Request, Withdrawn, perform
from sta_tasks.jobs import Job, Outcome, Place, Runner


def launch(request: Request) -> dict[str, Any]:
    """A run that must stop, or has nothing to do, imports neither Dask nor Prefect."""
    try:
        return perform(request, _Planner())
    except _WorkPending:
        pass
    # The stages report for themselves. Prefect reads this as it is imported.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    from sta_flows.runtime import orchestrate

    return orchestrate(request)


def diagnose(request: Request) -> dict[str, Any]:
    """What the request lacks, and else its first stage with work to do."""
    try:
        perform(request, _Observer(), recover=False)
    except StaError as error:
        return {"lacks": error.details.get("faults", [str(error)]), "next_stage": None}
    except _WorkPending as pending:
        return {"lacks": [], "next_stage": pending.args[0]}
    return {"lacks": [], "next_stage": None}


class _WorkPending(Withdrawn):
    """Its argument is the stage."""


class _Planner(Runner):
    def execute(
        self, stage: str, jobs: list[Job], place: Place
    ) -> Iterator[tuple[Sequence[Job], Outcome]]:
        raise _WorkPending(stage)


class _Observer(_Planner):
    """Looking changes nothing."""

    def attach(self, recorder: Recorder) -> None:
        pass

    def publish(self, url: str) -> None:
        pass
