"""Fit fusion's settings on half of the validation videos, and score them on the other half."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
import yaml

from sta_core.errors import StaError
from sta_core.settings.pipeline import TuneSettings
from sta_core.store import files
from sta_core.video.shards import Shard
from sta_flows.infer import infer
from sta_flows.scoring import gather, score
from sta_tasks import results
from sta_tasks.affordances import prior_jobs
from sta_tasks.fusion import Sources
from sta_tasks.jobs import Job, Runner, parts_of
from sta_tasks.tuning import tuning_job
from sta_tasks.workspace import Workspace


def tune(space: Workspace, runner: Runner) -> dict[str, Any]:
    from sta_core.fusion.tuning import Search

    search = Search(space.settings)
    if not space.manifest.has_labels("val") or len(space.manifest.recordings_of("val")) < 2:
        raise StaError("Tuning needs two labelled val videos or more: to fit on, and to score")
    found, labels = infer(space, runner, "val"), results.scored_labels(space, "val")
    fitted, held = _halves(found.sources.shards, space.settings.tune, space.settings.seed)

    def sources(places: list[int], within: Workspace) -> Sources:
        chosen = found.sources.only(places)
        if not found.database:
            return chosen
        embeddings = [found.stages["embeddings"][place] for place in places]
        jobs = prior_jobs(within, found.database, chosen.shards, embeddings)
        runner.run("priors", jobs, "model")
        return replace(chosen, priors=parts_of(jobs))

    def predictions(name: str, within: Workspace) -> dict[str, Job]:
        variant = {name: sources(held, within)}
        return gather(within, runner, variant, found.classes, found.trained_on)

    def labels_of(places: list[int]) -> pl.DataFrame:
        return labels.filter(pl.col("uid").is_in(found.sources.only(places).uids))

    by_count = {
        count: sources(fitted, space.with_layers(f"affordances.neighbours={count}"))
        for count in search.neighbour_counts
    }
    runner.run("tune", [preset := tuning_job(space, search, by_count, labels_of(fitted))], "driver")
    tables = predictions("before", space) | predictions("after", space.with_layers(preset.url))
    return {
        "tuned": yaml.safe_load(files.read_bytes(preset.url)),
        "held_out": score(space, runner, tables, labels_of(held), rivals={"after": "before"}),
        "held_out_videos": sorted(set(labels_of(held)["video"])),
        "trained_on": found.trained_on,
        "coverage": space.manifest.coverage("val"),
        "outputs": {"preset": preset.url, "predictions": tables["after"].url},
    }


def _halves(shards: list[Shard], settings: TuneSettings, seed: int) -> tuple[list[int], list[int]]:
    """Shards to fit on, and those of the other half of the recordings."""
    random = np.random.default_rng(seed)
    recordings = sorted({shard.video.recording for shard in shards})
    held = set(random.permutation(recordings)[settings.half :: 2].tolist())
    order = [
        p for p in random.permutation(len(shards)).tolist() if shards[p].video.recording not in held
    ]
    totals = np.cumsum([len(shards[place].uids) for place in order])
    fitted = order[: int(np.searchsorted(totals, settings.samples)) + 1]
    return sorted(fitted), [p for p, shard in enumerate(shards) if shard.video.recording in held]
