"""The checks that end every ingest. Rows carry `where`: the file and row that they came from."""

from dataclasses import replace
from typing import Any

import polars as pl

from sta_core.datasets.manifest import TABLES, Manifest
from sta_core.errors import raise_faults
from sta_core.store.schemas import BOX

# As a share of the frame's side. More suggests boxes in another convention or resolution.
MAX_OVERSHOOT = 0.25
_CORNERS_AND_SIDES = [
    (pl.col(corner), pl.col(side))
    for corner, side in zip(BOX, ("width", "height") * 2, strict=True)
]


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
    labels = labels.with_columns(corner.clip(0, side) for corner, side in _CORNERS_AND_SIDES)
    draft = replace(draft, labels=labels)
    tables: dict[str, Any] = {
        table.name: table.frame(getattr(draft, table.name)) for table in TABLES
    }
    return Manifest(**tables, classes=draft.classes, counts={k: n for k, n in counts.items() if n})


def repeated_uids(samples: pl.DataFrame) -> list[str]:
    return breaches(samples, ~pl.col("uid").is_first_distinct(), "uid {} is repeated", "uid")


def overshoot() -> pl.Expr:
    """How far a box leaves its frame of `width` and `height`, as a share of that side."""
    x1, y1, x2, y2 = (corner / side for corner, side in _CORNERS_AND_SIDES)
    return pl.max_horizontal(-x1, -y1, x2 - 1, y2 - 1)


def in_pixels() -> list[pl.Expr]:
    """Corners that are fractions of a frame of `width` and `height`, scaled to it."""
    return [corner * side for corner, side in _CORNERS_AND_SIDES]


def breaches(rows: pl.DataFrame, rule: pl.Expr, message: str, *columns: str) -> list[str]:
    """`message`, filled with `columns`, for each row of which `rule` is true."""
    found = rows.filter(rule).select("where", *columns)
    return [f"{where}: {message.format(*values)}" for where, *values in found.iter_rows()]


def sample_uid() -> pl.Expr:
    """Ego4D's form of uid, for data that has none."""
    return pl.format("{}_{}", "video", pl.col("frame").cast(pl.String).str.zfill(7)).alias("uid")
