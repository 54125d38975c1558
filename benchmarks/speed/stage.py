"""The candidates stage as a worker runs it: from the store's frames to the store's candidates."""

from contextlib import ExitStack
from tempfile import TemporaryDirectory
from typing import Any

import cv2
import numpy as np

from benchmarks.measure import timed
from benchmarks.networks import DISTINCT_FRAMES, JPEG_QUALITY, busy_share, picture
from sta_core.datasets.manifest import Video
from sta_core.settings.candidates import CandidateSettings
from sta_core.staformer.model import Staformer
from sta_core.staformer.writing import write_candidates
from sta_core.training.devices import device_of
from sta_core.video.archive import ArchiveWriter
from sta_core.video.clock import Clock
from sta_core.video.shards import Clips, Shard
from sta_core.video.views import clip_view, still_view

# Of most Ego4D videos.
SIZE, FPS, SAMPLE_GAP = (1920, 1440), 30, 15


def time_stage(model: Staformer, sizes: tuple[int, ...]) -> dict[str, Any]:
    """Each pass reads files of its own, so that no frame comes from the process's cache."""
    on_gpu = device_of(model).type == "cuda"
    with TemporaryDirectory(prefix="sta-") as folder:
        jobs = iter([_shards(model, f"{folder}/{number}", sizes) for number in range(2 + on_gpu)])

        def job() -> None:
            write_candidates(model, *next(jobs), CandidateSettings())

        result = {"samples_a_second": sum(sizes) / timed(job, 2)[0]}
        return result | ({"gpu_busy": busy_share(job)} if on_gpu else {})


def _shards(
    model: Staformer, store: str, sizes: tuple[int, ...]
) -> tuple[list[tuple[Clips, Clips]], list[str]]:
    views, pairs = (still_view(model.settings), clip_view(model.settings)), []
    video = Video("video", "", *SIZE, 10**6, Clock(FPS), SIZE, "video", 0)
    jpegs = [_jpegs(view.shape(*SIZE)) for view in views]
    for number, size in enumerate(sizes):
        frames = SAMPLE_GAP * np.arange(1, size + 1)
        shard = Shard(video, str(number), [f"{number}_{frame}" for frame in frames], frames)
        pair: list[Clips] = [shard.clips(store, view, JPEG_QUALITY) for view in views]
        for clips, pictures in zip(pair, jpegs, strict=True):
            writer = ArchiveWriter(clips.archive, ExitStack())
            for frame in clips.archive.frames:
                writer.add(pictures[frame % DISTINCT_FRAMES])
        pairs.append((pair[0], pair[1]))
    return pairs, [f"{store}/candidates/{number}.parquet" for number in range(len(sizes))]


def _jpegs(shape: tuple[int, int]) -> list[bytes]:
    random, options = np.random.default_rng(0), [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY]
    pictures = (picture(shape, random) for _ in range(DISTINCT_FRAMES))
    return [cv2.imencode(".jpg", pixels, options)[1].tobytes() for pixels in pictures]
