"""Run a detector over frames."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from sta_core.hands import geometry
from sta_core.hands.centres import CentreDetector
from sta_core.hands.owl import Owl
from sta_core.hands.protocol import Detector
from sta_core.settings.models import TRAINED, DetectorSettings
from sta_core.store.schemas import BOX, DETECTIONS, LEFT, OBJECT, RIGHT
from sta_core.store.weights import Weights
from sta_core.training.checkpoints import load_once, load_trained
from sta_core.training.feeding import Pixels, batch_size, batched_inference, frames_ahead
from sta_core.video.archive import Archive

MIN_STORED_SCORE, SURE = 0.1, 0.5


def load_detector(weights: Weights[DetectorSettings], device: str) -> Detector:
    if weights.settings.model == TRAINED:
        return load_trained(
            weights, device, partial(CentreDetector, weights.settings, weights.backbone)
        )
    return load_once(weights, device, partial(Owl, weights.location))


def find_hands(detector: Detector, archive: Archive) -> pl.DataFrame:
    size, count = batch_size(detector, *archive.shape), len(archive.frames)
    chunks = frames_ahead(detector, lambda rows: archive.read(archive.frames[rows]), count, size)
    return detect_all(detector, chunks, archive.frames, archive.video.extent)


def detect_all(
    detector: Detector, chunks: Iterable[Pixels], frames: np.ndarray, extent: np.ndarray
) -> pl.DataFrame:
    """The detections table. `chunks` hold the pixels of `frames`, and boxes scale by `extent`."""
    found = [_describe(*parts) for parts in _by_frame(detector, chunks)]
    columns: dict[str, Any] = {name: np.concatenate([f[name] for f in found]) for name in found[0]}
    columns["frame"] = np.repeat(frames, [len(frame["score"]) for frame in found])
    columns |= dict(zip(BOX, (columns.pop("box") * extent).T, strict=True))
    return DETECTIONS.frame(columns).with_columns(
        pl.col("holds").replace(geometry.NOTHING, None),
        pl.when(pl.col("kind") != OBJECT).then("contact"),
    )


def _by_frame(detector: Detector, chunks: Iterable[Pixels]) -> Iterator[list[Any]]:
    for found in batched_inference(detector, detector.detect, ([chunk] for chunk in chunks)):
        parts: list[Any] = [part if part is None else part.cpu().numpy() for part in found]
        for row, kept in enumerate(parts[1] >= MIN_STORED_SCORE):
            yield [part if part is None else part[row, kept] for part in parts]


def _describe(
    boxes: np.ndarray,
    scores: np.ndarray,
    is_hand: np.ndarray,
    right: np.ndarray | None,
    contact: np.ndarray | None,
    target: np.ndarray | None,
) -> dict[str, np.ndarray]:
    """One frame's columns. Where the detector cannot tell, the boxes do."""
    boxes, things = boxes.clip(0, 1), np.flatnonzero(~is_hand & (scores >= SURE))
    if right is None:
        right = geometry.are_right(boxes, is_hand & (scores >= SURE))
    if contact is None or target is None:
        held = geometry.touched(boxes, boxes[things])
        contact = held != geometry.NOTHING
    else:
        held = geometry.pointed_at(target, boxes[things])
    holds = np.where(is_hand & contact, np.append(things, geometry.NOTHING)[held], geometry.NOTHING)
    kind = np.where(is_hand, np.where(right, RIGHT, LEFT), OBJECT)
    return {"box": boxes, "kind": kind, "score": scores, "contact": contact, "holds": holds}
