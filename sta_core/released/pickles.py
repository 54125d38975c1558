"""Take the tensors out of a PyTorch checkpoint, without running anything that it names."""

import pickle
from collections import OrderedDict
from typing import Any

import torch
from torch import Tensor

from sta_core import limits
from sta_core.errors import StaError
from sta_core.store.files import reading


class _Setting:
    """Stands in for the trainer's configuration objects, which are dicts or hold one."""

    def __new__(cls, *_: Any) -> Any:
        return OrderedDict()


class _Number:
    """Stands in for NumPy's objects, whose state is a tuple."""

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, _: Any) -> None:
        pass


def load_data(url: str) -> Any:
    """PyTorch's own restricted reader, with an inert stand-in for each class that it refuses."""
    with reading(url, limits.CHECKPOINT_BYTES) as file:
        try:
            names = torch.serialization.get_unsafe_globals_in_checkpoint(file)
            file.seek(0)
            inert: Any = [(_Number if n.startswith("numpy.") else _Setting, n) for n in names]
            with torch.serialization.safe_globals(inert):
                return torch.load(file, "cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            raise StaError(
                f"{url} holds more than tensors and settings, and was not run"
            ) from error
        except (ValueError, TypeError, LookupError, RuntimeError, EOFError) as error:
            raise StaError(
                f"{url} is not a whole PyTorch checkpoint. Did its download finish? ({error})"
            ) from error


def load_tensors(url: str, under: str, prefix: str = "") -> dict[str, Tensor]:
    """The state under the key `under`, or the whole file if it is only that, less `prefix`."""
    content = load_data(url)
    state = content.get(under, content) if isinstance(content, dict) else None
    if not (
        isinstance(state, dict)
        and state
        and all(isinstance(key, str) and isinstance(value, Tensor) for key, value in state.items())
    ):
        raise StaError(f"{url} has no tensors under {under!r}")
    return {name.removeprefix(prefix): tensor for name, tensor in state.items()}
