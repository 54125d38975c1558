"""The fusion stage."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from sta_core.fusion.external import fuse_external
from sta_core.fusion.fuse import Context, fuse
from sta_core.settings.pipeline import FusionSettings
from sta_core.store.keys import key_of, keyed_url
from sta_core.store.schemas import CANDIDATES, HOTSPOTS, PREDICTIONS, PRIORS
from sta_core.video.shards import Shard
from sta_tasks.jobs import Job
from sta_tasks.joint import work_on_missing
from sta_tasks.workspace import Workspace

VERSION = 2


@dataclass(frozen=True)
class ShardSource:
    """Where one shard's inputs lie. `listed` candidates are another method's predictions."""

    candidates: str
    priors: str
    hotspots: str
    size: tuple[int, int]
    listed: bool

    def read(self, lift: np.ndarray | None) -> tuple[pl.DataFrame, Context]:
        return self.read_candidates(), self.read_context(lift)

    def read_candidates(self) -> pl.DataFrame:
        return (PREDICTIONS if self.listed else CANDIDATES).read(self.candidates)

    def read_context(self, lift: np.ndarray | None) -> Context:
        hotspots = HOTSPOTS.read(self.hotspots) if self.hotspots else None
        return Context(self.size, self.read_priors(), hotspots, lift)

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

    def only(self, places: list[int]) -> Sources:
        stages = {name: items for name, items in vars(self).items() if isinstance(items, list)}
        chosen: dict[str, Any] = {
            name: [items[p] for p in places] for name, items in stages.items()
        }
        return replace(self, **chosen)

    def ablations(self) -> dict[str, Sources]:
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


def fusion_jobs(space: Workspace, variants: Sequence[Sources]) -> list[Job]:
    """A job for each shard, with an output for each variant, in order.

    The variants differ only in their modules, so a shard's candidates are read once for all.
    """
    settings, first = space.settings.fusion, variants[0]
    lift = first.lift if settings.decoding == "joint" else None
    keys = [key_of(VERSION, _settings_read(settings, sources), lift) for sources in variants]
    work, jobs = partial(_work, lift, settings), []
    for index, shard in enumerate(first.shards):
        inputs = ([job and job.key for job in sources.jobs_of(index)] for sources in variants)
        urls = tuple(map(partial(keyed_url, f"{space.store}/fusion"), keys, inputs, strict=True))
        own = {url: sources.source_of(index) for url, sources in zip(urls, variants, strict=True)}
        missing = partial(work_on_missing, work, list(own.values()), tuple(own))
        jobs.append(Job(urls, missing, shard.video.video, len(shard.uids) * len(own)))
    return jobs


def _settings_read(settings: FusionSettings, sources: Sources) -> dict[str, Any]:
    """A module that is left out has no part in the key, so its settings rerun nothing."""
    unread: tuple[str, ...] = ("affordances", "hotspots")
    unread += ("affordance_",) * (not sources.priors) + ("hotspot_",) * (not sources.hotspots)
    return {name: value for name, value in asdict(settings).items() if not name.startswith(unread)}


def _work(
    lift: np.ndarray | None, settings: FusionSettings, sources: list[ShardSource], urls: list[str]
) -> None:
    candidates, decode = sources[0].read_candidates(), fuse_external if sources[0].listed else fuse
    for source, url in zip(sources, urls, strict=True):
        PREDICTIONS.write(url, decode(candidates, source.read_context(lift), settings))
