"""Read and write Ego4D's annotation files."""

import math
import re
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, NotRequired, TypedDict

import polars as pl
from pydantic import AliasChoices, Field, OnErrorOmit

from sta_core import limits
from sta_core.classes import Classes
from sta_core.datasets.json_stream import entries_of
from sta_core.datasets.odd_rows import OddRows
from sta_core.datasets.validation import Index, Number, Size, read_loose_json, valid_rows, validated
from sta_core.errors import raise_faults
from sta_core.store import files
from sta_core.store.schemas import BOX, HAND_LABELS, LABELS, LEFT, NARRATIONS, OBJECT, RIGHT

# Scoring reads these files, and should not wait for the video libraries.
if TYPE_CHECKING:
    from sta_core.datasets.manifest import Manifest

SPLIT_FILES = {
    "train": "fho_sta_train.json",
    "val": "fho_sta_val.json",
    "test": "fho_sta_test_unannotated.json",
}
# Nouns and verbs. v2 appends to v1's, and its test file may still list v1's.
CLASS_COUNTS = {"v1": (87, 74), "v2": (128, 81)}
SAMPLE_FIELDS = {
    "where": pl.String,
    "uid": pl.String,
    "video": pl.String,
    "frame": pl.Int64,
    "clip": pl.String,
    "clip_frame": pl.Int64,
}
MALFORMED_OBJECTS = "malformed objects dropped"
NARRATION_TAG = re.compile(r"#\w+")


class Category(TypedDict):
    id: Index
    name: str


class _Object(TypedDict):
    box: tuple[Number, Number, Number, Number]
    noun_category_id: Index
    verb_category_id: Index
    # Without one, the object still counts for Noun and for Noun+Verb.
    time_to_contact: float | None


class _Annotation(TypedDict):
    uid: str
    video: Annotated[str, Field(validation_alias=AliasChoices("video_uid", "video_id"))]
    frame: Annotated[int, Field(gt=-(2**31), lt=2**31)]
    clip_uid: NotRequired[Any]
    clip_frame: NotRequired[Any]
    objects: NotRequired[list[_Object] | None]


class _VideoMetadata(TypedDict):
    frame_width: Size
    frame_height: Size


class _Info(TypedDict):
    video_metadata: NotRequired[dict[str, OnErrorOmit[_VideoMetadata]]]


class _StaFile(TypedDict):
    info: NotRequired[_Info]
    noun_categories: NotRequired[list[Category]]
    verb_categories: NotRequired[list[Category]]
    annotations: Annotated[list[Any], Field(min_length=1)]


class _Narration(TypedDict):
    timestamp_sec: Number
    narration_text: str


class _Pass(TypedDict, total=False):
    narrations: list[Any] | None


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
    clips: list[Any]


@dataclass(frozen=True, eq=False)
class Annotations:
    """One `fho_sta_*.json`, as written. Rows carry `where`; `sizes` are widths and heights.

    `faults` are those of the file as a whole, and `odd` has the rows that were mended or dropped.
    """

    samples: pl.DataFrame
    labels: pl.DataFrame
    classes: Classes
    sizes: dict[str, tuple[int, int]]
    faults: list[str]
    odd: OddRows


