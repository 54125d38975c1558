"""Find video files and probe them."""

import mimetypes
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import polars as pl

from sta_core.errors import BadVideo, StaError
from sta_core.progress import progress
from sta_core.store import files
from sta_core.store.faults import with_retries
from sta_core.store.schemas import PROBE_RULES, VIDEOS
from sta_core.video.decode import display_of, identity_of, probe
from sta_core.video.extracted import FIRST_FRAME, is_extracted

# Where a video has files of both kinds, the first kind is a converted copy, and is the one read.
USUAL_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm")
SUFFIXES = (
    *USUAL_SUFFIXES,
    *(".avi", ".mts", ".m2ts", ".ts", ".mpg", ".mpeg", ".vob", ".wmv", ".asf", ".flv", ".3gp"),
    *(".ogv", ".mxf", ".dv"),
)
# Cameras' previews and own formats, bare streams and animations.
NOT_READ = (
    *(".lrv", ".lrf", ".insv", ".360", ".vrs", ".h264", ".h265", ".hevc", ".264", ".mjpeg"),
    *(".ivf", ".y4m", ".f4v", ".mod", ".tod", ".m2v", ".rm", ".rmvb", ".divx", ".gif"),
)
UNFINISHED = (".part", ".partial", ".crdownload", ".download", ".tmp")
ASPECT_TOLERANCE = 0.01


class File(NamedTuple):
    url: str
    stamp: str


Found = dict[str, list[File]]


def by_stem(path: PurePosixPath) -> str:
    return path.stem


def by_path(path: PurePosixPath) -> str:
    """A video's id from its path, in NFC because macOS and Windows encode accents differently."""
    text = str(path.with_suffix("") if path.suffix.lower() in SUFFIXES else path)
    return unicodedata.normalize("NFC", text)


def find_videos(
    folder: str, identify: Callable[[PurePosixPath], str], left_out: dict[str, str] | None = None
) -> Found:
    """Files at any depth, by id. `left_out` gets whatever else looks like a video, with the cause.

    A folder of EPIC's extracted frames is found, by its id, where its video is not.
    """
    ranked: dict[str, list[tuple[int, File]]] = defaultdict(list)
    left_out, unreachable = {} if left_out is None else left_out, dict[str, str]()
    for name, stamp in files.files_under(folder, _looks_like_video, unreachable).items():
        if name != name.encode(errors="replace").decode():
            raise StaError(
                f"The name {name!a} in {folder} is not UTF-8. Rename it, or set PYTHONUTF8=1."
            )
        path, file = PurePosixPath(name), File(f"{folder}/{name}", stamp)
        if any(part.startswith(".") for part in path.parts):
            left_out[file.url] = "it is hidden, or in a hidden folder"
        elif is_extracted(file.url):
            video = identify(path.parent) or PurePosixPath(folder).name
            ranked[video].append((2, file))
        elif (suffix := path.suffix.lower()) in SUFFIXES:
            ranked[identify(path)].append((suffix not in USUAL_SUFFIXES, file))
        elif suffix in UNFINISHED:
            left_out[file.url] = "its download has not finished"
        else:
            left_out[file.url] = "files of this kind are not read from a folder"
    for url, cause in unreachable.items():
        if _looks_like_video(name := url.rpartition("/")[2]) or not PurePosixPath(name).suffix:
            left_out[url] = cause
    found = {}
    for video, own in ranked.items():
        best, first = min(own)
        found[video] = [file for rank, file in own if rank == best]
        left_out |= {file.url: f"{first.url} is read in its place" for r, file in own if r > best}
    return found


def _looks_like_video(name: str) -> bool:
    """Guess from a file's name, excluding macOS's `._` attribute files."""
    name = name.lower()
    if name.endswith(".jpg"):
        return name == FIRST_FRAME
    if name.endswith(UNFINISHED):
        name = name.rpartition(".")[0]
    kind = mimetypes.types_map.get(f".{name.rpartition('.')[2]}", "")
    is_video = name.endswith((*SUFFIXES, *NOT_READ)) or kind.startswith("video/")
    return is_video and not name.startswith("._")


def probe_readable(found: Found, reuse: str | None) -> tuple[pl.DataFrame, dict[str, str]]:
    """The videos table, and why each of the others was left out.

    A file that is unchanged since the manifest `reuse` is not opened again.
    """
    known = _cached_probes(reuse)

    def describe(video: str) -> dict[str, Any] | str:
        if len(found[video]) > 1:
            return f"video {video} has several files: {', '.join(f.url for f in found[video])}"
        (file,) = found[video]
        try:
            facts = known.get(file) or with_retries(lambda: _probe_file(file))
        except BadVideo as error:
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
    """Set each video's `width` and `height` to its recording's, which the boxes refer to."""
    rows = videos.select("recording", "file_width", "file_height").rows()
    full = [sizes.get(recording, (width, height)) for recording, width, height in rows]
    return videos.with_columns(
        pl.Series(name, [size[axis] for size in full], pl.Int64)
        for axis, name in enumerate(("width", "height"))
    )


def reshaped(videos: pl.DataFrame) -> list[str]:
    """Describe each file whose aspect ratio, displayed or stored, differs from its recording's."""
    rows = videos.select("url", "file_width", "file_height", "width", "height").rows()
    return [
        "{} is {}x{}, but its boxes are for {}x{}".format(url, *sizes)
        for url, *sizes in rows
        if not (
            _same_aspect(sizes[:2], sizes[2:])
            or _same_aspect(display_of(url).stored_size, sizes[2:])
        )
    ]


def _same_aspect(size: Sequence[int], other: Sequence[int]) -> bool:
    return abs(size[0] / size[1] * other[1] / other[0] - 1) <= ASPECT_TOLERANCE


def _probe_file(file: File) -> dict[str, Any]:
    info = probe(file.url)
    facts = {**asdict(info), "identity": identity_of(file.url, info)}
    return {**facts, **file._asdict(), "file_width": facts["width"], "file_height": facts["height"]}


def _cached_probes(manifest: str | None) -> dict[File, dict[str, Any]]:
    """The probe results of an earlier manifest that can be reused.

    Frame folders are excluded: their stamp is the first frame's, and does not show added frames.
    """
    if not manifest:
        return {}
    if not VIDEOS.wrote(url := f"{files.absolute(manifest)}/videos.parquet", **PROBE_RULES):
        return {}
    rows = VIDEOS.read(url).iter_rows(named=True)
    return {File(row["url"], row["stamp"]): row for row in rows if not is_extracted(row["url"])}
