"""Cut samples into shards, and say which stored frames a view of a shard needs."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from sta_core.datasets.manifest import Video, videos_in, with_times
from sta_core.errors import BadVideo, raise_bad_videos
from sta_core.store import files
from sta_core.store.keys import content_identity, key_of, keyed_url
from sta_core.video.archive import Archive
from sta_core.video.decode import identity_of
from sta_core.video.views import View

OFFICIAL_QUALITY = 95  # OpenCV's default, which Ego4D's scripts keep.


@dataclass(frozen=True, eq=False)
class Shard:
    """The samples in one stretch of one video, in time order. It holds no labels.

    `frames_code` stands for the code that extracts its frames, in their keys.
    """

    video: Video
    identity: str
    uids: list[str]
    frames: np.ndarray
    frames_code: int | str = 1

    @cached_property
    def key(self) -> str:
        return key_of(self.video.video, self.video.extent, self.identity, self.uids, self.frames)

    def archive(
        self,
        store: str,
        frames: np.ndarray,
        shape: tuple[int, int],
        quality: int,
        as_official: bool = False,
    ) -> Archive:
        frames, form = np.unique(frames), ("official",) * as_official
        key = (self.frames_code, self.identity, frames, shape, quality, *form)
        url = keyed_url(f"{store}/frames", *key)
        return Archive(url, self.video, frames, shape, quality, as_official)

    def clips(self, store: str, view: View, quality: int) -> Clips:
        return self.clips_at(view.indices(self.frames, self.video.clock), store, view, quality)

    def clips_at(self, indices: np.ndarray, store: str, view: View, quality: int) -> Clips:
        shape = view.shape(self.video.width, self.video.height)
        quality = OFFICIAL_QUALITY if view.as_official else quality
        return Clips(self, self.archive(store, indices, shape, quality, view.as_official), indices)


@dataclass(frozen=True, eq=False)
class Clips:
    """One view of a shard: for each sample, the `indices` of its frames in `archive`."""

    shard: Shard
    archive: Archive
    indices: np.ndarray

    @cached_property
    def key(self) -> str:
        return key_of(self.shard.key, self.archive.key, self.indices)

    @property
    def video(self) -> Video:
        return self.shard.video

    @property
    def scale(self) -> np.ndarray:
        """Multiplies a full-resolution box into this view's pixels."""
        return np.array(self.archive.shape[::-1] * 2) / self.shard.video.extent

    def __len__(self) -> int:
        return len(self.indices)

    def read(self, samples: int | slice) -> np.ndarray:
        """uint8 RGB: [T, H, W, 3] for one sample, [N, T, H, W, 3] for a slice."""
        return self.archive.read(self.indices[samples])


def cut_shards(
    videos: pl.DataFrame,
    samples: pl.DataFrame,
    seconds: float,
    frames_code: int | str = 1,
) -> list[Shard]:
    """`samples` has uid, video and frame."""
    used = videos.join(samples, on="video", how="semi", maintain_order="left")
    by_id = videos_in(used)
    stamps = files.stamps(used["url"].to_list())
    gone = {
        name: f"{video.url} is gone" for name, video in by_id.items() if video.url not in stamps
    }
    raise_bad_videos("Put these videos back, or run `sta ingest` again", gone)
    # Ingest's identity holds for a file that has not changed since.
    rows = used.select("video", "url", "stamp").rows()
    changed = {name: url for name, url, stamp in rows if stamp != stamps[url]}
    with ThreadPoolExecutor() as pool:
        for name, identity in zip(changed, pool.map(_identity, changed.values()), strict=True):
            by_id[name] = replace(by_id[name], identity=identity)
    groups = (
        with_times(samples, by_id)
        .sort("video", "frame", "uid")
        .group_by("video", stretch=pl.col("time") // seconds, maintain_order=True)
        .agg("uid", "frame")
    )
    return [
        Shard(by_id[video], by_id[video].identity, uids, np.array(frames), frames_code)
        for video, _, uids, frames in groups.iter_rows()
    ]


def _identity(url: str) -> str:
    try:
        return identity_of(url)
    except BadVideo:  # The frames stage will say why.
        return content_identity(url)


def batches(count: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, count, size)]
