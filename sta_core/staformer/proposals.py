"""Faster R-CNN's region proposal network, for a whole batch at once."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.rpn import RPNHead

from sta_core import boxes
from sta_core.boxes import rows_of
from sta_core.encoders.constants import constant
from sta_core.settings.models import StaformerSettings
from sta_core.staformer import targets
from sta_core.staformer.features import Features, Sizes, level_starts
from sta_core.staformer.pyramid import ALIGNMENT
from sta_core.staformer.targets import Targets

POSITIVE_IOU, NEGATIVE_IOU, NMS_IOU = 0.7, 0.3, 0.7
SAMPLED_ANCHORS, POSITIVE_SHARE = 256, 0.5
SMALLEST_SIDE = 1e-3
# From this many pixels a token, the convolution is cheaper at the tokens' resolution.
ENLARGEMENT = 8
OUTSIDE = -1


class Proposals(NamedTuple):
    """[samples, count, ...], best first. A row that is not `present` has an empty box."""

    boxes: Tensor
    present: Tensor


class RegionProposalNetwork(nn.Module):
    """An anchor's *answer* is its logit and its four deltas."""

    def __init__(self, settings: StaformerSettings) -> None:
        super().__init__()
        self.settings, self.shapes = settings, len(settings.anchor_ratios)
        self.head: Any = RPNHead(settings.pyramid_width, self.shapes)

    @torch.no_grad()
    def forward(self, features: Features) -> Proposals:
        count = self.settings.train_proposals if self.training else self.settings.test_proposals
        predictions, per_level = self.predictions(features), []
        most = min(count, features.sizes[0][0] * features.sizes[0][1] * self.shapes)
        for start, (rows, columns) in zip(
            level_starts(features.sizes), features.sizes, strict=True
        ):
            logits = predictions[..., 0].narrow(
                1, start * self.shapes, rows * columns * self.shapes
            )
            best = logits.topk(min(most, logits.shape[1])).indices + start * self.shapes
            per_level.append(functional.pad(best, (0, most - best.shape[1]), value=OUTSIDE))
        anchors = torch.stack(per_level, dim=1)
        chosen = rows_of(predictions, anchors.clamp(min=0).flatten(1)).view(*anchors.shape, -1)
        found = boxes.decode(chosen[..., 1:], self._anchors(features)[anchors], features.shape)
        is_box = (found[..., 2:] - found[..., :2] >= SMALLEST_SIDE).all(-1)
        sound = is_box & (anchors != OUTSIDE) & chosen[..., 0].isfinite()
        logits = chosen[..., 0].where(boxes.nms(found, sound, NMS_IOU), -torch.inf).flatten(1)
        logits, order = logits.topk(min(count, logits.shape[1]))
        present = logits.isfinite()
        return Proposals(rows_of(found.flatten(1, 2), order).where(present[..., None], 0), present)

    def losses(self, features: Features, wanted: Targets) -> dict[str, Tensor]:
        """Only the sampled anchors have a gradient, so only they are computed with one."""
        anchors = self._anchors(features)
        overlaps = wanted.overlaps(anchors)
        best, objects = overlaps.max(1)
        is_closest = (overlaps == overlaps.amax(2, keepdim=True)) & (overlaps >= 0)
        positive = (best >= POSITIVE_IOU) | is_closest.any(1)
        negative = (best < NEGATIVE_IOU) & ~positive
        drawn = targets.sample(positive, negative, SAMPLED_ANCHORS, POSITIVE_SHARE)
        at_pixels = self._answers_at(features, drawn.rows // self.shapes)
        predictions = at_pixels.take_along_dim(drawn.rows[..., None, None] % self.shapes, 2)[
            :, :, 0
        ]
        errors = functional.binary_cross_entropy_with_logits(
            predictions[..., 0], drawn.positive.float(), reduction="none"
        )
        deltas = boxes.encode(
            rows_of(wanted.boxes, objects.gather(1, drawn.rows)), anchors[drawn.rows]
        )
        return {
            "objectness": drawn.mean(errors),
            "proposal": drawn.box_loss(predictions[..., 1:], deltas),
        }

    def predictions(self, features: Features) -> Tensor:
        """[samples, anchors, 5], by level, row, column and shape."""
        convolution, levels, rims = self.head.conv[0][0], [], []
        for place, (stride, level) in enumerate(features.levels.items()):
            source = features.enlargements.get(stride)
            if source and source.factor > ENLARGEMENT:
                hidden = source.then(convolution).result()
                rims.append(_rim(features.sizes, place, level.device))
            else:
                hidden = convolution(level)
            levels.append(self._answer(hidden.flatten(2).mT))
        predictions = torch.cat(levels, dim=1)
        for rim in rims:
            predictions[:, rim] = self._answers_at(features, rim)
        return predictions.flatten(1, 2)

    def _answers_at(self, features: Features, pixels: Tensor) -> Tensor:
        """[samples, pixels, shapes, 5], for each sample's own pixels or for shared ones."""
        convolution = self.head.conv[0][0]
        around = _neighbours(features.sizes, pixels.device)[pixels].flatten(-2)
        rows = around.clamp(min=0) + features.first_pixels()
        patches = functional.embedding(rows, features.pixels.flatten(0, 1))
        # A boolean factor would be converted once for each channel.
        inside = (around != OUTSIDE).to(patches.dtype)
        patches = (patches * inside[..., None]).view(len(rows), pixels.shape[-1], -1)
        kernel = convolution.weight.permute(0, 2, 3, 1).flatten(1)
        return self._answer(functional.linear(patches, kernel, convolution.bias))

    def _answer(self, hidden: Tensor) -> Tensor:
        """Both output layers in one pass over the channels, which come last."""
        layers, outputs = (self.head.cls_logits, self.head.bbox_pred), 5 * self.shapes
        weight, bias = (
            torch.cat([getattr(layer, name).unflatten(0, (self.shapes, -1)) for layer in layers], 1)
            for name in ("weight", "bias")
        )
        padded = functional.pad(weight.view(outputs, -1), (0, 0, 0, -outputs % ALIGNMENT))
        products = functional.linear(hidden.relu_(), padded)[..., :outputs].float()
        return products.unflatten(-1, (self.shapes, 5)) + bias

    def _anchors(self, features: Features) -> Tensor:
        sides, ratios = self.settings.anchor_sizes, self.settings.anchor_ratios
        return _anchors(sides, ratios, features.sizes, features.canvas, features.scene.device)


@constant
def _anchors(
    sides: tuple[int, ...],
    ratios: tuple[float, ...],
    sizes: Sizes,
    canvas: tuple[int, int],
    device: torch.device,
) -> Tensor:
    generator = AnchorGenerator(tuple((side,) for side in sides), (ratios,) * len(sides))
    # It reads only their sizes.
    image = ImageList(torch.empty(1, 0, *canvas), [canvas])
    return generator(image, [torch.empty(1, 0, *size) for size in sizes])[0].to(device)


@constant
def _neighbours(sizes: Sizes, device: torch.device) -> Tensor:
    """[pixels, 9]: what a 3x3 kernel covers at each."""
    levels = []
    for start, (rows, columns) in zip(level_starts(sizes), sizes, strict=True):
        numbers = torch.arange(start, start + rows * columns).view(rows, columns)
        padded = functional.pad(numbers, (1, 1, 1, 1), value=OUTSIDE)
        levels.append(padded.unfold(0, 3, 1).unfold(1, 3, 1).reshape(-1, 9))
    return torch.cat(levels).to(device)


@constant
def _rim(sizes: Sizes, level: int, device: torch.device) -> Tensor:
    """That level's outermost pixels."""
    outer = torch.ones(sizes[level], dtype=torch.bool)
    outer[1:-1, 1:-1] = False
    return (outer.flatten().nonzero()[:, 0] + level_starts(sizes)[level]).to(device)
