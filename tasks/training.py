"""A job for each model that trains. Its key covers its settings, its frames and its labels."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import polars as pl

from sta_core.affordances.moments import describe_moments
from sta_core.classes import Classes, Pairs
from sta_core.encoders.hub import using_revisions
from sta_core.fusion.priors import count_pairs
from sta_core.settings.models import SMALL, DetectorSettings, StaformerSettings
from sta_core.settings.pipeline import Settings
from sta_core.store.keys import key_in, table_key
from sta_core.store.schemas import DETECTIONS, FUTURES
from sta_core.store.weights import Weights, pretrained
from sta_core.video.archive import Archive
from sta_core.video.cache import disk_cache
from sta_core.video.shards import Clips
from sta_tasks.jobs import Job, keyed_job
from sta_tasks.requirements import Start, detector_name
from sta_tasks.workspace import Workspace

if TYPE_CHECKING:
    from sta_core.training.loop import TrainingTask

VERSION = 1
# Stills and clips, a pair for each shard.
Footage = tuple[list[Clips], list[Clips]]


@dataclass(frozen=True)
class _Course:
    """`prepare` imports torch, and runs in each training process."""

    name: str
    settings: Any
    prepare: Callable[[], TrainingTask]
    classes: Classes = Classes()
    fed_by: str = ""
    recordings: tuple[str, ...] = ()
    pairs: Pairs = ()
    # The pretrained models that it starts from, pinned.
    starts: tuple[str, ...] = ()


def staformer_job(space: Workspace, start: Start, train: Footage, val: Footage | None) -> Job:
    settings: StaformerSettings = start.settings
    classes, labels = space.manifest.classes, space.manifest.labels_of("train")
    val_labels = space.manifest.ground_truth("val") if val else labels.clear()
    batch_size = space.settings.candidates.batch_size

    def prepare() -> TrainingTask:
        from sta_core.staformer import starting
        from sta_core.staformer.data import StaExamples
        from sta_core.staformer.validation import Validation
        from sta_core.training.loop import TrainingTask

        build = partial(starting.from_encoders, settings, classes, start.egovlp)
        if start.checkpoint:
            build = partial(starting.from_checkpoint, settings, classes, start.checkpoint)
        score = Validation(*val, val_labels, batch_size) if val else None
        return TrainingTask(build, StaExamples(*train, labels, settings.flip), score)

    footage = [_keys(views) for views in (*train, *(val or ()))]
    inputs = [footage, table_key(labels), table_key(val_labels), start.digests]
    seen_before = start.checkpoint.recordings if start.checkpoint else ()
    course = _Course(
        "staformer",
        settings,
        prepare,
        classes,
        recordings=seen_before,
        pairs=count_pairs(labels),
        starts=start.hub_models,
    )
    return _training_job(space, course, inputs)


def siamese_job(space: Workspace, archives: list[Archive]) -> Job:
    settings, seed, device = space.settings.siamese, space.settings.seed, space.settings.device

    def prepare() -> TrainingTask:
        from sta_core.training.loop import TrainingTask
        from sta_core.zones.pairs import FramePairs
        from sta_core.zones.siamese import Siamese

        return TrainingTask(
            partial(Siamese, settings), FramePairs(archives, settings, seed, device)
        )

    inputs = [[archive.key for archive in archives]]
    return _trunk_training_job(space, _Course("zones", settings, prepare), inputs)


def encoder_job(space: Workspace, views: list[Clips]) -> Job:
    moments = describe_moments(space.manifest).select("uid", "text")

    def prepare() -> TrainingTask:
        from sta_core.affordances.descriptors import NarratedClips
        from sta_core.encoders.dual import SmallDualEncoder
        from sta_core.training.loop import TrainingTask

        return TrainingTask(SmallDualEncoder, NarratedClips(views, moments))

    course = _Course("encoder", space.settings.encoder, prepare)
    return _training_job(space, course, [_keys(views), table_key(moments)])


def detector_job(space: Workspace, views: list[Clips], labels: pl.DataFrame) -> Job:
    settings = space.settings.detector

    def prepare() -> TrainingTask:
        from sta_core.hands.centres import CentreDetector
        from sta_core.hands.data import BoxedFrames
        from sta_core.training.loop import TrainingTask

        return TrainingTask(partial(CentreDetector, settings), BoxedFrames(views, labels))

    inputs = [_keys(views), table_key(labels)]
    return _trunk_training_job(space, _Course("hands", settings, prepare), inputs)


def forecaster_job(
    space: Workspace,
    detector: Weights[DetectorSettings],
    views: list[Clips],
    hands: list[Job],
    futures: list[Job],
) -> Job:
    settings = space.settings.forecaster
    tables = [(found.url, future.url) for found, future in zip(hands, futures, strict=True)]

    def prepare() -> TrainingTask:
        from sta_core.hotspots.data import HotspotDataset
        from sta_core.hotspots.forecaster import Forecaster
        from sta_core.hotspots.observations import observe
        from sta_core.training.loop import TrainingTask

        shards = (
            (clips, observe(DETECTIONS.read(found), clips, settings), FUTURES.read(future))
            for clips, (found, future) in zip(views, tables, strict=True)
        )
        return TrainingTask(partial(Forecaster, settings), HotspotDataset(shards, settings.size))

    inputs = [_keys(views), [job.key for job in hands + futures]]
    course = _Course("hotspots", settings, prepare, fed_by=detector_name(detector))
    return _trunk_training_job(space, course, inputs)


def journal_of(store: str, name: str, weights: str) -> str:
    return f"{store}/training/{name}/{key_in(weights)}"


def _training_job(space: Workspace, course: _Course, inputs: list[Any]) -> Job:
    store, settings = space.store, space.settings
    training = getattr(settings.train, course.name)
    recordings = {*course.recordings, *space.manifest.recordings_of("train")}
    course = replace(course, recordings=tuple(sorted(recordings)))

    def work(url: str) -> None:
        from sta_core.training.launch import launch

        fit = partial(_fit, course, settings, journal_of(store, course.name, url), url)
        with disk_cache(int(settings.frames.cache_gb * 1e9)):
            launch(fit, training.processes, settings.train, settings.device)

    key = (VERSION, course.settings, training.recipe, settings.seed, course.classes, inputs)
    return keyed_job(f"{store}/weights/{course.name}", key, work, suffix=".safetensors")


def _fit(course: _Course, settings: Settings, folder: str, url: str) -> None:
    from sta_core.training.checkpoint_manager import CheckpointManager
    from sta_core.training.checkpoints import save_weights
    from sta_core.training.loop import Trainer

    about = {
        name: value for name, value in vars(course).items() if name not in ("prepare", "starts")
    }
    checkpoints = CheckpointManager(
        folder, partial(save_weights, **about), settings.train.checkpoint_minutes
    )
    training, run = getattr(settings.train, course.name), settings.train
    hardware = settings.device, run.precision, run.loaders
    with using_revisions(course.starts):
        Trainer(course.name, course.prepare(), training, settings.seed, *hardware).fit(
            checkpoints, url
        )


def _trunk_training_job(space: Workspace, course: _Course, inputs: list[Any]) -> Job:
    """For a model whose settings name a `trunk`."""
    if course.settings.trunk == SMALL:
        return _training_job(space, course, [*inputs, SMALL])
    trunk = pretrained(course.settings.trunk, None)
    return _training_job(space, replace(course, starts=(trunk.location,)), [*inputs, trunk.digest])


def _keys(views: list[Clips]) -> list[str]:
    return [clips.key for clips in views]
