"""Replace a manifest's files so that a reader, after any kill, finds the old set or the new.

New tables are first written under names that hold a `generation`. Writing the index, which names
that generation, is the one step that switches over. The tables then take their usual names.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any
from uuid import uuid4

import polars as pl

from sta_core.errors import StaError
from sta_core.store import files
from sta_core.store.schemas import PROBE_RULES, SAMPLES, VIDEOS
from sta_core.store.tables import Table, check_version

FORMAT_VERSION = 1
INDEX = "manifest.json"
STAGED = re.compile(r"\.\w+\.[0-9a-f]{32}\.staged")
READ_ATTEMPTS = 5


def write_folder(
    folder: str, tables: Sequence[tuple[Table, pl.DataFrame]], about: Mapping[str, Any]
) -> None:
    present, generation = files.names_in(folder), uuid4().hex
    own = {f"{table.name}.parquet": table for table, _ in tables}
    foreign = [name for name in own if name in present and not own[name].wrote(f"{folder}/{name}")]
    if INDEX in present and not any(
        name == f"{SAMPLES.name}.parquet" or STAGED.fullmatch(name) for name in present
    ):
        foreign.append(INDEX)
    if foreign:
        raise StaError(
            f"{folder}/{foreign[0]} is not a manifest's, and would be lost. Use another folder."
        )
    staged = [f"{folder}/{_staged(table, generation)}" for table, _ in tables]
    try:
        for url, (table, rows) in zip(staged, tables, strict=True):
            table.write(url, rows, PROBE_RULES if table is VIDEOS else None)
    except BaseException:
        with suppress(StaError):
            for url in staged:
                files.remove(url)
        raise
    index = {"version": FORMAT_VERSION, "generation": generation, **about}
    files.write_json(f"{folder}/{INDEX}", index)
    for url, (table, _) in zip(staged, tables, strict=True):
        files.move(url, f"{folder}/{table.name}.parquet")
    for name in filter(STAGED.fullmatch, present):
        files.remove(f"{folder}/{name}")


def read_folder(
    folder: str, tables: Sequence[Table], optional: Sequence[Table]
) -> tuple[dict[str, pl.DataFrame], dict[str, Any]]:
    """The tables by name, and the index. It reads again if an ingest replaced them meanwhile."""
    if not files.exists(url := f"{folder}/{INDEX}"):
        raise StaError(f"{folder} is not a manifest. Make one with `sta ingest`.")
    for _ in range(READ_ATTEMPTS):
        index = files.read_json(url)
        if not (isinstance(index, dict) and isinstance(index.get("version"), int)):
            raise StaError(f"{url} is not a manifest's index. Make one with `sta ingest`.")
        check_version(folder, index["version"], FORMAT_VERSION)
        generation = index.get("generation", "")
        # The index of a manifest that has the optional tables has a generation too.
        wanted = [table for table in tables if generation or table not in optional]
        found = {table.name: _read(folder, table, generation) for table in wanted}
        if files.read_json(url) == index:
            return found, index
    raise StaError(f"{folder} keeps changing while it is read. Is `sta ingest` running in a loop?")


def _read(folder: str, table: Table, generation: str) -> pl.DataFrame:
    try:
        return table.read(f"{folder}/{_staged(table, generation)}")
    except StaError as error:
        if not isinstance(error.__cause__, FileNotFoundError):
            raise
    return table.read(f"{folder}/{table.name}.parquet")


def _staged(table: Table, generation: str) -> str:
    return f".{table.name}.{generation}.staged"
