"""Find, and remove if told to, the derived files that no kept run needs."""

import re
from collections import defaultdict
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from sta_core.errors import DiskFull, StaError
from sta_core.store import catalog, files, runs
from sta_core.store.ledger import Ledger
from sta_core.store.runs import Record
from sta_core.store.schemas import INVENTORY

PARTIAL = re.compile(r"\.[0-9a-f]{32}\.partial")
OTHER_FOLDERS = (
    *("weights", "database", "training", "presets", "runs", "schedules"),
    *("world", "manifests", "probes"),
)


def collect(store: str, derived: Mapping[str, set[str]], keep: int, delete: bool) -> dict[str, Any]:
    """`derived` has the folders of what a run can make again, each with its files' suffixes."""
    if keep < 1:
        raise StaError(f"At least one run of each command is kept, not {keep}")
    if not any(files.names_in(f"{store}/{folder}") for folder in runs.FOLDERS):
        raise StaError(f"{store} has no record of a run, so nothing says what it needs")
    if not delete:
        return _survey(store, derived, keep) | {"deleted": False}
    recorder = runs.Recorder(store, runs.COLLECTING)
    try:
        # The record holds off other runs. If the disk is too full for it, none can begin either.
        with suppress(DiskFull):
            recorder.begin()
        if others := [r["id"] for r in runs.in_progress(store) if r["id"] != recorder.id]:
            raise StaError(
                f"Nothing was deleted: {', '.join(others)} is in progress. A run that was killed "
                f"counts as such for {runs.LOST_SECONDS / 60:.0f} minutes."
            )
        with recorder.writing:  # Its own heartbeat is a partial file for a moment.
            found = _survey(store, derived, keep)
        urls = [f"{store}/{path}" for path in found["files"]]
        while urls and not recorder.begun:
            files.remove(urls.pop())
            with suppress(DiskFull):
                recorder.begin()
        with ThreadPoolExecutor() as pool:
            list(pool.map(files.remove, urls))
        files.abort_uploads(store)
        with suppress(DiskFull):  # The ledger is only a cache.
            Ledger(store).save(without=found["files"])
    finally:
        recorder.end(None)
    return found | {"deleted": True}


def _survey(store: str, derived: Mapping[str, set[str]], keep: int) -> dict[str, Any]:
    suffixes = {**derived, "inventories": {".parquet"}}
    # Killed writers leave partial files in the other folders too.
    others = {
        f"{folder}/{path}".rpartition("/")[0]
        for folder in OTHER_FOLDERS
        for path in files.files_under(f"{store}/{folder}", lambda n: bool(PARTIAL.fullmatch(n)))
    }
    folders = (*suffixes, *sorted(others), "", "running")
    listings = {folder: files.listing(f"{store}/{folder}") for folder in folders}
    stored = {f"inventories/{name}" for name in listings["inventories"]}
    records = runs.read_records(store)
    kept = _kept(store, [record for record in records if record.get("inventory") in stored], keep)
    needed = {record["inventory"] for record in kept}
    for inventory in list(needed):
        needed.update(INVENTORY.read(f"{store}/{inventory}")["path"])
    unneeded, sizes = [], {}
    for folder, listed in listings.items():
        ours = (name for name in sorted(listed) if _is_ours(name, suffixes.get(folder, set())))
        if names := [name for name in ours if f"{folder}/{name}" not in needed]:
            unneeded += [f"{folder}/{name}".removeprefix("/") for name in names]
            sizes[folder or "."] = {
                "files": len(names),
                "bytes": sum(listed[n].size for n in names),
            }
    return {"kept_runs": [record["id"] for record in kept], "folders": sizes, "files": unneeded}


def _is_ours(name: str, suffixes: set[str]) -> bool:
    """An output, or what a killed process was writing. Any other file is the user's."""
    output = re.fullmatch(r"[0-9a-f]{24}(\.\w+)", name)
    return bool((output and output[1] in suffixes) or PARTIAL.fullmatch(name))


def _kept(store: str, records: list[Record], keep: int) -> list[Record]:
    """`records` are newest first. Runs that used the same files count once."""
    databases = {f"database/{name}" for name in files.names_in(f"{store}/database")}
    named = {url.rpartition("/")[2] for url in catalog.names(store, catalog.RUN).values()}
    seen: dict[tuple[str, bool], set[str]] = defaultdict(set)
    kept = []
    for record in records:
        # Failed attempts never push out the runs that ended well.
        alike = seen[record["command"], record["state"] == "done"]
        is_recent = len(alike) < keep and record["inventory"] not in alike
        alike.add(record["inventory"])
        built = "/".join(record.get("outputs", {}).get("database", "").split("/")[-2:])
        if is_recent or built in databases or record["id"] in named or record["state"] == "running":
            kept.append(record)
        databases.discard(built)
    return kept
