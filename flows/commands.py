"""What each command asks for, as plain data, and how a request is planned or carried out."""

import json
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from sta_core.credentials import redacted
from sta_core.datasets.folder import rescanned, with_current_identities
from sta_core.datasets.manifest import Manifest
from sta_core.errors import BadVideos, StaError, raise_bad_videos
from sta_core.names import METRIC_NAMES
from sta_core.settings.loading import load_settings
from sta_core.store import catalog, files, runs
from sta_core.store.files import Url
from sta_flows import printing
from sta_flows.demo import demo
from sta_flows.hotspots import score_hotspots
from sta_flows.importing import import_file
from sta_flows.predict import predict, submit
from sta_flows.rebuild import rebuild
from sta_flows.scene_build import build_scene
from sta_flows.train import train
from sta_flows.tune import tune
from sta_tasks.engine.resources import Resources, start_dask
from sta_tasks.engine.runner import Runner
from sta_tasks.engine.stage import Flow
from sta_tasks.engine.tracking import Tracker
from sta_tasks.workspace import Workspace

log = logging.getLogger(__name__)
# The command, the store and the settings. Then any manifest, any name, and the flow's own options.
Request = dict[str, Any]
Result = dict[str, Any]
FLOWS: dict[str, Callable[..., Flow[Result]]] = {
    "demo": demo,
    "import": import_file,
    "train": train,
    "rebuild": rebuild,
    "run": predict,
    "submit": submit,
    "tune": tune,
    "hotspots": score_hotspots,
    "scene": build_scene,
}
# These take the other videos through every stage when one fails.
DATASET_WIDE = ("run", "submit", "rebuild")


def request_for(
    command: str, store: Url, settings: Sequence[str], manifest: Url | None = None, **options: Any
) -> Request:
    request = {"command": command, "store": files.absolute(store), "settings": [*settings]}
    options["manifest"] = manifest and files.absolute(manifest)
    return request | {name: value for name, value in options.items() if value}


def plan(request: Request) -> Result:
    """What would be computed and why, up to the first step whose results decide the next."""
    with Resources(load_settings(*request["settings"]), start_dask) as resources:
        runner = Runner(store := request["store"], runs.Recorder(store, ""), Tracker(), resources)
        stages = runner.explain(_flow(request, space := _workspace(request, runner)))
    return {"stages": stages, "missing": dict(space.skipped), "used": space.describe(runner.models)}


def perform(request: Request, start_workers: Any = start_dask, flow_run: str = "") -> Result:
    """The flow's result, with each stage's tally under `stages` and its record's id as `run`.

    Without `start_workers`, all is done in this process, and Prefect is not told. `flow_run` is
    that of the deployment that it runs in, if any.
    """
    settings, store = load_settings(*request["settings"]), request["store"]
    if name := request.get("name"):
        catalog.check_name(name)
    recorder = runs.Recorder(store, request["command"], request | {"store": ""})
    recorder.note(request=request, settings=settings)
    result: Result = {"run": recorder.id}
    with (
        _tracked(
            request, settings.prefect if start_workers else "never", flow_run, result
        ) as tracker,
        Resources(settings, start_workers) as resources,
        Runner(request.get("out") or store, recorder, tracker, resources).recording() as runner,
    ):
        result |= _without_bad_videos(request, _workspace(request, runner), runner)
        result |= {"stages": runner.progress.tallies(), "device": resources.device}
        scores = result.get("metrics", {}).items()
        metrics = {variant: {name: own[name] for name in METRIC_NAMES} for variant, own in scores}
        recorder.note(outputs=dict(result["outputs"]), metrics=metrics, used=result["used"])
    if name:
        made = tuple(kind for kind in catalog.KINDS if kind in result["outputs"])
        catalog.give_name(store, name, recorder.id, made or catalog.KINDS)
    return result


def _workspace(request: Request, runner: Runner) -> Workspace:
    store, settings = request["store"], runner.resources.settings
    space = Workspace(store, settings, tuple(request["settings"]), runner=runner)
    if not (url := request.get("manifest")):
        return space
    refreshed = rescanned if settings.rescan else with_current_identities
    manifest = refreshed(Manifest.load(url), url, store)
    if request["command"] not in DATASET_WIDE:
        raise_bad_videos("These videos cannot be read", manifest.unreadable)
    return replace(space, manifest=manifest, manifest_url=url, skipped=manifest.unreadable)


def _flow(request: Request, space: Workspace) -> Flow[Result]:
    own = request.keys() - {"command", "store", "settings", "manifest", "name"}
    return FLOWS[request["command"]](space, **{name: request[name] for name in own})


def _without_bad_videos(request: Request, space: Workspace, runner: Runner) -> Result:
    """Planning is cheap, so it starts the flow again without the videos that failed."""
    runner.recorder.note(inputs=space.manifest.summary(), missing=dict(space.skipped))
    try:
        result = runner.follow(lambda: _flow(request, space))
    except BadVideos as error:
        if request["command"] not in DATASET_WIDE or error.causes.keys() <= space.skipped.keys():
            raise
        log.warning("%s\nGoing on with the other videos", error)
        skipped = {**space.skipped, **error.causes}
    else:
        return {"missing": dict(space.skipped), "used": space.describe(runner.models), **result}
    return _without_bad_videos(request, replace(space, skipped=skipped), runner)


@contextmanager
def _tracked(request: Request, mode: str, flow_run: str, result: Result) -> Iterator[Tracker]:
    """Prefect gets how the run ended, and its `result` as artifacts."""
    name, state, message = f"sta-{request['command']}", "Cancelled", ""
    if flow_run or (name, mode) == ("sta-demo", "auto"):
        mode = "always"
    tracker = Tracker(mode, name=name, parameters={"request": request}, run=flow_run)
    if flow_run:
        tracker.start()
    summary = ""
    try:
        yield tracker
        state, summary = "Completed", printing.flow(result)
    except Exception as error:
        tallies = error.details.get("stages", {}) if isinstance(error, StaError) else {}
        state, message, summary = "Failed", str(error), f"{error}\n\n{printing.stages(tallies)}"
        raise
    finally:
        # As an indented block, so that a video's name is never taken for Markdown.
        block = "\n".join(f"    {line}" for line in redacted(summary).splitlines())
        tracker.tell("artifact", key=f"{name}-summary", type="markdown", data=block)
        if rows := printing.metric_rows(result.get("metrics", {})):
            tracker.tell("artifact", key=f"{name}-metrics", type="table", data=json.dumps(rows))
        tracker.end(state, message)
