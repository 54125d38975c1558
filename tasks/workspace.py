"""What a flow builds its graph from: the store, the manifest and the settings."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cache, cached_property
from operator import attrgetter
from typing import Any

import polars as pl

from sta_core.datasets.manifest import Manifest, Video, videos_in
from sta_core.errors import raise_faults
from sta_core.hardware import Hardware, local_hardware
from sta_core.provenance import Provenance
from sta_core.settings.loading import load_settings
from sta_core.settings.pipeline import Settings
from sta_core.store.schemas import SAMPLES, VIDEOS
from sta_core.video.shards import Clips, Shard, cut_shards
from sta_core.video.views import View
from sta_tasks.engine.runner import Runner
from sta_tasks.engine.stage import Flow, Stage
from sta_tasks.engine.versions import code_of
from sta_tasks.frames import Frames


@dataclass(frozen=True, eq=False)
class Workspace:
    """`layers` are the presets and overrides that gave `settings`: what the user stated.

    `skipped` says why each of the videos that have no shards is left out. `runner` is the one that
    will run the flow, if any.
    """

    store: str
    settings: Settings
    layers: tuple[str, ...] = ()
    manifest: Manifest = field(default_factory=lambda: Manifest(VIDEOS.frame(), SAMPLES.frame()))
    manifest_url: str = ""
    skipped: Mapping[str, str] = field(default_factory=dict)
    runner: Runner | None = None

    def stage[**P, S](self, kind: Callable[P, S], *inputs: P.args, **named: P.kwargs) -> S:
        """One output of a stage, with this store and the settings that the stage declares."""
        return kind(*inputs, **self._declared_settings(kind) | named)

    def each[S](self, kind: Callable[..., S], *inputs: Any, **named: Any) -> list[S]:
        """One for each shard. An input that is a list has an entry for each; others are shared."""
        count = len(next(each for each in inputs if isinstance(each, list)))
        columns = (each if isinstance(each, list) else [each] * count for each in inputs)
        named = self._declared_settings(kind) | named
        return [kind(*row, **named) for row in zip(*columns, strict=True)]

    @cached_property
    def hardware(self) -> Hardware:
        """Of the machines that run the models."""
        return (
            self.runner.resources.hardware()
            if self.runner
            else local_hardware(self.settings.device)
        )

    @cached_property
    def videos(self) -> list[Video]:
        return list(videos_in(self.manifest.videos).values())

    def shards(self, split: str, *, whole_videos: bool = False) -> list[Shard]:
        return self._shards(split, whole_videos)

    def cut(self, samples: pl.DataFrame, whole_videos: bool = False) -> list[Shard]:
        seconds = float("inf") if whole_videos else self.settings.frames.shard_seconds
        if self.skipped:
            samples = samples.filter(~pl.col("video").is_in(list(self.skipped)))
            if samples.is_empty():
                raise_faults("Every video failed", self.missing)
        return cut_shards(self.manifest.videos, samples, seconds, code_of(Frames))

    def view(self, shards: list[Shard], view: View) -> list[Clips]:
        quality = self.settings.frames.jpeg_quality
        return [shard.clips(self.store, view, quality) for shard in shards]

    def for_training(self) -> Workspace:
        """Its train split is all that models and the database may learn from."""
        if not self.settings.train.with_val:
            return self
        return replace(self, manifest=self.manifest.with_val_in_train())

    def provenance(self, with_labels: bool = False) -> Provenance:
        """Of whatever is made from the train split."""
        labels = self.manifest.labels_key("train") if with_labels else ""
        return Provenance.of({shard.video for shard in self.shards("train")}, labels)

    def describe(self, models: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
        """Where each model and the database lie, and whether the labels have changed since."""
        described, labels_key = {}, cache(self.manifest.labels_key)
        for role, model in models.items():
            made, changed = model.provenance, None
            if (
                made.labels
                and self.manifest.has_labels("train")
                and made.training_names(self.videos)
            ):
                changed = made.labels not in (labels_key("train"), labels_key("train", "val"))
            location = model.url if role == "database" else model.location
            described[role] = {"location": location, "labels_changed": changed}
        return described

    def with_layers(self, *layers: str) -> Workspace:
        layers = (*self.layers, *layers)
        return replace(self, settings=load_settings(*layers), layers=layers)

    @property
    def missing(self) -> list[str]:
        return [f"{video}: {self.skipped[video]}" for video in sorted(self.skipped)]

    def require_whole(self, shards: Sequence[Stage], product: str) -> Flow[None]:
        """Where some videos failed, take the others as far as `shards`, and then stop."""
        if self.skipped and not self.settings.allow_incomplete:
            yield shards
            raise_faults(
                f"The other videos are done, but there is no {product} without these. Mend them "
                "and run again, or set allow_incomplete=true",
                self.missing,
            )

    def command(self, words: str) -> str:
        """The command line that does `words` with these settings and this store."""
        manifest = self.manifest_url if self.manifest.has_labels("train") else "LABELLED_MANIFEST"
        options = shlex.join([*self.layers, "--manifest", manifest, "--store", self.store])
        return f"`sta {words} {options}`"

    @cached_property
    def _shards(self) -> Callable[[str, bool], list[Shard]]:
        return cache(lambda split, whole: self.cut(self.manifest.samples_of(split), whole))

    def _declared_settings(self, kind: Any) -> Any:
        names = {f.name: f.metadata["setting"] for f in fields(kind) if "setting" in f.metadata}
        return {"store": self.store} | {own: self._setting(name) for own, name in names.items()}

    def _setting(self, name: str) -> Any:
        """A precision of `auto` is settled here, so that a key holds the one that is used."""
        value = attrgetter(name)(self.settings)
        if (name, value) == ("precision", "auto"):
            return "bf16" if self.hardware.gpu and self.hardware.bf16 else "fp32"
        if (name, value) == ("train.precision", "auto"):
            gpu, bf16 = local_hardware(self.settings.device)
            return "fp32" if not gpu else "bf16" if bf16 else "fp16"
        return value
