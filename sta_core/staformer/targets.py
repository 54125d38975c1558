"""What a batch should have predicted, and which of its boxes a step learns from."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from sta_core.boxes import iou, rows_of

BOX_BETA = 1 / 9


class Targets(NamedTuple):
    """[samples, objects, ...]. Classes count from 1, and padding has noun 0."""

    boxes: Tensor
    nouns: Tensor
    verbs: Tensor
    ttcs: Tensor

    def overlaps(self, boxes: Tensor) -> Tensor:
        """[samples, objects, boxes]. Padding overlaps less than nothing."""
        return iou(self.boxes, boxes).where(self.nouns[..., None] > 0, -1)

    def at(self, objects: Tensor) -> Targets:
        return Targets(*(rows_of(column, objects) for column in self))


class Sampled(NamedTuple):
    """[samples, count]. Where a sample has too few boxes, the last `rows` are not `used`."""

    rows: Tensor
    used: Tensor
    positive: Tensor

    def mean(self, losses: Tensor) -> Tensor:
        return masked_mean(losses, self.used)

    def box_loss(self, deltas: Tensor, wanted: Tensor) -> Tensor:
        wanted = wanted.where(self.positive[..., None], 0)
        errors = functional.smooth_l1_loss(deltas, wanted, reduction="none", beta=BOX_BETA)
        return self.mean(errors.sum(-1) * self.positive)


def sample(positive: Tensor, negative: Tensor, count: int, positive_share: float) -> Sampled:
    """At random: up to that share of positives, and negatives for the rest."""
    draws = 1 + torch.rand(positive.shape, device=positive.device)
    most = min(int(count * positive_share), positive.shape[1])
    drawn, places = (draws * positive).topk(most, sorted=False)
    ranks = (draws * negative).scatter_add_(1, places, 2.0 * (drawn > 0))
    ranks, rows = ranks.topk(min(count, positive.shape[1]))
    return Sampled(rows, ranks > 0, (ranks > 0) & positive.gather(1, rows))


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return values.where(mask, 0).sum() / mask.sum()
