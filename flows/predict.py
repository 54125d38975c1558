"""Predict a split, score it where it has labels, and write its submission and its report."""

import logging
from collections.abc import Sequence
from difflib import get_close_matches
from functools import partial
from typing import Any

import polars as pl

from sta_core import names
from sta_core.datasets.manifest import Manifest
from sta_core.errors import StaError
from sta_core.evaluation.export import export_predictions
from sta_core.evaluation.intervals import with_videos
from sta_core.report.page import template_text
from sta_core.world.script import is_generated
from sta_flows.inference import Inference, infer
from sta_tasks import results
from sta_tasks.affordances import Priors
from sta_tasks.engine.stage import Flow, Stage
from sta_tasks.fusion import with_only
from sta_tasks.report import Report
from sta_tasks.workspace import Workspace

log = logging.getLogger(__name__)
NO_PAIRS = "Verbs are not weighed by their noun: the weights and the manifest have no labels."


def predict(
    space: Workspace, split: str = "", video: str = "", exports: Sequence[str] = ()
) -> Flow[dict[str, Any]]:
    """`video` is one to film, and `exports` are URLs for the predictions with their names."""
    split, manifest = split or choose_split(space, ("val", "test")), space.manifest
    found, labels = infer(space, split), scored_labels(space, split)
    missing = sorted({*space.skipped, *manifest.absent_videos(split)})
    about = manifest.uids_of(split), found.classes, found.trained_on, missing
    predictions = space.stage(results.Predictions, found.shards, *about)
    metrics = {
        name: space.stage(results.Metrics, space.stage(results.Predictions, shards, *about), labels)
        for name, shards in ({} if labels.is_empty() else _variants(found)).items()
    }
    outputs: dict[str, Stage] = {"predictions": predictions}
    # A run on a partial download writes no submission unless it is asked to.
    if space.settings.allow_incomplete or not manifest.absent_videos(split):
        outputs["submission"] = submission = space.stage(results.Submission, predictions)
        outputs["zip"] = space.stage(results.SubmissionZip, submission)
    outputs["annotations"] = space.stage(results.Annotations, _only(manifest, split, found), split)
    priors = tuple(r for unit in found.shards for r in unit.refinements if isinstance(r, Priors))
    if support := space.stage(results.Support, priors) if priors else None:
        outputs["support"] = support
    page = tuple(metrics.items()), support, _notes(space, split, found, priors), template_text()
    outputs["report"] = space.stage(
        Report, split, predictions, labels, *page, history=space.runner and space.runner.history
    )
    if video:
        outputs["video"] = _film(space, split, video, predictions)

    yield from space.require_whole(found.shards, "submission")
    yield [predictions, *metrics.values(), *outputs.values()]
    for url in exports:
        yield partial(export_predictions, predictions.url, manifest, found.classes, url)

    samples, empty = len(predictions.samples), predictions.count_empty()
    if empty:
        log.warning("%s", names.empty_samples(empty, samples))
    result = {"split": split, "samples": samples, "empty_samples": empty}
    result |= {"coverage": coverage} if (coverage := manifest.coverage(split)) else {}
    result |= {"short_of_zones": support.count_short()} if support else {}
    urls = {name: unit.url for name, unit in outputs.items()}
    scores = {name: unit.scores() for name, unit in metrics.items()}
    urls |= {"table": exports[-1]} if exports else {}
    return {**result, "metrics": scores, "trained_on": found.trained_on, "outputs": urls}


def submit(space: Workspace) -> Flow[dict[str, Any]]:
    absent = space.manifest.absent_videos(split := choose_split(space, ("test",)))
    if absent and not space.settings.allow_incomplete:
        raise StaError(
            f"{names.incomplete(absent, f'The {split} split')} Download them with "
            f"`{space.manifest.download_command(space.manifest_url)}` and ingest again, "
            "or set allow_incomplete=true to leave their samples empty."
        )
    return predict(space, split)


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


def scored_labels(space: Workspace, split: str) -> pl.DataFrame:
    return with_videos(space.manifest.ground_truth(split), space.manifest.recorded_samples(split))


def _variants(found: Inference) -> dict[str, Any]:
    """The model alone, with each refinement alone, and with all."""
    alone = {
        each.variant or each.name: with_only(found.shards, [place])
        for place, each in enumerate(found.shards[0].refinements)
    }
    return {"model": with_only(found.shards, []), **alone, "fused": found.shards}


def _only(manifest: Manifest, split: str, found: Inference) -> Manifest:
    """What a split's annotations are made from, without where its videos lie."""
    videos = manifest.videos.drop("url", "stamp", "identity").with_columns(times=None)
    tables = videos, manifest.samples_of(split), manifest.ground_truth(split)
    return Manifest(*tables, classes=found.classes, absent_samples=manifest.absent_of(split))


def _notes(space: Workspace, split: str, found: Inference, priors: Any) -> tuple[str, ...]:
    """For the top of the report."""
    first, fusion, warnings = found.shards[0], space.settings.fusion, []
    if priors and (lacking := priors[0].database.missing):
        warnings.append(names.incomplete(lacking, "The affordance database"))
    needs_pairs = fusion.decoding == "joint" and fusion.verb_given_noun and not first.is_external
    warnings += [NO_PAIRS] * bool(needs_pairs and first.lift.values is None)
    for warning in warnings:
        log.warning("%s", warning)
    notes = [
        is_generated(first.shard.video.video) and "These figures are from generated data.",
        space.skipped and names.incomplete(sorted(space.skipped)),
        *warnings,
        found.trained_on
        and space.manifest.has_labels(split)
        and names.not_held_out(found.trained_on),
        (coverage := space.manifest.coverage(split)) and names.partial_coverage(coverage),
    ]
    return tuple(note for note in notes if isinstance(note, str))


def _film(space: Workspace, split: str, name: str, predictions: results.Predictions) -> Stage:
    videos = {shard.video.video: shard.video for shard in space.shards(split)}
    if name not in videos:
        close = ", ".join(get_close_matches(name, sorted(videos), cutoff=0))
        raise StaError(f"The {split} split has no video {name!r}. Did you mean {close}?")
    samples = space.manifest.samples_of(split).filter(video=name)
    labels = space.manifest.labels.join(samples, on="uid", how="semi", maintain_order="left")
    return space.stage(results.Film, predictions, videos[name], samples, labels)
