"""Choose the device and the precision."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sta_core.errors import StaError
from sta_core.hardware import PRECISION


def pick_device(choice: str) -> torch.device:
    """A command has called `usable_gpus` by now, which says why a GPU cannot be used."""
    if choice == "cuda" and not torch.cuda.is_available():
        raise StaError("device=cuda, but PyTorch finds no CUDA device")
    return torch.device("cuda" if choice != "cpu" and torch.cuda.is_available() else "cpu")


def device_of(model: Any) -> torch.device:
    return next(model.parameters()).device


def uses_bf16(device: torch.device, precision: str = "gpu") -> bool:
    """`precision` is bf16, fp32, `auto` for bf16 on any hardware that has it, or `gpu`.

    `gpu` is bf16 only on a GPU that has it, unless the running stage has settled the precision.
    """
    if precision == "gpu":
        precision = PRECISION.get()
    if precision in ("bf16", "fp32"):
        return precision == "bf16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return precision == "auto" and torch.cpu.get_capabilities().get("avx512_bf16", False)


def training_precision(choice: str, device: torch.device) -> str:
    """As Accelerate names it."""
    if choice == "auto" and device.type == "cuda":
        return "bf16" if uses_bf16(device) else "fp16"
    if choice == "fp16" and device.type == "cpu":
        raise StaError("train.precision=fp16 needs a GPU. On a CPU, use bf16 or fp32.")
    return "no" if choice in ("auto", "fp32") else choice


def fitting_examples(device: torch.device) -> int:
    """For a full-size STAformer, with room for larger encoders: 2 on 16 GB, and 11 on 80."""
    if device.type == "cpu":
        return 2
    return max(torch.cuda.get_device_properties(device).total_memory // (7 * 2**30), 1)


def with_bf16_layers[M: nn.Module](model: M) -> M:
    """Round once the weights that autocast would round for every batch. Norms stay in fp32."""
    for module in model.modules():
        if isinstance(module, nn.Linear | nn.Conv2d):
            module.bfloat16()
    return model


@contextmanager
def inference(
    model: Any, precision: str = "gpu"
) -> Iterator[Callable[[np.ndarray | Tensor], Tensor]]:
    """Turns gradients off, and gives a function that puts an array beside the module `model`."""
    device = device_of(model)
    reduced = torch.autocast(device.type, torch.bfloat16, uses_bf16(device, precision))
    with torch.inference_mode(), reduced:
        yield lambda array: torch.as_tensor(array).to(device)
