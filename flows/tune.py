"""Fit fusion's settings on half of the validation videos, and score them on the other half."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
import yaml

from sta_core.errors import StaError
from sta_core.settings.candidates import CandidateSettings
from sta_core.settings.pipeline import AffordanceSettings, Settings, TuneSettings
from sta_core.store import files
from sta_core.video.shards import Shard
from sta_flows.inference import infer
from sta_flows.predict import scored_labels
from sta_tasks.engine.stage import Flow
from sta_tasks.fusion import with_only
from sta_tasks.results import Metrics, Predictions
from sta_tasks.tuning import Tuning
from sta_tasks.workspace import Workspace


def tune(space: Workspace) -> Flow[dict[str, Any]]:
    from sta_core.fusion.tuning import Search

    own, counts = space.settings, tuple(Search(space.settings).neighbour_counts)
    if not space.manifest.has_labels("val") or len(space.manifest.recordings_of("val")) < 2:
        raise StaError("Tuning needs two labelled val videos or more: to fit on, and to score")
    found, shards, labels = infer(space, "val"), space.shards("val"), scored_labels(space, "val")
    fitted, held = _halves(shards, own.tune, own.seed)

    def uids(places: list[int]) -> list[str]:
        return [uid for place in places for uid in shards[place].uids]

    # All are built now, since a training may move `latest` during the search.
    layers = {count: f"affordances.neighbours={count}" for count in counts}
    by_count = {k: infer(space.with_layers(layer), "val").shards for k, layer in layers.items()}

    def inputs(count: int) -> tuple[Any, ...]:
        chosen = (by_count[count][place] for place in fitted)
        return tuple((u.shard, u.candidates, u.refinements, u.lift) for u in chosen)

    def predictions(settings: Settings) -> Predictions:
        units = by_count[settings.affordances.neighbours]
        chosen = [replace(units[place], settings=settings.fusion) for place in held]
        about = uids(held), found.classes, found.trained_on, list[str]()
        return space.stage(Predictions, with_only(chosen, range(len(units[0].refinements))), *about)

    fitted_labels, held_labels = (
        labels.filter(pl.col("uid").is_in(uids(p))) for p in (fitted, held)
    )
    start = Settings(
        own.seed,
        candidates=CandidateSettings("external" * bool(own.candidates.submission)),
        affordances=AffordanceSettings(neighbours=own.affordances.neighbours),
        fusion=own.fusion,
        tune=own.tune,
    )
    preset = space.stage(Tuning, counts, tuple(map(inputs, counts)), fitted_labels, start)
    before = space.stage(Metrics, predictions(own), held_labels)
    yield [preset, before]
    tuned = space.with_layers(preset.url).settings
    yield [after := space.stage(Metrics, predictions(tuned), held_labels, before.predictions)]
    return {
        "tuned": yaml.safe_load(files.read_bytes(preset.url)),
        "held_out": {"before": before.scores(), "after": after.scores()},
        "held_out_videos": sorted(set(held_labels["video"])),
        "trained_on": found.trained_on,
        "coverage": space.manifest.coverage("val"),
        "outputs": {"preset": preset.url, "predictions": after.predictions.url},
    }


def _halves(shards: list[Shard], settings: TuneSettings, seed: int) -> tuple[list[int], list[int]]:
    """Shards to fit on, and those of the other half of the recordings."""
    random = np.random.default_rng(seed)
    recordings = sorted({shard.video.recording for shard in shards})
    held = set(random.permutation(recordings)[settings.half :: 2].tolist())
    order = [
        p for p in random.permutation(len(shards)).tolist() if shards[p].video.recording not in held
    ]
    totals = np.cumsum([len(shards[place].uids) for place in order])
    fitted = order[: int(np.searchsorted(totals, settings.samples)) + 1]
    return sorted(fitted), [p for p, shard in enumerate(shards) if shard.video.recording in held]
