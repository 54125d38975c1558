"""How each model trains, and on what."""

from dataclasses import dataclass
from typing import Literal

from sta_core.settings.fields import Section, setting


@dataclass(frozen=True)
class TrainingSettings(Section):
    epochs: int = setting(20, "Passes over the training data", gt=0)
    batch_size: int = setting(128, "Examples a step, over all devices", gt=0)
    micro_batch: int = setting(
        0,
        "Most examples on a device at once; gradients accumulate. 0 is no limit, and -1 is one for "
        "each 7 GiB of a GPU",
        ge=-1,
    )
    processes: int = setting(1, "Processes on each machine; 0 is one for each GPU", ge=0)
    optimiser: Literal["adamw", "adam"] = setting("adamw", "adamw, or adam with coupled decay")
    learning_rate: float = setting(2e-4, "The peak rate", gt=0)
    weight_decay: float = setting(1e-4, "The optimiser's decay", ge=0)
    warmup: float = setting(0.05, "Share of the steps over which the rate rises", ge=0, lt=1)
    warmup_steps: int = setting(5000, "The most steps over which it rises", ge=0)
    decay_epochs: tuple[int, ...] = setting(
        (), "The rate falls after each of these epochs. With none, it follows a cosine"
    )
    decay: float = setting(0.2, "What each fall multiplies the rate by", gt=0, le=1)
    max_gradient_norm: float = setting(5.0, "Longer gradients are shortened; 0 is no limit", ge=0)


@dataclass(frozen=True)
class StaformerTraining(TrainingSettings):
    start: str = setting("", "The name or URL of trained or imported weights to start from")
    validate: bool = setting(True, "Score the val split each epoch, and keep the best epoch")


@dataclass(frozen=True)
class TrainSettings(Section):
    # The paper's recipe.
    staformer: StaformerTraining = StaformerTraining(
        epochs=35,
        batch_size=8,
        micro_batch=-1,
        processes=0,
        optimiser="adam",
        learning_rate=5e-5,
        decay_epochs=(15, 20),
        max_gradient_norm=0.0,
    )
    zones: TrainingSettings = TrainingSettings()
    encoder: TrainingSettings = TrainingSettings(learning_rate=2e-3)
    hands: TrainingSettings = TrainingSettings(batch_size=16)
    hotspots: TrainingSettings = TrainingSettings(epochs=35, learning_rate=1e-4)
    with_val: bool = setting(False, "Train, and build the database, on train and val together")
    precision: Literal["auto", "bf16", "fp16", "fp32"] = setting(
        "auto", "`auto` is fp32 on a CPU. On a GPU it is bf16, or fp16 where that is lacking"
    )
    loaders: int = setting(
        -1,
        "Processes that load examples for each device; -1 is none on a CPU, and else up to 8",
        ge=-1,
    )
    checkpoint_minutes: float = setting(10.0, "Time between the states that it resumes from", ge=0)
    machines: int = setting(1, "Machines that run the same command on one store", gt=0)
    machine: int = setting(0, "This machine's number among them", ge=0)
    address: str = setting("", "HOST:PORT of machine 0, where they meet")

    def __post_init__(self) -> None:
        if self.machine >= self.machines:
            raise ValueError(f"machine ({self.machine}) must be under machines ({self.machines})")
        if self.machines > 1 and not self.address.rpartition(":")[2].isdigit():
            raise ValueError("several machines need an address, as HOST:PORT")
