"""Settings that shape a network. Training stores them with the weights."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from sta_core.settings.fields import Section, setting

SMALL, EGOVLP, PER_FRAME, NO_VIDEO = "small", "egovlp", "per_frame", "none"
TRAINED, IMPORTED = "trained", "imported"
STILL_MULTIPLE = 32  # Of the sides that the pyramid covers.
MAX_ASPECT = 1333 / 800  # A still's long side over its stated size, as in torchvision.
HAND_SLOTS, PATH_STEPS = 2, 4
TTC_STEP = 0.1  # Seconds that one bin of a time-to-contact distribution covers.


@dataclass(frozen=True)
class TowerSettings(Section):
    width: int = setting(768, "Token width", gt=0, multiple_of=4)
    depth: int = setting(12, "Blocks", ge=0)
    heads: int = setting(12, "Attention heads", gt=0)
    patch: int = setting(16, "Patch side in pixels, a power of two", gt=1)
    conv_stem: bool = setting(
        False, "Embed patches with stacked convolutions, which learn sooner from little data"
    )

    def __post_init__(self) -> None:
        if self.width % self.heads:
            raise ValueError(f"heads ({self.heads}) must divide width ({self.width})")
        if self.patch.bit_count() != 1:
            raise ValueError(f"patch ({self.patch}) must be a power of two")


@dataclass(frozen=True)
class EgoVlpSettings(Section):
    """What `sta import egovlp` found in the file."""

    tower: TowerSettings = TowerSettings()
    frames: int = setting(4, "Frames that it was trained on")
    side: int = setting(224, "Side of those frames")
    joint_width: int = setting(4096, "Width of the space that clips and texts share")


@dataclass(frozen=True)
class Quirks(Section):
    """Where the authors' code departs from their paper. Their weights depend on it."""

    raw_stills: bool = setting(False, "Stills stay in [0, 1], without normalisation")
    padding: bool = setting(False, "Store, resize and pad stills and clips as the authors do")
    scrambled_pooling: bool = setting(False, "Pooling's heads mix channels with positions")
    sequential_attention: bool = setting(False, "The video attends to the already refined image")
    class_mlp: bool = setting(False, "An MLP joins the two class tokens, in place of their sum")
    raw_video_tokens: bool = setting(False, "The video tower's patches skip its last norm")


@dataclass(frozen=True)
class StaformerSettings(Section):
    still_size: int = setting(800, "Short side of the still", ge=32, le=2160)
    image_encoder: str = setting(
        "facebook/dinov2-base",
        "A transformers or timm ViT by hub name or folder, or `small` to train `image_tower`",
    )
    image_downscale: float = setting(
        1.5, "The image encoder sees the still this much smaller", ge=1
    )
    image_trained_blocks: int = setting(1, "Last blocks of a pretrained ViT that train", ge=0)
    image_tower: TowerSettings = TowerSettings()
    video_encoder: str = setting(
        EGOVLP,
        "`egovlp` (imported), a V-JEPA 2 or VideoMAE by hub name or folder, `small` to train "
        "`video_tower`, `per_frame` for the image encoder on each frame, or `none`",
    )
    video_trained_blocks: int = setting(4, "Last blocks of a pretrained one that train", ge=0)
    clip_frames: int = setting(16, "Frames in the clip, which ends at the still", ge=2, le=256)
    clip_seconds: float = setting(0.5, "Time from the clip's first frame to its last", gt=0)
    clip_shape: tuple[int, int] = setting((224, 336), "Height and width of the clip")
    video_tower: TowerSettings = TowerSettings()
    pooling: Literal["frame_guided", "mean", "conv"] = setting(
        "frame_guided", "How the clip's frames become one: frame_guided, mean or conv"
    )
    fusion: Literal["dual", "image_queries", "video_queries", "sum"] = setting(
        "dual", "Attention before the two are summed: dual, image_queries, video_queries or sum"
    )
    heads: int = setting(12, "Heads of temporal pooling and dual attention", gt=0)
    pyramid_width: int = setting(768, "Channels of the feature pyramid", gt=0)
    strides: tuple[int, ...] = setting((4, 8, 16, 32, 64), "Pyramid levels", min_length=1)
    anchor_sizes: tuple[int, ...] = setting((32, 64, 128, 256, 512), "Anchor side at each level")
    anchor_ratios: tuple[float, ...] = setting((0.5, 1.0, 2.0), "Anchor shapes", min_length=1)
    train_proposals: int = setting(2000, "Proposals a sample in training", gt=0)
    test_proposals: int = setting(1000, "Proposals a sample at inference", gt=0)
    sampled_proposals: int = setting(256, "Proposals a sample that the head trains on", ge=4)
    roi_size: int = setting(7, "Side of a proposal's pooled features", gt=0)
    head_width: int = setting(1024, "Width of the prediction head", gt=0)
    verb_loss: float = setting(0.1, "Weight of the verb loss", ge=0)
    ttc_loss: float = setting(0.5, "Weight of the time-to-contact loss", ge=0)
    ttc_bins: int = setting(
        40, "Tenths of a second in the time-to-contact distribution; 0 for none", ge=0, le=1000
    )
    flip: bool = setting(True, "Mirror half of the training samples")
    scales: tuple[float, ...] = setting(
        (0.8, 0.84, 0.88, 0.92, 0.96, 1.0), "Training shrinks stills by one of these", min_length=1
    )
    quirks: Quirks = Quirks()

    def __post_init__(self) -> None:
        if len(self.anchor_sizes) != len(self.strides):
            raise ValueError("anchor_sizes needs one size for each of strides")
        if any(finer >= coarser for finer, coarser in pairwise((0, *self.strides))):
            raise ValueError("strides must be positive, and rise")
        if any(side <= 0 or side % self.video_tower.patch for side in self.clip_shape):
            raise ValueError("clip_shape must be positive multiples of video_tower.patch")
        if not all(0 < scale <= 1 for scale in self.scales):
            raise ValueError("scales must be above 0 and at most 1")

    @property
    def usual_still(self) -> tuple[int, int]:
        return self.still_size, self.still_size * 4 // 3

    @property
    def hub_models(self) -> list[str]:
        names = (self.image_encoder, self.video_encoder)
        return [name for name in names if name not in (SMALL, EGOVLP, PER_FRAME, NO_VIDEO)]


