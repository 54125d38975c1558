"""Train models on a manifest's train split, and make them the store's latest."""

from dataclasses import replace
from functools import partial
from typing import Any

from sta_core.affordances.moments import describe_moments
from sta_core.datasets.checks import sample_uid
from sta_core.errors import StaError
from sta_core.settings.models import SMALL, TRAINED
from sta_core.settings.pipeline import Settings
from sta_core.store import catalog
from sta_core.store.weights import pretrained
from sta_core.video.views import encoder_view, hands_view
from sta_flows.hotspots import future_views, futures
from sta_flows.inference import staformer_views
from sta_flows.rebuild import zone_frames
from sta_tasks import models, training
from sta_tasks.engine.plan import Graph
from sta_tasks.engine.stage import Flow
from sta_tasks.first_release import with_earlier_work
from sta_tasks.frames import Frames
from sta_tasks.workspace import Workspace


def train(space: Workspace, model: str) -> Flow[dict[str, Any]]:
    """`all` trains whatever these settings need, from one pass over the videos."""
    if model not in (*MODELS, "all"):
        raise StaError(f"{model!r} is not a model. Choose from {', '.join(MODELS)} or all.")
    space = space.for_training()
    models.require_labels(space)
    names, outputs = trainable(space.settings) if model == "all" else [model], dict[str, str]()
    # The forecaster's key holds the detector's weights, so it has to wait for those.
    waits = {"hands", "hotspots"} <= set(names)
    units = {name: MODELS[name](space) for name in names if not (waits and name == "hotspots")}
    frames = Graph(units.values()).stages["frames"]
    if waits:
        wanted = space.shards("train"), space.settings.detector, space.settings.forecaster
        frames += [Frames(c.archive) for view in future_views(space, *wanted)[:2] for c in view]
    if names[1:]:
        yield frames
    for name in names:
        if not (unit := units.get(name)):
            detector = space.settings.weights.hands or outputs["hands"]
            unit = _forecaster(space.with_layers(f"weights.hands={detector}"))
        yield [unit]
        yield partial(catalog.point, space.store, name, catalog.LATEST, unit.url)
        outputs |= {name: unit.url, f"{name}_training": unit.checkpoints()}
    return {"outputs": outputs}


def trainable(settings: Settings) -> list[str]:
    """The models that a run with these settings needs, and that are not pretrained."""
    fusion, detects = settings.fusion, not settings.hotspots.detections
    wanted = {
        "zones": fusion.affordances and settings.siamese.head != "cosine",
        "encoder": fusion.affordances and settings.encoder.model == SMALL,
        "hands": fusion.hotspots and detects and settings.detector.model == TRAINED,
        "hotspots": fusion.hotspots,
    }
    return [name for name in MODELS if wanted.get(name, True)]


def _staformer(space: Workspace) -> training.Training:
    (settings, starts), manifest = models.find_start(space), space.manifest
    validates = space.settings.train.staformer.validate and manifest.has_labels("val")
    train, val = (
        tuple(map(tuple, staformer_views(space, space.shards(split), settings))) if used else ()
        for split, used in (("train", True), ("val", validates))
    )
    labels, provenance = manifest.labels_of("train"), space.provenance(with_labels=True)
    for weights in starts:
        provenance = provenance.after(weights.provenance)
    recipe = replace(space.settings.train.staformer, start="")  # It counts by its content.
    tables = labels, manifest.ground_truth("val") if validates else labels.clear()
    inputs = settings, recipe, starts, provenance, train, val, *tables, manifest.classes
    return with_earlier_work(space.stage(training.TrainStaformer, *inputs))


def _siamese(space: Workspace) -> training.Training:
    if (settings := space.settings.siamese).head == "cosine":
        raise StaError("siamese.head=cosine needs no training")
    return _stage(space, training.TrainSiamese, settings, tuple(zone_frames(space, settings)))


def _encoder(space: Workspace) -> training.Training:
    _require("encoder.model", (settings := space.settings.encoder).model, SMALL)
    clips = tuple(space.view(space.shards("train"), encoder_view(settings)))
    texts = describe_moments(space.manifest).select("uid", "text")
    return _stage(space, training.TrainEncoder, settings, clips, texts)


def _detector(space: Workspace) -> training.Training:
    _require("detector.model", (settings := space.settings.detector).model, TRAINED)
    space.manifest.require("hand_labels", "The detector learns from fho_scod_train.json")
    samples = space.manifest.samples_of("train")
    labels = space.manifest.hand_labels.join(samples, on="video", how="semi", maintain_order="left")
    if (labels := labels.with_columns(sample_uid())).is_empty():
        raise StaError(
            "The detector learns from fho_scod_train.json, and the manifest has none of "
            "its boxes on training videos. Ego4D v1 has that file, and v2 does not: copy it into "
            "v2's annotations and ingest again, or use a pretrained detector."
        )
    shards = space.cut(labels.select("uid", "video", "frame").unique())
    clips = tuple(space.view(shards, hands_view(settings)))
    return _stage(space, training.TrainDetector, settings, clips, labels)


def _forecaster(space: Workspace) -> training.Training:
    detector, settings = models.find_detector(space), space.settings.forecaster
    labels = tuple(futures(space, space.shards("train"), detector, settings))
    return _stage(
        space, training.TrainForecaster, settings, labels, models.detector_names(detector)[0]
    )


def _stage(space: Workspace, kind: Any, settings: Any, *inputs: Any) -> training.Training:
    trunk, recipe = getattr(settings, "trunk", SMALL), getattr(space.settings.train, kind.model())
    starts = () if trunk == SMALL else (pretrained(trunk, None),)
    return with_earlier_work(
        space.stage(kind, settings, recipe, starts, space.provenance(), *inputs)
    )


def _require(key: str, value: str, trainable: str) -> None:
    if value != trainable:
        raise StaError(f"{value} needs no training. To train another, set {key}={trainable}.")


MODELS = {
    "zones": _siamese,
    "encoder": _encoder,
    "hands": _detector,
    "hotspots": _forecaster,
    "staformer": _staformer,
}
