"""The training loop of every model. A model provides `losses(batch)`, a dict of named losses."""

import logging
import math
import shutil
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.state import AcceleratorState
from accelerate.utils import broadcast, send_to_device, set_seed
from torch import Tensor, nn
from torch.utils.data import DataLoader

from sta_core.errors import StaError
from sta_core.hardware import usable_cores
from sta_core.progress import progress
from sta_core.settings.training import TrainingSettings
from sta_core.training.batches import BatchSampler, MicroBatch, MicroBatches
from sta_core.training.checkpoint_manager import CheckpointManager
from sta_core.training.devices import fitting_examples, pick_device, training_precision
from sta_core.training.examples import Examples
from sta_core.training.launch import RemoteError

log = logging.getLogger(__name__)
MAX_LOADERS = 8
SHARED_MEMORY, SPARE_SHARED_BYTES = "/dev/shm", 2**20
# A loader holds two batches ready and builds a third, and some batches are larger than the first.
BATCHES_PER_LOADER = 6


@dataclass(frozen=True)
class TrainingTask:
    """What to train: a model factory, its dataset and an optional validation function.

    `score(model, rank, processes)` returns metrics, and is called by every process together.
    """

    build: Callable[[], nn.Module]
    examples: Examples
    score: Callable[[Any, int, int], dict[str, float]] | None = None


