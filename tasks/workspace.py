"""What every stage plans from."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from sta_core.datasets.manifest import Manifest
from sta_core.errors import raise_faults
from sta_core.settings.loading import load_settings
from sta_core.settings.pipeline import Settings
from sta_core.store.weights import Weights
from sta_core.video.shards import Clips, Shard, cut_shards
from sta_core.video.views import View


@dataclass
class Used:
    """What a run turned out to rest on, for its record. `videos` has identities by URL."""

    weights: dict[str, dict[str, str]] = field(default_factory=dict)
    database: dict[str, str] | None = None
    videos: dict[str, str] = field(default_factory=dict)
    # Inputs that may be another run's outputs, which `sta gc` must then keep.
    files: set[str] = field(default_factory=set)

    def model[W: Weights[Any]](self, name: str, weights: W) -> W:
        self.weights[name] = {"location": weights.location, "digest": weights.digest}
        return weights


@dataclass(frozen=True, eq=False)
class Workspace:
    """`layers` are the presets and overrides that gave `settings`: what the user stated.

    `skipped` says why each of the videos that have no shards is left out.
    """

    store: str
    manifest_url: str
    manifest: Manifest
    settings: Settings
    layers: tuple[str, ...] = ()
    skipped: Mapping[str, str] = field(default_factory=dict)
    used: Used = field(default_factory=Used)
    _shards: dict[tuple[str, bool], list[Shard]] = field(default_factory=dict)

    def shards(self, split: str, *, whole_videos: bool = False) -> list[Shard]:
        if (split, whole_videos) not in self._shards:
            self._shards[split, whole_videos] = self.cut(
                self.manifest.samples_of(split), whole_videos
            )
        return self._shards[split, whole_videos]

    def for_training(self) -> Workspace:
        """Its train split is all that models and the database may learn from."""
        if not self.settings.train.with_val:
            return self
        return replace(self, manifest=self.manifest.with_val_in_train(), _shards={})

    def with_layers(self, *layers: str) -> Workspace:
        layers = (*self.layers, *layers)
        return replace(self, settings=load_settings(*layers), layers=layers, _shards={})

    def cut(self, samples: pl.DataFrame, whole_videos: bool = False) -> list[Shard]:
        seconds = float("inf") if whole_videos else self.settings.frames.shard_seconds
        if self.skipped:
            samples = samples.filter(~pl.col("video").is_in(list(self.skipped)))
            if samples.is_empty():
                raise_faults("Every video failed", self.missing)
        shards = cut_shards(self.manifest.videos, samples, seconds)
        self.used.videos.update({shard.video.url: shard.identity for shard in shards})
        return shards

    @property
    def missing(self) -> list[str]:
        return [f"{video}: {self.skipped[video]}" for video in sorted(self.skipped)]

    def require_whole(self, product: str) -> None:
        """Call before anything is gathered from the shards."""
        if not self.settings.allow_incomplete:
            raise_faults(
                f"The other videos are done, but there is no {product} without these. Mend them "
                "and run again, or set allow_incomplete=true",
                self.missing,
            )

    def view(self, shards: list[Shard], view: View) -> list[Clips]:
        return [
            shard.clips(self.store, view, self.settings.frames.jpeg_quality) for shard in shards
        ]

    def command(self, words: str) -> str:
        """The command line that does `words` with these settings and this store."""
        manifest = self.manifest_url if self.manifest.has_labels("train") else "LABELLED_MANIFEST"
        options = shlex.join([*self.layers, "--manifest", manifest, "--store", self.store])
        return f"`sta {words} {options}`"
