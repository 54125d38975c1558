"""The stages of the affordance memory: zones, embeddings, descriptors, the database and priors."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate, groupby
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import polars as pl

from sta_core.affordances.database import Database, write_database
from sta_core.classes import Classes
from sta_core.errors import blaming_no_video
from sta_core.fusion.fuse import Context
from sta_core.provenance import Provenance
from sta_core.report.pictures import jpeg
from sta_core.settings.models import EncoderSettings, SiameseSettings
from sta_core.settings.pipeline import AffordanceSettings, ZoneSettings
from sta_core.store.schemas import DATABASE, EMBEDDINGS, PRIORS, ZONES
from sta_core.store.tables import matrix
from sta_core.store.weights import Weights
from sta_core.video.archive import Archive
from sta_core.video.shards import Clips
from sta_tasks.engine.stage import DRIVER, GPU, Stage, setting
from sta_tasks.fusion import Refinement

if TYPE_CHECKING:
    from sta_core.affordances.memory import Memory

THUMBNAIL_WIDTH, QUERIES_A_SEARCH = 128, 2048


class Zones(Stage):
    """Groups a whole training video's frames by place."""

    name, output, resource = "zones", ZONES, GPU
    frames: Archive
    siamese: Weights[SiameseSettings]
    settings: ZoneSettings = setting("zones")
    precision: str = setting("precision")

    def run(self) -> dict[str, Any]:
        from sta_core.zones.inference import find_zones, load_siamese

        return find_zones(load_siamese(self.siamese, self.device), self.frames, self.settings)


class Embeddings(Stage):
    name, output, resource = "embeddings", EMBEDDINGS, GPU
    clips: Clips
    encoder: Weights[EncoderSettings]
    precision: str = setting("precision")

    def run(self) -> dict[str, Any]:
        from sta_core.affordances.descriptors import embed_samples
        from sta_core.affordances.encoders import load_dual_encoder

        vectors = embed_samples(load_dual_encoder(self.encoder, self.device), self.clips)
        return {"uid": self.clips.shard.uids, "embedding": vectors}


class Descriptors(Stage):
    """One video's rows of the database. `moments` are its labelled samples, with their texts."""

    name, output, resource, item_seconds = "descriptors", DATABASE, GPU, 0.001
    zones: Zones
    embeddings: tuple[Embeddings, ...]
    moments: pl.DataFrame
    encoder: Weights[EncoderSettings]
    precision: str = setting("precision")

    def run(self) -> Any:
        from sta_core.affordances.descriptors import describe_zones
        from sta_core.affordances.encoders import load_dual_encoder

        frames, encoder = self.zones.frames, load_dual_encoder(self.encoder, self.device)
        tables = self.zones.read(), EMBEDDINGS.read_all([each.url for each in self.embeddings])

        def thumbnail(frame: int) -> bytes:
            return jpeg(frames.read(np.array(frame)), THUMBNAIL_WIDTH, frames.video.extent)

        return describe_zones(encoder, self.moments, *tables, frames.video, thumbnail)


class ZoneDatabase(Stage):
    name, output, resource, kept = "database", DATABASE, DRIVER, True
    descriptors: tuple[Descriptors, ...]
    classes: Classes
    missing: tuple[str, ...]
    provenance: Provenance
    recipe: str

    def run(self) -> None:
        first, rows = self.descriptors[0], DATABASE.read_all([d.url for d in self.descriptors])
        # Two clips of one recording each number their zones from 0.
        rows = rows.with_columns(zone=pl.int_range(pl.len()).over("video"))
        about = self.missing, self.provenance, self.recipe
        write_database(rows, self.classes, first.encoder, first.zones.settings, self.url, *about)


class Priors(Refinement):
    """`own_video` is what the database calls this shard's video, whose zones are left out."""

    name, output, resource, item_seconds = "priors", PRIORS, GPU, 0.002
    variant, settings_prefix = "affordances", "affordance"
    embeddings: Embeddings
    own_video: str
    database: Database
    neighbours: int = setting("affordances.neighbours")
    rule: Any = setting("affordances.rule")
    reach: float = setting("affordances.reach")

    @classmethod
    def jobs(cls, units: list[Self]) -> list[list[Self]]:
        """FAISS reads the whole database for each search, so shards are searched together."""
        units = sorted(units, key=lambda unit: unit.neighbours)
        placed = zip(accumulate((unit.size for unit in units), initial=0), units, strict=False)
        groups = groupby(placed, lambda pair: (pair[0] // QUERIES_A_SEARCH, pair[1].neighbours))
        return [[unit for _, unit in group] for _, group in groups]

    @classmethod
    def compute(cls, units: Sequence[Self]) -> None:
        first, tables = units[0], [unit.embeddings.read() for unit in units]
        queries = [
            (matrix(t["embedding"]), u.own_video) for t, u in zip(tables, units, strict=True)
        ]
        settings = AffordanceSettings("", first.neighbours, first.rule, first.reach)
        found = _memory(first.database, first.device).recall(queries, settings)
        for unit, table, priors in zip(units, tables, found, strict=True):
            PRIORS.write(unit.url, {"uid": table["uid"].to_list(), **priors})

    def add_to(self, context: Context) -> Context:
        return replace(context, priors=self.read())


@lru_cache(maxsize=1)
def _memory(database: Database, device: str) -> Memory:
    from sta_core.affordances.memory import COLUMNS, Memory

    with blaming_no_video():
        zones = DATABASE.read(database.url, COLUMNS)
        return Memory(zones, database.classes, on_gpu=device != "cpu")
