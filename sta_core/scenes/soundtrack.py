"""A video's sound, in windows on the clock of its frames."""

from collections.abc import Iterator
from itertools import chain

import av
import numpy as np

from sta_core.video.container import container_of, opened
from sta_core.video.extracted import is_extracted
from sta_core.video.timeline import read_timeline

# 80 dB under full scale. An encoder's own noise on a muted track stays below it.
SILENCE = 1e-4
# Timestamps are rounded, in Matroska to milliseconds. A larger jump is a gap in the sound.
GAP_SECONDS = 0.02


def lack_of_sound(url: str) -> str:
    """Why the video cannot be searched by sound, if it cannot."""
    if is_extracted(url):
        return "extracted frames have no sound"
    with opened(url) as picture:
        if not container_of(picture).streams.audio:
            return "the video has no sound track"
    heard = any(np.abs(samples).max(initial=0) > SILENCE for _, samples in _pieces(url, 16_000))
    return "" if heard else "the video's sound track is silent"


def windows(url: str, times: np.ndarray, seconds: float, rate: int) -> Iterator[np.ndarray]:
    """Mono samples centred on each of the rising `times`, silent where the track has none."""
    origin, length = read_timeline(url).start, round(seconds * rate)
    pieces, held = _pieces(url, rate, origin), list[tuple[int, np.ndarray]]()
    for start in np.round((times - seconds / 2) * rate).astype(int).tolist():
        held = [(first, samples) for first, samples in held if first + len(samples) > start]
        while (not held or held[-1][0] < start + length) and (piece := next(pieces, None)):
            held.append(piece)
        window = np.zeros(length, np.float32)
        for first, samples in held:
            part = samples[max(start - first, 0) : max(start + length - first, 0)]
            window[max(first - start, 0) :][: len(part)] = part
        yield window


def _pieces(url: str, rate: int, origin: float = 0) -> Iterator[tuple[int, np.ndarray]]:
    """Each with its first sample's number, counted from `origin`, in the file's seconds."""
    resampler, position = av.AudioResampler("flt", "mono", rate), None
    with opened(url) as picture:
        for decoded in chain(container_of(picture).decode(audio=0), [None]):
            for frame in resampler.resample(decoded):
                stamped = round(((frame.time or 0) - origin) * rate)
                if position is None or stamped - position > GAP_SECONDS * rate:
                    position = stamped
                yield position, frame.to_ndarray()[0]
                position += frame.samples
