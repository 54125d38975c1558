"""Validation rules for samples and boxes. Each row's `where` names its source file and row."""

import polars as pl

from sta_core.store.schemas import BOX

# As a share of the frame's side. More suggests boxes in another convention or resolution.
MAX_OVERSHOOT = 0.25
_CORNERS_AND_SIDES = [
    (pl.col(corner), pl.col(side))
    for corner, side in zip(BOX, ("width", "height") * 2, strict=True)
]


def repeated_uids(samples: pl.DataFrame) -> list[str]:
    return breaches(samples, ~pl.col("uid").is_first_distinct(), "uid {} is repeated", "uid")


def overshoot() -> pl.Expr:
    """How far a box leaves its frame of `width` and `height`, as a share of that side."""
    x1, y1, x2, y2 = (corner / side for corner, side in _CORNERS_AND_SIDES)
    return pl.max_horizontal(-x1, -y1, x2 - 1, y2 - 1)


def in_pixels() -> list[pl.Expr]:
    """Corners that are fractions of a frame of `width` and `height`, scaled to it."""
    return [corner * side for corner, side in _CORNERS_AND_SIDES]


def clipped() -> list[pl.Expr]:
    return [corner.clip(0, side) for corner, side in _CORNERS_AND_SIDES]


def breaches(rows: pl.DataFrame, rule: pl.Expr, message: str, *columns: str) -> list[str]:
    """An error message for each row that matches `rule`, formatted with its `columns`."""
    found = rows.filter(rule).select("where", *columns)
    return [f"{where}: {message.format(*values)}" for where, *values in found.iter_rows()]


def sample_uid() -> pl.Expr:
    """Ego4D's form of uid, for data that has none."""
    return pl.format("{}_{}", "video", pl.col("frame").cast(pl.String).str.zfill(7)).alias("uid")
