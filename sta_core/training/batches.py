"""Deterministic batching: every random draw is a function of the seed and the step.

So a resumed run needs no saved random state, and micro-batches can move between devices.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset, default_collate, get_worker_info

from sta_core.errors import StaError
from sta_core.settings.training import TrainingSettings
from sta_core.training.examples import Examples
from sta_core.training.launch import RemoteError


class MicroBatch(NamedTuple):
    """The examples of one forward pass on one device, and their `share` of the step's loss."""

    indices: list[int]
    share: float
    seed: int


class BatchSampler:
    """Shuffles examples into batches of one shape, and splits each across processes and passes."""

    def __init__(
        self, examples: Examples, settings: TrainingSettings, seed: int, processes: int
    ) -> None:
        self.settings, self.seed, self.processes = settings, seed, processes
        groups = defaultdict(list)
        for index in range(len(examples)):
            groups[examples.shape(index)].append(index)
        self.groups = [(group, -(-len(group) // settings.batch_size)) for group in groups.values()]
        self.epoch_steps = sum(count for _, count in self.groups)
        self.steps = settings.epochs * self.epoch_steps

    def from_step(self, first: int) -> Iterator[list[MicroBatch]]:
        """Each step's micro-batches. Process `rank` takes `micro_batches[rank::processes]`."""
        for epoch in range(first // self.epoch_steps, self.settings.epochs):
            for step, batch in enumerate(self._batches(epoch), epoch * self.epoch_steps):
                if step >= first:
                    yield self._micro_batches(batch, step)

    def _batches(self, epoch: int) -> list[np.ndarray]:
        random = np.random.default_rng([self.seed, epoch])
        batches = [
            batch
            for group, count in self.groups
            for batch in np.array_split(random.permutation(group), count)
        ]
        return [batches[index] for index in random.permutation(len(batches))]

    def _micro_batches(self, batch: np.ndarray, step: int) -> list[MicroBatch]:
        at_once = self.processes * (self.settings.micro_batch or len(batch))
        parts = np.array_split(batch, -(-len(batch) // at_once) * self.processes)
        seeds = np.random.SeedSequence([self.seed, step, 1]).generate_state(len(parts)).tolist()
        # A device with nothing to do must still join in, so it repeats an example at no weight.
        return [
            MicroBatch((part if len(part) else batch[:1]).tolist(), len(part) / len(batch), seed)
            for part, seed in zip(parts, seeds, strict=True)
        ]


class MicroBatches(Dataset[dict[str, Tensor] | RemoteError]):
    """A dataset indexed by micro-batch, whose augmentation is the same in any loader process."""

    def __init__(self, examples: Examples) -> None:
        self.examples = examples

    def __getitem__(self, micro_batch: MicroBatch) -> dict[str, Tensor] | RemoteError:
        try:
            return self.load(micro_batch)
        except StaError as error:
            if get_worker_info() is None:
                raise
            # `DataLoader` would drop its attributes, and put a traceback in its message.
            return RemoteError.of(error)

    def load(self, micro_batch: MicroBatch) -> dict[str, Tensor]:
        # The model draws from `seed` itself.
        torch.default_generator.manual_seed(micro_batch.seed + 1)
        return default_collate([self.examples[index] for index in micro_batch.indices])
