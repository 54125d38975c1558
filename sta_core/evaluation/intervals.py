"""Confidence intervals for Top-5 mAP, bootstrapped over videos since their samples correlate."""

from typing import Any

import numpy as np
import polars as pl

from sta_core.classes import Classes
from sta_core.evaluation.metric import METRICS, Matches, class_aps, match, summarise

RESAMPLES = 500
BOUNDS = (2.5, 97.5)


def with_videos(labels: pl.DataFrame, samples: pl.DataFrame) -> pl.DataFrame:
    """Add each label's `video`, which is the unit that the bootstrap resamples."""
    return labels.join(samples.select("uid", "video"), on="uid", maintain_order="left")


def assess(
    predictions: pl.DataFrame,
    labels: pl.DataFrame,
    classes: Classes,
    rival: pl.DataFrame | None = None,
) -> dict[str, Any]:
    """Score predictions: the metrics, their bootstrap `intervals` and each noun's AP.

    `labels` need a `video` column. The `difference` from a `rival` is a paired bootstrap: both are
    scored on the same resamples.
    """
    matches, videos = match(predictions, labels), labels["video"].n_unique()
    draws = np.random.default_rng(0).multinomial(videos, np.full(videos, 1 / videos), RESAMPLES).T
    scores, resampled = summarise(matches), weighted_maps(matches, draws)
    names = dict(enumerate(classes.nouns))
    by_class = class_aps(matches, matches.truth).items()
    result = {
        **scores,
        "intervals": _intervals(resampled, videos),
        "classes": [
            {"id": noun, "name": names.get(noun, f"#{noun}"), **aps} for noun, aps in by_class
        ],
    }
    if rival is not None:
        del matches
        other = match(rival, labels)
        theirs, spread = (
            summarise(other),
            _intervals(resampled - weighted_maps(other, draws), videos),
        )
        result["difference"] = {**{m: scores[m] - theirs[m] for m in METRICS}, "intervals": spread}
    return result


def weighted_maps(matches: Matches, copies: np.ndarray) -> np.ndarray:
    """The mAPs of bootstrap resamples, as [metrics, resamples].

    `copies`, [videos, resamples], counts each video's draws. Videos are in the order of their
    names.
    """
    truth, copies = matches.truth, copies.astype(np.float32)
    label_videos = truth["video"].rank("dense").to_numpy().astype(np.int64) - 1
    of_sample = np.empty(len(truth), np.int64)
    of_sample[truth["sample"].to_numpy()] = label_videos
    videos, label_nouns = of_sample[matches.ranked["sample"].to_numpy()], truth["noun"].to_numpy()
    sums, present = np.zeros((len(METRICS), copies.shape[1])), np.zeros(copies.shape[1])
    for noun in np.unique(label_nouns).tolist():
        labels = np.bincount(label_videos[label_nouns == noun], minlength=len(copies)) @ copies
        present += labels > 0
        for place, name in enumerate(METRICS):
            rows = matches.curves[name].get(noun, np.empty(0, int))
            if (hits := matches.hits[name][rows]).any():
                sums[place] += _precision_sums(hits, videos[rows], copies) / labels.clip(1)
    return 100 * sums / present


def _precision_sums(hits: np.ndarray, videos: np.ndarray, copies: np.ndarray) -> np.ndarray:
    """Sum interpolated precision over the true positives, for each resample.

    Precision matters only at those, so the false positives between two are summed at once.
    """
    bounds = np.concatenate([[0], np.flatnonzero(hits) + 1])
    upto = videos[: bounds[-1]]
    from scipy.sparse import csr_array  # It would slow the start of every command.

    runs = csr_array((np.ones(len(upto), np.float32), upto, bounds), (len(bounds) - 1, len(copies)))
    weights = copies[videos[hits]]
    precision = weights.cumsum(axis=0) / (runs @ copies).cumsum(axis=0).clip(1)
    return (np.maximum.accumulate(precision[::-1], axis=0)[::-1] * weights).sum(axis=0, dtype=float)


def _intervals(resampled: np.ndarray, videos: int) -> dict[str, list[float]] | None:
    if videos < 2:
        return None
    return dict(zip(METRICS, np.percentile(resampled, BOUNDS, axis=1).T.tolist(), strict=True))
