"""Convert a released file, and make it the store's latest."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from sta_core.affordances.database import read_database
from sta_core.errors import StaError
from sta_core.evaluation.metric import METRICS
from sta_core.released.class_names import ego4d_names
from sta_core.released.quirks import REPORTED_OVERALL, alternatives
from sta_core.settings.loading import stated_keys
from sta_core.settings.models import StaformerSettings
from sta_core.store import files
from sta_core.store.weights import Weights, latest, read_weights
from sta_core.video.views import clip_view, still_view
from sta_flows.scoring import gather, score
from sta_tasks import importing, results
from sta_tasks.candidates import candidate_jobs
from sta_tasks.frames import frame_jobs
from sta_tasks.fusion import Sources
from sta_tasks.jobs import Runner, parts_of
from sta_tasks.requirements import check_classes, check_resolution
from sta_tasks.workspace import Workspace


def import_file(
    store: str,
    model: str,
    file: str,
    classes: str,
    layers: tuple[str, ...],
    runner: Runner,
    space: Workspace | None,
) -> dict[str, Any]:
    """A database needs a `space` for its classes. For STAformer, it settles the quirks."""
    if model == "database":
        if not space:
            raise StaError("`sta import database` needs --manifest, for the classes")
        runner.run("import", [job := importing.database_import_job(space, file)], "driver")
        runner.publish(job.url)
        return {"zones": read_database(job.url).zones, "outputs": {model: job.url}}
    if space and model != "staformer":
        raise StaError("Only staformer has settings to verify")
    if space and not space.manifest.has_labels("val"):
        raise StaError("--verify needs a manifest whose val split has labels")
    job = importing.import_job(store, model, file, classes, layers)
    is_new = not files.exists(job.url)
    runner.run("import", [job], "driver")
    result: dict[str, Any] = {}
    if space:
        weights = read_weights(job.url, model, StaformerSettings)
        best, result = _verify(space, runner, weights)
        if best != weights:
            runner.run("import", [job := importing.resaving_job(store, best)], "driver")
    quirks_stated = any(".quirks." in key for key in stated_keys(*layers))
    url = job.url if space or quirks_stated else _verified_copy(job.url, model) or job.url
    if model == "staformer" and not is_new:
        url = _with_names(store, url, classes, runner)
    runner.publish(url)
    return {**result, "outputs": {model: url}}


def _with_names(store: str, url: str, clone: str, runner: Runner) -> str:
    """An earlier import may have had no network, and so no class names."""
    weights = read_weights(url, "staformer", StaformerSettings)
    if weights.names or not (names := ego4d_names(weights.classes, clone)):
        return url
    runner.run(
        "import", [job := importing.resaving_job(store, replace(weights, names=names))], "driver"
    )
    return job.url


def _verified_copy(url: str, model: str) -> str | None:
    """Importing again must not undo what --verify found."""
    if (
        model != "staformer"
        or not (current := latest(url.rpartition("/")[0]))
        or not files.exists(current)
    ):
        return None
    ours, theirs = (read_weights(each, model, StaformerSettings) for each in (url, current))
    return (
        current
        if importing.with_quirks(ours, theirs.settings.quirks).identity == theirs.identity
        else None
    )


def _verify(
    space: Workspace, runner: Runner, weights: Weights[StaformerSettings]
) -> tuple[Weights[StaformerSettings], dict[str, Any]]:
    check_classes(space, weights)
    # The authors' figure comes from their decoding.
    space = space.with_layers("paper")
    samples = space.manifest.samples_of("val").sort("video", "frame")
    steps = np.linspace(0, len(samples) - 1, space.settings.weights.verify_samples).round()
    samples = samples[np.unique(steps).astype(int)]
    shards, labels = (
        space.cut(samples),
        results.scored_labels(space, "val").join(samples, on="uid", how="semi"),
    )
    check_resolution(space, shards, weights.settings)
    stills, clips = (space.view(shards, view(weights.settings)) for view in (still_view, clip_view))
    runner.run("frames", frame_jobs(views.archive for views in stills + clips))
    trials = [
        importing.with_quirks(weights, each) for each in alternatives(weights.settings.quirks)
    ]
    rows = []
    for trial in trials:
        runner.run("candidates", candidates := candidate_jobs(space, trial, stills, clips), "model")
        tables = gather(
            space, runner, {"": Sources(shards, parts_of(candidates))}, weights.classes, {}
        )
        scores = score(space, runner, tables, labels)[""]
        rows.append({"quirks": asdict(trial.settings.quirks), **{m: scores[m] for m in METRICS}})
    # Overall alone has too few hits to go by. A tie goes to the published source.
    kept = int(np.argmax([sum(row[metric] for metric in METRICS) for row in rows]))
    summary = {"samples": len(samples), "trials": rows, "kept": kept}
    return trials[kept], {"verified": {**summary, "reported_overall": REPORTED_OVERALL}}
