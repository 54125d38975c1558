"""The manifest: one description of any dataset.

Frames are 0-based in presentation order, boxes are x1, y1, x2, y2 in full-resolution pixels,
class ids start at 0 without background, and times are seconds.
"""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from sta_core.classes import Classes
from sta_core.datasets.manifest_folder import INDEX, read_folder, write_folder
from sta_core.errors import StaError
from sta_core.store import files
from sta_core.store.keys import key_of, table_key
from sta_core.store.schemas import (
    ABSENT_SAMPLES,
    HAND_LABELS,
    LABELS,
    NARRATIONS,
    ORIGINAL_LABELS,
    SAMPLES,
    VIDEOS,
)
from sta_core.video.clock import Clock

OPTIONAL_TABLES = (ORIGINAL_LABELS, ABSENT_SAMPLES)
TABLES = (VIDEOS, SAMPLES, LABELS, NARRATIONS, HAND_LABELS, *OPTIONAL_TABLES)
IN_INDEX = ("counts", "origin", "named", "unread", "sources", "download")
ABSENT_LIST = "missing_videos.txt"
SKIPPED = "videos skipped as missing"
_FILE_NAMES = (INDEX, *(f"{table.name}.parquet" for table in TABLES))


@dataclass(frozen=True, eq=False)
class Video:
    """One file. Boxes are in `width` x `height`, which a reduced copy's own size is not.

    A clip starts at frame `offset` of its `recording`; any other file is its own recording.
    `identity` is that of its content, and after a dash that of its `VideoInfo.reading`, if any.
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

    @cached_property
    def key(self) -> str:
        """A hash of all but where the file lies."""
        facts = (self.video, self.width, self.height, self.frames, self.clock, self.file_size)
        return key_of(*facts, self.recording, self.offset, self.identity)

    @property
    def extent(self) -> np.ndarray:
        """Divides a box into fractions of the frame."""
        return np.array([self.width, self.height] * 2)

    @property
    def content_identity(self) -> str:
        return self.identity.partition("-")[0]

    @property
    def is_reduced(self) -> bool:
        """Whether the dataset has a larger copy than this file."""
        return self.file_size[1] < self.height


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
    """A dataset's videos, samples and labels. docs/store.md describes the stored tables.

    `labels` are fit to train on. `original_labels` has the dataset's own rows for each sample whose
    labels were clipped or dropped. `absent_samples` are those of videos that were not downloaded,
    and `download` is the command that fetches videos, less their list.

    `counts` says what ingest changed or dropped, and `named` which rows. `unread` says, by table,
    why an optional file could not be read. `sources` are the annotation files, and `origin` has the
    arguments of `ingest_videos`, if that made it. `unreadable` says why a rescan left videos out,
    and is not saved.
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
    original_labels: pl.DataFrame = field(default_factory=ORIGINAL_LABELS.frame)
    absent_samples: pl.DataFrame = field(default_factory=ABSENT_SAMPLES.frame)
    named: dict[str, list[str]] = field(default_factory=dict)
    unread: dict[str, str] = field(default_factory=dict)
    sources: Sequence[str] = ()
    download: str = ""

    def splits(self) -> dict[str, int]:
        return dict(sorted(self.samples["split"].value_counts().iter_rows()))

    def summary(self) -> dict[str, Any]:
        sizes = {name: len(getattr(self, name)) for name in ("videos", "labels", "narrations")}
        return {"samples": self.splits(), **sizes, "counts": self.counts}

    def samples_of(self, split: str) -> pl.DataFrame:
        samples = self.samples.filter(pl.col("split") == split)
        if samples.is_empty():
            if self.absent_videos(split):
                raise StaError(
                    f"None of the {split} split's videos was there when the manifest was made. "
                    f"Download those in its {ABSENT_LIST}, and run `sta ingest` again."
                )
            others = f", only {', '.join(self.splits())}" * bool(self.splits())
            raise StaError(f"The manifest has no {split} samples{others}")
        return samples

    def absent_of(self, split: str) -> pl.DataFrame:
        return self.absent_samples.filter(pl.col("split") == split)

    def uids_of(self, split: str) -> list[str]:
        """All that a submission must answer, those of absent videos too."""
        return [*self.samples_of(split)["uid"], *self.absent_of(split)["uid"]]

    def absent_videos(self, split: str = "") -> list[str]:
        """Of one split, or of all."""
        return sorted(set((self.absent_of(split) if split else self.absent_samples)["video"]))

    def download_command(self, folder: str) -> str:
        """What fetches exactly the absent videos of the manifest that is saved in `folder`."""
        path = files.local_path(f"{folder}/{ABSENT_LIST}")
        words = ["--video_uid_file", path] if path else ["--video_uids", *self.absent_videos()]
        return f"{self.download} {shlex.join(words)}"

    def labels_of(self, split: str) -> pl.DataFrame:
        return self.labels.join(self.samples_of(split), on="uid", how="semi", maintain_order="left")

    def labels_key(self, *splits: str) -> str:
        """A hash of these splits' labels, which does not depend on the order of the rows."""
        samples = self.samples.filter(pl.col("split").is_in(splits)).select("uid", "frame")
        return table_key(self.labels.join(samples, on="uid").sort(pl.all()))

    def ground_truth(self, split: str) -> pl.DataFrame:
        """The labels as the dataset gives them, which are the ones to score against."""
        unchanged = self.labels.join(
            self.original_labels, on="uid", how="anti", maintain_order="left"
        )
        labels, uids = pl.concat([unchanged, self.original_labels]), self.samples_of(split)
        return uids.select("uid").join(labels, on="uid", maintain_order="left_right")

    def coverage(self, split: str) -> dict[str, Any] | None:
        """How much of the split a partial download has. `of_samples` is None where unknown."""
        absent, count = self.absent_of(split), len(self.samples_of(split))
        # EPIC's samples are known only once their video's frame rate is.
        unknown = self.counts.get(SKIPPED, 0) if self.absent_samples.is_empty() else 0
        if absent.is_empty() and not unknown:
            return None
        return {
            "samples": count,
            "of_samples": None if unknown else count + len(absent),
            "videos": len(self.recordings_of(split)),
            "skipped_videos": unknown or absent["video"].n_unique(),
        }

    def require(self, table: str, purpose: str) -> None:
        """Call before work that needs the narrations or the hand labels."""
        if cause := self.unread.get(table):
            raise StaError(
                f"{purpose}, and ingest could not read that file. Mend it, or move it away to go "
                f"without it, and run `sta ingest` again. {cause}"
            )

    def recorded_samples(self, split: str) -> pl.DataFrame:
        """uid, and as `video` its recording: clips of one recording are not independent."""
        recordings = self.videos.select("video", "recording")
        return self.samples_of(split).join(recordings, on="video").select("uid", video="recording")

    def has_labels(self, split: str) -> bool:
        return split in self.splits() and not self.labels_of(split).is_empty()

    def recordings_of(self, split: str) -> list[str]:
        return sorted(set(self.recorded_samples(split)["video"]))

    def with_val_in_train(self) -> Manifest:
        split = pl.col("split").replace("val", "train")
        lost = [(video, "train" if own == "val" else own) for video, own in self.unreadable_splits]
        samples, absent = self.samples.with_columns(split), self.absent_samples.with_columns(split)
        return replace(self, samples=samples, absent_samples=absent, unreadable_splits=lost)

    def videos_of(self, split: str) -> set[str]:
        """The unreadable ones too."""
        lost = (video for video, own in self.unreadable_splits if own == split)
        return {*self.samples_of(split)["video"], *lost}

    def files_read(self, folder: str) -> list[str]:
        """Every file that the manifest in `folder` consists of or refers to."""
        own = [f"{folder}/{name}" for name in files.names_in(folder) if name in _FILE_NAMES]
        tables = [value for value in self.origin.values() if isinstance(value, str)]
        return [*own, *self.videos["url"], *self.sources, *tables]

    def save(self, folder: str) -> None:
        """A manifest that is there already stays whole until this one is."""
        folder = files.absolute(folder)
        for name in _FILE_NAMES:
            files.refuse_overwrite(f"{folder}/{name}", self.sources)
        about = {"classes": self.classes, **{name: getattr(self, name) for name in IN_INDEX}}
        write_folder(folder, [(table, getattr(self, table.name)) for table in TABLES], about)
        if absent := self.absent_videos():
            files.write_bytes(f"{folder}/{ABSENT_LIST}", "\n".join([*absent, ""]).encode())
        elif self.download:
            files.remove(f"{folder}/{ABSENT_LIST}")

    @classmethod
    def load(cls, folder: str) -> Manifest:
        tables, index = read_folder(folder, TABLES, OPTIONAL_TABLES)
        parts: dict[str, Any] = tables | {name: index[name] for name in IN_INDEX if name in index}
        if "generation" not in index and (origin := index["origin"]):
            # Its units were accepted, and its `every` had no effect beside labels.
            every = None if "labels" in origin else origin["every"]
            parts["origin"] = origin | {"every": every, "trust_units": True}
        return cls(**parts, classes=Classes.from_lists(index["classes"]))
