"""The stages that gather a split: predictions, metrics, the submission, support and a film."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import polars as pl

from sta_core.affordances.database import Database
from sta_core.affordances.support import PRIOR_COLUMNS, ZONE_COLUMNS, retrieved_zones
from sta_core.classes import Classes
from sta_core.datasets.ego4d_files import export_annotations
from sta_core.datasets.manifest import videos_in
from sta_core.evaluation.intervals import assess, with_videos
from sta_core.evaluation.submission import in_canonical_order, write_submission, write_zip
from sta_core.report.film import write_film
from sta_core.store import files
from sta_core.store.keys import key_in, keyed_url, table_key
from sta_core.store.schemas import DATABASE, PREDICTIONS, PRIORS, SUPPORT
from sta_tasks.fusion import Sources
from sta_tasks.jobs import Job, keyed_job
from sta_tasks.workspace import Workspace

VERSION = 1
SAMPLES_A_GROUP = 5000


def predictions_job(
    space: Workspace,
    uids: list[str],
    fused: list[Job],
    classes: Classes,
    trained_on: dict[str, int],
    absent: Sequence[str] = (),
) -> Job:
    """`uids` are all that it answers for. Those of skipped and `absent` videos count as empty."""
    header: dict[str, Any] = {"classes": classes, "trained_on": trained_on}
    key: tuple[Any, ...] = (VERSION, [job.key for job in fused], header)
    if missing := sorted({*space.skipped, *absent}):
        header["missing"], key = missing, (*key, uids)
    work = partial(_gather, [job.url for job in fused], uids, header)
    return keyed_job(f"{space.store}/predictions", key, work)


def scored_labels(space: Workspace, split: str) -> pl.DataFrame:
    return with_videos(space.manifest.ground_truth(split), space.manifest.recorded_samples(split))


def metrics_job(
    space: Workspace, predictions: Job, labels: pl.DataFrame, rival: Job | None = None
) -> Job:
    """`labels` are some of `scored_labels`."""
    key = (VERSION, predictions.key, rival and rival.key, table_key(labels))
    work = partial(
        _score, predictions.url, rival.url if rival else "", labels, space.manifest.classes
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
        manifest.videos.drop("url", "stamp", "identity", "times"),
        manifest.samples_of(split),
        manifest.ground_truth(split),
        manifest.absent_of(split),
    )
    return keyed_job(
        f"{space.store}/annotations",
        (VERSION, classes, [table_key(table) for table in tables]),
        lambda url: files.write_json(url, export_annotations(manifest, split, classes)),
        suffix=".json",
    )


def support_job(space: Workspace, database: Database, sources: Sources) -> Job:
    """Its header counts the samples that found fewer than K zones."""
    priors, wanted = sources.priors or [], 2 * space.settings.affordances.neighbours

    def work(url: str) -> None:
        found = PRIORS.read_all([job.url for job in priors], PRIOR_COLUMNS)
        zones, short = DATABASE.read(database.url, ZONE_COLUMNS), found["zones"].list.len() < wanted
        parts = (retrieved_zones(part, zones) for part in found.iter_slices(SAMPLES_A_GROUP))
        SUPPORT.write_parts(url, parts, {"short_of_zones": short.sum()})

    return keyed_job(f"{space.store}/support", (VERSION, [job.key for job in priors]), work)


def film_job(space: Workspace, split: str, name: str, predictions: str) -> Job:
    video = videos_in(space.manifest.videos.filter(video=name))[name]
    samples = space.manifest.samples_of(split).filter(video=name)
    labels = space.manifest.labels.join(samples, on="uid", how="semi", maintain_order="left")

    def work(url: str) -> None:
        classes = Classes.from_lists(PREDICTIONS.header(predictions)["classes"])
        own = PREDICTIONS.read(predictions, where=pl.col("uid").is_in(samples["uid"].implode()))
        write_film(url, video, samples, own, labels, classes)

    key = (VERSION, key_in(predictions), name, table_key(labels))
    return keyed_job(f"{space.store}/reports", key, work, suffix=".mp4")


def _gather(shards: list[str], uids: list[str], header: dict[str, Any], url: str) -> None:
    # In this order, the usual uids are sorted already, which saves a copy of everything.
    tables = sorted(PREDICTIONS.read_each(shards), key=lambda table: table["uid"].head(1).to_list())
    answered = {uid for table in tables for uid in table["uid"].unique()}
    parts = (rows for _, rows in in_canonical_order(pl.concat(tables), list(answered)))
    PREDICTIONS.write_parts(url, parts, {**header, "empty": sorted(set(uids) - answered)})


def _score(predictions: str, rival: str, labels: pl.DataFrame, classes: Classes, url: str) -> None:
    other = PREDICTIONS.read(rival) if rival else None
    files.write_json(url, assess(PREDICTIONS.read(predictions), labels, classes, other))


def _submit(predictions: str, uids: list[str], classes: Classes, version: str, stem: str) -> None:
    write_submission(f"{stem}.json", PREDICTIONS.read(predictions), uids, classes, version)
    write_zip(f"{stem}.zip", f"{stem}.json")
