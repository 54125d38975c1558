"""Run a request on a Dask cluster, and as a Prefect flow where there is a server to tell."""

import os
import sys
import tomllib
from pathlib import Path
from typing import Any

from sta_core.errors import StaError
from sta_core.settings.loading import load_settings
from sta_flows.cluster import Cluster
from sta_flows.commands import Request, perform
from sta_tasks.orchestrated import ClusterRunner

PREFECT_VARIABLES = {"PREFECT_API_URL", "PREFECT_PROFILES_PATH"}
PREFECT_FILES = (".env", "prefect.toml")


def orchestrate(request: Request) -> dict[str, Any]:
    if has_prefect_server():
        from sta_flows.deployments import run_as_flow

        return run_as_flow(request)
    with Cluster(load_settings(*request["settings"])) as cluster:
        return perform(request, ClusterRunner(cluster))


def has_prefect_server() -> bool:
    """A temporary one would take longer to start than many runs take, and nobody would see it."""
    # Prefect takes over a second to import, so it is asked only where it could have been set up.
    profiles = Path(os.environ.get("PREFECT_HOME") or Path.home() / ".prefect", "profiles.toml")
    is_named = "prefect" in sys.modules or not PREFECT_VARIABLES.isdisjoint(
        map(str.upper, os.environ)
    )
    has_file = any(map(os.path.exists, (str(profiles), *PREFECT_FILES)))
    if not (is_named or has_file or _project_names_prefect()):
        return False
    from prefect.settings import get_current_settings

    return bool(get_current_settings().api.url)


def _project_names_prefect() -> bool:
    try:
        with open("pyproject.toml", "rb") as file:
            return "prefect" in tomllib.load(file).get("tool", {})
    except FileNotFoundError:
        return False
    except (OSError, ValueError) as error:
        raise StaError(f"Cannot read pyproject.toml for Prefect's settings: {error}") from error
