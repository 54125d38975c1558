"""A detector to train: each cell of a grid says if a hand or an object has its centre there.

It gives the box, and for a hand its side, its contact state and the way to what it holds.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import box_convert, sigmoid_focal_loss

from sta_core.encoders.layers import in_fp32
from sta_core.encoders.pixels import resize
from sta_core.encoders.trunks import Trunk
from sta_core.hands.protocol import Detections
from sta_core.settings.models import DetectorSettings

STRIDES, GUESSES, WIDEST = (8, 16, 32), 48, 192
# What a cell gives for each kind, object and hand.
PRESENCE, OFFSET, LOG_SIZE, RIGHT, CONTACT, LINK = 0, slice(1, 3), slice(3, 5), 5, 6, slice(7, 9)
VALUES = 9


class CentreDetector(nn.Module):
    def __init__(self, settings: DetectorSettings, backbone: dict[str, Any] | None = None) -> None:
        super().__init__()
        self.trunk = Trunk(settings.trunk, backbone, STRIDES)
        self.backbone, width = self.trunk.backbone, min(self.trunk.widths[-1], WIDEST)
        self.sides = nn.ModuleList(nn.Conv2d(own, width, 1) for own in self.trunk.widths)
        self.out = nn.Sequential(
            nn.Conv2d(width, width, 3, padding=1), nn.ReLU(), nn.Conv2d(width, 2 * VALUES, 1)
        )

    def detect(self, frames: Tensor) -> Detections:
        cells = self._predict(frames)
        logits, (rows, columns) = cells[..., PRESENCE], cells.shape[2:4]
        peaks = logits == functional.max_pool2d(logits, 3, stride=1, padding=1)
        scores = (logits.sigmoid() * peaks).flatten(1)
        scores, best = scores.topk(min(GUESSES, scores.shape[1]))
        cells = cells.flatten(1, 3).take_along_dim(best[..., None], dim=1)
        corner = torch.stack([best % columns, best // columns % rows], dim=-1)
        grid = cells.new_tensor([columns, rows])
        centre, size = (corner + cells[..., OFFSET]) / grid, cells[..., LOG_SIZE].exp() / grid
        boxes = box_convert(torch.cat([centre, size], dim=-1), "cxcywh", "xyxy")
        states = cells[..., RIGHT] > 0, cells[..., CONTACT] > 0, centre + cells[..., LINK] * size
        return Detections(boxes, scores, best >= rows * columns, *states)

    def losses(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """`boxes`, `right`, `contact` and `target` as in Detections.

        `kinds` is 1 for a hand, 0 for an object and -1 for padding.
        """
        cells = self._predict(batch["frame"])
        grid = cells.new_tensor([cells.shape[3], cells.shape[2]])
        frame, slot = torch.nonzero(batch["kinds"] >= 0, as_tuple=True)
        true = {name: values[frame, slot] for name, values in batch.items() if name != "frame"}
        centre, size = box_convert(true["boxes"], "xyxy", "cxcywh").chunk(2, dim=1)
        size = size.maximum(0.1 / grid)
        corner = (centre * grid).floor().clamp(torch.zeros_like(grid), grid - 1)
        cell = (frame, kind := true["kinds"], corner[:, 1].long(), corner[:, 0].long())
        present, own = torch.zeros_like(cells[..., PRESENCE]), cells[cell]
        present[cell] = 1
        # Hands are few and matter most, so each kind weighs the same.
        share = 1 / kind.bincount(minlength=2).clamp(min=1)
        centres = sigmoid_focal_loss(cells[..., PRESENCE], present, alpha=0.75).sum((0, 2, 3))
        errors = own[:, OFFSET] - (centre * grid - corner), own[:, LOG_SIZE] - (size * grid).log()
        states = functional.binary_cross_entropy_with_logits(
            own[:, [RIGHT, CONTACT]],
            torch.stack([true["right"], true["contact"]], 1),
            reduction="none",
        )
        link = functional.smooth_l1_loss(
            own[:, LINK], (true["target"] - centre) / size, reduction="none"
        )
        return {
            "centre": 4 * (centres * share).sum(),
            "box": (torch.cat(errors, 1).abs().sum(1) * share[kind]).sum(),
            "state": (states.sum(1) * kind).sum() * share[1] / 2,
            "link": (link.sum(1) * true["contact"]).sum() * share[1],
        }

    def _predict(self, frames: Tensor) -> Tensor:
        """[N, kind, rows, columns, VALUES]."""
        finest, *others = (side(m) for side, m in zip(self.sides, self.trunk(frames), strict=True))
        joined = sum((resize(m, finest.shape[2:], antialias=False) for m in others), finest)
        hidden = self.out[:-1](joined)
        # Rounded, two neighbours can tie for a peak, and one hand would be found twice.
        with in_fp32(hidden):
            cells = self.out[-1](hidden.float()).unflatten(1, (2, VALUES)).movedim(2, -1)
        # Nearly every cell is empty, so start by saying so.
        return cells - 3 * (torch.arange(VALUES, device=cells.device) == PRESENCE)
