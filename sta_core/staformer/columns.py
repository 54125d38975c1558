"""From the network's candidates to the table's rows."""

from typing import Any

import numpy as np

from sta_core.errors import StaError
from sta_core.staformer.selection import Candidates
from sta_core.video.shards import Clips


def shard_columns(found: Candidates, stills: Clips, mirror: bool = False) -> dict[str, Any]:
    """With boxes at full resolution."""
    columns = as_columns(found, stills.shard.uids)
    boxes = columns["boxes"].reshape(*columns["box_nouns"].shape, 4) / stills.scale
    if mirror:
        boxes[..., [0, 2]] = stills.shard.video.width - boxes[..., [2, 0]]
    return columns | {"boxes": boxes.reshape(columns["boxes"].shape)}


def as_columns(found: Candidates, uids: list[str]) -> dict[str, Any]:
    flat = found._replace(boxes=found.boxes.flatten(2))
    columns = {name: tensor.numpy() for name, tensor in flat._asdict().items()}
    present = columns.pop("present")
    # Features that are not finite leave no proposal at all.
    sound = present.any(axis=1)
    for values in columns.values():
        sound &= np.isfinite(values).all(axis=tuple(range(1, values.ndim)))
    if not sound.all():
        broken = uids[sound.argmin()]
        raise StaError(f"STAformer's answer is not finite on {broken}. Check its weights.")
    rows = {name: values[present] for name, values in columns.items()}
    return rows | {"uid": np.repeat(uids, present.sum(axis=1))}
