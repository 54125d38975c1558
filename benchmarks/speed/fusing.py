"""The process that `benchmarks.speed.fusion` measures: a run's last stages, over prepared shards.

`scores` stops there. In `outputs`, the submission and the report follow. `variants` starts afresh,
and scores all four variants, as a labelled run does.
"""

import json
import sys
from types import SimpleNamespace
from typing import Any

import numpy as np
import polars as pl

from benchmarks.footage import CLIPS, FOLDER
from sta_core.classes import Classes
from sta_core.datasets.manifest import Manifest
from sta_core.fusion.priors import count_pairs, verb_lift
from sta_core.settings.pipeline import Settings
from sta_core.store import files
from sta_core.store.schemas import LABELS, VIDEOS
from sta_flows.cluster import Cluster
from sta_flows.scoring import gather, score
from sta_tasks import results
from sta_tasks.fusion import Sources
from sta_tasks.jobs import Job
from sta_tasks.orchestrated import ClusterRunner
from sta_tasks.report import Report
from sta_tasks.workspace import Workspace


def last_stages(store: str, cluster: Cluster, case: str) -> dict[str, Any]:
    labels = LABELS.read(f"{store}/labels.parquet").with_columns(video=pl.col("uid").str.head(9))
    samples = labels.select("uid", split=pl.lit("train"))
    manifest = Manifest(VIDEOS.frame(), samples, labels, classes=Classes.numbered(128, 81))
    written = f"{store}/variants" if case == "variants" else store
    space, runner = Workspace(written, "", manifest, Settings()), ClusterRunner(cluster)
    video = SimpleNamespace(
        video="",
        recording="",
        width=1440,
        height=1080,
        extent=(1440, 1080),
        url=str(CLIPS / "order_error_0.mp4"),
    )
    groups = labels.group_by(pl.col("uid").str.head(-8).alias("shard"), maintain_order=True).agg(
        "uid"
    )
    shards: list[Any] = [
        SimpleNamespace(video=video, uids=uids, frames=np.arange(len(uids)))
        for uids in groups["uid"].to_list()
    ]
    stages = (
        [Job((f"{store}/{stage}/{shard}.parquet",), print) for shard in range(len(shards))]
        for stage in ("candidates", "priors", "hotspots")
    )
    classes = manifest.classes
    sources = Sources(shards, *stages, lift=verb_lift(count_pairs(labels), classes))
    variants = (sources.ablations() if case == "variants" else {}) | {"fused": sources}
    tables = gather(space, runner, variants, classes, {})
    table, scores, sizes = tables["fused"], score(space, runner, tables, labels)["fused"], {}
    if case == "outputs":
        runner.run(
            "submission", [results.submission_job(space, table, sources.uids, classes)], "driver"
        )
        database: Any = SimpleNamespace(url=f"{store}/database.parquet")
        runner.run("support", [support := results.support_job(space, database, sources)], "driver")
        about = (
            "val",
            classes,
            sources,
            space.settings.fusion,
            table.url,
            labels,
            {"model": scores, "fused": scores},
        )
        report = Report(*about, database=database.url, support=support.url).job(store, runner)
        runner.run("report", [report], "driver")
        files.copy(report.url, str(FOLDER / "report.html"))
        sizes["report_mb"] = len(files.read_bytes(report.url)) / 1e6
    seconds = {stage: tally.seconds for stage, tally in runner.stages.items()}
    return {
        "samples": len(labels),
        "stages": seconds,
        "seconds": sum(seconds.values()),
        "overall": scores["overall"],
        **sizes,
    }


if __name__ == "__main__":
    with Cluster(Settings()) as cluster:
        cluster.client_for("worker")  # Starting it is no part of any stage.
        print(json.dumps(last_stages(sys.argv[1], cluster, sys.argv[2])))
