"""A function of space and time as a product of planes (K-Planes, Fridovich-Keil et al. 2023)."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class Planes(nn.Module):
    """A plane for each pair of axes. With `knots`, also one for each axis against time."""

    def __init__(self, axes: int, side: int, channels: int, knots: int = 0) -> None:
        super().__init__()
        pairs = 3 if axes == 3 else 1
        self.space = nn.Parameter(torch.empty(pairs, channels, side, side).uniform_(0.7, 1.0))
        # Ones: everything starts still.
        self.time = nn.Parameter(torch.ones(axes, channels, knots, side)) if knots else None

    def forward(self, places: Tensor, times: Tensor) -> Tensor:
        """[axes, N] and [N], all in -1 to 1, to [N, channels]."""
        pairs = torch.stack([places, places.roll(1, 0)], -1)[: len(self.space)]
        factors = _read(self.space, pairs)
        if self.time is not None:
            factors += _read(self.time, torch.stack([places, times.expand_as(places)], -1))
        product, *others = factors
        for factor in others:
            product = product * factor
        return product.T

    def roughness(self) -> Tensor:
        """Along time. It fills in the moments that no training frame shows."""
        return (
            self.space.new_zeros(()) if self.time is None else self.time.diff(dim=2).square().mean()
        )


def network(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, hidden), nn.ReLU(inplace=True), nn.Linear(hidden, outputs)
    )


def _read(planes: Tensor, pairs: Tensor) -> list[Tensor]:
    values = functional.grid_sample(
        planes, pairs[:, None], padding_mode="border", align_corners=True
    )
    return list(values[:, :, 0].unbind())
