"""The graph from frames to fusion, which every flow that predicts starts with."""

from typing import Any, NamedTuple

from sta_core import limits
from sta_core.affordances.database import Database
from sta_core.classes import Classes
from sta_core.errors import StaError
from sta_core.fusion.priors import count_pairs, verb_lift
from sta_core.provenance import Provenance
from sta_core.settings.models import IMPORTED, StaformerSettings
from sta_core.store import files
from sta_core.store.keys import whole_digest
from sta_core.store.weights import Weights
from sta_core.video import views
from sta_core.video.shards import Clips, Shard
from sta_tasks import models
from sta_tasks.affordances import Embeddings, Priors
from sta_tasks.candidates import Candidates, Ensemble, ExternalCandidates
from sta_tasks.engine import stage as engine
from sta_tasks.engine.plan import Graph
from sta_tasks.fusion import Fusion, VerbLift, with_only
from sta_tasks.hotspots import Hands, Hotspots, ImportedHands
from sta_tasks.workspace import Workspace


class Inference(NamedTuple):
    """`trained_on` counts these videos for each model that learned from some of them."""

    shards: tuple[Fusion, ...]
    classes: Classes
    trained_on: dict[str, int]


def infer(space: Workspace, split: str) -> Inference:
    """A refinement that is off is never looked for, and asks for no frames."""
    on = space.settings.fusion
    shards, staformers, memory, forecasting = models.require_all(
        lambda: space.shards(split),
        lambda: [] if space.settings.candidates.submission else models.find_ensemble(space),
        lambda: on.affordances and models.find_memory(space),
        lambda: on.hotspots and models.find_hotspot_models(space),
    )
    if not (classes := space.manifest.classes or (staformers and staformers[0].classes)):
        raise StaError("A submission names no classes, so the manifest must. Ingest with them.")
    refinements = [
        memory and priors(space, shards, classes, *memory),
        forecasting and hotspots(space, shards, *forecasting),
    ]
    present = [stage for stage in refinements if stage]
    by_shard = [tuple(stage[place] for stage in present) for place in range(len(shards))]
    lift, counted = _verb_lift(space, staformers, classes)
    units = space.each(Fusion, shards, candidates(space, shards, staformers), by_shard, lift)
    if not space.manifest.classes:
        classes = staformers[0].names or classes
    fused = with_only(units, range(len(present)))
    return Inference(fused, classes, trained_on(space, shards, Graph(fused[:1]), counted))


def candidates(space: Workspace, shards: list[Shard], staformers: list[Weights[Any]]) -> list[Any]:
    if not staformers:
        url = files.absolute(space.settings.candidates.submission)
        file = engine.InputFile(url, whole_digest(url, limits.SUBMISSION_BYTES))
        return space.each(ExternalCandidates, shards, file, space.manifest.classes)
    members = []
    for weights in staformers:
        stills, clips = staformer_views(space, shards, weights.settings)
        precision = _precision(space, weights.settings)
        for mirror in (False, True)[: 1 + space.settings.candidates.flip]:
            members += [space.each(Candidates, stills, clips, weights, mirror, precision=precision)]
    return space.each(Ensemble, list(zip(*members, strict=True))) if members[1:] else members[0]


def priors(
    space: Workspace, shards: list[Shard], classes: Classes, database: Database, encoder: Any
) -> list[Priors]:
    models.check_memory_fits(space, database, classes)
    clips = space.view(shards, views.encoder_view(encoder.settings))
    known = database.provenance.training_names([*space.videos, *(s.video for s in shards)])
    own = [known.get(shard.video.recording, "") for shard in shards]
    return space.each(Priors, space.each(Embeddings, clips, encoder), own, database)


def hotspots(
    space: Workspace, shards: list[Shard], detector: Any, forecaster: Any
) -> list[Hotspots]:
    clips = space.view(shards, views.hands_view(detector.settings, forecaster.settings))
    return space.each(Hotspots, hands(space, clips, detector), forecaster)


def hands(space: Workspace, clips: list[Clips], detector: Weights[Any]) -> list[Hands]:
    return space.each(
        ImportedHands if detector.settings.model == IMPORTED else Hands, clips, detector
    )


def staformer_views(space: Workspace, shards: list[Shard], model: Any) -> list[list[Clips]]:
    """The stills and the clips."""
    models.check_resolution(space, shards, model)
    return [space.view(shards, view(model)) for view in (views.still_view, views.clip_view)]


def trained_on(
    space: Workspace, shards: list[Shard], graph: Graph, more: Any = ()
) -> dict[str, int]:
    """The held-out check, for every model in a graph. `more` are other provenances by name."""
    videos = [*space.videos, *(shard.video for shard in shards)]
    sources = {role: model.provenance for role, model in graph.models.items()} | dict(more)
    recordings = {shard.video.recording for shard in shards}
    seen = {role: recordings & each.training_names(videos).keys() for role, each in sources.items()}
    return {role: len(shared) for role, shared in seen.items() if shared}


def _verb_lift(space: Workspace, staformers: list[Any], classes: Classes) -> tuple[VerbLift, Any]:
    """Imported weights do not say which verbs go with which nouns, so the labels are counted."""
    pairs, counted, manifest = staformers and staformers[0].pairs, {}, space.for_training().manifest
    if staformers and not pairs and manifest.has_labels("train"):
        pairs, own = count_pairs(manifest.labels_of("train")), manifest.videos_of("train")
        counted = {"verb counts": Provenance.of([v for v in space.videos if v.video in own])}
    return VerbLift(verb_lift(pairs, classes) if pairs else None), counted


def _precision(space: Workspace, model: StaformerSettings) -> str:
    """On a CPU, the authors' weights are run to check their answers, which bf16 reshuffles."""
    if (stated := space.settings.candidates.precision) != "auto":
        return stated
    gpu, bf16 = space.hardware
    return "bf16" if bf16 and (gpu or not model.quirks.padding) else "fp32"
