"""Build the two encoders that the settings name.

A *backbone* is what a checkpoint records of them beyond its settings. One that is not described
yet is loaded pretrained, and its description is added.
"""

from typing import Any

from sta_core.encoders import backbones
from sta_core.encoders.dinov2 import NativeDinov2
from sta_core.encoders.patches import PatchEncoder
from sta_core.encoders.tower import Tower
from sta_core.settings.models import EGOVLP, NO_VIDEO, PER_FRAME, SMALL, StaformerSettings


def image_encoder(settings: StaformerSettings, backbone: dict[str, Any]) -> PatchEncoder:
    if (name := settings.image_encoder) == SMALL:
        rows, columns = (int(side / settings.image_downscale) for side in settings.usual_still)
        return Tower(settings.image_tower, 1, (rows, columns))
    encoder: NativeDinov2 | backbones.HubEncoder
    if "native_dinov2" in backbone:
        encoder = NativeDinov2(**backbone["native_dinov2"])
    elif "image" in backbone:
        encoder = backbones.HubImageEncoder(backbone["image"], None)
    else:
        backbone["image"] = backbones.describe_image_encoder(name)
        encoder = backbones.HubImageEncoder(backbone["image"], name)
    encoder.train_last(settings.image_trained_blocks)
    return encoder


def video_encoder(settings: StaformerSettings, backbone: dict[str, Any]) -> PatchEncoder | None:
    """EgoVLPv2's tower is blank: its weights come from the store."""
    if (name := settings.video_encoder) in (NO_VIDEO, PER_FRAME):
        return None
    encoder: Tower | backbones.HubEncoder
    if name in (SMALL, EGOVLP):
        clip = settings.clip_frames, settings.clip_shape
        encoder = Tower(settings.video_tower, *clip, raw=settings.quirks.raw_video_tokens)
    elif "video" in backbone:
        encoder = backbones.HubVideoEncoder(backbone["video"], None)
    else:
        backbone["video"] = backbones.describe_video_encoder(name, settings.clip_frames)
        encoder = backbones.HubVideoEncoder(backbone["video"], name)
    if name != SMALL:
        encoder.train_last(settings.video_trained_blocks)
    return encoder
