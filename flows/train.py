"""Train models on a manifest's train split, and make them the store's latest."""

from collections.abc import Callable
from typing import Any

import polars as pl

from sta_core.datasets.checks import sample_uid
from sta_core.errors import StaError
from sta_core.settings.models import SMALL, TRAINED
from sta_core.video.archive import Archive
from sta_core.video.shards import Clips
from sta_core.video.views import View, clip_view, encoder_view, hands_view, still_view
from sta_flows.hotspots import look_ahead
from sta_tasks import training
from sta_tasks.frames import frame_jobs
from sta_tasks.hotspots import Future, future_views
from sta_tasks.jobs import Job, Runner
from sta_tasks.requirements import check_resolution, find_detector, find_start, require_labels
from sta_tasks.workspace import Workspace
from sta_tasks.zones import zone_frames

MODELS = ("zones", "encoder", "hands", "hotspots", "staformer")
# The frames that a model needs, and how to get its job once the models before it are trained.
Plan = tuple[list[Archive], Callable[[Runner], Job]]


def train(space: Workspace, runner: Runner, model: str) -> dict[str, Any]:
    """`all` trains whatever these settings need, from one pass over the videos."""
    space = space.for_training()
    require_labels(space)
    names = _needed(space) if model == "all" else [model]
    plans = {name: _plan(space, name, names) for name in names}
    runner.run("frames", frame_jobs(archive for frames, _ in plans.values() for archive in frames))
    outputs = {}
    for name, (_, make_job) in plans.items():
        job = make_job(runner)
        runner.run(f"train_{name}", [job], "driver")
        runner.publish(job.url)
        outputs[name] = job.url
        outputs[f"{name}_training"] = training.journal_of(space.store, name, job.url)
    return {"outputs": outputs}


def _needed(space: Workspace) -> list[str]:
    settings, fusion = space.settings, space.settings.fusion
    wanted = {
        "zones": fusion.affordances and settings.siamese.head != "cosine",
        "encoder": fusion.affordances and settings.encoder.model == SMALL,
        "hands": fusion.hotspots
        and settings.detector.model == TRAINED
        and not settings.hotspots.detections,
        "hotspots": fusion.hotspots,
        "staformer": True,
    }
    return [name for name in MODELS if wanted[name]]


def _plan(space: Workspace, name: str, together: list[str]) -> Plan:
    settings = space.settings

    def view(wanted: View) -> list[Clips]:
        return space.view(space.shards("train"), wanted)

    if name == "staformer":
        return _staformer_plan(space)
    if name == "zones":
        if settings.siamese.head == "cosine":
            raise StaError("siamese.head=cosine needs no training")
        archives = zone_frames(space, settings.siamese)
        return _ready(archives, training.siamese_job(space, archives))
    if name == "encoder":
        _require("encoder.model", settings.encoder.model, SMALL)
        views = view(encoder_view(settings.encoder))
        return _ready(_archives(views), training.encoder_job(space, views))
    if name == "hands":
        _require("detector.model", settings.detector.model, TRAINED)
        labels = _hand_labels(space)
        boxed = space.cut(labels.select("uid", "video", "frame").unique())
        views = space.view(boxed, hands_view(settings.detector))
        return _ready(_archives(views), training.detector_job(space, views, labels))
    if name == "hotspots":
        detector = settings.detector if "hands" in together else find_detector(space).settings
        views = view(hands_view(detector, settings.forecaster))
        later = future_views(space, space.shards("train"), detector, settings.forecaster)
        return _archives(views + later.views), lambda runner: _forecaster_job(
            space, runner, views, later
        )
    raise StaError(f"{name!r} is not a model. Choose from {', '.join(MODELS)} or all.")


def _staformer_plan(space: Workspace) -> Plan:
    start, needed = find_start(space), list[Clips]()

    def footage(split: str) -> training.Footage:
        check_resolution(space, shards := space.shards(split), start.settings)
        stills, clips = (
            space.view(shards, view(start.settings)) for view in (still_view, clip_view)
        )
        needed.extend(stills + clips)
        return stills, clips

    validates = space.settings.train.staformer.validate and space.manifest.has_labels("val")
    job = training.staformer_job(
        space, start, footage("train"), footage("val") if validates else None
    )
    return _ready(_archives(needed), job)


def _forecaster_job(space: Workspace, runner: Runner, views: list[Clips], later: Future) -> Job:
    detector = find_detector(space)
    hands, futures = look_ahead(space, runner, detector, space.settings.forecaster, views, later)
    return training.forecaster_job(space, detector, views, hands, futures)


def _hand_labels(space: Workspace) -> pl.DataFrame:
    space.manifest.require("hand_labels", "The detector learns from fho_scod_train.json")
    labels = space.manifest.hand_labels.join(
        space.manifest.samples_of("train"), on="video", how="semi", maintain_order="left"
    )
    if labels.is_empty():
        raise StaError(
            "The detector learns from fho_scod_train.json, and the manifest has none of "
            "its boxes on training videos. Ego4D v1 has that file, and v2 does not: copy it into "
            "v2's annotations and ingest again, or use a pretrained detector."
        )
    return labels.with_columns(sample_uid())


def _require(key: str, value: str, trainable: str) -> None:
    if value != trainable:
        raise StaError(f"{value} needs no training. To train another, set {key}={trainable}.")


def _ready(archives: list[Archive], job: Job) -> Plan:
    return archives, lambda _: job


def _archives(views: list[Clips]) -> list[Archive]:
    return [clips.archive for clips in views]
