"""Fit a field, or its features, with the training loop that every model shares."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from sta_core.scenes.cameras import Cameras
from sta_core.scenes.rays import Rig, kept
from sta_core.settings.scenes import schedule
from sta_core.training.checkpoint_manager import CheckpointManager
from sta_core.training.examples import Examples
from sta_core.training.loop import Trainer, TrainingTask


class Colours(nn.Module):
    """`field` has `losses(rays, colours)`. The frames lie on its device, where rays are drawn."""

    def __init__(self, field: nn.Module, cameras: Cameras, frames: np.ndarray, rays: int) -> None:
        super().__init__()
        self.field, self.rig, self.rays = field, Rig(cameras), rays
        self.colours = kept(torch.from_numpy(frames).view(-1, 3))

    def losses(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        numbers = self.rig.draw(self.rays)
        return self.field.losses(self.rig(numbers), self.colours[numbers] / 255)  # type: ignore[operator]


class _Steps(Examples):
    """The loop seeds each step, and that seed picks the rays."""

    def __init__(self, count: int) -> None:
        self.count = count

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> dict[str, np.ndarray]:
        return {}

    def name(self, index: int) -> str:
        return "this scene's rays"


def fit(
    name: str,
    build: Callable[[], nn.Module],
    steps: int,
    learning_rate: float,
    checkpoints: CheckpointManager,
    url: str,
    seed: int = 0,
    device: str = "auto",
    precision: str = "fp32",
) -> nn.Module:
    task, recipe = TrainingTask(build, _Steps(steps)), schedule(steps, learning_rate)
    trainer = Trainer(name, task, recipe, seed, device, precision, loaders=0, section="scene")
    trainer.fit(checkpoints, url)
    return trainer.model.eval()