def read_annotations(url: str) -> Annotations:
    """Parse an `fho_sta_*.json`, keeping each uid once and dropping malformed objects."""
    content, name = validated(_StaFile, read_loose_json(url), url), url.rsplit("/", 1)[-1]
    faults: list[str] = []
    fields = ("noun_categories", "verb_categories")
    nouns, verbs = (category_names(content.get(field, ()), field, faults) for field in fields)
    odd, samples, labels = OddRows(sizes={name: len(content["annotations"])}), {}, []
    for row, entry in _valid_entries(content["annotations"], f"{name} annotations", odd):
        uid, where = entry["uid"], f"{name} annotations.{row}"
        if uid in samples:
            odd.add("repeated rows dropped", [f"{where}: uid {uid} is repeated"])
            continue
        clip, clip_frame = entry.get("clip_uid"), entry.get("clip_frame")
        if not (type(clip_frame) is int and 0 <= clip_frame < 2**31):
            cause = [f"{where}: clip_frame is {clip_frame!r}"] * (clip_frame is not None)
            odd.add("clip frames ignored", cause, usual=True)
            clip_frame = None
        place = entry["video"], entry["frame"], clip if isinstance(clip, str) else None, clip_frame
        samples[uid] = (where, uid, *place)
        for label in entry.get("objects") or ():
            noun, verb = label["noun_category_id"], label["verb_category_id"]
            if (nouns and noun >= len(nouns)) or (verbs and verb >= len(verbs)):
                cause = [f"{where}: noun id {noun} or verb id {verb} is not in its categories"]
                odd.add(MALFORMED_OBJECTS, cause)
                continue
            ttc = math.nan if label["time_to_contact"] is None else label["time_to_contact"]
            labels.append((where, uid, *label["box"], noun, verb, ttc))
    metadata = content.get("info", {}).get("video_metadata", {})
    return Annotations(
        pl.DataFrame(list(samples.values()), SAMPLE_FIELDS, orient="row"),
        pl.DataFrame(labels, {"where": pl.String, **LABELS.types}, orient="row"),
        Classes(nouns, verbs),
        {video: (size["frame_width"], size["frame_height"]) for video, size in metadata.items()},
        [f"{name} {fault}" for fault in faults],
        odd,
    )


def _valid_entries(rows: list[Any], where: str, odd: OddRows) -> Iterator[tuple[int, Any]]:
    """Yield each valid or repairable annotation with its index.

    A uid is `VIDEO_FRAME`, so a malformed video or frame can be recovered from it.
    """
    causes: list[str] = []
    valid = valid_rows(_Annotation, rows, where, causes)
    row_errors = iter(causes)
    for place, row in enumerate(rows):
        if place in valid:
            yield place, valid[place]
            continue
        cause, row = [next(row_errors)], row if isinstance(row, dict) else {}
        objects = row["objects"] if isinstance(row.get("objects"), list) else []
        row = row | {"objects": list(valid_rows(_Object, objects, "", []).values())}
        video, _, frame = str(row.get("uid")).rpartition("_")
        choices = [row, row | {"video_uid": video, "frame": frame}, row | {"frame": 0}]
        repaired = valid_rows(_Annotation, choices, "", [])
        if not repaired:
            odd.add("rows without a uid or a video dropped", cause)
            continue
        odd.add(
            MALFORMED_OBJECTS
            if 0 in repaired
            else "samples placed by their uid, or else at frame 0",
            cause,
        )
        yield place, repaired[min(repaired)]


def labelled_classes(url: str, own: Annotations) -> Classes:
    """The classes that predictions for the file at `url` may use. Empty, if that is unknown.

    An unlabelled file goes by a labelled one beside it, since it may list an older version's.
    """
    if not own.labels.is_empty():
        return own.classes
    folder, _, name = files.absolute(url).rpartition("/")
    for split in ("val", "train") if name == SPLIT_FILES["test"] else ():
        if files.exists(beside := f"{folder}/{SPLIT_FILES[split]}"):
            return read_annotations(beside).classes
    return Classes() if own.classes.counts == CLASS_COUNTS["v1"] else own.classes


def read_narrations(url: str, videos: Container[str], odd: OddRows) -> pl.DataFrame:
    """Read both narration passes of `videos`, streaming the file, which covers all of Ego4D."""
    empty, name = NARRATIONS.frame(), url.rsplit("/", 1)[-1]
    parts, causes, count = [empty], list[str](), 0
    for video, entry in entries_of(url, limits.NARRATION_BYTES):
        if video not in videos:
            continue
        passes = valid_rows(_NarratedVideo | None, [entry], f"{name} {video}", causes).get(0) or {}
        for narrator in (1, 2):
            key = f"narration_pass_{narrator}"
            lines = (passes.get(key) or {}).get("narrations") or []
            count += len(lines)
            rows = [
                (video, narrator, line["timestamp_sec"], text)
                for line in valid_rows(_Narration, lines, f"{name} {video}.{key}", causes).values()
                if (text := " ".join(NARRATION_TAG.sub("", line["narration_text"]).split()))
            ]
            parts.append(pl.DataFrame(rows, empty.schema, orient="row"))
    _record_malformed(url, count, "narrations dropped", causes, odd)
    return pl.concat(parts, rechunk=True)


