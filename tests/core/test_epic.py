import os
import pickle
import shutil
from fractions import Fraction

import cv2
import numpy as np
import polars as pl
import pytest

from sta_core.datasets import epic_files, sources
from sta_core.datasets.epic import ingest_epic
from sta_core.errors import BadVideo, StaError
from sta_core.video import read_frames
from sta_core.video.archive import extract
from sta_core.video.decode import VideoInfo
from sta_core.video.shards import cut_shards
from sta_core.video.views import View
from tests.helpers import SHARED, needs_shared, numbered_frames, numbers_of, write_video

REAL = SHARED / "data/annotations"
TAKE, OPEN, CUP, PAN, TAP = 0, 1, 1, 2, 3
FILES = {
    "EPIC_noun_classes.csv": "noun_id,class_key\n0,Nothing\n1,cup\n2,pan\n3,tap\n",
    "EPIC_verb_classes.csv": "verb_id,class_key\n0,take\n1,open\n",
    "EPIC_video_info.csv": "video,resolution,duration,fps\nP01_01,320x96,8.0,59.94\n",
    "EPIC_train_action_labels.csv": (
        "video_id,narration,start_timestamp,stop_timestamp,start_frame,verb_class,noun_class\n"
        f"P01_01,take cup,00:00:01.20,00:00:04.20,9999,{TAKE},{CUP}\n"
        f"P01_01,open pan,00:00:02.00,00:00:03.00,9999,{OPEN},{PAN}\n"
        f"P01_01,open cup,00:00:05.00,00:00:06.00,9999,{OPEN},{CUP}\n"
        f"P01_01,open tap,00:00:07.00,00:00:07.50,9999,{OPEN},{TAP}\n"
    ),
}


