"""The process that `benchmarks.speed.fusion` measures: a run's last stages, over prepared shards.

`scores` stops there. In `outputs`, the submission and the report follow. `variants` starts afresh,
and scores all four variants, as a labelled run does.
"""

import json
import sys
from dataclasses import replace
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np
import polars as pl

from benchmarks.footage import CLIPS, FOLDER
from sta_core.classes import Classes
from sta_core.datasets.manifest import Video
from sta_core.fusion.fuse import Context
from sta_core.fusion.priors import count_pairs, verb_lift
from sta_core.report.page import template_text
from sta_core.settings.loading import load_settings
from sta_core.store import files
from sta_core.store.runs import Recorder
from sta_core.store.schemas import CANDIDATES, HOTSPOTS, LABELS, PRIORS
from sta_core.video.clock import Clock
from sta_core.video.shards import Shard
from sta_tasks import results
from sta_tasks.engine.resources import Resources, start_dask
from sta_tasks.engine.runner import Runner
from sta_tasks.engine.tracking import Tracker
from sta_tasks.fusion import Fusion, Refinement, VerbLift, with_only
from sta_tasks.report import Report
from sta_tasks.workspace import Workspace

SIZE = (1440, 1080)


class Prepared(Refinement):
    """A shard that is there already."""

    name, output, neighbours = "candidates", CANDIDATES, 3
    number: int

    @cached_property
    def url(self) -> str:
        return f"{self.store}/{self.name}/{self.number}.parquet"

    @property
    def database(self) -> Any:
        return SimpleNamespace(url=f"{self.store}/database.parquet")

    def add_to(self, context: Context) -> Context:
        return replace(context, **{self.name: self.read()})


class PreparedPriors(Prepared):
    name, output = "priors", PRIORS


class PreparedHotspots(Prepared):
    name, output = "hotspots", HOTSPOTS


def last_stages(store: str, runner: Runner, case: str) -> dict[str, Any]:
    labels = LABELS.read(f"{store}/labels.parquet").with_columns(video=pl.col("uid").str.head(9))
    space, classes = (
        Workspace(runner.ledger.store, runner.resources.settings),
        Classes.numbered(128, 81),
    )
    video = Video("", str(CLIPS / "order_error_0.mp4"), *SIZE, 100, Clock(30), SIZE, "")
    groups = labels.group_by(pl.col("uid").str.head(-8).alias("shard"), maintain_order=True)
    shards = [
        Shard(video, "", uids, np.arange(len(uids))) for uids in groups.agg("uid")["uid"].to_list()
    ]
    candidates, priors, hotspots = (
        [kind(number, store=store) for number in range(len(shards))]
        for kind in (Prepared, PreparedPriors, PreparedHotspots)
    )
    lift = VerbLift(verb_lift(count_pairs(labels), classes))
    fused = space.each(Fusion, shards, candidates, list(zip(priors, hotspots, strict=True)), lift)
    uids, metrics = [uid for shard in shards for uid in shard.uids], []
    for places in ([], [0], [1], [0, 1]) if case == "variants" else ([0, 1],):
        table = space.stage(results.Predictions, with_only(fused, places), uids, classes, {}, [])
        metrics.append(space.stage(results.Metrics, table, labels))
    runner.run(metrics)
    sizes = {}
    if case == "outputs":
        packed = space.stage(results.SubmissionZip, space.stage(results.Submission, table))
        variants = tuple((name, metrics[-1]) for name in ("model", "fused"))
        page = labels, variants, space.stage(results.Support, tuple(priors)), (), template_text()
        report = space.stage(Report, "val", table, *page, history=runner.history)
        runner.run([packed, report])
        files.copy(report.url, str(FOLDER / "report.html"))
        sizes["report_mb"] = len(files.read_bytes(report.url)) / 1e6
    seconds = {stage: tally["seconds"] for stage, tally in runner.progress.tallies().items()}
    found = {"samples": len(labels), "stages": seconds, "seconds": sum(seconds.values())}
    return {**found, "overall": metrics[-1].scores()["overall"], **sizes}


def main(store: str, case: str) -> None:
    written = f"{store}/variants" if case == "variants" else store
    with (
        Resources(load_settings(), start_dask) as resources,
        Runner(written, Recorder(written, "run"), Tracker(), resources).recording() as runner,
    ):
        print(json.dumps(last_stages(store, runner, case)))


if __name__ == "__main__":
    from benchmarks.speed import fusing  # Under this name, workers can import its stages.

    fusing.main(*sys.argv[1:])
