"""Merge several models' candidates for one shard, or one model's on plain and mirrored frames."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import polars as pl

from sta_core.fusion.boxes import best_of_each, overlap, suppress
from sta_core.fusion.proposals import CandidateArrays, normalised
from sta_core.store.schemas import CANDIDATES

SAME_OBJECT_IOU = 0.5
REPEAT_IOU = 0.8


def merge(members: Sequence[pl.DataFrame], count: int) -> pl.DataFrame:
    """Ensemble candidates: average each proposal's distributions over the members that found it.

    A member with no overlapping box votes for background. Each sample keeps its top `count`.
    """
    if pl.concat(member["ttc_probabilities"].list.len() for member in members).n_unique() > 1:
        # Their time bins differ, but all have a regressor.
        none = pl.col("ttc_probabilities").list.head(0)
        members = [member.with_columns(none) for member in members]
    numbered = [member.with_columns(member=index) for index, member in enumerate(members)]
    first_row = pl.col("index").min().over("uid")
    rows = pl.concat(numbered).with_row_index().sort(first_row, "index")
    if rows.is_empty():
        return CANDIDATES.frame()
    found, member = CandidateArrays.of(rows), rows["member"].to_numpy()
    bounds = np.searchsorted(found.sample, np.arange(len(found.uids) + 1))
    means = [_average_members(found, slice(*own), member, len(members)) for own in pairwise(bounds)]
    nouns, verbs, ttc, bins = map(np.concatenate, zip(*means, strict=True))
    scores = nouns[:, 1:].max(axis=1)
    # Members that agree would otherwise fill the sample's room with copies.
    distinct = suppress(found.boxes[:, 0], scores, found.sample, REPEAT_IOU)
    kept = distinct[best_of_each(found.sample[distinct], scores[distinct], count)]
    columns = {
        "noun_probabilities": nouns.clip(0, 1),
        "verb_probabilities": verbs.clip(0, 1),
        "ttc": ttc,
        "ttc_probabilities": bins.clip(0, 1),
        "box_nouns": found.box_nouns,
        "boxes": found.boxes.reshape(len(rows), -1),
    }
    chosen = {name: values[kept] for name, values in columns.items()}
    return CANDIDATES.frame({"uid": rows["uid"].gather(kept).to_list(), **chosen})


def _average_members(
    found: CandidateArrays, own: slice, owners: np.ndarray, members: int
) -> list[np.ndarray]:
    """Average one sample's nouns, verbs, times and time bins (rows `own`) over the members."""
    boxes, member = found.boxes[own, 0], owners[own]
    rows, presence = np.arange(len(boxes)), 1 - found.nouns[own, 0].astype(np.float32)
    near = overlap(boxes[:, None], boxes) > SAME_OBJECT_IOU
    votes = np.eye(len(boxes), dtype=np.float32)
    for other in range(members):
        matches = near & (member == other) & (member != other)[:, None]
        best = np.where(matches, presence, -1).argmax(axis=1)
        votes[rows, best] += matches[rows, best]
    classes = [
        votes @ part[own].astype(np.float32) / members for part in (found.nouns, found.verbs)
    ]
    for part in classes:
        part[:, 0] += 1 - votes.sum(axis=1) / members
    # A member's time counts as far as it saw an object there.
    timing = normalised(votes * presence.clip(1e-6))
    return [*classes, timing @ found.ttc[own], timing @ found.ttc_bins[own].astype(np.float32)]
