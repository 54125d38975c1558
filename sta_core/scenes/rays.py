"""Rays through pixels, and the weights of the samples along them."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from sta_core.scenes.cameras import Cameras


class Rays(NamedTuple):
    """A direction is one unit long along its camera's z. `pixels` are x, y in -1 to 1."""

    origins: Tensor
    directions: Tensor
    pixels: Tensor
    times: Tensor

    def at(self, depths: Tensor) -> Tensor:
        """[rays, samples] to [rays, samples, 3]."""
        return self.origins[:, None] + self.directions[:, None] * depths[..., None]


class Rig(nn.Module):
    """Cameras on a device. A pixel's number counts through frames, rows and columns."""

    def __init__(self, cameras: Cameras) -> None:
        super().__init__()
        self.shape = rows, columns = cameras.lens.shape[:2]
        lens = torch.tensor(cameras.lens).flatten(0, 1)
        self.area, self.pixel_count = rows * columns, rows * columns * len(cameras)
        y, x = ((torch.arange(count) + 0.5) / count * 2 - 1 for count in self.shape)
        self.places = kept(torch.cartesian_prod(y, x).flip(1))
        self.lens = kept(nn.functional.pad(lens, (0, 1), value=1.0).float())
        self.times, self.rotations, self.centres = (
            kept(torch.tensor(values, dtype=torch.float32))
            for values in (cameras.times, cameras.rotations, cameras.centres)
        )

    def draw(self, count: int) -> Tensor:
        return torch.randint(self.pixel_count, (count,), device=self.lens.device)

    def forward(self, numbers: Tensor) -> Rays:
        frames, pixels = numbers // self.area, numbers % self.area
        directions = (self.rotations[frames] * self.lens[pixels, None]).sum(-1)
        return Rays(self.centres[frames], directions, self.places[pixels], self.times[frames])


def kept(values: Tensor) -> Tensor:
    """Moves with its module, and stays out of checkpoints."""
    return nn.Buffer(values, persistent=False)


def weights_of(thickness: Tensor) -> Tensor:
    """Each sample's share of its ray, from density times length. The last takes what is left."""
    passing = torch.exp(-thickness[..., :-1].cumsum(-1))
    pad = nn.functional.pad
    return pad(passing, (1, 0), value=1.0) - pad(passing, (0, 1))


def resample(weights: Tensor, count: int, jitter: bool) -> Tensor:
    """`count` places in 0 to 1, as dense as the weights of that range's equal bins."""
    rays, bins = weights.shape
    totals = nn.functional.pad(weights.cumsum(-1), (1, 0))
    offset = torch.rand(rays, 1, device=weights.device) if jitter else 0.5
    shares = (torch.arange(count, device=weights.device) + offset) / count * totals[:, -1:]
    above = torch.searchsorted(totals, shares, right=True).clamp(1, bins)
    low, high = totals.gather(1, above - 1), totals.gather(1, above)
    return (above - 1 + ((shares - low) / (high - low).clamp(min=1e-9)).clamp(0, 1)) / bins
