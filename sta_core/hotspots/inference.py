"""Draw contact points and hand paths for a shard's samples."""

import zlib
from typing import Any

import numpy as np

from sta_core.hotspots.forecaster import Forecaster
from sta_core.hotspots.observations import Observations, last_frame
from sta_core.settings.models import HAND_SLOTS
from sta_core.training.feeding import MOST_ROWS, batched_inference, even_parts, read_ahead
from sta_core.video.shards import Clips


def find_hotspots(
    model: Forecaster, seen: Observations, clips: Clips, count: int, seed: int
) -> dict[str, Any]:
    """Sample the hotspots table's columns, in full-resolution pixels.

    A sample with no visible hand gets no points.
    """
    uids, size = clips.shard.uids, clips.shard.video.extent[:2].astype(np.float32)
    points, paths = (
        [np.empty((0, 2), np.float32)] * len(uids),
        [np.empty(0, np.float32)] * len(uids),
    )
    with_a_hand, shape = seen.with_a_hand(), (count, HAND_SLOTS + 1, model.settings.latent)

    def read(part: slice) -> list[np.ndarray]:
        rows = with_a_hand[part]
        frames = np.stack([last_frame(clips, row, model.settings.size) for row in rows])
        noise = np.stack([_noise(uids[row], seed, shape) for row in rows])
        return [frames, seen.hands[rows], seen.objects[rows], noise]

    batches = read_ahead(model, ((read, part) for part in even_parts(len(with_a_hand), MOST_ROWS)))
    drawn = (
        sample
        for found in batched_inference(model, model.draw, batches)
        for sample in zip(*(part.cpu().numpy() for part in found), strict=True)
    )
    for row, (contact, path) in zip(with_a_hand, drawn, strict=True):
        points[row], paths[row] = contact * size, (path * size).ravel()
    x, y = ([contacts[:, axis] for contacts in points] for axis in (0, 1))
    return {"uid": uids, "x": x, "y": y, "paths": paths}


def _noise(uid: str, seed: int, shape: tuple[int, ...]) -> np.ndarray:
    """Latent noise seeded by the uid, so that a sample's points do not depend on its batch."""
    random = np.random.default_rng([seed, zlib.crc32(uid.encode())])
    return random.standard_normal(shape, np.float32)
