"""Turn stored frames into network input, on the device that holds them."""

import torch
from torch import Tensor, nn

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def normalise(
    frames: Tensor,
    mean: tuple[float, ...] = IMAGENET_MEAN,
    std: tuple[float, ...] = IMAGENET_STD,
) -> Tensor:
    """uint8 [..., H, W, 3] to float [..., 3, H, W]."""
    offset, spread = torch.tensor([mean, std], device=frames.device) * 255
    return ((frames - offset) / spread).movedim(-1, -3)


def resize(pixels: Tensor, shape: tuple[int, int], antialias: bool = True) -> Tensor:
    """[..., C, H, W]."""
    if pixels.shape[-2:] == shape:
        return pixels
    images = pixels.flatten(0, -4)
    resized = nn.functional.interpolate(images, shape, mode="bilinear", antialias=antialias)
    return resized.unflatten(0, pixels.shape[:-3])
