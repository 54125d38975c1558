"""Open a video file, and find each frame's timestamp without decoding it."""

from array import array
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import Condition, Lock
from typing import NamedTuple

import av
import av.logging
import numpy as np
from av.container import InputContainer
from cachetools import LRUCache, cached

from sta_core.errors import StaError
from sta_core.store.faults import explained
from sta_core.store.files import local_path, locate, stamp_of

REMOTE_BLOCK_BYTES = 4 * 2**20
# FFmpeg also opens playlists, which would let a file name other files to read.
CONTAINERS = {"format_whitelist": "mov,matroska"}
NEVER_REORDERED = ("vp8", "vp9", "av1")
_log_level = Lock()


class Timeline(NamedTuple):
    """Sorted timestamps of the frames, and of places to seek to: at or just before keyframes."""

    stamps: np.ndarray
    keyframes: list[int]


@contextmanager
def opened(url: str) -> Iterator[InputContainer]:
    filesystem, path = locate(url)
    try:
        with explained("read", url), ExitStack() as stack:
            source = local_path(url) or stack.enter_context(
                filesystem.open(path, "rb", block_size=REMOTE_BLOCK_BYTES)
            )
            container = stack.enter_context(
                av.open(source, "r", container_options=CONTAINERS, metadata_errors="ignore")
            )
            if not container.streams.video:
                raise StaError(f"{url} has no video track")
            # Workers already fill the cores, a video each.
            container.streams.video[0].codec_context.thread_count = 1
            yield container
    except av.FFmpegError as error:
        raise StaError(f"{url} is not a readable video: {error.strerror}") from error


def read_timeline(url: str) -> Timeline:
    """Frames are numbered by counting, so a file that has lost any is refused whole."""
    return _timeline(url, stamp_of(url))


# A long video is decoded in several passes, and some formats must be read through for this.
# Threads that want the same one wait for the first.
@cached(LRUCache(8), condition=Condition())
def _timeline(url: str, _stamp: str) -> Timeline:
    with opened(url) as container:
        if timeline := _from_header(url, container):
            return timeline
    return _from_packets(url)


def _from_header(url: str, container: InputContainer) -> Timeline | None:
    """An MP4's header lists every frame's time of decoding, which often settles when it shows."""
    stream = container.streams.video[0]
    if "mp4" not in container.format.name or not stream.frames:
        return None
    times, keyframes, size = array("q"), [], container.size
    for entry in stream.index_entries:
        if size and entry.pos + entry.size > size:
            raise _damaged(url)
        if entry.is_keyframe:
            keyframes.append(entry.timestamp)
        if not entry.is_discard:
            times.append(entry.timestamp)
    if not (times and keyframes):
        return None
    stamps = np.array(times)
    first = next(container.decode(stream), None)
    # A download that reserves its space first leaves zeros at the end.
    container.seek(keyframes[-1], stream=stream)
    if any(p.size and not bytes(p).strip(b"\0") for p in container.demux(stream)):
        raise _damaged(url)
    if stream.codec_context.codec.canonical_name in NEVER_REORDERED:
        return Timeline(stamps, keyframes)
    is_uniform = len(stamps) == stream.frames and len(np.unique(np.diff(stamps))) <= 1
    if not is_uniform or first is None or first.pts is None:
        return None
    delay = first.pts - int(stamps[0])
    return Timeline(stamps + delay, [time + delay for time in keyframes])


def _from_packets(url: str) -> Timeline:
    stamps, keyframes = array("q"), []
    with _demuxer_errors() as errors, opened(url) as container:
        demuxer = container.format.name
        for packet in container.demux(container.streams.video[0]):
            if packet.is_corrupt:
                raise _damaged(url)
            if packet.pts is None:
                continue
            if not packet.is_discard:
                stamps.append(packet.pts)
            if packet.is_keyframe:
                keyframes.append(packet.pts)
    if any(source == demuxer and level <= av.logging.ERROR for level, source, _ in errors):
        raise _damaged(url)
    if not (stamps and keyframes):
        raise StaError(f"{url} has no frames with timestamps")
    return Timeline(np.sort(stamps), sorted(keyframes))


@contextmanager
def _demuxer_errors() -> Iterator[list[tuple[int, str, str]]]:
    """The Matroska demuxer skips what is damaged, and says so only in FFmpeg's log."""
    with _log_level:
        level, skips = av.logging.get_level(), av.logging.get_skip_repeated()
        av.logging.set_level(av.logging.ERROR)
        av.logging.set_skip_repeated(False)
        try:
            with av.logging.Capture() as lines:
                yield lines
        finally:
            av.logging.set_level(level)
            av.logging.set_skip_repeated(skips)


def _damaged(url: str) -> StaError:
    return StaError(f"{url} is truncated or damaged: download it again")
