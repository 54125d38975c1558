"""From stored frames to what each encoder sees."""

from torch import Tensor, nn

from sta_core.encoders.pixels import normalise, resize
from sta_core.encoders.protocols import TokenEncoder
from sta_core.settings.models import STILL_MULTIPLE, StaformerSettings

Shape = tuple[int, int]
RELEASED_CLIP_RATIO = 0.32


def scaled(shape: Shape, scale: float, settings: StaformerSettings) -> Shape:
    """The shape that training gives a stored still."""
    step = 1 if settings.quirks.padding else STILL_MULTIPLE
    rows, columns = (max(round(side * scale / step), 1) * step for side in shape)
    return rows, columns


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
    rows = int(still[0] * RELEASED_CLIP_RATIO)
    columns = int(pixels.shape[-1] * (rows / pixels.shape[-2]))
    return _through_canvas(pixels, (rows, columns), seen)


def _through_canvas(pixels: Tensor, shape: Shape, seen: Shape) -> Tensor:
    """The padding depends on this sample alone, not on the largest of its batch."""
    rows, columns = canvas_of(shape)
    margins = (0, columns - shape[1], 0, rows - shape[0])
    padded = nn.functional.pad(resize(pixels, shape, antialias=False), margins)
    return resize(padded, seen, antialias=False)
