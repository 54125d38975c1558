"""STAformer's training examples."""

import logging
from collections.abc import Sequence

import numpy as np
import polars as pl
import torch

from sta_core.store.schemas import BOX
from sta_core.training.examples import Examples, rows_by
from sta_core.video.shards import Clips

log = logging.getLogger(__name__)


class StaExamples(Examples):
    def __init__(
        self, stills: Sequence[Clips], clips: Sequence[Clips], labels: pl.DataFrame, flip: bool
    ) -> None:
        self.flip = flip
        with_area = labels.filter(pl.col("x2") > pl.col("x1"), pl.col("y2") > pl.col("y1"))
        if dropped := len(labels) - len(with_area):
            log.info("Left %d boxes without area out of training", dropped)
        objects = rows_by(with_area, "uid", [*BOX, "noun", "verb", "ttc"])
        self.most_objects = max(map(len, objects.values()), default=0)
        self.samples = [
            (still, clip, row, objects[uid])
            for still, clip in zip(stills, clips, strict=True)
            for row, uid in enumerate(still.shard.uids)
            if uid in objects
        ]

    def __len__(self) -> int:
        return len(self.samples)

    def shape(self, index: int) -> tuple[int, ...]:
        return self.samples[index][0].archive.shape

    def name(self, index: int) -> str:
        stills, _, row, _ = self.samples[index]
        return stills.shard.uids[row]

    def __getitem__(self, index: int) -> dict[str, np.ndarray]:
        stills, clips, row, objects = self.samples[index]
        still, clip = stills.read(row)[0], clips.read(row)
        padding = ((0, self.most_objects - len(objects)), (0, 0))
        objects = np.pad(objects, padding, constant_values=-1)
        boxes = objects[:, :4] * stills.scale
        if self.flip and torch.rand(()) < 0.5:
            still, clip = still[:, ::-1].copy(), clip[:, :, ::-1].copy()
            boxes[:, [0, 2]] = still.shape[1] - boxes[:, [2, 0]]
        return {
            "still": still,
            "clip": clip,
            "boxes": boxes.astype(np.float32),
            "nouns": objects[:, 4].astype(np.int64),
            "verbs": objects[:, 5].astype(np.int64),
            "ttcs": objects[:, 6].astype(np.float32),
        }