@pytest.fixture
def epic(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    video = tmp_path / "EPIC-KITCHENS/P01/videos/P01_01.MP4"
    write_video(video, numbered_frames(480), rate=Fraction(60000, 1001))
    return tmp_path


@pytest.mark.parametrize("layout", ["EPIC-KITCHENS/P01/videos", "videos/train/P01"])
def test_actions_are_placed_by_timestamp_in_either_layout(epic, layout):
    os.renames(epic / "EPIC-KITCHENS/P01/videos/P01_01.MP4", epic / layout / "P01_01.MP4")
    manifest = ingest_epic(str(epic))
    # A second before each action, at 59.94 frames a second.
    assert manifest.samples["frame"].to_list() == [12, 60, 240, 360]
    assert not manifest.classes  # Without labels, any model may predict it.
    assert manifest.narrations.row(0) == ("P01_01", 1, 1.2, "take cup")
    assert manifest.videos.select("width", "file_width").row(0) == (320, 160)


def test_curation_keeps_boxes_before_their_action_and_counts_the_rest(epic):
    box, other = "(10, 20, 30, 40)", "(50, 200, 20, 20)"
    steps = {
        (CUP, 1): box,  # kept
        (CUP, 2): f"{box}, {box}",  # kept once
        (CUP, 3): box,  # after the action's start
        (CUP, 4): "",
        (CUP, 8): box,  # still being taken
        (CUP, 9): box,  # kept, for the second action
        (PAN, 1): box,  # one of two pans, in the next frame
        (PAN, 2): f"{box}, {other}",
        (TAP, 1): box,  # long before its action
        (TAP, 13): "(10, 20, 0, 40)",
        (TAP, 99): box,
    }
    rows = (f'{noun},P01_01,{1 + 30 * step:06d},"[{text}]"' for (noun, step), text in steps.items())
    header = "noun_class,video_id,frame,bounding_boxes\n"
    (epic / "EPIC_train_object_labels.csv").write_text(header + "\n".join(rows))
    times = (f"0,9999,{1 + 30 * step},00:00:{step / 2:05.2f},P01_01" for step in range(16))
    header = ",action_frame,object_frame,timestamp,video_id\n"
    (epic / "EPIC_train_object_action_correspondence.csv").write_text(header + "\n".join(times))

    manifest = ingest_epic(str(epic))

    assert manifest.labels.rows() == [
        ("P01_01_0000030", 20, 10, 60, 40, CUP, TAKE, pytest.approx(0.7)),
        ("P01_01_0000060", 20, 10, 60, 40, CUP, TAKE, pytest.approx(0.2)),
        ("P01_01_0000270", 20, 10, 60, 40, CUP, OPEN, 0.5),
    ]
    assert manifest.counts == {
        "boxes read": 12,
        "boxes dropped: repeated": 1,
        "boxes dropped: no timestamp": 1,
        "boxes dropped: no area, or outside the frame": 1,
        "boxes dropped: track has several instances": 3,
        "boxes dropped: no action on that noun follows": 1,
        "boxes dropped: not before its action": 1,
        "boxes dropped: in use by an earlier action": 1,
    }


def released(**changes):
    objects = {
        "noun_category_id": [np.int64(PAN)],
        "verb_category_id": [OPEN],
        "boxes": [np.array([0.25, 0.5, 0.5, 1.0])],
        "time_to_contact": [np.float32(0.5)],
    }
    place = {"eid": "x", "video_id": "P01_01", "timestamp": np.float64(1.5)}
    return [{**place, "objects": {**objects, **changes}}]


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_the_released_pickles_give_full_resolution_labels(epic, protocol):
    (epic / "val_annotations.pkl").write_bytes(pickle.dumps(released(), protocol))
    manifest = ingest_epic(str(epic))
    assert manifest.samples.rows() == [("P01_01_0000090", "P01_01", 90, "val")]
    assert manifest.labels.rows() == [("P01_01_0000090", 80, 48, 160, 96, PAN, OPEN, 0.5)]


def test_a_pickle_runs_no_code(epic):
    class Code:
        def __reduce__(self):
            return os.mkdir, (str(epic / "made"),)

    for boxes, cause in (([Code()], "asks to run"), (np.array([None]), "array of type O")):
        (epic / "val_annotations.pkl").write_bytes(pickle.dumps(released(boxes=boxes)))
        with pytest.raises(StaError, match=cause):
            ingest_epic(str(epic))
    assert not (epic / "made").exists()


def test_missing_and_cut_videos_come_together(epic):
    with (epic / "EPIC_train_action_labels.csv").open("a") as file:
        file.write("P02_01,take cup,00:00:01.20,00:00:04.20,1,0,1\n")
    partial = ingest_epic(str(epic), skip_missing=True)
    assert partial.counts == {"videos skipped as missing": 1}
    assert partial.coverage(*partial.splits())["skipped_videos"] == 1
    write_video(
        epic / "EPIC-KITCHENS/P01/videos/P01_01.MP4", numbered_frames(120, height=64), rate=60
    )
    with pytest.raises(StaError) as error:
        ingest_epic(str(epic))
    for cause in (
        "row 6: video P02_01 is missing",
        "epic_downloader.py --videos",
        "lasts 2.0 s, and should last 8.0",
        "is 160x64, but its boxes are for 320x96",
    ):
        assert cause in str(error.value)


def test_odd_actions_are_named_and_the_test_file_needs_no_narration(epic):
    with (epic / "EPIC_train_action_labels.csv").open("a") as file:
        file.write("P01_01,take wok,00:00:03.00,00:00:04.20,1,0,9\nP01_01,take,soon,,1,0,1\n")
    (epic / "EPIC_test_s1_timestamps.csv").write_text(
        "narration_id,video_id,narration_timestamp,start_timestamp,stop_timestamp\n"
        + "".join(f"x,P01_01,,00:00:{start},00:00:11.00\n" for start in ("01.50", "02.50", "09.50"))
    )
    manifest = ingest_epic(str(epic))
    assert manifest.samples_of("test")["frame"].to_list() == [30, 90, 479]
    assert len(manifest.samples) == 4 + 1 + 3
    assert manifest.counts == {
        "malformed rows dropped": 2,
        "labels of unknown classes dropped": 1,
        "samples moved to the nearest frame": 1,
    }
    assert "row 6: unknown noun_class 9" in manifest.named["labels of unknown classes dropped"][0]


@pytest.mark.parametrize(("video", "rate"), [("P01_01", 60), ("P01_101", 50)])
def test_extracted_frames_serve_in_place_of_a_video(tmp_path, video, rate):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text.replace("P01_01", video))
    (folder := tmp_path / f"P01/rgb_frames/{video}").mkdir(parents=True)
    (tmp_path / f"P01/flow_frames/{video}/u").mkdir(parents=True)
    for number, pixels in enumerate(numbered_frames(8 * rate), 1):
        cv2.imwrite(str(folder / f"frame_{number:010d}.jpg"), pixels)
    shutil.copy(folder / "frame_0000000001.jpg", tmp_path / f"P01/flow_frames/{video}/u")

    manifest = ingest_epic(str(tmp_path))
    assert manifest.videos.select("fps", "frames", "width").rows() == [(rate, 8 * rate, 320)]
    (shard,) = cut_shards(manifest.videos, manifest.samples, 300)
    extract([(stills := shard.clips(str(tmp_path), View(48), 90)).archive])
    assert numbers_of(stills.read(slice(None)))[:, 0].tolist() == [
        rate // 5,
        rate,
        4 * rate,
        6 * rate,
    ]
    (folder / "frame_0000000004.jpg").unlink()
    with pytest.raises(BadVideo, match=r"frame_0000000004\.jpg does not exist"):
        read_frames(manifest.videos["url"][0], [3])


