"""The flows as Python calls. Each returns what its command prints with `--json`.

`settings` are presets, YAML files and `key=value` overrides; later ones win. Workers are spawned
processes, so call these from under `if __name__ == "__main__":`.
"""

import logging
from typing import Any

from sta_core.evaluation.submission import OFFICIAL_VERSION
from sta_core.settings.loading import load_settings
from sta_core.store import files
from sta_flows.commands import perform, request_for
from sta_flows.doctor import doctor as doctor
from sta_flows.launching import launch
from sta_flows.outputs import Url, check_suffix, deliver, protect_inputs
from sta_flows.single import hands as hands
from sta_flows.single import zones as zones
from sta_flows.upkeep import gc as gc
from sta_flows.upkeep import status as status
from sta_tasks.jobs import Runner

log = logging.getLogger(__name__)


def demo(*settings: str, store: Url = "sta-demo") -> dict[str, Any]:
    """Generate a small world, train every model and run every stage."""
    return launch(request_for("demo", store, ("demo", *settings)))


def train(model: str, *settings: str, manifest: Url, store: Url = "sta-store") -> dict[str, Any]:
    """Train staformer, zones, encoder, hands, hotspots, or all that the settings need."""
    return launch({**request_for("train", store, settings, manifest), "model": model})


def import_weights(
    model: str,
    file: Url,
    *settings: str,
    store: Url = "sta-store",
    verify: Url | None = None,
    classes: Url | None = None,
) -> dict[str, Any]:
    """Convert the authors' egovlp, staformer or zones checkpoint. `verify` is a manifest.

    `classes` is a clone of their repository, to take Ego4D's class names from without a network.
    """
    request = request_for("import", store, settings, verify)
    if classes:
        request["classes"] = files.absolute(classes)
    request["model"], request["file"] = model, files.absolute(file)
    return launch(request) if verify else perform(request, Runner())


def import_database(
    nodes: Url, *settings: str, manifest: Url, store: Url = "sta-store"
) -> dict[str, Any]:
    """Convert the authors' only_nodes.json, and the two descriptor files beside it."""
    request = request_for("import", store, settings, manifest)
    request["model"], request["file"] = "database", files.absolute(nodes)
    return perform(request, Runner())


def rebuild(*settings: str, manifest: Url, store: Url = "sta-store") -> dict[str, Any]:
    """Build the affordance database from the train split."""
    return launch(request_for("rebuild", store, settings, manifest))


def run(*settings: str, manifest: Url, store: Url = "sta-store") -> dict[str, Any]:
    """Predict a split, and score it if it has labels."""
    return launch(request_for("run", store, settings, manifest))


def submit(
    *settings: str, manifest: Url, store: Url = "sta-store", out: Url | None = None
) -> dict[str, Any]:
    """Predict the test split. `out`, a .zip or .json, gets a copy of its submission."""
    suffix = check_suffix(out, ".zip", ".json")
    protect_inputs(out, settings, manifest=manifest, store=store)
    result = launch(request_for("submit", store, settings, manifest))
    if (version := load_settings(*settings).submission.version) != OFFICIAL_VERSION:
        log.warning(
            "The public evaluator refuses version %s; check that your server takes it", version
        )
    return deliver(result, "zip" if suffix == ".zip" else "submission", out)


def tune(
    *settings: str, manifest: Url, store: Url = "sta-store", out: Url | None = None
) -> dict[str, Any]:
    """Fit fusion on half of the val videos. `out`, a .yaml, gets a copy of the preset."""
    check_suffix(out, ".yaml", ".yml")
    protect_inputs(out, settings, manifest=manifest, store=store)
    return deliver(launch(request_for("tune", store, settings, manifest)), "preset", out)


def report(
    *settings: str,
    manifest: Url,
    store: Url = "sta-store",
    out: Url | None = None,
    video: str | None = None,
) -> dict[str, Any]:
    """As `run`, with a copy of its page at `out`. With a `video`'s id, `out` is an MP4 of that."""
    check_suffix(out, ".mp4" if video else ".html")
    protect_inputs(out, settings, manifest=manifest, store=store)
    request = request_for("run", store, settings, manifest)
    if video:
        request["video"] = video
    return deliver(launch(request), "video" if video else "report", out)


def hotspots(*settings: str, manifest: Url, store: Url = "sta-store") -> dict[str, Any]:
    """Score the forecaster on the val split, beside two baselines."""
    return launch(request_for("hotspots", store, settings, manifest))
