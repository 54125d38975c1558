"""Look at a store's runs, and clear out what none of them needs."""

from typing import Any

from sta_core.errors import StaError
from sta_core.store import files, runs
from sta_core.store.garbage import collect
from sta_flows.outputs import Url


def status(store: Url = "sta-store", last: int = 10) -> dict[str, Any]:
    """The records of every run in progress, and of the `last` others, newest first."""
    if not files.is_folder(store := files.absolute(store)):
        raise StaError(f"There is no store at {store}")
    return {
        "runs": [
            record
            | {
                "seconds": runs.seconds_between(record["started"], record["updated"]),
                "silent_seconds": runs.seconds_between(record["updated"]),
            }
            for record in runs.read_records(store, last)
        ]
    }


def gc(store: Url = "sta-store", keep: int = 3, delete: bool = False) -> dict[str, Any]:
    """List the derived files that the last `keep` different runs of each command do not need."""
    return collect(files.absolute(store), keep, delete)
