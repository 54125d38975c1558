"""Names for weights, databases and runs. A name is a small file that points to its neighbour."""

import re
from pathlib import Path
from typing import Any

from sta_core.errors import StaError
from sta_core.store import files, runs
from sta_core.store.tables import check_version

FORMAT_VERSION = 1
LATEST, RELEASED, SCHEDULE = "latest", "released", "schedule-"
DATABASE, RUN = "database", "run"
MODELS = ("staformer", "egovlp", "zones", "encoder", "hands", "hotspots")
KINDS = (*MODELS, DATABASE)
FOLDERS = {DATABASE: "database", RUN: "runs/names", **{name: f"weights/{name}" for name in MODELS}}
NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,99}", re.ASCII)
SUFFIXES = (".safetensors", ".parquet")
MAKERS = ("train", "import", "rebuild", "demo")


def find(store: str, kind: str, choice: str) -> str | None:
    """The URL that `choice` selects. It is a URL, a name, a file's key, or a run that used it."""
    if not NAME.fullmatch(choice) or choice.endswith(SUFFIXES):
        return files.absolute(choice)
    if url := _pointed_at(store, kind, choice):
        return url
    folder = f"{store}/{FOLDERS[kind]}"
    if files.exists(url := f"{folder}/{choice}{SUFFIXES[kind == DATABASE]}"):
        return url
    if choice == RELEASED:  # The first release did not name its imports.
        imports = (r for r in runs.read_records(store) if r["command"] == "import")
        return next(filter(None, (_used_by(record, store, kind) for record in imports)), None)
    if record := _run_called(store, choice):
        return _used_by(record, store, kind)
    return files.absolute(choice) if choice != LATEST and Path(choice).is_file() else None


def point(store: str, kind: str, name: str, url: str) -> None:
    """Call once the file is whole."""
    if _pointed_at(store, kind, name) != url:
        pointer = {"version": FORMAT_VERSION, "file": url.rpartition("/")[2]}
        files.write_json(f"{store}/{FOLDERS[kind]}/{name}.json", pointer)


def check_name(name: str) -> None:
    if not NAME.fullmatch(name) or name.endswith(SUFFIXES):
        raise StaError(
            f"{name!r} cannot be a name. Use up to 100 letters, digits, '.', '_' and '-'"
        )
    if name == RELEASED:
        raise StaError(f"Only `sta import` gives the name {RELEASED}")


def give_name(store: str, name: str, source: str, kinds: tuple[str, ...] = KINDS) -> dict[str, str]:
    """Point `name` at each of the store's files that `source` selects. Gives them by kind."""
    check_name(name)
    found = {kind: find(store, kind, source) or "" for kind in kinds}
    named = {
        kind: url
        for kind, url in found.items()
        if url.rpartition("/")[0] == f"{store}/{FOLDERS[kind]}" and files.exists(url)
    }
    if record := NAME.fullmatch(source) and _run_called(store, source):
        named[RUN] = record["id"]
        # What had the name before must not pass for part of this run.
        for kind in () if name == LATEST or name.startswith(SCHEDULE) else found.keys() - named:
            files.remove(f"{store}/{FOLDERS[kind]}/{name}.json")
    for kind, url in named.items():
        point(store, kind, name, url)
    return named


def names(store: str, kind: str) -> dict[str, str]:
    """Each name of that kind, with the URL that it points to."""
    listed = sorted(files.names_in(f"{store}/{FOLDERS[kind]}"))
    stems = (name.removesuffix(".json") for name in listed if name.endswith(".json"))
    return {name: url for name in stems if (url := _pointed_at(store, kind, name))}


def contents(store: str) -> dict[str, list[dict[str, Any]]]:
    """Each file with the run that made it and its newest scores, and each run, with their names."""
    records, stored = [r for r in runs.read_records(store) if "settings" in r], []
    for kind in KINDS:
        folder, named = f"{store}/{FOLDERS[kind]}", names(store, kind)
        for file in sorted(name for name in files.names_in(folder) if name.endswith(SUFFIXES)):
            users = [record for record in records if _location(record, kind).endswith(file)]
            maker = next((r for r in reversed(users) if r["command"] in MAKERS), None)
            stored.append(
                {
                    "kind": kind,
                    "url": f"{folder}/{file}",
                    "names": [name for name, url in named.items() if url.endswith(file)],
                    "origin": maker and _summary(maker),
                    "scored_by": next((_summary(r) for r in users if r.get("metrics")), None),
                }
            )
    run_names = names(store, RUN).items()
    listed = [
        {**_summary(r), "names": [name for name, url in run_names if url.endswith(r["id"])]}
        for r in records
    ]
    return {"stored": stored, "runs": listed}


def _summary(record: runs.Record) -> dict[str, Any]:
    facts = {fact: record.get(fact) for fact in ("id", "state", "started", "request", "metrics")}
    return {**facts, "decoding": record["settings"]["fusion"]["decoding"]}


def _pointed_at(store: str, kind: str, name: str) -> str | None:
    if not files.exists(url := f"{store}/{FOLDERS[kind]}/{name}.json"):
        return None
    pointer = files.read_json(url)
    if isinstance(pointer, dict) and isinstance(pointer.get("version"), int):
        check_version(url, pointer["version"], FORMAT_VERSION)
        if isinstance(file := pointer.get("file"), str) and Path(file).name == file:
            return f"{store}/{FOLDERS[kind]}/{file}"
    raise StaError(f"{url} must have a `version`, and as `file` the name of a file beside it")


def _run_called(store: str, name: str) -> runs.Record | None:
    run = (_pointed_at(store, RUN, name) or name).rpartition("/")[2]
    return runs.read_record(f"{store}/runs/{run}.json")


def _location(record: runs.Record, kind: str) -> str:
    """Of what the run made of that kind, or else of what it used."""
    used = record.get(DATABASE) if kind == DATABASE else record.get("weights", {}).get(kind)
    return record.get("outputs", {}).get(kind) or (used or {}).get("location", "")


def _used_by(record: runs.Record, store: str, kind: str) -> str | None:
    """The store may have moved since."""
    location = _location(record, kind)
    moved = location.replace(f"{record['request']['store']}/", f"{store}/", 1)
    return moved if moved.endswith(SUFFIXES) else None
