"""What each command asks for, as plain data that a Prefect flow can take as its parameters."""

from dataclasses import asdict
from typing import Any, NotRequired

from typing_extensions import TypedDict

from sta_core.datasets.manifest import Manifest
from sta_core.errors import StaError
from sta_core.settings.loading import load_settings
from sta_core.store import files
from sta_core.store.keys import keyed_url
from sta_flows.demo import demo
from sta_flows.hotspots import score_hotspots
from sta_flows.importing import import_file
from sta_flows.predict import predict, predict_and_film
from sta_flows.rebuild import rebuild
from sta_flows.train import train
from sta_flows.tune import tune
from sta_tasks.jobs import Runner
from sta_tasks.workspace import Workspace

REPORTING = ("demo", "run", "submit")


class Request(TypedDict):
    command: str
    store: str
    settings: list[str]
    manifest: NotRequired[str]
    model: NotRequired[str]
    file: NotRequired[str]
    video: NotRequired[str]


def perform(request: Request, runner: Runner) -> dict[str, Any]:
    """The command's result, with each stage's tally under `stages`."""
    # Failures stop a run before its report, so the attempt that ends well tells of them.
    record = keyed_url(
        f"{request['store']}/failures",
        request["command"],
        request.get("manifest"),
        request["settings"],
        suffix=".json",
    )
    earlier = (
        [tuple(failure) for failure in files.read_json(record)] if files.exists(record) else []
    )
    runner.failures = list(earlier)
    try:
        result = _dispatch(request, runner)
    except StaError as error:
        if request["command"] in REPORTING and runner.failures != earlier:
            files.write_json(record, list(dict.fromkeys(runner.failures)))
        error.details["stages"] = _tallies(runner)
        raise
    return {"stages": _tallies(runner), **result}


def _dispatch(request: Request, runner: Runner) -> dict[str, Any]:
    command, store, layers = request["command"], request["store"], tuple(request["settings"])
    settings = load_settings(*layers)
    if command == "demo":
        return demo(store, settings, layers, runner)
    space = None
    if manifest := request.get("manifest"):
        space = Workspace(store, manifest, Manifest.load(manifest), settings, layers)
    if command == "import":
        return import_file(store, request["model"], request["file"], layers, runner, space)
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
        return predict(space, runner, ("test",))
    if video := request.get("video"):
        return predict_and_film(space, runner, video)
    return predict(space, runner)


def _tallies(runner: Runner) -> dict[str, dict[str, Any]]:
    return {stage: asdict(tally) for stage, tally in runner.stages.items()}
