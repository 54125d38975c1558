"""Box arithmetic over whole batches. Rows that hold no box are masked, never removed."""

import math

import torch
from torch import Tensor

# A box grows at most this much, as in torchvision.
LARGEST_LOG_SCALE = math.log(1000 / 16)
ROUNDS_A_CHECK = 4


def encode(boxes: Tensor, references: Tensor, weights: tuple[float, float] = (1, 1)) -> Tensor:
    """Faster R-CNN's deltas. `weights` scale those of the centre and of the size."""
    (centre, size), (origin, unit) = _centre_and_size(boxes), _centre_and_size(references)
    return torch.cat([weights[0] * (centre - origin) / unit, weights[1] * (size / unit).log()], -1)


def decode(
    deltas: Tensor,
    references: Tensor,
    shape: tuple[int, int],
    weights: tuple[float, float] = (1, 1),
) -> Tensor:
    """The inverse of `encode`, clipped to a picture of `shape`."""
    origin, unit = _centre_and_size(references)
    centre = deltas[..., :2] / weights[0] * unit + origin
    half = (deltas[..., 2:] / weights[1]).clamp(max=LARGEST_LOG_SCALE).exp() * unit / 2
    boxes = torch.cat([centre - half, centre + half], -1)
    boxes[..., 0::2].clamp_(0, shape[1])
    boxes[..., 1::2].clamp_(0, shape[0])
    return boxes


def iou(first: Tensor, second: Tensor) -> Tensor:
    """[..., A, 4] and [..., B, 4] to [..., A, B]."""
    shared = _shared_area(first, second)
    return shared / (area(first)[..., None] + area(second)[..., None, :] - shared)


def area(boxes: Tensor) -> Tensor:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def nms(boxes: Tensor, present: Tensor, threshold: float, kinds: Tensor | None = None) -> Tensor:
    """Greedy NMS of [..., N, 4] boxes that are sorted best first. Only equal `kinds` compete.

    A box survives if no better survivor overlaps it. Each round of that rule settles one more link
    of every chain at once (Zheng et al.'s Cluster-NMS), where a GPU would otherwise go box by box.
    """
    allowance = area(boxes) * (threshold / (1 + threshold))
    covers = _shared_area(boxes, boxes).sub_(allowance[..., None]) > allowance[..., None, :]
    if kinds is not None:
        covers &= kinds[..., None] == kinds[..., None, :]
    counts = covers.to(torch.float16 if boxes.is_cuda else torch.float32).triu_(1)
    kept = present
    with torch.autocast(boxes.device.type, enabled=False):
        while True:
            for _ in range(ROUNDS_A_CHECK):
                covered = kept[..., None, :].to(counts.dtype) @ counts
                before, kept = kept, present & (covered[..., 0, :] == 0)
            if kept.equal(before):
                return kept


def rows_of(values: Tensor, rows: Tensor) -> Tensor:
    """Each sample's own `rows`, [samples, count], of [samples, rows, ...]."""
    return values.take_along_dim(rows.view(*rows.shape, *[1] * (values.ndim - 2)), 1)


def _shared_area(first: Tensor, second: Tensor) -> Tensor:
    (left, top, right, bottom), (other_left, other_top, other_right, other_bottom) = (
        first.movedim(-1, 0).contiguous()[..., None],
        second.movedim(-1, 0).contiguous()[..., None, :],
    )
    width = right.minimum(other_right).sub_(left.maximum(other_left)).clamp_(min=0)
    return width.mul_(bottom.minimum(other_bottom).sub_(top.maximum(other_top)).clamp_(min=0))


def _centre_and_size(boxes: Tensor) -> tuple[Tensor, Tensor]:
    size = boxes[..., 2:] - boxes[..., :2]
    return boxes[..., :2] + size / 2, size
