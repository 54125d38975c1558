"""Merge several models' candidates for one shard, or one model's on plain and mirrored frames."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from sta_core.fusion.boxes import overlap, suppress
from sta_core.fusion.proposals import Proposals, normalised
from sta_core.store.schemas import CANDIDATES

SAME_OBJECT_IOU = 0.5
REPEAT_IOU = 0.8


def merge(members: Sequence[pl.DataFrame], count: int) -> pl.DataFrame:
    """Each proposal's distributions become the mean of all members' for that object.

    A member with no box there votes for background. Each sample keeps its `count` best.
    """
    if pl.concat(member["ttc_probabilities"].list.len() for member in members).n_unique() > 1:
        # Their time bins differ, but all have a regressor.
        none = pl.col("ttc_probabilities").list.head(0)
        members = [member.with_columns(none) for member in members]
    numbered = [member.with_columns(member=index) for index, member in enumerate(members)]
    samples = pl.concat(numbered).partition_by("uid")
    return pl.concat([CANDIDATES.frame(), *(_merge_one(s, len(members), count) for s in samples)])


def _merge_one(sample: pl.DataFrame, members: int, count: int) -> pl.DataFrame:
    found, member = Proposals.of(sample), sample["member"].to_numpy()
    boxes, rows = found.boxes[:, 0], np.arange(len(sample))
    presence = 1 - found.nouns[:, 0].astype(np.float32)
    near = overlap(boxes[:, None], boxes) > SAME_OBJECT_IOU
    votes = np.eye(len(sample), dtype=np.float32)
    for other in np.unique(member):
        offers = near & (member == other) & (member != other)[:, None]
        best = np.where(offers, presence, -1).argmax(axis=1)
        votes[rows, best] += offers[rows, best]
    nouns, verbs = (
        votes @ part.astype(np.float32) / members for part in (found.nouns, found.verbs)
    )
    for part in (nouns, verbs):
        part[:, 0] += 1 - votes.sum(axis=1) / members
    # A member's time counts as far as it saw an object there.
    timing = normalised(votes * presence.clip(1e-6))
    scores = nouns[:, 1:].max(axis=1)
    # Members that agree would otherwise fill the sample's room with copies.
    distinct = suppress(boxes, scores, np.zeros_like(rows), REPEAT_IOU)
    kept = distinct[np.argsort(-scores[distinct], kind="stable")[:count]]
    columns = {
        "noun_probabilities": nouns.clip(0, 1),
        "verb_probabilities": verbs.clip(0, 1),
        "ttc": timing @ found.ttc,
        "ttc_probabilities": (timing @ found.ttc_bins.astype(np.float32)).clip(0, 1),
        "box_nouns": found.box_nouns,
        "boxes": found.boxes.reshape(len(sample), -1),
    }
    chosen = {name: values[kept] for name, values in columns.items()}
    return CANDIDATES.frame({"uid": sample["uid"].gather(kept).to_list(), **chosen})
