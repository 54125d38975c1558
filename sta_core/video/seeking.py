"""Decode chosen frames of a video file from the nearest keyframes, as if from its start."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice

import av
from av.video.stream import VideoStream

from sta_core.errors import BadVideo
from sta_core.video.container import container_of, opened
from sta_core.video.timeline import (
    Keyframe,
    Source,
    Timeline,
    label_of,
    numbered,
    packets_of,
    pictures_of,
    read_timeline,
)

# In an open GOP, so many pictures at most follow a keyframe's packet and are shown before it.
MOST_LEADING_PICTURES = 32
DAMAGED = "it is damaged"


class _Mismatch(Exception):
    """The decoder's pictures are not those that the timeline lists."""


def seek_frames(url: str, indices: Sequence[int]) -> Iterator[av.VideoFrame]:
    """Sorted, distinct frames. Every picture on the way is checked against the timeline.

    After a mismatch it goes on with a surer timeline, and last of all without seeking.
    """
    timeline, done, seeks = read_timeline(url), 0, True
    count = len(timeline.labels)
    while len(timeline.labels) == count:
        try:
            for frame in _one_pass(url, timeline, indices[done:], seeks):
                done += 1
                yield frame
            return
        except _Mismatch:
            if timeline.source < Source.PICTURES:
                timeline = read_timeline(url, Source(timeline.source + 1))
            elif seeks:
                seeks = False
            else:
                break
    raise BadVideo(DAMAGED)


def _one_pass(
    url: str, timeline: Timeline, indices: Sequence[int], seeks: bool
) -> Iterator[av.VideoFrame]:
    keyframes = timeline.keyframes if seeks else []
    starts, upcoming = [key.frame for key in keyframes], 0
    with opened(url) as stream:
        pictures = _pictures_from(url, stream, timeline, None)
        for index in indices:
            if (place := bisect_right(starts, index)) and starts[place - 1] > upcoming:
                pictures = _pictures_from(url, stream, timeline, keyframes[place - 1])
                upcoming = starts[place - 1]
            for label in timeline.labels[upcoming : index + 1].tolist():
                if (frame := next(pictures, None)) is None or label_of(frame) != label:
                    raise _Mismatch
            if frame is None or frame.is_corrupt:
                raise BadVideo(DAMAGED)
            upcoming = index + 1
            yield frame


def _pictures_from(
    url: str, stream: VideoStream, timeline: Timeline, key: Keyframe | None
) -> Iterator[av.VideoFrame]:
    """From that keyframe's picture on. Without one, from the start of a stream just opened."""
    if key is None:
        yield from _decoded(stream, packets_of(stream), timeline, 0)
    elif packets := _seek(stream, key):
        yield from _past_leading(_decoded(stream, packets, timeline, key.packet), timeline, key)
    else:
        # Seeking goes by timestamps, and these led elsewhere. Reading packets is quick.
        with opened(url) as fresh:
            rest = islice(packets_of(fresh), key.packet, None)
            yield from _past_leading(_decoded(fresh, rest, timeline, key.packet), timeline, key)


def _seek(stream: VideoStream, key: Keyframe) -> Iterator[av.Packet] | None:
    """The packets from that keyframe's on. Containers seek by one of its stamps or the other."""
    for stamp in key.stamps:
        with suppress(av.PermissionError, av.ArgumentError):  # FFmpeg's "cannot seek"
            container_of(stream).seek(stamp, stream=stream)
            packets = packets_of(stream)
            first = next((p for p in packets if (p.pos or 0) >= key.position), None)
            if first is not None and first.pos == key.position and first.is_keyframe:
                return chain([first], packets)
    return None


def _decoded(
    stream: VideoStream, packets: Iterator[av.Packet], timeline: Timeline, first: int
) -> Iterator[av.VideoFrame]:
    is_numbered = timeline.source == Source.PICTURES
    return pictures_of(stream, numbered(packets, first) if is_numbered else packets)


def _past_leading(
    pictures: Iterator[av.VideoFrame], timeline: Timeline, key: Keyframe
) -> Iterator[av.VideoFrame]:
    own = int(timeline.labels[key.frame])
    for frame in islice(pictures, MOST_LEADING_PICTURES):
        if label_of(frame) == own:
            return chain([frame], pictures)
        # A header does not tell of leading pictures, so its frame numbers hold only without any.
        if timeline.source == Source.HEADER:
            break
    raise _Mismatch
