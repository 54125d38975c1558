"""The time of a query over a stored three-minute scene, at the default sizes.

The vectors are random and every frame has the most regions: the time depends on the sizes alone.
"""

from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from benchmarks.measure import timed
from sta_core.scenes.poses import Poses
from sta_core.scenes.regions import Text
from sta_core.scenes.scene import CONTENTS, FORMAT_VERSION, Scene
from sta_core.scenes.search import Query, search
from sta_core.scenes.tables import REGIONS, SOUNDS, pack
from sta_core.settings.scenes import SceneSettings, SearchSettings
from sta_core.store import files

SECONDS, SIGHT, SOUND, QUERIES = 180, 768, 512, 15
random = np.random.default_rng(0)


def time_queries() -> dict[str, Any]:
    settings, result = SceneSettings(), {}
    with TemporaryDirectory() as folder:
        result["frames"] = write_scene(folder, settings)
        negatives = units(4, SIGHT), units(3, SOUND)
        for name, asked in {
            "field": settings.search,
            "masklets": SearchSettings(field=False),
        }.items():
            scene, times = Scene(folder), []
            for _ in range(QUERIES + 1):
                query = Query(*(Text(units(1, others.shape[1])[0], others) for others in negatives))
                times.append(1000 * timed(lambda s=scene, q=query, a=asked: search(s, q, a))[0])
            result[name] = {
                "first_ms": times[0],
                "median_ms": median(times[1:]),
                "worst_ms": max(times[1:]),
            }
    return result


def units(count: int, width: int) -> np.ndarray:
    vectors = random.standard_normal((count, width), np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def write_scene(folder: str, settings: SceneSettings) -> int:
    frames, width = np.arange(round(SECONDS * settings.fps)), settings.features.width
    small, large = ((side, side * 16 // 9) for side in (settings.index.size, settings.size))
    rendering = {
        "basis": units(width, SIGHT).tolist(),
        "lens": np.zeros((*small, 2)).tolist(),
        "far": 1,
    }
    parts = (
        ("index", small, settings.index.regions, width, small[0] * small[1], rendering),
        ("masklets", large, settings.masks.most, SIGHT, 0, {"width": SIGHT}),
    )
    for name, shape, regions, length, depths, header in parts:
        stripes = np.broadcast_to(np.arange(shape[1]) * regions // shape[1] + 1, shape)
        rows = {
            "frame": frames,
            "labels": [pack(stripes.astype(np.uint8))] * len(frames),
            "vectors": units(len(frames) * regions, length).reshape(len(frames), -1),
            "depths": np.ones((len(frames), depths), np.float16),
        }
        REGIONS.write(f"{folder}/a/{name}.parquet", rows, header)
    SOUNDS.write(
        f"{folder}/a/sounds.parquet", {"frame": frames, "embedding": units(len(frames), SOUND)}
    )
    still = np.tile(np.eye(3), (len(frames), 1, 1))
    Poses(frames, still, still[:, 0], still[0], None).save(f"{folder}/a/poses.parquet")
    model = dict.fromkeys(("name", "location", "digest"), "")
    contents = {
        "version": FORMAT_VERSION,
        **dict.fromkeys(("video", "no_field", "no_sound"), ""),
        "size": (1920, 1080),
        "frames": frames,
        "times": frames / settings.fps,
        "pictures": "a/unread.parquet",
        "shape": large,
        "encoder": model,
        "masklets": ["a/masklets.parquet"],
        "field": {"poses": "a/poses.parquet", "index": "a/index.parquet"},
        "sound": {"model": model, "embeddings": "a/sounds.parquet"},
        "truth": None,
    }
    files.write_json(f"{folder}/{CONTENTS}", contents)
    return len(frames)
