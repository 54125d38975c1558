"""Make a manifest from an Ego4D download."""

import shlex
from collections.abc import Callable

import polars as pl

from sta_core.classes import Classes
from sta_core.datasets.checks import in_pixels
from sta_core.datasets.ego4d_files import (
    SPLIT_FILES,
    Annotations,
    labelled_classes,
    read_annotations,
    read_hand_labels,
    read_narrations,
)
from sta_core.datasets.finishing import checked
from sta_core.datasets.manifest import SKIPPED, Manifest
from sta_core.datasets.odd_rows import OddRows
from sta_core.datasets.sources import (
    Found,
    by_stem,
    find_videos,
    probe_readable,
    reshaped,
    with_full_sizes,
)
from sta_core.errors import StaError, noting, raise_faults
from sta_core.store import files
from sta_core.store.faults import Outage
from sta_core.store.schemas import HAND_LABELS, NARRATIONS
from sta_core.store.tables import Table

NARRATION_FILE = "narration.json"
HAND_FILE = "fho_scod_train.json"
# Best first. Each recording comes from the first that holds all of its samples.
VIDEO_FOLDERS = ("full_scale", "clips", "video_540ss", "clips_540ss")
MOST_UIDS_IN_A_MESSAGE = 10


def ingest_ego4d(
    source: str, videos: str | None = None, *, skip_missing: bool = False, reuse: str | None = None
) -> Manifest:
    """`source` is the download, its `v1` or `v2` folder, or one `fho_sta_*.json` in it.

    `videos` is a folder of full videos or clips, at any depth, to use in place of the download's.
    `skip_missing` goes on without the videos that are missing or unreadable. `reuse` is an earlier
    manifest, whose unchanged videos need no probing.
    """
    folder, splits = _find_annotations(files.absolute(source))
    faults, odd, parts = list[str](), OddRows(), {}
    for split in splits:
        with noting(faults):
            parts[split] = read_annotations(f"{folder}/{SPLIT_FILES[split]}")
            faults += parts[split].faults
            odd.include(parts[split].odd)
    if not parts:
        raise_faults(f"Cannot ingest {source}", faults)
    classes = _classes(folder, parts, faults)
    samples = pl.concat(part.samples.with_columns(split=pl.lit(s)) for s, part in parts.items())
    labels = pl.concat(part.labels.with_columns(split=pl.lit(s)) for s, part in parts.items())

    root = folder.rsplit("/", 1)[0]
    folders = [files.absolute(videos)] if videos else [f"{root}/{name}" for name in VIDEO_FOLDERS]
    placed, probed, lacking = _match_samples_to_files(samples, folders, reuse)
    download = _download_command(root, probed)
    if skip_missing:
        odd.add(SKIPPED, list(lacking.values()), usual=True)
    elif lacking:
        faults += _missing_faults(lacking, samples["video"].n_unique(), folders, download)
    sizes = {video: size for part in parts.values() for video, size in part.sizes.items()}
    table = _describe_files(probed, placed, sizes, faults, odd)

    present, recordings, unread = files.names_in(folder), set(placed["recording"]), {}

    def optional(name: str, kind: Table, read: Callable, place: Callable) -> pl.DataFrame:
        """Read an optional annotation file, deferring its errors to the stage that needs it."""
        try:
            if name in present:
                return place(read(f"{folder}/{name}", recordings, odd), table)
        except Outage:
            raise
        except StaError as error:
            unread[kind.name] = str(error)
            odd.add("files not read", [" ".join(str(error).split("\n  ")[:2])], usual=True)
        return kind.frame()

    draft = Manifest(
        table,
        placed,
        labels,
        optional(NARRATION_FILE, NARRATIONS, read_narrations, _align_narrations),
        optional(HAND_FILE, HAND_LABELS, read_hand_labels, _align_hand_labels),
        classes,
        absent_samples=samples.filter(pl.col("video").is_in(list(lacking))),
        unread=unread,
        sources=[f"{folder}/{name}" for name in sorted(present)],
        download=download,
    )
    return checked(draft, source, faults, odd)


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


def _classes(folder: str, parts: dict[str, Annotations], faults: list[str]) -> Classes:
    """Take the classes from the labelled splits, which must agree. v2's test file may list v1's."""
    labelled = {split: part for split, part in parts.items() if split != "test"}
    if not labelled:
        return labelled_classes(f"{folder}/{SPLIT_FILES['test']}", parts["test"])
    first, reference = next(iter(labelled.items()))
    for split, part in labelled.items():
        if not (part.classes.nouns and part.classes.verbs):
            faults.append(f"{SPLIT_FILES[split]} lacks noun_categories or verb_categories")
        elif difference := part.classes.difference(reference.classes):
            faults.append(f"{SPLIT_FILES[split]} and {SPLIT_FILES[first]} differ: {difference}")
    return reference.classes


