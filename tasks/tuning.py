"""The stage that fits fusion's settings, and writes them as a preset."""

from typing import Any

import polars as pl
import yaml

from sta_core.settings.pipeline import FusionSettings, Settings
from sta_core.store import files
from sta_tasks.engine.stage import DRIVER, Stage
from sta_tasks.fusion import Fusion


class Tuning(Stage):
    """`shards` has each shard's inputs to `Fusion`, for each K. The search begins at `start`."""

    name, folder, output, resource, kept = "tune", "presets", ".yaml", DRIVER, True
    neighbour_counts: tuple[int, ...]
    shards: tuple[tuple[Any, ...], ...]
    labels: pl.DataFrame
    start: Settings

    def run(self) -> None:
        from sta_core.fusion.tuning import Search

        by_count = [[Fusion(*inputs) for inputs in shards] for shards in self.shards]
        candidates = [unit.candidates.read() for unit in by_count[0]]
        contexts = [[unit.context() for unit in units] for units in by_count]

        def predict(settings: FusionSettings, count: int) -> pl.DataFrame:
            pairs = zip(candidates, contexts[self.neighbour_counts.index(count)], strict=True)
            return pl.concat(by_count[0][0].decode(*pair, settings) for pair in pairs)

        preset = yaml.safe_dump(Search(self.start).run(predict, self.labels))
        heading = "# Fitted by `sta tune`. Give it after the same settings.\n"
        files.write_bytes(self.url, (heading + preset).encode())
