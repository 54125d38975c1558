"""The Prefect flows, and serving them. prefect.yaml deploys the same three to a work pool."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import prefect
from prefect import flow
from prefect.artifacts import create_markdown_artifact, create_table_artifact
from prefect.types.entrypoint import EntrypointType
from pydantic import ValidationError

from sta_core.credentials import redacted
from sta_core.errors import StaError, invalid
from sta_core.names import METRIC_NAMES, VARIANT_NAMES
from sta_core.settings.loading import load_settings
from sta_flows import printing
from sta_flows.cluster import Cluster
from sta_flows.commands import Request, perform, request_for
from sta_flows.outputs import Url
from sta_flows.runtime import has_prefect_server
from sta_tasks.tracked import TrackedRunner


@flow(name="sta-run", persist_result=False)
def run(manifest: str, store: str, settings: list[str]) -> dict[str, Any]:
    """Predict every video of the manifest, with those that were added to its folder."""
    return _tracked(request_for("run", store, ["rescan=true", *settings], manifest))


@flow(name="sta-rebuild", persist_result=False)
def rebuild(manifest: str, store: str, settings: list[str]) -> dict[str, Any]:
    """Build the affordance database, and make it the latest."""
    return _tracked(request_for("rebuild", store, ["rescan=true", *settings], manifest))


@flow(name="sta-submit", persist_result=False)
def submit(manifest: str, store: str, settings: list[str]) -> dict[str, Any]:
    """Predict the test split, and write the leaderboard's file."""
    return _tracked(request_for("submit", store, ["rescan=true", *settings], manifest))


@flow(persist_result=False)
def command(request: Request) -> dict[str, Any]:
    return _tracked(request)


def run_as_flow(request: Request) -> dict[str, Any]:
    _check_server()
    return command.with_options(name=f"sta-{request['command']}")(request)


def serve(
    *settings: str,
    manifest: Url,
    store: Url = "sta-store",
    cron: str = "0 2 * * *",
    name: str = "default",
) -> None:
    """Deploy the three flows, with `run` on a schedule, and run them here until stopped."""
    load_settings(*settings)
    request = request_for("run", store, settings, manifest)
    parameters = {"manifest": request["manifest"], "store": request["store"], "settings": settings}
    _check_server()
    try:
        deployments: list[Any] = [
            each.to_deployment(
                name,
                cron=cron if each is run else None,
                parameters=parameters,
                entrypoint_type=EntrypointType.MODULE_PATH,
            )
            for each in (run, rebuild, submit)
        ]
    except ValidationError as error:
        raise invalid("Cannot deploy", error) from None
    # One at a time: each takes the whole machine, or the whole cluster.
    prefect.serve(*deployments, limit=1)


def _check_server() -> None:
    if not has_prefect_server():
        raise StaError(
            "Schedules need a Prefect server. Run `prefect server start`, and set PREFECT_API_URL."
        )
    with prefect.get_client(sync_client=True) as client:
        if error := client.api_healthcheck():
            raise StaError(f"The Prefect server at {client.api_url} does not answer: {error}")


def _tracked(request: Request) -> dict[str, Any]:
    key = f"sta-{request['command']}"
    with (
        _reporting_errors(key),
        Cluster(load_settings(*request["settings"])) as cluster,
    ):
        result = perform(request, TrackedRunner(cluster))
    # A command with a result of another shape is told of by its stages alone.
    _summarise(key, printing.flow({"outputs": {}, **result}))
    if metrics := result.get("metrics"):
        rows = [
            {"variant": VARIANT_NAMES[variant], **{t: scores[m] for m, t in METRIC_NAMES.items()}}
            for variant, scores in metrics.items()
        ]
        create_table_artifact(rows, f"{key}-metrics", "Top-5 mAP, in percent")
    return result


@contextmanager
def _reporting_errors(key: str) -> Iterator[None]:
    """Prefect logs an error's causes, and those are not redacted."""
    try:
        yield
    except StaError as error:
        _summarise(key, f"{error}\n\n{printing.stages(error.details.get('stages', {}))}")
        raise error from None
    except Exception as error:
        _summarise(key, text := redacted("".join(traceback.format_exception(error))))
        raise RuntimeError(text) from None


def _summarise(key: str, text: str) -> None:
    # As an indented block, so that a video's name is never taken for Markdown.
    create_markdown_artifact(
        "\n".join(f"    {line}" for line in text.splitlines()), f"{key}-summary"
    )
