"""Make a manifest from an Ego4D download."""

import polars as pl

from sta_core.datasets.checks import in_pixels
from sta_core.datasets.ego4d_files import (
    Annotations,
    read_annotations,
    read_hand_labels,
    read_narrations,
)
from sta_core.datasets.finishing import checked
from sta_core.datasets.manifest import Manifest
from sta_core.datasets.sources import (
    Found,
    by_stem,
    find_videos,
    probe_all,
    shape_faults,
    with_full_sizes,
)
from sta_core.errors import StaError, noting, raise_faults
from sta_core.store import files
from sta_core.store.schemas import HAND_LABELS, NARRATIONS

SPLIT_FILES = {
    "train": "fho_sta_train.json",
    "val": "fho_sta_val.json",
    "test": "fho_sta_test_unannotated.json",
}
NARRATION_FILE = "narration.json"
HAND_FILE = "fho_scod_train.json"
# Best first. Each recording comes from the first that holds all of its samples.
VIDEO_FOLDERS = ("full_scale", "clips", "video_540ss", "clips_540ss")


def ingest_ego4d(source: str, videos: str | None = None, *, reuse: str | None = None) -> Manifest:
    """`source` is the download, its `v1` or `v2` folder, or one `fho_sta_*.json` in it.

    `videos` is a folder of full videos or clips, at any depth, to use in place of the download's.
    `reuse` is an earlier manifest, whose unchanged videos need no probing.
    """
    folder, splits = _find_annotations(files.absolute(source))
    faults: list[str] = []
    parts = {}
    for split in splits:
        with noting(faults):
            parts[split] = read_annotations(f"{folder}/{SPLIT_FILES[split]}")
    if not parts:
        raise_faults(f"Cannot ingest {source}", faults)
    faults += _class_faults(parts)
    samples = pl.concat(part.samples.with_columns(split=pl.lit(s)) for s, part in parts.items())
    root = folder.rsplit("/", 1)[0]
    folders = [files.absolute(videos)] if videos else [f"{root}/{name}" for name in VIDEO_FOLDERS]
    samples, found = _choose_files(samples, folders, faults)
    sizes = {video: size for part in parts.values() for video, size in part.sizes.items()}
    table = _describe_files(probe_all(found, reuse, faults), samples, sizes, faults)

    present, recordings = files.names_in(folder), set(samples["recording"])
    narrations, hand_labels = NARRATIONS.frame(), HAND_LABELS.frame()
    if NARRATION_FILE in present:
        with noting(faults):
            narrations = _place_narrations(
                read_narrations(f"{folder}/{NARRATION_FILE}", recordings), table
            )
    if HAND_FILE in present:
        with noting(faults):
            hand_labels = _place_hand_labels(
                read_hand_labels(f"{folder}/{HAND_FILE}", recordings), table
            )
    labels = pl.concat(part.labels for part in parts.values())
    classes = next(part.classes for part in parts.values())
    return checked(
        Manifest(table, samples, labels, narrations, hand_labels, classes), source, faults
    )


def _find_annotations(source: str) -> tuple[str, list[str]]:
    parent, _, name = source.rpartition("/")
    if splits := [split for split, file in SPLIT_FILES.items() if file == name]:
        return parent, splits
    found = {}
    for below in ("", "/annotations", "/v2/annotations", "/v1/annotations"):
        names = files.names_in(source + below) if files.is_folder(source + below) else set()
        if splits := [split for split, file in SPLIT_FILES.items() if file in names]:
            found[source + below] = splits
    if not found:
        raise StaError(
            f"{source} holds none of {', '.join(SPLIT_FILES.values())}. "
            "Download them with `ego4d --output_directory FOLDER --datasets annotations`."
        )
    if len(found) > 1:
        raise StaError(f"{source} holds several sets of annotations. Name one: {', '.join(found)}")
    return found.popitem()


