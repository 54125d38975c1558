"""Frame extraction against Ego4D's own method, and against decoding alone, in CPU seconds."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import av
import cv2
import numpy as np
import polars as pl

from benchmarks import footage
from sta_core.datasets.folder import ingest_videos
from sta_core.settings.pipeline import Settings
from sta_core.video import archive, views
from sta_core.video.shards import Clips, cut_shards
from sta_core.zones.grouping import frames_to_group

SETTINGS = Settings()
CONTEXT, CHUNK, OFFICIAL_HEIGHT = 16, 32, 320
BURST = np.arange(4) * 15
ROUNDS, BURSTS = 2, 6
# Ego4D v2 has 165,000 samples in 243 annotated hours: a burst of four every 21 seconds.
USUAL_GAP_SECONDS, DENSE_GAP_SECONDS = 20, 10


def run() -> dict[str, Any]:
    cv2.setNumThreads(1)
    with TemporaryDirectory() as folder:
        video = footage.repeated(footage.one_minute(), 2, Path(folder, "videos/video.mp4"))
        samples, store = bursts(BURSTS, USUAL_GAP_SECONDS), Path(folder, "store")
        every_view = best_of(ours=lambda out: ours(video, samples, out, every_view=True))
        stored = ours(video, samples, store)
        stored_bytes = sum(file.stat().st_size for file in store.rglob("*.parquet"))
        return {
            **compare(video, samples),
            "twice_as_dense": compare(video, bursts(BURSTS, DENSE_GAP_SECONDS)),
            "cpu_seconds_with_zone_hand_and_encoder_frames": every_view["ours"],
            "stored_kb_a_sample": stored_bytes / len(samples) / 1e3,
            "shuffled_samples_a_second_a_core": shuffled_loading(stored),
        }


def compare(video: Path, samples: np.ndarray) -> dict[str, Any]:
    seconds = best_of(
        official=lambda out: official(video, samples, out),
        decoding_alone=lambda _: decoding_alone(video, samples),
        ours=lambda out: ours(video, samples, out),
    )
    return {
        "speedup": seconds["official"] / seconds["ours"],
        "ours_over_decoding": seconds["ours"] / seconds["decoding_alone"],
        "cpu_seconds": seconds,
    }


def bursts(count: int, gap_seconds: int) -> np.ndarray:
    """Four samples, 15 frames apart, at a random place in each gap."""
    gap = gap_seconds * footage.FPS
    places = np.random.default_rng(0).integers(CONTEXT, gap - BURST[-1], count)
    return ((np.arange(count) * gap + places)[:, None] + BURST).ravel()


def best_of(**methods: Callable[[Path], Any]) -> dict[str, float]:
    seconds = dict.fromkeys(methods, float("inf"))
    for _ in range(ROUNDS):
        for name, method in methods.items():
            with TemporaryDirectory() as out:
                started = time.process_time()
                method(Path(out))
                seconds[name] = min(seconds[name], time.process_time() - started)
    return seconds


def ours(video: Path, samples: np.ndarray, store: Path, every_view: bool = False) -> list[Clips]:
    """From probing the file to the stored archives. Gives the stills, then the clips."""
    videos = ingest_videos(str(video.parent), every=3600).videos
    table = pl.DataFrame({"uid": samples.astype(str), "video": "video", "frame": samples})
    quality, wanted = SETTINGS.frames.jpeg_quality, [views.still_view, views.clip_view]
    needed = [view(SETTINGS.staformer) for view in wanted]
    if every_view:
        needed.append(views.encoder_view(SETTINGS.encoder))
        needed.append(views.hands_view(SETTINGS.detector, SETTINGS.forecaster))
    shards = cut_shards(videos, table, SETTINGS.frames.shard_seconds)
    clips = [shard.clips(str(store), view, quality) for view in needed for shard in shards]
    archives = [each.archive for each in clips]
    if every_view:
        whole, side = replace(shards[0], frames=samples), SETTINGS.siamese.size
        zone_frames = frames_to_group(whole, SETTINGS.zones)
        archives.append(whole.archive(str(store), zone_frames, (side, side), quality))
    archive.extract(archives)
    return clips


def official(video: Path, samples: np.ndarray, out: Path) -> None:
    """Plain files stand in for its LMDB, which can only favour it."""
    for run in context_runs(samples):
        for chunk in np.array_split(run, -(-len(run) // CHUNK)):
            for index, frame in zip(chunk, reopen_and_read(video, chunk), strict=True):
                size = (frame.width * OFFICIAL_HEIGHT // frame.height, OFFICIAL_HEIGHT)
                small = cv2.resize(_bgr(frame), size, interpolation=cv2.INTER_AREA)
                cv2.imwrite(str(out / f"{index}.jpg"), small)
    for index, frame in zip(samples, reopen_and_read(video, samples), strict=True):
        cv2.imwrite(str(out / f"still-{index}.jpg"), _bgr(frame))


def reopen_and_read(video: Path, indices: np.ndarray) -> Iterator[av.VideoFrame]:
    """One seek, then every frame up to the last of `indices`."""
    with av.open(video) as container:
        stream, step = _one_thread(container)
        wanted = set((indices * step).tolist())
        first, last = min(wanted), max(wanted)
        container.seek(max(first - 2 * step, 0), stream=stream)
        for frame in container.decode(stream):
            if frame.pts in wanted:
                yield frame
            if frame.pts >= last:
                return


def decoding_alone(video: Path, samples: np.ndarray) -> None:
    """Each needed GOP once, as far as its last needed frame."""
    with av.open(video) as container:
        stream, step = _one_thread(container)
        keyframes = np.array([e.timestamp for e in stream.index_entries if e.is_keyframe])
        needed = np.concatenate(context_runs(samples)) * step
        gops = keyframes[np.searchsorted(keyframes, needed, "right") - 1]
        for keyframe, last in dict(zip(gops.tolist(), needed.tolist(), strict=True)).items():
            container.seek(keyframe, stream=stream)
            next(frame for frame in container.decode(stream) if frame.pts == last)


def context_runs(samples: np.ndarray) -> list[np.ndarray]:
    frames = np.unique(samples[:, None] - np.arange(CONTEXT))
    return np.split(frames, np.flatnonzero(np.diff(frames) > 1) + 1)


def shuffled_loading(stored: list[Clips]) -> float:
    """A still and its clip, with nothing left in the memory cache, as in a dataset-sized epoch."""
    order = np.random.default_rng(0).integers(len(stored[0]), size=200).tolist()
    started = time.process_time()
    for sample in order:
        archive._row_group.cache_clear()
        for view in stored:
            view.read(sample)
    return len(order) / (time.process_time() - started)


def _one_thread(container: Any) -> tuple[Any, int]:
    """The video stream, and its ticks a frame."""
    stream = container.streams.video[0]
    stream.cctx.thread_count = 1
    return stream, int(1 / (stream.average_rate * stream.time_base))


def _bgr(frame: av.VideoFrame) -> np.ndarray:
    return frame.reformat(format="bgr24", threads=1).to_ndarray()
