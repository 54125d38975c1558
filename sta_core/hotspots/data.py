"""The forecaster's training examples."""

from collections.abc import Iterable

import numpy as np
import polars as pl
import torch

from sta_core.hotspots.observations import Observations, last_frame
from sta_core.settings.models import HAND_SLOTS, PATH_STEPS
from sta_core.store.tables import matrix
from sta_core.training.examples import Examples
from sta_core.video.shards import Clips


class HotspotDataset(Examples):
    """The forecaster's dataset: samples with a visible hand and a labelled path or contact."""

    def __init__(
        self, shards: Iterable[tuple[Clips, Observations, pl.DataFrame]], side: int
    ) -> None:
        self.side, self.samples = side, []
        for clips, seen, futures in shards:
            paths, contacts = matrix(futures["paths"]), matrix(futures["contact"])
            labelled = np.isfinite(np.hstack([paths, contacts])).any(axis=1)
            self.samples += [
                (clips, row, seen.hands[row], seen.objects[row], paths[row], contacts[row])
                for row in seen.with_a_hand()
                if labelled[row]
            ]

    def __len__(self) -> int:
        return len(self.samples)

    def name(self, index: int) -> str:
        clips, row, *_ = self.samples[index]
        return clips.shard.uids[row]

    def __getitem__(self, index: int) -> dict[str, np.ndarray]:
        clips, row, *parts = self.samples[index]
        hands, objects, paths, contact = (part.copy() for part in parts)
        frame, paths = last_frame(clips, row, self.side), paths.reshape(HAND_SLOTS, PATH_STEPS, 2)
        if torch.rand(()) < 0.5:
            frame = frame[:, ::-1].copy()
            for boxes in (hands, objects):
                boxes[..., 0] = np.where(boxes[..., 2] > 0, 1 - boxes[..., 0], 0)
            for points in (paths, contact):
                points[..., 0] = 1 - points[..., 0]
        return {
            "frame": frame,
            "hands": hands,
            "objects": objects,
            "paths": paths,
            "contact": contact,
        }
