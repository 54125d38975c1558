"""A stage for each model that trains. Its key covers its recipe, its frames and its labels."""

import logging
from collections.abc import Callable
from dataclasses import KW_ONLY, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar

import polars as pl

from sta_core.classes import Classes
from sta_core.encoders.hub import using_revisions
from sta_core.fusion.priors import count_pairs
from sta_core.provenance import Provenance
from sta_core.settings.training import TrainingSettings, TrainSettings
from sta_core.store import files, runs
from sta_core.store.keys import key_in
from sta_core.store.weights import Weights
from sta_core.video.archive import Archive
from sta_core.video.cache import disk_cache
from sta_core.video.shards import Clips
from sta_tasks.engine.stage import DRIVER, Stage, setting, unkeyed
from sta_tasks.hotspots import Futures

if TYPE_CHECKING:
    from sta_core.training.loop import TrainingTask

log = logging.getLogger(__name__)


class Training(Stage):
    """`starts` are the weights that it starts from.

    `earlier_key` is that of the first release's weights or state, and `adopts` keeps those weights.
    """

    output, resource, kept = ".safetensors", DRIVER, True
    # Then the micro-batch decides what is learned, and a run cannot go on with another.
    loss_spans_batch: ClassVar[bool] = False
    settings: Any
    recipe: TrainingSettings
    starts: tuple[Weights[Any], ...]
    provenance: Provenance
    _: KW_ONLY
    seed: int = setting("seed")
    precision: str = setting("train.precision")
    machines: int = setting("train.machines")
    launching: TrainSettings = setting("train", keyed=False)
    cache_gb: float = setting("frames.cache_gb", keyed=False)
    earlier_key: str = unkeyed()
    adopts: bool = unkeyed(default=False)

    def task(self) -> TrainingTask:
        """It imports torch, and runs in each training process."""
        raise NotImplementedError

    def header(self) -> dict[str, Any]:
        """What else its weights should say of themselves."""
        return {}

    @classmethod
    def model(cls) -> str:
        return cls.name.removeprefix("train_")

    @classmethod
    def place(cls) -> tuple[str, str]:
        return f"weights/{cls.model()}", cls.output

    @cached_property
    def key(self) -> str:
        return self.earlier_key if self.adopts else super().key

    def checkpoints(self, key: str = "") -> str:
        return f"{self.store}/training/{self.model()}/{key or self.key}"

    def run(self) -> None:
        from sta_core.training.checkpoints import release_models
        from sta_core.training.launch import launch

        release_models()
        self._take_over_state()
        with disk_cache(int(self.cache_gb * 1e9)):
            launch(self._fit, self.recipe.processes, self.launching, self.device)

    def _take_over_state(self) -> None:
        """Resume a run that was interrupted with another precision, micro-batch or GPU count."""
        from sta_core.training.checkpoint_manager import STATE

        alike = replace(self, precision="", adopts=False)
        if not self.loss_spans_batch:
            alike = replace(
                alike, recipe=replace(self.recipe, micro_batch=0, processes=1), machines=1
            )
        pointer, own = f"{alike.checkpoints()}.json", self.checkpoints()
        last = files.read_json(pointer) if files.exists(pointer) else {"key": self.earlier_key}
        source = self.checkpoints(key_in(last["key"]))
        if (
            not files.exists(f"{own}/{STATE}")
            and files.exists(f"{source}/{STATE}")
            and not runs.is_at_work(self.store, last.get("process"))
        ):
            log.info("Taking over the interrupted training in %s", source)
            for name in sorted(files.names_in(source), key=lambda name: name == STATE):
                files.copy(f"{source}/{name}", f"{own}/{name}")
        files.write_json(pointer, {"key": self.key, "process": runs.this_process()})

    def _fit(self) -> None:
        from sta_core.training.checkpoint_manager import CheckpointManager
        from sta_core.training.checkpoints import save_weights
        from sta_core.training.loop import Trainer

        about = {"name": self.model(), "settings": self.settings, "provenance": self.provenance}
        save = partial(save_weights, **about, **self.header())
        checkpoints = CheckpointManager(self.checkpoints(), save, self.launching.checkpoint_minutes)
        options = self.recipe, self.seed, self.device, self.precision, self.launching.loaders
        with using_revisions(weights.location for weights in self.starts):
            Trainer(self.model(), self.task(), *options).fit(checkpoints, self.url)


