"""Run STAformer over shards, one after another without a pause."""

from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from sta_core.settings.candidates import CandidateSettings
from sta_core.staformer.model import Staformer
from sta_core.staformer.selection import Candidates
from sta_core.training.devices import uses_bf16, with_bf16_layers
from sta_core.training.feeding import Read, batch_size, batched_inference, even_parts, read_ahead


class Footage(Protocol):
    """A shard's frames."""

    def __len__(self) -> int: ...

    def read(self, samples: slice) -> np.ndarray:
        """uint8 RGB, [samples, frames, H, W, 3]."""


def made_ready(model: Staformer, device: torch.device, settings: CandidateSettings) -> Staformer:
    """For predicting and nothing else."""
    if uses_bf16(device, _precision(model, settings)):
        model = with_bf16_layers(model)
    for module in model.modules():
        if isinstance(module, torch.nn.Conv2d):
            module.to(memory_format=torch.channels_last)
    return model.to(device).eval()


def find_candidates(
    model: Staformer,
    shards: Sequence[tuple[Footage, Footage]],
    settings: CandidateSettings,
    mirror: bool = False,
) -> Iterator[Candidates]:
    """For each pair of stills and clips, on the CPU, with boxes in the stored stills' pixels.

    No batch spans two shards, so a shard's answer is the same in a resumed run.
    """

    def answer(stills: Tensor, clips: Tensor) -> Candidates:
        if mirror:
            stills, clips = stills.flip(-2), clips.flip(-2)
        found = model.candidates(stills[:, 0], clips, settings.proposals, settings.nouns)
        return Candidates(*(column.cpu() for column in found))

    most = settings.batch_size or batch_size(model, *model.settings.usual_still)
    batches = ((_reader(*pair), rows) for pair in shards for rows in even_parts(len(pair[0]), most))
    found = batched_inference(
        model, answer, read_ahead(model, batches), _precision(model, settings)
    )
    for stills, _ in shards:
        parts: list[Candidates] = []
        while sum(len(part.ttc) for part in parts) < len(stills):
            parts.append(next(found))
        yield Candidates(*map(torch.cat, zip(*parts, strict=True)))


def _precision(model: Staformer, settings: CandidateSettings) -> str:
    """On a CPU, the authors' weights are run to check their answers, which bf16 reshuffles."""
    return (
        "gpu"
        if settings.precision == "auto" and model.settings.quirks.padding
        else settings.precision
    )


def _reader(stills: Footage, clips: Footage) -> Read:
    return lambda rows: (stills.read(rows), clips.read(rows))
