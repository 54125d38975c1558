"""Ego4D's Top-5 mAP, over all samples at once.

Equal scores go to the sample that the labels list first, then to the prediction listed first.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from sta_core.errors import StaError
from sta_core.store.schemas import BOX

METRICS = ("noun", "noun_verb", "noun_ttc", "overall")
MIN_IOU = 0.5
MAX_TTC_ERROR = 0.25
FORGIVEN_AN_OBJECT = 4
SAME_VERB = pl.col("verb") == pl.col("verb_true")
CLOSE_TIME = (pl.col("ttc") - pl.col("ttc_true")).abs() <= MAX_TTC_ERROR


@dataclass(frozen=True)
class Matches:
    """Predictions matched to ground truth, from which AP is computed.

    `ranked` has the predictions by sample and descending score, and `hits` marks each metric's true
    positives. `curves` has, for each metric and noun, the rows on its precision-recall curve.
    """

    truth: pl.DataFrame
    ranked: pl.DataFrame
    hits: dict[str, np.ndarray]
    curves: dict[str, dict[int, np.ndarray]]


def top5_map(predictions: pl.DataFrame, labels: pl.DataFrame) -> dict[str, Any]:
    return summarise(match(predictions, labels))


def match(predictions: pl.DataFrame, labels: pl.DataFrame) -> Matches:
    """Match predictions to labels for each metric, ignoring the false positives Top-5 allows."""
    truth, ranked = rank(predictions, labels)
    sample, noun = ranked["sample"].to_numpy(), ranked["noun"].to_numpy()
    pooled = (
        ranked.select("prediction", "noun", "score")
        .sort("noun", "score", descending=[False, True], maintain_order=True)["prediction"]
        .to_numpy()
    )
    forgiven = ranked["objects"].to_numpy() * FORGIVEN_AN_OBJECT
    pairs, hits, curves = overlapping_pairs(ranked, truth, "sample", "noun"), {}, {}
    conditions = (pl.lit(True), SAME_VERB, CLOSE_TIME, SAME_VERB & CLOSE_TIME)
    for name, condition in zip(METRICS, conditions, strict=True):
        hits[name] = _true_positives(pairs.filter(condition), len(ranked))
        counted = pooled[
            (hits[name] | (_false_positives_so_far(sample, hits[name]) > forgiven))[pooled]
        ]
        by_noun = np.split(counted, np.flatnonzero(np.diff(noun[counted])) + 1)
        curves[name] = {int(noun[rows[0]]): rows for rows in by_noun if len(rows)}
    return Matches(truth, ranked, hits, curves)


def summarise(matches: Matches) -> dict[str, Any]:
    """The four metrics in percent, counting all ground truth.

    Under `leaderboard` are the official script's, which ignores samples that have no prediction.
    """
    answered = matches.truth.filter(
        pl.col("sample").is_in(matches.ranked["sample"].unique().implode())
    )

    def means(truth: pl.DataFrame) -> dict[str, float]:
        by_noun = class_aps(matches, truth).values()
        return {name: sum(aps[name] for aps in by_noun) / max(len(by_noun), 1) for name in METRICS}

    return {**means(matches.truth), "leaderboard": means(answered)}


def class_aps(matches: Matches, truth: pl.DataFrame) -> dict[int, dict[str, float]]:
    """For each noun of `truth`, its number of `labels` and its four APs in percent."""
    found = {}
    for noun, count in truth["noun"].value_counts().sort("noun").rows():
        found[noun] = {"labels": count}
        for name in METRICS:
            places = np.flatnonzero(matches.hits[name][matches.curves[name].get(noun, [])]) + 1
            precision = np.arange(1, len(places) + 1) / places
            found[noun][name] = 100 * float(np.maximum.accumulate(precision[::-1]).sum()) / count
    return found


def rank(predictions: pl.DataFrame, labels: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Number the labels, and sort and number the predictions by sample and descending score."""
    if labels.is_empty():
        raise StaError("There are no labels to score against")
    samples = labels.group_by("uid", maintain_order=True).len("objects").with_row_index("sample")
    truth = labels.join(samples, on="uid", maintain_order="left").with_row_index("label")
    ranked = (
        predictions.join(samples, on="uid", maintain_order="left")
        .drop("uid")
        .sort("sample", "score", descending=[False, True], maintain_order=True)
        .with_row_index("prediction")
    )
    return truth, ranked


def overlapping_pairs(ranked: pl.DataFrame, truth: pl.DataFrame, *same: str) -> pl.DataFrame:
    """Prediction-label pairs above the IoU threshold, in the order of greedy matching."""
    ours, true = [pl.col(name) for name in BOX], [pl.col(f"{name}_true") for name in BOX]
    common = [pl.max_horizontal(ours[i], true[i]) for i in (0, 1)]
    common += [pl.min_horizontal(ours[i], true[i]) for i in (2, 3)]
    iou = _area(common) / (_area(ours) + _area(true) - _area(common) + 1e-11)
    return (
        ranked.join(truth.drop("uid"), on=same, suffix="_true")
        .with_columns(iou=iou)
        .filter(pl.col("iou") > MIN_IOU)
        .sort("prediction", "iou", "label", descending=[False, True, False])
    )


def _area(box: list[pl.Expr]) -> pl.Expr:
    # The official metric counts both edges' pixels.
    return (box[2] - box[0] + 1).clip(0) * (box[3] - box[1] + 1).clip(0)


def _true_positives(pairs: pl.DataFrame, count: int) -> np.ndarray:
    """Mark true positives greedily: each label matches at most one prediction."""
    hits, claimed = np.zeros(count, bool), set()
    for prediction, label in pairs.select("prediction", "label").iter_rows():
        if label not in claimed and not hits[prediction]:
            hits[prediction] = True
            claimed.add(label)
    return hits


def _false_positives_so_far(sample: np.ndarray, hits: np.ndarray) -> np.ndarray:
    """The running count of false positives within each sample, this prediction included."""
    misses = np.cumsum(~hits)
    starts = np.diff(sample.astype(np.int64), prepend=-1) != 0
    return misses - np.maximum.accumulate(np.where(starts, misses - ~hits, 0))
