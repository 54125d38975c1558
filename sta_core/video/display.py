"""Turn decoded frames into the pictures that a player shows: their shape, way up and colours."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Self

import av
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorTrc, VideoReformatter

HDR_TRANSFERS = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)
WIDE_GAMUTS = (ColorPrimaries.BT2020, ColorPrimaries.SMPTE431, ColorPrimaries.SMPTE432)
TO_BT709: dict[str, Any] = {
    "dst_color_trc": ColorTrc.BT709,
    "dst_color_primaries": ColorPrimaries.BT709,
}
# A pixel that is further from square than this is a fault of the header.
WIDEST_PIXEL = 10


@dataclass(frozen=True)
class Display:
    """How a video is shown. Sizes are a width and a height, after any rotation.

    `stored_size` differs from `size` where the pixels are not square. The decoded picture is
    transposed first, if at all, and then flipped.
    """

    size: tuple[int, int]
    stored_size: tuple[int, int]
    transposed: bool = False
    flips_columns: bool = False
    flips_rows: bool = False
    maps_colours: bool = False

    @classmethod
    def of(cls, first: av.VideoFrame, pixel_aspect: av.AVRational | Fraction | None = None) -> Self:
        """The first frame settles it for the video, as a player's window keeps its size."""
        a, b, c, d = 1, 0, 0, 1
        if (matrix := first.side_data.get("DISPLAYMATRIX")) is not None:
            # FFmpeg's display matrix takes x, y to a x + c y, b x + d y.
            a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        transposed = abs(b) > abs(a)
        if not (pixel_aspect and 1 / WIDEST_PIXEL <= pixel_aspect <= WIDEST_PIXEL):
            pixel_aspect = Fraction(1)
        stored = first.width, first.height
        shown = max(round(first.width * pixel_aspect), 1), first.height
        return cls(
            (shown[1], shown[0]) if transposed else shown,
            (stored[1], stored[0]) if transposed else stored,
            transposed,
            (c if transposed else a) < 0,
            (b if transposed else d) < 0,
            first.color_trc in HDR_TRANSFERS or first.color_primaries in WIDE_GAMUTS,
        )

    @property
    def changes(self) -> tuple[bool, ...]:
        """What is done to a decoded frame, besides resizing it."""
        return self.transposed, self.flips_columns, self.flips_rows, self.maps_colours


class Converter:
    """Gives arrays of one height and width, by default the shown ones.

    Keep one for each size: setting up is slow, and takes a second for HDR.
    """

    def __init__(
        self, display: Display, pixel_format: str, shape: tuple[int, int] | None = None
    ) -> None:
        self._display, self._format, self._reformatter = display, pixel_format, VideoReformatter()
        height, width = shape or display.size[::-1]
        self._size = (height, width) if display.transposed else (width, height)

    def __call__(self, frame: av.VideoFrame) -> np.ndarray:
        display, colours = self._display, TO_BT709 if self._display.maps_colours else {}
        pixels = self._reformatter.reformat(
            frame, *self._size, self._format, interpolation="AREA", threads=1, **colours
        ).to_ndarray()
        if display.transposed:
            pixels = pixels.swapaxes(0, 1)
        rows, columns = (-1 if flip else 1 for flip in (display.flips_rows, display.flips_columns))
        return np.ascontiguousarray(pixels[::rows, ::columns])
