"""The stages that gather a split: predictions, metrics, the submission and a picture."""

from functools import partial
from typing import Any

import numpy as np
import polars as pl

from sta_core.classes import Classes
from sta_core.datasets.ego4d_files import export_annotations
from sta_core.evaluation.metric import top5_map
from sta_core.evaluation.submission import in_canonical_order, submission_json, zipped
from sta_core.report.pictures import contact_sheet, draw_sample
from sta_core.store import files
from sta_core.store.keys import keyed_url, table_key
from sta_core.store.schemas import HOTSPOTS, PREDICTIONS
from sta_core.video import read_frames
from sta_core.video.shards import Shard
from sta_tasks.jobs import Job, keyed_job
from sta_tasks.workspace import Workspace

VERSION = 1
SAMPLES_DRAWN = 12


def predictions_job(
    space: Workspace,
    uids: list[str],
    fused: list[Job],
    classes: Classes,
    trained_on: dict[str, int],
) -> Job:
    header = {"classes": classes, "trained_on": trained_on}
    work = partial(_gather, [job.url for job in fused], uids, header)
    return keyed_job(f"{space.store}/predictions", (VERSION, [j.key for j in fused], header), work)


def metrics_job(space: Workspace, predictions: Job, labels: pl.DataFrame) -> Job:
    key, work = (
        (VERSION, predictions.key, table_key(labels)),
        partial(_score, predictions.url, labels),
    )
    return keyed_job(f"{space.store}/metrics", key, work, suffix=".json")


def submission_job(space: Workspace, predictions: Job, uids: list[str], classes: Classes) -> Job:
    """Its outputs are the JSON and the ZIP."""
    version = space.settings.submission.version
    stem = keyed_url(f"{space.store}/submissions", VERSION, predictions.key, version, suffix="")
    work = partial(_submit, predictions.url, uids, classes, version, stem)
    return Job((f"{stem}.json", f"{stem}.zip"), work)


def annotations_job(space: Workspace, split: str, classes: Classes) -> Job:
    manifest = space.manifest
    tables = (
        manifest.videos.drop("url", "stamp", "times"),
        manifest.samples_of(split),
        manifest.labels_of(split),
    )
    return keyed_job(
        f"{space.store}/annotations",
        (VERSION, classes, [table_key(table) for table in tables]),
        lambda url: files.write_json(url, export_annotations(manifest, split, classes)),
        suffix=".json",
    )


def report_job(
    space: Workspace,
    shards: list[Shard],
    fused: list[Job],
    hotspots: list[Job] | None,
    labels: pl.DataFrame,
    classes: Classes,
) -> Job:
    """Samples at even steps through the split: neither the best nor the worst."""
    places = [(shard, row) for shard, each in enumerate(shards) for row in range(len(each.uids))]
    steps = np.unique(np.linspace(0, len(places) - 1, SAMPLES_DRAWN).round().astype(int))

    def work(url: str) -> None:
        tiles = []
        for shard, row in (places[step] for step in steps):
            own = pl.col("uid") == shards[shard].uids[row]
            contacts = np.empty((0, 2))
            if hotspots:
                contacts = np.column_stack(
                    HOTSPOTS.read(hotspots[shard].url).filter(own).row(0)[1:]
                )
            video, frame = shards[shard].video, shards[shard].frames[row]
            predictions = PREDICTIONS.read(fused[shard].url).filter(own)
            pixels = read_frames(video.url, [frame])[0]
            tiles.append(
                draw_sample(
                    pixels,
                    (video.width, video.height),
                    predictions,
                    labels.filter(own),
                    contacts,
                    classes,
                )
            )
        files.write_bytes(url, contact_sheet(tiles))

    key = (VERSION, [job.key for job in fused], table_key(labels), classes)
    return keyed_job(f"{space.store}/reports", key, work, suffix=".png")


def _gather(shards: list[str], uids: list[str], header: dict[str, Any], url: str) -> None:
    predictions = in_canonical_order(PREDICTIONS.read_all(shards))
    empty = sorted(set(uids) - set(predictions["uid"].unique()))
    PREDICTIONS.write(url, predictions, {**header, "empty": empty})


def _score(predictions: str, labels: pl.DataFrame, url: str) -> None:
    files.write_json(url, top5_map(PREDICTIONS.read(predictions), labels))


def _submit(predictions: str, uids: list[str], classes: Classes, version: str, stem: str) -> None:
    submission = submission_json(PREDICTIONS.read(predictions), uids, classes, version)
    files.write_bytes(f"{stem}.json", submission)
    files.write_bytes(f"{stem}.zip", zipped(submission))