@dataclass(frozen=True)
class SiameseSettings(Section):
    trunk: str = setting(
        "timm/resnet18.a1_in1k", "A timm network by hub name or folder, or `small` to train one"
    )
    size: int = setting(224, "Side of the square that the trunk sees", ge=32)
    head: Literal["learned", "released", "cosine"] = setting(
        "learned",
        "What compares two frames: `learned`, the authors' `released`, or an untrained `cosine`",
    )
    same_cosine: float = setting(0.86, "The `cosine` at which one zone is as likely as two", lt=1)
    pairs: int = setting(40_000, "Frame pairs to label", ge=2)
    near_seconds: float = setting(1.0, "Frames at most this far apart show one zone", gt=0)
    same_inliers: int = setting(11, "Homography inliers from which a pair shows one zone", gt=4)
    different_inliers: int = setting(7, "Inliers up to which a pair shows two zones", ge=0)
    unlike_share: float = setting(
        0.75, "Share of those that is kept: the least alike in pretrained features", gt=0, le=1
    )

    def __post_init__(self) -> None:
        if self.head == "cosine" and self.trunk == SMALL:
            raise ValueError("head=cosine needs a pretrained trunk")


@dataclass(frozen=True)
class EncoderSettings(Section):
    model: str = setting(
        "google/siglip-base-patch16-224",
        "A SigLIP by hub name or folder, `egovlp` (imported), or `small` to train one",
    )
    size: int = setting(224, "Side of the square frames that it sees", ge=16)
    frames: int = setting(4, "Frames averaged into a sample's video embedding", gt=0, le=256)
    seconds: float = setting(0.5, "Time from the first of those frames to the sample", ge=0)


@dataclass(frozen=True)
class DetectorSettings(Section):
    model: str = setting(
        "google/owlvit-base-patch32", "An OWL-ViT by hub name or folder, or `trained` to train one"
    )
    trunk: str = setting(
        "timm/resnet50.a1_in1k", "What a `trained` one starts from: a timm network, or `small`"
    )
    size: int = setting(480, "Short side of the frames that it sees", ge=32)


@dataclass(frozen=True)
class ForecasterSettings(Section):
    frames: int = setting(10, "Observed frames, which end at the sample", ge=2, le=256)
    seconds: float = setting(2.25, "Time from the first observed frame to the last", gt=0)
    min_score: float = setting(0.5, "Detections under this score are ignored", ge=0.1, le=1)
    objects: int = setting(16, "Objects of the last frame that it sees", ge=0, le=32)
    trunk: str = setting(
        "timm/resnet18.a1_in1k", "Makes tokens of the last frame: a timm network, or `small`"
    )
    size: int = setting(128, "Side of the square that the trunk sees", ge=32)
    step_seconds: float = setting(0.25, "Time between the four points of a hand's path", gt=0)
    reach_steps: int = setting(8, "Steps within which a contact is labelled", ge=PATH_STEPS, le=64)
    width: int = setting(512, "Token width", gt=0)
    depth: int = setting(6, "Transformer blocks", gt=0)
    heads: int = setting(8, "Attention heads", gt=0)
    latent: int = setting(8, "Width of the CVAE's latent variable", gt=0)

    def __post_init__(self) -> None:
        if self.width % self.heads:
            raise ValueError(f"heads ({self.heads}) must divide width ({self.width})")
