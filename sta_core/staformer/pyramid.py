"""The feature pyramid: both modalities resized to each level, summed and smoothed."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from sta_core.encoders.patches import grid_of
from sta_core.encoders.pixels import resize

# A level with this many times the tokens' count is cheaper to convolve before it is enlarged.
ENLARGEMENT = 2


class Pyramid(nn.Module):
    def __init__(self, token_width: int, width: int, strides: tuple[int, ...]) -> None:
        super().__init__()
        self.strides = strides
        self.levels = nn.ModuleList(nn.Conv2d(token_width, width, 3, padding=1) for _ in strides)

    def forward(self, maps: list[Tensor], shape: tuple[int, int]) -> dict[str, Tensor]:
        """Levels by name, finest first, from a map for each modality of a still of `shape`."""
        levels, tokens = {}, sum(m.shape[2] * m.shape[3] for m in maps)
        for stride, convolution in zip(self.strides, self.levels, strict=True):
            size = grid_of(shape, stride)
            if size[0] * size[1] > ENLARGEMENT * tokens:
                levels[str(stride)] = _convolve_then_enlarge(convolution, maps, size)
            else:
                first, *others = (resize(m, size, antialias=False) for m in maps)
                levels[str(stride)] = convolution(sum(others, first))
        return levels


def _convolve_then_enlarge(convolution: Any, maps: list[Tensor], size: tuple[int, int]) -> Tensor:
    """The same as the other order, since both steps are linear.

    Each of the kernel's nine taps mixes channels at the tokens' own resolution. Two matrix products
    then enlarge, shift and add the nine results. At stride 4, that is a thirteenth of the work.
    """
    taps = convolution.weight.permute(2, 1, 3, 0).flatten(2)  # [tap row, in, tap column x out]
    widened, row_weights = [], []
    for tokens in maps:
        count, _, rows, columns = tokens.shape
        mixed = (tokens.flatten(2).mT[:, None] @ taps).view(count, 3 * rows, columns * 3, -1)
        column_weights = _shifted_weights(columns, size[1], tokens.device).permute(1, 2, 0)
        widened.append((column_weights.flatten(1) @ mixed).flatten(2))
        row_weights.append(
            _shifted_weights(rows, size[0], tokens.device).transpose(0, 1).flatten(1)
        )
    level = (torch.cat(row_weights, 1) @ torch.cat(widened, 1)).unflatten(2, (size[1], -1))
    return level.add_(convolution.bias).permute(0, 3, 1, 2)


def _shifted_weights(source: int, target: int, device: torch.device) -> Tensor:
    """[tap, target, source]: linear interpolation, as each tap sees it. Outside is zero."""
    weights = functional.interpolate(torch.eye(source, device=device)[None], target, mode="linear")
    padded = functional.pad(weights[0].T, (0, 0, 1, 1))
    return torch.stack([padded[tap : tap + target] for tap in range(3)])
