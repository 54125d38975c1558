"""The checks that end every ingest."""

from dataclasses import replace
from typing import Any

import polars as pl

from sta_core.datasets.checks import MAX_OVERSHOOT, breaches, clipped, overshoot, repeated_uids
from sta_core.datasets.manifest import TABLES, Manifest
from sta_core.errors import raise_faults
from sta_core.store.schemas import BOX


def checked(draft: Manifest, source: str, faults: list[str]) -> Manifest:
    """Raise the draft's faults together with those found so far, or finish it."""
    facts = draft.videos.select("video", "url", "frames", "width", "height")
    samples = draft.samples.join(facts, on="video", how="left", maintain_order="left")
    sizes = samples.unique("uid", keep="first").select("uid", "width", "height")
    labels = draft.labels.join(sizes, on="uid", how="left", maintain_order="left")
    x1, y1, x2, y2 = map(pl.col, BOX)
    faults = [
        *faults,
        *repeated_uids(samples),
        *breaches(
            samples,
            ~pl.col("frame").is_between(0, pl.col("frames") - 1),
            "frame {} is outside {}, which has {} frames",
            *("frame", "url", "frames"),
        ),
        *breaches(
            labels, (x2 < x1) | (y2 < y1), "the box has reversed corners: use x1, y1, x2, y2"
        ),
        *breaches(
            labels,
            overshoot() > MAX_OVERSHOOT,
            "the box reaches far outside the frame, which is {}x{}",
            *("width", "height"),
        ),
    ]
    if samples.is_empty() and not faults:
        faults.append("it gives no samples")
    raise_faults(f"Cannot ingest {source}", faults)
    counts = {**draft.counts, "boxes clipped to the frame": len(labels.filter(overshoot() > 0))}
    labels = labels.with_columns(clipped())
    draft = replace(draft, labels=labels)
    tables: dict[str, Any] = {
        table.name: table.frame(getattr(draft, table.name)) for table in TABLES
    }
    return Manifest(**tables, classes=draft.classes, counts={k: n for k, n in counts.items() if n})