class _Objective(nn.Module):
    """Exposes `model.losses` as `forward`, which is the method that DDP and autocast wrap."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        return self.model.losses(batch)  # type: ignore[operator]


class Trainer:
    """Trains one model with Accelerate. Under DDP, each process has its own `Trainer`.

    The model is initialised from `seed`. Error messages refer to its settings as `section`.`name`.
    """

    def __init__(
        self,
        name: str,
        task: TrainingTask,
        settings: TrainingSettings,
        seed: int = 0,
        device: str = "auto",
        precision: str = "auto",
        loaders: int = -1,
        section: str = "train",
    ) -> None:
        if not len(task.examples):
            raise StaError(f"The training split gives no examples for `sta train {name}`")
        self.name, self.task, self.settings, self.section = name, task, settings, section
        target = pick_device(device)
        # On a CPU, loader processes would only take cores from the model.
        cores = usable_cores() // max(torch.cuda.device_count(), 1)
        usual = 0 if target.type == "cpu" else min(cores, MAX_LOADERS)
        self.loaders = usual if loaders < 0 else loaders
        # Accelerate would hold a process to the first device and precision that it asked for.
        AcceleratorState._reset_state(reset_partial_state=True)
        self.accelerator = accelerator = Accelerator(
            cpu=target.type == "cpu",
            mixed_precision=training_precision(precision, target),
            # A hub model may have a last norm that its patches do not pass through.
            kwargs_handlers=[DistributedDataParallelKwargs(find_unused_parameters=True)],
        )
        self.rank, self.processes = accelerator.process_index, accelerator.num_processes
        if settings.micro_batch < 0:
            # Every process must cut the steps alike, whatever its own GPU holds.
            own = torch.tensor([fitting_examples(accelerator.device)], device=accelerator.device)
            settings = replace(settings, micro_batch=int(accelerator.gather(own).min()))
        self.sampler = BatchSampler(task.examples, settings, seed, self.processes)
        set_seed(seed)
        self.model = task.build().train()
        self.objective = accelerator.prepare(_Objective(self.model))
        self.trained = [weight for weight in self.model.parameters() if weight.requires_grad]
        kind = torch.optim.Adam if settings.optimiser == "adam" else torch.optim.AdamW
        optimiser = kind(self.trained, weight_decay=settings.weight_decay, fused=True)
        self.optimiser = accelerator.prepare(optimiser)
        self.parts = {"model": self.model, "optimiser": self.optimiser}
        if accelerator.scaler:
            self.parts["scaler"] = accelerator.scaler

    def fit(self, checkpoints: CheckpointManager, url: str) -> None:
        """Train from the last checkpoint, and write the best or last weights to `url`."""
        sampler, is_main = self.sampler, self.rank == 0
        if done := checkpoints.resume(self.parts):
            log.info("Resuming %s after step %d of %d", self.name, done, sampler.steps)
            if is_main and done % sampler.epoch_steps == 0:
                checkpoints.keep_weights(self.model)
        # All must have read the state before the first replaces or removes it.
        self.accelerator.wait_for_everyone()
        batches = self._batches(done)
        with progress(f"train {self.name}", sampler.steps - done, "steps", not is_main) as bar:
            for step, micro_batches in enumerate(sampler.from_step(done), done + 1):
                values = self._step(step, micro_batches, batches)
                if step == sampler.steps:
                    self._check_final_weights(micro_batches)
                scored = self._validate(step, checkpoints)
                if not is_main:
                    continue
                checkpoints.note(step, values)
                if (ends := scored or step == sampler.steps) or checkpoints.due():
                    checkpoints.keep_state(step, self.parts, scored)
                if ends:
                    checkpoints.keep_weights(self.model)
                bar.set_postfix(loss=values["loss/total"], refresh=False)
                bar.update()
        if is_main:
            checkpoints.finish(url)
            log.info("Trained %s on %d examples", self.name, len(self.task.examples))
        self.accelerator.wait_for_everyone()
        self.accelerator.free_memory()

    def _batches(self, done: int) -> Iterator[dict[str, Tensor]]:
        steps = self.sampler.from_step(done)
        on_cpu, loaders = self.accelerator.device.type == "cpu", self._loaders_that_fit()
        loader = DataLoader(
            MicroBatches(self.task.examples),
            batch_size=None,
            sampler=(
                micro_batch
                for micro_batches in steps
                for micro_batch in micro_batches[self.rank :: self.processes]
            ),
            num_workers=loaders,
            multiprocessing_context="spawn" if loaders else None,  # s3fs does not survive a fork
            pin_memory=not on_cpu,
        )
        return map(_batch_or_raise, loader)

    def _loaders_that_fit(self) -> int:
        """Cap the loader processes by the free shared memory, of which Docker gives only 64 MB."""
        if not (self.loaders and Path(SHARED_MEMORY).is_dir()):
            return self.loaders
        batch = MicroBatches(self.task.examples).load(next(self.sampler.from_step(0))[0])
        size = sum(tensor.nbytes for tensor in batch.values()) * self.processes
        free = shutil.disk_usage(SHARED_MEMORY).free - SPARE_SHARED_BYTES
        if (fitting := max(free // (size * BATCHES_PER_LOADER), 0)) < self.loaders:
            log.warning(
                "%s has room for %d of the %d loader processes, so training may be slow. "
                "In Docker, give it more with --shm-size.",
                *(SHARED_MEMORY, fitting, self.loaders),
            )
        return min(fitting, self.loaders)

    def _step(
        self, step: int, micro_batches: list[MicroBatch], batches: Iterator[dict[str, Tensor]]
    ) -> dict[str, float]:
        accelerator, own, rows = self.accelerator, micro_batches[self.rank :: self.processes], []
        for micro_batch in own:
            batch = send_to_device(next(batches), accelerator.device, non_blocking=True)
            torch.default_generator.manual_seed(micro_batch.seed)
            if accelerator.device.type == "cuda":
                torch.cuda.manual_seed(micro_batch.seed)
            with nullcontext() if micro_batch is own[-1] else accelerator.no_sync(self.objective):
                losses = self.objective(batch)
                rows.append(torch.stack(list(losses.values())))
                # DDP averages over the processes.
                accelerator.backward(rows[-1].sum() * micro_batch.share * self.processes)
        # Every process sees every loss, so that all of them stop together.
        gathered = accelerator.gather(torch.stack(rows).detach()[None]).cpu()
        by_micro_batch = gathered.transpose(0, 1).flatten(0, 1)
        self._check_finite(step, micro_batches, list(losses), by_micro_batch)
        if limit := self.settings.max_gradient_norm:
            accelerator.clip_grad_norm_(self.trained, limit)
        rate = learning_rate(step - 1, self.sampler.epoch_steps, self.settings)
        self.optimiser.param_groups[0]["lr"] = rate
        self.optimiser.step()
        self.optimiser.zero_grad()
        means = (
            torch.tensor([micro_batch.share for micro_batch in micro_batches]) @ by_micro_batch
        ).tolist()
        named = {f"loss/{name}": mean for name, mean in zip(losses, means, strict=True)}
        return {**named, "loss/total": sum(means), "learning_rate": rate}

    def _check_final_weights(self, micro_batches: list[MicroBatch]) -> None:
        """Raise if the last update diverged, which no step's loss would have shown."""
        batch = send_to_device(
            MicroBatches(self.task.examples).load(micro_batches[0]), self.accelerator.device
        )
        with torch.no_grad(), self.accelerator.autocast():
            losses = _Objective(self.model.eval())(batch).values()
        self.model.train()
        if not all(values.isfinite().all() for values in (*losses, *self.trained)):
            raise StaError(
                f"Training {self.name} diverged: after the last step, its outputs are not finite. "
                f"No weights were published. Lower {self.section}.{self.name}.learning_rate."
            )

    def _check_finite(
        self, step: int, micro_batches: list[MicroBatch], names: list[str], losses: Tensor
    ) -> None:
        for micro_batch, row in zip(micro_batches, losses.tolist(), strict=True):
            if broken := [n for n, loss in zip(names, row, strict=True) if not math.isfinite(loss)]:
                samples = ", ".join(map(self.task.examples.name, micro_batch.indices))
                raise StaError(
                    f"Training {self.name} stopped in step {step}: the {', '.join(broken)} loss is "
                    f"not finite on {samples}. "
                    "Check those samples' labels, or lower "
                    f"{self.section}.{self.name}.learning_rate."
                )

    def _validate(self, step: int, checkpoints: CheckpointManager) -> bool:
        epoch, into = divmod(step, self.sampler.epoch_steps)
        if into or not self.task.score:
            return False
        # Each process has its own running statistics, and the first one's are those saved.
        broadcast(list(self.model.buffers()))
        checkpoints.scores.append(self.task.score(self.model.eval(), self.rank, self.processes))
        self.model.train()
        if self.rank == 0:
            figures = ", ".join(
                f"{name} {value:.2f}" for name, value in checkpoints.scores[-1].items()
            )
            log.info("%s, epoch %d: %s", self.name, epoch, figures)
        return True


def _batch_or_raise(batch: dict[str, Tensor] | RemoteError) -> dict[str, Tensor]:
    if isinstance(batch, RemoteError):
        raise batch.rebuild()
    return batch


def learning_rate(step: int, epoch_steps: int, settings: TrainingSettings) -> float:
    """The rate of the 0-based `step`: linear warm-up, then step decay or a cosine.

    A closed form needs no saved state, and resumes to the bit.
    """
    steps = settings.epochs * epoch_steps
    warmup_steps = max(min(round(settings.warmup * steps), settings.warmup_steps), 1)
    if step < warmup_steps:
        factor = (step + 1) / warmup_steps
    elif settings.decay_epochs:
        factor = settings.decay ** sum(step >= e * epoch_steps for e in settings.decay_epochs)
    else:
        factor = (1 + math.cos(math.pi * (step - warmup_steps) / max(steps - warmup_steps, 1))) / 2
    return settings.learning_rate * factor
