"""Arrange detections as the forecaster's input."""

from typing import NamedTuple

import cv2
import numpy as np
import polars as pl

from sta_core.fusion.boxes import centres_of
from sta_core.settings.models import HAND_SLOTS, ForecasterSettings
from sta_core.store.schemas import BOX, OBJECT
from sta_core.video.shards import Clips


class Observations(NamedTuple):
    """One shard's samples, laid out as `Forecaster` describes."""

    hands: np.ndarray
    objects: np.ndarray

    def with_a_hand(self) -> np.ndarray:
        return np.flatnonzero((self.hands[..., 2] > 0).any(axis=(1, 2)))


def observe(detections: pl.DataFrame, clips: Clips, settings: ForecasterSettings) -> Observations:
    """Build the forecaster's hand tracks and last-frame objects from a shard's detections."""
    things = detections.filter(pl.col("kind") == OBJECT)
    objects = _top_boxes(things, clips, settings.objects, settings.min_score)
    rows = np.searchsorted(clips.archive.frames, clips.indices)
    return Observations(track(hand_boxes(detections, clips, settings)[rows]), objects[rows[:, -1]])


def hand_boxes(detections: pl.DataFrame, clips: Clips, settings: ForecasterSettings) -> np.ndarray:
    hands = detections.filter(pl.col("kind") != OBJECT)
    return _top_boxes(hands, clips, HAND_SLOTS, settings.min_score)


def _top_boxes(detections: pl.DataFrame, clips: Clips, count: int, min_score: float) -> np.ndarray:
    """Each stored frame's top-scoring boxes, [frames, count, 4], padded with zeros."""
    best = (
        detections.filter(pl.col("score") >= min_score, pl.col("x2") > pl.col("x1"))
        .sort("score", descending=True, maintain_order=True)
        .with_columns(slot=pl.int_range(pl.len()).over("frame"))
        .filter(pl.col("slot") < count)
    )
    corners = best.select(BOX).to_numpy() / clips.shard.video.extent
    boxes = np.zeros((len(clips.archive.frames), count, 4), np.float32)
    rows = np.searchsorted(clips.archive.frames, best["frame"].to_numpy())
    boxes[rows, best["slot"].to_numpy()] = _centre_and_size(corners)
    return boxes


def track(hands: np.ndarray) -> np.ndarray:
    """Associate hands across frames by distance, backwards from the last, into stable slots."""
    anchors = hands[:, -1].copy()
    for time in reversed(range(hands.shape[1] - 1)):
        kept, swapped = hands[:, time], hands[:, time, ::-1]
        swap = _assignment_cost(swapped, anchors) < _assignment_cost(kept, anchors)
        hands[:, time] = np.where(swap[:, None, None], swapped, kept)
        anchors = np.where(hands[:, time, :, 2:3] > 0, hands[:, time], anchors)
    return hands


def _assignment_cost(boxes: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """The cost of an assignment: total displacement, with half a frame for each new track."""
    distances = np.linalg.norm(boxes[..., :2] - anchors[..., :2], axis=-1)
    return (np.where(anchors[..., 2] > 0, distances, 0.5) * (boxes[..., 2] > 0)).sum(axis=1)


def _centre_and_size(corners: np.ndarray) -> np.ndarray:
    return np.hstack([centres_of(corners), corners[:, 2:] - corners[:, :2]])


def corners_of(boxes: np.ndarray) -> np.ndarray:
    centres, halves = boxes[..., :2], boxes[..., 2:] / 2
    return np.concatenate([centres - halves, centres + halves], axis=-1)


def last_frame(clips: Clips, row: int, side: int) -> np.ndarray:
    pixels = clips.archive.read(clips.indices[row, -1:])[0]
    return cv2.resize(pixels, (side, side), interpolation=cv2.INTER_AREA)
