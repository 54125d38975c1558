"""`sta ingest ego4d` on generated annotations of Ego4D v2's size, once the videos are probed."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks import footage
from sta_core.classes import Classes
from sta_core.datasets.ego4d import NARRATION_FILE
from sta_core.datasets.ego4d_files import SPLIT_FILES, annotation_file

SAMPLES = {"train": 98_276, "val": 47_395, "test": 19_780}
SAMPLES_A_VIDEO, NARRATED_VIDEOS, LINES_A_PASS = 100, 9645, 200
CLASSES = Classes(*(tuple(map(str, range(count))) for count in (128, 81)))
UNUSED_FIELDS = {
    f"{span}_{end}_{unit}": 123.456
    for span in ("action", "action_clip", "interval", "clip_parent")
    for end in ("start", "end")
    for unit in ("sec", "frame")
}


def run() -> dict[str, Any]:
    with TemporaryDirectory() as name:
        root = Path(name)
        videos = write_download(root)
        first, probed = ingest(root), ingest(root)
        narration_mb = write_narrations(root, videos) / 1e6
        return {
            "samples": sum(SAMPLES.values()),
            "videos": len(videos),
            "first": first,
            "probed": probed,
            "probed_with_narrations": {**ingest(root), "file_mb": round(narration_mb)},
        }


def ingest(root: Path) -> dict[str, float]:
    sta, started = Path(sys.executable).with_name("sta"), time.perf_counter()
    command = [sta, "ingest", "ego4d", root, "--out", root / "manifest"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("The ingest failed")
    return {"seconds": time.perf_counter() - started, "peak_mb": usage.ru_maxrss // 1000}


def write_download(root: Path) -> list[str]:
    (root / "annotations").mkdir()
    (root / "full_scale").mkdir()
    source, videos = footage.one_minute(144), []
    for split, count in SAMPLES.items():
        names = [f"{split}-{index:030d}" for index in range(-(-count // SAMPLES_A_VIDEO))]
        for video in names:
            (root / f"full_scale/{video}.mp4").symlink_to(source)
        with (root / "annotations" / SPLIT_FILES[split]).open("w") as file:
            head = annotation_file(split, CLASSES, dict.fromkeys(names, (1920, 1080, 30.0)), [])
            # Row by row: a child's peak memory is never reported below this process's.
            file.write(json.dumps(head).removesuffix("]}"))
            for index in range(count):
                row = _row(names[index // SAMPLES_A_VIDEO], index % SAMPLES_A_VIDEO * 15, split)
                file.write(("," if index else "") + json.dumps(row))
            file.write("]}")
        videos += names
    return videos


def write_narrations(root: Path, videos: list[str]) -> int:
    lines = [
        {
            "timestamp_sec": index * 0.3,
            "timestamp_frame": index * 9,
            "_unmapped_timestamp_sec": index * 0.3,
            "narration_text": "#C C picks up the cutting board from the table with her left hand",
            "annotation_uid": "0" * 36,
        }
        for index in range(LINES_A_PASS)
    ]
    entry = json.dumps({f"narration_pass_{n}": {"narrations": lines} for n in (1, 2)})
    others = (f"other-{index}" for index in range(NARRATED_VIDEOS - len(videos)))
    with (root / "annotations" / NARRATION_FILE).open("w") as file:
        for index, video in enumerate([*videos, *others]):
            file.write(f'{"," if index else "{"}"{video}": {entry}')
        file.write("}")
        return file.tell()


def _row(video: str, frame: int, split: str) -> dict[str, Any]:
    row = {"uid": f"{video}_{frame:07d}", "video_uid": video, "frame": frame, "clip_uid": video}
    label = {"box": [10.5, 20.5, 300.5, 400.5], "noun_category_id": 5, "verb_category_id": 7}
    labelled = {**UNUSED_FIELDS, "objects": [{**label, "time_to_contact": 0.5}]}
    return {**row, "clip_frame": frame, **(labelled if split != "test" else {})}
