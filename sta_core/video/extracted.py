"""EPIC-Kitchens' folders of extracted JPEG frames, each read as a video.

Such a video's URL is that of its first frame: `rgb_frames/P01_01/frame_0000000001.jpg`.
"""

import re
from bisect import bisect_left

import av

from sta_core import limits
from sta_core.errors import BadVideo
from sta_core.store import files
from sta_core.video.container import blaming_the_video

FIRST_FRAME = "frame_0000000001.jpg"
EPIC_ID = re.compile(r"P\d\d_(\d{2,3})(?!\d)")
# By the digits after the participant: EPIC-55's videos, then the later ones. They were extracted
# at these rates, whatever the video's own.
EPIC_RATES = {2: 60.0, 3: 50.0}
MOST_FRAMES = 2**22


def is_extracted(url: str) -> bool:
    *_, video, name = ["", *url.split("/")]
    return name == FIRST_FRAME and bool(EPIC_ID.fullmatch(video))


def epic_rate(video: str) -> float:
    return EPIC_RATES[len(video) - len("P01_")]


def frame_count(url: str) -> int:
    """By bisection, since listing a folder of 200,000 files takes seconds. Gaps show on reading."""
    return bisect_left(range(MOST_FRAMES), True, key=lambda i: not files.exists(_url_of(url, i)))


def read_extracted(url: str, index: int) -> av.VideoFrame:
    with blaming_the_video(url := _url_of(url, index)):
        packet = av.Packet(files.read_bytes(url, limits.IMAGE_BYTES))
        if not (frames := av.CodecContext.create("mjpeg", "r").decode(packet)):
            raise BadVideo(f"{url} is not a JPEG")
    return frames[0]


def _url_of(first: str, index: int) -> str:
    return f"{first.removesuffix(FIRST_FRAME)}frame_{index + 1:010d}.jpg"
