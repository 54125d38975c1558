"""Predict a split, score it where it has labels, and write its submission and its report."""

import logging
from difflib import get_close_matches
from typing import Any

from sta_core.errors import StaError
from sta_core.names import not_held_out, short_of_zones
from sta_core.store.schemas import SUPPORT
from sta_core.world.script import is_generated
from sta_flows.infer import infer
from sta_flows.printing import incomplete
from sta_flows.scoring import gather, score
from sta_tasks import results
from sta_tasks.jobs import Runner
from sta_tasks.report import Report
from sta_tasks.workspace import Workspace

log = logging.getLogger(__name__)
NO_PAIRS = "Verbs are not weighed by their noun: the weights and the manifest have no labels."


def predict(
    space: Workspace, runner: Runner, splits: tuple[str, ...] = ("val", "test")
) -> dict[str, Any]:
    split = choose_split(space, splits)
    found, labels = infer(space, runner, split), results.scored_labels(space, split)
    uids = space.manifest.samples_of(split)["uid"].to_list()
    variants = ({} if labels.is_empty() else found.sources.ablations()) | {"fused": found.sources}
    tables = gather(space, runner, variants, found.classes, found.trained_on, uids)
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
    submission = results.submission_job(space, tables["fused"], uids, found.classes)
    annotations = results.annotations_job(space, split, found.classes)
    runner.run("submission", [submission, annotations], "driver")
    result: dict[str, Any] = {"split": split, "metrics": metrics, "trained_on": found.trained_on}
    outputs = {
        "predictions": tables["fused"].url,
        "submission": submission.url,
        "zip": submission.outputs[1],
        "annotations": annotations.url,
    }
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
    if usable := [split for split in splits if split in present]:
        return usable[0]
    raise StaError(
        f"The manifest has no {' or '.join(splits)} samples. "
        f"Ingest them, or choose another split: split={next(iter(present))}."
    )
