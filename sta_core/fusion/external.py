"""Another method's finished predictions, as candidates."""

import logging
from collections.abc import Sequence

import numpy as np
import polars as pl

from sta_core.classes import Classes
from sta_core.errors import raise_faults
from sta_core.evaluation.reading import read_submission
from sta_core.evaluation.submission import OFFICIAL_VERSION, impossible_values, unscorable_values
from sta_core.fusion.fuse import Context
from sta_core.fusion.priors import affordance_ratios, hotspot_weights, with_odds_times
from sta_core.settings.pipeline import FusionSettings
from sta_core.store.schemas import BOX

log = logging.getLogger(__name__)


def read_external(url: str, uids: Sequence[str], classes: Classes) -> pl.DataFrame:
    """The predictions for `uids`, with scores between 0 and 1."""
    found = read_submission(url, OFFICIAL_VERSION)
    answered, external = set(found.uids), found.predictions.filter(pl.col("uid").is_in(uids))
    missing = [f"{uid}: missing uid" for uid in uids if uid not in answered]
    faults = found.unreadable + unscorable_values(external) + impossible_values(external, classes)
    raise_faults(f"Cannot take candidates from {url}", faults + missing)
    # By the whole file's range: a shard is stored once, whichever others are asked for with it.
    scores = found.predictions["score"].filter(found.predictions["score"].is_finite()).to_numpy()
    least, most = scores.min(initial=0), scores.max(initial=1)
    if (least, most) != (0, 1):
        log.info("Scaled the scores of %s into 0 to 1, in the same order", url)
        external = external.with_columns((pl.col("score") - least) / (most - least))
    return external


def fuse_external(
    external: pl.DataFrame, context: Context, settings: FusionSettings
) -> pl.DataFrame:
    """Only their scores change. A score is read as p(noun, verb)."""
    if external.is_empty():
        return external
    external = external.sort("uid", maintain_order=True)
    uids, samples = external["uid"].unique(maintain_order=True), external["uid"].rle_id().to_numpy()
    score = external["score"].to_numpy()
    if context.priors is not None:
        nouns, verbs = affordance_ratios(context.priors, uids, settings)
        noun, verb = external.select("noun", "verb").to_numpy().T
        score = with_odds_times(score, nouns[samples, noun].astype(float) * verbs[samples, verb])
    if context.hotspots is not None:
        boxes = external.select(BOX).to_numpy()
        score = score * hotspot_weights(
            context.hotspots, uids, samples, boxes, context.size, settings
        )
    for weigh in context.weighers:
        score = with_odds_times(score, np.asarray(weigh(external.select("uid", *BOX, "noun"))))
    return external.with_columns(score=score)
