"""The job that fits fusion's settings, and writes them as a preset."""

from dataclasses import replace
from typing import TYPE_CHECKING

import polars as pl
import yaml

from sta_core.fusion.external import fuse_external
from sta_core.fusion.fuse import fuse
from sta_core.settings.pipeline import FusionSettings
from sta_core.store import files
from sta_core.store.keys import table_key
from sta_tasks.fusion import Sources
from sta_tasks.jobs import Job, keyed_job
from sta_tasks.workspace import Workspace

if TYPE_CHECKING:
    from sta_core.fusion.tuning import Search

VERSION = 2


def tuning_job(
    space: Workspace, search: Search, by_count: dict[int, Sources], labels: pl.DataFrame
) -> Job:
    """`by_count` has the same shards with the priors of each K."""
    settings = space.settings
    usual = by_count[settings.affordances.neighbours]
    shards, lift = range(len(usual.shards)), usual.lift

    def work(url: str) -> None:
        loaded = [usual.source_of(shard).read(lift) for shard in shards]
        contexts = {
            count: [
                replace(context, priors=sources.source_of(shard).read_priors())
                for shard, (_, context) in enumerate(loaded)
            ]
            for count, sources in by_count.items()
        }
        decode = fuse_external if usual.listed else fuse

        def predict(fusion: FusionSettings, count: int) -> pl.DataFrame:
            pairs = zip(loaded, contexts[count], strict=True)
            return pl.concat(decode(table, context, fusion) for (table, _), context in pairs)

        preset = yaml.safe_dump(search.run(predict, labels))
        files.write_bytes(
            url, f"# Fitted by `sta tune`. Give it after the same settings.\n{preset}".encode()
        )

    inputs = [[job and job.key for job in s.jobs_of(i)] for s in by_count.values() for i in shards]
    start = (settings.fusion, settings.affordances.neighbours, settings.tune, settings.seed)
    key = (VERSION, start, inputs, lift, table_key(labels))
    return keyed_job(f"{space.store}/presets", key, work, suffix=".yaml")
