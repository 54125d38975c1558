"""The flows as Python calls. Each returns what its command prints with `--json`.

`settings` are presets, YAML files and `key=value` overrides; later ones win. Workers are spawned
processes, so call these from under `if __name__ == "__main__":`.
"""

import logging
import os
from collections.abc import Iterator, Sequence
from typing import Any

from sta_core.errors import StaError
from sta_core.evaluation.submission import OFFICIAL_VERSION
from sta_core.settings.loading import load_settings
from sta_core.store import files
from sta_flows.commands import Request, perform
from sta_flows.single import hands as hands
from sta_flows.single import zones as zones
from sta_tasks.jobs import Job, Place, Runner

log = logging.getLogger(__name__)
Url = str | os.PathLike[str]


def demo(*settings: str, store: Url = "sta-demo") -> dict[str, Any]:
    """Generate a small world, train every model and run every stage."""
    return _launch(_request("demo", store, ("demo", *settings)))


def train(model: str, *settings: str, manifest: Url, store: Url = "sta-store") -> dict[str, Any]:
    """Train staformer, zones, encoder, hands, hotspots, or all that the settings need."""
    return _launch({**_request("train", store, settings, manifest), "model": model})


def import_weights(
    model: str, file: Url, *settings: str, store: Url = "sta-store", verify: Url | None = None
) -> dict[str, Any]:
    """Convert the authors' egovlp, staformer or zones checkpoint. `verify` is a manifest."""
    request = _request("import", store, settings, verify)
    request["model"], request["file"] = model, files.absolute(file)
    return _launch(request) if verify else perform(request, Runner())


def import_database(
    nodes: Url, *settings: str, manifest: Url, store: Url = "sta-store"
) -> dict[str, Any]:
    """Convert the authors' only_nodes.json, and the two descriptor files beside it."""
    request = _request("import", store, settings, manifest)
    request["model"], request["file"] = "database", files.absolute(nodes)
    return perform(request, Runner())


def rebuild(*settings: str, manifest: Url, store: Url = "sta-store") -> dict[str, Any]:
    """Build the affordance database from the train split."""
    return _launch(_request("rebuild", store, settings, manifest))


def run(*settings: str, manifest: Url, store: Url = "sta-store") -> dict[str, Any]:
    """Predict a split, and score it if it has labels."""
    return _launch(_request("run", store, settings, manifest))


def submit(
    *settings: str, manifest: Url, store: Url = "sta-store", out: Url | None = None
) -> dict[str, Any]:
    """Predict the test split. `out`, a .zip or .json, gets a copy of its submission."""
    kinds = {".zip": "zip", ".json": "submission"}
    if out and os.path.splitext(out)[1].lower() not in kinds:
        raise StaError(f"{out} must end in .zip or .json")
    result = _launch(_request("submit", store, settings, manifest))
    if (version := load_settings(*settings).submission.version) != OFFICIAL_VERSION:
        log.warning(
            "The public evaluator refuses version %s; check that your server takes it", version
        )
    if out:
        _deliver(result, kinds[os.path.splitext(out)[1].lower()], out)
    return result


def tune(
    *settings: str, manifest: Url, store: Url = "sta-store", out: Url | None = None
) -> dict[str, Any]:
    """Fit fusion on half of the val videos. `out`, a .yaml, gets a copy of the preset."""
    if out and not os.fspath(out).lower().endswith((".yaml", ".yml")):
        raise StaError(f"{out} must end in .yaml, or it cannot be given as settings")
    result = _launch(_request("tune", store, settings, manifest))
    if out:
        _deliver(result, "preset", out)
    return result


def report(
    *settings: str,
    manifest: Url,
    store: Url = "sta-store",
    out: Url | None = None,
    video: str | None = None,
) -> dict[str, Any]:
    """As `run`, with a copy of its page at `out`. With a `video`'s id, `out` is an MP4 of that."""
    suffix = ".mp4" if video else ".html"
    if out and not os.fspath(out).lower().endswith(suffix):
        raise StaError(f"{out} must end in {suffix}")
    request = _request("run", store, settings, manifest)
    if video:
        request["video"] = video
    result = _launch(request)
    if out:
        _deliver(result, "video" if video else "report", out)
    return result


def hotspots(*settings: str, manifest: Url, store: Url = "sta-store") -> dict[str, Any]:
    """Score the forecaster on the val split, beside two baselines."""
    return _launch(_request("hotspots", store, settings, manifest))


def doctor(
    *settings: str, manifest: Url, store: Url = "sta-store", command: str = "run"
) -> dict[str, Any]:
    """What `command` (run, submit, rebuild or train) still lacks, and else its first open stage."""
    if command not in ("run", "submit", "rebuild", "train"):
        raise StaError(f"{command!r} is not run, submit, rebuild or train")
    try:
        perform({**_request(command, store, settings, manifest), "model": "all"}, _Observer())
    except StaError as error:
        return {"lacks": error.details.get("faults", [str(error)]), "next_stage": None}
    except _WorkPending as pending:
        return {"lacks": [], "next_stage": pending.args[0]}
    return {"lacks": [], "next_stage": None}


class _WorkPending(Exception):
    """Its argument is the stage."""


class _Planner(Runner):
    def execute(
        self, stage: str, jobs: list[Job], place: Place
    ) -> Iterator[tuple[Sequence[Job], list[str]]]:
        raise _WorkPending(stage)


class _Observer(_Planner):
    def publish(self, url: str) -> None:
        """Looking changes nothing."""


def _deliver(result: dict[str, Any], output: str, out: Url) -> None:
    files.copy(result["outputs"][output], url := files.absolute(out))
    result["outputs"][output] = url


def _request(
    command: str, store: Url, settings: Sequence[str], manifest: Url | None = None
) -> Request:
    request: Request = {"command": command, "store": files.absolute(store), "settings": [*settings]}
    if manifest is not None:
        request["manifest"] = files.absolute(manifest)
    return request


def _launch(request: Request) -> dict[str, Any]:
    """Plan first: a run that must stop, or has nothing to do, starts no server and no cluster."""
    try:
        return perform(request, _Planner())
    except _WorkPending:
        pass
    from sta_flows.runtime import orchestrate

    return orchestrate(request)
