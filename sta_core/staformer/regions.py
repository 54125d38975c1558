"""RoIAlign over the pyramid, for a whole batch at once.

It equals torchvision's MultiScaleRoIAlign with an adaptive grid. That one copies every level to
fp32, channel by channel. Here a bin is a weighted sum of whole pixels, read as they lie.
"""

import torch
from torch import Tensor
from torch.nn import functional

from sta_core.boxes import area
from sta_core.encoders.constants import constant
from sta_core.staformer.features import Features, Sizes, level_starts

POOLED_LEVELS = 4
# The FPN paper's Eq. 1: a box of 224 pixels belongs to stride 16.
SIDE_A_STRIDE = 224 / 16
# Points along a bin's side. Only a label that is many times the picture's size would take more.
MOST_POINTS = 256


def pool_regions(features: Features, boxes: Tensor, bins: int) -> Tensor:
    """[samples, count, 4] to [samples, count, bins x bins x channels]."""
    table = features.pixels.flatten(0, 1)
    rows, weights, starts = _taps(features, boxes.nan_to_num(0, 0, 0), bins)
    sums = functional.embedding_bag(
        rows, table, starts, mode="sum", per_sample_weights=weights.to(table.dtype)
    )
    return sums.view(*boxes.shape[:2], -1)


def _taps(features: Features, boxes: Tensor, bins: int) -> tuple[Tensor, Tensor, Tensor]:
    """The pixels that all bins read, their weights, and where each bin's start."""
    device = boxes.device
    levels = _levels(tuple(features.levels), features.sizes, device)
    suited = area(boxes).sqrt() * (1 + 1e-6) / SIDE_A_STRIDE
    own = levels[(suited[..., None] >= levels[1:, 0]).sum(-1)]
    origins = (own[..., 1] + features.first_pixels()).flatten()
    own, corners = own.flatten(0, 1), (boxes / own[..., :1]).flatten(0, 1)
    steps = (corners[:, 2:] - corners[:, :2]).clamp(min=1) / bins
    points = steps.ceil().clamp(max=MOST_POINTS).long()
    # Points are at most a pixel apart, so n of them lie among n + 1 pixels.
    counts = (points + 1).prod(1)
    most, total = torch.stack([points.max(), counts.sum()]).tolist()
    places, shares = _along_axes(corners[:, :2], steps, points, own[:, 2:], bins, most)

    box = torch.repeat_interleave(counts, output_size=total)
    firsts = counts.cumsum(0) - counts
    tap, across = torch.arange(total, device=device) - firsts[box], points[box, 0] + 1
    x, y = (box, 0, tap % across), (box, 1, tap // across)
    rows = (origins[box, None] + places[y] * own[box, 2:3])[:, :, None] + places[x][:, None]
    weights = shares[y][:, :, None] * shares[x][:, None]
    starts = firsts[:, None] * bins**2 + torch.arange(bins**2, device=device) * counts[:, None]
    order = (starts[box] + tap[:, None]).flatten()
    rows, weights = (
        torch.empty_like(p).scatter_(0, order, p) for p in map(torch.ravel, (rows, weights))
    )
    return rows, weights, starts.flatten()


def _along_axes(
    corners: Tensor, steps: Tensor, points: Tensor, limits: Tensor, bins: int, most: int
) -> tuple[Tensor, Tensor]:
    """Bilinear sampling is separable. Gives pixels and shares, as [box, x and y, tap, bin]."""
    corners, steps, points, limits = (v[..., None, None] for v in (corners, steps, points, limits))
    taps = torch.arange(most + 1, device=corners.device)[:, None]
    spots = corners + steps * (torch.arange(bins, device=corners.device) + (taps + 0.5) / points)
    share = ((taps < points) & (spots >= -1) & (spots <= limits)) / points
    spots = spots.clamp(min=0).minimum(limits - 1)
    below = spots.long()
    first, upper = below[:, :, :1], (spots - below) * share
    tap = (below - first).minimum(points - 1)
    # Rounding may put the last point a hair beyond its pixel.
    upper = torch.where(tap < below - first, share, upper)
    shares = torch.zeros_like(spots).scatter_add_(2, tap, share - upper)
    return (first + taps).minimum(limits - 1), shares.scatter_add_(2, tap + 1, upper)


@constant
def _levels(strides: tuple[int, ...], sizes: Sizes, device: torch.device) -> Tensor:
    """Each pooled level's stride, first pixel, width and height."""
    facts = zip(strides, level_starts(sizes), sizes, strict=True)
    rows = [(stride, start, width, height) for stride, start, (height, width) in facts]
    return torch.tensor(rows[:POOLED_LEVELS], device=device)
