"""Run STAformer over a shard."""

from typing import Any

import numpy as np
import torch

from sta_core.errors import StaError
from sta_core.settings.candidates import CandidateSettings
from sta_core.staformer.model import Staformer
from sta_core.staformer.selection import Candidates
from sta_core.training.devices import inference
from sta_core.video.shards import Clips, batches


def find_candidates(
    model: Staformer, stills: Clips, clips: Clips, settings: CandidateSettings, mirror: bool = False
) -> dict[str, Any]:
    """Columns of the candidates table, with boxes at full resolution."""
    found: list[Candidates] = []
    with inference(model) as to_device:
        for batch in batches(len(stills), settings.batch_size):
            inputs = to_device(stills.read(batch)[:, 0]), to_device(clips.read(batch))
            if mirror:
                inputs = inputs[0].flip(-2), inputs[1].flip(-2)
            found += model.candidates(*inputs, settings.proposals, settings.nouns)
    columns = as_columns(found, stills.shard.uids)
    numbers = np.column_stack([values for name, values in columns.items() if name != "uid"])
    answered = set(columns["uid"]) - set(columns["uid"][~np.isfinite(numbers).all(axis=1)])
    # Features that are not finite leave no proposal at all.
    if broken := [uid for uid in stills.shard.uids if uid not in answered]:
        raise StaError(f"STAformer's answer is not finite on {broken[0]}. Check its weights.")
    boxes = columns["boxes"].reshape(*columns["box_nouns"].shape, 4) / stills.scale
    if mirror:
        boxes[..., [0, 2]] = stills.shard.video.width - boxes[..., [2, 0]]
    return columns | {"boxes": boxes.reshape(columns["boxes"].shape)}


def as_columns(found: list[Candidates], uids: list[str]) -> dict[str, Any]:
    tensors = dict(zip(Candidates._fields, map(torch.cat, zip(*found, strict=True)), strict=True))
    tensors["boxes"] = tensors["boxes"].flatten(1)
    columns = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
    return columns | {"uid": np.repeat(uids, [len(sample.ttc) for sample in found])}
