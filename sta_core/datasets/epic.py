"""Make a manifest from EPIC-Kitchens 55 or 100."""

import zlib
from dataclasses import dataclass

import polars as pl

from sta_core.classes import Classes
from sta_core.datasets import epic_files
from sta_core.datasets.checks import in_pixels, sample_uid
from sta_core.datasets.curation import curate
from sta_core.datasets.epic_files import read_official
from sta_core.datasets.epic_pickles import read_released
from sta_core.datasets.finishing import checked
from sta_core.datasets.manifest import SKIPPED, Manifest, videos_in, with_frames
from sta_core.datasets.odd_rows import OddRows
from sta_core.datasets.sources import (
    by_stem,
    find_videos,
    probe_readable,
    reshaped,
    with_full_sizes,
)
from sta_core.errors import StaError
from sta_core.store import files
from sta_core.store.schemas import LABELS


@dataclass(frozen=True)
class Edition:
    prefix: str
    actions: dict[str, str]


EDITIONS = {
    55: Edition(
        "EPIC_",
        {
            "EPIC_train_action_labels.csv": "train",
            "EPIC_test_s1_timestamps.csv": "test",
            "EPIC_test_s2_timestamps.csv": "test",
        },
    ),
    100: Edition(
        "EPIC_100_",
        {
            "EPIC_100_train.csv": "train",
            "EPIC_100_validation.csv": "val",
            "EPIC_100_test_timestamps.csv": "test",
        },
    ),
}
RELEASED = {"train_annotations.pkl": "train", "val_annotations.pkl": "val"}
BOXES, BOX_TIMES = "EPIC_train_object_labels.csv", "EPIC_train_object_action_correspondence.csv"
LEAD_SECONDS = 1.0
HELD_OUT_ONE_IN = 6
DURATION_TOLERANCE = 2.0
# EPIC's list and its README disagree on these videos' width, so there the file decides.
DISPUTED_WIDTH = ["P12_05", "P12_06"]


class _Folder:
    """Annotation files by name, at any depth."""

    def __init__(self, url: str) -> None:
        paths = files.files_under(url, lambda name: name.lower().endswith((".csv", ".pkl")))
        self.url, self.paths = url, [path for path in paths if "/." not in f"/{path}"]

    def __contains__(self, name: str) -> bool:
        return bool(self._matches(name))

    def __getitem__(self, name: str) -> str:
        if len(matches := self._matches(name)) != 1:
            found = ", ".join(matches) or "none; it is in EPIC-Kitchens' annotations repository"
            raise StaError(f"{self.url} must hold one {name}, and has {found}")
        return f"{self.url}/{matches[0]}"

    def _matches(self, name: str) -> list[str]:
        return [path for path in self.paths if path.rsplit("/", 1)[-1].lower() == name.lower()]


def ingest_epic(
    source: str,
    videos: str | None = None,
    *,
    edition: int | None = None,
    skip_missing: bool = False,
    reuse: str | None = None,
) -> Manifest:
    """`source` holds the annotation files, and the videos or their frames unless `videos` does.

    Labels come from the authors' pickles if they are there, or else from EPIC-55's object boxes.
    With neither, there is an unlabelled sample a second before each action.
    """
    folder, faults, odd = _Folder(files.absolute(source)), list[str](), OddRows()
    edition = _choose_edition(folder, edition)
    prefix = EDITIONS[edition].prefix
    names = (folder[f"{prefix}{kind}_classes.csv"] for kind in ("noun", "verb"))
    classes = Classes(*(epic_files.read_class_names(url, faults) for url in names))
    actions = _read_actions(folder, edition, classes, odd)
    released = [name for name in RELEASED if edition == 55 and name in folder]
    is_curated = edition == 55 and not released and BOXES in folder
    if released:
        parts = (
            read_official(read_released, folder[n], odd).with_columns(split=pl.lit(RELEASED[n]))
            for n in released
        )
        rows = _with_known_classes(pl.concat(parts), classes, "noun", "verb", odd)
    elif is_curated:
        boxes = read_official(epic_files.read_boxes, folder[BOXES], odd)
        times = read_official(epic_files.read_box_times, folder[BOX_TIMES], odd).drop("where")
        rows = boxes.join(times, on=["video", "object_frame"], how="left", maintain_order="left")
    else:
        rows = actions.with_columns(time=(pl.col("start") - LEAD_SECONDS).clip(0))

    counts, place = dict[str, int](), files.absolute(videos or source)
    table, lacking = _probe_videos(rows, place, reuse)
    if (info := f"{prefix}video_info.csv") in folder or released or is_curated:
        table = _check_against_info(
            table, epic_files.read_video_info(folder[info], faults), lacking
        )
    if skip_missing and len(lacking) < rows["video"].n_unique():
        odd.add(SKIPPED, list(lacking.values()), usual=True)
        table = table.filter(~pl.col("video").is_in(list(lacking)))
    elif lacking:
        faults.append(
            f"{len(lacking)} of {rows['video'].n_unique()} videos are not under {place}, or are "
            "not whole. Name their folder with --videos, go without them with --skip-missing, or "
            "download them with `python epic_downloader.py --videos` (epic-kitchens/"
            "epic-kitchens-download-scripts). Their frames will do too, with each "
            "rgb_frames/P01_01.tar unpacked into rgb_frames/P01_01/."
        )
        faults += lacking.values()
    faults += reshaped(table)
    rows = rows.join(table.select("video", "width", "height"), on="video", maintain_order="left")
    if is_curated:
        rows, dropped = curate(rows, actions.drop_nulls(["noun_class", "verb_class"]))
        rows, counts = rows.with_columns(split=pl.lit("train")), counts | dropped
    if edition == 55 and not released:
        rows = _hold_out(rows)
    clocks = videos_in(table)
    rows = with_frames(rows, clocks).with_columns(sample_uid()).sort("uid", maintain_order=True)

    labels = LABELS.frame().with_columns(where=pl.lit(""), split=pl.lit(""))
    if released:
        labels = rows.with_columns(in_pixels())
    elif is_curated:
        labels = rows.with_columns(ttc=pl.col("start") - pl.col("time"))
    narrations = actions.drop_nulls("narration").join(
        table, on="video", how="semi", maintain_order="left"
    )
    draft = Manifest(
        table,
        rows.unique(["uid", "split"], keep="first", maintain_order=True),
        labels.select(*LABELS.columns, "where", "split"),
        narrations.select("video", narrator=1, time="start", text="narration"),
        classes=classes if released or is_curated else Classes(),
        counts=counts,
        sources=[f"{folder.url}/{path}" for path in folder.paths],
    )
    return checked(draft, source, faults, odd)


