"""Draw on frames, and lay pictures out. All pixels are RGB."""

from collections.abc import Sequence

import cv2
import numpy as np
import polars as pl

from sta_core.fusion.boxes import centres_of
from sta_core.store.schemas import BOX, LEFT, OBJECT, RIGHT

Colour = tuple[int, int, int]
TRUTH, BEST, OTHER = (80, 255, 80), (255, 90, 255), (255, 255, 255)
KIND_COLOURS = {LEFT: (60, 200, 255), RIGHT: (255, 160, 40), OBJECT: OTHER}
FONT, FONT_SCALE, LINE = cv2.FONT_HERSHEY_SIMPLEX, 0.5, 18
TILE_WIDTH, COLUMNS = 480, 3
ZONE_TILE, ZONE_FRAMES, TIMELINE = 160, 6, 14


def fitted(frame: np.ndarray, width: int, extent: np.ndarray) -> np.ndarray:
    """Resize a frame to `width`, with the aspect ratio of `extent` whatever its stored shape."""
    size = (width, max(round(width * extent[1] / extent[0] / 2) * 2, 2))
    return cv2.resize(frame, size, interpolation=cv2.INTER_AREA)


def jpeg(frame: np.ndarray, width: int, extent: np.ndarray) -> bytes:
    pixels = fitted(frame, width, extent)[..., ::-1]
    return cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 80])[1].tobytes()


def png(picture: np.ndarray) -> bytes:
    return cv2.imencode(".png", picture[..., ::-1])[1].tobytes()


def write(picture: np.ndarray, text: str, x: int, y: int, colour: Colour = OTHER) -> None:
    """Draw text on a dark background, with its top left corner as near to x, y as fits."""
    width = cv2.getTextSize(text, FONT, FONT_SCALE, 1)[0][0] + 6
    x, y = max(min(x, picture.shape[1] - width), 0), max(min(y, len(picture) - LINE), 0)
    picture[y : y + LINE, x : x + width] //= 4
    cv2.putText(picture, text, (x + 3, y + LINE - 5), FONT, FONT_SCALE, colour, 1, cv2.LINE_AA)


def outline(picture: np.ndarray, box: np.ndarray, colour: Colour, text: str = "") -> None:
    """Draw a box, with an optional caption above it."""
    x1, y1, x2, y2 = np.round(box).astype(int).tolist()
    cv2.rectangle(picture, (x1, y1), (x2, y2), colour, 1 if colour == OTHER else 2)
    if text:
        write(picture, text, x1, y1 - LINE, colour)


def draw_detections(frame: np.ndarray, rows: pl.DataFrame, extent: np.ndarray) -> np.ndarray:
    """Draw a frame's detections, and link each hand to the row of `rows` that it `holds`."""
    tile = fitted(frame, TILE_WIDTH, extent)
    boxes = rows.select(BOX).to_numpy() * TILE_WIDTH / extent[0]
    centres = centres_of(boxes).round().astype(int).tolist()
    for place, (kind, score, holds) in enumerate(rows.select("kind", "score", "holds").rows()):
        outline(tile, boxes[place], KIND_COLOURS[kind], f"{kind} {score:.2f}" * (kind != OBJECT))
        if holds is not None:
            cv2.line(tile, centres[place], centres[holds], KIND_COLOURS[kind], 2, cv2.LINE_AA)
    return tile


def contact_sheet(tiles: Sequence[np.ndarray], columns: int = COLUMNS) -> np.ndarray:
    """Arrange tiles of one size in a grid."""
    blanks = [np.zeros_like(tiles[0])] * (-len(tiles) % columns)
    filled = [*tiles, *blanks]
    return np.vstack([np.hstack(filled[i : i + columns]) for i in range(0, len(filled), columns)])


def draw_zone(title: str, tiles: Sequence[np.ndarray], present: np.ndarray) -> np.ndarray:
    """Draw a zone's sample frames under a timeline. `present` marks its frames in the video."""
    strip = contact_sheet(tiles, ZONE_FRAMES)
    header = np.zeros((LINE + TIMELINE + 10, strip.shape[1], 3), np.uint8)
    edges = np.arange(strip.shape[1]) * len(present) // strip.shape[1]
    lit = np.maximum.reduceat(present, edges)
    header[LINE + 6 : -4] = np.where(lit[:, None], KIND_COLOURS[RIGHT], (55, 55, 55))
    write(header, title, 0, 4)
    return np.vstack([header, strip])
