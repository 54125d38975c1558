"""Make a manifest from a user's own videos, with optional tables of labels and narrations."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

import numpy as np
import polars as pl

from sta_core.classes import Classes
from sta_core.datasets.checks import breaches, sample_uid
from sta_core.datasets.ego4d_files import read_annotations
from sta_core.datasets.finishing import checked
from sta_core.datasets.headers import Column
from sta_core.datasets.manifest import Manifest, Video, videos_in, with_frames
from sta_core.datasets.sources import (
    SUFFIXES,
    USUAL_SUFFIXES,
    File,
    Found,
    by_path,
    find_videos,
    probe_readable,
)
from sta_core.datasets.spreadsheets import read_table
from sta_core.datasets.units import late_narrations, mistaken_units
from sta_core.errors import StaError, raise_faults
from sta_core.store import files
from sta_core.store.keys import keyed_url
from sta_core.store.schemas import BOX, LABELS, NARRATIONS, PROBE_RULES, VIDEOS

log = logging.getLogger(__name__)
USUAL_SECONDS = 1.0
LEFT_OUT = "files left out"
SPLITS = ("train", "val", "test")
OBJECT_COLUMNS = {
    **dict.fromkeys(BOX, Column("number", optional=True)),
    "noun": Column("text", optional=True),
    "verb": Column("text", optional=True),
    "ttc": Column("number", optional=True, names=("time_to_contact",)),
}
LABEL_COLUMNS = {
    "video": Column("path"),
    "frame": Column("integer", optional=True),
    "time": Column("seconds", optional=True),
    "split": Column("text", optional=True),
    **OBJECT_COLUMNS,
}
NARRATION_COLUMNS = {"video": Column("path"), "time": Column("seconds"), "text": Column("text")}
CLASS_COLUMNS = {"kind": Column("text"), "name": Column("text")}


def ingest_videos(
    source: str,
    every: float | None = None,
    *,
    labels: str | None = None,
    narrations: str | None = None,
    classes: str | None = None,
    reuse: str | None = None,
    skip_unreadable: bool = False,
    trust_units: bool = False,
) -> Manifest:
    """Make a manifest from a folder or one video. The samples are the rows of `labels`, if given.

    Videos without a row get unlabelled test samples `every` seconds apart: by default one a second
    if there is no table, and none if there is. `reuse` is an earlier manifest, whose unchanged
    videos need no probing. `trust_units` accepts numbers that do not look like pixels and seconds.
    """
    if every is None and not labels:
        every = USUAL_SECONDS
    if every is not None and not 0 < every < float("inf"):
        raise StaError(f"The time between samples must be a positive number, not {every}")
    source, left_out, faults = files.absolute(source), dict[str, str](), list[str]()
    found = _list_videos(source, left_out)
    narration_rows, names = (
        NARRATIONS.frame(),
        _read_classes(classes, faults) if classes else Classes(),
    )
    if narrations:
        narration_rows = _read_video_table(
            narrations, NARRATION_COLUMNS, found, left_out, faults
        ).with_columns(narrator=1)
    rows = (
        _read_video_table(labels, LABEL_COLUMNS, found, left_out, faults, list(OBJECT_COLUMNS))
        if labels
        else None
    )
    unlabelled = sorted(found.keys() - set(() if rows is None else rows["video"]))
    if every is None:
        cause = "the labels have no row for it, and --every was not given"
        left_out |= {found.pop(video)[0].url: cause for video in unlabelled}
    videos, unreadable = probe_readable(found, reuse)
    for video in unreadable.keys() & unlabelled:
        # Other files have these endings too, such as TypeScript's.
        if (url := found[video][0].url) != source and not url.lower().endswith(USUAL_SUFFIXES):
            left_out[url] = unreadable.pop(video).replace(url, "it", 1)
    if not skip_unreadable or videos.is_empty():
        faults += unreadable.values()
    samples = _regular_samples(videos.filter(pl.col("video").is_in(unlabelled)), every)
    objects, lost = LABELS.frame().with_columns(where=pl.lit("")), []
    if rows is not None:
        split = pl.col("split").str.to_lowercase().fill_null("train")
        lost = rows.filter(pl.col("video").is_in(list(unreadable))).select("video", split).rows()
        rows = _assign_samples(_with_video_metadata(rows, videos), videos, faults)
        objects, names = _parse_labels(rows, names, faults)
        faults += [] if trust_units else mistaken_units(rows.drop_nulls([*BOX, "ttc"]))
        listed = rows.unique("uid", keep="first", maintain_order=True)
        samples = pl.concat([listed.select(samples.columns), samples])
    narration_rows = _with_video_metadata(narration_rows, videos)
    faults += late_narrations(narration_rows) if narrations and not trust_units else []
    tables = {"labels": labels, "narrations": narrations, "classes": classes}
    origin = {name: files.absolute(url) for name, url in tables.items() if url}
    omitted = [f"{url}: {cause}" for url, cause in sorted(left_out.items())]
    draft = Manifest(
        videos,
        samples,
        objects,
        narration_rows,
        classes=names,
        origin={"source": source, "every": every, "trust_units": trust_units, **origin},
        unreadable=unreadable,
        unreadable_splits=lost,
        named={LEFT_OUT: omitted} if omitted else {},
        sources=list(origin.values()),
    )
    if videos.is_empty() and omitted:
        faults += ["it gives no samples", *omitted]
    return checked(draft, source, faults)


def _list_videos(source: str, left_out: dict[str, str]) -> Found:
    """List the videos in a folder. A single file is accepted whatever its extension."""
    if not files.is_folder(source):
        name = PurePosixPath(source.rpartition("/")[2])
        return {by_path(name): [File(source, files.stamp_of(source))]}
    if not (found := find_videos(source, by_path, left_out)):
        subject = f"{source} holds no videos ({', '.join(SUFFIXES)})"
        raise_faults(subject, [f"{url}: {cause}" for url, cause in left_out.items()])
        raise StaError(subject)
    for video, own in list(found.items()):
        # Neither of `a.avi` and `a.MTS` is a converted copy, so each keeps its ending in its id.
        if len(own) > 1 and not own[0].url.lower().endswith(USUAL_SUFFIXES):
            found |= {video + PurePosixPath(file.url).suffix: [file] for file in found.pop(video)}
    return found


def _with_video_metadata(rows: pl.DataFrame, videos: pl.DataFrame) -> pl.DataFrame:
    facts = videos.select("video", "width", "height", duration=pl.col("frames") / pl.col("fps"))
    return rows.join(facts, on="video", maintain_order="left")


def rescanned(manifest: Manifest, url: str, store: str) -> Manifest:
    """Ingest a manifest's folder again, in memory: other runs may be reading the one at `url`.

    A dataset's manifest is returned as it is: its annotations fix its videos.
    """
    if not manifest.origin:
        return manifest
    probes = keyed_url(f"{store}/probes", manifest.origin["source"], suffix="")
    reuse = probes if VIDEOS.wrote(table := f"{probes}/{VIDEOS.name}.parquet") else url
    current = ingest_videos(**manifest.origin, reuse=reuse, skip_unreadable=True)
    VIDEOS.write(table, current.videos, PROBE_RULES)
    for entry in sorted({*current.named.get(LEFT_OUT, ())} - {*manifest.named.get(LEFT_OUT, ())}):
        log.warning("The rescan left out %s", entry)
    return current


def with_current_identities(manifest: Manifest, url: str, store: str) -> Manifest:
    """Update the video identities of a manifest from before they covered `VideoInfo.reading`.

    It would otherwise reuse frames that were stored upside down. Its videos are probed once for
    each store. The datasets' own videos need no update.
    """
    if not manifest.origin or VIDEOS.wrote(f"{url}/videos.parquet", **PROBE_RULES):
        return manifest
    rows, probes = manifest.videos, keyed_url(f"{store}/probes", url, suffix="")
    found = {video: [File(*file)] for video, *file in rows.select("video", "url", "stamp").rows()}
    probed, _ = probe_readable(found, probes)
    VIDEOS.write(f"{probes}/{VIDEOS.name}.parquet", probed, PROBE_RULES)
    current = pl.col("video").replace_strict(
        probed["video"], probed["identity"], default=pl.col("identity")
    )
    return replace(manifest, videos=rows.with_columns(identity=current))


def _regular_samples(videos: pl.DataFrame, every: float | None) -> pl.DataFrame:
    def frames(video: Video) -> list[int]:
        """A video that is too short for one step gives its last frame."""
        step, last = max(every or 0, 1 / video.clock.fps), video.frames - 1
        seconds = np.arange(step, video.clock.seconds(np.array(last)) + step, step)
        picked = np.unique(video.clock.frames(seconds))
        return picked[picked <= last].tolist() or [last]

    rows = [(name, frame) for name, video in videos_in(videos).items() for frame in frames(video)]
    samples = pl.DataFrame(rows, {"video": pl.String, "frame": pl.Int64}, orient="row")
    return samples.with_columns(sample_uid(), split=pl.lit("test"), where="video")


def _read_video_table(
    url: str,
    columns: dict[str, Column],
    found: Found,
    left_out: dict[str, str],
    faults: list[str],
    together: Sequence[str] = (),
) -> pl.DataFrame:
    """Read a user's table, and resolve its `video` column: paths, with or without extensions."""
    rows = read_table(files.absolute(url), columns, faults, together=together)
    ids = {name: by_path(PurePosixPath(name.replace("\\", "/"))) for name in rows["video"].unique()}
    ids |= {n: whole for n in ids if (whole := ids[n] + PurePosixPath(n).suffix) in found}
    for name in sorted(name for name in ids if ids[name] in found):
        # Two files may differ only in their endings, and just one of them is read.
        own = found[ids[name]][0].url
        if (named := own.rpartition(".")[0] + PurePosixPath(name).suffix) in left_out:
            faults.append(f"{url} names {named}, but {left_out[named]}. Rename one of the two.")
    rows = rows.with_columns(pl.col("video").replace(ids))
    is_known = pl.col("video").is_in(list(found))
    faults += breaches(rows, ~is_known, "there is no video {!r} in the folder", "video")
    return rows.filter(is_known)


