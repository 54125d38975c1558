"""Ego4D's files as they really come: odd rows, an older test file, and videos that are missing."""

import json
import shlex

import pytest

from sta_core.affordances.moments import describe_moments
from sta_core.classes import Classes
from sta_core.datasets.ego4d import ingest_ego4d
from sta_core.datasets.manifest import Manifest
from sta_core.errors import StaError
from sta_core.evaluation import check
from sta_core.evaluation.submission import write_submission
from tests.helpers import dump, numbered_frames, prediction_table, sta_json, write_video

NAMES = {"train": "train", "val": "val", "test": "test_unannotated"}
GOOD = sta_json([("a", 0)])["annotations"][0]["objects"][0]


@pytest.fixture
def root(tmp_path):
    for video in "ab":
        write_video(tmp_path / f"my data/v2/full_scale/{video}.mp4", numbered_frames(20))
    return tmp_path / "my data/v2"


def write(root, split, samples, odd=(), **options):
    """`odd` are changes to the first rows."""
    content = sta_json(samples, **options)
    for row, change in zip(content["annotations"], odd, strict=False):
        row |= change
    for row in content["annotations"] if split == "test" else ():
        del row["objects"]
    return dump(root / f"annotations/fho_sta_{NAMES[split]}.json", content)


def boxed(**changes):
    return {"objects": [GOOD | changes]}


@pytest.mark.parametrize("split", ["train", "val"])
@pytest.mark.parametrize(
    ("change", "action", "labels", "truths"),
    [
        ({"clip_uid": "c", "clip_frame": -3}, "clip frames ignored", 10, 10),
        ({"frame": None}, "samples placed by their uid, or else at frame 0", 10, 10),
        (boxed(box=[-1, 2, 161, 40]), "boxes clipped to the frame", 10, 10),
        (boxed(box=[30.01, 2, 30, 40]), "boxes left out of training", 9, 10),
        (boxed(box=[900, 2, 990, 40]), "boxes left out of training", 9, 10),
        (boxed(time_to_contact=-0.1), "boxes left out of training", 9, 10),
        (boxed(box=[1, 2]), "malformed objects dropped", 9, 9),
        (boxed(time_to_contact=float("nan")), "boxes left out of training", 9, 10),
        (boxed(time_to_contact=None), "boxes left out of training", 9, 10),
        (boxed(box=[30, 2, 30, 40]), "boxes that STAformer will not train on", 10, 10),
        (boxed(box=[1, 2, float("nan"), 40]), "malformed objects dropped", 9, 9),
        (boxed(verb_category_id=None), "malformed objects dropped", 9, 9),
        (boxed(noun_category_id=2), "malformed objects dropped", 9, 9),
    ],
)
def test_an_odd_row_is_mended_counted_and_named(
    root, tmp_path, split, change, action, labels, truths
):
    write(root, split, [("a", frame) for frame in range(10)], [{}, change])
    ingest_ego4d(str(root)).save(str(tmp_path / "m"))
    manifest = Manifest.load(str(tmp_path / "m"))
    assert manifest.samples["frame"].to_list() == [*range(10)]
    assert (len(manifest.labels), len(manifest.ground_truth(split))) == (labels, truths)
    assert manifest.counts == {action: 1}
    assert manifest.named[action][0].startswith(f"fho_sta_{split}.json annotations.1: ")
    if truths == 10 and "objects" in change:
        assert list(manifest.ground_truth(split).row(1)[1:5]) == change["objects"][0]["box"]


def test_a_uid_that_says_nothing_of_its_frame_is_still_kept(root):
    write(root, "test", [("a", 3), ("a", 4), ("a", 5)], [{"uid": "abc", "frame": None}])
    assert ingest_ego4d(str(root)).samples.row(0) == ("abc", "a", 0, "test")


def test_only_training_samples_are_ever_dropped(root):
    frames = [("a", frame) for frame in (-1, 20, *range(1, 10))]
    write(root, "train", [*frames[:2], ("b", 5), *(("b", frame) for frame in range(10, 20))])
    write(root, "val", [*frames, ("a", 9), ("b", 5)])
    manifest = ingest_ego4d(str(root))
    assert manifest.samples_of("train")["frame"].to_list() == [*range(10, 20)]
    assert manifest.samples_of("val")["frame"].to_list() == [0, 19, *range(1, 10), 5]
    assert manifest.samples_of("val")["uid"][1] == "a_0000020"
    assert len(manifest.ground_truth("val")) == 12


@pytest.mark.parametrize(("odd", "is_refused"), [(10, False), (11, True)])
def test_a_file_with_over_one_odd_row_in_a_hundred_is_the_wrong_one(root, odd, is_refused):
    changes = [{"uid": str(n)} | (boxed(box=[9, 9, 1, 1]) if n < odd else {}) for n in range(1000)]
    write(root, "train", [("a", 0)] * 1000, changes)
    if is_refused:
        with pytest.raises(StaError, match=r"fho_sta_train\.json: 11 of 1000 rows are odd"):
            ingest_ego4d(str(root))
    else:
        assert len(ingest_ego4d(str(root)).labels) == 990


