"""Predict a split, score it where it has labels, and write its submission."""

from typing import Any

from sta_core.errors import StaError
from sta_core.store import files
from sta_flows.infer import infer
from sta_tasks import results
from sta_tasks.fusion import fusion_jobs
from sta_tasks.jobs import Runner
from sta_tasks.workspace import Workspace


def predict(
    space: Workspace, runner: Runner, splits: tuple[str, ...] = ("val", "test")
) -> dict[str, Any]:
    split = choose_split(space, splits)
    found, labels = infer(space, runner, split), space.manifest.labels_of(split)
    classes, shards, hotspots = found.classes, found.sources.shards, found.sources.hotspots
    variants = ({} if labels.is_empty() else found.sources.ablations()) | {"fused": found.sources}
    fused = {name: fusion_jobs(space, sources) for name, sources in variants.items()}
    runner.run("fusion", [job for jobs in fused.values() for job in jobs])

    uids = [uid for shard in shards for uid in shard.uids]
    tables = {
        name: results.predictions_job(space, uids, jobs, classes, found.trained_on)
        for name, jobs in fused.items()
    }
    runner.run("predictions", list(tables.values()), "driver")
    metrics = {}
    if not labels.is_empty():
        scored = {name: results.metrics_job(space, table, labels) for name, table in tables.items()}
        runner.run("metrics", list(scored.values()), "driver")
        metrics = {name: files.read_json(job.url) for name, job in scored.items()}
    submission = results.submission_job(space, tables["fused"], uids, classes)
    annotations = results.annotations_job(space, split, classes)
    runner.run("submission", [submission, annotations], "driver")
    report = results.report_job(space, shards, fused["fused"], hotspots, labels, classes)
    runner.run("report", [report], "driver")
    outputs = {
        "predictions": tables["fused"].url,
        "submission": submission.url,
        "zip": submission.outputs[1],
        "annotations": annotations.url,
        "report": report.url,
    }
    return {"split": split, "metrics": metrics, "trained_on": found.trained_on, "outputs": outputs}


def choose_split(space: Workspace, splits: tuple[str, ...]) -> str:
    if space.settings.split != "auto":
        return space.settings.split
    present = space.manifest.splits()
    if usable := [split for split in splits if split in present]:
        return usable[0]
    raise StaError(
        f"The manifest has no {' or '.join(splits)} samples. "
        f"Ingest them, or choose another split: split={next(iter(present))}."
    )
