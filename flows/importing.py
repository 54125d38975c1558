"""Convert a released file, and make it the store's `released` and `latest`."""

from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np

from sta_core import limits
from sta_core.affordances.database import read_database
from sta_core.errors import StaError
from sta_core.evaluation.metric import METRICS
from sta_core.released.class_names import ego4d_names
from sta_core.released.quirks import REPORTED_OVERALL, alternatives
from sta_core.settings.loading import describe, stated_keys
from sta_core.settings.models import EGOVLP, Quirks, StaformerSettings
from sta_core.store import catalog, files
from sta_core.store.keys import whole_digest
from sta_core.store.weights import Weights, read_weights
from sta_flows.inference import candidates
from sta_flows.predict import scored_labels
from sta_tasks import importing
from sta_tasks.engine.stage import Flow, InputFile
from sta_tasks.fusion import Fusion, VerbLift
from sta_tasks.models import check_classes, find_encoder
from sta_tasks.results import Metrics, Predictions
from sta_tasks.workspace import Workspace

PLAIN = {EGOVLP: importing.ImportEgoVlp, "zones": importing.ImportSiamese}
Staformer = Weights[StaformerSettings]


def import_file(space: Workspace, model: str, file: str, classes: str = "") -> Flow[dict[str, Any]]:
    """A database needs a manifest for its classes. For STAformer, one settles the quirks."""
    result: dict[str, Any] = {}
    if model == catalog.DATABASE:
        yield [unit := _database(space, file)]
        url, result = unit.url, {"zones": read_database(unit.url).zones}
    elif model == "staformer":
        url, result = yield from _staformer(space, file, classes)
    elif model not in PLAIN:
        raise StaError(
            f"{model!r} cannot be imported. Choose from egovlp, staformer, zones, database."
        )
    elif space.manifest_url:
        raise StaError("Only staformer has settings to verify")
    else:
        yield [converted := space.stage(PLAIN[model], _hashed(file))]
        url = converted.url
    for name in (catalog.RELEASED, catalog.LATEST):
        yield partial(catalog.point, space.store, model, name, url)
    return {**result, "outputs": {model: url}}


def _database(space: Workspace, nodes: str) -> importing.ImportDatabase:
    """The two descriptor files lie beside `nodes`."""
    if not space.manifest_url:
        raise StaError("`sta import database` needs --manifest, for the classes")
    if not (classes := space.manifest.classes):
        raise StaError("The zones name their labels, so the manifest must have the classes")
    if space.settings.encoder.model != EGOVLP:
        raise StaError("The authors' descriptors are EgoVLPv2's. Give a preset such as ego4d-v2.")
    encoder, labels = find_encoder(space), space.manifest.labels.select("verb", "noun")
    visual, text = (_hashed(f"{nodes.rpartition('/')[0]}/{k}_training_desc.pt") for k in "VT")
    sources = _hashed(nodes, limits.JSON_BYTES), visual, text
    return space.stage(importing.ImportDatabase, sources, encoder, classes, labels)


def _staformer(space: Workspace, file: str, clone: str) -> Flow[tuple[str, dict[str, Any]]]:
    if space.manifest_url and not space.manifest.has_labels("val"):
        raise StaError("--verify needs a manifest whose val split has labels")
    stated, values = stated_keys(*space.layers), describe(space.settings.staformer, "staformer.")
    own = {key: value for key, value, _ in values if key in stated}
    unit = space.stage(importing.ImportStaformer, _hashed(file), own, clone=clone)
    is_new = not files.exists(unit.url)
    yield [unit]
    chosen = weights = read_weights(unit.url, "staformer", StaformerSettings)
    result: dict[str, Any] = {}
    if space.manifest_url:
        chosen, result = yield from _verify(space, weights)
    elif not any(".quirks." in key for key in own):
        chosen = weights = _verified_copy(space.store, weights) or weights
    # An earlier import may have had no network, and so no class names.
    names = weights.names or (weights.names if is_new else ego4d_names(weights.classes, clone))
    if (chosen.settings, names) == (weights.settings, weights.names):
        return weights.location, result
    yield [copy := space.stage(importing.Resave, chosen, names)]
    return copy.url, result


def _verified_copy(store: str, ours: Staformer) -> Staformer | None:
    """Importing again must not undo what --verify found."""
    if not ((url := catalog.find(store, "staformer", catalog.RELEASED)) and files.exists(url)):
        return None
    theirs = read_weights(url, "staformer", StaformerSettings)
    return theirs if _with_quirks(ours, theirs.settings.quirks).key == theirs.key else None


def _verify(space: Workspace, weights: Staformer) -> Flow[tuple[Staformer, dict[str, Any]]]:
    check_classes(space, weights)
    # The authors' figure comes from their decoding.
    space = space.with_layers("paper", "candidates.flip=false")
    samples = space.manifest.samples_of("val").sort("video", "frame")
    steps = np.linspace(0, len(samples) - 1, space.settings.weights.verify_samples).round()
    samples = samples[np.unique(steps).astype(int)]
    shards, labels = space.cut(samples), scored_labels(space, "val").join(samples, "uid", "semi")
    trials, scored = [_with_quirks(weights, q) for q in alternatives(weights.settings.quirks)], []
    for trial in trials:
        fused = space.each(Fusion, shards, candidates(space, shards, [trial]), (), VerbLift())
        table = space.stage(
            Predictions, tuple(fused), list(samples["uid"]), weights.classes, {}, []
        )
        yield [metrics := space.stage(Metrics, table, labels)]
        scores = metrics.scores()
        scored.append({"quirks": asdict(trial.settings.quirks), **{m: scores[m] for m in METRICS}})
    # Overall alone has too few hits to go by. A tie goes to the published source.
    kept = int(np.argmax([sum(row[metric] for metric in METRICS) for row in scored]))
    summary = {"samples": len(samples), "trials": scored, "kept": kept}
    return trials[kept], {"verified": {**summary, "reported_overall": REPORTED_OVERALL}}


def _with_quirks(weights: Staformer, quirks: Quirks) -> Staformer:
    return replace(weights, settings=replace(weights.settings, quirks=quirks))


def _hashed(url: str, limit: int | None = None) -> InputFile:
    return InputFile(url, whole_digest(url, limit))
