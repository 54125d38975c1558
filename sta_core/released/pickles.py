"""Take the tensors out of a PyTorch checkpoint, without running anything that it names."""

import pickle
import sys
from collections import OrderedDict
from typing import Any, BinaryIO

import torch
from torch import Tensor

from sta_core import limits
from sta_core.errors import StaError
from sta_core.store.files import reading


class _Setting:
    """Stands in for the trainer's configuration objects, which are dicts or hold one."""

    def __new__(cls, *_: Any) -> Any:
        return OrderedDict()


class _Value:
    """Stands in for the objects of NumPy and of Python itself, whose state can be anything."""

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, _: Any) -> None:
        pass


def load_data(url: str) -> Any:
    """PyTorch's own restricted reader, with an inert stand-in for each class that it refuses."""
    with reading(url, limits.CHECKPOINT_BYTES) as file:
        try:
            names = _refused_names(file)
            inert: Any = [(_Value if _is_library(name) else _Setting, name) for name in names]
            with torch.serialization.safe_globals(inert):
                return torch.load(file, "cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            raise StaError(
                f"{url} holds something other than tensors and settings, and was not run. "
                "Did its download finish?"
            ) from error
        except (ValueError, TypeError, LookupError, RuntimeError, EOFError) as error:
            raise StaError(
                f"{url} is not a whole PyTorch checkpoint. Did its download finish? ({error})"
            ) from error


def _refused_names(file: BinaryIO) -> list[str]:
    """PyTorch cannot list those of a file from before its version 1.6, which is no ZIP."""
    is_zip = file.read(2) == b"PK"
    file.seek(0)
    names = torch.serialization.get_unsafe_globals_in_checkpoint(file) if is_zip else []
    file.seek(0)
    return names


def _is_library(name: str) -> bool:
    return name.partition(".")[0] in {"numpy", *sys.stdlib_module_names} - {"collections"}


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
