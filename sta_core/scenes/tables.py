"""The tables of a scene. docs/scenes.md explains the columns."""

import cv2
import numpy as np
import pyarrow as pa

from sta_core.errors import StaError
from sta_core.store.schemas import FLOAT, IDS, INT, TEXT, TEXTS, VECTOR
from sta_core.store.tables import Table

HALVES, NUMBERS = pa.list_(pa.float16()), pa.list_(FLOAT)

POSES = Table("scene_poses", {"frame": INT, "rotation": NUMBERS, "centre": NUMBERS})
MASKLETS = Table("scene_masklets", {"frame": INT, "labels": pa.binary(), "masklets": IDS})
# From masklets or from the field. `vectors` has those of labels 1, 2... end to end.
REGIONS = Table(
    "scene_regions", {"frame": INT, "labels": pa.binary(), "vectors": HALVES, "depths": HALVES}
)
SOUNDS = Table("scene_sounds", {"frame": INT, "embedding": VECTOR})
TRUTH = Table(
    "scene_truth",
    {"frame": INT, "action": INT, "narration": TEXT, "sounds": TEXTS, "mask": pa.binary()},
)


def pack(labels: np.ndarray) -> bytes:
    return cv2.imencode(".png", labels)[1].tobytes()


def unpack(png: bytes) -> np.ndarray:
    if (labels := cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_GRAYSCALE)) is None:
        raise StaError("A label map of this scene is not a PNG. Build it in a new folder.")
    return labels
