"""Choose the device and the precision."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from sta_core.errors import StaError


def pick_device(choice: str) -> torch.device:
    if choice == "cuda" and not torch.cuda.is_available():
        raise StaError("device=cuda, but PyTorch finds no CUDA device")
    return torch.device("cuda" if choice != "cpu" and torch.cuda.is_available() else "cpu")


def uses_bf16(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def training_precision(choice: str, device: torch.device) -> str:
    """As Accelerate names it."""
    if choice == "auto" and device.type == "cuda":
        return "bf16" if uses_bf16(device) else "fp16"
    if choice == "fp16" and device.type == "cpu":
        raise StaError("train.precision=fp16 needs a GPU. On a CPU, use bf16 or fp32.")
    return "no" if choice in ("auto", "fp32") else choice


@contextmanager
def inference(model: Any) -> Iterator[Callable[[np.ndarray], torch.Tensor]]:
    """Turns gradients off, and gives a function that puts an array beside the module `model`."""
    device = next(model.parameters()).device
    with torch.inference_mode(), torch.autocast(device.type, torch.bfloat16, uses_bf16(device)):
        yield lambda array: torch.from_numpy(array).to(device)
