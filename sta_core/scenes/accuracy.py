"""Temporal and spatio-temporal Acc and Acc5 over scenes' test frames, and the fitting of alpha."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from sta_core.errors import StaError
from sta_core.scenes.scene import Scene
from sta_core.scenes.search import Query, Relevance, fuse
from sta_core.scenes.tables import TRUTH, unpack

METRICS = ("temporal", "temporal5", "spatiotemporal", "spatiotemporal5")
# Sight first, so that a tie keeps the most of it.
ALPHAS = [round(1 - step / 20, 2) for step in range(21)]


class Trial(NamedTuple):
    """One action's query over the test frames: is each in time, and is its peak on the mask?"""

    visual: np.ndarray
    audio: np.ndarray | None
    in_time: np.ndarray
    on_mask: np.ndarray

    def passes(self, alpha: float) -> list[bool]:
        """In the order of METRICS. Among equal scores, the wrong frames rank first."""
        scores = fuse(self.visual, self.audio, alpha)
        best = np.lexsort((self.on_mask, self.in_time, -scores))[:5]
        best = best[np.isfinite(scores[best])]
        return [right[best[:k]].any() for right in (self.in_time, self.on_mask) for k in (1, 5)]


def truth_of(scene: Scene) -> pl.DataFrame:
    if not (name := scene.contents["truth"]):
        raise StaError(f"{scene.url} has no test frames. Build it with the scene.truth settings.")
    return TRUTH.read(scene.file(name))


def questions(truth: pl.DataFrame) -> list[tuple[str, list[str]]]:
    """Each action's narration and sounds."""
    return truth.drop_nulls().unique("action", maintain_order=True)["narration", "sounds"].rows()


def trial(scene: Scene, truth: pl.DataFrame, narration: str, query: Query, field: bool) -> Trial:
    """Any segment with the same narration counts."""
    frames, relevance = np.unique(truth["frame"]), Relevance(scene, query, field)
    places, right = np.searchsorted(scene.frames, frames), truth.filter(narration=narration)
    on_mask = np.zeros(len(frames), bool)
    for frame, png in right["frame", "mask"].rows():
        if np.isfinite(relevance.visual[places[test := np.searchsorted(frames, frame)]]):
            spot, mask = relevance.spot(places[test]), unpack(png)
            peak = (np.array([spot.row, spot.column]) + 0.5) / spot.heat.shape * mask.shape
            on_mask[test] |= bool(mask[tuple(peak.astype(int))])
    audio = None if relevance.audio is None else relevance.audio[places]
    return Trial(relevance.visual[places], audio, np.isin(frames, right["frame"]), on_mask)


def fit_alpha(trials: Sequence[Trial], default: float) -> float:
    """The best for spatio-temporal Acc, then its Acc5, then the temporal two."""
    if not (heard := [one for one in trials if one.audio is not None]):
        return default

    def merit(alpha: float) -> list[int]:
        return np.sum([one.passes(alpha) for one in heard], 0)[[2, 3, 0, 1]].tolist()

    return max(ALPHAS, key=merit)


def score(scenes: Sequence[Sequence[Trial]], default: float) -> dict[str, Any]:
    """In percent of all actions. Each scene is scored with an alpha fitted on the others."""
    alphas = [
        fit_alpha([one for j, other in enumerate(scenes) if j != i for one in other], default)
        for i in range(len(scenes))
    ]

    def percent(alphas: list[float]) -> dict[str, float]:
        pairs = zip(scenes, alphas, strict=True)
        passed = [one.passes(alpha) for trials, alpha in pairs for one in trials]
        return dict(zip(METRICS, (100 * np.mean(passed, 0)).tolist(), strict=True))

    return {
        "sight": percent([1.0] * len(scenes)),
        "fused": percent(alphas),
        "alphas": alphas,
        "alpha": fit_alpha([one for trials in scenes for one in trials], default),
    }
