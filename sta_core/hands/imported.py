"""Detections that were made elsewhere, from a CSV or Parquet table."""

import numpy as np
import polars as pl

from sta_core.datasets.checks import breaches
from sta_core.datasets.headers import Column
from sta_core.datasets.manifest import Video
from sta_core.datasets.spreadsheets import read_table
from sta_core.errors import raise_faults
from sta_core.store.schemas import BOX, DETECTIONS, KINDS, OBJECT

COLUMNS = {
    "video": Column("path", names=("video_uid", "video_id")),
    "frame": Column("integer"),
    "kind": Column("text", names=("side",)),
    **dict.fromkeys(BOX, Column("number")),
    "score": Column("number", optional=True),
    "contact": Column("text", optional=True),
}
STATES = dict.fromkeys(("0", "0.0", "false", "no"), False) | dict.fromkeys(
    ("1", "1.0", "true", "yes"), True
)
# A detection stands for this long, so a table need not hold the very frames that are asked for.
LASTING_SECONDS = 0.2


def read_detections(url: str) -> pl.DataFrame:
    """Frames count in a whole recording, and boxes are full-resolution pixels."""
    faults: list[str] = []
    kind = pl.col("kind").str.to_lowercase().str.replace(r"[ _]hand$", "")
    rows = read_table(url, COLUMNS, faults).with_columns(
        kind, pl.col("score").fill_null(1.0), pl.col("contact").str.to_lowercase()
    )
    faults += breaches(
        rows, ~pl.col("kind").is_in(KINDS), "kind is {!r}, not left, right or object", "kind"
    )
    faults += breaches(
        rows, ~pl.col("contact").is_in(list(STATES)), "contact is {!r}, not 0 or 1", "contact"
    )
    faults += breaches(
        rows, ~pl.col("score").is_between(0, 1), "score is {}, not from 0 to 1", "score"
    )
    reversed_corners = (pl.col("x2") < pl.col("x1")) | (pl.col("y2") < pl.col("y1"))
    faults += breaches(rows, reversed_corners, "the box has reversed corners")
    if len(rows) and rows.select(BOX).to_numpy().max() <= 1:
        faults.append("the boxes look like fractions of the frame, and must be pixels")
    raise_faults(f"Cannot read {url}", faults)
    contact = pl.col("contact").replace_strict(STATES, return_dtype=pl.Boolean)
    return rows.with_columns(pl.when(pl.col("kind") != OBJECT).then(contact).alias("contact"))


def detections_at(rows: pl.DataFrame, video: Video, frames: np.ndarray) -> pl.DataFrame:
    """Each of a file's `frames` takes its recording's latest `rows`, never later ones."""
    wanted = pl.DataFrame({"frame": frames, "listed": frames + video.offset})
    known = rows.select(listed="frame", source="frame").unique().sort("listed")
    nearest = wanted.join_asof(known, on="listed", tolerance=int(LASTING_SECONDS * video.clock.fps))
    found = nearest.join(rows.rename({"frame": "source"}), on="source", maintain_order="left_right")
    return DETECTIONS.frame(found.with_columns(holds=pl.lit(None, pl.Int64)))
