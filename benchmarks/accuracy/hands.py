"""The default detector against the model-labelled hands of the real clips."""

from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl

from benchmarks.footage import CLIPS
from sta_core.fusion.boxes import overlap
from sta_core.report.pictures import png
from sta_core.store.schemas import BOX
from sta_core.video import read_frames
from sta_flows import single

LABELS = Path(__file__).parents[2] / "data_manifests/real-clips/hands.csv"


def run(*uses: str) -> dict[str, Any]:
    """`uses` are `tuning` or `held out`."""
    labels = pl.read_csv(LABELS)
    return {use: score(labels.filter(use=use)) for use in uses or ("tuning", "held out")}


def score(labels: pl.DataFrame) -> dict[str, Any]:
    counts = Counter[str]()
    for (video, frame), truth in labels.group_by("video", "frame", maintain_order=True):
        with TemporaryDirectory() as folder:
            (image := Path(folder, "frame.png")).write_bytes(
                png(read_frames(CLIPS.parent / video, [frame])[0])
            )
            hands = single.hands(image)["frames"][0]["hands"]
        free = np.ones(len(truth), bool)
        for hand in hands:
            overlaps = (
                overlap(np.array(hand["box"]), truth.select(BOX).to_numpy().astype(float)) * free
            )
            if overlaps.max() >= 0.5:
                free[best := int(overlaps.argmax())] = False
                counts.update(found=1, right_side=int(hand["side"] == truth["side"][best]))
        counts.update(boxes=len(hands))
    return {
        "hands": len(labels),
        **counts,
        "found_share": counts["found"] / len(labels),
        "false_share": 1 - counts["found"] / counts["boxes"],
        "side_accuracy": counts["right_side"] / counts["found"],
    }
