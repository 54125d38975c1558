"""A run whose stand-in GPU stage sleeps as long in all as decoding takes, against decoding alone.

The videos are real footage as 1080p VP9, with Ego4D's density of samples and the default views.
A number as the case is how many one-minute videos there are.
"""

import shutil
import struct
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import polars as pl

from benchmarks import footage
from sta_core.datasets.checks import sample_uid
from sta_core.datasets.folder import ingest_videos
from sta_core.datasets.manifest import Manifest
from sta_core.settings.pipeline import Settings
from sta_core.store import files
from sta_core.store.runs import Recorder
from sta_core.video.shards import Clips
from sta_flows.inference import staformer_views
from sta_tasks.engine.resources import Resources, start_dask
from sta_tasks.engine.runner import Runner
from sta_tasks.engine.stage import GPU, Stage
from sta_tasks.engine.tracking import Tracker
from sta_tasks.frames import Frames
from sta_tasks.workspace import Workspace

VIDEOS, BURST_FRAMES = 40, 20 * footage.FPS


class Sleeper(Stage):
    """It is scheduled as STAformer is."""

    name, output, resource, takes_batches = "sleeper", ".json", GPU, True
    stills: Clips
    clips: Clips
    seconds_a_sample: float

    def run(self) -> None:
        time.sleep(self.size * self.seconds_a_sample)
        files.write_json(self.url, self.size)


def run(*cases: str) -> dict[str, Any]:
    with TemporaryDirectory(prefix="sta-") as folder:
        manifest = _manifest(Path(folder), int(cases[0]) if cases else VIDEOS)
        alone = _seconds(f"{folder}/alone", manifest, 0)
        both = _seconds(f"{folder}/both", manifest, alone / len(manifest.samples))
    sizes = {"videos": len(manifest.videos), "samples": len(manifest.samples)}
    times = {"decoding_seconds": alone, "seconds": both, "over_decoding": both / alone}
    return {**sizes, **times, "speedup": 2 * alone / both}


def _manifest(folder: Path, count: int) -> Manifest:
    """The copies differ in a box at their end, and in where their bursts of four samples lie."""
    (folder / "videos").mkdir()
    for number in range(count):
        with open(shutil.copy(footage.one_minute(), folder / f"videos/{number}.mp4"), "ab") as file:
            file.write(struct.pack(">I4sI", 12, b"free", number))
    manifest = ingest_videos(str(folder / "videos"))
    rows = [
        (video, start + 15 * step, "test")
        for number, (video, frames) in enumerate(manifest.videos.select("video", "frames").rows())
        for start in range(30 + 37 * number % 400, frames - 60, BURST_FRAMES)
        for step in range(4)
    ]
    samples = pl.DataFrame(rows, ["video", "frame", "split"], orient="row")
    return replace(manifest, samples=samples.with_columns(sample_uid()))


def _seconds(store: str, manifest: Manifest, sleep: float) -> float:
    """From planning to the cluster's end. Both runs start the same workers."""
    started, space = time.perf_counter(), Workspace(store, Settings(), manifest=manifest)
    stills, clips = staformer_views(space, space.shards("test"), space.settings.staformer)
    frames = [Frames(view.archive) for view in stills + clips]
    with (
        patch("sta_tasks.engine.workers.visible_gpus", lambda _: ["0"]),
        Resources(space.settings, start_dask) as resources,
        Runner(store, Recorder(store, "run"), Tracker(), resources).recording() as runner,
    ):
        runner.run(space.each(Sleeper, stills, clips, sleep) if sleep else frames)
    return time.perf_counter() - started
