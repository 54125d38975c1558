"""What the rest of the library asks of an encoder."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor


class Tokens(NamedTuple):
    """`sequence` is [batch, 1 + patches, width]: the class token, then rows of `grid`.

    A video's patches go frame by frame.
    """

    sequence: Tensor
    grid: tuple[int, int]

    def feature_map(self) -> Tensor:
        """[batch, width, rows, columns], for the tokens of one frame."""
        return self.sequence[:, 1:].unflatten(1, self.grid).permute(0, 3, 1, 2)

    def by_frame(self) -> Tensor:
        """[batch, frames, rows x columns, width]."""
        return self.sequence[:, 1:].unflatten(1, (-1, self.grid[0] * self.grid[1]))

    def with_patches(self, patches: Tensor) -> Tokens:
        return Tokens(torch.cat([self.sequence[:, :1], patches], dim=1), self.grid)


class TokenEncoder(Protocol):
    """Of stills, [N, 3, H, W], or of clips, [N, T, 3, H, W], normalised by `mean` and `std`."""

    width: int
    patch: int
    mean: tuple[float, ...]
    std: tuple[float, ...]

    def input_shape(self, wanted: tuple[int, int]) -> tuple[int, int]:
        """The height and width nearest to `wanted` that it takes."""

    def __call__(self, pixels: Tensor) -> Tokens: ...


class DualEncoder(Protocol):
    """Clips, uint8 RGB [N, T, H, W, 3], and texts as unit vectors of one space."""

    def embed_clips(self, clips: Tensor) -> Tensor: ...

    def embed_texts(self, texts: Sequence[str]) -> Tensor: ...
