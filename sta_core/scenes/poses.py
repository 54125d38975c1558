"""Camera poses: from EPIC Fields' JSON or a COLMAP model, or estimated with COLMAP."""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any, Self, TypedDict

import cv2
import numpy as np
from pydantic import Field

from sta_core import limits
from sta_core.datasets.manifest import Video
from sta_core.datasets.validation import Number, Size, validated
from sta_core.errors import StaError
from sta_core.scenes.cameras import LEAST_POINTS, MOST_POINTS, Cameras
from sta_core.scenes.numbering import frames_named
from sta_core.scenes.tables import POSES
from sta_core.store import files
from sta_core.store.keys import key_of, whole_digest
from sta_core.store.tables import matrix
from sta_core.video.archive import Archive
from sta_core.video.clock import Clock

ESTIMATE, NONE = "estimate", "none"
COLMAP_PARTS = ("cameras", "images", "points3D", "rigs", "frames")
# As shares of the long side. Head cameras are wide; COLMAP's own first guess is 1.2.
FIRST_FOCAL, PLAUSIBLE_FOCALS = 0.6, (0.2, 2.0)
LEAST_FRAMES = 3


class Camera(TypedDict):
    """As COLMAP has it: `params` mean what its `model` says."""

    model: str
    width: Size
    height: Size
    params: list[Number]


class _EpicFields(TypedDict):
    camera: Camera
    images: Annotated[
        dict[str, tuple[Number, Number, Number, Number, Number, Number, Number]],
        Field(min_length=1),
    ]
    points: list[Annotated[list[Number], Field(min_length=3)]]


@dataclass(frozen=True, eq=False)
class Poses:
    """Of sorted, distinct `frames`. With none, there is no camera."""

    frames: np.ndarray
    rotations: np.ndarray
    centres: np.ndarray
    points: np.ndarray
    camera: Camera | None

    @classmethod
    def load(cls, url: str) -> Self:
        rows, header = POSES.read(url), POSES.header(url)
        rotations, centres = matrix(rows["rotation"]).reshape(-1, 3, 3), matrix(rows["centre"])
        frames, points = rows["frame"].to_numpy(), np.array(header["points"])
        return cls(frames, rotations, centres, points, header["camera"])

    def save(self, url: str) -> None:
        rotations = self.rotations.reshape(-1, 9)
        rows = {"frame": self.frames, "rotation": rotations, "centre": self.centres}
        POSES.write(url, rows, {"camera": self.camera, "points": self.points.tolist()})

    def cameras(self, frames: np.ndarray, clock: Clock, lens: np.ndarray) -> Cameras:
        places = np.searchsorted(self.frames, frames)
        return Cameras(clock.seconds(frames), self.rotations[places], self.centres[places], lens)

    def lens(self, shape: tuple[int, int]) -> np.ndarray:
        """For frames of that height and width, with the distortion undone."""
        from scipy.ndimage import distance_transform_edt

        camera = _colmap_camera(self.camera, "The poses")
        rows, columns = (np.indices(shape).reshape(2, -1) + 0.5) / np.array(shape)[:, None]
        rays = camera.cam_from_img(np.stack([columns * camera.width, rows * camera.height], 1))
        # A fitted distortion may have no inverse in the corners. Those pixels borrow a neighbour's.
        if (lost := ~np.isfinite(rays).all(1).reshape(shape)).all():
            raise StaError(f"No pixel has a ray under this camera: {self.camera}")
        nearest = distance_transform_edt(lost, return_distances=False, return_indices=True)
        return rays.reshape(*shape, 2)[tuple(nearest)]


NO_POSES = Poses(np.empty(0, int), np.empty((0, 3, 3)), np.empty((0, 3)), np.empty((0, 3)), None)


def require_colmap() -> None:
    if not find_spec("pycolmap"):
        raise StaError(
            "Poses need pycolmap. Install this package with its `scene` extra, or search without "
            "3D: scene.poses.source=none"
        )


def digest_of(source: str) -> str:
    urls = _colmap_files(source) if files.is_folder(source) else [source]
    return key_of([whole_digest(url, limits.POSE_BYTES) for url in urls])


def read_poses(source: str, video: Video, rate: float) -> Poses:
    reader = _read_colmap if files.is_folder(source) else _read_epic_fields
    names, to_camera, points, camera = reader(source)
    _colmap_camera(camera, source)
    if (camera["width"] - camera["height"]) * (video.width - video.height) < 0:
        raise StaError(
            f"{source} is for pictures of {camera['width']}x{camera['height']}, and the upright "
            f"video is {video.width}x{video.height}"
        )
    if len(points) < LEAST_POINTS:
        raise StaError(f"{source} has {len(points)} 3D points; {LEAST_POINTS} must bound the scene")
    return _poses(frames_named(names, video, rate, source), to_camera, points, camera)


