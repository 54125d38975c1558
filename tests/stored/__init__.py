"""A store, a manifest and a scene that the first release wrote. README.md says how."""

import json
import shutil
import zipfile
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from sta_core.store import files
from sta_core.store.schemas import VIDEOS

ARCHIVE = Path(__file__).with_name("first-release.zip")
MADE_IN = "/data/example"


@dataclass(frozen=True)
class Example:
    """`settings` are the layers that made the store: give them to `inline` as its `base`.

    `results` has what the first release returned for `demo` and `run`, the scene's `hits`, and the
    `settings` and `step` of the `interrupted` training. `unbroken` is the weights file which that
    training gave when it was left to finish.
    """

    store: Path
    manifest: Path
    scene: Path
    settings: tuple[str, ...]
    results: dict
    unbroken: Path


def unpack_first_release(folder: Path) -> Example:
    """Extract the example into `folder`, and point the absolute paths in its files there."""
    with zipfile.ZipFile(ARCHIVE) as archive:
        archive.extractall(folder)
    store = folder / "store"
    # A finished training's last weights equal its published ones, so the archive has them once.
    for weights in store.glob("weights/*/*.safetensors"):
        training = store / "training" / weights.parent.name / weights.stem
        shutil.copy(weights, training / "last.safetensors")
    for path in folder.rglob("*.json"):
        if MADE_IN in (text := path.read_text()):
            path.write_text(text.replace(MADE_IN, json.dumps(str(folder))[1:-1]))
    (manifest,) = store.glob("manifests/*")
    _relocate_videos(str(manifest / "videos.parquet"), folder)
    settings = ("demo", str(folder / "settings.yaml"))
    results = json.loads((folder / "results.json").read_text())
    unbroken = folder / "unbroken.safetensors"
    return Example(store, manifest, folder / "scene", settings, results, unbroken)


def _relocate_videos(table: str, folder: Path) -> None:
    """Change only each video's URL and stamp. Its identity stays as the first release took it."""
    videos = VIDEOS.read(table)
    urls = [url.replace(MADE_IN, str(folder)) for url in videos["url"]]
    stamps = [files.stamp_of(url) for url in urls]
    moved = videos.with_columns(url=pl.Series(urls), stamp=pl.Series(stamps))
    VIDEOS.write(table, moved, VIDEOS.header(table))
