"""The stages of a scene's field: its geometry, its features, and their rendering for search."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from sta_core.errors import StaError
from sta_core.scenes.cameras import Bounds, Cameras, bounds_of
from sta_core.scenes.poses import Poses
from sta_core.scenes.scene import read_masklets
from sta_core.scenes.tables import REGIONS, unpack
from sta_core.settings.scenes import FeatureSettings, FieldSettings
from sta_core.store.keys import key_in
from sta_core.store.weights import read_weights
from sta_core.video.archive import Archive
from sta_core.video.views import View
from sta_tasks.jobs import Job, keyed_job
from sta_tasks.scene import Site

if TYPE_CHECKING:
    from torch import nn

    from sta_core.scenes.field import Field

VERSION = 1
FIELD, FEATURES, WEIGHTS = "field", "features", ".safetensors"


@dataclass(frozen=True, eq=False)
class Views:
    """The frames that have a pose, and those of them that the field may learn from."""

    site: Site
    archive: Archive
    poses: str
    posed: np.ndarray
    training: np.ndarray

    def cameras(self, frames: np.ndarray, size: int) -> Cameras:
        poses = Poses.load(self.poses)
        return poses.cameras(frames, self.site.video.clock, poses.lens(shape_at(self.site, size)))


def shape_at(site: Site, size: int) -> tuple[int, int]:
    """A height and width whose short side is `size`, or the video's own if that is less."""
    video = site.video
    return View(min(size, *video.file_size), aspect=np.inf).shape(video.width, video.height)


def field_job(views: Views) -> Job:
    site, settings = views.site, views.site.settings.scene.field

    def build() -> nn.Module:
        from sta_core.scenes.field import Field
        from sta_core.scenes.fitting import Colours

        cameras, video = views.cameras(views.training, settings.size), site.video
        pixels = np.empty((len(cameras), *cameras.lens.shape[:2], 3), np.uint8)
        for small, frame in zip(pixels, views.training, strict=True):
            cv2.resize(views.archive.read(frame), small.shape[1::-1], small, 0, 0, cv2.INTER_AREA)
        seconds = float(video.clock.seconds(np.array(video.frames - 1)))
        bounds = bounds_of(cameras, Poses.load(views.poses).points, seconds)
        return Colours(Field(settings, bounds), cameras, pixels, settings.rays)

    inputs = (views.archive.key, key_in(views.poses), views.training)
    return _training_job(site, FIELD, settings, inputs, build)


def features_job(views: Views, field: Job, embeddings: list[Job]) -> Job:
    site, settings = views.site, views.site.settings.scene.features

    def build() -> nn.Module:
        from sta_core.scenes.features import Distillation
        from sta_core.training.checkpoints import restore

        masklets = read_masklets([job.url for job in embeddings])
        if not len(places := np.flatnonzero(np.isin(masklets.frames, views.training))):
            raise StaError("No frame with a pose has a masklet. Try scene.poses.source=none.")
        cameras = views.cameras(masklets.frames[places], site.settings.scene.field.size)
        labels = np.empty((len(places), *cameras.lens.shape[:2]), np.uint8)
        for small, png in zip(labels, masklets.maps["labels"][places], strict=True):
            cv2.resize(unpack(png), small.shape[::-1], small, 0, 0, cv2.INTER_NEAREST_EXACT)
        by_frame = np.split(masklets.vectors.rows, masklets.starts[1:-1])
        geometry = restore(_empty_field(field.url), read_weights(field.url, FIELD, FieldSettings))
        return Distillation(geometry, settings, cameras, labels, [by_frame[i] for i in places])

    inputs = (field.key, [job.key for job in embeddings])
    return _training_job(site, FEATURES, settings, inputs, build)


def index_job(views: Views, field: Job, features: Job) -> Job:
    site, settings = views.site, views.site.settings.scene.index

    def work(url: str) -> None:
        from sta_core.scenes.features import FeatureField
        from sta_core.scenes.indexing import index_rows
        from sta_core.training.checkpoints import fill, read_tensors
        from sta_core.training.devices import pick_device

        weights = read_weights(features.url, FEATURES, FeatureSettings)
        tensors, cameras = read_tensors(weights), views.cameras(views.posed, settings.size)
        model = FeatureField(_empty_field(field.url), weights.settings, basis := tensors["basis"])
        fill(model, tensors, features.url).to(pick_device(site.settings.device)).eval()
        far = model.field.bounds.far
        header = {"basis": basis.tolist(), "lens": cameras.lens.tolist(), "far": far}
        with REGIONS.appending(url, header, compression="zstd", use_dictionary=False) as append:
            for rows in index_rows(model, cameras, views.posed, settings.regions):
                append(rows)

    return keyed_job(f"{site.folder}/index", (VERSION, settings, features.key, views.posed), work)


def _empty_field(url: str) -> Field:
    from sta_core.scenes.field import Field

    weights = read_weights(url, FIELD, FieldSettings)
    return Field(weights.settings, Bounds(**weights.backbone))


def _training_job(
    site: Site,
    name: str,
    settings: FieldSettings | FeatureSettings,
    inputs: tuple[Any, ...],
    build: Callable[[], nn.Module],
) -> Job:
    """What `build` gives holds the training data, and under `name` the model to keep."""
    run = site.settings

    def save(url: str, model: nn.Module) -> None:
        from sta_core.training.checkpoints import save_weights

        save_weights(url, model.get_submodule(name), name, settings)

    def work(url: str) -> None:
        from sta_core.scenes.fitting import fit
        from sta_core.training.checkpoint_manager import CheckpointManager

        folder = f"{site.folder}/training/{name}/{key_in(url)}"
        checkpoints = CheckpointManager(folder, save, run.train.checkpoint_minutes)
        fit(
            name,
            build,
            settings.steps,
            settings.learning_rate,
            checkpoints,
            url,
            run.seed,
            run.device,
        )

    key = (VERSION, settings, run.seed, inputs)
    return keyed_job(f"{site.folder}/{name}", key, work, suffix=WEIGHTS)