def _assign_samples(rows: pl.DataFrame, videos: pl.DataFrame, faults: list[str]) -> pl.DataFrame:
    """Give each row its frame, uid and split."""
    frame, time, split = pl.col("frame"), pl.col("time"), pl.col("split")
    faults += breaches(rows, frame.is_null() == time.is_null(), "give either frame or time")
    rows = rows.filter(frame.is_null() != time.is_null()).rename({"frame": "given"})
    rows = with_frames(rows.with_columns(time.fill_null(0)), videos_in(videos))
    rows = rows.with_columns(frame=pl.coalesce("given", "frame")).with_columns(sample_uid())
    if rows["split"].is_null().all():
        rows = rows.with_columns(split=pl.lit("train" if rows["noun"].count() else "test"))
    rows = rows.with_columns(split.str.to_lowercase().fill_null(""))
    faults += breaches(rows, ~split.is_in(SPLITS), "split is {!r}, not train, val or test", "split")
    faults += breaches(rows, split != split.first().over("uid"), "{} is in two splits", "uid")
    return rows


def _parse_labels(
    rows: pl.DataFrame, classes: Classes, faults: list[str]
) -> tuple[pl.DataFrame, Classes]:
    """Validate the labels and map their names to ids. Classes default to the names, sorted."""
    fields = list(OBJECT_COLUMNS)
    filled = pl.sum_horizontal(pl.col(fields).is_not_null())
    partial = filled.is_between(1, len(fields) - 1)
    faults += breaches(rows, partial, f"a label needs all of {', '.join(fields)}")
    labels = rows.filter(filled == len(fields))
    faults += breaches(labels, ~pl.struct("uid", *fields).is_first_distinct(), "it repeats a row")
    classes = classes or Classes(
        *(tuple(sorted(labels[kind].unique())) for kind in ("noun", "verb"))
    )
    for kind, names in (("noun", classes.nouns), ("verb", classes.verbs)):
        name = pl.col(kind)
        faults += breaches(labels, ~name.is_in(names), f"unknown {kind} {{!r}}", kind)
        respelt = name != name.first().over(name.str.to_lowercase())
        faults += breaches(labels, respelt, f"{kind} {{!r}} has other capitals above", kind)
        ids = {name: index for index, name in enumerate(names)}
        labels = labels.with_columns(name.replace_strict(ids, default=None, return_dtype=pl.Int64))
    return labels.select(*LABELS.columns, "where"), classes


def _read_classes(url: str, faults: list[str]) -> Classes:
    url = files.absolute(url)
    if url.lower().endswith(".json"):
        classes = read_annotations(url).classes
    else:
        kind = pl.col("kind").str.to_lowercase()
        rows = read_table(url, CLASS_COLUMNS, faults).with_columns(kind)
        faults += breaches(rows, ~kind.is_in(["noun", "verb"]), "kind must be noun or verb")
        faults += breaches(rows, ~pl.struct("kind", "name").is_first_distinct(), "it repeats a row")
        classes = Classes(*(tuple(rows.filter(kind == each)["name"]) for each in ("noun", "verb")))
    if not (classes.nouns and classes.verbs):
        faults.append(f"{url} must list at least one noun and one verb")
    return classes
