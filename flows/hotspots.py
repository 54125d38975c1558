"""Score the forecaster's paths and hotspots against what the hands went on to do."""

from itertools import accumulate
from typing import Any

import polars as pl

from sta_core.errors import StaError
from sta_core.hotspots.futures import future_frames, next_contacts
from sta_core.settings.models import DetectorSettings, ForecasterSettings
from sta_core.store import files
from sta_core.video.shards import Clips, Shard
from sta_core.video.views import hands_view
from sta_flows.inference import hands, hotspots, trained_on
from sta_flows.predict import choose_split
from sta_tasks.engine.plan import Graph
from sta_tasks.engine.stage import Flow
from sta_tasks.hotspots import ForecastScores, Futures
from sta_tasks.models import find_hotspot_models
from sta_tasks.workspace import Workspace


def score_hotspots(space: Workspace) -> Flow[dict[str, Any]]:
    if not space.manifest.has_labels(split := choose_split(space, ("val",))):
        raise StaError(f"The {split} split has no labels to say when each contact comes")
    (detector, forecaster), shards = find_hotspot_models(space), space.shards(split)
    drawn = hotspots(space, shards, detector, forecaster)
    labels = futures(space, shards, detector, forecaster.settings)
    yield [scores := space.stage(ForecastScores, tuple(drawn), tuple(labels))]
    return {
        "split": split,
        "trained_on": trained_on(space, shards, Graph(drawn[:1])),
        "coverage": space.manifest.coverage(split),
        "forecasts": files.read_json(scores.url),
        "outputs": {"scores": scores.url},
    }


def futures(
    space: Workspace, shards: list[Shard], detector: Any, settings: ForecasterSettings
) -> list[Futures]:
    *views, targets = future_views(space, shards, detector.settings, settings)
    seen, later = (hands(space, clips, detector) for clips in views)
    return space.each(Futures, seen, later, targets, settings.min_score, settings.step_seconds)


def future_views(
    space: Workspace, shards: list[Shard], detector: DetectorSettings, settings: ForecasterSettings
) -> tuple[list[Clips], list[Clips], list[pl.DataFrame]]:
    """For each shard: the observed frames, those that follow, and the objects touched next."""
    uids = pl.DataFrame({"uid": [uid for shard in shards for uid in shard.uids]})
    contacts = next_contacts(space.manifest.labels)
    # A sample without a label has no future to look at.
    rows = uids.join(contacts, on="uid", how="left", maintain_order="left").fill_null(0)
    starts = accumulate((len(shard.uids) for shard in shards), initial=0)
    targets = [rows.slice(start, len(s.uids)) for start, s in zip(starts, shards, strict=False)]
    stored = space.store, hands_view(detector), space.settings.frames.jpeg_quality
    later = [
        shard.clips_at(future_frames(shard, own["ttc"].to_numpy(), settings), *stored)
        for shard, own in zip(shards, targets, strict=True)
    ]
    return space.view(shards, hands_view(detector, settings)), later, targets
