"""Score the forecaster's paths and hotspots against what the hands went on to do."""

from typing import Any

from sta_core.errors import StaError
from sta_core.settings.models import DetectorSettings, ForecasterSettings
from sta_core.store import files
from sta_core.store.weights import Weights
from sta_core.video.shards import Clips
from sta_core.video.views import hands_view
from sta_flows.predict import choose_split
from sta_tasks import hotspots
from sta_tasks.frames import frame_jobs
from sta_tasks.jobs import Job, Runner, parts_of
from sta_tasks.requirements import find_hotspot_models
from sta_tasks.workspace import Workspace


def score_hotspots(space: Workspace, runner: Runner) -> dict[str, Any]:
    if not space.manifest.has_labels(split := choose_split(space, ("val",))):
        raise StaError(f"The {split} split has no labels to say when each contact comes")
    (detector, forecaster), shards = find_hotspot_models(space), space.shards(split)
    settings = forecaster.settings
    views = space.view(shards, hands_view(detector.settings, settings))
    later = hotspots.future_views(space, shards, detector.settings, settings)
    runner.run("frames", frame_jobs(clips.archive for clips in views + later.views))
    hands, futures = look_ahead(space, runner, detector, settings, views, later)
    runner.run("hotspots", drawn := hotspots.hotspot_jobs(space, forecaster, views, hands), "model")
    scores = hotspots.forecast_scores_job(space, settings, views, (hands, drawn, futures))
    runner.run("metrics", [scores], "driver")
    seen = set(forecaster.recordings).intersection(space.manifest.recordings_of(split))
    return {
        "split": split,
        "trained_on": {"hotspots": len(seen)} if seen else {},
        "coverage": space.manifest.coverage(split),
        "forecasts": files.read_json(scores.url),
        "outputs": {"scores": scores.url},
    }


def look_ahead(
    space: Workspace,
    runner: Runner,
    detector: Weights[DetectorSettings],
    settings: ForecasterSettings,
    views: list[Clips],
    later: hotspots.Future,
) -> tuple[list[Job], list[Job]]:
    """The hands in the observed `views`, and the labels made from the `later` ones."""
    jobs, place = hotspots.hand_jobs(space, detector, views + later.views)
    runner.run("hands", jobs, place)
    found = parts_of(jobs)
    hands, later_hands = found[: len(views)], found[len(views) :]
    futures = hotspots.future_jobs(space, settings, views, hands, later, later_hands)
    runner.run("futures", futures)
    return hands, futures
