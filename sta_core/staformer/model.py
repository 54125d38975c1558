"""STAformer (Mur-Labadia et al., ECCV 2024)."""

from typing import Any

import torch
from torch import Tensor, nn

from sta_core.classes import Classes
from sta_core.encoders.patches import frame_by_frame, grid_of
from sta_core.encoders.protocols import Tokens
from sta_core.errors import StaError
from sta_core.settings.models import NO_VIDEO, StaformerSettings
from sta_core.staformer import encoders, inputs
from sta_core.staformer.attention import DualAttention
from sta_core.staformer.features import Features
from sta_core.staformer.head import Head
from sta_core.staformer.pooling import ConvPooling, FrameGuidedPooling, MeanPooling
from sta_core.staformer.pyramid import Pyramid
from sta_core.staformer.selection import Candidates
from sta_core.staformer.targets import Targets


class Staformer(nn.Module):
    """Stills are uint8 [N, H, W, 3] and clips [N, T, h, w, 3]; both cover the whole picture.

    `backbone` is a checkpoint's description of its encoders. Without it, they come from the hub.
    """

    def __init__(
        self, settings: StaformerSettings, classes: Classes, backbone: dict[str, Any] | None = None
    ) -> None:
        super().__init__()
        self.settings, self.backbone = settings, dict(backbone or {})
        self.image_encoder = encoders.image_encoder(settings, self.backbone)
        self.video_encoder = encoders.video_encoder(settings, self.backbone)
        # The wider encoder is narrowed to the other.
        width = scene_width = min(self.image_encoder.width, self._clip_encoder.width)
        self.narrow_image = _narrowing(self.image_encoder.width, width)
        if settings.video_encoder != NO_VIDEO:
            self._add_video_layers(width)
            if settings.quirks.class_mlp:
                scene_width = width // 2
                self.join_classes = nn.Sequential(
                    nn.Linear(2 * width, width), nn.ReLU(), nn.Linear(width, scene_width)
                )
        self.pyramid = Pyramid(width, settings.pyramid_width, settings.strides)
        self.head = Head(settings, scene_width, len(classes.nouns), len(classes.verbs))

    def losses(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """`boxes`, `nouns`, `verbs` and `ttcs` are padded to one length; padding has noun -1."""
        stored, scales = (batch["still"].shape[1], batch["still"].shape[2]), self.settings.scales
        shape = inputs.scaled(stored, scales[int(torch.randint(len(scales), ()))], self.settings)
        boxes = batch["boxes"].clone()
        boxes[..., 0::2] *= shape[1] / stored[1]
        boxes[..., 1::2] *= shape[0] / stored[0]
        targets = Targets(boxes, batch["nouns"] + 1, batch["verbs"] + 1, batch["ttcs"])
        return self.head.losses(self.features(batch["still"], batch["clip"], shape), targets)

    def candidates(self, stills: Tensor, clips: Tensor, count: int, boxed_nouns: int) -> Candidates:
        """With boxes in the pixels of `stills`."""
        stored = shape = (stills.shape[1], stills.shape[2])
        if self.settings.quirks.padding:
            shape = inputs.scaled(stored, 1, self.settings)
        found = self.head.candidates(self.features(stills, clips, shape), count, boxed_nouns)
        if shape != stored:
            found.boxes[..., 0::2] *= stored[1] / shape[1]
            found.boxes[..., 1::2] *= stored[0] / shape[0]
        return found

    def features(self, stills: Tensor, clips: Tensor, shape: tuple[int, int]) -> Features:
        """Of the stills as if they had that height and width."""
        settings = self.settings
        image = self.image_encoder(inputs.still_pixels(stills, shape, self.image_encoder, settings))
        image = Tokens(self.narrow_image(image.sequence), image.grid)
        if settings.video_encoder == NO_VIDEO:
            maps, scene = [image.feature_map()], image.sequence[:, 0]
        else:
            video = self._encode_clips(
                inputs.clip_pixels(clips, shape, self._clip_encoder, settings)
            )
            image, video = self.dual_attention(image, self.pooling(video))
            maps = [image.feature_map(), self.video_smoothing(video.feature_map())]
            scene = self._scene(image.sequence[:, 0], video.sequence[:, 0])
        canvas = inputs.canvas_of(shape)
        levels, enlargements = self.pyramid(maps, canvas)
        return Features(levels, enlargements, scene, shape, canvas)

    @property
    def _clip_encoder(self) -> Any:
        return self.video_encoder or self.image_encoder

    def _encode_clips(self, pixels: Tensor) -> Tokens:
        if self.video_encoder:
            video = self.video_encoder(pixels)
        else:
            video = frame_by_frame(self.image_encoder, pixels)
        return Tokens(self.narrow_video(video.sequence), video.grid)

    def _scene(self, image: Tensor, video: Tensor) -> Tensor:
        if self.settings.quirks.class_mlp:
            return self.join_classes(torch.cat([image, video], dim=1))
        return image + video

    def _add_video_layers(self, width: int) -> None:
        settings, encoder = self.settings, self._clip_encoder
        if width % (2 * settings.heads):
            raise StaError(
                f"staformer.heads ({settings.heads}) must divide half the token width ({width})"
            )
        self.narrow_video = _narrowing(encoder.width, width)
        self.pooling: nn.Module = MeanPooling()
        if settings.pooling == "frame_guided":
            self.pooling = FrameGuidedPooling(
                width, settings.heads, settings.quirks.scrambled_pooling
            )
        elif settings.pooling == "conv":
            self.pooling = ConvPooling(width, settings.clip_frames // encoder.tubelet)
        seen = inputs.seen_shape(self.image_encoder, settings.usual_still, settings)
        image_grid = self.backbone.get("image_grid", grid_of(seen, self.image_encoder.patch))
        self.dual_attention = DualAttention(
            width,
            settings.heads,
            (image_grid[0], image_grid[1]),
            grid_of(encoder.input_shape(settings.clip_shape), encoder.patch),
            settings.fusion,
            settings.quirks.sequential_attention,
        )
        self.video_smoothing = nn.Conv2d(width, width, 3, padding=1)


def _narrowing(own: int, width: int) -> nn.Module:
    return nn.Identity() if own == width else nn.Linear(own, width)
