import json
from pathlib import Path

import pytest

from sta_core.affordances.moments import describe_moments
from sta_core.classes import Classes
from sta_core.datasets import sources
from sta_core.datasets.ego4d import ingest_ego4d
from sta_core.datasets.ego4d_files import export_annotations
from sta_core.datasets.folder import ingest_videos
from sta_core.datasets.manifest import Manifest
from sta_core.errors import StaError
from sta_core.video.archive import extract
from sta_core.video.shards import cut_shards
from sta_core.video.views import View
from tests.helpers import dump, numbered_frames, numbers_of, sta_json, write_video


@pytest.fixture
def download(tmp_path):
    root = tmp_path / "my données/v2"
    for video in "ab":
        write_video(root / f"full_scale/{video}.mp4", numbered_frames(20))
    dump(root / "annotations/fho_sta_train.json", sta_json([("a", 5), ("a", 19)]))
    return root


def test_ego4d_round_trips_through_a_manifest(download, tmp_path):
    test = sta_json([("b", 3)])
    del test["annotations"][0]["objects"]
    test["annotations"][0]["video_id"] = test["annotations"][0].pop("video_uid")  # as v1 has it
    dump(download / "annotations/fho_sta_test_unannotated.json", test)
    said = {"narrations": [{"timestamp_sec": 0.1, "narration_text": "#C C takes a  pan #unsure"}]}
    narrations = {"a": {"narration_pass_2": said}, "b": {"status": "redacted"}, "other": 3}
    dump(download / "annotations/narration.json", narrations)
    hand = {"object_type": "left_hand", "bbox": {"x": 5, "y": 6, "width": 10, "height": 20}}
    clip = {
        "video_uid": "a",
        "pre_frame": {"frame_number": 2, "width": 80, "height": 24, "bbox": [hand]},
    }
    dump(download / "annotations/fho_scod_train.json", {"clips": [clip]})

    ingest_ego4d(str(download.parent)).save(str(tmp_path / "manifest"))
    manifest = Manifest.load(str(tmp_path / "manifest"))

    assert manifest.samples.rows() == [
        ("a_0000005", "a", 5, "train"),
        ("a_0000019", "a", 19, "train"),
        ("b_0000003", "b", 3, "test"),
    ]
    assert manifest.videos.row(0)[:6] == ("a", str(download / "full_scale/a.mp4"), 160, 48, 30, 20)
    assert manifest.labels.row(0) == ("a_0000005", 1, 2, 30, 40, 1, 0, 0.5)
    assert manifest.narrations.rows() == [("a", 2, 0.1, "C takes a pan")]
    assert manifest.hand_labels.rows() == [pytest.approx(("a", 2, "left", 10, 12, 30, 52))]
    assert manifest.classes == Classes(("cup", "pan"), ("take", "put"))


@pytest.mark.parametrize("below", ["", "annotations", "annotations/fho_sta_train.json"])
def test_any_level_of_the_download_will_do(download, below):
    assert ingest_ego4d(str(download / below)).splits() == {"train": 2}


def test_all_faults_come_together(download):
    val = sta_json([("a", 5), ("b", 20), ("gone", 1)], size=(320, 240), nouns=("cup", "pot"))
    val["annotations"][0]["objects"][0]["box"] = [30, 2, 1, 40]
    dump(download / "annotations/fho_sta_val.json", val)
    with pytest.raises(StaError) as error:
        ingest_ego4d(str(download))
    for cause in (
        "fho_sta_val.json annotations.2: video gone is missing",
        "--datasets full_scale --version v2 --video_uids gone`",
        "noun 1 is 'pot' against 'pan'",
        "b.mp4 is 160x48, but its boxes are for 320x240",
        "fho_sta_val.json: 2 of 3 rows are odd",
        "fho_sta_val.json annotations.1: frame 20 is outside",
        "fho_sta_val.json annotations.0: the box has reversed corners",
    ):
        assert cause in str(error.value)


