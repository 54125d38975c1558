"""The detector's training examples."""

from collections.abc import Sequence

import numpy as np
import polars as pl
import torch

from sta_core.fusion.boxes import centres_of
from sta_core.hands.geometry import NOTHING, touched
from sta_core.store.schemas import BOX, OBJECT, RIGHT
from sta_core.training.examples import Examples, rows_by
from sta_core.video.shards import Clips


class BoxedFrames(Examples):
    """`labels` are hand labels with the `uid` that `views` know their frame by.

    SCOD labels no contact. It boxes only the objects and tools in use, so a hand is taken to hold
    the one that it overlaps most.
    """

    def __init__(self, views: Sequence[Clips], labels: pl.DataFrame) -> None:
        flags = labels.with_columns(hand=pl.col("kind") != OBJECT, right=pl.col("kind") == RIGHT)
        boxes = rows_by(flags, "uid", [*BOX, "hand", "right"])
        self.most_boxes = max(map(len, boxes.values()))
        self.frames = [
            (view, row, boxes[uid]) for view in views for row, uid in enumerate(view.shard.uids)
        ]

    def __len__(self) -> int:
        return len(self.frames)

    def shape(self, index: int) -> tuple[int, ...]:
        return self.frames[index][0].archive.shape

    def name(self, index: int) -> str:
        view, row, _ = self.frames[index]
        return view.shard.uids[row]

    def __getitem__(self, index: int) -> dict[str, np.ndarray]:
        view, row, labels = self.frames[index]
        frame, boxes = view.read(row)[0], labels[:, :4] / view.shard.video.extent
        is_hand, right = labels[:, 4] > 0, labels[:, 5]
        if torch.rand(()) < 0.5:
            frame, right = frame[:, ::-1].copy(), 1 - right
            boxes[:, [0, 2]] = 1 - boxes[:, [2, 0]]
        held = touched(boxes, boxes[~is_hand])
        contact, target = is_hand & (held != NOTHING), centres_of(boxes)
        target[contact] = target[~is_hand][held[contact]]
        spare = self.most_boxes - len(boxes)
        floats = {"boxes": boxes, "right": right, "contact": contact, "target": target}
        padded = {
            name: np.concatenate([part, np.zeros((spare, *part.shape[1:]))]).astype(np.float32)
            for name, part in floats.items()
        }
        kinds = np.pad(is_hand.astype(np.int64), (0, spare), constant_values=-1)
        return {"frame": frame, "kinds": kinds, **padded}
