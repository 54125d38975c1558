"""The candidates stage: STAformer over each shard.

In every stage, the work imports torch itself, so that planning does not.
"""

from functools import partial

import polars as pl

from sta_core import limits
from sta_core.fusion.ensemble import merge
from sta_core.fusion.listed import read_listed
from sta_core.settings.models import StaformerSettings
from sta_core.settings.pipeline import Settings
from sta_core.store import files
from sta_core.store.keys import keyed_url, whole_digest
from sta_core.store.schemas import CANDIDATES, PREDICTIONS
from sta_core.store.weights import Weights
from sta_core.video.shards import Clips, Shard
from sta_tasks.jobs import Job, shard_job
from sta_tasks.workspace import Workspace

VERSION = 1


def candidate_jobs(
    space: Workspace,
    weights: Weights[StaformerSettings],
    stills: list[Clips],
    clips: list[Clips],
    mirror: bool = False,
) -> list[Job]:
    kept = space.settings.candidates
    return [
        shard_job(
            f"{space.store}/candidates",
            (VERSION, weights.identity, kept.proposals, kept.nouns, mirror, still.key, clip.key),
            partial(_work, weights, still, clip, space.settings, mirror),
            still.shard,
        )
        for still, clip in zip(stills, clips, strict=True)
    ]


def ensemble_jobs(space: Workspace, shards: list[Shard], members: list[list[Job]]) -> list[Job]:
    count = space.settings.candidates.proposals
    return [
        shard_job(
            f"{space.store}/candidates",
            (VERSION, count, [job.key for job in jobs]),
            partial(_merge, [job.url for job in jobs], count),
            shard,
        )
        for shard, *jobs in zip(shards, *members, strict=True)
    ]


def listing_job(space: Workspace, shards: list[Shard]) -> Job:
    """Cuts another method's submission into shards, an output each, in one reading."""
    source, classes = files.absolute(space.settings.candidates.submission), space.manifest.classes
    digest = whole_digest(source, limits.SUBMISSION_BYTES)
    urls = [keyed_url(f"{space.store}/listed", VERSION, digest, classes, s.uids) for s in shards]

    def work() -> None:
        listed = read_listed(source, [uid for shard in shards for uid in shard.uids], classes)
        places = {uid: place for place, shard in enumerate(shards) for uid in shard.uids}
        placed = listed.with_columns(
            shard=listed["uid"].replace_strict(places, return_dtype=pl.Int64)
        )
        parts = placed.partition_by("shard", as_dict=True)
        for place, url in enumerate(urls):
            PREDICTIONS.write(url, parts.get((place,), listed.clear()))

    return Job(tuple(urls), work)


def _work(
    weights: Weights[StaformerSettings],
    stills: Clips,
    clips: Clips,
    settings: Settings,
    mirror: bool,
    url: str,
) -> None:
    from sta_core.staformer.inference import find_candidates
    from sta_core.staformer.model import Staformer
    from sta_core.training.checkpoints import load_trained

    build = partial(Staformer, weights.settings, weights.classes, weights.backbone)
    model = load_trained(weights, settings.device, build)
    CANDIDATES.write(url, find_candidates(model, stills, clips, settings.candidates, mirror))


def _merge(members: list[str], count: int, url: str) -> None:
    CANDIDATES.write(url, merge([CANDIDATES.read(member) for member in members], count))