def _choose_edition(folder: _Folder, asked: int | None) -> int:
    present = [
        number for number, each in EDITIONS.items() if any(n in folder for n in each.actions)
    ]
    if asked in present or (asked is None and len(present) == 1):
        return asked or present[0]
    if asked is None and present:
        raise StaError(f"{folder.url} holds EPIC-55 and EPIC-100. Choose with --edition.")
    wanted = [name for n, each in EDITIONS.items() if asked in (None, n) for name in each.actions]
    raise StaError(
        f"{folder.url} holds none of {', '.join(wanted)}" if wanted else "The edition is 55 or 100"
    )


def _read_actions(folder: _Folder, edition: int, classes: Classes, odd: OddRows) -> pl.DataFrame:
    actions = pl.concat(
        read_official(epic_files.read_actions, folder[name], odd).with_columns(split=pl.lit(split))
        for name, split in EDITIONS[edition].actions.items()
        if name in folder
    )
    # An action's time still makes a sample, whatever its classes.
    known = _with_known_classes(actions, classes, "noun_class", "verb_class", odd)
    is_known = pl.col("where").is_in(known["where"].implode())
    return actions.with_columns(pl.when(is_known).then(pl.col("noun_class", "verb_class")))


def _with_known_classes(
    rows: pl.DataFrame, classes: Classes, noun: str, verb: str, odd: OddRows
) -> pl.DataFrame:
    for key, names in ((noun, classes.nouns), (verb, classes.verbs)):
        is_unknown = ~pl.col(key).is_between(0, len(names) - 1)
        rows = odd.drop(
            rows, is_unknown, "labels of unknown classes dropped", f"unknown {key} {{}}", key
        )
    return rows


def _probe_videos(
    rows: pl.DataFrame, folder: str, reuse: str | None
) -> tuple[pl.DataFrame, dict[str, str]]:
    """Probe the videos that `rows` name. Returns their table, and each unusable one's error."""
    listing = find_videos(folder, by_stem)
    wanted = rows.unique("video", keep="first", maintain_order=True).select("video", "where").rows()
    table, lacking = probe_readable({v: listing[v] for v, _ in wanted if v in listing}, reuse)
    missing = {v: f"{where}: video {v} is missing" for v, where in wanted if v not in listing}
    return table, missing | lacking


def _check_against_info(
    videos: pl.DataFrame, info: pl.DataFrame, lacking: dict[str, str]
) -> pl.DataFrame:
    """Take full sizes from EPIC's video info, whose durations also expose cut or retimed files."""
    lengths = videos.join(info, on="video", maintain_order="left").select(
        "video", "url", pl.col("frames") / pl.col("fps"), "duration"
    )
    for video, url, length, duration in lengths.iter_rows():
        if abs(length - duration) > DURATION_TOLERANCE:
            lacking[video] = f"{url}: it lasts {length:.1f} s, and should last {duration:.1f}"
    listed = with_full_sizes(videos, {video: (w, h) for video, _, w, h in info.iter_rows()})
    own_width = (pl.col("height") * pl.col("file_width") / pl.col("file_height")).round()
    disputed = pl.col("video").is_in(DISPUTED_WIDTH)
    return listed.with_columns(
        width=pl.when(disputed).then(own_width.cast(pl.Int64)).otherwise("width")
    )


def _hold_out(rows: pl.DataFrame) -> pl.DataFrame:
    """Make a validation split for EPIC-55 by hashing video ids, so that subsets agree."""
    videos = rows["video"].unique()
    held_out = [video for video in videos if zlib.crc32(video.encode()) % HELD_OUT_ONE_IN == 0]
    is_val = pl.col("video").is_in(held_out) & (pl.col("split") == "train")
    return rows.with_columns(split=pl.when(is_val).then(pl.lit("val")).otherwise("split"))
