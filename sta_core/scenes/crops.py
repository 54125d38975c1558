"""Square crops that follow each masklet through a clip, and their embeddings."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

import cv2
import numpy as np
import polars as pl
import torch
from scipy.ndimage import find_objects

from sta_core.encoders.protocols import DualEncoder
from sta_core.scenes.numbering import nearest_of
from sta_core.scenes.tables import unpack
from sta_core.settings.models import EGOVLP, EncoderSettings
from sta_core.training.feeding import batched_inference
from sta_core.video.archive import Archive

FRAMES_AT_ONCE = 64
Boxes = dict[int, np.ndarray]


def embed_masklets(
    encoder: DualEncoder,
    archive: Archive,
    masklets: pl.DataFrame,
    settings: EncoderSettings,
) -> tuple[dict[str, Any], int]:
    """The REGIONS rows of one stretch's masklets, and their vectors' width."""
    clips = _clips(archive, masklets, settings)
    at_once = max(FRAMES_AT_ONCE // (settings.frames if settings.model == EGOVLP else 1), 1)
    batches = ([np.stack([first, *islice(clips, at_once - 1)])] for first in clips)
    found = [vectors.half() for vectors in batched_inference(encoder, encoder.embed_clips, batches)]
    vectors = torch.cat(found).cpu().numpy() if found else np.empty((0, 0), np.float16)
    by_frame = np.split(vectors, masklets["masklets"].list.len().cum_sum().to_list()[:-1])
    return {
        "frame": masklets["frame"].to_numpy(),
        "labels": masklets["labels"].to_list(),
        "vectors": [own.ravel() for own in by_frame],
        "depths": [[]] * len(masklets),
    }, vectors.shape[1]


def boxes_in(labels: np.ndarray, ids: list[int]) -> Boxes:
    return {
        masklet: np.array([columns.start, rows.start, columns.stop, rows.stop])
        for masklet, (rows, columns) in zip(ids, find_objects(labels), strict=True)
    }


def squares(boxes: list[Boxes], masklet: int, own: int) -> tuple[np.ndarray, int]:
    """A centre for each frame of a clip, and the one side that holds the masklet's largest box.

    Where it is hidden, the crop stays where it is in frame `own`.
    """
    track = np.array([frame.get(masklet, boxes[own][masklet]) for frame in boxes])
    side = int((track[:, 2:] - track[:, :2]).max())
    return (track[:, :2] + track[:, 2:]) / 2, side


def cut(frame: np.ndarray, centre: np.ndarray, side: int, size: int) -> np.ndarray:
    """Black beyond the frame's edges."""
    left, top = np.round(centre - side / 2).astype(int).tolist()
    inside = frame[max(top, 0) : top + side, max(left, 0) : left + side]
    square, x, y = np.zeros((side, side, 3), np.uint8), max(-left, 0), max(-top, 0)
    square[y : y + inside.shape[0], x : x + inside.shape[1]] = inside
    method = cv2.INTER_AREA if side > size else cv2.INTER_CUBIC
    return cv2.resize(square, (size, size), interpolation=method)


def _clips(
    archive: Archive, masklets: pl.DataFrame, settings: EncoderSettings
) -> Iterator[np.ndarray]:
    frames = masklets["frame"].to_numpy()
    times = archive.video.clock.seconds(frames)
    boxes = [boxes_in(unpack(png), ids) for png, ids in masklets["labels", "masklets"].rows()]
    read = lru_cache(2 * settings.frames)(lambda place: archive.read(frames[place]))
    own = settings.frames // 2
    offsets = (np.arange(settings.frames) - own) * settings.seconds / max(settings.frames - 1, 1)
    # An image encoder sees the frame itself. The clip only steadies the crop's size.
    shown = range(settings.frames) if settings.model == EGOVLP else [own]
    for place, time in enumerate(times):
        clip = nearest_of(times, time + offsets).tolist()
        for masklet in boxes[place]:
            centres, side = squares([boxes[i] for i in clip], masklet, own)
            yield np.stack([cut(read(clip[i]), centres[i], side, settings.size) for i in shown])
