"""Read and write Ego4D's annotation files."""

import re
from collections.abc import Container
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, NotRequired

import polars as pl
from pydantic import AliasChoices, Field
from typing_extensions import TypedDict

from sta_core import limits
from sta_core.classes import Classes
from sta_core.datasets.json_stream import entries_of
from sta_core.datasets.validation import Index, Number, Size, validated
from sta_core.store.files import read_json
from sta_core.store.schemas import BOX, HAND_LABELS, LABELS, LEFT, NARRATIONS, OBJECT, RIGHT

# Scoring reads these files, and should not wait for the video libraries.
if TYPE_CHECKING:
    from sta_core.datasets.manifest import Manifest

SAMPLE_FIELDS = {
    "where": pl.String,
    "uid": pl.String,
    "video": pl.String,
    "frame": pl.Int64,
    "clip": pl.String,
    "clip_frame": pl.Int64,
}
NARRATION_TAG = re.compile(r"#\w+")


class _Category(TypedDict):
    id: Index
    name: str


class _Object(TypedDict):
    box: tuple[Number, Number, Number, Number]
    noun_category_id: Index
    verb_category_id: Index
    time_to_contact: Number


class _Annotation(TypedDict):
    uid: str
    video: Annotated[str, Field(validation_alias=AliasChoices("video_uid", "video_id"))]
    frame: Index
    clip_uid: NotRequired[str | None]
    clip_frame: NotRequired[Index | None]
    objects: NotRequired[list[_Object]]


class _VideoMetadata(TypedDict):
    frame_width: Size
    frame_height: Size


class _Info(TypedDict):
    video_metadata: NotRequired[dict[str, _VideoMetadata]]


class _StaFile(TypedDict):
    info: NotRequired[_Info]
    noun_categories: NotRequired[list[_Category]]
    verb_categories: NotRequired[list[_Category]]
    annotations: Annotated[list[_Annotation], Field(min_length=1)]


class _Narration(TypedDict):
    timestamp_sec: Number
    narration_text: str


class _Pass(TypedDict, total=False):
    narrations: list[_Narration]


class _NarratedVideo(TypedDict, total=False):
    narration_pass_1: _Pass | None
    narration_pass_2: _Pass | None


class _Rectangle(TypedDict):
    x: Number
    y: Number
    width: Number
    height: Number


class _ScodBox(TypedDict):
    object_type: str
    bbox: _Rectangle


class _ScodFrame(TypedDict):
    frame_number: Index
    width: Size
    height: Size
    bbox: list[_ScodBox]


class _ScodClip(TypedDict):
    video_uid: str
    pre_frame: NotRequired[_ScodFrame | None]
    pnr_frame: NotRequired[_ScodFrame | None]
    post_frame: NotRequired[_ScodFrame | None]


class _ScodFile(TypedDict):
    clips: list[_ScodClip]


@dataclass(frozen=True, eq=False)
class Annotations:
    """One `fho_sta_*.json`, as written. Rows carry `where`; `sizes` are widths and heights."""

    samples: pl.DataFrame
    labels: pl.DataFrame
    classes: Classes
    sizes: dict[str, tuple[int, int]]
    faults: list[str]


def read_annotations(url: str) -> Annotations:
    content, name = validated(_StaFile, read_json(url), url), url.rsplit("/", 1)[-1]
    faults: list[str] = []
    nouns, verbs = (_names(content, f"{kind}_categories", faults) for kind in ("noun", "verb"))
    faults = [f"{name} {fault}" for fault in faults]
    samples, labels = [], []
    for row, entry in enumerate(content["annotations"]):
        uid, where = entry["uid"], f"{name} annotations.{row}"
        clip = entry.get("clip_uid"), entry.get("clip_frame")
        samples.append((where, uid, entry["video"], entry["frame"], *clip))
        for label in entry.get("objects", ()):
            noun, verb = label["noun_category_id"], label["verb_category_id"]
            for kind, index, names in (("noun", noun, nouns), ("verb", verb, verbs)):
                if names and index >= len(names):
                    faults.append(f"{where}: {kind} id {index} is not in its categories")
            labels.append((where, uid, *label["box"], noun, verb, label["time_to_contact"]))
    metadata = content.get("info", {}).get("video_metadata", {})
    return Annotations(
        pl.DataFrame(samples, SAMPLE_FIELDS, orient="row"),
        pl.DataFrame(labels, {"where": pl.String, **LABELS.types}, orient="row"),
        Classes(nouns, verbs),
        {video: (size["frame_width"], size["frame_height"]) for video, size in metadata.items()},
        faults,
    )


