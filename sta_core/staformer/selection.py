"""Choose the proposals that are worth storing."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from sta_core.boxes import nms, rows_of

REPEAT_IOU, REPEAT_WORTH = 0.5, 0.2


class Outputs(NamedTuple):
    """[samples, proposals, ...]."""

    noun_logits: Tensor
    deltas: Tensor
    verb_logits: Tensor
    ttc: Tensor
    ttc_logits: Tensor

    def deltas_of(self, nouns: Tensor) -> Tensor:
        """[samples, proposals, M] nouns, counted from 1, to [samples, proposals, M, 4]."""
        return self.deltas.unflatten(-1, (-1, 4)).take_along_dim(nouns[..., None], -2)


class Candidates(NamedTuple):
    """[samples, P, ...]: each one's best proposals. Column 0 of both distributions is background.

    `boxes`, [samples, P, M, 4] in the still's pixels, belong to the M likeliest nouns, `box_nouns`.
    `ttc_probabilities` are over steps of TTC_STEP seconds; a model without that head has none.
    A sample with fewer proposals has last rows that are not `present`.
    """

    noun_probabilities: Tensor
    verb_probabilities: Tensor
    ttc: Tensor
    ttc_probabilities: Tensor
    box_nouns: Tensor
    boxes: Tensor
    present: Tensor


def keep_best(
    found: Outputs,
    present: Tensor,
    refine: Callable[[Tensor], Tensor],
    count: int,
    boxed_nouns: int,
) -> Candidates:
    """`refine` turns some nouns' deltas, [samples, proposals, nouns, 4], into boxes.

    The best object alone draws dozens of proposals, which NMS would drop later anyway. They give
    way here to weaker proposals on other objects.
    """
    nouns, verbs = found.noun_logits.softmax(-1), found.verb_logits.softmax(-1)
    probabilities, box_nouns = nouns[..., 1:].topk(min(boxed_nouns, nouns.shape[-1] - 1))
    boxes = refine(found.deltas_of(box_nouns + 1))
    verb_probability, verb = verbs[..., 1:].max(-1)
    scores = (probabilities[..., 0] * verb_probability).where(present, -1)
    scores, order = scores.sort(descending=True, stable=True)
    pairs = box_nouns[..., 0] * verbs.shape[-1] + verb
    first_boxes, there, kinds = (rows_of(part, order) for part in (boxes[:, :, 0], present, pairs))
    worth = torch.where(nms(first_boxes, there, REPEAT_IOU, kinds), 1, REPEAT_WORTH)
    best = order.gather(1, (scores * worth).argsort(descending=True, stable=True)[:, :count])
    columns = nouns, verbs, found.ttc, found.ttc_logits.softmax(-1), box_nouns, boxes, present
    return Candidates(*(rows_of(column, best) for column in columns))
