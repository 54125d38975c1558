"""What happens in one generated video. Positions are pixels of a camera at rest."""

import re
from dataclasses import dataclass

import numpy as np

from sta_core.world.catalogue import FPS, HAND_RADIUS, HEIGHT, LOOKS, PLACES, VERSION, WIDTH, Place

PLACES_A_VIDEO = 3
REACHES_A_VISIT = 3
TURN_FRAMES = 10
HOLD_FRAMES = 5
USUAL_VERB_SHARE = 0.8
SHORTEST_REACH = 90
SAMPLE_GAP_FRAMES = 15
SAMPLES_A_REACH = 4
CENTRE = np.array([WIDTH, HEIGHT]) / 2
GRID = np.array([(x, y) for y in (52, 120, 188) for x in (52, 106, 160, 214, 268)], float)


@dataclass(frozen=True, eq=False)
class Reach:
    """One hand movement, from frame `start` to its `contact` with the object at index `target`."""

    start: int
    contact: int
    target: int
    verb: str
    sample_frames: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Visit:
    """A stay at one place.

    The head turns for TURN_FRAMES; `hand` has a point for each later frame.
    """

    place: Place
    start: int
    nouns: tuple[str, ...]
    centres: np.ndarray
    sizes: np.ndarray
    reaches: tuple[Reach, ...]
    hand: np.ndarray

    @property
    def end(self) -> int:
        return self.start + TURN_FRAMES + len(self.hand)


@dataclass(frozen=True, eq=False)
class Script:
    """One video's events. `camera` has each frame's 2x3 affine map from positions to pixels."""

    video: str
    decor_seed: int
    visits: tuple[Visit, ...]
    camera: np.ndarray

    def object_boxes(self, visit: Visit, frame: int) -> np.ndarray:
        camera = self.camera[frame]
        centres = visit.centres @ camera[:, :2].T + camera[:, 2]
        halves = visit.sizes / 2 @ np.abs(camera[:, :2]).T
        return np.hstack([centres - halves, centres + halves])

    def hand_box(self, visit: Visit, frame: int) -> np.ndarray:
        centre = self.camera[frame] @ [*visit.hand[frame - visit.start - TURN_FRAMES], 1]
        return np.hstack([centre - HAND_RADIUS, centre + HAND_RADIUS])


def video_name(seed: int, split: str, number: int) -> str:
    return f"world{VERSION}-{seed}-{split}-{number:03d}"


def is_generated(video: str) -> bool:
    return bool(re.fullmatch(r"world\d+-\d+-(train|val)-\d+", video))


def write_script(seed: int, split: str, number: int, visit_count: int) -> Script:
    """Generate one video's events from its own seed, so that presets share validation videos."""
    random = np.random.default_rng([VERSION, seed, ("train", "val").index(split), number])
    # Neighbouring numbers take complementary places, so a few videos cover them all.
    deck = np.random.default_rng([VERSION, seed, number // 2]).permutation(len(PLACES))
    places = deck.reshape(-1, PLACES_A_VIDEO)[number % 2]
    visits: list[Visit] = []
    current = int(random.integers(PLACES_A_VIDEO))
    for _ in range(visit_count):
        visits.append(_visit(random, PLACES[places[current]], visits[-1].end if visits else 0))
        current = (current + int(random.integers(1, PLACES_A_VIDEO))) % PLACES_A_VIDEO
    camera = _head_motion(random, visits[-1].end)
    name = video_name(seed, split, number)
    return Script(name, int(random.integers(2**32)), tuple(visits), camera)


def _visit(random: np.random.Generator, place: Place, start: int) -> Visit:
    stock = random.permutation(place.nouns * 2)[: len(GRID)]
    centres = GRID + random.uniform(-1, 1, GRID.shape) * (8, 13)
    sizes = random.uniform(30, 38, GRID.shape)
    hand = [random.uniform((40, 40), (WIDTH - 40, HEIGHT - 40))]
    reaches = []
    for _ in range(REACHES_A_VISIT):
        far_enough = np.linalg.norm(centres - hand[-1], axis=1) > SHORTEST_REACH
        target = int(random.choice(np.flatnonzero(far_enough)))
        first = start + TURN_FRAMES + len(hand)
        hand += list(_path(random, hand[-1], centres[target], sizes[target].mean() / 2))
        contact = start + TURN_FRAMES + len(hand) - 1
        hand += [hand[-1]] * HOLD_FRAMES
        unusual = random.random() > USUAL_VERB_SHARE
        verb = place.verbs[LOOKS[stock[target]].usual_verb ^ unusual]
        last_sample = contact - int(random.integers(1, SAMPLE_GAP_FRAMES + 1))
        frames = [last_sample - SAMPLE_GAP_FRAMES * i for i in reversed(range(SAMPLES_A_REACH))]
        reaches.append(Reach(first, contact, target, verb, tuple(frames)))
    nouns = tuple(map(str, stock))
    return Visit(place, start, nouns, centres, sizes, tuple(reaches), np.array(hand))


def _path(
    random: np.random.Generator, start: np.ndarray, centre: np.ndarray, radius: float
) -> np.ndarray:
    """A hand trajectory: a slightly curved line that decelerates to the object's edge."""
    line = centre - start
    line *= 1 - radius / np.linalg.norm(line)
    frames = round(random.uniform(2.3, 2.7) * FPS)
    progress = 1 - np.linspace(1, 0, frames + 1)[1:, None] ** 1.25
    bow = random.uniform(-0.05, 0.05) * np.array([-line[1], line[0]])
    return start + progress * line + np.sin(np.pi * progress) * bow


def _head_motion(random: np.random.Generator, frames: int) -> np.ndarray:
    seconds = np.arange(frames)[:, None, None] / FPS
    hertz, phase = random.uniform(0.1, 0.45, (4, 2)), random.random((4, 2))
    x, y, roll, zoom = np.sin(2 * np.pi * (hertz * seconds + phase)).mean(axis=2).T
    cos, sin = (1 + 0.03 * zoom) * np.array([np.cos(0.04 * roll), np.sin(0.04 * roll)])
    linear = np.stack([np.stack([cos, -sin], 1), np.stack([sin, cos], 1)], 1)
    shift = CENTRE - linear @ CENTRE + 9 * np.stack([x, y], 1)
    return np.concatenate([linear, shift[:, :, None]], axis=2)
