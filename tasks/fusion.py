"""The fusion stage."""

from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from sta_core.fusion.fuse import Context, fuse
from sta_core.fusion.listed import fuse_listed
from sta_core.settings.pipeline import FusionSettings
from sta_core.store.keys import key_of
from sta_core.store.schemas import CANDIDATES, HOTSPOTS, PREDICTIONS, PRIORS
from sta_core.video.shards import Shard
from sta_tasks.jobs import Job, shard_job
from sta_tasks.workspace import Workspace

VERSION = 1


@dataclass(frozen=True)
class ShardSource:
    """Where one shard's inputs lie. `listed` candidates are another method's predictions."""

    candidates: str
    priors: str
    hotspots: str
    size: tuple[int, int]
    listed: bool

    def read(self, lift: np.ndarray | None) -> tuple[pl.DataFrame, Context]:
        hotspots = HOTSPOTS.read(self.hotspots) if self.hotspots else None
        table = PREDICTIONS if self.listed else CANDIDATES
        return table.read(self.candidates), Context(self.size, self.read_priors(), hotspots, lift)

    def read_priors(self) -> pl.DataFrame | None:
        return PRIORS.read(self.priors) if self.priors else None


@dataclass(frozen=True)
class Sources:
    """A job for each shard from each stage that feeds fusion, and how verbs suit nouns."""

    shards: list[Shard]
    candidates: list[Job]
    priors: list[Job] | None = None
    hotspots: list[Job] | None = None
    listed: bool = False
    lift: np.ndarray | None = None

    @property
    def uids(self) -> list[str]:
        return [uid for shard in self.shards for uid in shard.uids]

    def only(self, places: list[int]) -> "Sources":
        stages = {name: items for name, items in vars(self).items() if isinstance(items, list)}
        chosen: dict[str, Any] = {
            name: [items[p] for p in places] for name, items in stages.items()
        }
        return replace(self, **chosen)

    def ablations(self) -> dict[str, "Sources"]:
        variants = {"model": replace(self, priors=None, hotspots=None)}
        if self.priors:
            variants["affordances"] = replace(self, hotspots=None)
        if self.hotspots:
            variants["hotspots"] = replace(self, priors=None)
        return variants

    def jobs_of(self, index: int) -> list[Job | None]:
        return [
            stage[index] if stage else None
            for stage in (self.candidates, self.priors, self.hotspots)
        ]

    def source_of(self, index: int) -> ShardSource:
        candidates, priors, hotspots = (job.url if job else "" for job in self.jobs_of(index))
        video = self.shards[index].video
        return ShardSource(candidates, priors, hotspots, (video.width, video.height), self.listed)


def fusion_jobs(space: Workspace, sources: Sources) -> list[Job]:
    """A module that is left out has no part in the key, so its settings rerun nothing."""
    settings = space.settings.fusion
    lift = sources.lift if settings.decoding == "joint" else None
    unread: tuple[str, ...] = ("affordances", "hotspots")
    unread += ("affordance_",) * (not sources.priors) + ("hotspot_",) * (not sources.hotspots)
    read = {name: value for name, value in asdict(settings).items() if not name.startswith(unread)}
    common = key_of(VERSION, read, lift)
    return [
        shard_job(
            f"{space.store}/fusion",
            (common, [job and job.key for job in sources.jobs_of(index)]),
            partial(_work, sources.source_of(index), lift, settings),
            shard,
        )
        for index, shard in enumerate(sources.shards)
    ]


def _work(source: ShardSource, lift: np.ndarray | None, settings: FusionSettings, url: str) -> None:
    PREDICTIONS.write(url, (fuse_listed if source.listed else fuse)(*source.read(lift), settings))
