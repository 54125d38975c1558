"""The fusion stage, and the base of the stages that feed it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl

from sta_core.fusion.external import fuse_external
from sta_core.fusion.fuse import Context, fuse
from sta_core.settings.pipeline import FusionSettings
from sta_core.store.keys import key_of
from sta_core.store.schemas import PREDICTIONS
from sta_core.video.shards import Shard
from sta_tasks.engine.stage import Stage, setting


class Refinement(Stage):
    """A stage that feeds fusion. A labelled run also scores it alone, as its `variant`.

    Fusion's settings that start with `settings_prefix` concern only this stage.
    """

    variant: ClassVar[str] = ""
    settings_prefix: ClassVar[str] = ""

    def weigh(self, objects: pl.DataFrame) -> Any:
        """A factor for the odds of each of a shard's objects, given as uid, box and noun."""
        raise NotImplementedError

    def add_to(self, context: Context) -> Context:
        return replace(context, weighers=(*context.weighers, self.weigh))


@dataclass(frozen=True, eq=False)
class VerbLift:
    """How well each verb suits each noun. It is hashed once, for all shards."""

    values: np.ndarray | None = None

    @cached_property
    def key(self) -> str:
        return key_of(self.values)


class Fusion(Stage):
    name, output, item_seconds = "fusion", PREDICTIONS, 0.002
    shard: Shard
    candidates: Stage
    refinements: tuple[Refinement, ...]
    lift: VerbLift
    settings: FusionSettings = setting("fusion")

    @classmethod
    def jobs(cls, units: list[Self]) -> list[list[Self]]:
        """A shard's variants read its candidates once."""
        by_shard: dict[str, list[Self]] = {}
        for unit in units:
            by_shard.setdefault(unit.candidates.url, []).append(unit)
        return list(by_shard.values())

    @classmethod
    def compute(cls, units: Sequence[Self]) -> None:
        candidates = units[0].candidates.read()
        for unit in units:
            PREDICTIONS.write(unit.url, unit.decode(candidates, unit.context(), unit.settings))

    @property
    def is_external(self) -> bool:
        """Another method's candidates are finished predictions."""
        return self.candidates.output == PREDICTIONS

    def decode(
        self, rows: pl.DataFrame, context: Context, settings: FusionSettings
    ) -> pl.DataFrame:
        return (fuse_external if self.is_external else fuse)(rows, context, settings)

    def context(self) -> Context:
        video = self.shard.video
        context = Context((video.width, video.height), verb_lift=self.lift.values)
        for refinement in self.refinements:
            context = refinement.add_to(context)
        return context


def with_only(units: Sequence[Fusion], places: Sequence[int]) -> tuple[Fusion, ...]:
    """With some of the refinements. The others' settings take defaults, so they rerun nothing."""
    used = {units[0].refinements[place].settings_prefix for place in places}
    unused = tuple({"affordance", "hotspot"} - used)
    defaults = {
        key: value for key, value in vars(FusionSettings()).items() if key.startswith(unused)
    }
    settings = replace(units[0].settings, **defaults)
    return tuple(
        replace(unit, refinements=tuple(unit.refinements[p] for p in places), settings=settings)
        for unit in units
    )
