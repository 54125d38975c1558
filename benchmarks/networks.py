"""STAformers with random weights, and generated frames for them. Only PyTorch's family is used."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.autograd import DeviceType
from torchvision.io import decode_jpeg, encode_jpeg

from sta_core.classes import Classes
from sta_core.encoders.pixels import IMAGENET_MEAN, IMAGENET_STD
from sta_core.settings.models import StaformerSettings
from sta_core.staformer.model import Staformer

# Of Ego4D v2.
CLASSES = Classes.numbered(128, 81)
DINOV2_WIDTHS = {"facebook/dinov2-base": 768, "facebook/dinov2-small": 384}
JPEG_QUALITY, DISTINCT_FRAMES = 92, 32


def random_staformer(settings: StaformerSettings) -> Staformer:
    width = DINOV2_WIDTHS[settings.image_encoder]
    shape = {"hidden_size": width, "num_attention_heads": width // 64, "image_size": 518}
    image = {
        "config": {"model_type": "dinov2", **shape},
        "mean": IMAGENET_MEAN,
        "std": IMAGENET_STD,
    }
    torch.manual_seed(0)
    model = Staformer(settings, CLASSES, {"image": image})
    torch.nn.init.normal_(model.pooling.out.weight, std=0.02)  # Zeros would hide the pooling.
    return model


def usual_shape(settings: StaformerSettings) -> tuple[int, int]:
    """The stored still of a 4:3 video."""
    rows, columns = (round(side / 32) * 32 for side in settings.usual_still)
    return rows, columns


def picture(shape: tuple[int, int], random: np.random.Generator) -> np.ndarray:
    """Blobs and grain. As a JPEG it takes two to three bits a pixel, like a real frame."""
    blobs = random.integers(0, 240, (shape[0] // 24 + 2, shape[1] // 24 + 2, 3), np.uint8)
    smooth = np.asarray(Image.fromarray(blobs).resize(shape[::-1], Image.Resampling.BILINEAR))
    return smooth + random.integers(0, 12, (*shape, 1), np.uint8)


class Jpegs:
    """A shard's stored frames, without the Parquet file around them."""

    def __init__(self, samples: int, frames: int, shape: tuple[int, int]) -> None:
        random, self.files = np.random.default_rng(frames), []
        for _ in range(DISTINCT_FRAMES):
            pixels = torch.from_numpy(picture(shape, random)).permute(2, 0, 1)
            self.files.append(encode_jpeg(pixels, JPEG_QUALITY))
        self.indices = random.integers(DISTINCT_FRAMES, size=(samples, frames))

    def __len__(self) -> int:
        return len(self.indices)

    def read(self, samples: slice) -> np.ndarray:
        indices = self.indices[samples]
        frames = np.stack(
            [decode_jpeg(self.files[i]).permute(1, 2, 0).numpy() for i in indices.flat]
        )
        return frames.reshape(*indices.shape, *frames.shape[1:])


def shard_of(settings: StaformerSettings, samples: int) -> tuple[Jpegs, Jpegs]:
    clips = Jpegs(samples, settings.clip_frames, settings.clip_shape)
    return Jpegs(samples, 1, usual_shape(settings)), clips


def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{torch.get_num_threads()} threads of {torch.cpu.get_capabilities()['cpu_name']}"


def busy_share(work: Callable[[], Any]) -> float:
    """The share of its time in which the GPU ran a kernel. Watching slows the host a little."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        started = time.perf_counter()
        work()
        torch.cuda.synchronize()
        seconds = time.perf_counter() - started
    events = profile.profiler.kineto_results.events()
    kernels = (e for e in events if e.device_type() == DeviceType.CUDA and "Memcpy" not in e.name())
    return sum(kernel.duration_ns() for kernel in kernels) / 1e9 / seconds
