"""What the head reads."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import torch
from torch import Tensor

from sta_core.staformer.pyramid import Enlargement

Sizes = tuple[tuple[int, int], ...]


@dataclass(frozen=True, eq=False)
class Features:
    """The pyramid's `levels` by stride, finest first, and a vector for the whole scene.

    The pyramid covers `canvas`: the still's height and width, `shape`, and any padding.
    `enlargements` say how the finest levels follow from the tokens.
    """

    levels: dict[int, Tensor]
    enlargements: dict[int, Enlargement]
    scene: Tensor
    shape: tuple[int, int]
    canvas: tuple[int, int]

    @cached_property
    def sizes(self) -> Sizes:
        return tuple((level.shape[2], level.shape[3]) for level in self.levels.values())

    @cached_property
    def pixels(self) -> Tensor:
        """[samples, pixels, channels]: one level after another, row by row."""
        return torch.cat([level.flatten(2).mT for level in self.levels.values()], dim=1)

    def first_pixels(self) -> Tensor:
        """[samples, 1]: where each sample starts once `pixels` are flattened to a table."""
        samples, count, _ = self.pixels.shape
        return torch.arange(0, samples * count, count, device=self.pixels.device)[:, None]


def level_starts(sizes: Sizes) -> list[int]:
    """Where each level starts among a sample's pixels."""
    return [0, *accumulate(rows * columns for rows, columns in sizes[:-1])]
