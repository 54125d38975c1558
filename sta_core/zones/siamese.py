"""EGO-TOPO's Siamese network, which predicts whether two frames show the same zone."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from sta_core.encoders.pixels import middle
from sta_core.encoders.trunks import Trunk
from sta_core.settings.models import SiameseSettings

# Turns a cosine into a probability: 0.02 above the middle is 0.73.
COSINE_SLOPE = 50.0


class Siamese(nn.Module):
    """A shared trunk and a comparison head.

    `backbone` is the trunk's architecture from a checkpoint. Without it, pretrained weights are
    loaded.
    """

    def __init__(self, settings: SiameseSettings, backbone: dict[str, Any] | None = None) -> None:
        super().__init__()
        self.settings, self.trunk = settings, Trunk(settings.trunk, backbone)
        self.backbone, width = self.trunk.backbone, self.trunk.widths[0]
        if settings.head != "cosine":
            halvings = 4 if settings.head == "released" else 3
            widths = [2 * width >> step for step in range(halvings + 1)]
            layers = [m for pair in pairwise(widths) for m in (nn.Linear(*pair), nn.ReLU())]
            self.compare = nn.Sequential(*layers, nn.Linear(widths[-1], 2))

    def embed(self, frames: Tensor) -> Tensor:
        """Embed each frame's centre crop."""
        return self.trunk(middle(frames, self.settings.size))[0].mean(dim=(2, 3))

    def same_zone(self, earlier: Tensor, later: Tensor) -> Tensor:
        """The probability that each pair of embeddings shows the same zone."""
        if self.settings.head == "cosine":
            cosine = functional.cosine_similarity(earlier.float(), later.float(), dim=-1)
            return torch.sigmoid(COSINE_SLOPE * (cosine - self.settings.same_cosine))
        return self.logits(earlier, later).float().softmax(-1)[..., 1]

    def losses(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        first, second = self.embed(batch["frames"].flatten(0, 1)).unflatten(0, (-1, 2)).unbind(1)
        return {"pair": functional.cross_entropy(self.logits(first, second), batch["same"])}

    def logits(self, first: Tensor, second: Tensor) -> Tensor:
        if self.settings.head == "released":
            return self.compare(torch.cat([first, second], dim=-1))
        # Difference and product, so that the order of a pair does not matter.
        return self.compare(torch.cat([(first - second).abs(), first * second], dim=-1))
