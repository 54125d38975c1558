"""Draw a script and encode it as H.264."""

import io
from collections.abc import Iterator

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from sta_core.world.catalogue import FPS, HAND_RADIUS, HEIGHT, LOOKS, PLACES, WIDTH, Place
from sta_core.world.script import TURN_FRAMES, Script, Visit

MARGIN = 32
SUBPIXEL_BITS = 4
SKIN, OUTLINE = (240, 185, 150), (45, 35, 30)

_ANGLES = np.linspace(0, 2 * np.pi, 24, endpoint=False)
_CIRCLE = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], axis=1)
_SHAPES = {
    "ball": _CIRCLE,
    "ring": _CIRCLE,
    "block": np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]),
    "diamond": np.array([(0, -1), (1, 0), (0, 1), (-1, 0)]),
    "cone": np.array([(-1, -1), (1, -1), (0.2, 1), (-0.2, 1)]),
    "bowl": np.array([(-1, -1), (1, -1), (1, 0), (0.5, 1), (-0.5, 1), (-1, 0)]),
    "jar": np.array([(-0.4, -1), (0.4, -1), (1, -0.2), (1, 1), (-1, 1), (-1, -0.2)]),
}
# The hand keeps one pose, so that a still does not show where it is going.
_FINGERS = np.where(_CIRCLE[:, 1] < 0, 1 - 0.35 * (np.arange(len(_CIRCLE)) % 2), 0.9)
_HAND = _CIRCLE * _FINGERS[:, None]


def render(script: Script) -> bytes:
    """Render a script to the bytes of an MP4 file."""
    file, reformatter = io.BytesIO(), VideoReformatter()
    with av.open(file, "w", format="mp4") as container:
        options = {"preset": "ultrafast", "crf": "24", "g": "60", "threads": "1"}
        stream = container.add_stream("libx264", rate=FPS, options=options)
        stream.cctx.width, stream.cctx.height = WIDTH, HEIGHT
        for pixels in pictures(script):
            frame = av.VideoFrame.from_numpy_buffer(pixels, format="rgba")
            container.mux(stream.encode(reformatter.reformat(frame, format="yuv420p", threads=1)))
        container.mux(stream.encode())
    return file.getvalue()


def pictures(script: Script) -> Iterator[np.ndarray]:
    """Yield a script's frames, as RGBA because OpenCV warps four channels faster than three."""
    previous = None
    for visit in script.visits:
        scene = cv2.cvtColor(_scene(script.decor_seed, visit), cv2.COLOR_RGB2RGBA)
        for frame in range(visit.start, visit.end):
            camera = script.camera[frame].copy()
            camera[:, 2] -= camera[:, :2] @ (MARGIN, MARGIN)
            picture = cv2.warpAffine(scene, camera, (WIDTH, HEIGHT))
            if frame >= visit.start + TURN_FRAMES:
                _draw(picture, _HAND, script.hand_box(visit, frame)[:2] + HAND_RADIUS, HAND_RADIUS)
            elif previous is not None:
                turned = WIDTH * (frame - visit.start + 1) // (TURN_FRAMES + 1)
                picture = np.hstack([previous[:, turned:], picture[:, :turned]])
            yield picture
        previous = picture


def _scene(decor_seed: int, visit: Visit) -> np.ndarray:
    scene = _background(decor_seed, visit.place)
    for noun, centre, size in zip(visit.nouns, visit.centres + MARGIN, visit.sizes, strict=True):
        look = LOOKS[noun]
        _draw(scene, _SHAPES[look.shape], centre, size / 2, look.colour)
        if look.shape == "ring":
            _draw(scene, _CIRCLE, centre, size / 5, (150, 150, 150))
    return scene


def _background(decor_seed: int, place: Place) -> np.ndarray:
    """A place's background: its base colour, with a random texture that is unique to the video."""
    random = np.random.default_rng([decor_seed, PLACES.index(place)])
    colour = np.array(place.colour) * random.uniform(0.92, 1.08) + random.uniform(-5, 5, 3)
    height, width = HEIGHT + 2 * MARGIN, WIDTH + 2 * MARGIN
    surface = np.full((height, width, 3), colour, np.uint8)
    for _ in range(500):
        corners = random.uniform((0, 0), (width, height)) + random.uniform(-11, 11, (3, 2))
        shade = (colour + random.uniform(-40, 40)).tolist()
        cv2.fillPoly(surface, [corners.astype(np.int32)], shade, cv2.LINE_AA)
    return surface


def _draw(
    picture: np.ndarray,
    shape: np.ndarray,
    centre: np.ndarray,
    half_size: np.ndarray | float,
    colour: tuple[int, int, int] = SKIN,
) -> None:
    corners = [np.round((centre + shape * half_size) * 2**SUBPIXEL_BITS).astype(np.int32)]
    cv2.fillPoly(picture, corners, colour, cv2.LINE_8, SUBPIXEL_BITS)
    cv2.polylines(picture, corners, True, OUTLINE, 1, cv2.LINE_AA, SUBPIXEL_BITS)
