"""Run each stage as a Prefect task, so that the server shows it.

A task for each batch would have every worker import Prefect, and call its server.
"""

from contextlib import suppress

from prefect import task
from prefect.cache_policies import NO_CACHE

from sta_core.credentials import redacted
from sta_tasks.jobs import Job, Place
from sta_tasks.orchestrated import ClusterRunner


class StageFailed(Exception):
    """What Prefect is told. It would log the error's own causes, and those are not redacted."""


class TrackedRunner(ClusterRunner):
    def compute(self, stage: str, jobs: list[Job], place: Place, missing: set[str]) -> None:
        compute, errors = super().compute, list[Exception]()

        # The store is the cache: an output's key says if it exists. It takes no arguments,
        # because Prefect would walk through every job.
        @task(name=stage, cache_policy=NO_CACHE, persist_result=False, retries=0)
        def tracked() -> None:
            try:
                compute(stage, jobs, place, missing)
            except Exception as error:
                errors.append(error)
                raise StageFailed(redacted(str(error))) from None

        with suppress(StageFailed):
            tracked()
        if errors:
            raise errors[0]
