"""Fetch the pretrained models that some settings name, and say what a command still lacks."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from sta_core.encoders.hub import EGOVLP_TOKENIZER, SMALL_FILES, WHOLE_MODEL, model_folder
from sta_core.errors import StaError, noting
from sta_core.hardware import describe_device
from sta_core.settings.loading import load_settings, stated_keys
from sta_core.settings.models import EGOVLP, SMALL, TRAINED
from sta_core.settings.pipeline import Settings
from sta_core.store.files import Url
from sta_flows.commands import plan, request_for

COMMANDS = ("run", "submit", "rebuild", "train", "scene")


def doctor(
    *settings: str, manifest: Url | None = None, store: Url = "sta-store", command: str = "run"
) -> dict[str, Any]:
    """Fetches every model of these settings, so that no later command needs the network.

    With a `manifest`, it also plans `command`, and only what that needs counts as lacking.
    """
    if command not in COMMANDS:
        raise StaError(f"{command!r} is not {', '.join(COMMANDS[:-1])} or {COMMANDS[-1]}")
    loaded, lacks, device = load_settings(*settings), list[str](), ""
    with noting(lacks):
        device = describe_device("cpu" if loaded.cluster.address else loaded.device)
    has_scene = command == "scene" or any(
        key.startswith("scene.") for key in stated_keys(*settings)
    )
    names = pretrained_models(loaded, has_scene)
    with ThreadPoolExecutor() as pool:
        found = dict(zip(names, pool.map(_fetch, names), strict=True))
    result = {"device": device, "models": {name: str(state) for name, state in found.items()}}
    if manifest is None or command == "scene":
        failures = [str(state) for state in found.values() if isinstance(state, StaError)]
        return {**result, "lacks": lacks + failures}
    options = {"model": "all"} if command == "train" else {}
    try:
        stages = plan(request_for(command, store, settings, manifest, **options))["stages"]
    except StaError as error:
        stages, lacks = {}, lacks + error.details.get("faults", [str(error)])
    first = next((name for name, stage in stages.items() if stage["computed"]), None)
    return {**result, "next_stage": first, "lacks": list(dict.fromkeys(lacks))}


def pretrained_models(settings: Settings, has_scene: bool) -> list[str]:
    """All that training, the database and a run load, less those of modules that are off."""
    names, fusion, detector = [], settings.fusion, settings.detector
    if not (settings.candidates.submission or settings.train.staformer.start):
        names += settings.staformer.hub_models
    if fusion.affordances:
        names.append(settings.siamese.trunk)
    if fusion.affordances or has_scene:
        names.append(EGOVLP_TOKENIZER if (name := settings.encoder.model) == EGOVLP else name)
    if fusion.hotspots:
        names.append(settings.forecaster.trunk)
    if fusion.hotspots and not settings.hotspots.detections:
        names.append(detector.trunk if detector.model == TRAINED else detector.model)
    if has_scene:
        names += [settings.scene.masks.model, settings.scene.audio.model]
    return [name for name in dict.fromkeys(names) if name not in ("", SMALL)]


def _fetch(name: str) -> str | StaError:
    try:
        return str(model_folder(name, SMALL_FILES if name == EGOVLP_TOKENIZER else WHOLE_MODEL))
    except StaError as error:
        return error
