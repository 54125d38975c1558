"""The flows as Python calls. Each returns what its command prints with `--json`.

`settings` are presets, YAML files and `key=value` overrides; later ones win. `name` names the run
and what it made or used. With `plan`, a call only says what it would compute, and why.
"""

import logging
from typing import Any

from sta_core.evaluation.submission import OFFICIAL_VERSION
from sta_core.settings.loading import load_settings
from sta_core.store import files
from sta_core.store.files import Url
from sta_flows import commands
from sta_flows.commands import Result
from sta_flows.doctor import doctor as doctor
from sta_flows.outputs import check_suffix, deliver, protect_inputs
from sta_flows.single import hands as hands
from sta_flows.single import zones as zones
from sta_flows.upkeep import gc as gc
from sta_flows.upkeep import list_stored as list_stored
from sta_flows.upkeep import name as name
from sta_flows.upkeep import status as status

log = logging.getLogger(__name__)
STORE = "sta-store"


def demo(*settings: str, store: Url = "sta-demo") -> Result:
    """Generate a small world, train every model and run every stage."""
    return _launch("demo", store, ("demo", *settings))


def train(
    model: str,
    *settings: str,
    manifest: Url,
    store: Url = STORE,
    name: str = "",
    plan: bool = False,
) -> Result:
    """Train staformer, zones, encoder, hands, hotspots, or all that the settings need."""
    return _launch("train", store, settings, manifest, model=model, name=name, plan=plan)


def import_weights(
    model: str,
    file: Url,
    *settings: str,
    store: Url = STORE,
    verify: Url | None = None,
    classes: Url | None = None,
    name: str = "",
) -> Result:
    """Convert the authors' egovlp, staformer or zones checkpoint. `verify` is a manifest.

    `classes` is a clone of their repository, to take Ego4D's class names from without a network.
    """
    sources = {"file": files.absolute(file), "classes": classes and files.absolute(classes)}
    return _launch("import", store, settings, verify, model=model, name=name, **sources)


def import_database(
    nodes: Url, *settings: str, manifest: Url, store: Url = STORE, name: str = ""
) -> Result:
    """Convert the authors' only_nodes.json, and the two descriptor files beside it."""
    return import_weights("database", nodes, *settings, store=store, verify=manifest, name=name)


def rebuild(
    *settings: str, manifest: Url, store: Url = STORE, name: str = "", plan: bool = False
) -> Result:
    """Build the affordance database from the train split."""
    return _launch("rebuild", store, settings, manifest, name=name, plan=plan)


def run(
    *settings: str,
    manifest: Url,
    store: Url = STORE,
    out: Url | None = None,
    name: str = "",
    plan: bool = False,
) -> Result:
    """Predict a split, and score it if it has labels. `out` is a .parquet or .csv, with names."""
    check_suffix(out, ".parquet", ".csv")
    protect_inputs(out, settings, manifest=manifest, store=store)
    exports = out and [files.absolute(out)]
    return _launch("run", store, settings, manifest, exports=exports, name=name, plan=plan)


def submit(
    *settings: str,
    manifest: Url,
    store: Url = STORE,
    out: Url | None = None,
    name: str = "",
    plan: bool = False,
) -> Result:
    """Predict the test split. `out`, a .zip or .json, gets a copy of its submission."""
    suffix = check_suffix(out, ".zip", ".json")
    protect_inputs(out, settings, manifest=manifest, store=store)
    result = _launch("submit", store, settings, manifest, name=name, plan=plan)
    if (version := load_settings(*settings).submission.version) != OFFICIAL_VERSION:
        log.warning(
            "The public evaluator refuses version %s; check that your server takes it", version
        )
    return deliver(result, "zip" if suffix == ".zip" else "submission", out)


def tune(*settings: str, manifest: Url, store: Url = STORE, out: Url | None = None) -> Result:
    """Fit fusion on half of the val videos. `out`, a .yaml, gets a copy of the preset."""
    check_suffix(out, ".yaml", ".yml")
    protect_inputs(out, settings, manifest=manifest, store=store)
    return deliver(_launch("tune", store, settings, manifest), "preset", out)


def report(
    *settings: str,
    manifest: Url,
    store: Url = STORE,
    out: Url | None = None,
    video: str | None = None,
) -> Result:
    """As `run`, with a copy of its page at `out`. With a `video`'s id, `out` is an MP4 of that."""
    check_suffix(out, ".mp4" if video else ".html")
    protect_inputs(out, settings, manifest=manifest, store=store)
    result = _launch("run", store, settings, manifest, video=video)
    return deliver(result, "video" if video else "report", out)


def hotspots(*settings: str, manifest: Url, store: Url = STORE) -> Result:
    """Score the forecaster on the val split, beside two baselines."""
    return _launch("hotspots", store, settings, manifest)


def _launch(*request: Any, **options: Any) -> Result:
    carry_out = commands.plan if options.pop("plan", False) else commands.perform
    return carry_out(commands.request_for(*request, **options))
