"""Find video files and probe them."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import polars as pl

from sta_core.errors import StaError
from sta_core.progress import progress
from sta_core.store import files
from sta_core.store.faults import Outage, patiently
from sta_core.store.keys import content_identity
from sta_core.store.schemas import VIDEOS
from sta_core.video.decode import probe

SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm")
ASPECT_TOLERANCE = 0.01


class File(NamedTuple):
    url: str
    stamp: str


Found = dict[str, list[File]]


def by_stem(path: PurePosixPath) -> str:
    return path.stem


def by_path(path: PurePosixPath) -> str:
    """macOS and Windows spell accents differently, so ids take one spelling."""
    text = str(path.with_suffix("") if path.suffix.lower() in SUFFIXES else path)
    return unicodedata.normalize("NFC", text)


def find_videos(folder: str, identify: Callable[[PurePosixPath], str]) -> Found:
    """Files at any depth, by id. Hidden ones, such as macOS's `._` companions, are not videos."""
    found: Found = defaultdict(list)
    for name, stamp in files.files_under(folder, SUFFIXES).items():
        if name != name.encode(errors="replace").decode():
            raise StaError(
                f"The name {name!a} in {folder} is not UTF-8. Rename it, or set PYTHONUTF8=1."
            )
        path = PurePosixPath(name)
        if not any(part.startswith(".") for part in path.parts):
            found[identify(path)].append(File(f"{folder}/{name}", stamp))
    return dict(found)


def probe_all(found: Found, reuse: str | None, faults: list[str]) -> pl.DataFrame:
    """The videos table. A file that is unchanged since the manifest `reuse` is not opened again."""
    videos, unreadable = probe_readable(found, reuse)
    faults += unreadable.values()
    return videos


def probe_readable(found: Found, reuse: str | None) -> tuple[pl.DataFrame, dict[str, str]]:
    """As `probe_all`, with why each of the others was left out."""
    known = _known(reuse)

    def describe(video: str) -> dict[str, Any] | str:
        if len(found[video]) > 1:
            return f"video {video} has several files: {', '.join(f.url for f in found[video])}"
        (file,) = found[video]
        try:
            facts = known.get(file) or patiently(lambda: _facts(file))
        except Outage:
            raise
        except StaError as error:
            return str(error)
        size = {"width": facts["file_width"], "height": facts["file_height"]}
        return {**facts, **size, "video": video, "recording": video, "offset": 0}

    rows, unreadable, names = [], {}, sorted(found)
    with ThreadPoolExecutor() as pool, progress("probe", len(found), "videos") as bar:
        for name, result in zip(names, pool.map(describe, names), strict=True):
            if isinstance(result, str):
                unreadable[name] = result
            else:
                rows.append(result)
            bar.update()
    return VIDEOS.frame({name: [row[name] for row in rows] for name in VIDEOS.columns}), unreadable


def with_full_sizes(videos: pl.DataFrame, sizes: Mapping[str, tuple[int, int]]) -> pl.DataFrame:
    """`sizes` are the recordings' widths and heights, which their boxes refer to."""
    rows = videos.select("recording", "file_width", "file_height").rows()
    full = [sizes.get(recording, (width, height)) for recording, width, height in rows]
    return videos.with_columns(
        pl.Series(name, [size[axis] for size in full], pl.Int64)
        for axis, name in enumerate(("width", "height"))
    )


def shape_faults(videos: pl.DataFrame) -> list[str]:
    """Files that are not a plain reduction of their recording."""
    ratio = pl.col("width") / pl.col("height") * pl.col("file_height") / pl.col("file_width")
    reshaped = videos.filter((ratio - 1).abs() > ASPECT_TOLERANCE)
    rows = reshaped.select("url", "file_width", "file_height", "width", "height").rows()
    return ["{} is {}x{}, but its boxes are for {}x{}".format(*row) for row in rows]


def _facts(file: File) -> dict[str, Any]:
    facts = {**asdict(probe(file.url)), "identity": content_identity(file.url)}
    return {**facts, **file._asdict(), "file_width": facts["width"], "file_height": facts["height"]}


def _known(manifest: str | None) -> dict[File, dict[str, Any]]:
    if not (manifest and VIDEOS.wrote(url := f"{files.absolute(manifest)}/videos.parquet")):
        return {}
    return {File(row["url"], row["stamp"]): row for row in VIDEOS.read(url).iter_rows(named=True)}