def _match_samples_to_files(
    samples: pl.DataFrame, folders: list[str], reuse: str | None
) -> tuple[pl.DataFrame, pl.DataFrame, dict[str, str]]:
    """Match samples to video files.

    Returns the samples that have a readable file, those files, and the error of each other
    recording.

    Where clips are used, a sample's `video` and `frame` become its clip's.
    """
    listings = [find_videos(folder, by_stem) for folder in folders]
    # A clip's other rows say where it starts, should one row's clip_frame be odd.
    start = (pl.col("frame") - pl.col("clip_frame")).median().over("video", "clip").cast(pl.Int64)
    samples = samples.with_columns(
        pl.col("clip_frame").fill_null(pl.col("frame") - start), start=start
    )
    clip = pl.when(pl.col("clip_frame").is_not_null()).then("clip").unique()
    needs = samples.group_by("video", maintain_order=True).agg(clip, pl.col("where").first())
    found: Found = {}
    from_clips, lacking, recording_of = [], {}, dict[str, str]()
    for recording, clips, where in needs.iter_rows():
        choices = ((listing, ids) for listing in listings for ids in ([recording], clips))
        if (choice := next((c for c in choices if all(n in c[0] for n in c[1])), None)) is None:
            lacking[recording] = f"{where}: video {recording} is missing"
            continue
        listing, ids = choice
        found |= {name: listing[name] for name in ids}
        recording_of |= dict.fromkeys(ids, recording)
        if ids != [recording]:
            from_clips.append(recording)
    probed, unreadable = probe_readable(found, reuse)
    lacking |= {recording_of[name]: cause for name, cause in unreadable.items()}
    in_clip = pl.col("video").is_in(from_clips)
    placed = samples.filter(~pl.col("video").is_in(list(lacking))).with_columns(
        recording="video",
        video=pl.when(in_clip).then("clip").otherwise("video"),
        frame=pl.when(in_clip).then("clip_frame").otherwise("frame"),
        offset=pl.when(in_clip).then("start").otherwise(0),
    )
    return placed, probed, lacking


def _download_command(root: str, videos: pl.DataFrame) -> str:
    """Build the Ego4D CLI command to which missing uids are appended.

    With `--benchmarks FHO` instead, that CLI omits videos that STA uses.
    """
    parent, _, version = (files.local_path(root) or "").rpartition("/")
    if version not in ("v1", "v2"):
        parent, version = "FOLDER", "v2"
    is_reduced = not videos.is_empty() and videos["url"].str.contains("540ss/").all()
    dataset = "video_540ss" if is_reduced else "full_scale"
    return shlex.join(
        ["ego4d", "--output_directory", parent, "--datasets", dataset, "--version", version]
    )


def _missing_faults(
    lacking: dict[str, str], count: int, folders: list[str], download: str
) -> list[str]:
    hint = "--skip-missing goes on without them, and writes the command that downloads them."
    if len(lacking) <= MOST_UIDS_IN_A_MESSAGE:
        uids = shlex.join(lacking)
        hint = f"Download them with `{download} --video_uids {uids}`, or use --skip-missing."
    summary = f"{len(lacking)} of {count} videos are missing from {' or '.join(folders)}"
    return [f"{summary}, or unreadable. --videos names another folder. {hint}", *lacking.values()]


def _describe_files(
    probed: pl.DataFrame,
    samples: pl.DataFrame,
    sizes: dict[str, tuple[int, int]],
    faults: list[str],
    odd: OddRows,
) -> pl.DataFrame:
    origins = samples.unique("video", keep="first").select("video", "recording", "offset")
    videos = probed.drop("recording", "offset").join(origins, on="video", maintain_order="left")
    videos = with_full_sizes(videos, sizes)
    odd.sizes["info.video_metadata"] = len(videos)
    stretched = [f"info.video_metadata of {fault}" for fault in reshaped(videos)]
    odd.add("videos stretched to the shape of their boxes", stretched)
    unsized = pl.col("url").str.contains("540ss/") & ~pl.col("recording").is_in(list(sizes))
    faults += [
        f"{url} is a reduced copy, and info.video_metadata does not give its full size"
        for url in videos.filter(unsized)["url"]
    ]
    return videos


def _by_file(rows: pl.DataFrame, videos: pl.DataFrame) -> pl.DataFrame:
    """Join a recording's rows to each of its files, which are several if it comes as clips."""
    facts = videos.select("video", "recording", "offset", "fps", "frames", "width", "height")
    return rows.rename({"video": "recording"}).join(
        facts, on="recording", maintain_order="left_right"
    )


def _align_narrations(narrations: pl.DataFrame, videos: pl.DataFrame) -> pl.DataFrame:
    """Shift narrations to each file's clock, keeping those within it and the last one before it."""
    time = pl.col("time")
    lines = _by_file(narrations, videos).with_columns(time - pl.col("offset") / pl.col("fps"))
    last_before = time.filter(time <= 0).max().over("video", "narrator").fill_null(0)
    return lines.filter(time.is_between(last_before, pl.col("frames") / pl.col("fps")))


def _align_hand_labels(fractions: pl.DataFrame, videos: pl.DataFrame) -> pl.DataFrame:
    boxes = _by_file(fractions, videos).with_columns(
        *in_pixels(),
        pl.col("frame") - pl.col("offset"),
    )
    return boxes.filter(pl.col("frame").is_between(0, pl.col("frames") - 1))
