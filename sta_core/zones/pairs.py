"""Label pairs of frames as one zone or two, from the footage alone."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from torch.nn.functional import cosine_similarity

from sta_core.encoders.pixels import middle
from sta_core.errors import StaError
from sta_core.progress import progress
from sta_core.settings.models import SMALL, SiameseSettings
from sta_core.training.devices import pick_device
from sta_core.training.examples import Examples
from sta_core.video.archive import Archive
from sta_core.video.homography import find_homography, find_keypoints
from sta_core.video.shards import batches
from sta_core.zones.inference import CPU_FRAMES, embed_frames
from sta_core.zones.siamese import Siamese

OTHER_VIDEO_SHARE = 0.25


class Frame(NamedTuple):
    archive: Archive
    number: int

    def read(self) -> np.ndarray:
        return self.archive.read(np.array(self.number))


Pair = tuple[Frame, Frame, bool]


class FramePairs(Examples):
    """Frames close in time show one zone. So do those that a homography joins.

    Two zones need few inliers, and pretrained features that lie far apart.
    """

    def __init__(
        self, videos: Sequence[Archive], settings: SiameseSettings, seed: int, device: str = "cpu"
    ) -> None:
        self.settings, random = settings, np.random.default_rng(seed)
        keypoints_of = lru_cache(maxsize=4096)(lambda frame: find_keypoints(frame.read()))
        self.pairs: list[Pair] = []
        with progress("label pairs", settings.pairs, "pairs") as bar:
            for count in range(settings.pairs):
                archive = videos[int(random.integers(len(videos)))]
                first = Frame(archive, int(random.choice(archive.frames)))
                near = (
                    np.abs(archive.frames - first.number)
                    <= settings.near_seconds * archive.video.clock.fps
                )
                if count % 3 == 0:
                    choices = archive.frames[near]
                else:
                    # Other videos supply the negatives of one that never leaves its place.
                    if random.random() < OTHER_VIDEO_SHARE:
                        archive = videos[int(random.integers(len(videos)))]
                    choices = archive.frames
                second = Frame(archive, int(random.choice(choices)))
                if archive is first.archive and second.number in archive.frames[near]:
                    self.pairs.append((first, second, True))
                else:
                    inliers = find_homography(keypoints_of(first), keypoints_of(second)).inliers
                    if not settings.different_inliers < inliers < settings.same_inliers:
                        self.pairs.append((first, second, inliers >= settings.same_inliers))
                bar.update()
        different = _unlike([pair for pair in self.pairs if not pair[2]], settings, device)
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
        frames = [_square(frame, self.settings) for frame in (first, second)]
        return {"frames": np.stack(frames), "same": np.array(int(same))}


def _unlike(pairs: list[Pair], settings: SiameseSettings, device: str) -> list[Pair]:
    """Few inliers can also mean blur or a new angle, so the pairs that look most alike go."""
    if settings.trunk == SMALL or not pairs:
        return pairs  # A small trunk knows nothing yet.
    model = Siamese(replace(settings, head="cosine")).to(pick_device(device)).eval()
    chunks = (pairs[batch] for batch in batches(len(pairs), CPU_FRAMES // 2))
    frames = (
        np.stack([_square(f, settings) for pair in chunk for f in pair[:2]]) for chunk in chunks
    )
    first, second = embed_frames(model, frames).float().unflatten(0, (-1, 2)).unbind(1)
    order = cosine_similarity(first, second).argsort(stable=True)
    return [pairs[index] for index in order[: math.ceil(settings.unlike_share * len(pairs))]]


def _square(frame: Frame, settings: SiameseSettings) -> np.ndarray:
    """Videos of other shapes must share a batch."""
    return middle(frame.read(), settings.size)
