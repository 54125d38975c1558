"""Run the models over a split: everything that comes before fusion."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from sta_core.affordances.database import Database
from sta_core.classes import Classes
from sta_core.errors import StaError
from sta_core.fusion.priors import count_pairs, verb_lift
from sta_core.settings.models import StaformerSettings
from sta_core.store.weights import Weights
from sta_core.video.shards import Clips, Shard
from sta_core.video.views import View, clip_view, encoder_view, hands_view, still_view
from sta_tasks import requirements
from sta_tasks.affordances import embedding_jobs, prior_jobs
from sta_tasks.candidates import candidate_jobs, ensemble_jobs, listing_job
from sta_tasks.frames import frame_jobs
from sta_tasks.fusion import Sources
from sta_tasks.hotspots import hand_jobs, hotspot_jobs
from sta_tasks.jobs import Job, Place, Runner, parts_of
from sta_tasks.workspace import Workspace


@dataclass(frozen=True)
class Inference:
    """`stages` has each stage's jobs, in the order of the shards."""

    classes: Classes
    sources: Sources
    stages: dict[str, list[Job]]
    models: dict[str, Weights[Any]]
    database: Database | None
    stills: list[Clips]
    learned_from: dict[str, Sequence[str]]

    @property
    def trained_on(self) -> dict[str, int]:
        """For each part that learned from some of these videos, from how many."""
        recordings = {shard.video.recording for shard in self.sources.shards}
        seen = {name: recordings.intersection(own) for name, own in self.learned_from.items()}
        return {name: len(shared) for name, shared in seen.items() if shared}


@dataclass
class _Plan:
    space: Workspace
    shards: list[Shard]
    views: list[Clips] = field(default_factory=list)
    steps: list[tuple[str, list[Job], Place]] = field(default_factory=list)

    def view(self, wanted: View) -> list[Clips]:
        self.views.extend(views := self.space.view(self.shards, wanted))
        return views

    def add(self, stage: str, jobs: list[Job], place: Place) -> list[Job]:
        """Gives one job for each shard, however the work is grouped."""
        self.steps.append((stage, jobs, place))
        return parts_of(jobs)


def infer(space: Workspace, runner: Runner, split: str) -> Inference:
    """A module that is off is never looked for, and asks for no frames."""
    fusion, listed = space.settings.fusion, bool(space.settings.candidates.submission)
    shards, staformers, memory, hotspot_models = requirements.require_all(
        lambda: space.shards(split),
        lambda: [] if listed else requirements.find_ensemble(space),
        lambda: fusion.affordances and requirements.find_memory(space),
        lambda: fusion.hotspots and requirements.find_hotspot_models(space),
    )
    if listed and not space.manifest.classes:
        raise StaError("A submission names no classes, so the manifest must. Ingest with them.")
    classes, plan = space.manifest.classes or staformers[0].classes, _Plan(space, shards)
    models = {f"staformer {i + 1}" if i else "staformer": w for i, w in enumerate(staformers)}
    if listed:
        candidates = plan.add("candidates", [listing_job(space, shards)], "driver")
    else:
        candidates = _plan_candidates(plan, staformers)
    database = priors = hotspots = None
    if memory:
        database, models["encoder"] = memory
        requirements.check_memory_fits(space, database, classes)
        views = plan.view(encoder_view(models["encoder"].settings))
        embeddings = plan.add(
            "embeddings", embedding_jobs(space, models["encoder"], views), "model"
        )
        priors = plan.add("priors", prior_jobs(space, database, shards, embeddings), "model")
    if hotspot_models:
        detector, forecaster = models["hands"], models["hotspots"] = hotspot_models
        observed = plan.view(hands_view(detector.settings, forecaster.settings))
        hands = plan.add("hands", *hand_jobs(space, detector, observed))
        hotspots = plan.add("hotspots", hotspot_jobs(space, forecaster, observed, hands), "model")

    runner.run("frames", frame_jobs(views.archive for views in plan.views))
    for step in plan.steps:
        runner.run(*step)
    learned_from: dict[str, Sequence[str]] = {name: w.recordings for name, w in models.items()}
    if database:
        learned_from["database"] = database.recordings
    pairs, manifest = staformers[0].pairs if staformers else (), space.for_training().manifest
    if staformers and not pairs and manifest.has_labels("train"):
        # Imported weights do not say which verbs go with which nouns.
        pairs = count_pairs(manifest.labels_of("train"))
        learned_from["verb counts"] = manifest.recordings_of("train")
    if staformers and not space.manifest.classes:
        classes = staformers[0].names or classes
    lift = verb_lift(pairs, classes) if pairs else None
    sources = Sources(shards, candidates, priors, hotspots, listed, lift)
    stages = {name: parts_of(jobs) for name, jobs, _ in plan.steps}
    stills = [] if listed else plan.views[: len(shards)]
    return Inference(classes, sources, stages, models, database, stills, learned_from)


def _plan_candidates(plan: _Plan, staformers: list[Weights[StaformerSettings]]) -> list[Job]:
    space, members = plan.space, []
    for weights in staformers:
        requirements.check_resolution(space, plan.shards, weights.settings)
        stills, clips = (plan.view(view(weights.settings)) for view in (still_view, clip_view))
        for mirror in (False, True)[: 1 + space.settings.candidates.flip]:
            jobs = candidate_jobs(space, weights, stills, clips, mirror)
            members.append(plan.add("candidates", jobs, "model"))
    if len(members) == 1:
        return members[0]
    return plan.add("ensemble", ensemble_jobs(space, plan.shards, members), "worker")
