"""Turn stored frames into network input, on the device that holds them."""

import numpy as np
import torch
from torch import Tensor, nn

from sta_core.encoders.constants import constant

CLIP_MEAN, CLIP_STD = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def normalise(
    frames: Tensor,
    mean: tuple[float, ...] = IMAGENET_MEAN,
    std: tuple[float, ...] = IMAGENET_STD,
) -> Tensor:
    """uint8 [..., H, W, 3] to float [..., 3, H, W]."""
    # By whole rows: a CPU cannot vectorise a loop over three channels.
    offset, spread = _statistics(mean, std, frames.shape[-2], frames.device)
    return (frames.flatten(-2) - offset).div_(spread).unflatten(-1, (-1, 3)).movedim(-1, -3)


def resize(pixels: Tensor, shape: tuple[int, int], antialias: bool = True) -> Tensor:
    """[..., C, H, W]."""
    if pixels.shape[-2:] == shape:
        return pixels
    images = pixels.flatten(0, -4)
    resized = nn.functional.interpolate(images, shape, mode="bilinear", antialias=antialias)
    return resized.unflatten(0, pixels.shape[:-3])


def middle[Frames: (Tensor, np.ndarray)](frames: Frames, side: int) -> Frames:
    """That square of [..., H, W, 3], placed as by torchvision's CenterCrop."""
    top, left = (max(round((length - side) / 2), 0) for length in frames.shape[-3:-1])
    return frames[..., top : top + side, left : left + side, :]


@constant
def _statistics(
    mean: tuple[float, ...], std: tuple[float, ...], width: int, device: torch.device
) -> Tensor:
    return (torch.tensor([mean, std], device=device) * 255.0).repeat(1, width)
