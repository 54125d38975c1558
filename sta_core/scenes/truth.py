"""The test frames of a video, and what they show, from EPIC's narrations, VISOR and EPIC-Sounds."""

from collections import defaultdict
from typing import Any, NotRequired, TypedDict

import cv2
import numpy as np
import polars as pl

from sta_core.datasets.epic_files import ACTIONS, read_sounds
from sta_core.datasets.headers import Column
from sta_core.datasets.manifest import Video
from sta_core.datasets.spreadsheets import read_table
from sta_core.datasets.validation import Index, Number, validated
from sta_core.errors import StaError, raise_faults
from sta_core.scenes.numbering import epic_id, frames_named
from sta_core.scenes.tables import TRUTH, pack
from sta_core.settings.scenes import TruthSettings
from sta_core.store import files

VISOR_SHAPE = (1080, 1920)
# Test frames outside actions for each within. Past this share of action, fewer in proportion.
OUTSIDE, DENSE = 2, 0.8
NARRATED = {
    **ACTIONS,
    "narration": Column("text"),
    "noun_class": Column("integer"),
    "all_noun_classes": Column("text", optional=True),
}


class _Mask(TypedDict):
    id: str | int
    class_id: Index
    segments: list[list[tuple[Number, Number]]]
    in_contact_object: NotRequired[str | int | None]


class _Image(TypedDict):
    name: str
    video: str


class _Annotated(TypedDict):
    image: _Image
    annotations: list[_Mask]


class _Visor(TypedDict):
    video_annotations: list[_Annotated]


def read_truth(
    settings: TruthSettings, video: Video, rate: float, posed: np.ndarray | None
) -> pl.DataFrame:
    """A row for each action in each test frame, and a blank one for a frame outside all actions.

    Where `posed` is known, only those frames are tested.
    """
    name, masks = _read_visor(settings, video, rate)
    actions = _read_actions(settings, name)
    allowed = np.arange(video.frames) if posed is None else posed
    times, rows = video.clock.seconds(allowed), list[dict[str, Any]]()
    is_masked, is_idle = np.isin(allowed, list(masks)), np.ones(len(allowed), bool)
    for number, action in enumerate(actions):
        during = (action["start"] <= times) & (times <= action["stop"])
        is_idle &= ~during
        for frame in allowed[during & is_masked].tolist():
            if (mask := draw_action(masks[frame], action["nouns"])).any():
                rows.append({**action, "frame": frame, "action": number, "mask": pack(mask)})
    if not rows:
        raise StaError(f"No action of {name} has a frame with both a VISOR mask and a pose")
    outside = idle_frames(allowed[is_idle], len({row["frame"] for row in rows}), 1 - is_idle.mean())
    rows += [{"frame": frame} for frame in outside.tolist()]
    return TRUTH.frame({column: [row.get(column) for row in rows] for column in TRUTH.columns})


def idle_frames(idle: np.ndarray, within: int, coverage: float) -> np.ndarray:
    """Spread evenly over the frames outside actions."""
    count = min(round(OUTSIDE * within * min((1 - coverage) / (1 - DENSE), 1)), len(idle))
    return idle[((np.arange(count) + 0.5) * len(idle) / max(count, 1)).astype(int)]


def draw_action(masks: list[_Mask], nouns: set[int]) -> np.ndarray:
    """The objects that the narration names, the hands, and what those touch."""
    touched = {mask.get("in_contact_object") for mask in masks}
    picture = np.zeros(VISOR_SHAPE, np.uint8)
    for mask in masks:
        if mask["class_id"] in nouns or mask["id"] in touched or mask.get("in_contact_object"):
            rings = [np.clip(ring, -(2**15), 2**15).astype(np.int32) for ring in mask["segments"]]
            # Filled together, so that an inner ring is a hole.
            cv2.fillPoly(picture, [ring for ring in rings if len(ring)], (1,))
    return picture


def _read_visor(
    settings: TruthSettings, video: Video, rate: float
) -> tuple[str, dict[int, list[_Mask]]]:
    entries = validated(_Visor, files.read_json(settings.masks), settings.masks)[
        "video_annotations"
    ]
    names = {entry["image"]["video"] for entry in entries}
    if len(names) != 1 or epic_id(video.video) not in ("", *names):
        raise StaError(f"{settings.masks} is of {sorted(names)}, not of {video.video} alone")
    (name,), url = names, settings.mapping
    mapping = validated(dict[str, dict[str, str]], files.read_json(url), url).get(name, {})
    images = [entry["image"]["name"] for entry in entries]
    raise_faults(f"{url} lacks images of {name}", [i for i in images if i not in mapping])
    frames = frames_named([mapping[image] for image in images], video, rate, settings.masks, name)
    masks: dict[int, list[_Mask]] = defaultdict(list)
    for frame, entry in zip(frames.tolist(), entries, strict=True):
        masks[frame] += entry["annotations"]
    return name, masks


def _read_actions(settings: TruthSettings, name: str) -> list[dict[str, Any]]:
    faults, own = list[str](), pl.col("video") == name
    actions = read_table(settings.actions, NARRATED, faults).filter(own)
    sounds = read_sounds(settings.sounds, faults).filter(own) if settings.sounds else None
    raise_faults("The annotations have faults", faults)
    for url, table in ((settings.actions, actions), (settings.sounds, sounds)):
        if table is not None and table.is_empty():
            raise StaError(f"{url} has no rows of {name}. Is it in another split's file?")
    listed = pl.col("all_noun_classes").str.extract_all("[0-9]{1,9}").cast(pl.List(pl.Int64))
    rows = actions.with_columns(listed).sort("start", "stop", "narration").to_dicts()
    for row in rows:
        row["nouns"] = {row["noun_class"], *(row["all_noun_classes"] or ())}
        overlaps = (pl.col("start") < row["stop"]) & (pl.col("stop") > row["start"])
        row["sounds"] = [] if sounds is None else sorted({*sounds.filter(overlaps)["description"]})
    return rows