def read_hand_labels(url: str, videos: Container[str], odd: OddRows) -> pl.DataFrame:
    """The boxes of an `fho_scod_*.json`, in fractions of the frame. All but hands are objects."""
    rows, causes = [], list[str]()
    clips = validated(_ScodFile, read_loose_json(url), url)["clips"]
    for clip in valid_rows(_ScodClip, clips, f"{url.rsplit('/', 1)[-1]} clips", causes).values():
        if clip["video_uid"] not in videos:
            continue
        for frame in filter(None, map(clip.get, ("pre_frame", "pnr_frame", "post_frame"))):
            for label in frame["bbox"]:
                x, width = (label["bbox"][key] / frame["width"] for key in ("x", "width"))
                y, height = (label["bbox"][key] / frame["height"] for key in ("y", "height"))
                kind = {"left_hand": LEFT, "right_hand": RIGHT}.get(label["object_type"], OBJECT)
                place = (clip["video_uid"], frame["frame_number"])
                rows.append((*place, kind, x, y, x + width, y + height))
    _record_malformed(url, len(clips), "clips of hand boxes dropped", causes, odd)
    return pl.DataFrame(rows, HAND_LABELS.types, orient="row").unique(maintain_order=True)


def _record_malformed(url: str, count: int, action: str, causes: list[str], odd: OddRows) -> None:
    """Record a file's malformed rows. Too many fail this one file, not the whole ingest."""
    own = OddRows(sizes={url.rsplit("/", 1)[-1]: max(count, len(causes))})
    own.add(action, causes)
    raise_faults(f"Cannot read {url}", own.faults())
    odd.add(action, causes, usual=True)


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


def export_annotations(manifest: Manifest, split: str, classes: Classes) -> dict[str, Any]:
    """Any manifest's split in Ego4D's format, which `sta evaluate` and `sta check` read."""
    samples = manifest.samples_of(split).join(
        manifest.videos.drop("times"), on="video", maintain_order="left"
    )
    moments = samples.select("uid", "recording", pl.col("frame") + pl.col("offset"))
    rows = {
        uid: {"uid": uid, "video_uid": video, "frame": frame}
        for uid, video, frame in moments.iter_rows()
    }
    for uid, video, frame, _ in manifest.absent_of(split).iter_rows():
        rows[uid] = {"uid": uid, "video_uid": video, "frame": frame}
    for uid, label in manifest.ground_truth(split).select("uid", interaction()).iter_rows():
        rows[uid].setdefault("objects", []).append(label)
    used = samples.select("recording", "width", "height", "fps").unique(maintain_order=True)
    videos = {video: (width, height, fps) for video, width, height, fps in used.iter_rows()}
    return annotation_file(split, classes, videos, list(rows.values()))


def interaction(*more_columns: str) -> pl.Expr:
    """An expression for a label or a prediction as a struct with Ego4D's field names."""
    return pl.struct(
        pl.concat_list(BOX).alias("box"),
        pl.col("noun").alias("noun_category_id"),
        pl.col("verb").alias("verb_category_id"),
        pl.col("ttc").alias("time_to_contact"),
        *more_columns,
    )


def category_names(listed: Iterable[Category], field: str, faults: list[str]) -> tuple[str, ...]:
    categories = sorted(listed, key=lambda category: category["id"])
    if [category["id"] for category in categories] != list(range(len(categories))):
        faults.append(f"{field}: ids must count up from 0, each once")
    return tuple(category["name"] for category in categories)
