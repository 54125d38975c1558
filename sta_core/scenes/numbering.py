"""From the names of extracted images, as poses and VISOR give them, to a video's frames."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

import numpy as np

from sta_core.datasets.manifest import Video
from sta_core.errors import StaError
from sta_core.video.extracted import EPIC_ID, epic_rate

# EPIC's folders of images run a little past their videos' ends.
SLACK_SECONDS = 1.0
# Under the 4% that parts 24 images a second from 25.
END_TOLERANCE = 0.03


def epic_id(*names: str) -> str:
    """The first EPIC-Kitchens video id in these files' names, if any."""
    found = (EPIC_ID.search(PurePosixPath(name).name) for name in names)
    return next((match[0] for match in found if match), "")


def frames_named(
    names: Sequence[str], video: Video, rate: float, source: str, known: str = ""
) -> np.ndarray:
    """A name's last number counts from 1, or from 0 if one is 0, at `rate` images a second.

    With no rate, it is EPIC's if the video, `source` or `known` has an id of theirs.
    """
    numbers = np.array([_number(name, source) for name in names], np.int64)
    places = numbers - numbers.min(initial=1)
    if not rate and (known := epic_id(known, video.video, source)):
        rate = epic_rate(known)
    frames = video.clock.frames(places / rate) if rate else places
    last = frames.max(initial=0)
    # Without a rate, only their end can show that the numbers are the video's own.
    step = np.median(np.diff(np.unique(frames))) if len(set(frames)) > 1 else 1
    is_elsewhere = abs(video.frames - 1 - last) > max(step, 2, END_TOLERANCE * video.frames)
    if last >= video.frames + SLACK_SECONDS * video.clock.fps or (not rate and is_elsewhere):
        raise StaError(
            f"The images of {source} end at frame {last}, and {video.url} has {video.frames}. "
            "If they are of this video, set scene.poses.rate to the rate at which they were "
            f"numbered: {video.clock.fps:g} is the video's own."
        )
    return frames.clip(max=video.frames - 1)


def sample_frames(video: Video, fps: float, posed: np.ndarray | None = None) -> np.ndarray:
    """`fps` frames a second. Each gives way to one of the sorted `posed` that is near."""
    clock, step = video.clock, max(1 / fps, 1 / video.clock.fps)
    times = np.arange(0, float(clock.seconds(np.array(video.frames - 1))) + 1e-6, step)
    frames = clock.frames(times)
    if posed is not None:
        nearest = posed[nearest_of(clock.seconds(posed), times)]
        frames = np.where(np.abs(clock.seconds(nearest) - times) <= step / 2, nearest, frames)
    return np.unique(frames)


def nearest_of(times: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Places in the sorted `times`."""
    return np.interp(wanted, times, np.arange(len(times))).round().astype(int)


def _number(name: str, source: str) -> int:
    digits = re.findall(r"[0-9]+", PurePosixPath(name).stem)
    if not digits or len(digits[-1]) > 12:
        raise StaError(f"{source}: the image {name!r} has no frame number in its name")
    return int(digits[-1])
