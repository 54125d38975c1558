"""What every encoder that cuts its input into patches shares."""

from torch import Tensor, nn

from sta_core.encoders.pixels import IMAGENET_MEAN, IMAGENET_STD
from sta_core.encoders.protocols import Tokens


class PatchEncoder(nn.Module):
    """A TokenEncoder of any whole number of patches, with ImageNet's statistics."""

    tubelet = 1  # Consecutive frames that one token covers.

    def __init__(self, width: int, patch: int) -> None:
        super().__init__()
        self.width, self.patch = width, patch
        self.mean: tuple[float, ...] = IMAGENET_MEAN
        self.std: tuple[float, ...] = IMAGENET_STD

    def input_shape(self, wanted: tuple[int, int]) -> tuple[int, int]:
        rows, columns = grid_of(wanted, self.patch)
        return rows * self.patch, columns * self.patch


def grid_of(shape: tuple[int, ...], patch: int) -> tuple[int, int]:
    """Whole patches in the last two sides of `shape`."""
    return max(shape[-2] // patch, 1), max(shape[-1] // patch, 1)


def frame_by_frame(encoder: nn.Module, clips: Tensor) -> Tokens:
    """An image encoder as a video encoder. The class token is the mean of the frames'."""
    frames = encoder(clips.flatten(0, 1))
    sequence = frames.sequence.unflatten(0, clips.shape[:2])
    summary = Tokens(sequence[:, :, :1].mean(dim=1), frames.grid)
    return summary.with_patches(sequence[:, :, 1:].flatten(1, 2))
