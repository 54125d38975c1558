"""Run a request on a Dask cluster, and as a Prefect flow where there is a server to tell."""

from typing import Any

from prefect.settings import get_current_settings

from sta_core.settings.loading import load_settings
from sta_flows.cluster import Cluster
from sta_flows.commands import Request, perform
from sta_tasks.orchestrated import ClusterRunner


def orchestrate(request: Request) -> dict[str, Any]:
    if has_prefect_server():
        from sta_flows.deployments import run_as_flow

        return run_as_flow(request)
    with Cluster(load_settings(*request["settings"])) as cluster:
        return perform(request, ClusterRunner(cluster))


def has_prefect_server() -> bool:
    """A temporary one would take longer to start than many runs take, and nobody would see it."""
    return bool(get_current_settings().api.url)
