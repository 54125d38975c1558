"""Layers that several networks share."""

import math
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from sta_core.encoders.constants import constant


def attend(
    query: Tensor, key: Tensor, value: Tensor, heads: int, allowed: Tensor | None = None
) -> Tensor:
    """Multi-head attention over [batch, tokens, width]. `allowed` is [queries, keys]."""
    query, key, value = (
        part.unflatten(-1, (heads, -1)).transpose(1, 2) for part in (query, key, value)
    )
    gathered = functional.scaled_dot_product_attention(query, key, value, attn_mask=allowed)
    return gathered.transpose(1, 2).flatten(2)


def as_computed(tensor: Tensor) -> Tensor:
    """In the type that autocast would give it at the next layer, so that copies move less."""
    kind = tensor.device.type
    return tensor.to(torch.get_autocast_dtype(kind)) if torch.is_autocast_enabled(kind) else tensor


def in_fp32(tensor: Tensor) -> torch.autocast:
    """For what bf16's three digits would spoil, such as a box's place in the picture."""
    return torch.autocast(tensor.device.type, enabled=False)


def mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.GELU(), nn.Linear(hidden, outputs))


def halving_convolutions(*widths: int) -> nn.Sequential:
    """Each step from one width to the next halves the resolution."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        convolution = nn.Conv2d(inputs, outputs, 3, stride=2, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


class Positions(nn.Module):
    """Learned positions of a class token and a grid, resized to the grid that is asked for.

    They start as waves over the unit square, so tables of different sizes agree on where is where.
    """

    def __init__(self, grid: tuple[int, int], width: int) -> None:
        super().__init__()
        self.grid = grid
        axes = [(torch.arange(side) + 0.5) / side for side in grid]
        frequencies = math.pi * torch.logspace(0, 3, -(-width // 4), base=2)
        angles = (torch.cartesian_prod(*axes)[:, :, None] * frequencies).flatten(1)
        waves = torch.cat([angles.sin(), angles.cos()], dim=1)[:, :width]
        self.table = nn.Parameter(functional.pad(waves, (0, 0, 1, 0)))

    def forward(self, grid: tuple[int, int]) -> Tensor:
        """[1 + rows x columns, width]."""
        if grid == self.grid:
            return self.table
        return torch.cat([self.table[:1], resized_positions(self.table[1:], self.grid, grid)])


def resized_positions(
    table: Tensor, grid: tuple[int, int], wanted: tuple[int, int], offset: float = 0
) -> Tensor:
    """Bicubic, of [rows x columns, width]. The scale is that to `wanted` plus `offset`.

    As two matrix products: PyTorch's kernel takes 6 ms on a GPU, going channel by channel.
    """
    rows, columns = (
        _bicubic(source, target, offset, table.device)
        for source, target in zip(grid, wanted, strict=True)
    )
    with in_fp32(table):
        by_row = rows @ table.reshape(grid[0], -1)
        return (columns @ by_row.view(wanted[0], grid[1], -1)).flatten(0, 1)


@constant
def _bicubic(source: int, target: int, offset: float, device: torch.device) -> Tensor:
    """[target, source]."""
    scale: dict[str, Any] = {"size": (target, 1)}
    if offset:
        scale = {"scale_factor": ((target + offset) / source, 1)}
    weights = functional.interpolate(torch.eye(source)[None, :, :, None], mode="bicubic", **scale)
    return weights[0, :, :, 0].T.contiguous().to(device)
