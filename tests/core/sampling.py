"""torchvision's random draws in the head's place, so that both learn from the same boxes."""

import torch
from torch.nn.utils.rnn import pad_sequence
from torchvision.models.detection._utils import BalancedPositiveNegativeSampler

from sta_core.staformer.targets import Sampled


def sample_as_torchvision(positive, negative, count, positive_share):
    labels = 2 * positive.long() + negative.long() - 1
    masks = BalancedPositiveNegativeSampler(count, positive_share)(list(labels))
    rows = [torch.nonzero(one | other)[:, 0] for one, other in zip(*masks, strict=True)]
    rows = pad_sequence(rows, batch_first=True, padding_value=-1)
    used, rows = rows >= 0, rows.clamp(min=0)
    return Sampled(rows, used, used & positive.gather(1, rows))
