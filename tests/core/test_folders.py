"""Finding a user's videos, and replacing their manifest."""

import errno
import json
import os
from pathlib import Path
from unittest.mock import Mock

import polars as pl
import pytest

from sta_core.datasets.folder import ingest_videos, rescanned, with_current_identities
from sta_core.datasets.manifest import Manifest
from sta_core.errors import DiskFull, StaError
from sta_core.store import files
from sta_core.store.keys import content_identity
from sta_core.store.schemas import VIDEOS
from sta_core.video import read_frames
from tests.helpers import numbered_frames, numbers_of, write_video


def video(path, count=5):
    return Path(write_video(path, numbered_frames(count)))


def test_links_lead_to_each_video_once(tmp_path):
    root = video(tmp_path / "videos/day/a.mp4").parents[1]
    video(tmp_path / "disk/b.mp4")
    video(tmp_path / "private.mp4")
    links = {"alias": "day", "self": ".", "day/again": "..", "up": "..", "more": "../disk"}
    for name, target in links.items():
        (root / name).symlink_to(target)
    assert ingest_videos(str(root)).videos["video"].to_list() == ["day/a", "more/b"]


def test_nothing_that_looks_like_a_video_is_left_out_in_silence(tmp_path):
    for name in ("a.mp4", "a.avi", "b.avi", ".old/c.mp4"):
        video(tmp_path / name)
    for name in ("GL01.LRV", "app.ts", "d.mp4.part", "._a.mp4", "notes.txt", "photo.jpg"):
        (tmp_path / name).write_text("x")
    for name, target in (("e.mp4", "gone"), ("f.mov", "f.mov"), ("disk", "/unmounted")):
        (tmp_path / name).symlink_to(target)
    manifest = ingest_videos(str(tmp_path))
    assert [Path(url).name for url in manifest.videos["url"]] == ["a.mp4", "b.avi"]
    named = {entry.split(": ")[0] for entry in manifest.named["files left out"]}
    expected = ("a.avi", ".old/c.mp4", "GL01.LRV", "app.ts", "d.mp4.part", "e.mp4", "f.mov", "disk")
    assert named == {str(tmp_path / name) for name in expected}


def test_two_cameras_files_of_one_stem_are_both_read(tmp_path):
    video(tmp_path / "camera.avi", 5)
    video(tmp_path / "camera.ts", 7).rename(tmp_path / "camera.MTS")
    (labels := tmp_path / "labels.csv").write_text("video,frame\ncamera.MTS,2\n")
    manifest = ingest_videos(str(tmp_path), 1, labels=str(labels))
    assert manifest.samples.select("video", "frame").rows() == [
        ("camera.MTS", 2),
        ("camera.avi", 4),
    ]


def test_labels_never_move_to_another_file_of_the_same_stem(tmp_path):
    for name in ("a.mp4", "a.avi"):
        video(tmp_path / name)
    (labels := tmp_path / "labels.csv").write_text("video,frame\na.avi,2\n")
    with pytest.raises(StaError, match=r"a\.avi, but .*a\.mp4 is read in its place"):
        ingest_videos(str(tmp_path), labels=str(labels))


def test_a_manifest_of_the_first_release_reuses_only_the_frames_of_plain_videos(tmp_path):
    video(tmp_path / "videos/plain.mp4")
    write_video(tmp_path / "videos/turned.mp4", numbered_frames(5), rotation=180)
    (new := ingest_videos(str(tmp_path / "videos"))).save(out := str(tmp_path / "m"))
    by_content = [content_identity(url) for url in new.videos["url"]]
    VIDEOS.write(f"{out}/videos.parquet", new.videos.with_columns(identity=pl.Series(by_content)))
    for _ in range(2):
        plain, turned = with_current_identities(Manifest.load(out), out, str(tmp_path)).videos[
            "identity"
        ]
        assert plain == by_content[0]
        assert turned == new.videos["identity"][1] != by_content[1]


@pytest.mark.parametrize("name", ["a::b.mp4", "zip::b.mp4", "c:d [1]*.mp4", "what?.mkv"])
def test_a_single_file_of_any_name(tmp_path, monkeypatch, name):
    video(tmp_path / name)
    video(tmp_path / "other.mp4")
    monkeypatch.chdir(tmp_path)
    assert ingest_videos(name).samples.select("video", "frame").rows() == [(name[:-4], 4)]
    assert numbers_of(read_frames(name, [3])) == [3]


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "full")])
def test_a_manifest_stays_whole_wherever_its_replacement_stops(tmp_path, monkeypatch, failure):
    video(tmp_path / "videos/a.mp4")
    old, out = ingest_videos(str(tmp_path / "videos")), str(tmp_path / "manifest")
    video(tmp_path / "videos/b.mp4")
    new, replace, outcomes = ingest_videos(str(tmp_path / "videos")), os.replace, []
    old.save(out)
    clean = sorted(os.listdir(out))
    for step in range(2 * len(clean) - 1):
        steps = iter(range(step + 1))

        def failing(*paths, steps=steps, step=step):
            if next(steps, step) == step:
                raise failure
            replace(*paths)

        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", failing)
            with pytest.raises((KeyboardInterrupt, DiskFull)):
                new.save(out)
        loaded = Manifest.load(out)
        outcomes.append((len(loaded.videos), len(loaded.samples)))
        old.save(out)
        assert sorted(os.listdir(out)) == clean
    assert set(outcomes) == {(1, 1), (2, 2)}


def test_a_run_opens_a_first_manifest_whose_tables_are_still_staged(tmp_path, monkeypatch):
    new, out = ingest_videos(str(video(tmp_path / "a.mp4"))), str(tmp_path / "manifest")
    with monkeypatch.context() as patch:
        patch.setattr(files, "move", Mock(side_effect=KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            new.save(out)
    opened = with_current_identities(Manifest.load(out), out, str(tmp_path / "store"))
    assert opened.videos.equals(new.videos)


def test_a_manifest_does_not_replace_a_table_that_it_was_made_from(tmp_path):
    source, out = str(video(tmp_path / "a.mp4")), str(tmp_path / "manifest")
    ingest_videos(source).save(out)
    with pytest.raises(StaError, match="which is an input"):
        ingest_videos(source, narrations=f"{out}/narrations.parquet").save(out)


def test_a_manifest_of_the_first_release_opens_and_rescans_as_it_did(tmp_path):
    for name in "ab":
        video(tmp_path / f"videos/{name}.mp4")
    (labels := tmp_path / "labels.csv").write_text("video,frame\na,2\n")
    ingest_videos(str(tmp_path / "videos"), labels=str(labels)).save(str(out := tmp_path / "m"))
    origin = {"source": str(tmp_path / "videos"), "every": 1.0, "labels": str(labels)}
    index = {"version": 1, "classes": {"nouns": [], "verbs": []}, "counts": {}, "origin": origin}
    (out / "manifest.json").write_text(json.dumps(index))
    for name in ("original_labels", "absent_samples"):
        (out / f"{name}.parquet").unlink()
    manifest = Manifest.load(str(out))
    assert manifest.samples.rows() == [("a_0000002", "a", 2, "test")]
    assert rescanned(manifest, str(out), str(tmp_path / "store")).samples.equals(manifest.samples)
