"""A ray-cast room with known truth: a table, a kettle, a ball that is moved, and a hand.

The camera sways round the table. The ball is moved twice in ways that look alike and sound unlike.
"""

from dataclasses import dataclass

import numpy as np

from sta_core.scenes.cameras import Cameras

THINGS = ("nothing", "wall", "table", "kettle", "ball", "hand")
WALL, TABLE, KETTLE, BALL, HAND = range(1, 6)
TINTS = np.array(
    [
        [0, 0, 0],
        [0.6, 0.65, 0.6],
        [0.6, 0.45, 0.2],
        [0.15, 0.3, 0.9],
        [0.9, 0.1, 0.15],
        [0.95, 0.7, 0.6],
    ]
)
# Metres, with y down. Opposite corners.
ROOM = np.array([[-2.0, -1.5, -2.0], [2.0, 1.3, 1.6]])
BOXES = {
    TABLE: np.array([[-0.9, 0.5, -0.45], [0.9, 0.6, 0.55]]),
    KETTLE: np.array([[0.35, 0.2, 0.2], [0.6, 0.5, 0.45]]),
}
RADIUS, FOCAL, SECONDS = 0.12, 0.7, 8.0
# Start, stop, narration, sound and its pitch in hertz.
ACTIONS = ((1.0, 3.0, "wash ball", "low hum", 300), (5.0, 7.0, "scrub ball", "high whine", 2400))


@dataclass(frozen=True, eq=False)
class Footage:
    """`things` says what each pixel shows, and `points` are on the surfaces that never move."""

    cameras: Cameras
    frames: np.ndarray
    things: np.ndarray
    points: np.ndarray


def film(count: int, height: int, seed: int = 0) -> Footage:
    """`count` frames over the eight seconds. The seed moves the camera and the patterns."""
    random, shape = np.random.default_rng(seed), (height, height * 16 // 9)
    times, phases = np.arange(count) * SECONDS / count, random.uniform(0, 2 * np.pi, 4)
    turn = 0.6 * np.sin(times * 1.6 + phases[0])
    rise = -0.2 + 0.12 * np.sin(times * 2.3 + phases[1])
    centres = np.stack([1.15 * np.sin(turn), rise, -1.15 * np.cos(turn)], 1)
    targets = np.outer(np.sin(times * 1.1 + phases[2]), [0.25, 0, 0]) + np.array([0, 0.4, 0])
    forward = _unit(targets - centres)
    right = _unit(np.cross([0, 1, 0], forward))
    rotations = np.stack([right, np.cross(forward, right), forward], -1)
    fine, frames, things, points = lens((2 * shape[0], 2 * shape[1])), [], [], []
    for time, rotation, centre in zip(times, rotations, centres, strict=True):
        colours, shown, places = _cast(fine, rotation, centre, time, phases[3])
        frames.append(colours.reshape(shape[0], 2, shape[1], 2, 3).mean((1, 3)))
        things.append(shown[::2, ::2])
        points.append(random.choice(places[shown < BALL], 30))
    pixels = (np.array(frames).clip(0, 1) * 255).round().astype(np.uint8)
    cameras = Cameras(times, rotations, centres, lens(shape))
    return Footage(cameras, pixels, np.array(things, np.uint8), np.concatenate(points))


def lens(shape: tuple[int, int]) -> np.ndarray:
    rows, columns = np.indices(shape) + 0.5
    return np.stack([columns - shape[1] / 2, rows - shape[0] / 2], -1) / (FOCAL * shape[1])


def ball_at(time: float) -> np.ndarray:
    moments = [moment for action in ACTIONS for moment in action[:2]]
    x = np.interp(time, moments, [-0.55, -0.1, -0.1, 0.35])
    return np.array(
        [x, BOXES[TABLE][0, 1] - RADIUS, np.interp(time, moments, [-0.2, 0.2, 0.2, -0.2])]
    )


def _cast(
    lens: np.ndarray, rotation: np.ndarray, centre: np.ndarray, time: float, phase: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rays = _unit(np.dstack([lens, np.ones(lens.shape[:2])]) @ rotation.T)
    distances = np.full((len(THINGS), *lens.shape[:2]), np.inf)
    for thing, corners in {WALL: ROOM, **BOXES}.items():
        crossings = (corners[:, None, None] - centre) / rays
        enters, leaves = crossings.min(0).max(-1), crossings.max(0).min(-1)
        hit = (enters < leaves) & (enters > 0)
        distances[thing] = leaves if thing == WALL else np.where(hit, enters, np.inf)
    towards = ball_at(time) - centre
    gap = (rays @ towards) ** 2 - towards @ towards + RADIUS**2
    distances[BALL] = np.where(gap > 0, rays @ towards - np.sqrt(np.abs(gap)), np.inf)
    palm = lens - [0.4 + 0.04 * np.sin(time * 2.5), 0.36 + 0.03 * np.cos(time * 1.9)]
    palm = palm @ np.array([[0.8, -0.6], [0.6, 0.8]]) / [0.26, 0.11]
    distances[HAND] = np.where((palm**2).sum(-1) < 1, 0.3, np.inf)
    shown, places = distances.argmin(0), centre + rays * distances.min(0)[..., None]
    own = np.where((shown == BALL)[..., None], places - ball_at(time), places)
    own = np.where((shown == HAND)[..., None], np.dstack([palm, palm[..., :1]]) / 8, own)
    own = own * np.array([0, 1, 2.5, 4, 3, 2])[shown, None]
    waves = np.sin(own @ np.array([[5, 1, -3], [2, 6, 3], [-2, 3, 5]]) + phase)
    tiles = np.sign(np.sin(own * 4 + 0.7).prod(-1, keepdims=True)) * (shown < BALL)[..., None]
    return TINTS[shown] * (0.8 + 0.18 * waves + 0.16 * tiles), shown, places


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
