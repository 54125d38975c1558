"""The manifest: one description of any dataset.

Frames are 0-based in presentation order, boxes are x1, y1, x2, y2 in full-resolution pixels,
class ids start at 0 without background, and times are seconds.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from sta_core.classes import Classes
from sta_core.errors import StaError
from sta_core.store import files
from sta_core.store.schemas import HAND_LABELS, LABELS, NARRATIONS, SAMPLES, VIDEOS
from sta_core.store.tables import check_version
from sta_core.video.clock import Clock

FORMAT_VERSION = 1
TABLES = (VIDEOS, SAMPLES, LABELS, NARRATIONS, HAND_LABELS)
INDEX = "manifest.json"


@dataclass(frozen=True, eq=False)
class Video:
    """One file. Boxes are in `width` x `height`, which a reduced copy's own size is not.

    A clip starts at frame `offset` of its `recording`; any other file is its own recording.
    `identity` is that of its content.
    """

    video: str
    url: str
    width: int
    height: int
    frames: int
    clock: Clock
    file_size: tuple[int, int]
    recording: str
    offset: int = 0
    identity: str = ""

    @property
    def extent(self) -> np.ndarray:
        """Divides a box into fractions of the frame."""
        return np.array([self.width, self.height] * 2)


def videos_in(table: pl.DataFrame) -> dict[str, Video]:
    return {
        row["video"]: Video(
            **{name: row[name] for name in ("video", "url", "width", "height", "frames")},
            clock=Clock(row["fps"], np.array(row["times"]) if row["times"] else None),
            file_size=(row["file_width"], row["file_height"]),
            recording=row["recording"],
            offset=row["offset"],
            identity=row["identity"],
        )
        for row in table.iter_rows(named=True)
    }


def with_times(rows: pl.DataFrame, videos: dict[str, Video]) -> pl.DataFrame:
    """Adds `time`, in seconds, to rows that have `video` and `frame`."""
    return _converted(rows, videos, "frame", "time", Clock.seconds, np.float64)


def with_frames(rows: pl.DataFrame, videos: dict[str, Video]) -> pl.DataFrame:
    """Adds the nearest `frame` to rows that have `video` and `time`."""
    return _converted(rows, videos, "time", "frame", Clock.frames, np.int64)


def _converted(
    rows: pl.DataFrame,
    videos: dict[str, Video],
    source: str,
    target: str,
    convert: Callable[[Clock, np.ndarray], np.ndarray],
    kind: type,
) -> pl.DataFrame:
    values = rows[source].to_numpy()
    results: np.ndarray = np.empty(len(rows), kind)
    for video, places in (
        rows.select("video").with_row_index().group_by("video").agg("index").rows()
    ):
        results[places] = convert(videos[video].clock, values[places])
    return rows.with_columns(pl.Series(target, results))


@dataclass(frozen=True, eq=False)
class Manifest:
    """`counts` says what ingest changed or dropped, by rule.

    `origin` has the arguments of `ingest_videos`, if that made it. `unreadable` says why a rescan
    left videos out, and is not saved.
    """

    videos: pl.DataFrame
    samples: pl.DataFrame
    labels: pl.DataFrame = field(default_factory=LABELS.frame)
    narrations: pl.DataFrame = field(default_factory=NARRATIONS.frame)
    hand_labels: pl.DataFrame = field(default_factory=HAND_LABELS.frame)
    classes: Classes = field(default_factory=Classes)
    counts: dict[str, int] = field(default_factory=dict)
    origin: dict[str, Any] = field(default_factory=dict)
    unreadable: dict[str, str] = field(default_factory=dict)
    # Pairs of such a video and a split that it has rows in.
    unreadable_splits: Sequence[tuple[str, str]] = ()

    def splits(self) -> dict[str, int]:
        return dict(sorted(self.samples["split"].value_counts().iter_rows()))

    def summary(self) -> dict[str, Any]:
        sizes = {name: len(getattr(self, name)) for name in ("videos", "labels", "narrations")}
        return {"samples": self.splits(), **sizes, "counts": self.counts}

    def samples_of(self, split: str) -> pl.DataFrame:
        samples = self.samples.filter(pl.col("split") == split)
        if samples.is_empty():
            raise StaError(f"The manifest has no {split} samples, only {', '.join(self.splits())}")
        return samples

    def labels_of(self, split: str) -> pl.DataFrame:
        return self.labels.join(self.samples_of(split), on="uid", how="semi", maintain_order="left")

    def recorded_samples(self, split: str) -> pl.DataFrame:
        """uid, and as `video` its recording: clips of one recording are not independent."""
        recordings = self.videos.select("video", "recording")
        return self.samples_of(split).join(recordings, on="video").select("uid", video="recording")

    def has_labels(self, split: str) -> bool:
        return split in self.splits() and not self.labels_of(split).is_empty()

    def recordings_of(self, split: str) -> list[str]:
        return sorted(set(self.recorded_samples(split)["video"]))

    def with_val_in_train(self) -> "Manifest":
        split = pl.col("split").replace("val", "train")
        lost = [(video, "train" if own == "val" else own) for video, own in self.unreadable_splits]
        return replace(self, samples=self.samples.with_columns(split), unreadable_splits=lost)

    def videos_of(self, split: str) -> set[str]:
        """The unreadable ones too."""
        lost = (video for video, own in self.unreadable_splits if own == split)
        return {*self.samples_of(split)["video"], *lost}

    def save(self, folder: str) -> None:
        for table in TABLES:
            if files.exists(url := f"{folder}/{table.name}.parquet") and not table.wrote(url):
                raise StaError(f"{url} is not a manifest's, and would be lost. Use another folder.")
        # The index goes first and comes back last, so a half-replaced manifest never opens.
        if files.exists(index := f"{folder}/{INDEX}"):
            if not files.exists(f"{folder}/{SAMPLES.name}.parquet"):
                raise StaError(
                    f"{index} is not a manifest's, and would be lost. Use another folder."
                )
            files.remove(index)
        for table in TABLES:
            table.write(f"{folder}/{table.name}.parquet", getattr(self, table.name))
        about = {"classes": self.classes, "counts": self.counts, "origin": self.origin}
        files.write_json(index, {"version": FORMAT_VERSION, **about})

    @classmethod
    def load(cls, folder: str) -> "Manifest":
        if not files.exists(f"{folder}/{INDEX}"):
            raise StaError(f"{folder} is not a manifest. Make one with `sta ingest`.")
        index = files.read_json(f"{folder}/{INDEX}")
        check_version(folder, index["version"], FORMAT_VERSION)
        tables: dict[str, Any] = {
            table.name: table.read(f"{folder}/{table.name}.parquet") for table in TABLES
        }
        classes = Classes.from_lists(index["classes"])
        return cls(**tables, classes=classes, counts=index["counts"], origin=index["origin"])
