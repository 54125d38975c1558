"""Where each frame was taken from, and the part of the world that a field covers."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sta_core.errors import StaError

LEAST_POINTS, MOST_POINTS = 20, 20_000
FRAMES_FOR_DEPTH = 200
# What a hand holds is nearer than any point of the static reconstruction.
NEARER, FARTHER = 0.5, 1.25


@dataclass(frozen=True, eq=False)
class Cameras:
    """`rotations` take a camera's axes (x right, y down, z forward) to the world's.

    `lens` is [H, W, 2]: x/z and y/z of the ray through each pixel's centre.
    """

    times: np.ndarray
    rotations: np.ndarray
    centres: np.ndarray
    lens: np.ndarray

    def __getitem__(self, some: np.ndarray | slice) -> Self:
        parts = {name: getattr(self, name)[some] for name in ("times", "rotations", "centres")}
        return replace(self, **parts)

    def __len__(self) -> int:
        return len(self.times)

    def point(self, place: int, row: int, column: int, depth: float) -> np.ndarray:
        """In the world, `depth` along the camera's z."""
        return self.centres[place] + self.rotations[place] @ [*self.lens[row, column], 1] * depth


@dataclass(frozen=True)
class Bounds:
    """`to_box` takes a point's offset from `middle` into a cube of -1 to 1 that holds the room."""

    middle: list[float]
    to_box: list[list[float]]
    near: float
    far: float
    seconds: float


def bounds_of(cameras: Cameras, points: np.ndarray, seconds: float) -> Bounds:
    """From the sparse points that the cameras face, whatever the world's scale and tilt."""
    some = cameras[:: -(-len(cameras) // FRAMES_FOR_DEPTH)]
    local = (points - some.centres[:, None]) @ some.rotations
    depths, (low, high) = local[..., 2:], np.percentile(cameras.lens, [0, 100], axis=(0, 1))
    faced = ((local[..., :2] > low * depths) & (local[..., :2] < high * depths)).all(-1)
    if faced.any(0).sum() < LEAST_POINTS:
        raise StaError(
            f"The cameras face fewer than {LEAST_POINTS} of the poses' 3D points, which bound the "
            "scene. Poses must be world-to-camera, as COLMAP writes them."
        )
    near, far = np.percentile(depths[faced], [1, 99]) * [NEARER, FARTHER]
    axes = _upright_axes(cameras.rotations, points := points[faced.any(0)])
    reach = np.percentile(points @ axes.T, [2, 98], axis=0)
    corners = np.concatenate([reach, cameras.centres @ axes.T])
    least, most = corners.min(0), corners.max(0)
    halves = np.maximum(most - least, near) / 2
    middle, to_box = (least + most) / 2 @ axes, axes / halves[:, None]
    return Bounds(middle.tolist(), to_box.tolist(), float(near), float(far), seconds)


def _upright_axes(rotations: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Planes fit a room best when they lie along its floor and its walls."""
    rights, downs = rotations[:, :, 0], rotations[:, :, 1]
    # A head stays level from side to side. If it never turns, its own down must do.
    down = np.linalg.eigh(rights.T @ rights - 0.01 * downs.T @ downs)[1][:, 0]
    along = np.linalg.eigh(np.cov((points - np.outer(points @ down, down)).T))[1][:, -1]
    return np.stack([along, down, np.cross(along, down)])
