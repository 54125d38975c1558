"""The affordance database: one table of zones, which records its classes and its encoder."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl
from fsspec import AbstractFileSystem

from sta_core.classes import Classes
from sta_core.errors import StaError
from sta_core.provenance import Provenance
from sta_core.settings.loading import build_section
from sta_core.settings.models import EncoderSettings
from sta_core.settings.pipeline import ZoneSettings
from sta_core.store import files
from sta_core.store.keys import key_in, whole_digest
from sta_core.store.schemas import DATABASE
from sta_core.store.seal import is_sealed
from sta_core.store.weights import Weights


@dataclass(frozen=True)
class Database:
    """An imported one has no `grouping`. `missing` are the videos that it was built without.

    `recipe` is a hash of the other settings and weights that built it, where that is known.
    """

    url: str
    key: str
    classes: Classes
    encoder_identity: str
    encoder_name: str
    grouping: ZoneSettings | None
    zones: int
    provenance: Provenance
    missing: tuple[str, ...]
    recipe: str


def write_database(
    zones: pl.DataFrame,
    classes: Classes,
    encoder: Weights[EncoderSettings],
    grouping: ZoneSettings | None,
    url: str,
    missing: Sequence[str] = (),
    provenance: Provenance = Provenance(),
    recipe: str = "",
) -> None:
    header = {
        "key": key_in(url),
        "classes": classes,
        "encoder_identity": encoder.identity,
        "encoder_name": encoder.settings.model,
        "grouping": grouping,
        "zones": len(zones),
        **vars(provenance),
        "recordings": sorted(set(zones["video"])),
        "recipe": recipe,
        "missing": list(missing),
    }
    DATABASE.write(url, zones, header)


def read_database(url: str) -> Database:
    """Its header alone, unless another tool has rewritten the table and kept that."""
    header = DATABASE.header(url)
    if "key" not in header:
        raise StaError(f"{url} is not a database that `sta rebuild` wrote")
    if not files.request("read", url, _is_sealed):
        videos = DATABASE.read(url, ["video"])["video"]
        header["key"] = whole_digest(url)[: len(header["key"])]
        header |= {"zones": len(videos), "recordings": sorted(set(videos))}
    return Database(
        url,
        header["key"],
        Classes.from_lists(header["classes"]),
        header["encoder_identity"],
        header["encoder_name"],
        header["grouping"] and build_section(ZoneSettings, header["grouping"]),
        header["zones"],
        Provenance.from_header(header),
        tuple(header.get("missing", ())),
        header.get("recipe", ""),
    )


def _is_sealed(filesystem: AbstractFileSystem, path: str) -> bool:
    with filesystem.open(path, "rb", cache_type="none") as file:
        return is_sealed(file)
