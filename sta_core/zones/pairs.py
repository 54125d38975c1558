"""Self-supervised training pairs for the Siamese network: same zone or different."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.functional import cosine_similarity

from sta_core.encoders.pixels import middle
from sta_core.errors import StaError
from sta_core.progress import progress
from sta_core.settings.models import SMALL, SiameseSettings
from sta_core.training.devices import pick_device
from sta_core.training.examples import Examples
from sta_core.training.feeding import frames_ahead
from sta_core.video.archive import Archive
from sta_core.video.homography import find_homography, find_keypoints
from sta_core.video.shards import batches
from sta_core.zones.inference import embed_frames, frames_a_batch
from sta_core.zones.siamese import Siamese

PAIRS_A_ROUND = 256  # Few enough that an interrupt is quick.
OTHER_VIDEO_SHARE = 0.25


class Frame(NamedTuple):
    archive: Archive
    number: int

    def read(self) -> np.ndarray:
        return self.archive.read(np.array(self.number))


Pair = tuple[Frame, Frame, bool]


class FramePairs(Examples):
    """Frame pairs, labelled without annotations.

    A pair is labelled *same* when its frames are close in time or have many homography inliers. It
    is labelled *different* when it has few inliers and distant pretrained features.
    """

    def __init__(
        self, videos: Sequence[Archive], settings: SiameseSettings, seed: int, device: str = "cpu"
    ) -> None:
        self.settings, random = settings, np.random.default_rng(seed)
        keypoints_of = lru_cache(maxsize=4096)(lambda frame: find_keypoints(frame.read()))
        drawn = [
            _sample_pair(videos, settings, random, count % 3 == 0)
            for count in range(settings.pairs)
        ]

        def label(pair: Pair) -> Pair | None:
            first, second, near = pair
            if near:
                return pair
            inliers = find_homography(keypoints_of(first), keypoints_of(second)).inliers
            unsure = settings.different_inliers < inliers < settings.same_inliers
            return None if unsure else (first, second, inliers >= settings.same_inliers)

        self.pairs: list[Pair] = []
        # OpenCV releases the GIL.
        with (
            progress("label pairs", settings.pairs, "pairs") as bar,
            ThreadPoolExecutor(torch.get_num_threads()) as pool,
        ):
            for part in batches(len(drawn), PAIRS_A_ROUND):
                self.pairs += filter(None, pool.map(label, drawn[part]))
                bar.update(len(drawn[part]))
        different = _filter_negatives(
            [pair for pair in self.pairs if not pair[2]], settings, device
        )
        self.pairs = [pair for pair in self.pairs if pair[2]] + different
        if not different:
            raise StaError(
                "No two training frames show different places, so zones cannot be learned. "
                "Add videos, or raise siamese.pairs or siamese.different_inliers."
            )

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitem__(self, index: int) -> dict[str, np.ndarray]:
        first, second, same = self.pairs[index]
        frames = [_centre_crop(frame, self.settings) for frame in (first, second)]
        return {"frames": np.stack(frames), "same": np.array(int(same))}


def _sample_pair(
    videos: Sequence[Archive], settings: SiameseSettings, random: np.random.Generator, close: bool
) -> Pair:
    """Sample two frames, and say whether they are close in time. `close` forces that."""
    archive = videos[int(random.integers(len(videos)))]
    first = Frame(archive, int(random.choice(archive.frames)))
    reach = settings.near_seconds * archive.video.clock.fps
    near = archive.frames[np.abs(archive.frames - first.number) <= reach]
    # Other videos supply the negatives of one that never leaves its place.
    if not close and random.random() < OTHER_VIDEO_SHARE:
        archive = videos[int(random.integers(len(videos)))]
    second = Frame(archive, int(random.choice(near if close else archive.frames)))
    return first, second, archive is first.archive and second.number in near


def _filter_negatives(pairs: list[Pair], settings: SiameseSettings, device: str) -> list[Pair]:
    """Keep the negatives with the most distant pretrained features.

    Few inliers can also mean blur or a new viewpoint, so similar-looking pairs may be false
    negatives.
    """
    if settings.trunk == SMALL or not pairs:
        return pairs  # A small trunk knows nothing yet.
    model = Siamese(replace(settings, head="cosine")).to(pick_device(device)).eval()
    members = [frame for pair in pairs for frame in pair[:2]]

    def read(rows: slice) -> np.ndarray:
        return np.stack([_centre_crop(frame, settings) for frame in members[rows]])

    frames = frames_ahead(model, read, len(members), frames_a_batch(model))
    first, second = embed_frames(model, frames).float().unflatten(0, (-1, 2)).unbind(1)
    order = cosine_similarity(first, second).argsort(stable=True)
    return [pairs[index] for index in order[: math.ceil(settings.unlike_share * len(pairs))]]


def _centre_crop(frame: Frame, settings: SiameseSettings) -> np.ndarray:
    """Centre-crop a frame, so that videos of different shapes can share a batch."""
    return middle(frame.read(), settings.size)
