"""Temporal pooling: from the tokens of a clip to those of one frame."""

from torch import Tensor, nn

from sta_core.encoders.layers import attend
from sta_core.encoders.protocols import Tokens


class FrameGuidedPooling(nn.Module):
    """Eq. 1: the last frame's tokens query all frames, which aligns the clip with the still."""

    def __init__(self, width: int, heads: int, scrambled: bool = False) -> None:
        super().__init__()
        self.heads, self.scrambled = heads, scrambled
        self.query, self.key, self.value = (nn.Linear(width, width // 2) for _ in range(3))
        self.out = nn.Linear(width // 2, width)
        # It starts as the last frame alone.
        nn.init.zeros_(self.out.weight)
        nn.init.zeros_(self.out.bias)

    def forward(self, video: Tokens) -> Tokens:
        patches, last = video.sequence[:, 1:], video.by_frame()[:, -1]
        parts: list[Tensor] = [self.query(last), self.key(patches), self.value(patches)]
        if self.scrambled:
            parts = [part.mT.reshape(part.shape) for part in parts]
        query, key, value = parts
        return video.with_patches(last + self.out(attend(query, key, value, self.heads)))


class MeanPooling(nn.Module):
    def forward(self, video: Tokens) -> Tokens:
        return video.with_patches(video.by_frame().mean(dim=1))


class ConvPooling(nn.Module):
    """A convolution as long as the clip and one patch wide, which is a linear layer."""

    def __init__(self, width: int, frames: int) -> None:
        super().__init__()
        self.mix = nn.Linear(frames * width, width)

    def forward(self, video: Tokens) -> Tokens:
        return video.with_patches(self.mix(video.by_frame().transpose(1, 2).flatten(2)))
