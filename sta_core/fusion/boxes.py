"""Box arithmetic over many samples at once."""

import numpy as np


def centres_of(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def overlap(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Intersection over union of boxes that broadcast together, corners last."""
    (x1, y1, x2, y2), (u1, v1, u2, v2) = np.moveaxis(first, -1, 0), np.moveaxis(second, -1, 0)
    common = (np.minimum(x2, u2) - np.maximum(x1, u1)).clip(0)
    common *= (np.minimum(y2, v2) - np.maximum(y1, v1)).clip(0)
    return common / ((x2 - x1) * (y2 - y1) + (u2 - u1) * (v2 - v1) - common).clip(1e-12)


def by_falling_score(groups: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Stable argsort by group and then by descending score. Scores must not be negative."""
    # Such floats sort as their bits do, so one integer holds both keys.
    bits = scores.astype(np.float32).view(np.uint32)
    return np.argsort(groups.astype(np.int64) << 32 | ~bits, kind="stable")


def best_of_each(groups: np.ndarray, scores: np.ndarray, count: int) -> np.ndarray:
    """The indices of each group's top `count` scores, by group and descending score."""
    order = by_falling_score(groups, scores)
    return order[np.arange(len(order)) - _group_starts(groups[order]) < count]


def suppress(boxes: np.ndarray, scores: np.ndarray, groups: np.ndarray, iou: float) -> np.ndarray:
    """Greedy NMS within each group; returns the kept indices. All groups advance together."""
    rows, kept = by_falling_score(groups, scores), np.zeros(len(boxes), bool)
    while len(rows):
        leaders = rows[_group_starts(groups[rows])]
        kept[leaders] = True
        rows = rows[(rows != leaders) & (overlap(boxes[rows], boxes[leaders]) <= iou)]
    return np.flatnonzero(kept)


def _group_starts(groups: np.ndarray) -> np.ndarray:
    """For each place in a sorted array, where its run of equal values began."""
    begins = np.diff(groups, prepend=groups[:1]) != 0
    return np.maximum.accumulate(np.where(begins, np.arange(len(groups)), 0))
