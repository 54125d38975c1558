"""The feature pyramid: both modalities resized to each level, summed and smoothed."""

from torch import Tensor, nn

from sta_core.encoders.patches import grid_of
from sta_core.encoders.pixels import resize


class Pyramid(nn.Module):
    def __init__(self, token_width: int, width: int, strides: tuple[int, ...]) -> None:
        super().__init__()
        self.strides = strides
        self.levels = nn.ModuleList(nn.Conv2d(token_width, width, 3, padding=1) for _ in strides)

    def forward(self, maps: list[Tensor], shape: tuple[int, int]) -> dict[str, Tensor]:
        """Levels by name, finest first, from a map for each modality of a still of `shape`."""
        levels = {}
        for stride, convolution in zip(self.strides, self.levels, strict=True):
            first, *others = (resize(m, grid_of(shape, stride), antialias=False) for m in maps)
            levels[str(stride)] = convolution(sum(others, first))
        return levels
