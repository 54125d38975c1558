"""Run each batch of jobs as a Prefect task, so that the server shows it."""

from typing import Any

from distributed import Client, Future
from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect_dask.client import PrefectDaskClient as PrefectDaskClient

from sta_tasks.jobs import Outcome, attempt
from sta_tasks.orchestrated import Batch, ClusterRunner, attempt_missing


class JobsFailed(Exception):
    """Fails the task in Prefect, once its other jobs are done. Its argument is the outcome."""


# The store is the cache: an output's key says if it exists.
@task(cache_policy=NO_CACHE, persist_result=False)
def run_batch(batch: Batch, on_worker: bool) -> Outcome:
    outcome = attempt_missing(batch) if on_worker else attempt(batch.jobs)
    if outcome.causes:
        raise JobsFailed(outcome)
    return outcome


class TrackedRunner(ClusterRunner):
    """Its workers' client must be a `PrefectDaskClient`."""

    def run_here(self, stage: str, batch: Batch) -> Outcome:
        return self.outcome_of(run_batch.with_options(name=stage)(batch, False, return_state=True))

    def submit(self, client: Client, stage: str, batch: Batch, needs: dict[str, int]) -> Future:
        named = run_batch.with_options(name=stage)
        return client.submit(named, batch, True, resources=needs, pure=False, return_type="state")

    def outcome_of(self, result: Any) -> Outcome:
        try:
            return result.result()
        except JobsFailed as error:
            return error.args[0]
