"""Read frames by number. Frame N is the Nth picture that a player shows, counted from 0."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import av
import numpy as np

from sta_core.errors import BadVideo
from sta_core.store.keys import content_identity, key_of
from sta_core.video import extracted
from sta_core.video.container import blaming_the_video
from sta_core.video.display import Converter, Display
from sta_core.video.seeking import seek_frames
from sta_core.video.timeline import Source, read_timeline

# In frames. A video that strays further from its average rate keeps every frame's time.
STEADY_DRIFT = 0.25


@dataclass(frozen=True)
class VideoInfo:
    """Sizes are those that a player shows. `times` is empty where the rate is constant.

    `reading` is empty for a plain video. Otherwise it is a hash of what decides its frames
    besides its pixels, such as a rotation in its header, and belongs in their keys.
    """

    width: int
    height: int
    fps: float
    frames: int
    times: list[float]
    reading: str = ""


def read_frames(url: str | os.PathLike[str], indices: Iterable[int]) -> np.ndarray:
    """uint8 RGB frames as a player shows them, [N, H, W, 3], in the order asked.

    >>> read_frames("kitchen.mp4", [120, 0, 120])
    """
    url, order = os.fspath(url), [int(index) for index in indices]
    if not order:
        return np.empty((0, *display_of(url).size[::-1], 3), np.uint8)
    pixels, convert = {}, None
    for index, frame in decode(url, sorted(set(order))):
        convert = convert or Converter(display_of(url), "rgb24")
        pixels[index] = convert(frame)
    return np.stack([pixels[index] for index in order])


def probe(url: str) -> VideoInfo:
    if extracted.is_extracted(url):
        count, rate = extracted.frame_count(url), extracted.epic_rate(url.split("/")[-2])
        return VideoInfo(*display_of(url).size, rate, count, [], key_of(url.split("/")[-2], count))
    timeline = read_timeline(url)
    times, fps, display = timeline.times, timeline.fps, timeline.display
    is_steady = np.abs(times * fps - np.arange(len(times))).max() < STEADY_DRIFT
    facts = (*display.changes, not is_steady, timeline.source == Source.PICTURES)
    varying, reading = [] if is_steady else times.tolist(), key_of(facts) if any(facts) else ""
    return VideoInfo(*display.size, fps, len(times), varying, reading)


def identity_of(url: str, info: VideoInfo | None = None) -> str:
    """What a video's frames are stored under: its content's identity, and any `reading`."""
    with blaming_the_video(url):
        return "-".join(filter(None, [content_identity(url), (info or probe(url)).reading]))


def display_of(url: str) -> Display:
    if extracted.is_extracted(url):
        return Display.of(extracted.read_extracted(url, 0))
    return read_timeline(url).display


def decode(url: str, indices: Sequence[int]) -> Iterator[tuple[int, av.VideoFrame]]:
    """One forward pass over sorted, distinct indices, which skips the GOPs between them."""
    index, is_extracted = indices[0], extracted.is_extracted(url)
    try:
        count = extracted.frame_count(url) if is_extracted else len(read_timeline(url).labels)
        for index in (indices[0], indices[-1]):
            if not 0 <= index < count:
                raise BadVideo(f"its frames are 0 to {count - 1}")
        frames = seek_frames(url, indices)
        for index in indices:
            yield index, extracted.read_extracted(url, index) if is_extracted else next(frames)
    except BadVideo as error:
        cause = str(error).replace(url, "it", 1)
        raise BadVideo(f"Cannot read frame {index} of {url}: {cause}") from error