def test_a_folder_is_sampled_in_seconds(tmp_path):
    write_video(tmp_path / "day 1/café.mp4", numbered_frames(91), rate=60)
    (tmp_path / "day 1/café.mp4").rename(tmp_path / "day 1/café.MP4")
    write_video(tmp_path / "short.mkv", numbered_frames(5))
    (tmp_path / "._short.mkv").write_bytes(b"\0")
    (tmp_path / "notes.txt").write_text("not a video")
    assert ingest_videos(str(tmp_path), every=0.5).samples.select("video", "frame").rows() == [
        ("day 1/café", 30),
        ("day 1/café", 60),
        ("day 1/café", 90),
        ("short", 4),
    ]


def test_a_half_downloaded_video_is_named(tmp_path):
    file = Path(write_video(tmp_path / "half.mp4", numbered_frames(60)))
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    with pytest.raises(StaError, match=r"half\.mp4"):
        ingest_videos(str(tmp_path))


def test_a_newer_manifest_is_refused(tmp_path):
    dump(tmp_path / "manifest.json", {"version": 2})
    with pytest.raises(StaError, match="format version 2"):
        Manifest.load(str(tmp_path))


@pytest.mark.parametrize("folder", ["full_scale", "clips", "video_540ss", "clips_540ss"])
def test_every_kind_of_download_gives_the_same_moment_and_boxes(tmp_path, folder):
    offset, name = (40, "c") if "clips" in folder else (0, "a")
    size = (24, 80) if "540ss" in folder else (48, 160)
    write_video(tmp_path / f"{folder}/{name}.mp4", numbered_frames(100, *size)[offset:])
    content = sta_json([("a", 70)])
    content["annotations"][0] |= {"clip_uid": "c", "clip_frame": 30}
    dump(tmp_path / "annotations/fho_sta_train.json", content)
    lines = [{"timestamp_sec": t, "narration_text": str(t)} for t in (0.1, 0.5, 2.5)]
    dump(
        tmp_path / "annotations/narration.json", {"a": {"narration_pass_1": {"narrations": lines}}}
    )

    manifest = ingest_ego4d(str(tmp_path))
    (shard,) = cut_shards(manifest.videos, manifest.samples, 300)
    clips = shard.clips(str(tmp_path), View((24, 80), frames=2, seconds=0.5), 90)
    extract([clips.archive])

    assert numbers_of(clips.read(0)).tolist() == [55, 70]
    assert clips.scale.tolist() == [0.5] * 4
    assert describe_moments(manifest)["text"].to_list() == ["0.5"]
    (exported,) = export_annotations(manifest, "train", manifest.classes)["annotations"]
    assert exported == sta_json([("a", 70)])["annotations"][0]


def test_the_best_copy_is_chosen_and_links_are_followed(download, tmp_path):
    write_video(download / "video_540ss/a.mp4", numbered_frames(20, 24, 80))
    (download / "full_scale").rename(tmp_path / "disk")
    (download / "full_scale").symlink_to(tmp_path / "disk")
    assert ingest_ego4d(str(download)).videos["file_width"].to_list() == [160]


def test_only_changed_videos_are_probed_again(download, tmp_path, monkeypatch):
    folder, manifest = str(download / "full_scale"), str(tmp_path / "manifest")
    ingest_videos(folder).save(manifest)
    write_video(download / "full_scale/b.mp4", numbered_frames(45))
    probed, probe = [], sources.probe
    monkeypatch.setattr(sources, "probe", lambda url: probed.append(url) or probe(url))
    assert ingest_videos(folder, reuse=manifest).videos["frames"].to_list() == [20, 45]
    assert probed == [f"{folder}/b.mp4"]


def test_endless_nesting_is_refused(download):
    (download / "annotations/narration.json").write_text('{"a":' + "[" * 5_000_000)
    assert "deeper than the limit" in ingest_ego4d(str(download)).unread["narrations"]
    (download / "annotations/fho_sta_train.json").write_text('{"a":' + "[" * 5_000_000)
    with pytest.raises(StaError, match="recursion limit"):
        ingest_ego4d(str(download))


def test_narrations_stream_past_brackets_in_text_and_a_byte_order_mark(download):
    text = '[{ \\" \\' * 40_000
    lines = {"narrations": [{"timestamp_sec": 0, "narration_text": text}]}
    content = json.dumps({"a": {"narration_pass_1": lines}})
    (download / "annotations/narration.json").write_text(content, "utf-8-sig")
    assert ingest_ego4d(str(download)).narrations["text"].to_list() == [text]
