"""Convolutional trunks: a timm network, or a small one that trains from nothing."""

import re
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx.experimental.optimization import fuse

from sta_core.encoders.hub import model_folder
from sta_core.encoders.layers import halving_convolutions
from sta_core.encoders.pixels import normalise
from sta_core.settings.models import SMALL

SMALL_WIDTHS = (16, 32, 48, 64)


class Trunk(nn.Module):
    """From uint8 frames to a map for each stride that is in `strides`, or to the coarsest map.

    `backbone` is what a checkpoint says of it. Without that, it is loaded pretrained.
    """

    def __init__(
        self, name: str, backbone: dict[str, Any] | None = None, strides: tuple[int, ...] = ()
    ) -> None:
        super().__init__()
        self.backbone: dict[str, Any] = {}
        self.network: Any
        if name == SMALL:
            depth = min(strides).bit_length() - 1 if strides else len(SMALL_WIDTHS)
            self.network = halving_convolutions(3, *SMALL_WIDTHS[:depth])
            self.widths, self.picked = [SMALL_WIDTHS[depth - 1]], None
            return
        import timm

        source = backbone["architecture"] if backbone else f"local-dir:{model_folder(name)}"
        self.network = timm.create_model(source, pretrained=not backbone, features_only=True)
        self.backbone = {"architecture": self.network.pretrained_cfg["architecture"]}
        levels = self.network.feature_info
        self.picked = [i for i, step in enumerate(levels.reduction()) if step in strides] or [-1]
        self.widths = [levels.channels()[index] for index in self.picked]

    def freeze(self) -> None:
        """Fold the norms into the convolutions, which saves a pass over every map."""
        # Folding traces the network, which is known to work for these.
        if re.match(r"resnet\d", self.backbone.get("architecture", "")):
            self.network = fuse(self.network.eval()).to(memory_format=torch.channels_last)

    def forward(self, frames: Tensor) -> list[Tensor]:
        maps = self.network(normalise(frames))
        return [maps] if self.picked is None else [maps[index] for index in self.picked]
