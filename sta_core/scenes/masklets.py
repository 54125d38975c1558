"""Masklets: masks from a grid of prompts, tracked, and renewed when the uncovered area grows."""

from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sta_core.settings.scenes import MaskSettings

# A part of a mask that is under this share of its largest part.
SPECK = 0.1


class Segmenter(Protocol):
    side: int

    def propose(self, frame: Tensor, points: Tensor) -> tuple[Tensor, Tensor, Tensor]: ...

    def follow(self, frame: Tensor, masks: Tensor) -> Callable[[Tensor], Tensor]: ...


def track(
    segmenter: Segmenter, frames: Iterable[Tensor], settings: MaskSettings
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each frame, a map whose value k > 0 marks the masklet `ids[k - 1]`, and those ids."""
    ids, issued, baseline = np.empty(0, int), 0, -np.inf
    step = None
    for place, frame in enumerate(frames):
        nothing = torch.zeros(0, segmenter.side, segmenter.side, device=frame.device)
        masks = (step(frame) if step else nothing) > 0
        if place % settings.check_every == 0:
            # Tracks drift onto one another, and lose what has left the picture.
            alive = distinct(masks, masks[:0], settings)
            masks, ids = masks[alive], ids[alive]
            if _uncovered(masks) - baseline > settings.growth or not len(masks):
                new = _prompt(segmenter, frame, masks, settings)
                masks = torch.cat([masks, new])
                ids, issued = np.r_[ids, issued + np.arange(len(new))], issued + len(new)
                # In their old order, or the next check would drop a mask that lies on another.
                central = sorted(_by_centrality(masks)[: settings.most])
                masks, ids = masks[central], ids[central]
                baseline = _uncovered(masks)
            # Starting afresh also frees the tracker's memory, which grows with every frame.
            step = segmenter.follow(frame, masks) if len(masks) else None
        labels, shown = paint(masks, (frame.shape[0], frame.shape[1]))
        yield labels, ids[shown]


def distinct(masks: Tensor, earlier: Tensor, settings: MaskSettings) -> list[int]:
    """In order, the masks that are large enough and that those before them do not cover.

    A mask's IoU with another is at most the share of it that is covered, so this bounds both.
    """
    flat, covered, kept = masks.flatten(1), earlier.any(0).flatten(), []
    areas = flat.sum(1)
    open_ = (areas >= settings.least_area * flat.shape[1]).nonzero()[:, 0]
    while len(open_ := open_[(flat[open_] & covered).sum(1) < settings.overlap * areas[open_]]):
        kept.append(int(open_[0]))
        covered = covered | flat[kept[-1]]
    return kept


def paint(masks: Tensor, shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """A map with the smaller masks on top, and the masks that its values from 1 stand for."""
    if not len(masks):
        return np.zeros(shape, np.uint8), np.empty(0, int)
    order = np.array(_by_area(masks))
    clean = np.stack([_without_specks(mask) for mask in masks[order.tolist()].cpu().numpy()])
    layers = torch.from_numpy(clean).to(masks.device).float()[None]
    enlarged = functional.interpolate(layers, shape, mode="bilinear")[0] > 0.5
    ranks = torch.arange(1, len(masks) + 1, dtype=torch.uint8, device=masks.device)
    painted = (enlarged * ranks[:, None, None]).amax(0).cpu().numpy()
    shown = np.bincount(painted.ravel(), minlength=len(masks) + 1)[1:] > 0
    return np.r_[0, shown.cumsum()].astype(np.uint8)[painted], order[shown]


def _prompt(segmenter: Segmenter, frame: Tensor, tracked: Tensor, settings: MaskSettings) -> Tensor:
    along = (torch.arange(settings.grid, device=frame.device) + 0.5) / settings.grid
    points = torch.cartesian_prod(along, along)
    columns, rows = (points * segmenter.side).long().T
    if not len(points := points[~tracked.any(0)[rows, columns]]):
        return tracked[:0]
    masks, quality, stability = segmenter.propose(frame, points)
    sound = (quality >= settings.quality) & (stability >= settings.stability)
    masks = masks[sound][quality[sound].argsort(descending=True, stable=True)]
    return masks[distinct(masks, tracked, settings)]


def _by_area(masks: Tensor) -> list[int]:
    return masks.sum((1, 2)).argsort(descending=True, stable=True).tolist()


def _by_centrality(masks: Tensor) -> list[int]:
    """A wearer faces the action, so what lies at the edges is the first to be let go."""
    along = torch.linspace(-1, 1, masks.shape[-1], device=masks.device)
    distances = (masks * torch.hypot(along[:, None], along)).sum((1, 2)) / masks.sum((1, 2))
    return distances.argsort(stable=True).tolist()


def _without_specks(mask: np.ndarray) -> np.ndarray:
    """They would stretch its box."""
    _, parts, statistics, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    areas = np.r_[0, statistics[1:, cv2.CC_STAT_AREA]]
    return (areas > SPECK * areas.max())[parts]


def _uncovered(masks: Tensor) -> float:
    return 1 - masks.any(0).float().mean().item()
