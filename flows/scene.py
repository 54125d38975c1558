"""Scene search as Python calls. Each returns what its command prints with `--json`."""

import os
from collections.abc import Sequence
from typing import Any

from sta_core.errors import StaError
from sta_core.hardware import announce_device
from sta_core.report.pictures import png
from sta_core.scenes import accuracy
from sta_core.scenes.heatmaps import draw_hits
from sta_core.scenes.scene import Scene
from sta_core.scenes.search import search as find_hits
from sta_core.settings.loading import load_settings, stated_keys
from sta_core.settings.pipeline import Settings
from sta_core.store import files
from sta_core.store.files import Url
from sta_flows.commands import perform, request_for
from sta_flows.outputs import check_suffix


def build(
    video: Url, *settings: str, out: Url, store: Url = "sta-store", manifest: Url | None = None
) -> dict[str, Any]:
    """Prepare a video for search, in the folder `out`. With a `manifest`, `video` is an id."""
    source = os.fspath(video) if manifest else files.absolute(video)
    return perform(
        request_for("scene", store, settings, manifest, video=source, out=files.absolute(out))
    )


def search(
    scene: Url | Scene,
    text: str,
    *settings: str,
    sounds: Sequence[str] = (),
    out: Url | None = None,
) -> dict[str, Any]:
    """Where and when `text` happens. `sounds` describe its sound. `out`, a .png, gets heat maps.

    For many queries, pass one `Scene(url)`: it keeps what it has read.
    """
    sounds = [sounds] if isinstance(sounds, str) else sounds
    if not all(words.strip() for words in (text, *sounds)):
        raise StaError("The text to search for, or a sound's description, is blank")
    check_suffix(out, ".png")
    run = _settings(settings)
    built = scene if isinstance(scene, Scene) else Scene(files.absolute(scene))
    from sta_core.scenes.queries import embed_queries

    (query,) = embed_queries(built, [(text, sounds)], run.scene.search, run.device)
    hits, outputs = find_hits(built, query, run.scene.search), {}
    if out and hits:
        files.write_bytes(url := files.absolute(out), png(draw_hits(built, hits)))
        outputs["picture"] = url
    unasked = "" if run.scene.search.field else "scene.search.field is false"
    return {
        "hits": [{key: value for key, value in vars(hit).items() if key != "heat"} for hit in hits],
        "no_3d": built.contents["no_field"] or unasked,
        "no_sound": built.contents["no_sound"] or ("" if sounds else "no sound was described"),
        "outputs": outputs,
    }


def evaluate(scenes: Sequence[Url], *settings: str) -> dict[str, Any]:
    """Acc and Acc5 on the scenes' test frames, with the field and without, by sight and fused."""
    run, built = _settings(settings), [Scene(files.absolute(url)) for url in scenes]
    truths, videos = [accuracy.truth_of(s) for s in built], [s.contents["video"] for s in built]
    if not built or len(set(videos)) < len(videos):
        raise StaError(f"Give one scene of each video, so that alpha is fitted on others: {videos}")
    from sta_core.scenes.queries import embed_queries

    methods = ["field"] * all(scene.contents["field"] for scene in built) + ["masklets"]
    trials: dict[str, list[list[accuracy.Trial]]] = {method: [] for method in methods}
    for truth in truths:
        # One scene's vectors are in memory at a time.
        scene, asked = built.pop(0), accuracy.questions(truth)
        queries = embed_queries(scene, asked, run.scene.search, run.device)
        for method, done in trials.items():
            pairs, use_field = zip(asked, queries, strict=True), method == "field"
            done.append([accuracy.trial(scene, truth, a[0], q, use_field) for a, q in pairs])
    every = [one for own in trials["masklets"] for one in own]
    return {
        "videos": videos,
        "actions": len(every),
        "with_sound": sum(one.audio is not None for one in every),
        "methods": {m: accuracy.score(done, run.scene.search.alpha) for m, done in trials.items()},
    }


def _settings(layers: tuple[str, ...]) -> Settings:
    overrides = [layer for layer in layers if "=" in layer]
    for key in sorted(stated_keys(*overrides)):
        if key != "device" and not key.startswith("scene.search."):
            raise StaError(f"{key} is settled when a scene is built. A search takes scene.search.*")
    settings = load_settings(*layers)
    announce_device(settings.device)
    return settings
