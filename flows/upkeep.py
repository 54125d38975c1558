"""Look at a store's runs and models, name them, and clear out what no run needs."""

from collections import defaultdict
from typing import Any

from sta_core.errors import StaError
from sta_core.store import catalog, files, runs
from sta_core.store.files import Url
from sta_core.store.garbage import collect


def status(store: Url = "sta-store", last: int = 10) -> dict[str, Any]:
    """The records of every run in progress, and of the `last` others, newest first."""
    records = runs.read_records(_existing(store), last)
    for record in records:
        record["seconds"] = runs.seconds_between(record["started"], record["updated"])
        record["silent_seconds"] = runs.seconds_between(record["updated"])
    return {"runs": records}


def list_stored(store: Url = "sta-store") -> dict[str, Any]:
    """The weights, databases and runs of a store, with their names, origins and scores."""
    return catalog.contents(_existing(store))


def name(name: str, source: str, *, store: Url = "sta-store", only: str = "") -> dict[str, Any]:
    """Give `name` to all that `source` selects: another name, a run's id, a file's key or a URL."""
    if only not in ("", *catalog.KINDS):
        raise StaError(f"{only!r} is not one of {', '.join(catalog.KINDS)}")
    if named := catalog.give_name(
        _existing(store), name, source, (only,) if only else catalog.KINDS
    ):
        return {"outputs": named}
    raise StaError(f"{source} selects nothing in {store}. `sta list` shows what is there.")


def gc(store: Url = "sta-store", keep: int = 3, delete: bool = False) -> dict[str, Any]:
    """List the derived files that the last `keep` different runs of each command do not need."""
    from sta_tasks.engine.stage import all_stages

    derived = defaultdict(set)
    for folder, suffix in (stage.place() for stage in all_stages() if not stage.kept):
        derived[folder].add(suffix)
    return collect(files.absolute(store), derived, keep, delete)


def _existing(store: Url) -> str:
    if not files.is_folder(url := files.absolute(store)):
        raise StaError(f"There is no store at {url}")
    return url
