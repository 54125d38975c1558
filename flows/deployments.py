"""The Prefect deployments, and serving them. prefect.yaml deploys the same to a work pool.

A deployment called NAME runs with the weights and the database named `schedule-NAME`.
"""

import logging
import re
import traceback
from typing import Any

import prefect
from prefect import flow, runtime
from prefect.types.entrypoint import EntrypointType
from pydantic import ValidationError

from sta_core.credentials import redacted
from sta_core.errors import StaError, invalid
from sta_core.settings.loading import describe, load_settings
from sta_core.store import catalog, files
from sta_core.store.files import Url
from sta_flows.commands import Request, Result, perform, plan, request_for
from sta_flows.outputs import check_suffix, protect_inputs
from sta_tasks.engine.tracking import has_server
from sta_tasks.engine.versions import PACKAGES

log = logging.getLogger(__name__)


@flow(name="sta-run", persist_result=False)
def run(manifest: str, store: str, settings: list[str], out: str = "") -> Result:
    """Predict every video of the manifest, with those that were added to its folder."""
    newest = f"{files.absolute(store)}/schedules/{_schedule()}/predictions.parquet"
    return _deployed("run", store, settings, manifest, exports=[newest, *filter(None, [out])])


@flow(name="sta-rebuild", persist_result=False)
def rebuild(manifest: str, store: str, settings: list[str]) -> Result:
    """Build the affordance database, and make it the schedule's."""
    return _deployed("rebuild", store, settings, manifest, name=catalog.SCHEDULE + _schedule())


@flow(name="sta-submit", persist_result=False)
def submit(manifest: str, store: str, settings: list[str]) -> Result:
    """Predict the test split, and write the leaderboard's file."""
    return _deployed("submit", store, settings, manifest)


@flow(name="sta-train", persist_result=False)
def train(manifest: str, store: str, settings: list[str], model: str = "all") -> Result:
    """Train new weights. The schedule keeps its own until `sta name` moves it."""
    return _deployed("train", store, settings, manifest, model=model)


def serve(
    *settings: str,
    manifest: Url,
    store: Url = "sta-store",
    cron: str = "0 2 * * *",
    name: str = "default",
    out: Url | None = None,
) -> None:
    """Deploy the four flows, with `run` on a schedule, and run them here until stopped."""
    check_suffix(out, ".parquet", ".csv")
    protect_inputs(out, settings, manifest=manifest, store=store)
    places = {"manifest": files.absolute(manifest), "store": files.absolute(store)}
    own: dict[str, Any] = {run.name: {"out": files.absolute(out)} if out else {}}
    _check_server()
    try:
        deployments: list[Any] = [
            each.to_deployment(
                name,
                cron=cron if each is run else None,
                parameters={**places, "settings": settings, **own.get(each.name, {})},
                entrypoint_type=EntrypointType.MODULE_PATH,
            )
            for each in (run, rebuild, submit, train)
        ]
    except ValidationError as error:
        raise invalid("Cannot deploy", error) from None
    pins = _pin(places["store"], _schedule(name))
    try:
        used = plan(_request("run", store, settings, manifest, _schedule(name)))["used"]
    except StaError:
        for url in pins:
            files.remove(url)
        raise
    for role, model in used.items():
        log.info("The schedule's %s: %s", role, model["location"])
    log.info("To move it: `sta name %s latest`", catalog.SCHEDULE + _schedule(name))
    # One at a time: each takes the whole machine, or the whole cluster.
    prefect.serve(*deployments, limit=1)


def _schedule(name: str = "") -> str:
    return re.sub(r"[^\w-]", "_", name or runtime.deployment.name or "default", flags=re.ASCII)


def _pin(store: str, schedule: str) -> list[str]:
    """Give a schedule the latest of each kind that it has none of. Gives the new pointers."""
    name = catalog.SCHEDULE + schedule
    lacking = tuple(kind for kind in catalog.KINDS if name not in catalog.names(store, kind))
    named = catalog.give_name(store, name, catalog.LATEST, lacking)
    return [f"{store}/{catalog.FOLDERS[kind]}/{name}.json" for kind in named]


def _request(command: str, store: Url, settings: Any, manifest: Url, schedule: str) -> Request:
    """Any other name or URL in the settings holds, but `latest` means the schedule's own."""
    own, stated = catalog.SCHEDULE + schedule, describe(load_settings(*settings))
    selectors = ("weights.", "affordances.database")
    pinned = [k for k, value, _ in stated if k.startswith(selectors) and value == catalog.LATEST]
    layers = ["rescan=true", *settings, *(f"{key}={own}" for key in pinned)]
    return request_for(command, store, layers, manifest)


def _deployed(command: str, store: str, settings: Any, manifest: str, **options: Any) -> Result:
    for package in PACKAGES:
        logging.getLogger(package).setLevel(logging.INFO)
    # Prefect logs an error's causes, and those are not redacted.
    try:
        _pin(files.absolute(store), _schedule())
        request = _request(command, store, settings, manifest, _schedule())
        return perform(request | options, flow_run=str(runtime.flow_run.id))
    except StaError as error:
        raise error from None
    except Exception as error:
        raise RuntimeError(redacted("".join(traceback.format_exception(error)))) from None


def _check_server() -> None:
    if not has_server():
        raise StaError(
            "Schedules need a Prefect server. Run `prefect server start`, and set PREFECT_API_URL."
        )
    with prefect.get_client(sync_client=True) as client:
        if error := client.api_healthcheck():
            raise StaError(f"The Prefect server at {client.api_url} does not answer: {error}")
