"""A divided space-time transformer, laid out as EgoVLPv2's. With one frame it is a plain ViT."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from sta_core.encoders.constants import constant
from sta_core.encoders.layers import Positions, as_computed, attend, halving_convolutions, mlp
from sta_core.encoders.patches import PatchEncoder, grid_of
from sta_core.encoders.protocols import Tokens
from sta_core.settings.models import TowerSettings


class DividedAttention(nn.Module):
    """A patch sees the class token and its own frame, or its own place through time.

    The class token sees everything.
    """

    def __init__(self, width: int, heads: int, *, through_time: bool) -> None:
        super().__init__()
        self.heads, self.through_time = heads, through_time
        self.qkv, self.proj = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, tokens: Tensor, frames: int) -> Tensor:
        if frames == 1:
            query, key, value = self.qkv(tokens).chunk(3, dim=-1)
            return self.proj(attend(query, key, value, self.heads))
        # Grouping before the projection moves a third as much as grouping after it.
        order = _grouping(len(tokens), tokens.shape[1], frames, self.through_time, tokens.device)
        groups = functional.embedding(order.members, as_computed(tokens).flatten(0, 1))
        parts = self.qkv(groups).chunk(3, dim=-1)
        query, key, value = (part.reshape(len(tokens), -1, part.shape[2]) for part in parts)
        summary = attend(query[:, :1], key, value, self.heads, order.counted)
        query, key, value = parts
        gathered = functional.embedding(
            order.places, attend(query, key, value, self.heads).flatten(0, 1)
        )
        gathered[:, :1] = summary
        return self.proj(gathered)


class _Grouping(NamedTuple):
    """`members`, [groups, size], are rows of a batch's tokens, and `places` lead back.

    Each group starts with a copy of the class token. That token's own attention has `counted` keys:
    all but its later copies.
    """

    members: Tensor
    places: Tensor
    counted: Tensor


@constant
def _grouping(
    samples: int, length: int, frames: int, through_time: bool, device: torch.device
) -> _Grouping:
    patches = torch.arange(1, length).view(frames, -1)
    members = functional.pad(patches.T if through_time else patches, (1, 0))
    order = members.flatten()
    counted = (order > 0) | (torch.arange(len(order)) == 0)
    places = counted.nonzero()[:, 0][order[counted].argsort()]
    firsts = torch.arange(samples)[:, None]
    members = (order + firsts * length).view(-1, members.shape[1])
    parts = members, places + firsts * len(order), counted[None]
    return _Grouping(*(part.to(device) for part in parts))


class Block(nn.Module):
    def __init__(self, width: int, heads: int, *, timed: bool) -> None:
        super().__init__()
        self.timed = timed
        if timed:
            self.time_norm = nn.LayerNorm(width)
            self.time = DividedAttention(width, heads, through_time=True)
        self.space_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.space = DividedAttention(width, heads, through_time=False)
        self.mlp = mlp(width, 4 * width, width)

    def forward(self, tokens: Tensor, frames: int) -> Tensor:
        timed = tokens + self.time(self.time_norm(tokens), frames) if self.timed else tokens
        # The residual skips time attention, unlike TimeSformer's.
        tokens = tokens + self.space(self.space_norm(timed), frames)
        return tokens + self.mlp(self.mlp_norm(tokens))


class Tower(PatchEncoder):
    """Its positions are made for `frames` of `shape`, and are resized to other inputs."""

    def __init__(
        self, settings: TowerSettings, frames: int, shape: tuple[int, int], raw: bool = False
    ) -> None:
        super().__init__(width := settings.width, patch := settings.patch)
        self.raw_patches = raw
        # A convolutional stem also sees each frame's change since the one before.
        self.sees_change = settings.conv_stem and frames > 1
        self.stem: nn.Module
        if settings.conv_stem:
            widths = [max(width >> i, 8) for i in reversed(range(patch.bit_length() - 1))]
            self.stem = halving_convolutions(6 if self.sees_change else 3, *widths)
        else:
            self.stem = nn.Conv2d(3, width, patch, patch)
        self.class_token = nn.Parameter(torch.zeros(width))
        self.positions = Positions(grid_of(shape, patch), width)
        self.times = nn.Parameter(0.2 * torch.randn(frames, 1, width))
        blocks = (Block(width, settings.heads, timed=frames > 1) for _ in range(settings.depth))
        self.blocks, self.norm = nn.ModuleList(blocks), nn.LayerNorm(width)

    def forward(self, pixels: Tensor) -> Tokens:
        if pixels.ndim == 4:
            pixels = pixels[:, None]
        if self.sees_change:
            last = pixels.movedim(2, -1)
            pixels = torch.cat([last, last.diff(dim=1, prepend=last[:, :1])], -1).movedim(-1, 2)
        maps, frames = self.stem(pixels.flatten(0, 1)), pixels.shape[1]
        grid = (maps.shape[2], maps.shape[3])
        patches = maps.flatten(2).transpose(1, 2).unflatten(0, pixels.shape[:2])
        positions = self.positions(grid)
        patches = (patches + positions[1:] + self._times(frames)).flatten(1, 2)
        class_token = (self.class_token + positions[0]).expand(len(patches), 1, -1)
        tokens = torch.cat([class_token, patches], dim=1)
        for block in self.blocks:
            tokens = block(tokens, frames)
        normed = Tokens(self.norm(tokens), grid)
        return normed.with_patches(tokens[:, 1:]) if self.raw_patches else normed

    @torch.no_grad()
    def start_from(self, other: Tower) -> None:
        """Take the weights of a tower that was made for other frames."""
        resized = {
            "positions.table": other.positions(self.positions.grid),
            "times": other._times(len(self.times)),
        }
        self.load_state_dict(other.state_dict() | resized)

    def train_last(self, blocks: int) -> None:
        """As in the authors' code, the embeddings train along: they were made for another shape."""
        self.requires_grad_(blocks > 0)
        self.blocks[: max(len(self.blocks) - blocks, 0)].requires_grad_(False)

    def _times(self, frames: int) -> Tensor:
        if frames == len(self.times):
            return self.times
        stretched = functional.interpolate(
            self.times.permute(1, 2, 0), frames, mode="linear", align_corners=True
        )
        return stretched.permute(2, 0, 1)
