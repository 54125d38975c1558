"""Predict a split, score it where it has labels, and write its submission and its report."""

import logging
from difflib import get_close_matches
from typing import Any

from sta_core.classes import Classes
from sta_core.errors import StaError
from sta_core.names import empty_samples, incomplete, not_held_out, partial_coverage, short_of_zones
from sta_core.store.schemas import PREDICTIONS, SUPPORT
from sta_core.world.script import is_generated
from sta_flows.infer import infer
from sta_flows.scoring import gather, score
from sta_tasks import results
from sta_tasks.jobs import Job, Runner
from sta_tasks.report import Report
from sta_tasks.workspace import Workspace

log = logging.getLogger(__name__)
NO_PAIRS = "Verbs are not weighed by their noun: the weights and the manifest have no labels."


def predict(
    space: Workspace, runner: Runner, splits: tuple[str, ...] = ("val", "test")
) -> dict[str, Any]:
    split = choose_split(space, splits)
    found, labels = infer(space, runner, split), results.scored_labels(space, split)
    variants = ({} if labels.is_empty() else found.sources.ablations()) | {"fused": found.sources}
    tables = gather(space, runner, variants, found.classes, found.trained_on, split)
    metrics, generated = {}, is_generated(found.sources.shards[0].video.video)
    notes = ("These figures are from generated data.",) * generated
    notes += (incomplete(sorted(space.skipped)),) * bool(space.skipped)
    if found.database and found.database.missing:
        notes += (incomplete(found.database.missing, "The affordance database"),)
        log.warning("%s", notes[-1])
    fusion = space.settings.fusion
    if (
        found.sources.lift is None
        and fusion.decoding == "joint"
        and fusion.verb_given_noun
        and not found.sources.listed
    ):
        log.warning(NO_PAIRS)
        notes += (NO_PAIRS,)
    if not labels.is_empty():
        metrics = score(space, runner, tables, labels)
        notes += (not_held_out(found.trained_on),) * bool(found.trained_on)
    outputs = _write_submission(space, runner, split, tables["fused"], found.classes)
    uids = found.sources.uids
    empty = len(set(PREDICTIONS.header(outputs["predictions"])["empty"]).intersection(uids))
    result: dict[str, Any] = {"split": split, "metrics": metrics, "trained_on": found.trained_on}
    result |= {"samples": len(uids), "empty_samples": empty}
    if empty:
        log.warning("%s", note := empty_samples(empty, len(uids)))
        notes += (note,)
    if coverage := space.manifest.coverage(split):
        result["coverage"] = coverage
        notes += (partial_coverage(coverage),)
    if found.database:
        runner.run(
            "support",
            [support := results.support_job(space, found.database, found.sources)],
            "driver",
        )
        outputs["support"] = support.url
        result["short_of_zones"] = short = SUPPORT.header(support.url)["short_of_zones"]
        notes += (short_of_zones(short),) * bool(short)
    forecaster = found.models.get("hotspots")
    report = Report(
        split,
        found.classes,
        found.sources,
        space.settings.fusion,
        outputs["predictions"],
        labels,
        metrics,
        found.stills,
        found.stages.get("hands", []),
        forecaster.settings.min_score if forecaster else 0,
        found.database.url if found.database else "",
        outputs.get("support", ""),
        notes,
    ).job(space.store, runner)
    runner.run("report", [report], "driver")
    return {**result, "outputs": {**outputs, "report": report.url}}


def submit(space: Workspace, runner: Runner) -> dict[str, Any]:
    if not _may_submit(space, split := choose_split(space, ("test",))):
        raise StaError(
            f"{incomplete(space.manifest.absent_videos(split), f'The {split} split')} Download "
            f"them with `{space.manifest.download_command(space.manifest_url)}` and ingest again, "
            "or set allow_incomplete=true to leave their samples empty."
        )
    return predict(space, runner, (split,))


def _may_submit(space: Workspace, split: str) -> bool:
    return space.settings.allow_incomplete or not space.manifest.absent_videos(split)


def _write_submission(
    space: Workspace, runner: Runner, split: str, predictions: Job, classes: Classes
) -> dict[str, str]:
    """Gives the outputs. A run on a partial download writes no submission unless it is asked to."""
    jobs = [annotations := results.annotations_job(space, split, classes)]
    outputs = {"predictions": predictions.url}
    if _may_submit(space, split):
        jobs.append(
            results.submission_job(space, predictions, space.manifest.uids_of(split), classes)
        )
        outputs["submission"], outputs["zip"] = jobs[-1].outputs
    runner.run("submission", jobs, "driver")
    return {**outputs, "annotations": annotations.url}


def predict_and_film(space: Workspace, runner: Runner, video: str) -> dict[str, Any]:
    split = choose_split(space, ("val", "test"))
    names = sorted({shard.video.video for shard in space.shards(split)})
    if video not in names:
        close = ", ".join(get_close_matches(video, names, cutoff=0))
        raise StaError(f"The {split} split has no video {video!r}. Did you mean {close}?")
    result = predict(space, runner)
    film = results.film_job(space, split, video, result["outputs"]["predictions"])
    runner.run("video", [film], "driver")
    result["outputs"]["video"] = film.url
    return result


def choose_split(space: Workspace, splits: tuple[str, ...]) -> str:
    if space.settings.split != "auto":
        return space.settings.split
    present = space.manifest.splits()
    absent = [split for split in splits if space.manifest.absent_videos(split)]
    if usable := [split for split in splits if split in present] + absent:
        return usable[0]
    raise StaError(
        f"The manifest has no {' or '.join(splits)} samples. "
        f"Ingest them, or choose another split: split={next(iter(present), 'train')}."
    )
