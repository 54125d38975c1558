"""Faster R-CNN's two stages, with a verb and a time to contact beside the noun and the box."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models.detection.faster_rcnn import TwoMLPHead

from sta_core import boxes
from sta_core.boxes import rows_of
from sta_core.encoders.layers import mlp
from sta_core.settings.models import TTC_STEP, StaformerSettings
from sta_core.staformer import targets
from sta_core.staformer.features import Features
from sta_core.staformer.proposals import RegionProposalNetwork
from sta_core.staformer.regions import pool_regions
from sta_core.staformer.selection import Candidates, Outputs, keep_best
from sta_core.staformer.targets import Targets, masked_mean

POSITIVE_IOU, POSITIVE_SHARE = 0.5, 0.25
DELTA_WEIGHTS = (10.0, 5.0)


class Head(nn.Module):
    def __init__(self, settings: StaformerSettings, scene_width: int, nouns: int, verbs: int):
        super().__init__()
        self.settings, width = settings, settings.head_width
        self.rpn = RegionProposalNetwork(settings)
        self.box_features = TwoMLPHead(settings.pyramid_width * settings.roi_size**2, width)
        self.context = nn.Sequential(
            nn.Linear(width + scene_width, width), nn.ReLU(), nn.Linear(width, width)
        )
        self.noun, self.box = nn.Linear(width, nouns + 1), nn.Linear(width, 4 * (nouns + 1))
        self.verb, self.ttc = nn.Linear(width, verbs + 1), nn.Linear(width, 1)
        self.ttc_bins = mlp(width, width, settings.ttc_bins) if settings.ttc_bins else None

    def losses(self, features: Features, wanted: Targets) -> dict[str, Tensor]:
        # First, because what the proposals compute without a gradient is kept for later use.
        losses, settings = self.rpn.losses(features, wanted), self.settings
        proposals = self.rpn(features)
        regions = torch.cat([proposals.boxes, wanted.boxes], dim=1)
        present = torch.cat([proposals.present, wanted.nouns > 0], dim=1)
        overlap, objects = wanted.overlaps(regions).max(1)
        hits = overlap >= POSITIVE_IOU
        drawn = targets.sample(
            present & hits, present & ~hits, settings.sampled_proposals, POSITIVE_SHARE
        )
        regions, truth = rows_of(regions, drawn.rows), wanted.at(objects.gather(1, drawn.rows))
        found, positive = self.predict(features, regions), drawn.positive
        nouns, ttcs = truth.nouns * positive, truth.ttcs.where(positive, 0)

        losses["noun"] = drawn.mean(_cross_entropy(found.noun_logits, nouns))
        losses["box"] = drawn.box_loss(
            found.deltas_of(nouns[..., None])[:, :, 0],
            boxes.encode(truth.boxes, regions, DELTA_WEIGHTS),
        )
        verb_errors = _cross_entropy(found.verb_logits, truth.verbs * positive)
        losses["verb"] = settings.verb_loss * drawn.mean(verb_errors)
        ttc_errors = functional.smooth_l1_loss(found.ttc, ttcs, reduction="none")
        losses["ttc"] = settings.ttc_loss * masked_mean(ttc_errors, positive)
        if self.ttc_bins:
            bins = spread_over_bins(ttcs, settings.ttc_bins)
            losses["ttc_bins"] = masked_mean(_cross_entropy(found.ttc_logits, bins), positive)
        return losses

    def candidates(self, features: Features, count: int, boxed_nouns: int) -> Candidates:
        regions, present = self.rpn(features)

        def refine(deltas: Tensor) -> Tensor:
            return boxes.decode(deltas, regions[:, :, None], features.shape, DELTA_WEIGHTS)

        return keep_best(self.predict(features, regions), present, refine, count, boxed_nouns)

    def predict(self, features: Features, regions: Tensor) -> Outputs:
        """For [samples, count, 4] boxes."""
        bins, first = self.settings.roi_size, self.box_features.fc6
        # Its weights go channel by channel. They are fewer to reorder than the pooled features.
        weight = first.weight.unflatten(1, (-1, bins**2)).mT.flatten(1)
        hidden = functional.linear(pool_regions(features, regions, bins), weight, first.bias)
        return self.outputs(self.box_features.fc7(hidden.relu()).relu(), features.scene[:, None])

    def outputs(self, hidden: Tensor, scene: Tensor) -> Outputs:
        scene = scene.expand(*hidden.shape[:-1], -1)
        hidden = hidden + self.context(torch.cat([hidden, scene], dim=-1))
        noun, box, verb, ttc = (
            layer(hidden).float() for layer in (self.noun, self.box, self.verb, self.ttc)
        )
        # Detached, so that the paper's network trains as it would without this head.
        bins = self.ttc_bins(hidden.detach()).float() if self.ttc_bins else ttc[..., :0]
        return Outputs(noun, box, verb, functional.softplus(ttc[..., 0]), bins)


def _cross_entropy(logits: Tensor, wanted: Tensor) -> Tensor:
    """For each region. `wanted` has its class, or a distribution."""
    errors = functional.cross_entropy(logits.flatten(0, 1), wanted.flatten(0, 1), reduction="none")
    return errors.view(logits.shape[:2])


def spread_over_bins(ttc: Tensor, bins: int) -> Tensor:
    """A narrow bell around each time, which teaches that neighbouring bins are alike."""
    places = (ttc / TTC_STEP - 0.5).clamp(0, bins - 1)
    return (-(torch.arange(bins, device=ttc.device) - places[..., None]).square() * 2).softmax(-1)
