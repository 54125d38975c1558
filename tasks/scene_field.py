"""The stages of a scene's field: its geometry, its features, and their rendering for search."""

from dataclasses import KW_ONLY
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from sta_core.datasets.manifest import Video
from sta_core.errors import StaError
from sta_core.scenes.cameras import Bounds, Cameras, bounds_of
from sta_core.scenes.poses import Poses
from sta_core.scenes.scene import read_masklets
from sta_core.scenes.tables import REGIONS, unpack
from sta_core.settings.scenes import FeatureSettings, FieldSettings, IndexSettings
from sta_core.store.weights import read_weights
from sta_core.video.archive import Archive
from sta_core.video.views import View
from sta_tasks.engine.stage import DRIVER, Stage, setting
from sta_tasks.scene import MaskletEmbeddings

if TYPE_CHECKING:
    from torch import nn

    from sta_core.scenes.field import Field


def shape_at(video: Video, size: int) -> tuple[int, int]:
    """A height and width whose short side is `size`, or the video's own if that is less."""
    return View(min(size, *video.file_size), aspect=np.inf).shape(video.width, video.height)


class Fitting(Stage):
    """What `build` gives holds the training data, and under the stage's name the model to keep."""

    output, resource = ".safetensors", DRIVER
    _: KW_ONLY
    settings: Any = setting("scene")
    seed: int = setting("seed")
    minutes: float = setting("train.checkpoint_minutes", keyed=False)

    def build(self) -> nn.Module:
        raise NotImplementedError

    def run(self) -> None:
        from sta_core.scenes.fitting import fit
        from sta_core.training.checkpoint_manager import CheckpointManager
        from sta_core.training.checkpoints import release_models, save_weights

        def save(url: str, model: nn.Module) -> None:
            save_weights(url, model.get_submodule(self.name), self.name, self.settings)

        release_models()
        folder, own = f"{self.store}/training/{self.name}/{self.key}", self.settings
        place = CheckpointManager(folder, save, self.minutes), self.url, self.seed, self.device
        fit(self.name, self.build, own.steps, own.learning_rate, *place)


class Geometry(Fitting):
    """`training` are the frames with a pose that it may learn from."""

    name = "field"
    frames: Archive
    poses: Stage
    training: np.ndarray
    _: KW_ONLY
    settings: FieldSettings = setting("scene.field")

    def cameras(self, frames: np.ndarray, size: int) -> Cameras:
        poses, video = Poses.load(self.poses.url), self.frames.video
        return poses.cameras(frames, video.clock, poses.lens(shape_at(video, size)))

    def build(self) -> nn.Module:
        from sta_core.scenes.field import Field
        from sta_core.scenes.fitting import Colours

        cameras, video = self.cameras(self.training, self.settings.size), self.frames.video
        pixels = np.empty((len(cameras), *cameras.lens.shape[:2], 3), np.uint8)
        for small, frame in zip(pixels, self.training, strict=True):
            cv2.resize(self.frames.read(frame), small.shape[1::-1], small, 0, 0, cv2.INTER_AREA)
        seconds = float(video.clock.seconds(np.array(video.frames - 1)))
        bounds = bounds_of(cameras, Poses.load(self.poses.url).points, seconds)
        return Colours(Field(self.settings, bounds), cameras, pixels, self.settings.rays)


class Features(Fitting):
    name = "features"
    geometry: Geometry
    embeddings: tuple[MaskletEmbeddings, ...]
    _: KW_ONLY
    settings: FeatureSettings = setting("scene.features")

    def build(self) -> nn.Module:
        from sta_core.scenes.features import Distillation

        geometry, masklets = self.geometry, read_masklets([each.url for each in self.embeddings])
        if not len(places := np.flatnonzero(np.isin(masklets.frames, geometry.training))):
            raise StaError("No frame with a pose has a masklet. Try scene.poses.source=none.")
        cameras = geometry.cameras(masklets.frames[places], geometry.settings.size)
        labels = np.empty((len(places), *cameras.lens.shape[:2]), np.uint8)
        for small, png in zip(labels, masklets.maps["labels"][places], strict=True):
            cv2.resize(unpack(png), small.shape[::-1], small, 0, 0, cv2.INTER_NEAREST_EXACT)
        by_frame = np.split(masklets.vectors.rows, masklets.starts[1:-1])
        vectors = [by_frame[place] for place in places]
        return Distillation(load_field(geometry.url), self.settings, cameras, labels, vectors)


class Index(Stage):
    """The features, rendered at each of the `posed` frames."""

    name, output, resource = "index", REGIONS, DRIVER
    features: Features
    posed: np.ndarray
    settings: IndexSettings = setting("scene.index")
    precision: str = setting("precision")

    def run(self) -> None:
        from sta_core.scenes.features import FeatureField
        from sta_core.scenes.indexing import index_rows
        from sta_core.training.checkpoints import fill, read_tensors
        from sta_core.training.devices import pick_device

        geometry, url = self.features.geometry, self.features.url
        weights = read_weights(url, Features.name, FeatureSettings)
        tensors, cameras = read_tensors(weights), geometry.cameras(self.posed, self.settings.size)
        model = FeatureField(load_field(geometry.url), weights.settings, basis := tensors["basis"])
        fill(model, tensors, url).to(pick_device(self.device)).eval()
        far = model.field.bounds.far
        header = {"basis": basis.tolist(), "lens": cameras.lens.tolist(), "far": far}
        with REGIONS.appending(
            self.url, header, compression="zstd", use_dictionary=False
        ) as append:
            for rows in index_rows(model, cameras, self.posed, self.settings.regions):
                append(rows)


def load_field(url: str) -> Field:
    from sta_core.scenes.field import Field
    from sta_core.training.checkpoints import restore

    weights = read_weights(url, "field", FieldSettings)
    return restore(Field(weights.settings, Bounds(**weights.backbone)), weights)
