"""Find the GPUs and cores that this process may use, without importing PyTorch where it can."""

import ctypes
import json
import logging
import os
import re
import subprocess
import sys
from contextvars import ContextVar
from functools import cache
from glob import glob
from pathlib import Path
from typing import NamedTuple

from sta_core.errors import SharedFault

log = logging.getLogger(__name__)
NVIDIA_DEVICES = "/dev/nvidia[0-9]*"
# PyTorch's ROCm builds offer these GPUs as `cuda` too.
AMD_DEVICE = "/dev/kfd"
QUERY_SECONDS = 30
FIRST_BF16_CAPABILITY = 8.0  # Ampere
# That of the running stage's key, so that its models compute in no other.
PRECISION = ContextVar("precision", default="gpu")


class Hardware(NamedTuple):
    """What settles a precision of `auto`."""

    gpu: bool
    bf16: bool


def local_hardware(choice: str) -> Hardware:
    """For the setting `device`. It asks PyTorch only where there is a GPU and no `nvidia-smi`."""
    if _shuns_gpus(choice) or not (_nvidia_gpus() or _has_gpu_driver()):
        flags = Path("/proc/cpuinfo")
        return Hardware(False, flags.exists() and "avx512_bf16" in flags.read_text())
    if capabilities := re.findall(r"^\d+\.\d+$", _ask_nvidia("compute_cap"), re.MULTILINE):
        return Hardware(True, min(map(float, capabilities)) >= FIRST_BF16_CAPABILITY)
    return Hardware(True, True) if usable_gpus(choice) else local_hardware("cpu")


def usable_cores() -> int:
    """Slurm and taskset grant some of a machine's cores, and `os.cpu_count` counts them all."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def announce_device(choice: str, scheduler: str = "") -> str:
    """Say where the models will run: here, or on the workers of another `scheduler`."""
    device = f"the workers of {scheduler}" if scheduler else describe_device(choice)
    log.info("Device: %s", device)
    return device


def describe_device(choice: str) -> str:
    gpus, cores = usable_gpus(choice), usable_cores()
    return f"cuda ({', '.join(gpus)})" if gpus else f"cpu ({cores} core{'s' * (cores > 1)})"


def usable_gpus(choice: str) -> list[str]:
    """Their names, for the setting `device`. A GPU that PyTorch cannot use is an error.

    A run would otherwise crawl on the CPU for days, or fail in its first kernel.
    """
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if _shuns_gpus(choice):
        return []
    installed = _nvidia_gpus()
    if choice == "auto" and not (installed or _has_gpu_driver()):
        return []
    names, cause = _ask_pytorch(visible)
    if cause and installed:
        raise SharedFault(
            f"This machine has a GPU ({installed}), and PyTorch cannot use it: {cause}. Update the "
            "driver, install a PyTorch that was built for it, or set device=cpu."
        )
    if cause and choice == "cuda":
        raise SharedFault(f"device=cuda, but PyTorch finds no CUDA device that it can use: {cause}")
    return names


def _shuns_gpus(choice: str) -> bool:
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles")
    return choice == "cpu" or (choice == "auto" and hidden)


def _has_gpu_driver() -> bool:
    """Saves the seconds that PyTorch takes to import. CUDA loads its driver by this name."""
    try:
        return os.path.exists(AMD_DEVICE) or bool(ctypes.CDLL("libcuda.so.1"))
    except OSError:
        return False


@cache
def _nvidia_gpus() -> str:
    """In words, or nothing. A Slurm job without a GPU may see device files that it cannot open."""
    if listed := _ask_nvidia("name,driver_version"):
        return listed.splitlines()[0].replace(", ", ", driver ")
    return next((path for path in glob(NVIDIA_DEVICES) if os.access(path, os.R_OK | os.W_OK)), "")


def _ask_nvidia(facts: str) -> str:
    """A line for each GPU, or nothing."""
    query = ["nvidia-smi", f"--query-gpu={facts}", "--format=csv,noheader"]
    try:
        listed = subprocess.run(query, capture_output=True, text=True, timeout=QUERY_SECONDS)
    except OSError, subprocess.TimeoutExpired:
        return ""
    return "" if listed.returncode else listed.stdout.strip()


@cache
def _ask_pytorch(_visible: str | None) -> tuple[list[str], str]:
    if (torch := sys.modules.get("torch")) and not torch.cuda.is_available():
        return _try_gpus()
    # In another process: PyTorch would take half of a driver's memory, and some of each GPU's.
    asked = subprocess.run([sys.executable, "-P", "-m", __name__], capture_output=True, text=True)
    if asked.returncode:
        return [], (asked.stderr.strip().splitlines() or ["it crashed"])[-1]
    names, cause = json.loads(asked.stdout.splitlines()[-1])
    return names, cause


def _try_gpus() -> tuple[list[str], str]:
    """Their names, or why there are none. A GPU that is too old fails only when a kernel runs."""
    import torch

    try:
        count = max(torch.cuda.device_count(), 1)
        for index in range(count):
            torch.ones(1, device=f"cuda:{index}").add_(1).item()
        return [torch.cuda.get_device_name(index) for index in range(count)], ""
    except (RuntimeError, AssertionError) as error:
        return [], f"{str(error).splitlines()[0].rstrip('.')} (PyTorch {torch.__version__})"


if __name__ == "__main__":
    print(json.dumps(_try_gpus()))
