"""The generated world's ground truth as Ego4D annotation files, and a random baseline."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from sta_core.datasets.ego4d_files import annotation_file
from sta_core.store.schemas import PREDICTIONS
from sta_core.world.catalogue import CLASSES, FPS, HEIGHT, WIDTH
from sta_core.world.script import Reach, Script, Visit


def sta_file(scripts: Sequence[Script], split: str) -> dict[str, Any]:
    rows = [
        {
            "uid": _uid(script, frame),
            "video_uid": script.video,
            "frame": frame,
            "clip_uid": script.video,
            "clip_id": scripts.index(script),
            "clip_frame": frame,
            "objects": [
                {
                    "box": script.object_boxes(visit, frame)[reach.target].round(2).tolist(),
                    "noun_category_id": CLASSES.nouns.index(visit.nouns[reach.target]),
                    "verb_category_id": CLASSES.verbs.index(reach.verb),
                    "time_to_contact": (reach.contact - frame) / FPS,
                }
            ],
        }
        for script, visit, reach in _reaches(scripts)
        for frame in reach.sample_frames
    ]
    videos = {script.video: (WIDTH, HEIGHT, float(FPS)) for script in scripts}
    return annotation_file(split, CLASSES, videos, rows)


def narration_file(scripts: Sequence[Script]) -> dict[str, Any]:
    lines: dict[str, list[dict[str, Any]]] = {script.video: [] for script in scripts}
    for script, visit, reach in _reaches(scripts):
        text = (
            f"#C C goes to {reach.verb} the {visit.nouns[reach.target]} at the {visit.place.name}"
        )
        moment = {"timestamp_sec": reach.start / FPS, "timestamp_frame": reach.start}
        lines[script.video].append({**moment, "narration_text": text})
    return {video: {"narration_pass_1": {"narrations": said}} for video, said in lines.items()}


def scod_file(scripts: Sequence[Script]) -> dict[str, Any]:
    """Build `fho_scod_train.json`: hand and object boxes on three frames of each reach."""
    clips = []
    for script, visit, reach in _reaches(scripts):
        frames = zip(("pre_frame", "pnr_frame", "post_frame"), reach.sample_frames[1:], strict=True)
        boxes = {name: _scod_frame(script, visit, frame) for name, frame in frames}
        clips.append({"video_uid": script.video, **boxes})
    return {"split": "train", "clips": clips}


def random_listing(scripts: Sequence[Script], seed: int) -> pl.DataFrame:
    """Predictions that list every true object in view, in random order."""
    random = np.random.default_rng(seed)
    rows = []
    for script, visit, reach in _reaches(scripts):
        for frame in reach.sample_frames:
            # Scoring by rank puts each sample's forgiven guesses first, which helps the baseline.
            scores = random.permutation(len(visit.nouns)) + random.random(len(visit.nouns))
            objects = zip(script.object_boxes(visit, frame), visit.nouns, scores, strict=True)
            for box, noun, score in objects:
                rows.append((_uid(script, frame), *box, CLASSES.nouns.index(noun), 0, 1.0, score))
    return pl.DataFrame(rows, PREDICTIONS.types, orient="row")


def _reaches(scripts: Sequence[Script]) -> Iterator[tuple[Script, Visit, Reach]]:
    return ((s, visit, reach) for s in scripts for visit in s.visits for reach in visit.reaches)


def _uid(script: Script, frame: int) -> str:
    return f"{script.video}_{frame:07d}"


def _scod_frame(script: Script, visit: Visit, frame: int) -> dict[str, Any]:
    boxes = np.vstack([script.hand_box(visit, frame), script.object_boxes(visit, frame)])
    boxes[:, 2:] -= boxes[:, :2]
    labels = [
        {
            "object_type": "object_of_change" if row else "right_hand",
            "bbox": dict(zip(("x", "y", "width", "height"), box, strict=True)),
        }
        for row, box in enumerate(boxes.round(2).tolist())
    ]
    return {"frame_number": frame, "width": WIDTH, "height": HEIGHT, "bbox": labels}
