"""Fusion: a pure function of stored candidates, priors and hotspots."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from sta_core.fusion.boxes import best_of_each, suppress
from sta_core.fusion.priors import affordance_ratios, hotspot_weights, with_hotspot, with_odds_times
from sta_core.fusion.proposals import CandidateArrays, normalised, posterior
from sta_core.fusion.windows import likeliest_times
from sta_core.settings.pipeline import FusionSettings
from sta_core.store.schemas import BOX, PREDICTIONS

# A narrower box is no object. The share is of the frame's short side: 4 pixels at 1080p.
MIN_SIDE_PIXELS, MIN_SIDE_SHARE = 1.0, 1 / 270
Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class Context:
    """What is known of one video's samples besides the model's answer. `size` is width, height.

    Each of `weighers` takes objects, as uid, box and noun, and gives a factor for each one's odds.
    """

    size: tuple[int, int]
    priors: pl.DataFrame | None = None
    hotspots: pl.DataFrame | None = None
    verb_lift: np.ndarray | None = None
    weighers: tuple[Callable[[pl.DataFrame], Any], ...] = ()


def fuse(candidates: pl.DataFrame, context: Context, settings: FusionSettings) -> pl.DataFrame:
    if candidates.is_empty():
        return PREDICTIONS.frame()
    proposals = CandidateArrays.of(candidates)
    nouns, verbs = posteriors(proposals, context, settings)
    found = _objects(proposals, nouns[:, 1:], verbs[:, 1:], context.size, settings)
    sample = proposals.sample[found["row"]]
    if context.hotspots is not None:
        places = proposals.uids, sample, found["box"], context.size
        weights = hotspot_weights(context.hotspots, *places, settings)
        found["score"] = with_hotspot(found["score"], weights, settings)
    for weigh in context.weighers:
        box = dict(zip(BOX, found["box"].T, strict=True))
        objects = pl.DataFrame({"uid": proposals.uids.gather(sample), **box, "noun": found["noun"]})
        found["score"] = with_odds_times(found["score"], np.asarray(weigh(objects)))
    if settings.decoding == "joint":
        found = _hypotheses(found, proposals, verbs[:, 1:], context.verb_lift, settings)
    columns: dict[str, Any] = {"uid": proposals.uids.gather(proposals.sample[found.pop("row")])}
    columns |= dict(zip(BOX, found.pop("box").T, strict=True)) | found
    return pl.DataFrame(columns).select(list(PREDICTIONS.columns)).cast(PREDICTIONS.types)


def posteriors(
    proposals: CandidateArrays, context: Context, settings: FusionSettings
) -> tuple[np.ndarray, np.ndarray]:
    """Each proposal's nouns and verbs, background first."""
    noun_ratios = verb_ratios = None
    if context.priors is not None:
        by_sample = affordance_ratios(context.priors, proposals.uids, settings)
        noun_ratios, verb_ratios = (ratios[proposals.sample] for ratios in by_sample)
    return (
        posterior(proposals.nouns, settings.noun_temperature, noun_ratios),
        posterior(proposals.verbs, settings.verb_temperature, verb_ratios),
    )


def _objects(
    proposals: CandidateArrays,
    nouns: np.ndarray,
    verbs: np.ndarray,
    size: tuple[int, int],
    settings: FusionSettings,
) -> Columns:
    """Each noun of each proposal, through a threshold and NMS, by sample and falling score.

    The paper scores one with its best verb, and keeps overlapping boxes whose verbs differ.
    """
    best_verb = verbs.argmax(axis=1)
    verb_probability = verbs[np.arange(len(verbs)), best_verb]
    row, noun = np.nonzero(nouns * verb_probability[:, None] > settings.min_score)
    box = proposals.boxes_of(row, noun)
    least = max(MIN_SIDE_PIXELS, MIN_SIDE_SHARE * min(size))
    usable = (box[:, 2] - box[:, 0] >= least) & (box[:, 3] - box[:, 1] >= least)
    row, noun, box = row[usable], noun[usable], box[usable]
    score, group = nouns[row, noun], proposals.sample[row] * nouns.shape[1] + noun
    if settings.decoding == "paper":
        score, group = score * verb_probability[row], group * verbs.shape[1] + best_verb[row]
    kept = suppress(box, score, group, settings.nms_iou)
    kept = kept[best_of_each(proposals.sample[row[kept]], score[kept], settings.max_predictions)]
    row = row[kept]
    found = {"box": box[kept], "noun": noun[kept], "score": score[kept]}
    return {"row": row, **found, "verb": best_verb[row], "ttc": proposals.ttc[row]}


def _hypotheses(
    objects: Columns,
    proposals: CandidateArrays,
    verbs: np.ndarray,
    lift: np.ndarray | None,
    settings: FusionSettings,
) -> Columns:
    """Each object's likeliest pairs of a verb and a time, scored by their probability."""
    rows = objects["row"]
    given_noun = verbs[rows]
    if lift is not None:
        given_noun *= (lift**settings.verb_given_noun)[objects["noun"]]
    top_verbs, verb_probabilities = _largest(normalised(given_noun), settings.guesses)
    used, places = np.unique(rows, return_inverse=True)
    times, time_probabilities = (
        part[places] for part in likeliest_times(proposals, used, settings)
    )
    pairs = verb_probabilities[:, :, None] * time_probabilities[:, None, :]
    best, probabilities = _largest(
        pairs.reshape(len(rows), top_verbs.shape[1] * settings.times), settings.guesses
    )
    owner = np.repeat(np.arange(len(rows)), best.shape[1])
    score = objects["score"][owner] * probabilities.ravel()
    kept = best_of_each(proposals.sample[rows[owner]], score, settings.max_predictions)
    kept = kept[probabilities.ravel()[kept] > 0]
    owner, (verb, time) = owner[kept], np.divmod(best.ravel()[kept], settings.times)
    found = {"verb": top_verbs[owner, verb], "ttc": times[owner, time], "score": score[kept]}
    return {name: objects[name][owner] for name in ("row", "box", "noun")} | found


def _largest(values: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's `count` largest, as columns and values. It overwrites `values`.

    For so few, repeated argmax is several times as fast as a partition.
    """
    rows, shape = np.arange(len(values)), (len(values), min(count, values.shape[1]))
    columns, largest = np.empty(shape, int), np.empty(shape, values.dtype)
    for place in range(shape[1]):
        columns[:, place] = column = values.argmax(axis=1)
        largest[:, place] = values[rows, column]
        values[rows, column] = -1
    return columns, largest
