"""The candidates stage: STAformer over each shard.

In every stage, the work imports torch itself, so that planning does not.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING

import polars as pl

from sta_core import limits
from sta_core.fusion.ensemble import merge
from sta_core.fusion.external import read_external
from sta_core.settings.candidates import CandidateSettings
from sta_core.settings.models import StaformerSettings
from sta_core.settings.pipeline import Settings
from sta_core.store import files
from sta_core.store.keys import keyed_url, whole_digest
from sta_core.store.schemas import CANDIDATES, PREDICTIONS
from sta_core.store.weights import Weights
from sta_core.video.shards import Clips, Shard
from sta_tasks.jobs import Job, shard_job
from sta_tasks.joint import joint_jobs
from sta_tasks.workspace import Workspace

if TYPE_CHECKING:
    from sta_core.staformer.model import Staformer
    from sta_core.staformer.selection import Candidates

VERSION, LISTED_VERSION = 1, 2
# A job of several shards keeps a GPU busy between them, and many jobs keep all workers busy.
FEWEST_JOBS, MOST_SAMPLES_A_JOB = 64, 2048
# Stills and clips, a pair for each shard.
Views = list[tuple[Clips, Clips]]


def candidate_jobs(
    space: Workspace,
    weights: Weights[StaformerSettings],
    stills: list[Clips],
    clips: list[Clips],
    mirror: bool = False,
) -> list[Job]:
    """Their outputs, in order, are one for each shard."""
    kept, views = space.settings.candidates, list(zip(stills, clips, strict=True))
    common = (VERSION, weights.identity, kept.proposals, kept.nouns, kept.precision, mirror)
    return joint_jobs(
        [still.shard for still in stills],
        views,
        [keyed_url(f"{space.store}/candidates", *common, s.key, c.key) for s, c in views],
        partial(_work, weights, space.settings, mirror),
        min(sum(map(len, stills)) // FEWEST_JOBS + 1, MOST_SAMPLES_A_JOB),
    )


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
    space.used.files.add(source)
    digest = whole_digest(source, limits.SUBMISSION_BYTES)
    urls = [
        keyed_url(f"{space.store}/listed", LISTED_VERSION, digest, classes, s.uids) for s in shards
    ]

    def work() -> None:
        listed = read_external(source, [uid for shard in shards for uid in shard.uids], classes)
        places = {uid: place for place, shard in enumerate(shards) for uid in shard.uids}
        placed = listed.with_columns(
            shard=listed["uid"].replace_strict(places, return_dtype=pl.Int64)
        )
        parts = placed.partition_by("shard", as_dict=True)
        for place, url in enumerate(urls):
            PREDICTIONS.write(url, parts.get((place,), listed.clear()))

    return Job(tuple(urls), work)


def write_candidates(
    model: Staformer,
    views: Views,
    urls: list[str],
    settings: CandidateSettings,
    mirror: bool = False,
) -> None:
    """A thread writes each shard while the model goes on with the next."""
    from sta_core.staformer.columns import shard_columns
    from sta_core.staformer.inference import find_candidates

    def write(url: str, view: tuple[Clips, Clips], found: Candidates) -> None:
        CANDIDATES.write(url, shard_columns(found, view[0], mirror))

    with ThreadPoolExecutor(1) as writer:
        list(writer.map(write, urls, views, find_candidates(model, views, settings, mirror)))


def _work(
    weights: Weights[StaformerSettings],
    settings: Settings,
    mirror: bool,
    views: Views,
    urls: list[str],
) -> None:
    from sta_core.staformer.inference import made_ready
    from sta_core.staformer.model import Staformer
    from sta_core.training.checkpoints import load_once, restore
    from sta_core.training.devices import pick_device

    def load() -> Staformer:
        model = restore(Staformer(weights.settings, weights.classes, weights.backbone), weights)
        return made_ready(model, pick_device(settings.device), settings.candidates)

    model = load_once(weights, settings.device, load, settings.candidates.precision)
    write_candidates(model, views, urls, settings.candidates, mirror)


def _merge(members: list[str], count: int, url: str) -> None:
    CANDIDATES.write(url, merge([CANDIDATES.read(member) for member in members], count))
