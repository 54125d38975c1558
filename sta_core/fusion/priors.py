"""Priors that reweight a model's probabilities: affordances, hotspots and p(verb | noun)."""

import numpy as np
import polars as pl

from sta_core.classes import Classes, Pairs
from sta_core.fusion.boxes import centres_of
from sta_core.settings.pipeline import FusionSettings
from sta_core.store.tables import matrix

LARGEST_EXPONENT = 40.0  # Keeps a product of priors inside float32, whatever the strengths.
PSEUDO_COUNTS = 10  # Of the usual verbs, added to each noun's own.


def prior_ratios(evidence: np.ndarray, strength: float, background: str = "mean") -> np.ndarray:
    """The ratio of each class's prior, proportional to exp(strength * evidence), to background's.

    Background takes the classes' mean prior, or that of an absent class. Under uncapped evidence
    the latter lifts every afforded object towards 1, and erases which one the model had picked.
    """
    exponent = strength * evidence.astype(np.float64)
    if background == "mean":
        exponent -= exponent.max(axis=1, keepdims=True)
        exponent -= np.log(np.exp(exponent).mean(axis=1, keepdims=True))
    return np.exp(exponent.clip(-LARGEST_EXPONENT, LARGEST_EXPONENT)).astype(np.float32)


def affordance_ratios(
    priors: pl.DataFrame, uids: pl.Series, settings: FusionSettings
) -> tuple[np.ndarray, np.ndarray]:
    """The noun and the verb prior ratios, each with a row for each of `uids`."""
    own = uids.to_frame("uid").join(priors, on="uid", how="left", maintain_order="left")
    nouns, verbs = (
        prior_ratios(matrix(own[f"{kind}_evidence"]), strength, settings.affordance_background)
        for kind, strength in (
            ("noun", settings.affordance_nouns),
            ("verb", settings.affordance_verbs),
        )
    )
    return nouns, verbs


def hotspot_values(points: np.ndarray, places: np.ndarray, width: float) -> np.ndarray:
    """A Gaussian kernel density of the contact `points` at `places`, scaled to peak at 1.

    A peak of 1 keeps scores comparable between samples, which mAP ranks together.
    """
    x, y = np.vstack([points, places]).T[..., None] / (np.sqrt(2) * width)
    density = np.exp(-np.square(x - x[: len(points), 0]) - np.square(y - y[: len(points), 0])).sum(
        1
    )
    return np.minimum(density[len(points) :] / density[: len(points)].max(), 1)


def hotspot_weights(
    hotspots: pl.DataFrame,
    uids: pl.Series,
    samples: np.ndarray,
    boxes: np.ndarray,
    size: tuple[int, int],
    settings: FusionSettings,
) -> np.ndarray:
    """The hotspot at each box's centre, to the power `hotspot_strength`.

    `samples`, which is sorted, gives each box's index in `uids`.
    """
    own = uids.to_frame("uid").join(
        hotspots.select("uid", "x", "y"), on="uid", how="left", maintain_order="left"
    )
    centres, weights = (
        centres_of(boxes),
        np.full(len(boxes), settings.hotspot_unseen),
    )
    width = settings.hotspot_width * np.sqrt(size[0] * size[1])
    bounds = np.searchsorted(samples, np.arange(len(uids) + 1))
    for start, end, (x, y) in zip(bounds, bounds[1:], own.select("x", "y").rows(), strict=False):
        if x:
            values = hotspot_values(np.column_stack([x, y]), centres[start:end], width)
            weights[start:end] = values**settings.hotspot_strength
    return weights


def with_hotspot(scores: np.ndarray, weights: np.ndarray, settings: FusionSettings) -> np.ndarray:
    """Apply hotspot weights w to scores p.

    The paper's decoding gives p * w. Joint decoding needs probabilities, so it multiplies the odds:
    p * w / (p * w + 1 - p), with w at least `hotspot_floor`. A wrong forecast then cannot suppress
    a confident detection.
    """
    if settings.decoding == "paper":
        return scores * weights
    return with_odds_times(scores, weights.clip(settings.hotspot_floor))


def with_odds_times(probabilities: np.ndarray, ratios: np.ndarray) -> np.ndarray:
    return probabilities * ratios / (probabilities * ratios + (1 - probabilities).clip(0))


def count_pairs(labels: pl.DataFrame) -> Pairs:
    """Count the labels of each noun and verb, from which `verb_lift` is estimated."""
    return tuple(labels.group_by("noun", "verb").len().sort("noun", "verb").rows())


def verb_lift(pairs: Pairs, classes: Classes) -> np.ndarray:
    """p(verb | noun) / p(verb), as [nouns, verbs]."""
    counts, (nouns, verbs, numbers) = (
        np.zeros((len(classes.nouns), len(classes.verbs))),
        np.transpose(pairs),
    )
    counts[nouns, verbs] = numbers
    usual = (counts.sum(axis=0) + 1) / (counts.sum() + counts.shape[1])
    given = (counts + PSEUDO_COUNTS * usual) / (counts.sum(axis=1, keepdims=True) + PSEUDO_COUNTS)
    return (given / usual).astype(np.float32)
