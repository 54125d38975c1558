"""A built scene: `scene.json`, and the files in its folder that it names."""

from functools import cached_property
from typing import Annotated, Any, TypedDict

import numpy as np
from pydantic import Field

from sta_core.datasets.manifest import Video
from sta_core.datasets.validation import Index, Number, Size, validated
from sta_core.errors import StaError
from sta_core.scenes.cameras import Cameras
from sta_core.scenes.poses import Poses
from sta_core.scenes.regions import Regions, Vectors
from sta_core.scenes.tables import REGIONS, SOUNDS
from sta_core.store import files
from sta_core.store.tables import check_version, matrix
from sta_core.video.archive import Archive
from sta_core.video.clock import Clock

FORMAT_VERSION, CONTENTS = 1, "scene.json"
# Within the folder, so that a scene can move and cannot point outside itself.
File = Annotated[str, Field(pattern=r"^\w+/\w+\.\w+$")]


class Model(TypedDict):
    """`name` is its setting's value, and `location` where its weights were found."""

    name: str
    location: str
    digest: str


class FieldFiles(TypedDict):
    poses: File
    index: File


class SoundFiles(TypedDict):
    model: Model
    embeddings: File


class Contents(TypedDict):
    """Where `field` or `sound` is None, `no_field` or `no_sound` says why."""

    version: int
    video: str
    size: tuple[Size, Size]
    frames: Annotated[list[Index], Field(min_length=1)]
    times: list[Number]
    pictures: File
    shape: tuple[Size, Size]
    encoder: Model
    masklets: Annotated[list[File], Field(min_length=1)]
    field: FieldFiles | None
    no_field: str
    sound: SoundFiles | None
    no_sound: str
    truth: File | None


class Scene:
    """Reads each part when it is first needed, and keeps it."""

    def __init__(self, url: str) -> None:
        self.url, listing = url, f"{url}/{CONTENTS}"
        if not files.exists(listing):
            raise StaError(
                f"{url} is not a finished scene. `sta scene build` makes or resumes one."
            )
        content = files.read_json(listing)
        if isinstance(content, dict) and isinstance(version := content.get("version"), int):
            check_version(listing, version, FORMAT_VERSION)
        self.contents: Contents = validated(Contents, content, listing)
        self.frames, self.times = (
            np.array(self.contents["frames"]),
            np.array(self.contents["times"]),
        )
        if len(self.frames) != len(self.times):
            raise StaError(f"{listing} does not have a time for each frame")
        self.extent = np.array(self.contents["size"] * 2)

    def file(self, name: str) -> str:
        return f"{self.url}/{name}"

    @cached_property
    def masklets(self) -> Regions:
        return read_masklets([self.file(name) for name in self.contents["masklets"]])

    @cached_property
    def field(self) -> Regions | None:
        if not (parts := self.contents["field"]):
            return None
        basis = np.array(self._rendering["basis"], np.float32)
        return Regions(REGIONS.read(self.file(parts["index"])), len(basis), basis)

    @cached_property
    def sounds(self) -> Vectors | None:
        if not (parts := self.contents["sound"]):
            return None
        return Vectors(matrix(SOUNDS.read(self.file(parts["embeddings"]))["embedding"]))

    def point(self, frame: int, row: int, column: int, depth: float) -> list[float]:
        """In the poses' world, of a pixel and a depth of the field's maps."""
        frames, cameras = self._cameras
        place = int(np.searchsorted(frames, frame))
        return cameras.point(place, row, column, depth * self._rendering["far"]).tolist()

    def picture(self, frame: int) -> np.ndarray:
        name, size, shape = self.contents["video"], self.contents["size"], self.contents["shape"]
        video = Video(name, name, *size, int(self.frames[-1]) + 1, Clock(1), size, name)
        archive = Archive(self.file(self.contents["pictures"]), video, self.frames, shape, 0)
        return archive.read(np.array(frame))

    @cached_property
    def _rendering(self) -> dict[str, Any]:
        return REGIONS.header(self.file(self._field_files["index"]))

    @cached_property
    def _cameras(self) -> tuple[np.ndarray, Cameras]:
        poses = Poses.load(self.file(self._field_files["poses"]))
        return poses.frames, poses.cameras(
            poses.frames, Clock(1), np.array(self._rendering["lens"])
        )

    @property
    def _field_files(self) -> FieldFiles:
        if not (parts := self.contents["field"]):
            raise StaError(f"{self.url} has no 3D: {self.contents['no_field']}")
        return parts


def read_masklets(urls: list[str]) -> Regions:
    width = max(REGIONS.header(url)["width"] for url in urls)
    return Regions(REGIONS.read_all(urls), max(width, 1))
