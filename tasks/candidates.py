"""The candidates stage: STAformer over each shard.

In every stage, the work imports torch itself, so that planning does not.
"""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import polars as pl

from sta_core import limits
from sta_core.fusion.ensemble import merge
from sta_core.fusion.listed import read_listed
from sta_core.settings.candidates import CandidateSettings
from sta_core.settings.models import StaformerSettings
from sta_core.settings.pipeline import Settings
from sta_core.store import files
from sta_core.store.keys import keyed_url, whole_digest
from sta_core.store.schemas import CANDIDATES, PREDICTIONS
from sta_core.store.weights import Weights
from sta_core.video.shards import Clips, Shard
from sta_tasks.jobs import Job, shard_job
from sta_tasks.workspace import Workspace

if TYPE_CHECKING:
    from sta_core.staformer.model import Staformer
    from sta_core.staformer.selection import Candidates

VERSION = 1
# A job of several shards keeps a GPU busy between them, and many jobs keep all workers busy.
FEWEST_JOBS, MOST_SAMPLES_A_JOB = 64, 2048


class Wanted(NamedTuple):
    stills: Clips
    clips: Clips
    url: str


def candidate_jobs(
    space: Workspace,
    weights: Weights[StaformerSettings],
    stills: list[Clips],
    clips: list[Clips],
    mirror: bool = False,
) -> list[Job]:
    """Their outputs, in order, are one for each shard."""
    kept, groups, total = space.settings.candidates, defaultdict(list), 0
    common = (VERSION, weights.identity, kept.proposals, kept.nouns, kept.precision, mirror)
    job_samples = min(sum(map(len, stills)) // FEWEST_JOBS + 1, MOST_SAMPLES_A_JOB)
    for still, clip in zip(stills, clips, strict=True):
        url = keyed_url(f"{space.store}/candidates", *common, still.key, clip.key)
        groups[total // job_samples].append(Wanted(still, clip, url))
        total += len(still)
    return [
        Job(
            tuple(shard.url for shard in group),
            partial(_work, weights, group, space.settings, mirror),
            _only_video(group),
            sum(len(shard.stills) for shard in group),
        )
        for group in groups.values()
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
    space.used.files.add(source)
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


def write_candidates(
    model: "Staformer", shards: list[Wanted], settings: CandidateSettings, mirror: bool = False
) -> None:
    """A thread writes each shard while the model goes on with the next."""
    from sta_core.staformer.columns import shard_columns
    from sta_core.staformer.inference import find_candidates

    def write(shard: Wanted, found: "Candidates") -> None:
        CANDIDATES.write(shard.url, shard_columns(found, shard.stills, mirror))

    answers = find_candidates(model, [(s.stills, s.clips) for s in shards], settings, mirror)
    with ThreadPoolExecutor(1) as writer:
        list(writer.map(write, shards, answers))


def _work(
    weights: Weights[StaformerSettings], shards: list[Wanted], settings: Settings, mirror: bool
) -> None:
    from sta_core.staformer.inference import made_ready
    from sta_core.staformer.model import Staformer
    from sta_core.training.checkpoints import load_once, restore
    from sta_core.training.devices import pick_device

    def load() -> Staformer:
        model = restore(Staformer(weights.settings, weights.classes, weights.backbone), weights)
        return made_ready(model, pick_device(settings.device), settings.candidates)

    model = load_once(weights, settings.device, load, settings.candidates.precision)
    missing = [shard for shard in shards if not files.exists(shard.url)]
    write_candidates(model, missing, settings.candidates, mirror)


def _only_video(shards: list[Wanted]) -> str:
    videos = {shard.stills.shard.video.video for shard in shards}
    return videos.pop() if len(videos) == 1 else ""


def _merge(members: list[str], count: int, url: str) -> None:
    CANDIDATES.write(url, merge([CANDIDATES.read(member) for member in members], count))
