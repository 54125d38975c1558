"""From stored frames to what each encoder sees."""

import numpy as np
from torch import Tensor, nn

from sta_core.encoders.pixels import normalise, resize
from sta_core.encoders.protocols import TokenEncoder
from sta_core.settings.models import MAX_ASPECT, STILL_MULTIPLE, StaformerSettings

Shape = tuple[int, int]
RELEASED_CLIP_RATIO = 0.32


def scaled(shape: Shape, scale: float, settings: StaformerSettings) -> Shape:
    """The shape at which the network takes a stored still. Only training has a `scale` under 1."""
    if settings.quirks.padding:
        # The authors' torchvision 0.12 divides in float32, which gives 1440x1080 only 799 rows.
        sizes = round(settings.still_size * scale), settings.still_size * MAX_ASPECT
        inverses = 1 / np.array(sorted(shape), np.float32)
        factor = float((inverses * np.array(sizes, np.float32)).min())
        return max(int(shape[0] * factor), 1), max(int(shape[1] * factor), 1)
    rows, columns = (max(round(side * scale / STILL_MULTIPLE), 1) for side in shape)
    return rows * STILL_MULTIPLE, columns * STILL_MULTIPLE


def clip_shape(stored: Shape, still: Shape) -> Shape:
    """The authors' size for a stored clip, before it is padded."""
    factor = int(still[0] * RELEASED_CLIP_RATIO) / stored[0]
    return max(int(stored[0] * factor), 1), max(int(stored[1] * factor), 1)


def canvas_of(shape: Shape) -> Shape:
    rows, columns = (-(-side // STILL_MULTIPLE) * STILL_MULTIPLE for side in shape)
    return rows, columns


def seen_shape(encoder: TokenEncoder, shape: Shape, settings: StaformerSettings) -> Shape:
    rows, columns = (int(side / settings.image_downscale) for side in canvas_of(shape))
    return encoder.input_shape((rows, columns))


def still_pixels(
    stills: Tensor, shape: Shape, encoder: TokenEncoder, settings: StaformerSettings
) -> Tensor:
    raw = settings.quirks.raw_stills
    pixels = normalise(stills, *(((0, 0, 0), (1, 1, 1)) if raw else (encoder.mean, encoder.std)))
    seen = seen_shape(encoder, shape, settings)
    return _through_canvas(pixels, shape, seen) if settings.quirks.padding else resize(pixels, seen)


def clip_pixels(
    clips: Tensor, still: Shape, encoder: TokenEncoder, settings: StaformerSettings
) -> Tensor:
    pixels = normalise(clips, encoder.mean, encoder.std)
    seen = encoder.input_shape(settings.clip_shape)
    if not settings.quirks.padding:
        return resize(pixels, seen)
    return _through_canvas(pixels, clip_shape((pixels.shape[-2], pixels.shape[-1]), still), seen)


def _through_canvas(pixels: Tensor, shape: Shape, seen: Shape) -> Tensor:
    """The padding depends on this sample alone, not on the largest of its batch."""
    rows, columns = canvas_of(shape)
    margins = (0, columns - shape[1], 0, rows - shape[0])
    padded = nn.functional.pad(resize(pixels, shape, antialias=False), margins)
    return resize(padded, seen, antialias=False)
