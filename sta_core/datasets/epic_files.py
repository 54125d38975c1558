"""Read EPIC-Kitchens' CSV files, by timestamp because their frame numbers disagree."""

from collections.abc import Callable

import polars as pl

from sta_core.datasets.checks import breaches
from sta_core.datasets.headers import Column
from sta_core.datasets.odd_rows import OddRows
from sta_core.datasets.spreadsheets import read_table

Reader = Callable[[str, list[str]], pl.DataFrame]
MALFORMED_ROWS = "malformed rows dropped"
VIDEO = Column("text", names=("video_id",))
SPAN = {
    "video": VIDEO,
    "start": Column("seconds", names=("start_timestamp",)),
    "stop": Column("seconds", names=("stop_timestamp",)),
}
# The test splits have times alone.
ACTIONS = {
    **SPAN,
    "narration": Column("text", optional=True),
    "verb_class": Column("integer", optional=True),
    "noun_class": Column("integer", optional=True),
}
SOUNDS = {**SPAN, "description": Column("text"), "class_id": Column("integer")}
CLASSES = {
    "id": Column("integer", names=("noun_id", "verb_id")),
    "key": Column("text", names=("class_key",)),
}
VIDEO_INFO = {"video": VIDEO, "duration": Column("number"), "resolution": Column("text")}
OBJECTS = {
    "video": VIDEO,
    "frame": Column("integer"),
    "noun_class": Column("integer"),
    "bounding_boxes": Column("text"),
}
OBJECT_TIMES = {"video": VIDEO, "object_frame": Column("integer"), "timestamp": Column("seconds")}
_TUPLE = r"\(\s*-?\d{1,9}\s*(?:,\s*-?\d{1,9}\s*){3}\)"


def read_actions(url: str, faults: list[str]) -> pl.DataFrame:
    # The test file has a narration_id and no narration, which is no misspelling.
    return read_table(url, ACTIONS, faults, suspects_misspelling=False)


def read_official(reader: Reader, url: str, odd: OddRows) -> pl.DataFrame:
    """Call `reader` on one of the dataset's files, and record the rows that it drops in `odd`."""
    causes: list[str] = []
    rows = reader(url, causes)
    odd.sizes[url.rsplit("/", 1)[-1]] = rows["where"].n_unique() + len(causes)
    odd.add(MALFORMED_ROWS, causes)
    return rows


def read_sounds(url: str, faults: list[str]) -> pl.DataFrame:
    return read_table(url, SOUNDS, faults)


def read_class_names(url: str, faults: list[str]) -> tuple[str, ...]:
    rows = read_table(url, CLASSES, faults).sort("id")
    faults += breaches(rows, pl.col("id") != pl.int_range(pl.len()), "ids must count up from 0")[:1]
    return tuple(rows["key"])


def read_video_info(url: str, faults: list[str]) -> pl.DataFrame:
    """Read each video's duration, width and height."""
    width, height = (
        pl.col("resolution").str.extract(r"^([1-9]\d{0,4})[xX]([1-9]\d{0,4})$", part).cast(pl.Int64)
        for part in (1, 2)
    )
    rows = read_table(url, VIDEO_INFO, faults).with_columns(width=width, height=height)
    faults += breaches(rows, width.is_null(), "resolution is {!r}, not WIDTHxHEIGHT", "resolution")
    return (
        rows.drop_nulls()
        .unique("video", keep="first")
        .select("video", "duration", "width", "height")
    )


def read_boxes(url: str, faults: list[str]) -> pl.DataFrame:
    """A row for each box: video, object_frame, noun and corners."""
    rows, cell = read_table(url, OBJECTS, faults), pl.col("bounding_boxes")
    is_list = cell.str.contains(rf"^\[\s*(?:{_TUPLE}\s*,?\s*)*\]$")
    faults += breaches(rows, ~is_list, "bounding_boxes is not a list of (top, left, height, width)")
    boxes = rows.filter(is_list).with_columns(cell.str.extract_all(_TUPLE))
    boxes = boxes.filter(cell.list.len() > 0).explode("bounding_boxes")
    top, left, height, width = (
        cell.str.extract_all(r"-?\d+").list.get(index).cast(pl.Float64) for index in range(4)
    )
    corners = {"x1": left, "y1": top, "x2": left + width, "y2": top + height}
    return boxes.select("video", "where", object_frame="frame", noun="noun_class", **corners)


def read_box_times(url: str, faults: list[str]) -> pl.DataFrame:
    """Read the `time` of each video's `object_frame`."""
    times = read_table(url, OBJECT_TIMES, faults).unique(["video", "object_frame"], keep="first")
    return times.rename({"timestamp": "time"})
