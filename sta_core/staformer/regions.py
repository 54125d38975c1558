"""RoIAlign over the pyramid, for a whole batch at once.

It equals torchvision's MultiScaleRoIAlign with an adaptive grid. That one copies every level to
fp32, channel by channel. Here a bin is a weighted sum of whole pixels, read as they lie.
"""

import warnings
from typing import NamedTuple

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


class Taps(NamedTuple):
    """A sparse matrix from pixels to bins. Each bin's `pixels` rise, and lie between `bounds`."""

    bounds: Tensor
    pixels: Tensor
    weights: Tensor

    def add_up(self, table: Tensor) -> Tensor:
        weights = self.weights.to(table.dtype)
        return functional.embedding_bag(
            self.pixels, table, self.bounds[:-1], mode="sum", per_sample_weights=weights
        )

    def multiply(self, table: Tensor, check: bool = False) -> Tensor:
        parts = self.bounds.int(), self.pixels.int(), self.weights.to(table.dtype)
        # PyTorch calls this layout a beta each time that a process first uses it.
        with (
            warnings.catch_warnings(action="ignore"),
            torch.autocast(table.device.type, enabled=False),
        ):
            size = (len(self.bounds) - 1, len(table))
            return torch.sparse_csr_tensor(*parts, size, check_invariants=check) @ table


def pool_regions(features: Features, boxes: Tensor, bins: int) -> Tensor:
    """[samples, count, 4] to [samples, count, bins x bins x channels]."""
    table = features.pixels.flatten(0, 1)
    taps = region_taps(features, boxes, bins)
    # On a GPU the sparse product is five times as fast, but only the other has a gradient there.
    # Its 32-bit indices are not trusted with a larger table.
    is_sparse = table.is_cuda and not table.requires_grad and table.numel() < 2**31
    sums = taps.multiply(table) if is_sparse else taps.add_up(table)
    return sums.view(*boxes.shape[:2], -1)


def region_taps(features: Features, boxes: Tensor, bins: int) -> Taps:
    boxes, device = boxes.nan_to_num(0, 0, 0), boxes.device
    levels = _levels(tuple(features.levels), features.sizes, device)
    suited = area(boxes).sqrt() * (1 + 1e-6) / SIDE_A_STRIDE
    own = levels[(suited[..., None] >= levels[1:, 0]).sum(-1)]
    origins = (own[..., 1] + features.first_pixels()).flatten()
    own, corners = own.flatten(0, 1), (boxes / own[..., :1]).flatten(0, 1)
    steps = (corners[:, 2:] - corners[:, :2]).clamp(min=1) / bins
    points = steps.ceil().clamp(max=MOST_POINTS).long()
    # Points are at most a pixel apart, so n of them lie among n + 1 pixels.
    spans = (points + 1).minimum(own[:, 2:])
    counts = spans.prod(1)
    most, total = torch.stack([points.max(), counts.sum()]).tolist()
    places, shares = _along_axes(corners[:, :2], steps, points, spans, own[:, 2:], bins, most)

    box = torch.repeat_interleave(counts, output_size=total)
    firsts = counts.cumsum(0) - counts
    tap, across = torch.arange(total, device=device) - firsts[box], spans[box, 0]
    x, y = (box, 0, tap % across), (box, 1, tap // across)
    rows = (origins[box, None] + places[y] * own[box, 2:3])[:, :, None] + places[x][:, None]
    weights = shares[y][:, :, None] * shares[x][:, None]
    starts = firsts[:, None] * bins**2 + torch.arange(bins**2, device=device) * counts[:, None]
    order = (starts[box] + tap[:, None]).flatten()
    rows, weights = (
        torch.empty_like(p).scatter_(0, order, p) for p in map(torch.ravel, (rows, weights))
    )
    return Taps(functional.pad(starts.flatten(), (0, 1), value=len(rows)), rows, weights)


def _along_axes(
    corners: Tensor,
    steps: Tensor,
    points: Tensor,
    spans: Tensor,
    limits: Tensor,
    bins: int,
    most: int,
) -> tuple[Tensor, Tensor]:
    """Bilinear sampling is separable. Gives pixels and shares, as [box, x and y, tap, bin]."""
    corners, steps, points, spans, limits = (
        values[..., None, None] for values in (corners, steps, points, spans, limits)
    )
    taps = torch.arange(most + 2, device=corners.device)[:, None]
    spots = corners + steps * (torch.arange(bins, device=corners.device) + (taps + 0.5) / points)
    share = ((taps < points) & (spots >= -1) & (spots <= limits)) / points
    spots = spots.clamp(min=0).minimum(limits - 1)
    below = spots.long()
    first, upper = below[:, :, :1].minimum(limits - spans), (spots - below) * share
    tap = (below - first).minimum(spans - 1)
    shares = torch.zeros_like(spots).scatter_add_(2, tap, share - upper)
    return first + taps, shares.scatter_add_(2, tap + 1, upper)


@constant
def _levels(strides: tuple[int, ...], sizes: Sizes, device: torch.device) -> Tensor:
    """Each pooled level's stride, first pixel, width and height."""
    facts = zip(strides, level_starts(sizes), sizes, strict=True)
    rows = [(stride, start, width, height) for stride, start, (height, width) in facts]
    return torch.tensor(rows[:POOLED_LEVELS], device=device)