def estimate_poses(archive: Archive, seed: int) -> Poses:
    """Those of the largest plausible reconstruction: poses of two would be in different worlds."""
    import pycolmap

    pycolmap.logging.minloglevel = pycolmap.logging.FATAL
    pycolmap.set_random_seed(seed := seed % 2**31)
    with TemporaryDirectory(prefix="sta-poses-") as folder:
        database, images = Path(folder, "features.db"), Path(folder, "images")
        images.mkdir()
        for frame in archive.frames:
            cv2.imwrite(str(images / f"{frame:010d}.jpg"), archive.read(frame)[..., ::-1])
        reader = pycolmap.ImageReaderOptions(default_focal_length_factor=FIRST_FOCAL)
        pycolmap.extract_features(database, images, [], pycolmap.CameraMode.SINGLE, reader)
        pycolmap.match_sequential(database)
        # A video's frames add little each, so whole adjustments can be rarer than for photographs.
        options = pycolmap.IncrementalPipelineOptions(
            random_seed=seed, ba_global_frames_ratio=1.4, ba_global_points_ratio=1.4
        )
        models = pycolmap.incremental_mapping(database, images, Path(folder, "models"), options)
    if not (sound := [model for model in models.values() if _is_plausible(model)]):
        return NO_POSES
    largest = max(sound, key=lambda model: model.num_reg_images())
    names, to_camera, points, camera = _contents(largest, "The estimate")
    return _poses(np.array([int(Path(name).stem) for name in names]), to_camera, points, camera)


# Image names, their world-to-camera matrices [N, 3, 4], the points and the camera.
_Contents = tuple[list[str], np.ndarray, np.ndarray, Camera]


def _poses(frames: np.ndarray, to_camera: np.ndarray, points: np.ndarray, camera: Camera) -> Poses:
    frames, first = np.unique(frames, return_index=True)
    rotations = to_camera[first, :, :3].transpose(0, 2, 1)
    centres = -(rotations @ to_camera[first, :, 3:])[..., 0]
    return Poses(frames, rotations, centres, points[:: -(-len(points) // MOST_POINTS)], camera)


def _read_epic_fields(url: str) -> _Contents:
    from scipy.spatial.transform import Rotation

    content = validated(_EpicFields, files.read_json(url), url)
    names = sorted(content["images"])
    values = np.array([content["images"][name] for name in names])
    if len(odd := np.flatnonzero(np.abs(np.linalg.norm(values[:, :4], axis=1) - 1) > 0.01)):
        raise StaError(f"{url}: {names[odd[0]]} does not start with a unit quaternion, w first")
    rotations = Rotation.from_quat(values[:, [1, 2, 3, 0]]).as_matrix()
    points = np.array([point[:3] for point in content["points"]])
    return names, np.dstack([rotations, values[:, 4:]]), points, content["camera"]


def _read_colmap(folder: str) -> _Contents:
    import pycolmap

    with TemporaryDirectory(prefix="sta-poses-") as local:
        for url in _colmap_files(folder):
            files.copy(url, f"{local}/{url.rsplit('/', 1)[-1]}")
        try:
            model = pycolmap.Reconstruction(local)
        except (ValueError, RuntimeError, LookupError, MemoryError) as error:
            raise StaError(f"{folder} is not a readable COLMAP model: {error}") from error
    return _contents(model, folder)


def _colmap_files(folder: str) -> list[str]:
    names = files.names_in(folder)
    for suffix in (".bin", ".txt"):
        if {part + suffix for part in COLMAP_PARTS[:3]} <= names:
            return [f"{folder}/{part}{suffix}" for part in COLMAP_PARTS if part + suffix in names]
    raise StaError(
        f"{folder} lacks COLMAP's cameras, images and points3D, as .bin or .txt. "
        "They are usually in sparse/0."
    )


def _contents(model: Any, source: str) -> _Contents:
    images = sorted((i for i in model.images.values() if i.has_pose), key=lambda i: i.name)
    cameras = {
        (camera.model.name, camera.width, camera.height, tuple(camera.params.tolist()))
        for camera in (image.camera for image in images)
    }
    if len(cameras) != 1:
        raise StaError(
            f"{source} has {len(cameras)} cameras with poses, and a video has one. Extract "
            "COLMAP's features with --ImageReader.single_camera 1."
        )
    ((kind, width, height, params),) = cameras
    return (
        [image.name for image in images],
        np.array([image.cam_from_world().matrix() for image in images]),
        np.array([point.xyz for _, point in sorted(model.points3D.items())]),
        {"model": kind, "width": width, "height": height, "params": list(params)},
    )


def _colmap_camera(camera: Camera | None, source: str) -> Any:
    import pycolmap

    if camera is None or camera["model"] not in pycolmap.CameraModelId.__members__:
        raise StaError(f"{source}: the camera's model is not one of COLMAP's: {camera}")
    found = pycolmap.Camera(**camera)
    if camera["model"] == "INVALID" or not found.verify_params() or found.mean_focal_length() <= 0:
        raise StaError(f"{source}: the camera's params do not fit its model: {camera}")
    return found


def _is_plausible(model: Any) -> bool:
    (camera,), (least, most) = model.cameras.values(), PLAUSIBLE_FOCALS
    return (
        model.num_reg_images() >= LEAST_FRAMES
        and model.num_points3D() >= 2 * LEAST_POINTS
        and least < camera.mean_focal_length() / max(camera.width, camera.height) < most
    )
