"""The stages of the affordance memory: embeddings, descriptors, the database and priors."""

from collections import defaultdict
from functools import lru_cache, partial
from typing import TYPE_CHECKING

import polars as pl

from sta_core.affordances.database import Database, write_database
from sta_core.affordances.moments import describe_moments
from sta_core.datasets.manifest import Video, videos_in
from sta_core.settings.models import EGOVLP, SMALL, EgoVlpSettings, EncoderSettings
from sta_core.store.keys import table_key
from sta_core.store.schemas import DATABASE, EMBEDDINGS, PRIORS, ZONES
from sta_core.store.tables import matrix
from sta_core.store.weights import Weights, read_weights
from sta_core.video.shards import Clips, Shard
from sta_tasks.jobs import Job, keyed_job, shard_job
from sta_tasks.workspace import Workspace

if TYPE_CHECKING:
    from sta_core.affordances.memory import Memory
    from sta_core.encoders.protocols import JointEncoder

VERSION = 1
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
    space: Workspace, encoder: Encoder, zones: list[Job], embeddings: list[Job]
) -> list[Job]:
    moments = describe_moments(space.manifest).partition_by("video", as_dict=True)
    embedded: dict[str, list[Job]] = defaultdict(list)
    for job in embeddings:
        embedded[job.label].append(job)
    videos, jobs = videos_in(space.manifest.videos), []
    for grouping in zones:
        if (own := moments.get((grouping.label,))) is None:
            continue
        inputs, video = embedded[grouping.label], videos[grouping.label]
        key = (
            VERSION,
            grouping.key,
            [job.key for job in inputs],
            table_key(own),
            video.recording,
            video.offset,
        )
        urls = [job.url for job in inputs]
        work = partial(_describe, encoder, video, own, grouping.url, urls, space.settings.device)
        jobs.append(keyed_job(f"{space.store}/descriptors", key, work, grouping.label, len(own)))
    return jobs


def database_job(space: Workspace, encoder: Encoder, descriptors: list[Job]) -> Job:
    classes = space.manifest.classes
    return keyed_job(
        f"{space.store}/database",
        (VERSION, classes, [job.key for job in descriptors]),
        partial(
            write_database, [job.url for job in descriptors], classes, encoder, space.settings.zones
        ),
    )


def prior_jobs(
    space: Workspace, database: Database, shards: list[Shard], embeddings: list[Job]
) -> list[Job]:
    neighbours = space.settings.affordances.neighbours
    return [
        shard_job(
            f"{space.store}/priors",
            (VERSION, database.key, neighbours, embedded.key, shard.video.recording),
            partial(_recall, database, embedded.url, shard.video.recording, neighbours),
            shard,
        )
        for shard, embedded in zip(shards, embeddings, strict=True)
    ]


def _load(encoder: Encoder, device: str) -> "JointEncoder":
    from sta_core.encoders.egovlp import EgoVlp
    from sta_core.encoders.joint import Siglip, SmallDualEncoder
    from sta_core.training.checkpoints import load_once, load_trained

    if encoder.settings.model == SMALL:
        return load_trained(encoder, device, SmallDualEncoder)
    if encoder.settings.model == EGOVLP:
        file = read_weights(encoder.location, EGOVLP, EgoVlpSettings)
        return load_trained(file, device, partial(EgoVlp, file.settings, file.backbone))
    return load_once(encoder, device, partial(Siglip, encoder.location))


def _embed(encoder: Encoder, clips: Clips, device: str, url: str) -> None:
    from sta_core.affordances.descriptors import embed_samples

    vectors = embed_samples(_load(encoder, device), clips)
    EMBEDDINGS.write(url, {"uid": clips.shard.uids, "embedding": vectors})


def _describe(
    encoder: Encoder,
    video: Video,
    moments: pl.DataFrame,
    zones: str,
    embeddings: list[str],
    device: str,
    url: str,
) -> None:
    from sta_core.affordances.descriptors import describe_zones

    tables = ZONES.read(zones), EMBEDDINGS.read_all(embeddings)
    DATABASE.write(url, describe_zones(_load(encoder, device), moments, *tables, video))


@lru_cache(maxsize=1)
def _memory(database: Database) -> "Memory":
    from sta_core.affordances.memory import Memory

    return Memory(DATABASE.read(database.url), database.classes)


def _recall(database: Database, embeddings: str, video: str, neighbours: int, url: str) -> None:
    queries = EMBEDDINGS.read(embeddings)
    priors = _memory(database).recall(matrix(queries["embedding"]), video, neighbours)
    PRIORS.write(url, {"uid": queries["uid"].to_list(), **priors})