class TrainStaformer(Training):
    """`train` and `val` hold the stills and the clips. Without `val`, the last epoch is kept."""

    name = "train_staformer"
    train: tuple[tuple[Clips, ...], ...]
    val: tuple[tuple[Clips, ...], ...]
    labels: pl.DataFrame
    val_labels: pl.DataFrame
    classes: Classes
    batch_size: int = setting("candidates.batch_size", keyed=False)

    def task(self) -> TrainingTask:
        from sta_core.staformer import starting
        from sta_core.staformer.data import StaExamples
        from sta_core.staformer.validation import Validation
        from sta_core.training.loop import TrainingTask

        starts = {weights.role: weights for weights in self.starts}
        build: Callable[..., Any] = starting.from_encoders
        if start := starts.get("start"):
            build = starting.from_checkpoint
        build = partial(build, self.settings, self.classes, start or starts.get("egovlp"))
        train, val = ([list(view) for view in split] for split in (self.train, self.val))
        score = Validation(val[0], val[1], self.val_labels, self.batch_size) if val else None
        examples = StaExamples(train[0], train[1], self.labels, self.settings.flip)
        return TrainingTask(build, examples, score)

    def header(self) -> dict[str, Any]:
        return {"classes": self.classes, "pairs": count_pairs(self.labels)}


class TrainSiamese(Training):
    name = "train_zones"
    frames: tuple[Archive, ...]

    def task(self) -> TrainingTask:
        from sta_core.training.loop import TrainingTask
        from sta_core.zones.pairs import FramePairs
        from sta_core.zones.siamese import Siamese

        pairs = FramePairs(list(self.frames), self.settings, self.seed, self.device)
        return TrainingTask(partial(Siamese, self.settings), pairs)


class TrainEncoder(Training):
    name, loss_spans_batch = "train_encoder", True
    clips: tuple[Clips, ...]
    texts: pl.DataFrame

    def task(self) -> TrainingTask:
        from sta_core.affordances.descriptors import NarratedClips
        from sta_core.encoders.dual import SmallDualEncoder
        from sta_core.training.loop import TrainingTask

        return TrainingTask(SmallDualEncoder, NarratedClips(list(self.clips), self.texts))


class TrainDetector(Training):
    name = "train_hands"
    clips: tuple[Clips, ...]
    labels: pl.DataFrame

    def task(self) -> TrainingTask:
        from sta_core.hands.centres import CentreDetector
        from sta_core.hands.data import BoxedFrames
        from sta_core.training.loop import TrainingTask

        examples = BoxedFrames(list(self.clips), self.labels)
        return TrainingTask(partial(CentreDetector, self.settings), examples)


class TrainForecaster(Training):
    """`fed_by` identifies the detector."""

    name = "train_hotspots"
    futures: tuple[Futures, ...]
    fed_by: str

    def task(self) -> TrainingTask:
        from sta_core.hotspots.data import HotspotDataset
        from sta_core.hotspots.forecaster import Forecaster
        from sta_core.hotspots.observations import observe
        from sta_core.training.loop import TrainingTask

        shards = (
            (
                each.hands.clips,
                observe(each.hands.read(), each.hands.clips, self.settings),
                each.read(),
            )
            for each in self.futures
        )
        examples = HotspotDataset(shards, self.settings.size)
        return TrainingTask(partial(Forecaster, self.settings), examples)

    def header(self) -> dict[str, Any]:
        return {"fed_by": self.fed_by}
