"""The last stages of every flow that predicts: fusion, predictions and metrics."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from sta_core.classes import Classes
from sta_core.store import files
from sta_tasks import results
from sta_tasks.fusion import Sources, fusion_jobs
from sta_tasks.jobs import Job, Runner, parts_of
from sta_tasks.workspace import Workspace

# Workers take about as long to start as these take to fuse. Samples count once for each variant.
HOME_SHARDS, HOME_SAMPLES = 16, 4000


def gather(
    space: Workspace,
    runner: Runner,
    variants: dict[str, Sources],
    classes: Classes,
    trained_on: dict[str, int],
    split: str = "",
) -> dict[str, Job]:
    """Each variant's predictions, in one table. It answers for `split`, or else for its shards."""
    jobs = fusion_jobs(space, list(variants.values()))
    is_brief = len(jobs) <= HOME_SHARDS and sum(job.size for job in jobs) <= HOME_SAMPLES
    runner.run("fusion", jobs, "driver" if is_brief else "worker")
    parts = parts_of(jobs)
    fused = {name: parts[place :: len(variants)] for place, name in enumerate(variants)}
    space.require_whole("submission")
    uids = space.manifest.uids_of(split) if split else None
    about = classes, trained_on, space.manifest.absent_videos(split) if split else ()
    tables = {
        name: results.predictions_job(space, uids or variants[name].uids, own, *about)
        for name, own in fused.items()
    }
    runner.run("predictions", list(tables.values()), "driver")
    return tables


def score(
    space: Workspace,
    runner: Runner,
    tables: dict[str, Job],
    labels: pl.DataFrame,
    rivals: Mapping[str, str] = {},
) -> dict[str, Any]:
    """Each table's metrics. `rivals` names the table, if any, that each is compared with."""
    jobs = {
        name: results.metrics_job(
            space, table, labels, tables[rivals[name]] if name in rivals else None
        )
        for name, table in tables.items()
    }
    runner.run("metrics", list(jobs.values()), "driver")
    return {name: files.read_json(job.url) for name, job in jobs.items()}
