"""Store frames as JPEGs in Parquet, each once a shard, and read them back at random."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from itertools import chain, pairwise
from threading import Lock
from typing import Any

import av
import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from cachetools import LRUCache, cached

from sta_core.datasets.manifest import Video
from sta_core.errors import BadVideo, StaError
from sta_core.store.files import local_path
from sta_core.store.keys import key_in
from sta_core.store.schemas import FRAMES
from sta_core.video.cache import through_disk_cache
from sta_core.video.decode import decode, display_of, probe
from sta_core.video.display import Converter, Display

ROW_GROUP_BYTES = 256 * 1024
# In frames. A stream copy that was cut short ends a few frames after its header says.
MOST_DRIFT = 8
CACHE_BYTES = 256 * 2**20
Form = tuple[tuple[int, int], int, bool]
PARQUET: dict[str, Any] = {
    "compression": "none",
    "use_dictionary": False,
    "write_statistics": ["frame"],
}


@dataclass(frozen=True, eq=False)
class Archive:
    """The sorted, distinct `frames` of one video at one height and width.

    `as_official` resizes them as Ego4D's scripts do: with OpenCV, after converting them whole.
    """

    url: str
    video: Video
    frames: np.ndarray
    shape: tuple[int, int]
    quality: int
    as_official: bool = False

    @property
    def form(self) -> Form:
        return self.shape, self.quality, self.as_official

    @property
    def key(self) -> str:
        return key_in(self.url)

    def read(self, indices: np.ndarray) -> np.ndarray:
        """uint8 RGB, [*indices.shape, H, W, 3]."""
        rows = np.searchsorted(self.frames, indices).clip(max=len(self.frames) - 1)
        if not np.array_equal(self.frames[rows], indices):
            raise KeyError(f"{self.url} does not hold all of frames {indices}")
        group_rows = _footer(self.url).row_group(0).num_rows
        pixels = np.empty((rows.size, *self.shape, 3), np.uint8)
        for slot, row in enumerate(rows.ravel().tolist()):
            jpeg = _row_group(self.url, row // group_rows)[row % group_rows].as_buffer()
            decoded = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR_RGB)
            if decoded is None:
                raise StaError(f"Frame {self.frames[row]} in {self.url} is not a JPEG")
            pixels[slot] = decoded
        return pixels.reshape(*rows.shape, *self.shape, 3)


def extract(archives: Sequence[Archive]) -> None:
    """Fill archives of one video in one pass. Each appears at its last frame."""
    video = archives[0].video
    display = display_of(video.url)
    _check_unchanged(video, display)
    encode = _Encoder(display)
    wanted = np.concatenate([archive.frames for archive in archives])
    owners = np.repeat(np.arange(len(archives)), [len(archive.frames) for archive in archives])
    order = np.argsort(wanted, kind="stable")
    indices, starts = np.unique(wanted[order], return_index=True)
    bounds = pairwise(chain(starts, [len(order)]))
    with ExitStack() as unfinished:
        writers = [
            ArchiveWriter(archive, unfinished.enter_context(ExitStack())) for archive in archives
        ]
        for (_, frame), (start, end) in zip(
            decode(video.url, indices.tolist()), bounds, strict=True
        ):
            takers = [writers[owner] for owner in owners[order[start:end]]]
            jpegs = encode(frame, {writer.archive.form for writer in takers})
            for writer in takers:
                writer.add(jpegs[writer.archive.form])


class _Encoder:
    """Makes a decoded frame's JPEGs, and converts it once for all that share a size."""

    def __init__(self, display: Display) -> None:
        self._converter = cache(partial(Converter, display, "bgr24"))

    def __call__(self, frame: av.VideoFrame, forms: set[Form]) -> dict[Form, bytes]:
        converted, jpegs = {}, {}
        for form in forms:
            shape, quality, as_official = form
            size = None if as_official else shape
            if size not in converted:
                converted[size] = self._converter(size)(frame)
            pixels = converted[size]
            if pixels.shape[:2] != shape:
                pixels = cv2.resize(pixels, shape[::-1], interpolation=cv2.INTER_AREA)
            _, jpeg = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, quality])
            jpegs[form] = jpeg.tobytes()
        return jpegs


def _check_unchanged(video: Video, display: Display) -> None:
    info = probe(video.url)
    end = info.times[-1] if info.times else (info.frames - 1) / info.fps
    drift = abs(end - video.clock.seconds(np.array(video.frames - 1))) * info.fps
    # A manifest may give non-square pixels as they are stored, with boxes to match.
    sizes = (info.width, info.height), display.stored_size
    if video.file_size not in sizes or info.frames != video.frames or drift > MOST_DRIFT:
        raise BadVideo(
            f"{video.url} has another size, length or rate than when it was ingested. "
            "Run `sta ingest` again."
        )


class ArchiveWriter:
    """Holds one row group at most. All but the last have as many rows, so a reader can divide."""

    def __init__(self, archive: Archive, file: ExitStack) -> None:
        self.archive, self.file, self.written = archive, file, 0
        self.jpegs: list[bytes] = []
        # A JPEG of a real scene takes about two bits a pixel.
        self.group_rows = max(ROW_GROUP_BYTES * 4 // math.prod(archive.shape), 1)

    def add(self, jpeg: bytes) -> None:
        self.jpegs.append(jpeg)
        end = self.written + len(self.jpegs)
        is_last = end == len(self.archive.frames)
        if len(self.jpegs) < self.group_rows and not is_last:
            return
        if not self.written:
            self.append = self.file.enter_context(FRAMES.appending(self.archive.url, **PARQUET))
        self.append({"frame": self.archive.frames[self.written : end], "jpeg": self.jpegs})
        self.written, self.jpegs = end, []
        if is_last:
            self.file.close()


@lru_cache(maxsize=4096)
def _footer(url: str) -> pq.FileMetaData:
    with FRAMES.open(url) as file:
        return file.metadata


@cached(LRUCache(CACHE_BYTES, getsizeof=lambda jpegs: jpegs.nbytes), lock=Lock())
def _row_group(url: str, group: int) -> pa.Array:
    def fetch() -> pa.Table:
        with FRAMES.open(url, _footer(url)) as file:
            return file.read_row_group(group, ["jpeg"], use_threads=False)

    table = fetch() if local_path(url) else through_disk_cache(f"{url} {group}", fetch)
    return table["jpeg"].combine_chunks()
