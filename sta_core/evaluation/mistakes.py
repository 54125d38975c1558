"""Error analysis: whether each ground-truth object was missed on its box, noun, verb or time."""

import polars as pl

from sta_core.evaluation.metric import (
    CLOSE_TIME,
    FORGIVEN_AN_OBJECT,
    SAME_VERB,
    overlapping_pairs,
    rank,
)

# Each but the last names the first thing that no guess had right.
OUTCOMES = ("box", "noun", "verb", "time", "right")


def outcomes(predictions: pl.DataFrame, labels: pl.DataFrame) -> pl.DataFrame:
    """Each label's uid, noun and `outcome`, judged on the sample's top five predictions per object.

    `score` is that of the guess that was right, or else of the sample's best guess.
    """
    truth, ranked = rank(predictions, labels)
    place = pl.int_range(pl.len()).over("sample")
    guesses = ranked.filter(place < pl.col("objects") * (FORGIVEN_AN_OBJECT + 1))
    noun = pl.col("noun") == pl.col("noun_true")
    reached = pl.sum_horizontal(pl.lit(1), noun, noun & SAME_VERB, noun & SAME_VERB & CLOSE_TIME)
    right_score = pl.col("score").filter(pl.col("reached") == len(OUTCOMES) - 1).max()
    best = (
        overlapping_pairs(guesses, truth, "sample")
        .with_columns(reached=reached)
        .group_by("label")
        .agg(pl.col("reached").max(), right_score=right_score)
    )
    tops = guesses.group_by("sample").agg(pl.col("score").max())
    joined = truth.join(best, on="label", how="left").join(tops, on="sample", how="left")
    return joined.sort("label").select(
        "uid",
        "noun",
        outcome=pl.col("reached").fill_null(0).replace_strict(dict(enumerate(OUTCOMES))),
        score=pl.coalesce("right_score", "score", 0.0),
    )
