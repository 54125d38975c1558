"""Generated outputs of a full-size head: 128 nouns, 81 verbs, 1,000 proposals, diffuse scores.

A scene has 14 objects, and the model is unsure which is next, and of its noun, verb and time.
The noise is set so that Top-5 mAP lands near the paper's.
"""

from typing import Any, NamedTuple

import numpy as np
import polars as pl
import torch
from torchvision.ops import box_iou

from sta_core.fusion.fuse import Context
from sta_core.staformer.selection import Outputs
from sta_core.store.schemas import LABELS

NOUNS, VERBS, PROPOSALS, OBJECTS, BINS, SIZE = 128, 81, 1000, 14, 40, (1440, 1080)
ON_OBJECTS = 560


class Sample(NamedTuple):
    """`outputs.deltas` are each noun's box itself."""

    uid: str
    outputs: Outputs
    label: tuple[Any, ...]
    prior: dict[str, Any]
    hotspot: dict[str, Any]


def sample(number: int) -> Sample:
    torch.manual_seed(number)
    uid, objects = f"video{number // 90:04d}_{number:07d}", _boxes(OBJECTS)
    noun, verb, ttc = _common(NOUNS), _common(VERBS), 0.1 + 1.9 * torch.rand(OBJECTS)
    owner = torch.arange(PROPOSALS) % OBJECTS
    sides = (objects[:, 2:] - objects[:, :2]).repeat(1, 2)[owner]
    proposals = objects[owner] + 0.16 * sides * torch.randn(PROPOSALS, 4)
    proposals[ON_OBJECTS:] = _boxes(PROPOSALS - ON_OBJECTS)
    fit, owner = box_iou(proposals, objects).max(1)
    refined = torch.lerp(proposals, objects[owner], (0.6 * (fit > 0.4))[:, None].float())
    activity = 1.3 * torch.randn(OBJECTS) + 1.6 * (torch.arange(OBJECTS) == 0)
    presence = activity[owner] - 3 + 9 * (fit.clamp(max=0.7) - 0.6) + 0.4 * torch.randn(PROPOSALS)

    def logits(true: torch.Tensor, count: int, lead: float, presence: torch.Tensor) -> torch.Tensor:
        beliefs = 1.2 * torch.randn(OBJECTS, count) + lead * torch.eye(count)[true]
        classes = (beliefs[owner] + 0.3 * torch.randn(PROPOSALS, count)).log_softmax(1)
        return torch.cat([-presence[:, None], classes], 1)

    regressed = (ttc + 0.45 * torch.randn(OBJECTS)).abs()[owner] + 0.03 * torch.rand(PROPOSALS)
    outputs = Outputs(
        logits(noun, NOUNS, 3.1, presence),
        (refined[:, None] + 2 * torch.randn(NOUNS + 1, 4)).flatten(1),
        logits(verb, VERBS, 2.3, presence),
        regressed,
        -(((torch.arange(BINS) + 0.5) / 10 - regressed[:, None]) / 0.45).square() / 2,
    )
    prior = {"uid": uid}
    for kind, true, count in (("noun", noun, NOUNS), ("verb", verb, VERBS)):
        afforded = torch.rand(6, count) < 0.04 + 0.25 * torch.eye(count)[true[0]]
        prior[f"{kind}_evidence"] = (0.4 * afforded.sum(0)).tolist()
    points = objects[0].view(2, 2).mean(0) + 200 * torch.randn(2) + 120 * torch.randn(20, 2)
    hotspot = {"uid": uid, "x": points[:, 0].tolist(), "y": points[:, 1].tolist()}
    label = (uid, *objects[0].tolist(), int(noun[0]), int(verb[0]), float(ttc[0]))
    return Sample(uid, outputs, label, prior, hotspot)


def context_of(samples: list[Sample]) -> Context:
    priors, hotspots = (
        pl.DataFrame([getattr(s, name) for s in samples]) for name in ("prior", "hotspot")
    )
    return Context(SIZE, priors, hotspots, np.ones((NOUNS, VERBS), np.float32))


def labels_of(rows: list[tuple[Any, ...]]) -> pl.DataFrame:
    labels = pl.DataFrame(rows, LABELS.types, orient="row")
    return labels.with_columns(video=pl.col("uid").str.head(9))


def _boxes(count: int) -> torch.Tensor:
    sides = 60 + 300 * torch.rand(count, 2)
    corner = torch.rand(count, 2) * (torch.tensor(SIZE) - sides)
    return torch.cat([corner, corner + sides], 1)


def _common(count: int) -> torch.Tensor:
    """A class for each object, from a long-tailed distribution."""
    return torch.multinomial(1 / (torch.arange(count) + 10.0), OBJECTS, replacement=True)