@needs_shared
def test_a_real_extracted_frame_has_its_own_colours(tmp_path):
    real = SHARED / "data/epic-frames/P01_01/frame_0000016827.jpg"
    (tmp_path / "P01_01").mkdir()
    (frame,) = read_frames(shutil.copy(real, tmp_path / "P01_01/frame_0000000001.jpg"), [0])
    assert np.abs(frame - cv2.imread(str(real))[..., ::-1].astype(int)).mean() < 1.5


@needs_shared
@pytest.mark.parametrize(
    ("reader", "name", "rows"),
    [
        (epic_files.read_actions, "EPIC_train_action_labels", 28472),
        (epic_files.read_actions, "EPIC_100_validation", 9668),
        (epic_files.read_sounds, "EPIC_Sounds_validation", 8035),
        (epic_files.read_class_names, "EPIC_noun_classes", 352),
        (epic_files.read_class_names, "EPIC_verb_classes", 125),
        (epic_files.read_class_names, "EPIC_100_noun_classes", 300),
        (epic_files.read_class_names, "EPIC_100_verb_classes", 97),
        (epic_files.read_video_info, "EPIC_video_info", 432),
        (epic_files.read_video_info, "EPIC_100_video_info", 700),
    ],
)
def test_the_real_files_load_whole(reader, name, rows):
    faults = []
    assert (len(reader(str(REAL / f"{name}.csv"), faults)), faults) == (rows, [])


@needs_shared
@pytest.mark.parametrize(("edition", "actions"), [(55, 28472), (100, 9668)])
def test_the_real_annotations_ingest_over_stand_in_videos(tmp_path, monkeypatch, edition, actions):
    listed = {}
    for video, seconds, fps, size in pl.read_csv(REAL / "EPIC_100_video_info.csv").rows():
        (file := tmp_path / f"{video}.MP4").touch()
        listed[str(file)] = VideoInfo(*map(int, size.split("x")), fps, round(seconds * fps), [])
    monkeypatch.setattr(sources, "probe", listed.get)
    manifest = ingest_epic(str(REAL), str(tmp_path), edition=edition)
    assert len(manifest.narrations) == actions
    assert len(manifest.samples) > 0.99 * actions
    assert "val" in manifest.splits()
