"""Find which pictures a video holds, in what order, and where decoding can start.

There are three sources, from the quickest to the surest: an MP4's header, the packets, and the
decoded pictures. Each of the first two is used only while it agrees with what can be checked.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from fractions import Fraction
from itertools import islice
from threading import Condition
from typing import NamedTuple

import av
import av.logging
import numpy as np
from av.video.stream import VideoStream
from cachetools import LRUCache, cached

from sta_core.errors import BadVideo
from sta_core.store.files import stamp_of
from sta_core.video.container import (
    blaming_the_video,
    container_of,
    damaged,
    logged_errors,
    opened,
)
from sta_core.video.display import Display

NEVER_REORDERED = ("vp8", "vp9", "av1")
# With other codecs, a packet may hold two pictures or none. MPEG-4 part 2 packs B-frames so.
A_PICTURE_A_PACKET = (*NEVER_REORDERED, "h264", "hevc", "mpeg2video")
# MPEG-4 part 2 has a packet of a few bytes for a frame that it leaves out.
UNCODED_MPEG4_BYTES = 16
# These containers stamp few packets or none. FFmpeg guesses the rest, and otherwise after a seek.
GUESSED_STAMPS = ("mpeg", "mpegvideo", "h264", "hevc")
VP8_SHOW_FRAME = 0x10
USUAL_FPS = 25.0  # FFmpeg's own, for a stream that states none.


class Source(IntEnum):
    HEADER = 0
    PACKETS = 1
    PICTURES = 2


class Keyframe(NamedTuple):
    """A place to start decoding: its `frame`, and its packet's number, byte offset and stamps.

    Without stamps to seek by, it is found by counting packets.
    """

    frame: int
    packet: int
    position: int
    stamps: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Timeline:
    """`labels` and `times` have an entry for each frame. `start` is the first one's, in seconds.

    A label is the `pts` that the decoder gives that frame: the container's timestamp, or with
    `Source.PICTURES`, where timestamps are not trusted, the number of its packet.
    """

    source: Source
    labels: np.ndarray
    times: np.ndarray
    start: float
    fps: float
    keyframes: list[Keyframe]
    display: Display


def read_timeline(url: str, quickest: Source = Source.HEADER) -> Timeline:
    """Frames are numbered by counting, so a file that has lost any is refused whole."""
    with blaming_the_video(url):
        return _timeline(url, stamp_of(url), quickest)


def packets_of(stream: VideoStream) -> Iterator[av.Packet]:
    """From wherever the container stands. Empty packets hold no picture."""
    return (packet for packet in container_of(stream).demux(stream) if packet.size)


def pictures_of(stream: VideoStream, packets: Iterable[av.Packet]) -> Iterator[av.VideoFrame]:
    """As a player does, it passes over packets at the start that lack what they refer to."""
    has_begun = False
    for packet in packets:
        try:
            frames = stream.decode(packet)
        except av.InvalidDataError:
            if has_begun:
                raise
            continue
        has_begun = has_begun or bool(frames)
        yield from frames
    yield from stream.decode(None)


def numbered(packets: Iterable[av.Packet], first: int) -> Iterator[av.Packet]:
    """With their numbers for timestamps, which the decoder hands on to their pictures."""
    for number, packet in enumerate(packets, first):
        packet.pts = packet.dts = number
        yield packet


# A long video is decoded in several passes, and some formats must be read through for this.
# Threads that want the same one wait for the first.
@cached(LRUCache(8), condition=Condition())
def _timeline(url: str, _stamp: str, quickest: Source) -> Timeline:
    if quickest <= Source.HEADER:
        with opened(url) as stream:
            if timeline := _from_header(url, stream):
                return timeline
    packets = _list_packets(url)
    if quickest <= Source.PACKETS:
        with opened(url) as stream:
            if timeline := _from_packets(stream, packets):
                return timeline
    with opened(url) as stream:
        return _from_pictures(url, stream, packets)


def _from_header(url: str, stream: VideoStream) -> Timeline | None:
    """An MP4's header lists every frame's time of decoding, which often settles when it shows."""
    container, codec = container_of(stream), stream.cctx.codec.canonical_name
    if "mp4" not in container.format.name or not stream.frames:
        return None
    times, keys, size, smallest = [], [], container.size or 0, 2**31
    for number, entry in enumerate(stream.index_entries):
        if size > 0 and entry.pos + entry.size > size:
            raise damaged(url)
        if entry.is_keyframe:
            keys.append((number, entry.pos))
        if entry.size and not entry.is_discard:
            times.append(entry.timestamp)
            smallest = min(smallest, entry.size)
    if not (times and keys):
        return None
    stamps, first = np.array(times), next(pictures_of(stream, packets_of(stream)), None)
    container.seek(stream.index_entries[keys[-1][0]].timestamp, stream=stream)
    ending = []
    for packet in packets_of(stream):
        # A download that reserves its space first leaves zeros at the end.
        if not bytes(packet).strip(b"\0"):
            raise damaged(url)
        ending.append(packet.pts or 0)
    is_whole = len(stamps) == stream.frames == len(stream.index_entries) and keys[0][0] == 0
    if not (is_whole and first and first.pts is not None and _is_countable(stream, smallest)):
        return None
    labels = stamps + (first.pts - stamps[0])
    # A stream copy that was cut short lacks B-frames at its end, and only the packets show it.
    if codec == "vp8" or sorted(ending) != labels[-len(ending) :].tolist():
        return None
    if codec not in NEVER_REORDERED:
        is_uniform = len(np.unique(np.diff(stamps))) <= 1
        starts_gop = ending[keys[-1][0] - len(labels)] == labels[keys[-1][0]]
        if not (is_uniform and starts_gop) or _hides_reordering(stream, np.array(ending)):
            return None
    keyframes = [Keyframe(n, n, position, (int(labels[n]),)) for n, position in keys]
    return _described(Source.HEADER, stream, first, labels, labels, keyframes)


class _Packets(NamedTuple):
    """In the order of decoding. A missing timestamp is NaN. `keys` have no `frame` yet."""

    pts: np.ndarray
    dts: np.ndarray
    is_shown: np.ndarray
    keys: list[Keyframe]
    is_broken: bool
    smallest: int


def _list_packets(url: str) -> _Packets:
    rows, keys, is_broken = [], [], False
    with logged_errors() as errors, opened(url) as stream:
        demuxer, is_vp8 = container_of(stream).format.name, stream.cctx.name == "vp8"
        for number, packet in enumerate(packets_of(stream)):
            is_broken = is_broken or packet.is_corrupt
            is_hidden = is_vp8 and not memoryview(packet)[0] & VP8_SHOW_FRAME
            rows.append((packet.pts, packet.dts, not (packet.is_discard or is_hidden), packet.size))
            stamps = tuple(stamp for stamp in (packet.pts, packet.dts) if stamp is not None)
            if packet.is_keyframe:
                can_seek = packet.pos is not None and demuxer not in GUESSED_STAMPS
                keys.append(Keyframe(0, number, packet.pos or 0, stamps if can_seek else ()))
    has_errors = any(name == demuxer and level <= av.logging.ERROR for level, name, _ in errors)
    # Transport streams are meant to be cut and joined anywhere, which flags whole packets too.
    if (is_broken or has_errors) and demuxer != "mpegts":
        raise damaged(url)
    if not rows:
        raise BadVideo(f"{url} has no frames")
    pts, dts, is_shown, sizes = np.array(rows, float).T
    return _Packets(pts, dts, is_shown.astype(bool), keys, is_broken, int(sizes.min()))


def _from_packets(stream: VideoStream, packets: _Packets) -> Timeline | None:
    """Frames are the packets in the order of their timestamps, if the first two bear that out."""
    pts, shown = packets.pts, np.flatnonzero(packets.is_shown)
    if packets.is_broken or np.isnan(pts).any() or not _is_countable(stream, packets.smallest):
        return None
    order = shown[np.argsort(pts[shown], kind="stable")]
    labels = pts[order].astype(np.int64)
    firsts = list(islice(pictures_of(stream, packets_of(stream)), 2))
    if not firsts or firsts[0].pts is None or _hides_reordering(stream, pts[shown]):
        return None
    if stream.cctx.has_b_frames and (np.diff(labels) == 0).any():
        return None
    # A cut may begin with pictures that cannot be decoded. Two fields may make one picture.
    lost = int(np.searchsorted(labels, firsts[0].pts))
    order, labels = order[lost:], labels[lost:]
    if [frame.pts for frame in firsts] != labels[:2].tolist():
        return None
    # Where clips were joined, their timestamps may overlap or begin again.
    joints = np.array([key.packet for key in packets.keys if key.packet], int)
    latest = np.maximum.accumulate(np.where(packets.is_shown, pts, -np.inf))
    earliest = np.minimum.accumulate(np.where(packets.is_shown, pts, np.inf)[::-1])[::-1]
    if (latest[joints - 1] > earliest[joints]).any():
        return None
    keyframes = _placed(packets.keys, order)
    return _described(Source.PACKETS, stream, firsts[0], labels, labels, keyframes)


def _from_pictures(url: str, stream: VideoStream, packets: _Packets) -> Timeline:
    pictures = pictures_of(stream, numbered(packets_of(stream), 0))
    try:
        if (first := next(pictures, None)) is None:
            raise BadVideo(f"{url} has no frames that can be decoded")
        # Some decoders end with a picture that has no packet of its own.
        labels = np.array([label_of(first), *map(label_of, pictures)])
    except av.InvalidDataError as error:
        raise damaged(url) from error
    stamps = packets.pts if not np.isnan(packets.pts).any() else packets.dts
    stamps = stamps[labels]
    if np.isnan(stamps).any() or len(np.unique(stamps)) < len(stamps) / 2:
        step = 1 / ((stream.guessed_rate or USUAL_FPS) * (stream.time_base or Fraction(1)))
        stamps = np.arange(len(labels)) * float(step)
    return _described(
        Source.PICTURES, stream, first, labels, _rising(stamps), _placed(packets.keys, labels)
    )


def label_of(frame: av.VideoFrame) -> int:
    return -1 if frame.pts is None else frame.pts


def _rising(stamps: np.ndarray) -> np.ndarray:
    """Stamps in the order of decoding are sorted. Where they begin again, time runs on."""
    steps = np.diff(stamps)
    usual = float(np.median(np.abs(steps))) if len(steps) else 0
    parts = [np.sort(part) for part in np.split(stamps, np.flatnonzero(steps < -16 * usual) + 1)]
    steps = np.diff(np.concatenate(parts))
    return parts[0][0] + np.cumsum([0, *np.where(steps < 0, usual, steps)])


def _placed(keys: list[Keyframe], packet_of_frame: np.ndarray) -> list[Keyframe]:
    """Those that are shown, with their frames. An edit list may play the same bytes twice."""
    frames = {packet: frame for frame, packet in enumerate(packet_of_frame.tolist())}
    offsets, counts = np.unique([key.position for key in keys], return_counts=True)
    shared = set(offsets[counts > 1].tolist())
    return sorted(
        key._replace(frame=frames[key.packet], stamps=() if key.position in shared else key.stamps)
        for key in keys
        if key.packet in frames
    )


def _is_countable(stream: VideoStream, smallest_packet: int) -> bool:
    codec = stream.cctx.codec
    is_stamped = container_of(stream).format.name not in GUESSED_STAMPS
    if codec.canonical_name == "mpeg4":
        is_whole = smallest_packet > UNCODED_MPEG4_BYTES and not stream.cctx.has_b_frames
        return is_stamped and is_whole
    return is_stamped and (codec.intra_only or codec.canonical_name in A_PICTURE_A_PACKET)


def _hides_reordering(stream: VideoStream, pts: np.ndarray) -> bool:
    """AVI has only times of decoding, and a file that was remuxed from one keeps them."""
    if container_of(stream).format.name == "avi":
        return bool(stream.cctx.has_b_frames)
    return bool(stream.cctx.has_b_frames and (np.diff(pts) >= 0).all())


def _described(
    source: Source,
    stream: VideoStream,
    first: av.VideoFrame,
    labels: np.ndarray,
    stamps: np.ndarray,
    keyframes: list[Keyframe],
) -> Timeline:
    tick = float(stream.time_base or 1)
    times, fps = (stamps - stamps[0]) * tick, float(stream.average_rate or 0)
    # Browsers state no rate, and some files state that of their fields or of their clock.
    if times[-1] > 0 and not 0.67 < fps * times[-1] / (len(times) - 1) < 1.5:
        fps = float((len(times) - 1) / times[-1])
    display = Display.of(first, stream.sample_aspect_ratio)
    start = float(stamps[0]) * tick
    return Timeline(source, labels, times, start, fps or USUAL_FPS, keyframes, display)
