"""The frames stage: one pass over a stretch of video fills all its missing archives."""

from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np

from sta_core.errors import BadVideo
from sta_core.store.keys import content_identity
from sta_core.store.schemas import FRAMES
from sta_core.video.archive import Archive, extract
from sta_core.video.container import blaming_the_video
from sta_tasks.engine.stage import Stage

# Of one core on VP9, and the frames that are decoded to reach one that is wanted.
PIXELS_A_SECOND, USUAL_RUN_UP = 1.2e8, 64


class Frames(Stage):
    """The engine adds one for each view that another stage holds. The archive has its key."""

    name, output = "frames", FRAMES
    archive: Archive

    @cached_property
    def url(self) -> str:
        return self.archive.url

    @property
    def seconds(self) -> float:
        decoded = np.diff(self.archive.frames, prepend=0).clip(max=USUAL_RUN_UP).sum()
        return float(decoded * np.prod(self.archive.video.file_size) / PIXELS_A_SECOND + 0.01)

    @classmethod
    def jobs(cls, units: list[Self]) -> list[list[Self]]:
        """Archives that mostly overlap share a pass. Others do not, so workers share a video."""
        stretches, video, end = list[list[Self]](), "", -1
        for unit in sorted(units, key=lambda u: (u.archive.video.video, u.archive.frames[0])):
            first, last = unit.archive.frames[[0, -1]].tolist()
            if unit.archive.video.video != video or (first + last) / 2 > end:
                stretches.append([])
                video, end = unit.archive.video.video, last
            stretches[-1].append(unit)
            end = max(end, last)
        return stretches

    @classmethod
    def compute(cls, units: Sequence[Self]) -> None:
        video = units[0].archive.video
        # Its frames would be stored for good under the name of what was there before.
        with blaming_the_video(video.url):
            found = video.identity and content_identity(video.url)
        if found != video.content_identity:
            raise BadVideo(f"{video.url} was replaced during the run")
        extract([unit.archive for unit in units])
