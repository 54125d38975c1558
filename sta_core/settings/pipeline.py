"""The whole settings model, and the sections that act at run time."""

from dataclasses import dataclass
from typing import Literal

from sta_core.settings.candidates import CandidateSettings
from sta_core.settings.fields import Section, setting
from sta_core.settings.models import (
    DetectorSettings,
    EncoderSettings,
    ForecasterSettings,
    SiameseSettings,
    StaformerSettings,
)
from sta_core.settings.scenes import SceneSettings
from sta_core.settings.training import TrainSettings


@dataclass(frozen=True)
class FrameSettings(Section):
    shard_seconds: float = setting(300.0, "Stretch of one video that a shard covers", ge=1)
    jpeg_quality: int = setting(
        92, "Quality of stored frames, but for an imported STAformer's 95", ge=1, le=100
    )
    upscale: bool = setting(False, "Accept reduced copies that are smaller than STAformer's still")
    cache_gb: float = setting(
        20.0, "Temporary disk for frames when training on a remote store", ge=0
    )


@dataclass(frozen=True)
class ZoneSettings(Section):
    fps: float = setting(2.0, "Frames a second that are grouped, besides the samples' own", gt=0)
    context_seconds: float = setting(5.0, "Only frames this close to a sample are grouped", ge=0)
    window: int = setting(3, "Frames around a new one that are compared along with it", gt=0, le=99)
    visit_gap: float = setting(1.5, "Seconds away from a zone that end a visit", gt=0)
    visits: int = setting(8, "Visits of a zone, evenly spread, that give key frames", gt=0)
    key_frames: int = setting(2, "Frames from the middle of each that stand for the zone", gt=0)
    margin: float = setting(0.1, "How far the best zone must be ahead of the next", ge=0, le=1)
    join: float = setting(0.7, "A frame joins the zone that scores above this", ge=0, le=1)
    new: float = setting(0.4, "A frame starts a zone when all score under this", ge=0, le=1)

    def __post_init__(self) -> None:
        if self.new > self.join:
            raise ValueError(f"new ({self.new}) must not exceed join ({self.join})")


@dataclass(frozen=True)
class AffordanceSettings(Section):
    database: str = setting("", "A database's name or URL; empty means `weights.name`")
    neighbours: int = setting(3, "K: zones retrieved by video, and again by text", gt=0, le=1000)
    rule: Literal["sum", "released"] = setting(
        "sum", "`sum` is the paper's Eq. 3, and `released` its code's filtered, tempered maximum"
    )
    reach: float = setting(
        1.5, "Released: zones this many times as far as the nearest are dropped", ge=1
    )


@dataclass(frozen=True)
class HotspotSettings(Section):
    detections: str = setting("", "A table of hands and objects, to use in the detector's place")
    points: int = setting(20, "Contact points drawn for each sample", gt=0, le=1000)


@dataclass(frozen=True)
class RegressorError(Section):
    """The true time is Laplace around gain x ttc + bias. `sta tune` fits it."""

    gain: float = setting(1.0, "Slope of the true time over the regressed one")
    bias: float = setting(0.0, "Its offset, in seconds")
    spread: float = setting(0.15, "Mean absolute error at a regressed time of 0", gt=0)
    growth: float = setting(0.2, "What each regressed second adds to that", ge=0)


@dataclass(frozen=True)
class FusionSettings(Section):
    affordances: bool = setting(True, "Multiply noun and verb probabilities by the priors")
    hotspots: bool = setting(True, "Multiply scores by the hotspot at each box's centre")
    affordance_nouns: float = setting(1.0, "Exponent of the noun prior; 1 is the paper's", ge=0)
    affordance_verbs: float = setting(1.0, "Likewise, of the verb prior", ge=0)
    affordance_background: Literal["mean", "absent"] = setting(
        "mean", "Background's prior: the classes' `mean`, or that of an `absent` class"
    )
    hotspot_strength: float = setting(1.0, "Exponent of the hotspot; 1 is the paper's", ge=0)
    hotspot_width: float = setting(
        0.15, "Deviation of the blur around each contact point, over sqrt(width x height)", gt=0
    )
    hotspot_floor: float = setting(0.01, "Joint: the least weight of a hotspot", gt=0, le=1)
    hotspot_unseen: float = setting(1.0, "Weight of a sample with no visible hand", gt=0, le=1)
    noun_temperature: float = setting(1.0, "Above 1 flattens the noun distribution", ge=0.1)
    verb_temperature: float = setting(1.0, "Likewise, the verb distribution", ge=0.1)
    decoding: Literal["joint", "paper"] = setting(
        "joint", "`joint` ranks several verbs and times for an object; `paper` gives it one of each"
    )
    guesses: int = setting(5, "Joint: most predictions for one box and noun", gt=0, le=100)
    times: int = setting(3, "Joint: most times among those", gt=0, le=10)
    verb_given_noun: float = setting(
        0.5, "Joint: exponent of how well a verb suits the noun in the training labels", ge=0, le=10
    )
    ttc_source: Literal["distribution", "regressor"] = setting(
        "distribution", "Joint: the head to use, where the model has both"
    )
    ttc_temperature: float = setting(1.0, "Joint: above 1 flattens the time distribution", ge=0.1)
    regressor: RegressorError = RegressorError()
    min_score: float = setting(0.002, "p(noun) x p(best verb) must be above this", ge=0)
    nms_iou: float = setting(0.5, "Overlap above which a same-class box is dropped", ge=0, le=1)
    max_predictions: int = setting(100, "Predictions kept for each sample", gt=0)


