"""Peak memory of a fresh process that extracts every view of one video. Linux only."""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks import footage
from benchmarks.speed import frames

# Ego4D's videos average 23 minutes. The long ones are small, to decode in minutes; their views
# keep full size, so as much is stored.
CASES = ((1080, 2), (144, 23), (144, 230))


def run() -> dict[str, Any]:
    peaks = {}
    for height, minutes in CASES:
        context = multiprocessing.get_context("spawn")
        with TemporaryDirectory() as folder, ProcessPoolExecutor(1, context) as pool:
            source = footage.one_minute(height)
            video = footage.repeated(source, minutes, Path(folder, "videos/video.mp4"))
            peak = pool.submit(_extract, video, minutes, Path(folder, "store"))
            peaks[f"{height}p, {minutes} minutes"] = peak.result()
    return {"peak_mb": peaks}


def _extract(video: Path, minutes: int, store: Path) -> int:
    gap = frames.USUAL_GAP_SECONDS
    frames.ours(video, frames.bursts(minutes * 60 // gap, gap), store, every_view=True)
    # getrusage's figure would include the parent's peak.
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) // 1000
