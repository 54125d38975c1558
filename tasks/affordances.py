"""The stages of the affordance memory: embeddings, descriptors, the database and priors."""

from collections import defaultdict
from dataclasses import replace
from functools import lru_cache, partial
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from sta_core.affordances.database import Database, write_database
from sta_core.affordances.moments import describe_moments
from sta_core.errors import blaming_no_video
from sta_core.report.pictures import jpeg
from sta_core.settings.models import EncoderSettings
from sta_core.settings.pipeline import Settings
from sta_core.store.keys import keyed_url, table_key
from sta_core.store.schemas import DATABASE, EMBEDDINGS, PRIORS, ZONES
from sta_core.store.tables import matrix
from sta_core.store.weights import Weights
from sta_core.video.archive import Archive
from sta_core.video.shards import Clips, Shard
from sta_tasks.jobs import Job, keyed_job, shard_job
from sta_tasks.joint import joint_jobs
from sta_tasks.workspace import Workspace

if TYPE_CHECKING:
    from sta_core.affordances.memory import Memory

VERSION = 1
THUMBNAIL_WIDTH = 128
# FAISS reads the whole database for each search, so shards are searched together.
QUERIES_A_SEARCH = 2048
Encoder = Weights[EncoderSettings]


def embedding_jobs(space: Workspace, encoder: Encoder, views: list[Clips]) -> list[Job]:
    return [
        shard_job(
            f"{space.store}/embeddings",
            (VERSION, encoder.identity, clips.key),
            partial(_embed, encoder, clips, space.settings.device),
            clips.shard,
        )
        for clips in views
    ]


def descriptor_jobs(
    space: Workspace,
    encoder: Encoder,
    archives: list[Archive],
    zones: list[Job],
    embeddings: list[Job],
) -> list[Job]:
    moments = describe_moments(space.manifest).partition_by("video", as_dict=True)
    embedded: dict[str, list[Job]] = defaultdict(list)
    for job in embeddings:
        embedded[job.label].append(job)
    jobs = []
    for archive, grouping in zip(archives, zones, strict=True):
        if (own := moments.get((grouping.label,))) is None:
            continue
        inputs, video = embedded[grouping.label], archive.video
        key = (
            VERSION,
            grouping.key,
            [job.key for job in inputs],
            table_key(own),
            video.recording,
            video.offset,
        )
        urls = [job.url for job in inputs]
        work = partial(_describe, encoder, archive, own, grouping.url, urls, space.settings.device)
        jobs.append(keyed_job(f"{space.store}/descriptors", key, work, grouping.label, len(own)))
    return jobs


def database_job(space: Workspace, encoder: Encoder, descriptors: list[Job]) -> Job:
    classes, urls = space.manifest.classes, [job.url for job in descriptors]
    lost = space.skipped.keys() & space.manifest.videos_of("train")
    missing = sorted({*lost, *space.manifest.absent_videos("train")})

    def work(url: str) -> None:
        # Two clips of one recording each number their zones from 0.
        zones = DATABASE.read_all(urls).with_columns(zone=pl.int_range(pl.len()).over("video"))
        write_database(zones, classes, encoder, space.settings.zones, url, missing)

    key = (VERSION, classes, [job.key for job in descriptors], *missing)
    return keyed_job(f"{space.store}/database", key, work)


def prior_jobs(
    space: Workspace, database: Database, shards: list[Shard], embeddings: list[Job]
) -> list[Job]:
    """Their outputs, in order, are one for each shard."""
    rule = replace(space.settings.affordances, database="")
    pairs = [(job, shard.video.recording) for job, shard in zip(embeddings, shards, strict=True)]
    urls = [
        keyed_url(f"{space.store}/priors", VERSION, database.key, rule, job.key, video)
        for job, video in pairs
    ]
    inputs = [(job.url, video) for job, video in pairs]
    work = partial(_recall, database, space.settings)
    return joint_jobs(shards, inputs, urls, work, QUERIES_A_SEARCH)


def _embed(encoder: Encoder, clips: Clips, device: str, url: str) -> None:
    from sta_core.affordances.descriptors import embed_samples
    from sta_core.affordances.encoders import load_dual_encoder

    vectors = embed_samples(load_dual_encoder(encoder, device), clips)
    EMBEDDINGS.write(url, {"uid": clips.shard.uids, "embedding": vectors})


def _describe(
    encoder: Encoder,
    archive: Archive,
    moments: pl.DataFrame,
    zones: str,
    embeddings: list[str],
    device: str,
    url: str,
) -> None:
    from sta_core.affordances.descriptors import describe_zones
    from sta_core.affordances.encoders import load_dual_encoder

    tables = ZONES.read(zones), EMBEDDINGS.read_all(embeddings)

    def thumbnail(frame: int) -> bytes:
        return jpeg(archive.read(np.array(frame)), THUMBNAIL_WIDTH, archive.video.extent)

    rows = describe_zones(
        load_dual_encoder(encoder, device), moments, *tables, archive.video, thumbnail
    )
    DATABASE.write(url, rows)


@lru_cache(maxsize=1)
def _memory(database: Database, device: str) -> Memory:
    from sta_core.affordances.memory import COLUMNS, Memory

    with blaming_no_video():
        zones = DATABASE.read(database.url, COLUMNS)
        return Memory(zones, database.classes, on_gpu=device != "cpu")


def _recall(
    database: Database, settings: Settings, inputs: list[tuple[str, str]], urls: list[str]
) -> None:
    """`inputs` are each shard's embeddings and recording."""
    tables = [EMBEDDINGS.read(embeddings) for embeddings, _ in inputs]
    queries = [
        (matrix(table["embedding"]), video)
        for table, (_, video) in zip(tables, inputs, strict=True)
    ]
    found = _memory(database, settings.device).recall(queries, settings.affordances)
    for table, url, priors in zip(tables, urls, found, strict=True):
        PRIORS.write(url, {"uid": table["uid"].to_list(), **priors})
