"""A view is the frames that one stage needs for each sample, at its size."""

from dataclasses import dataclass
from math import inf
from typing import ClassVar

import numpy as np

from sta_core.settings.models import (
    EGOVLP,
    MAX_ASPECT,
    NO_VIDEO,
    STILL_MULTIPLE,
    DetectorSettings,
    EncoderSettings,
    ForecasterSettings,
    SiameseSettings,
    StaformerSettings,
)
from sta_core.video.clock import Clock

# Ego4D's scripts store clips 320 pixels high, for stills of 800.
RELEASED_CLIP_SHARE = 0.4


@dataclass(frozen=True)
class View:
    """`size` is a fixed height and width, or a short side that keeps the video's shape.

    The long side is then at most `aspect` times that.
    """

    size: int | tuple[int, int]
    frames: int = 1
    seconds: float = 0.0
    multiple: int = 1
    aspect: float = MAX_ASPECT
    as_official: ClassVar[bool] = False

    def shape(self, width: int, height: int) -> tuple[int, int]:
        if isinstance(self.size, tuple):
            return self.size
        scale = self.scale(width, height)
        # An unstretched side rounds down, as in torchvision's detectors.
        whole = round if self.multiple > 1 else lambda side: int(side + 1e-6)
        rows, columns = (max(whole(side * scale / self.multiple), 1) for side in (height, width))
        return rows * self.multiple, columns * self.multiple

    def scale(self, width: int, height: int) -> float:
        """Above 1, this view has more pixels than such a frame can give it."""
        if isinstance(self.size, tuple):
            return max(self.size[0] / height, self.size[1] / width)
        return self.size * min(1 / min(width, height), self.aspect / max(width, height))

    def indices(self, last_frames: np.ndarray, clock: Clock) -> np.ndarray:
        """[samples, frames], evenly spaced in seconds. None is later than its sample."""
        ages = np.linspace(0, self.seconds, self.frames)[::-1]
        frames = clock.frames(clock.seconds(last_frames)[:, None] - ages)
        return frames.clip(0, last_frames[:, None])


@dataclass(frozen=True)
class OfficialView(View):
    """Frames as Ego4D's own scripts store them, which is what the authors' weights were fed.

    `size` is their height, and 0 keeps the video's own.
    """

    size: int
    as_official: ClassVar[bool] = True

    def shape(self, width: int, height: int) -> tuple[int, int]:
        rows = self.size or height
        return rows, max(int(width * (rows / height)), 1)


def still_view(settings: StaformerSettings) -> View:
    if settings.quirks.padding:
        return OfficialView(0)
    # Stretched, so that the still and the clip cover the same picture.
    return View(settings.still_size, multiple=STILL_MULTIPLE)


def clip_view(settings: StaformerSettings) -> View:
    if settings.video_encoder == NO_VIDEO:
        return still_view(settings)  # Nothing more to store.
    span = settings.clip_frames, settings.clip_seconds
    if settings.quirks.padding:
        return OfficialView(round(settings.still_size * RELEASED_CLIP_SHARE), *span)
    return View(settings.clip_shape, *span)


def encoder_view(settings: EncoderSettings) -> View:
    # EgoVLPv2 crops the middle, so its frames keep their shape.
    size = settings.size if settings.model == EGOVLP else (settings.size, settings.size)
    return View(size, settings.frames, settings.seconds, aspect=inf)


def zones_view(settings: SiameseSettings) -> View:
    # The authors' network sees the middle 224 pixels of a frame whose short side is 256.
    released = settings.head == "released"
    return (
        View(settings.size * 8 // 7, aspect=inf)
        if released
        else View((settings.size, settings.size))
    )


def hands_view(detector: DetectorSettings, forecaster: ForecasterSettings | None = None) -> View:
    """Without a forecaster, the single frames that the detector trains on."""
    frames, seconds = (forecaster.frames, forecaster.seconds) if forecaster else (1, 0.0)
    return View(detector.size, frames, seconds, multiple=8)
