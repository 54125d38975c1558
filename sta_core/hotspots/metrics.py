"""Liu et al.'s metrics for hand paths (ADE, FDE) and hotspots (SIM, AUC-J, NSS).

Coordinates are fractions of the frame.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import polars as pl

from sta_core.settings.models import HAND_SLOTS, PATH_STEPS
from sta_core.store.tables import matrix

CELLS, FORECAST_BLUR, TRUTH_BLUR = 32, 3.0, 2.0
NAMES = ("ade", "fde", "best_ade", "best_fde", "sim", "auc_j", "nss")
# A shard's hotspots and futures, its last hands as [samples, 2, 4], and its width and height.
ShardForecasts = tuple[pl.DataFrame, pl.DataFrame, np.ndarray, np.ndarray]


def score_forecasts(shards: Iterable[ShardForecasts]) -> dict[str, Any]:
    """Each measure's mean for the forecaster and two baselines, and how many labels it covers."""
    found: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for shard in shards:
        for method, name, value in _sample_metrics(*shard):
            found[method][name].append(value)
    means = {
        method: {name: float(np.mean(values[name])) if values[name] else None for name in NAMES}
        for method, values in found.items()
    }
    own = found["forecaster"]
    return {"methods": means, "paths": len(own["ade"]), "contacts": len(own["sim"])}


def path_errors(drawn: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """Mean and best-of-N displacement errors of `drawn`, [draws, steps, 2].

    The final error is at the last labelled step.
    """
    distances = np.linalg.norm(drawn - truth, axis=2)[:, np.isfinite(truth[:, 0])]
    average, final = distances.mean(axis=1), distances[:, -1]
    return {
        "ade": average.mean(),
        "fde": final.mean(),
        "best_ade": average.min(),
        "best_fde": final.min(),
    }


def map_scores(forecast: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """Saliency metrics of two heat maps. Fixations are the cells above half the truth's peak."""
    fixated = truth > truth.max() / 2
    on, off = np.sort(forecast[fixated])[::-1], np.sort(forecast[~fixated])
    # Judd's curve has a point for each value that the forecast takes at a fixation.
    hits = np.searchsorted(-on, -on, side="right") / len(on)
    false_alarms = 1 - np.searchsorted(off, on) / len(off)
    return {
        "sim": np.minimum(forecast / forecast.sum(), truth / truth.sum()).sum(),
        "auc_j": float(np.trapezoid([0, *hits, 1], [0, *false_alarms, 1])),
        "nss": (on.mean() - forecast.mean()) / max(forecast.std(), 1e-12),
    }


def heat_map(points: np.ndarray, blur: float) -> np.ndarray:
    across, down = np.exp(
        -np.square(points.T[..., None] * CELLS - 0.5 - np.arange(CELLS)) / (2 * blur**2)
    )
    return down.T @ across


def _sample_metrics(
    hotspots: pl.DataFrame, futures: pl.DataFrame, last_hands: np.ndarray, size: np.ndarray
) -> Iterator[tuple[str, str, float]]:
    true_paths = matrix(futures["paths"]).reshape(-1, HAND_SLOTS, PATH_STEPS, 2)
    rows = zip(
        hotspots.iter_rows(), true_paths, matrix(futures["contact"]), last_hands, strict=True
    )
    for (_, x, y, paths), true_path, contact, hands in rows:
        if not (seen := hands[:, 2] > 0).any():
            continue
        still = np.broadcast_to(hands[None, :, None, :2], (1, *true_path.shape))
        methods = {
            "forecaster": (
                np.column_stack([x, y]) / size,
                np.reshape(paths, (-1, *true_path.shape)) / size,
            ),
            "centre prior": (np.full((1, 2), 0.5), np.full_like(still, 0.5)),
            "last hand position": (hands[seen, :2], still),
        }
        for method, (points, drawn) in methods.items():
            scores = [
                path_errors(drawn[:, slot], true_path[slot])
                for slot in range(HAND_SLOTS)
                if np.isfinite(true_path[slot]).any()
            ]
            if np.isfinite(contact).all():
                scores.append(
                    map_scores(heat_map(points, FORECAST_BLUR), heat_map(contact[None], TRUTH_BLUR))
                )
            yield from ((method, *item) for each in scores for item in each.items())
