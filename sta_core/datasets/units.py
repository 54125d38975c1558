"""Notice a user's table that is in other units than pixels and seconds.

Rows carry their video's `width`, `height` and `duration`.
"""

import polars as pl

from sta_core.datasets.checks import breaches
from sta_core.store.schemas import BOX

# In a smaller frame, every box may well lie within 100 pixels of the corner.
SMALLEST_SIDE_FOR_PERCENT = 360
# Ego4D's times to contact are a second or two. A clip may end before its contact.
LONGEST_USUAL_TTC, SHORTEST_SUSPECT_TTC = 10.0, 5.0
LATE_SECONDS = 2.0
OTHER_UNITS = "If it counts frames or milliseconds, give seconds; if not, add --trust-units"


def mistaken_units(labels: pl.DataFrame) -> list[str]:
    """Describe labels whose boxes look normalised or in percent, or whose times are not seconds."""
    corner, is_first, ttc = pl.max_horizontal(BOX).max(), pl.int_range(pl.len()) == 0, pl.col("ttc")
    is_large = pl.min_horizontal("width", "height").min() >= SMALLEST_SIDE_FOR_PERCENT
    outlasts = ttc > pl.col("duration").clip(SHORTEST_SUSPECT_TTC)
    are_long = ttc.median() > LONGEST_USUAL_TTC
    return [
        *breaches(
            labels, (corner <= 1) & is_first, "the box is in fractions of the frame; use pixels"
        ),
        *breaches(
            labels,
            corner.is_between(1, 100, "right") & is_large & is_first,
            "no corner in the table is above 100, and the video is {}x{}. If the boxes are in "
            "percent, give pixels; if not, add --trust-units",
            *("width", "height"),
        ),
        *breaches(
            labels,
            outlasts | (are_long & (ttc > LONGEST_USUAL_TTC)),
            f"ttc is {{:g}} s, in a video of {{:.1f}} s. {OTHER_UNITS}",
            *("ttc", "duration"),
        ),
    ]


def late_narrations(narrations: pl.DataFrame) -> list[str]:
    """Describe narrations timed after their video's end, which suggests frames or milliseconds."""
    return breaches(
        narrations,
        pl.col("time") > pl.col("duration") + LATE_SECONDS,
        f"time is {{:g}} s, and the video ends at {{:.1f}} s. {OTHER_UNITS}",
        *("time", "duration"),
    )
