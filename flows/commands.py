"""What each command asks for, as plain data, and the one way that a request is carried out."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, NotRequired, TypedDict

from sta_core.credentials import redacted
from sta_core.datasets.folder import rescanned, with_current_identities
from sta_core.datasets.manifest import Manifest
from sta_core.errors import BadVideos, DiskFull, StaError, raise_bad_videos
from sta_core.hardware import announce_device
from sta_core.names import METRIC_NAMES
from sta_core.settings.loading import load_settings
from sta_core.settings.pipeline import Settings
from sta_core.store import files
from sta_core.store.faults import Outage
from sta_core.store.runs import Recorder
from sta_flows.demo import demo
from sta_flows.hotspots import score_hotspots
from sta_flows.importing import import_file
from sta_flows.outputs import Url
from sta_flows.predict import predict, predict_and_film, submit
from sta_flows.rebuild import rebuild
from sta_flows.train import train
from sta_flows.tune import tune
from sta_tasks.jobs import Runner
from sta_tasks.workspace import Workspace

log = logging.getLogger(__name__)
# These take the other videos through every stage when one fails.
DATASET_WIDE = ("run", "submit", "rebuild")
NOTHING_COMPUTED = "none, since nothing had to be computed"


class Request(TypedDict):
    command: str
    store: str
    settings: list[str]
    manifest: NotRequired[str]
    model: NotRequired[str]
    file: NotRequired[str]
    out: NotRequired[str]
    video: NotRequired[str]
    classes: NotRequired[str]


class Withdrawn(Exception):
    """Ends a pass that is not to count as a run."""


def request_for(
    command: str, store: Url, settings: Sequence[str], manifest: Url | None = None
) -> Request:
    request: Request = {"command": command, "store": files.absolute(store), "settings": [*settings]}
    if manifest is not None:
        request["manifest"] = files.absolute(manifest)
    return request


def perform(request: Request, runner: Runner, recover: bool = True) -> dict[str, Any]:
    """The command's result, with each stage's tally under `stages` and its record's id as `run`.

    Planning is cheap, so it recovers by planning again: without the videos that failed, or with
    the files that proved damaged removed.
    """
    store, layers, used = request["store"], tuple(request["settings"]), runner.used
    settings, skipped = load_settings(*layers), dict[str, str]()
    with _recording(request, settings, runner) as recorder:
        space, device = None, ""

        def announce_once() -> None:
            nonlocal device
            if not device:
                device = _announce(request, settings)
                recorder.note(device=device)

        runner.before_work = announce_once
        if url := request.get("manifest"):
            manifest = Manifest.load(url)
            if settings.rescan:
                manifest = rescanned(manifest, url, store)
            else:
                manifest = with_current_identities(manifest, url, store)
            space = Workspace(store, url, manifest, settings, layers, skipped, used)
            skipped |= manifest.unreadable
            recorder.note(inputs=manifest.summary(), missing=dict(skipped))
            if request["command"] not in DATASET_WIDE:
                raise_bad_videos("These videos cannot be read", skipped)
        while True:
            try:
                result = _dispatch(request, settings, runner, space)
                break
            except Outage, DiskFull:
                raise
            except StaError as error:
                if not recover:
                    raise
                if runner.reopen(error):
                    continue
                causes = error.causes if isinstance(error, BadVideos) else {}
                if not (space and request["command"] in DATASET_WIDE and causes.keys() - skipped):
                    raise
                log.warning("%s\nGoing on with the other videos", error)
                skipped |= causes
                recorder.note(missing=dict(skipped))
                space = replace(space, _shards={})
        metrics = {
            variant: {name: scores[name] for name in METRIC_NAMES}
            for variant, scores in result.get("metrics", {}).items()
        }
        recorder.note(outputs=dict(result.get("outputs", {})), metrics=metrics)
    about = {"stages": runner.tallies(), "run": recorder.id, "device": device or NOTHING_COMPUTED}
    return {**about, "missing": skipped, **result}


def _announce(request: Request, settings: Settings) -> str:
    command = request["command"]
    is_conversion = command == "import" and not request.get("manifest")
    scheduler = "" if command in ("train", "demo") else settings.cluster.address
    return announce_device("cpu" if is_conversion else settings.device, scheduler)


@contextmanager
def _recording(request: Request, settings: Settings, runner: Runner) -> Iterator[Recorder]:
    purpose = {name: value for name, value in request.items() if name != "store"}
    recorder = Recorder(request["store"], request["command"], purpose)
    recorder.note(request=request, settings=settings)
    runner.attach(recorder)
    state: str | None = "stopped"
    try:
        yield recorder
        state = "done"
    except Withdrawn:
        state = None
        raise
    except Exception as error:
        state = "failed"
        recorder.note(error=redacted(str(error)))
        if isinstance(error, StaError):
            error.details |= {"stages": runner.tallies(), "run": recorder.id}
        if isinstance(error, Outage):
            recorder.fall_silent()
        raise
    finally:
        try:
            if state:
                with suppress(DiskFull):
                    runner.save(final=True)
            recorder.end(state)
        except StaError as error:
            recorder.fall_silent()
            log.warning("The run's record is not up to date. %s", error)


def _dispatch(
    request: Request, settings: Settings, runner: Runner, space: Workspace | None
) -> dict[str, Any]:
    command, store, layers = request["command"], request["store"], tuple(request["settings"])
    if command == "demo":
        return demo(store, settings, layers, runner)
    if command == "import":
        source = request["model"], request["file"], request.get("classes", "")
        return import_file(store, *source, layers, runner, space)
    if space is None:
        raise StaError(f"`sta {command}` needs a manifest")
    if command == "train":
        return train(space, runner, request["model"])
    if command == "rebuild":
        return rebuild(space, runner)
    if command == "hotspots":
        return score_hotspots(space, runner)
    if command == "tune":
        return tune(space, runner)
    if command == "submit":
        return submit(space, runner)
    if video := request.get("video"):
        return predict_and_film(space, runner, video)
    return predict(space, runner)
