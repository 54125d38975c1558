"""How the view moved between two frames, from SIFT points or, for close ones, by optical flow."""

from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

import cv2
import numpy as np

LOWE_RATIO = 0.75
RANSAC_PIXELS = 3.0
KEYPOINTS = 500
# Below OpenCV's 0.04: objects move between visits, and the faint background is what stays.
CONTRAST = 0.01
CORNERS, CORNER_QUALITY, FLOW_WINDOW, FLOW_LEVELS = 150, 0.005, (13, 13), 4
# A point counts if following it back ends this near to where it began.
RETURN_PIXELS = 1.0


class Keypoints(NamedTuple):
    points: np.ndarray
    descriptors: np.ndarray | None


class Homography(NamedTuple):
    matrix: np.ndarray
    inliers: int


NO_MATCH = Homography(np.full((3, 3), np.nan), 0)


def find_keypoints(frame: np.ndarray, hidden: Iterable[np.ndarray] = ()) -> Keypoints:
    """Outside the `hidden` boxes."""
    grey = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)
    sift = cv2.SIFT.create(KEYPOINTS, contrastThreshold=CONTRAST)
    keypoints, descriptors = sift.detectAndCompute(grey, _mask(grey, hidden))
    return Keypoints(np.array([keypoint.pt for keypoint in keypoints], np.float32), descriptors)


def find_homography(source: Keypoints, target: Keypoints) -> Homography:
    if source.descriptors is None or target.descriptors is None or len(target.points) < 2:
        return NO_MATCH
    nearest = cv2.BFMatcher().knnMatch(source.descriptors, target.descriptors, k=2)
    # One match for each target, or a homography that collapses onto a point would win.
    matches = {a.trainIdx: a.queryIdx for a, b in nearest if a.distance < LOWE_RATIO * b.distance}
    return _fitted(source.points[list(matches.values())], target.points[list(matches)])


def follow_corners(
    source: np.ndarray, target: np.ndarray, hidden: Iterable[np.ndarray] = ()
) -> Homography:
    """By Lucas-Kanade flow, from the corners of `source` outside the `hidden` boxes.

    It is several times as fast as matching, and finds few inliers after a quick turn.
    """
    first, second = (cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in (source, target))
    spacing = np.sqrt(first.size / CORNERS) / 2
    starts = cv2.goodFeaturesToTrack(
        first, CORNERS, CORNER_QUALITY, spacing, mask=_mask(first, hidden)
    )
    if starts is None:
        return NO_MATCH
    flow: Any = partial(cv2.calcOpticalFlowPyrLK, winSize=FLOW_WINDOW, maxLevel=FLOW_LEVELS)
    ends, arrived, _ = flow(first, second, starts, None)
    returns, returned, _ = flow(second, first, ends, None)
    sound = (arrived & returned > 0) & (np.linalg.norm(returns - starts, axis=2) < RETURN_PIXELS)
    return _fitted(starts[sound], ends[sound])


def warp(points: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """[..., 2]. NaN stays NaN."""
    moved = points @ matrix[:, :2].T + matrix[:, 2]
    return moved[..., :2] / moved[..., 2:]


def _mask(grey: np.ndarray, hidden: Iterable[np.ndarray]) -> np.ndarray:
    mask = np.full_like(grey, 255)
    for x1, y1, x2, y2 in (box.clip(0).round().astype(int) for box in hidden):
        mask[y1:y2, x1:x2] = 0
    return mask


def _fitted(sources: np.ndarray, targets: np.ndarray) -> Homography:
    if len(sources) < 4:
        return NO_MATCH
    matrix, inliers = cv2.findHomography(sources, targets, cv2.RANSAC, RANSAC_PIXELS)
    return NO_MATCH if matrix is None else Homography(matrix, int(inliers.sum()))