def _class_faults(parts: dict[str, Annotations]) -> list[str]:
    faults = []
    first, reference = next(iter(parts.items()))
    for split, part in parts.items():
        faults += part.faults
        if not (part.classes.nouns and part.classes.verbs):
            faults.append(f"{SPLIT_FILES[split]} lacks noun_categories or verb_categories")
        elif difference := part.classes.difference(reference.classes):
            faults.append(f"{SPLIT_FILES[split]} and {SPLIT_FILES[first]} differ: {difference}")
    return faults


def _choose_files(
    samples: pl.DataFrame, folders: list[str], faults: list[str]
) -> tuple[pl.DataFrame, Found]:
    """Point each sample at a file: `video` and `frame` become its clip's where clips are used."""
    listings = [find_videos(folder, by_stem) for folder in folders]
    clip = pl.when(pl.col("clip_frame").is_not_null()).then("clip").unique()
    needs = samples.group_by("video", maintain_order=True).agg(clip, pl.col("where").first())
    found: Found = {}
    from_clips, missing = [], []
    for recording, clips, where in needs.iter_rows():
        choices = ((listing, ids) for listing in listings for ids in ([recording], clips))
        choice = next((c for c in choices if all(name in c[0] for name in c[1])), None)
        if choice is None:
            missing.append(f"{where}: video {recording} is missing")
            continue
        listing, ids = choice
        found |= {name: listing[name] for name in ids}
        if ids != [recording]:
            from_clips.append(recording)
    if missing:
        faults.append(
            f"{len(missing)} of {len(needs)} videos are not in {' or '.join(folders)}. Name their "
            "folder with --videos, or download them with "
            "`ego4d --output_directory FOLDER --datasets full_scale --benchmarks FHO`."
        )
        faults += missing
    clipped = pl.col("video").is_in(from_clips)
    frame = pl.when(clipped).then("clip_frame").otherwise("frame")
    video = pl.when(clipped).then("clip").otherwise("video")
    placed = samples.with_columns(recording="video", offset=pl.col("frame") - frame)
    return placed.with_columns(video=video, frame=frame), found


def _describe_files(
    probed: pl.DataFrame,
    samples: pl.DataFrame,
    sizes: dict[str, tuple[int, int]],
    faults: list[str],
) -> pl.DataFrame:
    origins = samples.unique("video", keep="first").select("video", "recording", "offset")
    videos = probed.drop("recording", "offset").join(origins, on="video", maintain_order="left")
    videos = with_full_sizes(videos, sizes)
    faults += shape_faults(videos)
    unsized = pl.col("url").str.contains("540ss/") & ~pl.col("recording").is_in(list(sizes))
    faults += [
        f"{url} is a reduced copy, and info.video_metadata does not give its full size"
        for url in videos.filter(unsized)["url"]
    ]
    return videos


def _by_file(rows: pl.DataFrame, videos: pl.DataFrame) -> pl.DataFrame:
    """Each row of a recording, once for each of that recording's files."""
    facts = videos.select("video", "recording", "offset", "fps", "frames", "width", "height")
    return rows.rename({"video": "recording"}).join(
        facts, on="recording", maintain_order="left_right"
    )


def _place_narrations(narrations: pl.DataFrame, videos: pl.DataFrame) -> pl.DataFrame:
    """A file keeps the lines within it, and the last one before it, which still applies."""
    time = pl.col("time")
    lines = _by_file(narrations, videos).with_columns(time - pl.col("offset") / pl.col("fps"))
    last_before = time.filter(time <= 0).max().over("video", "narrator").fill_null(0)
    return lines.filter(time.is_between(last_before, pl.col("frames") / pl.col("fps")))


def _place_hand_labels(fractions: pl.DataFrame, videos: pl.DataFrame) -> pl.DataFrame:
    boxes = _by_file(fractions, videos).with_columns(
        *in_pixels(),
        pl.col("frame") - pl.col("offset"),
    )
    return boxes.filter(pl.col("frame").is_between(0, pl.col("frames") - 1))
