"""DINOv2 as its makers' code runs it, which the authors' checkpoint was trained with.

timm and transformers both resize its position table a little differently.
"""

from typing import Any

import torch
from torch import Tensor, nn

from sta_core.encoders.backbones import train_last_blocks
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
        positions = self.model.pos_embed[:, 1:].unflatten(1, (self.side, -1)).permute(0, 3, 1, 2)
        if grid != (self.side, self.side):
            factors = [(count + POSITION_OFFSET) / self.side for count in grid]
            positions = nn.functional.interpolate(positions, scale_factor=factors, mode="bicubic")
        summary = (self.model.cls_token + self.model.pos_embed[:, :1]).expand(len(maps), 1, -1)
        tokens = torch.cat([summary, (maps + positions).flatten(2).transpose(1, 2)], dim=1)
        return Tokens(self.model.norm(self.model.blocks(tokens)), grid)