def test_classes_come_from_the_labelled_splits(root, tmp_path):
    val = write(root, "val", [("a", 1)], nouns=("cup", "frying pan", "pot"))
    test = write(root, "test", [("b", 1)])
    expected = Classes(("cup", "frying pan", "pot"), ("take", "put"))
    assert ingest_ego4d(str(root)).classes == ingest_ego4d(test).classes == expected
    for noun, faults in ((2, 0), (3, 1)):
        predictions = prediction_table([("b_0000001", [1, 2, 3, 4], noun, 0, 1.0, 0.5)])
        write_submission(entry := str(tmp_path / "s.json"), predictions, ["b_0000001"], Classes())
        assert len(check(entry, test)) == faults

    (root / val).unlink()
    v1 = Classes.numbered(87, 74)
    write(root, "test", [("b", 1)], nouns=v1.nouns, verbs=v1.verbs)
    assert not ingest_ego4d(str(root)).classes
    for noun, faults in ((127, 0), (128, 1)):
        predictions = prediction_table([("b_0000001", [1, 2, 3, 4], noun, 80, 1.0, 0.5)])
        write_submission(entry, predictions, ["b_0000001"], Classes())
        assert len(check(entry, test)) == faults


def test_a_null_or_nan_in_the_narrations_costs_one_line(root):
    write(root, "train", [("a", 5)])
    text = 'she says "x": NaN, twice'
    lines = [{"timestamp_sec": 0.1, "narration_text": text} for _ in range(9000)]
    for line, value in zip(lines[::200], [float("nan"), None, float("-inf")] * 15, strict=True):
        line["timestamp_sec"] = value
    dump(root / "annotations/narration.json", {"a": {"narration_pass_1": {"narrations": lines}}})
    manifest = ingest_ego4d(str(root))
    assert manifest.narrations["text"].to_list() == [text] * 8955
    assert manifest.counts == {"narrations dropped": 45}


def test_a_broken_optional_file_stops_only_the_work_that_needs_it(root, tmp_path):
    write(root, "train", [("a", 5)])
    (root / "annotations/narration.json").write_text('{"a": {"narration_pa')
    dump(root / "annotations/fho_scod_train.json", {"clips": [{}] * 9})
    ingest_ego4d(str(root)).save(str(tmp_path / "m"))
    manifest = Manifest.load(str(tmp_path / "m"))
    assert (len(manifest.labels), manifest.counts) == (1, {"files not read": 2})
    with pytest.raises(StaError, match=r"narration\.json is not valid"):
        describe_moments(manifest)
    with pytest.raises(StaError, match="9 of 9 rows are odd"):
        manifest.require("hand_labels", "It is needed")


def test_a_partial_download_lists_what_to_fetch(root, tmp_path):
    write(root, "val", [("a", 1), ("gone", 1), ("b", 1)])
    (root / "full_scale/b.mp4").write_bytes(b"half a download")
    ingest_ego4d(str(root), skip_missing=True).save(out := str(tmp_path / "m"))
    manifest = Manifest.load(out)
    assert manifest.uids_of("val") == ["a_0000001", "gone_0000001", "b_0000001"]
    assert manifest.coverage("val") == {
        "samples": 1,
        "of_samples": 3,
        "videos": 1,
        "skipped_videos": 2,
    }
    assert (tmp_path / "m/missing_videos.txt").read_text().split() == ["b", "gone"]
    assert shlex.split(manifest.download_command(out)) == [
        *("ego4d", "--output_directory", str(root.parent), "--datasets", "full_scale"),
        *("--version", "v2", "--video_uid_file", f"{out}/missing_videos.txt"),
    ]
    for video in ("b", "gone"):
        write_video(root / f"full_scale/{video}.mp4", numbered_frames(20))
    ingest_ego4d(str(root), skip_missing=True, reuse=out).save(out)
    assert Manifest.load(out).coverage("val") is None
    assert not (tmp_path / "m/missing_videos.txt").exists()


def test_the_annotations_alone_give_the_videos_to_download(tmp_path):
    write(tmp_path / "v1", "val", [("a", 1), ("b", 1)])
    (manifest := ingest_ego4d(str(tmp_path), skip_missing=True)).save(out := str(tmp_path / "m"))
    assert (tmp_path / "m/missing_videos.txt").read_text() == "a\nb\n"
    assert "--version v1" in manifest.download_command(out)
    with pytest.raises(StaError, match="None of the val split's videos"):
        manifest.samples_of("val")


def test_a_clip_s_other_rows_place_one_whose_clip_frame_is_odd(tmp_path):
    write_video(tmp_path / "clips/c.mp4", numbered_frames(20))
    changes = [{"clip_uid": "c", "clip_frame": frame} for frame in (-1, 6, 7)]
    write(tmp_path, "val", [("a", 105), ("a", 106), ("a", 107)], changes)
    manifest = ingest_ego4d(str(tmp_path))
    assert (manifest.samples["frame"].to_list(), manifest.videos["offset"][0]) == ([5, 6, 7], 100)


def test_a_video_of_another_shape_than_its_boxes_is_named(root):
    file = root / write(root, "val", [("a", 1), ("b", 1)])
    content = json.loads(file.read_text())
    content["info"]["video_metadata"]["b"]["frame_width"] = 90
    dump(file, content)
    (entry,) = ingest_ego4d(str(root)).named["videos stretched to the shape of their boxes"]
    assert "b.mp4 is 160x48, but its boxes are for 90x48" in entry