def read_narrations(url: str, videos: Container[str]) -> pl.DataFrame:
    """Both passes. The file covers all of Ego4D, and only one video of it is held at a time."""
    empty = NARRATIONS.frame()
    parts = [empty]
    for video, entry in entries_of(url, limits.NARRATION_BYTES):
        if video in videos:
            passes = validated(dict[str, _NarratedVideo], {video: entry}, url)[video]
            rows = [
                (video, narrator, line["timestamp_sec"], text)
                for narrator in (1, 2)
                for line in (passes.get(f"narration_pass_{narrator}") or {}).get("narrations", ())
                if (text := " ".join(NARRATION_TAG.sub("", line["narration_text"]).split()))
            ]
            parts.append(pl.DataFrame(rows, empty.schema, orient="row"))
    return pl.concat(parts, rechunk=True)


def read_hand_labels(url: str, videos: Container[str]) -> pl.DataFrame:
    """The boxes of an `fho_scod_*.json`, in fractions of the frame. All but hands are objects."""
    rows = []
    for clip in validated(_ScodFile, read_json(url), url)["clips"]:
        if clip["video_uid"] not in videos:
            continue
        for frame in filter(None, map(clip.get, ("pre_frame", "pnr_frame", "post_frame"))):
            for label in frame["bbox"]:
                x, width = (label["bbox"][key] / frame["width"] for key in ("x", "width"))
                y, height = (label["bbox"][key] / frame["height"] for key in ("y", "height"))
                kind = {"left_hand": LEFT, "right_hand": RIGHT}.get(label["object_type"], OBJECT)
                place = (clip["video_uid"], frame["frame_number"])
                rows.append((*place, kind, x, y, x + width, y + height))
    return pl.DataFrame(rows, HAND_LABELS.types, orient="row").unique(maintain_order=True)


def annotation_file(
    split: str, classes: Classes, videos: dict[str, tuple[int, int, float]], rows: list[Any]
) -> dict[str, Any]:
    """The content of an `fho_sta_*.json`. `videos` gives each one's width, height and fps."""
    fields = ("frame_width", "frame_height", "fps")
    metadata = {video: dict(zip(fields, facts, strict=True)) for video, facts in videos.items()}
    return {
        "info": {"version": "2.0", "split": split, "video_metadata": metadata},
        "noun_categories": [{"id": i, "name": name} for i, name in enumerate(classes.nouns)],
        "verb_categories": [{"id": i, "name": name} for i, name in enumerate(classes.verbs)],
        "annotations": rows,
    }


def export_annotations(manifest: "Manifest", split: str, classes: Classes) -> dict[str, Any]:
    """Any manifest's split in Ego4D's format, which `sta evaluate` and `sta check` read."""
    samples = manifest.samples_of(split).join(
        manifest.videos.drop("times"), on="video", maintain_order="left"
    )
    moments = samples.select("uid", "recording", pl.col("frame") + pl.col("offset"))
    rows = {
        uid: {"uid": uid, "video_uid": video, "frame": frame}
        for uid, video, frame in moments.iter_rows()
    }
    for uid, label in manifest.labels_of(split).select("uid", interaction()).iter_rows():
        rows[uid].setdefault("objects", []).append(label)
    used = samples.select("recording", "width", "height", "fps").unique(maintain_order=True)
    videos = {video: (width, height, fps) for video, width, height, fps in used.iter_rows()}
    return annotation_file(split, classes, videos, list(rows.values()))


def interaction(*more_columns: str) -> pl.Expr:
    """A label or a prediction under Ego4D's field names."""
    return pl.struct(
        pl.concat_list(BOX).alias("box"),
        pl.col("noun").alias("noun_category_id"),
        pl.col("verb").alias("verb_category_id"),
        pl.col("ttc").alias("time_to_contact"),
        *more_columns,
    )


def _names(content: dict[str, Any], field: str, faults: list[str]) -> tuple[str, ...]:
    categories = sorted(content.get(field, ()), key=lambda category: category["id"])
    if [category["id"] for category in categories] != list(range(len(categories))):
        faults.append(f"{field}: ids must count up from 0, each once")
    return tuple(category["name"] for category in categories)
