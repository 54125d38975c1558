"""Find, and remove if told to, the derived files that no kept run needs."""

import re
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from sta_core.errors import DiskFull, StaError
from sta_core.store import files, runs
from sta_core.store.ledger import DERIVED, Ledger
from sta_core.store.runs import Record
from sta_core.store.schemas import INVENTORY

# Any other name is the user's, such as a table's export beside it.
SUFFIXES = {
    "metrics": "json",
    "annotations": "json",
    "submissions": "json|zip",
    "reports": "html|mp4",
}


def collect(store: str, keep: int, delete: bool) -> dict[str, Any]:
    if keep < 1:
        raise StaError(f"At least one run of each command is kept, not {keep}")
    if not (records := runs.read_records(store)):
        raise StaError(f"{store} has no record of a run, so nothing says what it needs")
    if not delete:
        return _survey(store, records, keep) | {"deleted": False}
    recorder = runs.Recorder(store, runs.COLLECTING)
    try:
        surveyed = _begin(recorder, store, keep)
        _refuse_beside_runs(store, recorder)
        found = _survey(store, runs.read_records(store), keep)
        with ThreadPoolExecutor() as pool:
            list(pool.map(files.remove, (f"{store}/{path}" for path in found["files"])))
        found = surveyed or found
        with suppress(DiskFull):  # The ledger is only a cache.
            Ledger(store).save(without=found["files"])
    finally:
        recorder.end(None)
    return found | {"deleted": True}


def _begin(recorder: runs.Recorder, store: str, keep: int) -> dict[str, Any] | None:
    """Write the record that holds off other runs. On a full disk, first delete until it fits.

    No other run can begin there either. Gives the survey that it then went by.
    """
    with suppress(DiskFull):
        recorder.begin()
        return None
    _refuse_beside_runs(store, recorder)
    found = _survey(store, runs.read_records(store), keep)
    for path in found["files"]:
        files.remove(f"{store}/{path}")
        with suppress(DiskFull):
            recorder.begin()
            break
    return found


def _refuse_beside_runs(store: str, recorder: runs.Recorder) -> None:
    """A run does not know which files it will reuse until it reaches their stage."""
    if others := [r["id"] for r in runs.in_progress(store) if r["id"] != recorder.id]:
        raise StaError(
            f"Nothing was deleted: {', '.join(others)} is in progress. A run that was killed "
            f"counts as such for {runs.LOST_SECONDS / 60:.0f} minutes."
        )


def _survey(store: str, records: list[Record], keep: int) -> dict[str, Any]:
    listings = {folder: files.listing(f"{store}/{folder}") for folder in (*DERIVED, "inventories")}
    stored = {f"inventories/{name}" for name in listings["inventories"]}
    kept = _kept(store, [record for record in records if record.get("inventory") in stored], keep)
    needed = {record["inventory"] for record in kept}
    for inventory in list(needed):
        needed.update(INVENTORY.read(f"{store}/{inventory}")["path"])
    unneeded, folders = [], {}
    for folder, listed in listings.items():
        names = [n for n in sorted(listed) if _is_ours(folder, n) and f"{folder}/{n}" not in needed]
        unneeded += [f"{folder}/{name}" for name in names]
        if names:
            folders[folder] = {"files": len(names), "bytes": sum(listed[n].size for n in names)}
    return {"kept_runs": [record["id"] for record in kept], "folders": folders, "files": unneeded}


def _is_ours(folder: str, name: str) -> bool:
    """An output, or what a killed process was writing."""
    output = rf"[0-9a-f]{{24}}\.({SUFFIXES.get(folder, 'parquet')})"
    return bool(re.fullmatch(rf"{output}|\.[0-9a-f]{{32}}\.partial", name))


def _kept(store: str, records: list[Record], keep: int) -> list[Record]:
    """`records` are newest first. Runs that used the same files count once."""
    databases = {f"database/{name}" for name in files.names_in(f"{store}/database")}
    seen: dict[tuple[str, bool], set[str]] = defaultdict(set)
    kept = []
    for record in records:
        # Failed attempts never push out the runs that ended well.
        alike = seen[record["command"], record["state"] == "done"]
        is_recent = len(alike) < keep and record["inventory"] not in alike
        alike.add(record["inventory"])
        built = "/".join(record.get("outputs", {}).get("database", "").split("/")[-2:])
        if is_recent or built in databases or record["state"] == "running":
            kept.append(record)
        databases.discard(built)
    return kept
