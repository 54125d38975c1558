"""Choose the proposals that are worth storing."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torchvision.ops import batched_nms

REPEAT_IOU, REPEAT_WORTH = 0.5, 0.2


class Outputs(NamedTuple):
    """A row for each proposal."""

    noun_logits: Tensor
    deltas: Tensor
    verb_logits: Tensor
    ttc: Tensor
    ttc_logits: Tensor


class Candidates(NamedTuple):
    """One sample's P best proposals. Column 0 of both distributions is background.

    `boxes`, [P, M, 4] in the still's pixels, belong to the M likeliest nouns, `box_nouns`.
    `ttc_probabilities` are over steps of TTC_STEP seconds; a model without that head has none.
    """

    noun_probabilities: Tensor
    verb_probabilities: Tensor
    ttc: Tensor
    ttc_probabilities: Tensor
    box_nouns: Tensor
    boxes: Tensor


def keep_best(
    found: Outputs, refine: Callable[[Tensor], Tensor], count: int, boxed_nouns: int
) -> Candidates:
    """`refine` turns some nouns' deltas, [proposals, nouns, 4], into boxes.

    The best object alone draws dozens of proposals, which NMS would drop later anyway. They give
    way here to weaker proposals on other objects.
    """
    nouns, verbs = found.noun_logits.softmax(1), found.verb_logits.softmax(1)
    chances, box_nouns = nouns[:, 1:].topk(min(boxed_nouns, nouns.shape[1] - 1))
    boxes = refine(found.deltas.unflatten(1, (-1, 4)).take_along_dim(box_nouns[..., None] + 1, 1))
    verb_chance, verb = verbs[:, 1:].max(1)
    scores = chances[:, 0] * verb_chance
    worth = torch.full_like(scores, REPEAT_WORTH)
    pairs = box_nouns[:, 0] * verbs.shape[1] + verb
    # It parts the pairs by moving their boxes millions of pixels, which float32 would blur.
    worth[batched_nms(boxes[:, 0].double(), scores.double(), pairs, REPEAT_IOU)] = 1
    best = (scores * worth).argsort(descending=True, stable=True)[:count]
    times = found.ttc[best], found.ttc_logits[best].softmax(1)
    return Candidates(nouns[best], verbs[best], *times, box_nouns[best], boxes[best])
