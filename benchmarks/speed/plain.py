"""STAformer as it is usually written, on the same weights: the baseline, and the tests' reference.

The encoders use PyTorch's own operations, fused attention among them. The pyramid is convolved at
full resolution, and the head is torchvision's, which treats one image after another.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.roi_heads import RoIHeads, fastrcnn_loss
from torchvision.models.detection.rpn import RegionProposalNetwork
from torchvision.ops import MultiScaleRoIAlign, batched_nms, clip_boxes_to_image

from sta_core.staformer.features import Features
from sta_core.staformer.head import Head, spread_over_bins
from sta_core.staformer.model import Staformer
from sta_core.staformer.selection import REPEAT_IOU, REPEAT_WORTH, Candidates, Outputs
from sta_core.staformer.targets import Targets


@contextmanager
def plainly(model: Staformer) -> Iterator[None]:
    """Within it, `model` computes the same function in the plain way."""
    pyramid, head = model.pyramid, model.head
    model.pyramid, model.head = PlainPyramid(pyramid), PlainHead(head).train(head.training)
    try:
        yield
    finally:
        model.pyramid, model.head = pyramid, head


class PlainPyramid(nn.Module):
    def __init__(self, pyramid: Any) -> None:
        super().__init__()
        self.strides, self.levels = pyramid.strides, pyramid.levels

    def forward(self, maps: list[Tensor], shape: tuple[int, int]) -> tuple[dict, dict]:
        levels = {}
        for stride, convolution in zip(self.strides, self.levels, strict=True):
            size = [max(side // stride, 1) for side in shape]
            first, *others = (functional.interpolate(m, size, mode="bilinear") for m in maps)
            levels[stride] = convolution(sum(others, first))
        return levels, {}


class _ExactAnchors(AnchorGenerator):
    """torchvision gives anchors the features' type, and bf16 would move them by pixels."""

    def forward(self, images: ImageList, levels: list[Tensor]) -> list[Tensor]:
        return super().forward(images, [level[:0].float() for level in levels])


class _ExactAnswers(nn.Module):
    """Proposals take the type of these outputs."""

    def __init__(self, head: nn.Module) -> None:
        super().__init__()
        self.head = head

    def forward(self, levels: list[Tensor]) -> list[list[Tensor]]:
        return [[level.float() for level in part] for part in self.head(levels)]


class PlainHead(nn.Module):
    def __init__(self, head: Head) -> None:
        super().__init__()
        self.head, settings = head, head.settings
        counts = {"training": settings.train_proposals, "testing": settings.test_proposals}
        anchors = _ExactAnchors(
            tuple((size,) for size in settings.anchor_sizes),
            (settings.anchor_ratios,) * len(settings.strides),
        )
        self.rpn = RegionProposalNetwork(
            anchors, _ExactAnswers(head.rpn.head), 0.7, 0.3, 256, 0.5, counts, counts, 0.7
        )
        # Only its matching, sampling and box coding are used.
        self.rois = RoIHeads(
            None, None, None, 0.5, 0.5, settings.sampled_proposals, 0.25, None, 0.0, 1.0, 0
        )
        self.pool = MultiScaleRoIAlign(list(settings.strides[:4]), settings.roi_size, 0)

    def losses(self, features: Features, wanted: Targets) -> dict[str, Tensor]:
        names, settings = ("boxes", "labels", "verbs", "ttcs"), self.head.settings
        targets = [
            {name: column[own[1] > 0] for name, column in zip(names, own, strict=True)}
            for own in zip(*wanted, strict=True)
        ]
        proposals, losses = self.propose(features, targets)
        proposals, matches, nouns, deltas = self.rois.select_training_samples(proposals, targets)
        found, positive = self.predict(features, proposals), torch.cat(nouns) > 0
        losses["noun"], losses["box"] = fastrcnn_loss(
            found.noun_logits, found.deltas, nouns, deltas
        )
        verbs, ttcs = (
            torch.cat([target[name][match] for target, match in zip(targets, matches, strict=True)])
            for name in ("verbs", "ttcs")
        )
        verbs, ttcs = verbs * positive, ttcs[positive]
        losses["verb"] = settings.verb_loss * functional.cross_entropy(found.verb_logits, verbs)
        losses["ttc"] = settings.ttc_loss * functional.smooth_l1_loss(found.ttc[positive], ttcs)
        if settings.ttc_bins:
            bins = spread_over_bins(ttcs, settings.ttc_bins)
            losses["ttc_bins"] = functional.cross_entropy(found.ttc_logits[positive], bins)
        return losses

    def candidates(self, features: Features, count: int, boxed_nouns: int) -> Candidates:
        proposals, _ = self.propose(features, None)
        sizes = [len(boxes) for boxes in proposals]
        outputs = (output.split(sizes) for output in self.predict(features, proposals))
        samples = [
            self._best(boxes, Outputs(*found), features.shape, count, boxed_nouns)
            for boxes, *found in zip(proposals, *outputs, strict=True)
        ]
        return Candidates(*(nn.utils.rnn.pad_sequence(c, True) for c in zip(*samples, strict=True)))

    def propose(self, features: Features, targets: Any) -> tuple[list[Tensor], dict[str, Tensor]]:
        count = len(features.scene)
        images = ImageList(torch.empty(count, 0, *features.canvas), [features.shape] * count)
        return self.rpn(images, features.levels, targets)

    def predict(self, features: Features, proposals: list[Tensor]) -> Outputs:
        pooled = self.pool(features.levels, proposals, [features.shape] * len(proposals))
        counts = torch.tensor([len(boxes) for boxes in proposals], device=pooled.device)
        scenes = features.scene.repeat_interleave(counts, dim=0)
        return self.head.outputs(self.head.box_features(pooled), scenes)

    def _best(
        self, proposals: Tensor, found: Outputs, shape: tuple[int, int], count: int, boxed: int
    ) -> Candidates:
        nouns, verbs = found.noun_logits.softmax(1), found.verb_logits.softmax(1)
        every_box = clip_boxes_to_image(
            self.rois.box_coder.decode(found.deltas, [proposals]), shape
        )
        probabilities, box_nouns = nouns[:, 1:].topk(min(boxed, nouns.shape[1] - 1))
        boxes = every_box.take_along_dim(box_nouns[..., None] + 1, 1)
        verb_probability, verb = verbs[:, 1:].max(1)
        scores, pairs = (
            probabilities[:, 0] * verb_probability,
            box_nouns[:, 0] * verbs.shape[1] + verb,
        )
        worth = torch.full_like(scores, REPEAT_WORTH)
        with torch.autocast(scores.device.type, enabled=False):
            # It parts the pairs by moving their boxes millions of pixels, which float32 would blur.
            worth[batched_nms(boxes[:, 0].double(), scores.double(), pairs, REPEAT_IOU)] = 1
        best = (scores * worth).argsort(descending=True, stable=True)[:count]
        columns = (
            nouns,
            verbs,
            found.ttc,
            found.ttc_logits.softmax(1),
            box_nouns,
            boxes,
            scores >= 0,
        )
        return Candidates(*(column[best] for column in columns))
