"""DINOv2 as its makers' code runs it, which the authors' checkpoint was trained with.

timm and transformers both resize its position table a little differently.
"""

from typing import Any

import torch
from torch import Tensor

from sta_core.encoders.backbones import train_last_blocks
from sta_core.encoders.layers import resized_positions
from sta_core.encoders.patches import PatchEncoder
from sta_core.encoders.protocols import Tokens

PATCH = 14
POSITION_OFFSET = 0.1


class NativeDinov2(PatchEncoder):
    def __init__(self, width: int, depth: int, heads: int, side: int) -> None:
        from timm.models.vision_transformer import VisionTransformer

        super().__init__(width, PATCH)
        self.side = side
        self.model: Any = VisionTransformer(
            side * PATCH,
            PATCH,
            num_classes=0,
            embed_dim=width,
            depth=depth,
            num_heads=heads,
            init_values=1.0,
            weight_init="skip",
        )

    def train_last(self, blocks: int) -> None:
        train_last_blocks(self.model, blocks)

    def forward(self, pixels: Tensor) -> Tokens:
        maps = self.model.patch_embed.proj(pixels)
        grid = (maps.shape[2], maps.shape[3])
        positions, made_for = self.model.pos_embed[0, 1:], (self.side, self.side)
        if grid != made_for:
            positions = resized_positions(positions, made_for, grid, POSITION_OFFSET)
        summary = (self.model.cls_token + self.model.pos_embed[:, :1]).expand(len(maps), 1, -1)
        tokens = torch.cat([summary, maps.flatten(2).mT + positions], dim=1)
        return Tokens(self.model.norm(self.model.blocks(tokens)), grid)
