"""Copy a result to where `--out` says, and never over anything that the command reads."""

import os
from collections.abc import Sequence
from typing import Any

from sta_core.datasets.ego4d import NARRATION_FILE
from sta_core.datasets.manifest import Manifest
from sta_core.errors import StaError
from sta_core.report.film import is_film
from sta_core.settings.loading import files_named
from sta_core.store import files
from sta_core.store.files import Url
from sta_tasks.engine.stage import all_stages

STORE_FOLDERS = ("weights", "training", "runs", "running", "manifests", "inventories")


def check_suffix(out: Url | None, *suffixes: str) -> str:
    """Call before any work. Gives the one of `suffixes` that `out` has."""
    if not out:
        return ""
    if (suffix := os.path.splitext(files.absolute(out))[1].lower()) not in suffixes:
        raise StaError(f"{out} must end in {' or '.join(suffixes)}")
    return suffix


def protect_inputs(
    out: Url | None,
    layers: Sequence[str],
    *inputs: Url,
    manifest: Url | None = None,
    store: Url | None = None,
) -> None:
    """Call before any work. `out` may replace an earlier output, but nothing that is read."""
    if not (out and files.exists(target := files.absolute(out))):
        return
    read = [*map(files.absolute, inputs), *files_named(*layers)]
    if manifest:
        read += (loaded := Manifest.load(folder := files.absolute(manifest))).files_read(folder)
        # A rescan reads the whole folder, and not every manifest lists its annotation files.
        is_video = target.lower().endswith(".mp4") and _within(target, loaded.origin.get("source"))
        name = target.rpartition("/")[2]
        if (is_video and not is_film(target)) or name == NARRATION_FILE or name.startswith("fho_"):
            read.append(target)
    folders = {*STORE_FOLDERS, *(stage.place()[0] for stage in all_stages())}
    if store and any(_within(target, f"{files.absolute(store)}/{each}") for each in folders):
        read.append(target)
    files.refuse_overwrite(target, read)


def _within(url: str, folder: str | None) -> bool:
    if folder and files.local_path(url):
        url, folder = os.path.realpath(url), os.path.realpath(folder)
    return bool(folder) and url.startswith(f"{folder}/")


def deliver(result: dict[str, Any], output: str, out: Url | None) -> dict[str, Any]:
    if out and "outputs" in result:
        files.copy(result["outputs"][output], url := files.absolute(out))
        result["outputs"][output] = url
    return result