@dataclass(frozen=True)
class TuneSettings(Section):
    trials: int = setting(100, "Settings to try", gt=0, le=10_000)
    samples: int = setting(5000, "About the most samples to fit on; they are held in memory", gt=0)
    half: int = setting(0, "Which half of the videos is held out, 0 or 1", ge=0, le=1)
    fixed: tuple[str, ...] = setting((), "Settings to leave as they are, such as fusion.decoding")


@dataclass(frozen=True)
class SubmissionSettings(Section):
    version: str = setting(
        "1.0", "The file's `version`. The public evaluator takes only 1.0", min_length=1
    )


@dataclass(frozen=True)
class WeightSettings(Section):
    name: str = setting(
        "latest", "The name that selects each model, and the database", min_length=1
    )
    staformer: str = setting("", "A name or a URL that selects STAformer's in its place")
    ensemble: tuple[str, ...] = setting(
        (), "Names or URLs of more STAformers, whose candidates are merged"
    )
    verify_samples: int = setting(1000, "Samples that `sta import --verify` scores", gt=0)
    egovlp: str = setting("", "Like `staformer`, for what `sta import egovlp` wrote")
    zones: str = setting("", "Likewise, for the Siamese network")
    encoder: str = setting("", "Likewise, when `encoder.model` is `small`")
    hands: str = setting("", "Likewise, when `detector.model` is `trained`")
    hotspots: str = setting("", "Likewise, for the forecaster")


@dataclass(frozen=True)
class WorldSettings(Section):
    train_videos: int = setting(24, "Generated training videos", gt=0, le=1000)
    val_videos: int = setting(6, "Generated validation videos", gt=0, le=1000)
    visits: int = setting(12, "Visits to a place in each video, of three reaches each", ge=2)


@dataclass(frozen=True)
class ClusterSettings(Section):
    address: str = setting("", "A Dask scheduler to use; empty starts a cluster on this machine")
    wait_seconds: float = setting(
        300.0, "How long a stage waits for a worker that can serve it", ge=0
    )


@dataclass(frozen=True)
class Settings(Section):
    seed: int = setting(0, "Seeds training, sampling and the demo's world", ge=0, lt=2**32)
    split: Literal["auto", "train", "val", "test"] = setting(
        "auto", "Split to predict. `auto` is val, else test; for `sta submit`, test"
    )
    device: Literal["auto", "cpu", "cuda"] = setting("auto", "`auto` is CUDA where there is one")
    precision: Literal["auto", "bf16", "fp32"] = setting(
        "auto", "Of the models other than STAformer. `auto` is bf16 on a GPU that has it"
    )
    workers: int = setting(
        0, "CPU workers on a machine. 0 is one a core, up to 8, and none for a small job", ge=0
    )
    prefect: Literal["auto", "always", "never"] = setting(
        "auto", "When a run is a Prefect flow. `auto`: a long one, the demo, or any with a server"
    )
    rescan: bool = setting(False, "List the folder of `sta ingest videos` again before the run")
    allow_incomplete: bool = setting(
        False, "Write predictions, a submission or a database even if some videos failed"
    )
    cluster: ClusterSettings = ClusterSettings()
    frames: FrameSettings = FrameSettings()
    staformer: StaformerSettings = StaformerSettings()
    candidates: CandidateSettings = CandidateSettings()
    siamese: SiameseSettings = SiameseSettings()
    zones: ZoneSettings = ZoneSettings()
    encoder: EncoderSettings = EncoderSettings()
    affordances: AffordanceSettings = AffordanceSettings()
    detector: DetectorSettings = DetectorSettings()
    forecaster: ForecasterSettings = ForecasterSettings()
    hotspots: HotspotSettings = HotspotSettings()
    fusion: FusionSettings = FusionSettings()
    tune: TuneSettings = TuneSettings()
    submission: SubmissionSettings = SubmissionSettings()
    weights: WeightSettings = WeightSettings()
    train: TrainSettings = TrainSettings()
    world: WorldSettings = WorldSettings()
    scene: SceneSettings = SceneSettings()
