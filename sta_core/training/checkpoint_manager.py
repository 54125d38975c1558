"""Save and resume a training run: its state, best and last weights, and TensorBoard logs."""

import io
import logging
import pickle
import time
import zipfile
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import nn

from sta_core.errors import StaError
from sta_core.store import files
from sta_core.store.tables import check_version

log = logging.getLogger(__name__)
FORMAT_VERSION = 1
STATE, BEST, LAST, SCORES = "state.pt", "best.safetensors", "last.safetensors", "scores.json"
EVENTS = "events.out.tfevents."
LOG_EVERY_STEPS = 20


@dataclass
class CheckpointManager:
    """Manages one training run's folder, saving its state every `minutes`.

    `save(url, model)` writes weights for inference. `scores` has each epoch's validation metrics.
    """

    folder: str
    save: Callable[[str, nn.Module], None]
    minutes: float = 10.0
    scores: list[dict[str, float]] = field(default_factory=list)
    _saved_step: int = 0
    _saved_at: float = 0.0
    _points: dict[tuple[str, int], list[float]] = field(default_factory=lambda: defaultdict(list))

    @property
    def result(self) -> str:
        return f"{self.folder}/{BEST if self.scores else LAST}"

    def resume(self, parts: dict[str, Any]) -> int:
        """Load the saved state into `parts`, and return its step: 0 if it is absent or damaged."""
        self._saved_at = time.monotonic()
        if not files.exists(url := f"{self.folder}/{STATE}"):
            return 0
        if (state := _read_state(url)) is None:
            log.warning("%s is damaged, so training starts again from its first step", url)
            return 0
        # An fp16 run's gradient scaler has no part in a bf16 run, and the reverse.
        for name in parts.keys() & state.keys():
            parts[name].load_state_dict(state[name])
        self.scores, self._saved_step = state["scores"], state["step"]
        return self._saved_step

    def note(self, step: int, values: dict[str, float]) -> None:
        """Log a step's scalars. TensorBoard gets their mean over a few steps."""
        for name, value in values.items():
            self._points[name, (step - 1) // LOG_EVERY_STEPS].append(value)

    def due(self) -> bool:
        return time.monotonic() - self._saved_at >= 60 * self.minutes

    def keep_state(self, step: int, parts: dict[str, Any], scored: bool) -> None:
        """Save the state dicts of `parts`, and flush the logged scalars."""
        self._write_events(step, scored)
        state = {name: part.state_dict() for name, part in parts.items()}
        # Given a path, PyTorch would not say why a write failed.
        with files.writing(f"{self.folder}/{STATE}") as partial, partial.open("wb") as file:
            progress = {"version": FORMAT_VERSION, "step": step, "scores": self.scores}
            torch.save(state | progress, file)
        self._saved_step, self._saved_at = step, time.monotonic()

    def keep_weights(self, model: nn.Module) -> None:
        """Save the last weights, and the best if this epoch is.

        Call it after `keep_state`, so that resuming repeats it if a kill cuts it short.
        """
        self.save(f"{self.folder}/{LAST}", model)
        if self.scores:
            # Overall ranks the leaderboard. Noun decides while that is still nought.
            best = max(self.scores, key=lambda scores: (scores["overall"], scores["noun"]))
            if best is self.scores[-1]:
                files.copy(f"{self.folder}/{LAST}", f"{self.folder}/{BEST}")
            summary = {"best_epoch": self.scores.index(best) + 1, "epochs": self.scores}
            files.write_json(f"{self.folder}/{SCORES}", summary)

    def finish(self, url: str) -> None:
        """Copy the result to `url`, and free the state, which is twice its size."""
        files.copy(self.result, url)
        files.remove(f"{self.folder}/{STATE}")

    def _write_events(self, step: int, scored: bool) -> None:
        """Write the scalars since the last save to an event file, which a replay overwrites."""
        from torch.utils.tensorboard import SummaryWriter

        if not self._saved_step:
            # An abandoned attempt's stretches may have begun at other steps.
            for name in files.names_in(self.folder):
                if name.startswith(EVENTS):
                    files.remove(f"{self.folder}/{name}")
        with TemporaryDirectory() as folder:
            with closing(SummaryWriter(folder)) as writer:
                for (name, point), values in self._points.items():
                    place = min((point + 1) * LOG_EVERY_STEPS, step)
                    writer.add_scalar(name, sum(values) / len(values), place)
                for name, value in self.scores[-1].items() if scored else ():
                    writer.add_scalar(f"val/{name}", value, step)
            events = str(next(Path(folder).iterdir()))
            files.copy(events, f"{self.folder}/{EVENTS}{self._saved_step:010d}")
        self._points.clear()


def _read_state(url: str) -> dict[str, Any] | None:
    """The saved state, or None if it is damaged. One that is whole but too new is refused."""
    # Read apart from parsing, so that a fault of the storage is never taken for damage.
    file = io.BytesIO(files.read_bytes(url))
    if not _is_intact(file):
        return None
    file.seek(0)
    try:
        state = torch.load(file, "cpu", weights_only=True)
    except RuntimeError:
        return None  # PyTorch reads some fields of the ZIP's headers that `zipfile` ignores.
    except pickle.UnpicklingError as error:
        raise StaError(
            f"{url} is not a training state that this release can read. "
            "Upgrade, or delete it to train from the start."
        ) from error
    check_version(url, state["version"], FORMAT_VERSION)
    return state


def _is_intact(file: io.BytesIO) -> bool:
    """Check the CRC that `torch.save` writes for each record, and `torch.load` ignores."""
    try:
        with zipfile.ZipFile(file) as archive:
            # PyTorch would skip a record whose attributes mark a folder, and leave a tensor unset.
            has_attributes = any(record.external_attr for record in archive.infolist())
            return not has_attributes and archive.testzip() is None
    except Exception:  # A flipped bit can select any decompressor, and each has its own errors.
        return False
