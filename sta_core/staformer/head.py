"""Faster R-CNN's two stages, with a verb and a time to contact beside the noun and the box."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import TwoMLPHead
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.roi_heads import RoIHeads, fastrcnn_loss
from torchvision.models.detection.rpn import RegionProposalNetwork, RPNHead
from torchvision.ops import MultiScaleRoIAlign, clip_boxes_to_image

from sta_core.encoders.layers import mlp
from sta_core.settings.models import TTC_STEP, StaformerSettings
from sta_core.staformer.selection import Candidates, Outputs, keep_best

POOLED_LEVELS = 4


class Features(NamedTuple):
    """The pyramid and a vector for the whole scene.

    The pyramid covers `canvas`: the still's height and width, `shape`, and any padding.
    """

    levels: dict[str, Tensor]
    scene: Tensor
    shape: tuple[int, int]
    canvas: tuple[int, int]


class _ExactAnchors(AnchorGenerator):
    """torchvision gives anchors the features' type, and bf16 would move them by pixels."""

    def forward(self, images: ImageList, levels: list[Tensor]) -> list[Tensor]:
        return super().forward(images, [level[:0].float() for level in levels])


class _ExactRpnHead(RPNHead):
    """Proposals take the type of these outputs."""

    def forward(self, levels: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        logits, deltas = super().forward(levels)
        return [level.float() for level in logits], [level.float() for level in deltas]


class Head(nn.Module):
    def __init__(self, settings: StaformerSettings, scene_width: int, nouns: int, verbs: int):
        super().__init__()
        self.verb_loss, self.ttc_loss = settings.verb_loss, settings.ttc_loss
        channels, width = settings.pyramid_width, settings.head_width
        proposals = {"training": settings.train_proposals, "testing": settings.test_proposals}
        self.rpn = RegionProposalNetwork(
            _ExactAnchors(
                tuple((size,) for size in settings.anchor_sizes),
                (settings.anchor_ratios,) * len(settings.strides),
            ),
            _ExactRpnHead(channels, len(settings.anchor_ratios)),
            fg_iou_thresh=0.7,
            bg_iou_thresh=0.3,
            batch_size_per_image=256,
            positive_fraction=0.5,
            pre_nms_top_n=proposals,
            post_nms_top_n=proposals,
            nms_thresh=0.7,
        )
        # Only its matching, sampling and box coding are used; it holds no weights.
        self.rois = RoIHeads(
            box_roi_pool=None,
            box_head=None,
            box_predictor=None,
            fg_iou_thresh=0.5,
            bg_iou_thresh=0.5,
            batch_size_per_image=settings.sampled_proposals,
            positive_fraction=0.25,
            bbox_reg_weights=(10.0, 10.0, 5.0, 5.0),
            score_thresh=0.0,
            nms_thresh=1.0,
            detections_per_img=0,
        )
        levels = [str(stride) for stride in settings.strides[:POOLED_LEVELS]]
        self.pool = MultiScaleRoIAlign(levels, settings.roi_size, sampling_ratio=0)
        self.box_features = TwoMLPHead(channels * settings.roi_size**2, width)
        self.context = nn.Sequential(
            nn.Linear(width + scene_width, width), nn.ReLU(), nn.Linear(width, width)
        )
        self.noun, self.box = nn.Linear(width, nouns + 1), nn.Linear(width, 4 * (nouns + 1))
        self.verb, self.ttc = nn.Linear(width, verbs + 1), nn.Linear(width, 1)
        self.ttc_bins = mlp(width, width, settings.ttc_bins) if settings.ttc_bins else None

    def losses(self, features: Features, targets: list[dict[str, Tensor]]) -> dict[str, Tensor]:
        """Each target has `boxes`, `ttcs`, and `labels` and `verbs` that count from 1."""
        proposals, losses = self._propose(features, targets)
        proposals, matches, nouns, deltas = self.rois.select_training_samples(proposals, targets)
        found = self.predict(features, proposals)
        losses["noun"], losses["box"] = fastrcnn_loss(
            found.noun_logits, found.deltas, nouns, deltas
        )
        positive = torch.cat(nouns) > 0
        verbs, true_ttc = (
            torch.cat([target[name][match] for target, match in zip(targets, matches, strict=True)])
            for name in ("verbs", "ttcs")
        )
        true_ttc, verbs = true_ttc[positive], verbs * positive
        losses["verb"] = self.verb_loss * functional.cross_entropy(found.verb_logits, verbs)
        losses["ttc"] = self.ttc_loss * functional.smooth_l1_loss(found.ttc[positive], true_ttc)
        if self.ttc_bins:
            wanted = _spread_over_bins(true_ttc, found.ttc_logits.shape[1])
            losses["ttc_bins"] = functional.cross_entropy(found.ttc_logits[positive], wanted)
        return losses

    def candidates(self, features: Features, count: int, boxed_nouns: int) -> list[Candidates]:
        proposals, _ = self._propose(features, None)
        sizes = [len(boxes) for boxes in proposals]
        outputs = (output.split(sizes) for output in self.predict(features, proposals))
        results = []
        for boxes, *found in zip(proposals, *outputs, strict=True):
            decode = partial(self._refine, boxes, features.shape)
            results.append(keep_best(Outputs(*found), decode, count, boxed_nouns))
        return results

    def _refine(self, proposals: Tensor, shape: tuple[int, int], deltas: Tensor) -> Tensor:
        refined = self.rois.box_coder.decode_single(deltas.flatten(1), proposals)
        return clip_boxes_to_image(refined.view_as(deltas), shape)

    def _propose(
        self, features: Features, targets: list[dict[str, Tensor]] | None
    ) -> tuple[list[Tensor], dict[str, Tensor]]:
        count = len(features.scene)
        # The network reads only the images' size.
        images = ImageList(torch.empty(count, 0, *features.canvas), [features.shape] * count)
        return self.rpn(images, features.levels, targets)

    def predict(self, features: Features, proposals: list[Tensor]) -> Outputs:
        pooled = self.pool(features.levels, proposals, [features.shape] * len(proposals))
        boxes = self.box_features(pooled)
        counts = torch.tensor([len(boxes) for boxes in proposals], device=boxes.device)
        scene = features.scene.repeat_interleave(counts, dim=0)
        boxes = boxes + self.context(torch.cat([boxes, scene], dim=1))
        noun, box, verb, ttc = (
            layer(boxes).float() for layer in (self.noun, self.box, self.verb, self.ttc)
        )
        # Detached, so that the paper's network trains as it would without this head.
        bins = self.ttc_bins(boxes.detach()).float() if self.ttc_bins else ttc[:, :0]
        return Outputs(noun, box, verb, functional.softplus(ttc[:, 0]), bins)


def _spread_over_bins(ttc: Tensor, bins: int) -> Tensor:
    """A narrow bell around each time, which teaches that neighbouring bins are alike."""
    places = (ttc / TTC_STEP - 0.5).clamp(0, bins - 1)
    return (-(torch.arange(bins, device=ttc.device) - places[:, None]).square() * 2).softmax(1)
