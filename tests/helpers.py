"""Builders that several test files share."""

import json
import shutil
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import polars as pl
import pytest

from sta_core.datasets.folder import ingest_videos
from sta_core.settings.training import TrainingSettings
from sta_core.store.schemas import LABELS, PREDICTIONS, VIDEOS
from sta_core.training.checkpoint_manager import CheckpointManager
from sta_core.training.loop import Trainer, TrainingTask
from sta_core.video import read_frames
from sta_flows.commands import perform, request_for

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
TINY = ("demo", str(ROOT / "tests/tiny.yaml"))
BITS = 10

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="../shared is not here")


def inline(command, store, *settings, manifest=None, base=TINY, **named):
    """A flow's wiring and jobs, in this process, without Prefect or Dask."""
    return perform(request_for(command, store, [*base, *settings], manifest, **named), None)


class Library:
    """Videos cut from the tiny demo's, each with two samples."""

    def __init__(self, demo, folder, count):
        self.videos, self.manifest, self.store = (
            folder / n for n in ("videos", "manifest", "models")
        )
        self._frames = read_frames(next(Path(demo.world).glob("v2/full_scale/*val*")), range(400))
        for name in ("weights", "database"):
            shutil.copytree(demo.store / name, self.store / name)
        for number in range(count):
            self.write(f"v{number}", number)
        self.ingest()

    def write(self, name, content):
        """Equal numbers give equal videos."""
        frames = self._frames[content * 5 :][:40]
        return Path(
            write_video(self.videos / f"{name}.mp4", frames, options={"preset": "ultrafast"})
        )

    def ingest(self):
        ingest_videos(str(self.videos), 0.6).save(str(self.manifest))

    def run(self, *settings, command="run"):
        return inline(command, self.store, *settings, manifest=self.manifest)


def predictions_of(result):
    return PREDICTIONS.read(result["outputs"]["predictions"])


def computed(result):
    return {stage for stage, tally in result["stages"].items() if tally["computed"]}


def trained(build, examples, folder, **training):
    trainer = Trainer(
        "test", TrainingTask(build, examples), TrainingSettings(**training), device="cpu"
    )
    trainer.fit(CheckpointManager(str(folder), lambda url, _: Path(url).touch()), f"{folder}/out")
    return trainer.model.eval()


def write_video(path, frames, codec="libx264", rate=30, options=None, stamps=None, rotation=0):
    """`stamps` are presentation times in frames."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    header_first = {"movflags": "faststart"} if str(path).endswith(".mp4") else {}
    with av.open(str(path), "w", container_options=header_first) as container:
        stream = container.add_stream(codec, rate=rate, options=options or {})
        stream.cctx.height, stream.cctx.width = frames[0].shape[:2]
        if rotation:
            stream.set_display_rotation(rotation)
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts, frame.time_base = stamps[index] if stamps else index, 1 / Fraction(rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return str(path)


def numbered_frames(count, height=48, width=160):
    """Frames that show their own number as black and white stripes."""
    bits = (np.arange(count)[:, None] >> np.arange(BITS)) & 1
    rows = np.repeat(bits * 255, width // BITS, axis=1).astype(np.uint8)
    return np.ascontiguousarray(np.broadcast_to(rows[:, None, :, None], (count, height, width, 3)))


def numbers_of(frames):
    stripes = ((np.arange(BITS) + 0.5) * frames.shape[-2] / BITS).astype(int)
    return ((frames[..., frames.shape[-3] // 2, stripes, 0] > 127) << np.arange(BITS)).sum(-1)


def label_table(rows):
    """Rows of uid, box, noun, verb and time to contact."""
    flat = [(uid, *box, *rest) for uid, box, *rest in rows]
    return pl.DataFrame(flat, LABELS.frame().schema, orient="row")


def prediction_table(rows):
    """Rows as for labels, and a score."""
    flat = [(uid, *box, *rest) for uid, box, *rest in rows]
    return pl.DataFrame(flat, PREDICTIONS.frame().schema, orient="row")


def video_table(**changes_by_video):
    sizes = {"width": 160, "height": 48, "file_width": 160, "file_height": 48}
    usual = {**sizes, **dict.fromkeys(("url", "stamp", "identity"), "")}
    usual |= {"fps": 30.0, "frames": 100, "times": [], "offset": 0}
    rows = [
        {**usual, "video": video, "recording": video, **changes}
        for video, changes in changes_by_video.items()
    ]
    return pl.DataFrame(rows, VIDEOS.frame().schema)


def sta_json(samples, size=(160, 48), nouns=("cup", "pan"), verbs=("take", "put")):
    """An fho_sta file for (video, frame) samples, each with one object."""
    label = {"box": [1, 2, 30, 40], "noun_category_id": 1, "verb_category_id": 0}
    return {
        "info": {
            "video_metadata": {
                video: {"frame_width": size[0], "frame_height": size[1]} for video, _ in samples
            }
        },
        "noun_categories": [{"id": i, "name": name} for i, name in enumerate(nouns)],
        "verb_categories": [{"id": i, "name": name} for i, name in enumerate(verbs)],
        "annotations": [
            {
                "uid": f"{video}_{frame:07d}",
                "video_uid": video,
                "frame": frame,
                "objects": [{**label, "time_to_contact": 0.5}],
            }
            for video, frame in samples
        ],
    }


def dump(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(content))
    return str(path)
