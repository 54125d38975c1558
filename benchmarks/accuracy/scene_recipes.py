"""Real weights on real footage: five recipe steps are joined, and each step's text is searched."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl

from benchmarks.footage import CLIPS, FPS
from benchmarks.scene_files import write_film
from sta_core.video import read_frames
from sta_flows import scene

FRAMES = 150


def find_steps() -> dict[str, Any]:
    """It takes the first of each step's five clips."""
    steps = pl.read_csv(CLIPS / "labels.csv").filter(pl.col("file").str.ends_with("_0.mp4"))
    frames = np.concatenate([read_frames(CLIPS / name, range(FRAMES)) for name in steps["file"]])
    with TemporaryDirectory() as folder:
        write_film(video := Path(folder, "steps.mkv"), frames, FPS, None)
        # One stretch, so that the tracker has to notice the cuts.
        built = scene.build(
            video, "light", "scene.masks.stretch=50", out=folder, store=f"{folder}/store"
        )
        hits = {text: scene.search(folder, text)["hits"][0] for text in steps["step"]}
    found = {text: steps["step"][hit["frame"] // FRAMES] for text, hit in hits.items()}
    right = sum(text == step for text, step in found.items())
    return {"own_step_first": right, "found": found, "no_3d": built["no_3d"]}
