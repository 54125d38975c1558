"""The feature pyramid: both modalities resized to each level, summed and smoothed."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from sta_core.encoders.constants import constant
from sta_core.encoders.layers import as_computed
from sta_core.encoders.patches import grid_of
from sta_core.encoders.pixels import resize

# A level with this many times the tokens' count is cheaper to convolve before it is enlarged.
ENLARGEMENT = 2
# A GPU multiplies fastest where the matrices' sides are multiples of this.
ALIGNMENT = 8


class Enlargement(NamedTuple):
    """A convolution over the sum of `maps`, each enlarged to `size`."""

    maps: list[Tensor]
    size: tuple[int, int]
    weight: Tensor
    bias: Tensor

    @property
    def factor(self) -> float:
        """Pixels for each token."""
        return self.size[0] * self.size[1] / sum(m.shape[2] * m.shape[3] for m in self.maps)

    def then(self, convolution: Any) -> Enlargement:
        """Both convolutions as one wider one. Only the outermost pixels differ, by the padding."""
        weight = functional.conv_transpose2d(convolution.weight, self.weight)
        passed_on = convolution.weight.sum((2, 3), dtype=torch.float32) * self.bias
        return self._replace(weight=weight, bias=convolution.bias + passed_on.sum(1))

    def result(self) -> Tensor:
        """Convolves before it enlarges, which gives the same, since both steps are linear.

        Each tap of the kernel mixes channels at the tokens' own resolution. Two matrix products
        then enlarge, shift and add the results. At stride 4, that is a thirteenth of the work.
        """
        side, (height, width) = self.weight.shape[-1], self.size
        # [tap row, in, tap column x out]
        taps, widened = as_computed(self.weight).permute(2, 1, 3, 0).flatten(2), list[Tensor]()
        for tokens in self.maps:
            count, channels, rows, columns = tokens.shape
            spare = -columns % ALIGNMENT
            padded = functional.pad(as_computed(tokens).movedim(1, -1), (0, 0, 0, spare))
            mixed = padded.reshape(1, -1, channels).expand(side, -1, -1).bmm(taps)
            mixed = mixed.view(side * count * rows, (columns + spare) * side, -1)
            weights = _column_weights(columns, width, side, mixed.device, mixed.dtype)
            widened += weights.expand(len(mixed), -1, -1).bmm(mixed).view(side, count, rows, -1)
        sources = tuple(tokens.shape[2] for tokens in self.maps)
        weights = _row_weights(sources, height, side, mixed.device, mixed.dtype)
        # The bias joins as further rows, which saves a pass over the level.
        spare = weights.shape[1] - side * sum(sources)
        widened.append(self.bias.to(mixed.dtype).repeat(count, spare, width))
        level = weights.expand(count, -1, -1).bmm(torch.cat(widened, 1))
        return level.unflatten(2, (width, -1)).permute(0, 3, 1, 2)


class Pyramid(nn.Module):
    def __init__(self, token_width: int, width: int, strides: tuple[int, ...]) -> None:
        super().__init__()
        self.strides = strides
        self.levels: Any = nn.ModuleList(
            nn.Conv2d(token_width, width, 3, padding=1) for _ in strides
        )

    def forward(
        self, maps: list[Tensor], shape: tuple[int, int]
    ) -> tuple[dict[int, Tensor], dict[int, Enlargement]]:
        """Levels by stride, from a map for each modality of a still of `shape`."""
        levels, enlargements = {}, {}
        for stride, convolution in zip(self.strides, self.levels, strict=True):
            step = Enlargement(maps, grid_of(shape, stride), convolution.weight, convolution.bias)
            if step.factor > ENLARGEMENT:
                levels[stride], enlargements[stride] = step.result(), step
            else:
                first, *others = (resize(m, step.size, antialias=False) for m in maps)
                levels[stride] = convolution(sum(others, first))
        return levels, enlargements


@constant
def _column_weights(
    source: int, target: int, taps: int, device: torch.device, kind: torch.dtype
) -> Tensor:
    """[target, padded source x tap]."""
    weights = functional.pad(_shifted(source, target, taps), (0, -source % ALIGNMENT))
    return weights.permute(1, 2, 0).flatten(1).to(device, kind)


@constant
def _row_weights(
    sources: tuple[int, ...], target: int, taps: int, device: torch.device, kind: torch.dtype
) -> Tensor:
    """[target, tap x source] for one map after another, a column for the bias, and padding."""
    parts = [_shifted(source, target, taps).transpose(0, 1).flatten(1) for source in sources]
    weights = torch.cat([*parts, torch.ones(target, 1)], 1)
    return functional.pad(weights, (0, -weights.shape[1] % ALIGNMENT)).to(device, kind)


def _shifted(source: int, target: int, taps: int) -> Tensor:
    """[tap, target, source]: linear interpolation, as each tap sees it. Outside is zero."""
    weights = functional.interpolate(torch.eye(source)[None], target, mode="linear")
    padded = functional.pad(weights[0].T, (0, 0, taps // 2, taps // 2))
    return torch.stack([padded[tap : tap + target] for tap in range(taps)])
