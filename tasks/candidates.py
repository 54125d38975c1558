"""The stages that give candidates: STAformer, an ensemble's merge, or another method's file.

In every stage, `run` imports torch itself, so that planning does not.
"""

from collections.abc import Sequence
from typing import Self

import polars as pl

from sta_core.classes import Classes
from sta_core.fusion.ensemble import merge
from sta_core.fusion.external import read_external
from sta_core.settings.candidates import CandidateSettings
from sta_core.settings.models import StaformerSettings
from sta_core.store.schemas import CANDIDATES, PREDICTIONS
from sta_core.store.weights import Weights
from sta_core.video.shards import Clips, Shard
from sta_tasks.engine.stage import DRIVER, GPU, InputFile, Stage, setting


class Candidates(Stage):
    """STAformer's best proposals. It takes many shards at once, to keep a GPU busy between them."""

    name, output, resource, takes_batches = "candidates", CANDIDATES, GPU, True
    stills: Clips
    clips: Clips
    weights: Weights[StaformerSettings]
    mirror: bool
    precision: str = setting("candidates.precision")
    proposals: int = setting("candidates.proposals")
    nouns: int = setting("candidates.nouns")
    batch_size: int = setting("candidates.batch_size", keyed=False)

    @classmethod
    def compute(cls, units: Sequence[Self]) -> None:
        for weights, mirror in dict.fromkeys((unit.weights.key, unit.mirror) for unit in units):
            alike = [unit for unit in units if (unit.weights.key, unit.mirror) == (weights, mirror)]
            alike[0]._predict(alike)

    def _predict(self, units: Sequence[Self]) -> None:
        from sta_core.staformer.inference import made_ready
        from sta_core.staformer.model import Staformer
        from sta_core.staformer.writing import write_candidates
        from sta_core.training.checkpoints import load_once, restore
        from sta_core.training.devices import pick_device

        own = ("proposals", "nouns", "batch_size", "precision")
        weights, settings = self.weights, CandidateSettings(**{n: getattr(self, n) for n in own})

        def load() -> Staformer:
            model = restore(Staformer(weights.settings, weights.classes, weights.backbone), weights)
            return made_ready(model, pick_device(self.device), settings)

        views, urls = [(unit.stills, unit.clips) for unit in units], [unit.url for unit in units]
        write_candidates(load_once(weights, self.device, load), views, urls, settings, self.mirror)


class Ensemble(Stage):
    name, folder, output = "ensemble", "candidates", CANDIDATES
    members: tuple[Stage, ...]
    proposals: int = setting("candidates.proposals")

    def run(self) -> pl.DataFrame:
        return merge([member.read() for member in self.members], self.proposals)


class ExternalCandidates(Stage):
    """Another method's submission, cut into shards in one reading."""

    name, folder, output, resource = "candidates", "listed", PREDICTIONS, DRIVER
    shard: Shard
    submission: InputFile
    classes: Classes

    @classmethod
    def jobs(cls, units: list[Self]) -> list[list[Self]]:
        return [units]

    @classmethod
    def compute(cls, units: Sequence[Self]) -> None:
        urls = {uid: unit.url for unit in units for uid in unit.shard.uids}
        rows = read_external(units[0].submission.url, list(urls), units[0].classes)
        owners = rows["uid"].replace_strict(urls, return_dtype=pl.String)
        parts = rows.with_columns(url=owners).partition_by("url", as_dict=True)
        for unit in units:
            PREDICTIONS.write(unit.url, parts.get((unit.url,), rows.clear()))
