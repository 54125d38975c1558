"""Choose the samples that the report shows, and gather what explains each."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from sta_core.classes import Classes, plain_name
from sta_core.fusion.fuse import Context, posteriors
from sta_core.fusion.priors import hotspot_weights
from sta_core.fusion.proposals import CandidateArrays
from sta_core.report.film import best_objects, in_words
from sta_core.settings.pipeline import FusionSettings
from sta_core.store.schemas import BOX, OBJECT, PREDICTIONS

MOST_CARDS, GUESSES_LISTED, BOXES_DRAWN, CLASSES_LISTED = 300, 5, 3, 3
UNLABELLED = "unlabelled"


def choose(judged: pl.DataFrame) -> pl.DataFrame:
    """`judged` has uid, noun, outcome and score. The surest come first: the best, and the worst.

    Outcomes take turns, and so do the nouns within each, so that every filter has something.
    """
    ranked = judged.sort("score", "uid", descending=[True, False]).unique(
        "uid", keep="first", maintain_order=True
    )
    turn = pl.int_range(pl.len())
    return (
        ranked.with_columns(of_noun=turn.over("outcome", "noun"))
        .sort("of_noun", maintain_order=True)
        .sort(turn.over("outcome"), maintain_order=True)
        .head(MOST_CARDS)
        .sort("score", "uid", descending=[True, False])
    )


def without_labels(predictions: str) -> pl.DataFrame:
    """What `choose` takes, from each sample's best prediction at that URL."""
    is_best = pl.col("score") == pl.col("score").max().over("uid")
    best = PREDICTIONS.read(predictions, ("uid", "noun", "score"), is_best)
    return best.with_columns(outcome=pl.lit(UNLABELLED))


@dataclass(frozen=True)
class Evidence:
    """One sample's rows of each table. Another method's submission has no `candidates`."""

    uid: str
    predictions: pl.DataFrame
    labels: pl.DataFrame
    candidates: pl.DataFrame | None
    detections: pl.DataFrame | None
    context: Context


def explain(evidence: Evidence, classes: Classes, settings: FusionSettings) -> dict[str, Any]:
    """Plain values for the page, with places in full-resolution pixels."""
    context, guesses = evidence.context, evidence.predictions.sort("score", descending=True)
    card: dict[str, Any] = {
        "uid": evidence.uid,
        "size": context.size,
        "truths": _described(evidence.labels, classes),
        "guesses": _described(guesses.head(GUESSES_LISTED), classes),
        "boxes": best_objects(guesses, BOXES_DRAWN).select(BOX).rows(),
        "hands": [],
        "points": [],
        "shifts": [],
    }
    if evidence.detections is not None:
        hands = evidence.detections.filter(pl.col("kind") != OBJECT)
        card["hands"] = hands.select("kind", pl.concat_list(BOX)).rows()
    if context.hotspots is not None:
        x, y = context.hotspots.filter(uid=evidence.uid).select("x", "y").row(0)
        card["points"] = list(zip(x, y, strict=True))
        card["blur"] = settings.hotspot_width * np.sqrt(context.size[0] * context.size[1])
    if len(guesses) and card["points"] and context.hotspots is not None:
        box, uids = guesses.select(BOX).to_numpy()[:1], pl.Series([evidence.uid])
        weights = hotspot_weights(context.hotspots, uids, np.zeros(1), box, context.size, settings)
        card["hotspot_weight"] = weights[0]
    if len(guesses) and evidence.candidates is not None:
        card["shifts"] = _shifts(
            CandidateArrays.of(evidence.candidates), guesses, context, classes, settings
        )
    return card


def _described(rows: pl.DataFrame, classes: Classes) -> list[dict[str, Any]]:
    return [
        {"text": in_words(row, classes), "box": [row[c] for c in BOX], "score": row.get("score")}
        for row in rows.to_dicts()
    ]


def _shifts(
    proposals: CandidateArrays,
    guesses: pl.DataFrame,
    context: Context,
    classes: Classes,
    settings: FusionSettings,
) -> list[tuple[str, str, float, float]]:
    """The best prediction's likeliest nouns and verbs, from the model and after fusion."""
    rows = np.arange(len(proposals.sample))
    boxes = proposals.boxes_of(rows, np.full(len(rows), guesses["noun"][0]))
    row = np.abs(boxes - guesses.select(BOX).row(0)).sum(axis=1).argmin()
    before = posteriors(proposals, replace(context, priors=None), FusionSettings())
    stages = zip(before, posteriors(proposals, context, settings), strict=True)
    shifts = []
    for kind, names, pair in zip(
        ("noun", "verb"), (classes.nouns, classes.verbs), stages, strict=True
    ):
        old, new = (values[row, 1:] for values in pair)
        likeliest = np.argsort(-np.maximum(old, new), kind="stable")[:CLASSES_LISTED]
        shifts += [(kind, plain_name(names[i]), float(old[i]), float(new[i])) for i in likeliest]
    return shifts
