"""The hands, futures and hotspots stages."""

from functools import partial
from typing import NamedTuple

import polars as pl

from sta_core.errors import StaError
from sta_core.hands.imported import detections_at, read_detections
from sta_core.hotspots.futures import future_frames, label_futures, next_contacts
from sta_core.hotspots.metrics import score_forecasts
from sta_core.hotspots.observations import observe
from sta_core.settings.models import IMPORTED, DetectorSettings, ForecasterSettings
from sta_core.settings.pipeline import Settings
from sta_core.store import files
from sta_core.store.keys import table_key
from sta_core.store.schemas import DETECTIONS, FUTURES, HOTSPOTS
from sta_core.store.weights import Weights
from sta_core.video.archive import Archive
from sta_core.video.shards import Clips, Shard
from sta_core.video.views import hands_view
from sta_tasks.jobs import Job, Place, keyed_job, shard_job
from sta_tasks.workspace import Workspace

VERSION, FUTURES_VERSION = 1, 2


class Future(NamedTuple):
    """For each shard, the frames that follow its samples, and the objects that are touched next."""

    views: list[Clips]
    targets: list[pl.DataFrame]


def hand_jobs(
    space: Workspace, detector: Weights[DetectorSettings], views: list[Clips]
) -> tuple[list[Job], Place]:
    """Their outputs, in order, are one for each view. A table is read once, for all of them."""
    jobs = []
    for clips in views:
        video = clips.shard.video
        named = (video.recording, video.offset) if detector.settings.model == IMPORTED else ()
        key = (VERSION, detector.identity, clips.archive.key, video.extent, named)
        work = partial(_detect, detector, clips.archive, space.settings.device)
        jobs.append(shard_job(f"{space.store}/hands", key, work, clips.shard))
    if detector.settings.model != IMPORTED:
        return jobs, "model"
    urls = tuple(job.url for job in jobs)
    return [Job(urls, partial(_cut_table, detector.location, views, urls))], "driver"


def hotspot_jobs(
    space: Workspace, forecaster: Weights[ForecasterSettings], views: list[Clips], hands: list[Job]
) -> list[Job]:
    settings = space.settings
    return [
        shard_job(
            f"{space.store}/hotspots",
            (
                VERSION,
                forecaster.identity,
                settings.hotspots.points,
                settings.seed,
                clips.key,
                found.key,
            ),
            partial(_forecast, forecaster, clips, found.url, settings),
            clips.shard,
        )
        for clips, found in zip(views, hands, strict=True)
    ]


def future_views(
    space: Workspace, shards: list[Shard], detector: DetectorSettings, settings: ForecasterSettings
) -> Future:
    view, quality = hands_view(detector), space.settings.frames.jpeg_quality
    targets = _targets(space, shards)
    views = [
        shard.clips_at(
            future_frames(shard, own["ttc"].to_numpy(), settings), space.store, view, quality
        )
        for shard, own in zip(shards, targets, strict=True)
    ]
    return Future(views, targets)


def future_jobs(
    space: Workspace,
    settings: ForecasterSettings,
    views: list[Clips],
    hands: list[Job],
    later: Future,
    later_hands: list[Job],
) -> list[Job]:
    read, jobs = (settings.min_score, settings.step_seconds), []
    for clips, found, future, ahead, own in zip(
        views, hands, later.views, later_hands, later.targets, strict=True
    ):
        key = (FUTURES_VERSION, read, clips.key, found.key, future.key, ahead.key, table_key(own))
        work = partial(_label, settings, clips, found.url, future, ahead.url, own)
        jobs.append(shard_job(f"{space.store}/futures", key, work, clips.shard))
    return jobs


def forecast_scores_job(
    space: Workspace,
    settings: ForecasterSettings,
    views: list[Clips],
    stages: tuple[list[Job], list[Job], list[Job]],
) -> Job:
    """`stages` are the hands, the hotspots and the futures of `views`."""

    def work(url: str) -> None:
        shards = (
            (
                HOTSPOTS.read(drawn.url),
                FUTURES.read(future.url),
                observe(DETECTIONS.read(found.url), clips, settings).hands[:, -1],
                clips.shard.video.extent[:2],
            )
            for clips, found, drawn, future in zip(views, *stages, strict=True)
        )
        files.write_json(url, score_forecasts(shards))

    key = (VERSION, [[job.key for job in jobs] for jobs in stages])
    return keyed_job(f"{space.store}/metrics", key, work, suffix=".json")


def _targets(space: Workspace, shards: list[Shard]) -> list[pl.DataFrame]:
    """For each shard, its samples' next objects. One without a label has no future to look at."""
    uids = pl.DataFrame({"uid": [uid for shard in shards for uid in shard.uids]})
    rows = uids.join(
        next_contacts(space.manifest.labels), on="uid", how="left", maintain_order="left"
    )
    rows, start, parts = rows.fill_null(0), 0, []
    for shard in shards:
        parts.append(rows.slice(start, len(shard.uids)))
        start += len(shard.uids)
    return parts


def _cut_table(source: str, views: list[Clips], urls: tuple[str, ...]) -> None:
    by_video = read_detections(source).partition_by("video", as_dict=True)
    if absent := sorted(
        {clips.shard.video.recording for clips in views} - {v for (v,) in by_video}
    ):
        raise StaError(f"{source} has no row for {len(absent)} of the videos, such as {absent[0]}")
    for clips, url in zip(views, urls, strict=True):
        video = clips.shard.video
        DETECTIONS.write(
            url, detections_at(by_video[video.recording,], video, clips.archive.frames)
        )


def _detect(weights: Weights[DetectorSettings], archive: Archive, device: str, url: str) -> None:
    from sta_core.hands.inference import find_hands, load_detector

    DETECTIONS.write(url, find_hands(load_detector(weights, device), archive))


def _label(
    settings: ForecasterSettings,
    clips: Clips,
    hands: str,
    later: Clips,
    later_hands: str,
    targets: pl.DataFrame,
    url: str,
) -> None:
    last = observe(DETECTIONS.read(hands), clips, settings).hands[:, -1]
    FUTURES.write(url, label_futures(later, DETECTIONS.read(later_hands), last, targets, settings))


def _forecast(
    weights: Weights[ForecasterSettings], clips: Clips, hands: str, settings: Settings, url: str
) -> None:
    from sta_core.hotspots.forecaster import Forecaster
    from sta_core.hotspots.inference import find_hotspots
    from sta_core.training.checkpoints import load_trained

    build = partial(Forecaster, weights.settings, weights.backbone)
    model = load_trained(weights, settings.device, build)
    seen = observe(DETECTIONS.read(hands), clips, weights.settings)
    HOTSPOTS.write(url, find_hotspots(model, seen, clips, settings.hotspots.points, settings.seed))
