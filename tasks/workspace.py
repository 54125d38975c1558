"""What every stage plans from."""

import shlex
from dataclasses import dataclass, field, replace

import polars as pl

from sta_core.datasets.manifest import Manifest
from sta_core.settings.loading import load_settings
from sta_core.settings.pipeline import Settings
from sta_core.video.shards import Clips, Shard, cut_shards
from sta_core.video.views import View


@dataclass(frozen=True, eq=False)
class Workspace:
    """`layers` are the presets and overrides that gave `settings`: what the user stated."""

    store: str
    manifest_url: str
    manifest: Manifest
    settings: Settings
    layers: tuple[str, ...] = ()
    _shards: dict[tuple[str, bool], list[Shard]] = field(default_factory=dict)

    def shards(self, split: str, *, whole_videos: bool = False) -> list[Shard]:
        if (split, whole_videos) not in self._shards:
            self._shards[split, whole_videos] = self.cut(
                self.manifest.samples_of(split), whole_videos
            )
        return self._shards[split, whole_videos]

    def for_training(self) -> "Workspace":
        """Its train split is all that models and the database may learn from."""
        if not self.settings.train.with_val:
            return self
        return replace(self, manifest=self.manifest.with_val_in_train(), _shards={})

    def with_layers(self, *layers: str) -> "Workspace":
        layers = (*self.layers, *layers)
        return replace(self, settings=load_settings(*layers), layers=layers, _shards={})

    def cut(self, samples: pl.DataFrame, whole_videos: bool = False) -> list[Shard]:
        seconds = float("inf") if whole_videos else self.settings.frames.shard_seconds
        return cut_shards(self.manifest.videos, samples, seconds)

    def view(self, shards: list[Shard], view: View) -> list[Clips]:
        return [
            shard.clips(self.store, view, self.settings.frames.jpeg_quality) for shard in shards
        ]

    def command(self, words: str) -> str:
        """The command line that does `words` with these settings and this store."""
        manifest = self.manifest_url if self.manifest.has_labels("train") else "LABELLED_MANIFEST"
        options = shlex.join([*self.layers, "--manifest", manifest, "--store", self.store])
        return f"`sta {words} {options}`"
