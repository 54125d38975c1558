"""Settings of scene search. The joint encoder is that of the `encoder` section."""

from dataclasses import dataclass
from typing import Literal

from sta_core.settings.fields import Section, setting
from sta_core.settings.training import TrainingSettings


@dataclass(frozen=True)
class PoseSettings(Section):
    source: str = setting(
        "estimate", "An EPIC Fields JSON, a COLMAP model's folder, `estimate` or `none`"
    )
    rate: float = setting(
        0.0,
        "Numbered images a second, in poses and VISOR; 0 is EPIC's rate, or else the video's own",
        ge=0,
    )
    least_share: float = setting(
        0.5, "An estimate that places a smaller share of the frames is not used", ge=0, le=1
    )


@dataclass(frozen=True)
class MaskSettings(Section):
    model: str = setting("facebook/sam2.1-hiera-tiny", "A SAM 2 by hub name or folder")
    size: int = setting(1024, "Side of the square that it sees", ge=128, le=2048, multiple_of=32)
    grid: int = setting(32, "Point prompts along each side", gt=0, le=128)
    quality: float = setting(0.7, "The least IoU that SAM predicts for a kept mask", ge=0, le=1)
    stability: float = setting(0.85, "The least stability score of a kept mask", ge=0, le=1)
    overlap: float = setting(
        0.7, "A mask is dropped if kept ones cover this share of it", gt=0, le=1
    )
    least_area: float = setting(0.001, "The least share of the frame that a mask covers", gt=0)
    most: int = setting(64, "The most masklets tracked at once", gt=0, le=255)
    check_every: int = setting(10, "Tracked frames between looks at the uncovered area", gt=0)
    growth: float = setting(0.01, "It prompts again if that grew by this share of the frame", ge=0)
    stretch: int = setting(300, "Frames in one job. A masklet ends with its stretch", gt=0)


@dataclass(frozen=True)
class FieldSettings(Section):
    size: int = setting(256, "Short side of the frames that it learns from", ge=16, le=1080)
    resolution: int = setting(512, "Side of the background's finest planes", ge=16, le=4096)
    channels: int = setting(8, "Channels of each plane", gt=0, le=64)
    knots: float = setting(5.0, "Steps a second along the planes' time axis", gt=0, le=120)
    bins: int = setting(96, "Depths at which the proposal is asked", ge=4, le=1024)
    samples: int = setting(24, "Samples along a ray", ge=4, le=256)
    rays: int = setting(8192, "Rays a step", gt=0)
    steps: int = setting(10_000, "Training steps", gt=0)
    learning_rate: float = setting(0.05, "The peak rate", gt=0)


@dataclass(frozen=True)
class FeatureSettings(Section):
    width: int = setting(256, "Coefficients that an embedding is compressed to", gt=0, le=1024)
    resolution: int = setting(128, "Side of the features' planes", ge=8, le=2048)
    channels: int = setting(32, "Channels of each plane", gt=0, le=256)
    rays: int = setting(8192, "Rays a step", gt=0)
    steps: int = setting(5000, "Training steps", gt=0)
    learning_rate: float = setting(0.02, "The peak rate", gt=0)


@dataclass(frozen=True)
class IndexSettings(Section):
    size: int = setting(72, "Short side of the rendered feature frames", ge=8, le=1080)
    regions: int = setting(64, "Vectors that summarise each of them", gt=0, le=255)


@dataclass(frozen=True)
class AudioSettings(Section):
    model: str = setting(
        "laion/clap-htsat-fused", "A CLAP by hub name or folder; empty leaves the sound out"
    )
    window: float = setting(2.5, "Seconds of sound around each frame", gt=0, le=10)


@dataclass(frozen=True)
class TruthSettings(Section):
    actions: str = setting("", "EPIC's narrations CSV. With `masks`, test frames are held out")
    masks: str = setting("", "VISOR's sparse annotations of this video")
    mapping: str = setting("", "VISOR's frame_mapping.json")
    sounds: str = setting("", "EPIC-Sounds' CSV")

    def __post_init__(self) -> None:
        needed = (self.actions, self.masks, self.mapping)
        if any((*needed, self.sounds)) and not all(needed):
            raise ValueError("actions, masks and mapping are needed together")


@dataclass(frozen=True)
class SearchSettings(Section):
    alpha: float = setting(0.9, "The weight of sight; sound has the rest", ge=0, le=1)
    score: Literal["relevancy", "cosine"] = setting(
        "relevancy", "`relevancy` is the cosine's lead over the best negative, through a sigmoid"
    )
    negatives: tuple[str, ...] = setting(
        ("object", "things", "stuff", "texture"), "What a picture is also held to", min_length=1
    )
    sound_negatives: tuple[str, ...] = setting(
        ("sound", "noise", "silence"), "Likewise, for a sound", min_length=1
    )
    field: bool = setting(True, "False searches the masklets' embeddings, even with a field")
    hits: int = setting(6, "The most hits", gt=0, le=1000)
    gap: float = setting(1.0, "The least seconds between two hits", ge=0)


@dataclass(frozen=True)
class SceneSettings(Section):
    fps: float = setting(10.0, "Frames a second that are searched", gt=0, le=240)
    size: int = setting(540, "Short side of the stored frames, at most the video's", ge=16)
    poses: PoseSettings = PoseSettings()
    masks: MaskSettings = MaskSettings()
    field: FieldSettings = FieldSettings()
    features: FeatureSettings = FeatureSettings()
    index: IndexSettings = IndexSettings()
    audio: AudioSettings = AudioSettings()
    truth: TruthSettings = TruthSettings()
    search: SearchSettings = SearchSettings()


def schedule(steps: int, learning_rate: float) -> TrainingSettings:
    """For the training loop, to which a field's example is one step's rays."""
    return TrainingSettings(
        epochs=1,
        batch_size=1,
        optimiser="adam",
        learning_rate=learning_rate,
        weight_decay=0.0,
        warmup_steps=steps // 20,
        max_gradient_norm=0.0,
    )
