"""Rank a scene's frames for a text and a sound, and say where in each the answer lies."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sta_core.scenes.regions import Regions, Spot, Text
from sta_core.scenes.scene import Scene
from sta_core.settings.scenes import SearchSettings


class Query(NamedTuple):
    sight: Text
    sound: Text | None = None


@dataclass(frozen=True, eq=False)
class Hit:
    """`box` and `pixel` are in the video's pixels. `heat` is NaN where nothing was segmented."""

    time: float
    frame: int
    score: float
    visual: float
    audio: float | None
    box: list[float]
    pixel: list[float]
    point: list[float] | None
    heat: np.ndarray


class Relevance:
    """Of each of a scene's frames. `visual` is -inf where a frame has no region.

    The field answers for frames that have a pose, and the masklets for the others.
    """

    def __init__(self, scene: Scene, query: Query, use_field: bool) -> None:
        self.scene, self.visual = scene, np.full(len(scene.frames), -np.inf)
        field = scene.field if use_field else None
        sources = [field] if field else []
        if not field or len(field.frames) < len(scene.frames):
            sources.append(scene.masklets)
        self._scored: list[tuple[Regions, np.ndarray]] = [
            (regions, regions.vectors.relevance(query.sight))
            for regions in sources
            if len(regions.frames)
        ]
        for regions, relevance in reversed(self._scored):
            self.visual[np.searchsorted(scene.frames, regions.frames)] = regions.peaks(relevance)
        sounds = scene.sounds if query.sound else None
        self.audio = sounds.relevance(query.sound) if sounds and query.sound else None

    def spot(self, place: int) -> Spot:
        frame = self.scene.frames[place]
        regions, relevance = next(pair for pair in self._scored if frame in pair[0].frames)
        return regions.spot(int(np.searchsorted(regions.frames, frame)), relevance)


def fuse(visual: np.ndarray, audio: np.ndarray | None, alpha: float) -> np.ndarray:
    """Sound reorders the frames, never the pixels within one."""
    if audio is None:
        return visual
    seen = np.isfinite(visual)
    return np.where(seen, alpha * np.where(seen, visual, 0) + (1 - alpha) * audio, -np.inf)


def search(scene: Scene, query: Query, settings: SearchSettings) -> list[Hit]:
    relevance = Relevance(scene, query, settings.field)
    scores, hits = fuse(relevance.visual, relevance.audio, settings.alpha), []
    for place in best_moments(scores, scene.times, settings.hits, settings.gap):
        frame, (row, column, box, depth, heat) = int(scene.frames[place]), relevance.spot(place)
        scale = scene.extent / (heat.shape[::-1] * 2)
        hit = Hit(
            time=float(scene.times[place]),
            frame=frame,
            score=float(scores[place]),
            visual=float(relevance.visual[place]),
            audio=None if relevance.audio is None else float(relevance.audio[place]),
            box=(box * scale).tolist(),
            pixel=(np.array([column + 0.5, row + 0.5]) * scale[:2]).tolist(),
            point=None if depth is None else scene.point(frame, row, column, depth),
            heat=heat,
        )
        hits.append(hit)
    return hits


def best_moments(scores: np.ndarray, times: np.ndarray, count: int, gap: float) -> list[int]:
    """Best first, each at least `gap` seconds from those before it."""
    scores, places = scores.copy(), list[int]()
    while len(places) < count and np.isfinite(scores[best := int(scores.argmax())]):
        places.append(best)
        scores[best] = -np.inf
        scores[np.abs(times - times[best]) < gap - 1e-9] = -np.inf
    return places
