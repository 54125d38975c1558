"""The forecaster's labels: future hand positions, warped into the sample's own frame.

They come from later frames, so only training and scoring may read them.
"""

from functools import cache, lru_cache
from itertools import pairwise
from typing import Any

import cv2
import numpy as np
import polars as pl

from sta_core.fusion.boxes import centres_of, overlap
from sta_core.hotspots.observations import corners_of, hand_boxes, track
from sta_core.settings.models import PATH_STEPS, ForecasterSettings
from sta_core.store.schemas import BOX
from sta_core.video.homography import (
    NO_MATCH,
    Keypoints,
    find_homography,
    find_keypoints,
    follow_corners,
    warp,
)
from sta_core.video.shards import Clips, Shard

MIN_INLIERS = 8
# With fewer, flow fits real clips worse than SIFT does. That is one pair in twenty.
MIN_FLOW_INLIERS = 60
MATCHING_WIDTH = 320
# A chain of homographies can go wild with many inliers, and one such label would rule its batch.
MAX_CENTRE_DISTANCE, MAX_ZOOM = 1.0, 3.0


def next_contacts(labels: pl.DataFrame) -> pl.DataFrame:
    """Each sample's label with the shortest time to contact."""
    return labels.sort("ttc", maintain_order=True).unique("uid", keep="first", maintain_order=True)


def future_frames(shard: Shard, ttc: np.ndarray, settings: ForecasterSettings) -> np.ndarray:
    """Each sample's frame and later ones up to the contact, as [samples, 1 + reach_steps]."""
    ahead = np.minimum(np.arange(settings.reach_steps + 1) * settings.step_seconds, ttc[:, None])
    clock = shard.video.clock
    return clock.frames(clock.seconds(shard.frames)[:, None] + ahead).clip(
        max=shard.video.frames - 1
    )


def label_futures(
    later: Clips,
    detections: pl.DataFrame,
    last_hands: np.ndarray,
    targets: pl.DataFrame,
    settings: ForecasterSettings,
) -> dict[str, Any]:
    """Columns of the futures table, in fractions of the frame, with NaN for what cannot be told.

    `targets` has each sample's next object. `last_hands`, [samples, 2, 4], fixes the hands' slots.
    """
    by_frame = hand_boxes(detections, later, settings)
    hands = by_frame[np.searchsorted(later.archive.frames, later.indices)]
    hands[:, 0] = last_hands
    hands = track(hands[:, ::-1].copy())[:, ::-1]
    corners = np.where(hands[..., 2:3] > 0, corners_of(hands), np.nan)
    camera, video = _CameraMotion(later, corners_of(by_frame)), later.shard.video
    for sample, frames in enumerate(later.indices.tolist()):
        back = np.eye(3)
        for step, (before, frame) in enumerate(pairwise(frames), 1):
            back = back @ camera.motion(frame, before)
            corners[sample, step] = warp(corners[sample, step].reshape(-1, 2, 2), back).reshape(
                -1, 4
            )
    sides = corners[..., 2:] - corners[..., :2]
    plausible = (sides > hands[..., 2:] / MAX_ZOOM) & (sides < hands[..., 2:] * MAX_ZOOM)
    plausible &= np.abs(centres_of(corners) - 0.5) < MAX_CENTRE_DISTANCE
    corners[~plausible.all(axis=-1)] = np.nan
    ttc, times = targets["ttc"].to_numpy(), np.arange(1, PATH_STEPS + 1) * settings.step_seconds
    reached = video.clock.seconds(later.indices) - video.clock.seconds(later.indices[:, :1])
    tolerance = 1 / video.clock.fps
    timely = np.abs(reached[:, 1 : PATH_STEPS + 1] - times) < tolerance
    usable = timely[:, None, :] & (last_hands[..., 2:3] > 0)
    paths = np.where(
        usable[..., None], centres_of(corners[:, 1 : PATH_STEPS + 1]).swapaxes(1, 2), np.nan
    )
    contact = _contact_point(corners[:, -1], targets.select(BOX).to_numpy() / video.extent)
    contact[~(np.abs(reached[:, -1] - ttc) < tolerance)] = np.nan
    return {"uid": later.shard.uids, "paths": paths.reshape(len(paths), -1), "contact": contact}


def _contact_point(hands: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """The contact point: the centre of the object's intersection with the hand of highest IoU."""
    overlaps = np.nan_to_num(overlap(hands, objects[:, None]))
    hand = hands[np.arange(len(hands)), overlaps.argmax(axis=1)]
    middle = (np.maximum(hand, objects)[:, :2] + np.minimum(hand, objects)[:, 2:]) / 2
    return np.where(overlaps.max(axis=1, keepdims=True) > 0, middle, np.nan)


class _CameraMotion:
    """Estimates camera motion as homographies in normalised coordinates, masking out the hands."""

    def __init__(self, later: Clips, hands: np.ndarray) -> None:
        self.archive, self.hands = later.archive, hands
        rows, columns = later.archive.shape
        self.size = (
            (np.array([columns, rows]) * min(MATCHING_WIDTH / columns, 1)).round().astype(int)
        )
        # Neighbouring samples share most of their frames.
        self.motion, self.pixels = cache(self._motion), lru_cache(64)(self._pixels)
        self.keypoints = lru_cache(64)(self._keypoints)

    def _motion(self, source: int, target: int) -> np.ndarray:
        if source == target:
            return np.eye(3)
        found = follow_corners(self.pixels(source), self.pixels(target), self._hand_boxes(source))
        if found.inliers < MIN_FLOW_INLIERS:
            found = find_homography(self.keypoints(source), self.keypoints(target))
        scale = np.diag([*self.size, 1.0])
        matrix = found.matrix if found.inliers >= MIN_INLIERS else NO_MATCH.matrix
        return np.linalg.inv(scale) @ matrix @ scale

    def _pixels(self, frame: int) -> np.ndarray:
        stored = self.archive.read(np.array(frame))
        return cv2.resize(stored, self.size.tolist(), interpolation=cv2.INTER_AREA)

    def _hand_boxes(self, frame: int) -> np.ndarray:
        return self.hands[np.searchsorted(self.archive.frames, frame)] * np.tile(self.size, 2)

    def _keypoints(self, frame: int) -> Keypoints:
        return find_keypoints(self.pixels(frame), self._hand_boxes(frame))
