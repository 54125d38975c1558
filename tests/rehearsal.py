"""A download in the shape of Ego4D v2's, made of real clips, with the faults of the real one.

Its labels are made up: they exercise the formats, and no score on them means anything.
"""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from tests.helpers import SHARED, dump

V1, V2 = (87, 74), (128, 81)
TICK, FRAME_TICKS, LATE_TICKS = Fraction(1, 15360), 512, 323  # A start of 0.021 s.
FRAMES, SAMPLED = 60, (20, 50)
VP9 = {"g": "24", "crf": "41", "b": "0", "deadline": "realtime", "cpu-used": "8"}
WIDE, MISSING = "c0000000-wide-pixels", "d0000000-missing"
# Each video's split, and the size that its annotations give.
VIDEOS = {
    "a1000000-1440x1080": ("val", 1440, 1080),
    "a2000000-1920x1080": ("val", 1920, 1080),
    "a3000000-1920x1440": ("test", 1920, 1440),
    "a4000000-2560x1920": ("test", 2560, 1920),
    "a5000000-2560x1440": ("train", 2560, 1440),
    WIDE: ("test", 2560, 1920),
    MISSING: ("test", 1920, 1080),
}
TRAIN_ROWS = 900


def build(root, shrink=1):
    """Writes `root/v2`, with every side `shrink` times smaller than Ego4D's."""
    root, clips = Path(root, "v2"), sorted((SHARED / "data/cooking").glob("*_0.mp4"))
    (root / "full_scale").mkdir(parents=True)
    sizes = {video: (w // shrink, h // shrink) for video, (_, w, h) in VIDEOS.items()}
    for number, (video, size) in enumerate(sizes.items()):
        if video != MISSING:
            squeeze = Fraction(16, 9) if video == WIDE else Fraction(1)
            encode(clips[number % len(clips)], root / f"full_scale/{video}.mp4", size, squeeze)
    for split, name in (("train", "train"), ("val", "val"), ("test", "test_unannotated")):
        dump(root / f"annotations/fho_sta_{name}.json", _annotations(split, sizes))
    lines = [{"timestamp_sec": n / 100, "narration_text": "#C C cuts"} for n in range(200)]
    lines[3]["timestamp_sec"], lines[4]["narration_text"] = float("nan"), None
    narrated = {video: {"narration_pass_1": {"narrations": lines}} for video in list(VIDEOS)[4:5]}
    dump(root / "annotations/narration.json", narrated | {WIDE: {"status": "redacted"}})
    return root


def encode(clip, path, size, pixel_aspect=Fraction(1)):
    """As Ego4D ships a video: VP9 with sound, whose picture starts a little late."""
    with av.open(clip) as source, av.open(path, "w") as output:
        picture = output.add_stream("libvpx-vp9", 30, options=VP9, time_base=TICK)
        picture.cctx.width, picture.cctx.height = stored = int(size[0] / pixel_aspect), size[1]
        picture.cctx.sample_aspect_ratio = pixel_aspect
        sound = output.add_stream("aac", 48000, layout="mono")
        for index, frame in zip(range(FRAMES), source.decode(video=0), strict=False):
            planes = frame.reformat(*stored, interpolation="BICUBIC").to_ndarray()
            frame = av.VideoFrame.from_ndarray(planes, "yuv420p")
            frame.pts, frame.time_base = LATE_TICKS + index * FRAME_TICKS, TICK
            output.mux(picture.encode(frame))
        tone = np.sin(np.arange(1600 * FRAMES, dtype=np.float32) / 20)[None] / 4
        samples = av.AudioFrame.from_ndarray(tone, "fltp", "mono")
        samples.sample_rate, samples.pts = 48000, 0
        output.mux([*picture.encode(), *sound.encode(samples), *sound.encode()])


def _annotations(split, sizes):
    own = {video: sizes[video] for video, (home, *_) in VIDEOS.items() if home == split}
    rows = [_row(split, video, frame, size) for video, size in own.items() for frame in SAMPLED]
    if split == "train":
        ((video, size),) = own.items()
        rows = [_row(split, video, n % FRAMES, size) | {"uid": f"t{n}"} for n in range(TRAIN_ROWS)]
        rows[0]["objects"][0]["box"] = [50.01, 10, 50, 60]
        rows[1]["objects"][0]["box"] = [size[0] * 2, 10, size[0] * 3, 60]
        rows[2]["objects"][0]["box"] = [50, 10, 50, 60]
        rows[3]["objects"][0]["time_to_contact"] = float("nan")
        rows[4]["objects"][0]["noun_category_id"] = 999
        rows[5]["frame"] = FRAMES + 7
        rows[6]["uid"] = rows[7]["uid"]
    elif split == "val":
        rows[0]["objects"][0]["box"][0] = -3.5
        rows[1]["objects"].append(rows[1]["objects"][0] | {"box": [50.01, 10, 50, 60]})
    else:
        rows.append(_row(split, next(iter(own)), FRAMES + 1, None))
    rows[2]["clip_frame"] = -4
    counts = V1 if split == "test" else V2
    metadata = {v: {"frame_width": w, "frame_height": h, "fps": 30.0} for v, (w, h) in own.items()}
    return {
        "info": {"version": "2.0", "split": split, "video_metadata": metadata},
        **{
            f"{kind}_categories": [{"id": n, "name": _name(kind, n, split)} for n in range(count)]
            for kind, count in zip(("noun", "verb"), counts, strict=True)
        },
        "annotations": rows,
    }


def _name(kind, number, split):
    is_renamed = kind == "noun" and number in (34, 76) and split != "test"
    return f"{kind}{number}" + "_(renamed)" * is_renamed


def _row(split, video, frame, size):
    row = {"uid": f"{video}_{frame:07d}", "frame": frame, "clip_uid": "clip", "clip_frame": frame}
    if split == "test":
        return row | {"video_id": video}
    box = [size[0] * 0.1, size[1] * 0.3, size[0] * 0.6, size[1] * 0.8]
    ids = {"noun_category_id": 100 + frame % 28, "verb_category_id": frame % 81}
    return row | {"video_uid": video, "objects": [{"box": box, **ids, "time_to_contact": 0.9}]}
