"""Render every frame's features once, and keep them as a label map with a few vectors."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sta_core.scenes.cameras import Cameras
from sta_core.scenes.features import FeatureField
from sta_core.scenes.rays import Rig
from sta_core.scenes.tables import pack

# On a CPU, what fits its cache. On a GPU, enough to hide the launches.
RAYS_AT_ONCE = {"cpu": 2048, "cuda": 65_536}
PIXELS_AT_ONCE, ROUNDS = 2**18, 4
# A smaller share of a frame is a blend along an edge, not a thing.
LEAST_REGION = 0.001


@torch.inference_mode()
def render(features: FeatureField, rig: Rig, frames: range) -> tuple[Tensor, Tensor]:
    """Coefficients, [frames, pixels, width], and depths, [frames, pixels]."""
    device = features.basis.device
    numbers = torch.arange(frames.start * rig.area, frames.stop * rig.area, device=device)
    parts = [features(rig(some)) for some in numbers.split(RAYS_AT_ONCE[device.type])]
    vectors, depths = (torch.cat(p).unflatten(0, (-1, rig.area)) for p in zip(*parts, strict=True))
    return vectors, depths


def index_rows(
    features: FeatureField, cameras: Cameras, frames: np.ndarray, regions: int
) -> Iterator[dict[str, Any]]:
    """REGIONS rows, a batch at a time."""
    rig = Rig(cameras).to(features.basis.device)
    at_once = max(PIXELS_AT_ONCE // rig.area, 1)
    for start in range(0, len(frames), at_once):
        some = range(start, min(start + at_once, len(frames)))
        vectors, depths = render(features, rig, some)
        groups, centres = (part.cpu().numpy() for part in cluster(vectors, regions))
        used, labels = zip(*(np.unique(own, return_inverse=True) for own in groups), strict=True)
        yield {
            "frame": frames[some],
            "labels": [pack((own + 1).astype(np.uint8).reshape(rig.shape)) for own in labels],
            "vectors": [
                c[u].astype(np.float16).ravel() for c, u in zip(centres, used, strict=True)
            ],
            # Half precision has too little range for a world of any scale.
            "depths": (depths / features.field.bounds.far).cpu().numpy(),
        }


def cluster(vectors: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Spherical k-means within each frame: every pixel's group, and the groups' unit vectors.

    Each seed is the pixel least like the seeds so far, so that a small thing gets its own.
    """
    frames = torch.arange(len(vectors), device=vectors.device)
    seeds, likeness = [vectors[:, 0]], torch.full_like(vectors[..., 0], -1)
    for _ in range(count - 1):
        likeness = torch.maximum(likeness, (vectors @ seeds[-1][..., None])[..., 0])
        seeds.append(vectors[frames, likeness.argmin(1)])
    centres = torch.stack(seeds, 1)
    sizes = torch.ones_like(centres[..., 0])
    for round_ in range(ROUNDS):
        least = LEAST_REGION * vectors.shape[1] if round_ == ROUNDS - 1 else 1
        likeness = (vectors @ centres.mT).masked_fill_(sizes[:, None] < least, -2)
        groups = likeness.argmax(-1)
        sizes = torch.zeros_like(sizes).scatter_add_(1, groups, torch.ones_like(vectors[..., 0]))
        sums = torch.zeros_like(centres).scatter_add_(
            1, groups[..., None].expand_as(vectors), vectors
        )
        centres = functional.normalize(sums, dim=-1)
    return groups, centres
