"""Top-5 mAP of 353,000 generated predictions, against a loop over each one. Parsing is left out.

The loop is rewritten from Ego4D's evaluator, which matches one prediction at a time in NumPy.
"""

from typing import Any

import numpy as np
import polars as pl

from benchmarks.measure import timed
from sta_core.classes import Classes
from sta_core.evaluation.intervals import assess
from sta_core.evaluation.metric import METRICS, top5_map
from sta_core.store.schemas import BOX

SAMPLES, GUESSES, NOUNS, VERBS = 17_650, 20, 128, 81
COLUMNS = [*BOX, "noun", "verb", "ttc"]


def generated() -> tuple[pl.DataFrame, pl.DataFrame]:
    """Each guess is its sample's first label, with some of its parts disturbed."""
    random = np.random.default_rng(0)
    owners = np.sort(np.append(np.arange(SAMPLES), random.integers(SAMPLES, size=SAMPLES // 8)))
    corners = random.uniform(0, 900, (len(owners), 2))
    sides, classes = (
        random.uniform(60, 300, corners.shape),
        random.integers((NOUNS, VERBS), size=corners.shape),
    )
    true = np.column_stack([corners, corners + sides, classes, random.uniform(0.1, 2, len(owners))])
    guessed = np.repeat(true[np.searchsorted(owners, np.arange(SAMPLES))], GUESSES, axis=0)
    guessed[:, :4] += np.tile(random.normal(0, 60, (len(guessed), 2)), 2)
    guessed[:, 6] += random.normal(0, 0.5, len(guessed))
    for column, count in ((4, NOUNS), (5, VERBS)):
        wrong = random.random(len(guessed)) < 0.6
        guessed[wrong, column] = random.integers(count, size=wrong.sum())

    def table(values: np.ndarray, samples: np.ndarray) -> pl.DataFrame:
        names = pl.DataFrame({"n": samples}).select(
            uid=pl.format("{}_{}", pl.lit("0" * 36), "n"), video=(pl.col("n") // 90).cast(pl.String)
        )
        return names.hstack(
            pl.DataFrame(values, COLUMNS).cast({"noun": pl.Int64, "verb": pl.Int64})
        )

    predictions = table(guessed, np.repeat(np.arange(SAMPLES), GUESSES)).drop("video")
    return predictions.with_columns(score=random.random(len(guessed))), table(true, owners)


def by_sample(
    predictions: pl.DataFrame, labels: pl.DataFrame
) -> list[tuple[np.ndarray, np.ndarray]]:
    parts = (table.partition_by("uid") for table in (predictions, labels))
    return [
        (guesses.select(*COLUMNS, "score").to_numpy(), truth.select(COLUMNS).to_numpy())
        for guesses, truth in zip(*parts, strict=True)
    ]


def one_by_one(samples: list[tuple[np.ndarray, np.ndarray]]) -> list[float]:
    verdicts, kept = [], []
    for guesses, truth in samples:
        guesses, free = guesses[np.argsort(-guesses[:, 7])], np.ones((len(truth), 4), bool)
        right = np.zeros((len(guesses), 4))
        for place, (guess, overlaps) in enumerate(
            zip(guesses, _overlaps(guesses, truth), strict=True)
        ):
            noun = (overlaps > 0.5) & (truth[:, 4] == guess[4])
            verb, time = truth[:, 5] == guess[5], np.abs(truth[:, 6] - guess[6]) <= 0.25
            eligible = np.vstack([noun, noun & verb, noun & time, noun & verb & time]).T & free
            best = np.where(eligible, overlaps[:, None], -1).argmax(axis=0)
            right[place] = hit = eligible[best, range(4)]
            free[best, range(4)] &= ~hit
        right[(right == 0) & ((1 - right).cumsum(axis=0) <= 4 * len(truth))] = np.nan
        verdicts.append(right)
        kept.append(guesses)
    right, guesses = np.vstack(verdicts), np.vstack(kept)
    aps, nouns = [], np.concatenate([truth[:, 4] for _, truth in samples])
    for noun, count in zip(*np.unique(nouns, return_counts=True), strict=True):
        own = guesses[:, 4] == noun
        aps.append(
            [
                _ap(hits[~np.isnan(hits)], count)
                for hits in right[own][np.argsort(-guesses[own, 7])].T
            ]
        )
    return (100 * np.mean(aps, axis=0)).tolist()


def run() -> dict[str, Any]:
    predictions, labels = generated()
    samples = by_sample(predictions, labels)
    baseline, expected = timed(lambda: one_by_one(samples))
    seconds, found = timed(lambda: top5_map(predictions, labels), rounds=3)
    return {
        "data": "generated",
        "predictions": len(predictions),
        "seconds": seconds,
        "baseline_seconds": baseline,
        "seconds_with_intervals": timed(lambda: assess(predictions, labels, Classes()))[0],
        "largest_difference": max(
            abs(found[m] - e) for m, e in zip(METRICS, expected, strict=True)
        ),
        "speedup": baseline / seconds,
    }


def _overlaps(guesses: np.ndarray, truth: np.ndarray) -> np.ndarray:
    def area(low: np.ndarray, high: np.ndarray) -> np.ndarray:
        return (high - low + 1).clip(0).prod(axis=-1)

    ours, true = guesses[:, None, :4], truth[:, :4]
    common = area(np.maximum(ours, true)[..., :2], np.minimum(ours, true)[..., 2:])
    return common / (area(ours[..., :2], ours[..., 2:]) + area(true[:, :2], true[:, 2:]) - common)


def _ap(hits: np.ndarray, count: int) -> float:
    precision = hits.cumsum() / np.arange(1, len(hits) + 1)
    return float((np.maximum.accumulate(precision[::-1])[::-1] * hits).sum() / count)
