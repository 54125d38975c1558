"""The whole flow on the generated room, with stand-ins for the pretrained networks."""

import json
import shutil
import subprocess
import sys
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from typer.testing import CliRunner

from benchmarks.scene_files import epic_fields, stand_ins, write_film, write_room
from benchmarks.scene_room import ACTIONS, BALL, BOXES, KETTLE, RADIUS, ball_at, film
from benchmarks.speed.scene import FRAMES, HEIGHT, SEED, quality, room_settings
from sta_core import limits
from sta_core.datasets.folder import ingest_videos
from sta_core.errors import StaError
from sta_core.scenes import encoders
from sta_core.scenes.encoders import load_clap, load_dual_encoder
from sta_core.scenes.scene import Scene
from sta_core.scenes.tables import TRUTH
from sta_flows import api, scene
from sta_flows.cli import application
from sta_tasks import scene_field
from tests import released
from tests.helpers import computed, dump
from tests.scenes.tiny import save_clap

BRIEF = ("scene.field.steps=3", "scene.features.steps=3", "scene.fps=2")
UNTESTED = [f"scene.truth.{name}=" for name in ("actions", "masks", "mapping", "sounds")]


@pytest.fixture(scope="module")
def room(tmp_path_factory):
    folder, footage = tmp_path_factory.mktemp("room"), film(FRAMES, HEIGHT, SEED)
    video, settings = write_room(folder, "room", footage)
    settings = [*room_settings(), *settings]

    def build(out, *more, video=video):
        return scene.build(video, *settings, *more, out=out, store=folder / "store")

    with stand_ins(footage):
        result = build(out := folder / "scene")
        yield SimpleNamespace(
            footage=footage, build=build, settings=settings, out=out, result=result
        )


def held_out_of(url):
    built = Scene(str(url))
    return np.unique(TRUTH.read(built.file(built.contents["truth"]))["frame"])


def test_held_out_frames_are_rendered_well_and_the_streams_separate(room):
    (url,), held_out = map(str, room.out.glob("field/*")), held_out_of(room.out)
    field = scene_field.load_field(url)
    found = quality(room.footage, field.eval(), held_out)
    assert len(held_out) == room.result["test_frames"] == 12
    assert found["psnr"] > 25
    assert found["iou"]["background"] > 0.9
    assert min(found["iou"]["objects"], found["iou"]["actor"]) > 0.5


def test_the_field_never_sees_a_test_frame(room, tmp_path):
    frames = room.footage.frames.copy()
    frames[held_out_of(room.out)] //= 2
    write_film(altered := tmp_path / "room.mkv", frames, 10, None)
    room.build(tmp_path / "a", *BRIEF)
    room.build(tmp_path / "b", *BRIEF, video=altered)
    (plain,), (other,) = ((tmp_path / name).glob("field/*") for name in "ab")
    assert plain.name != other.name
    assert plain.read_bytes() == other.read_bytes()


def test_a_still_things_box_and_point_are_on_it(room):
    hit = scene.search(room.out, "kettle")["hits"][0]
    x, y, width, height = cv2.boundingRect(np.uint8(room.footage.things[hit["frame"]] == KETTLE))
    assert hit["box"] == pytest.approx([x, y, x + width, y + height], abs=3)
    assert np.linalg.norm(hit["point"] - np.clip(hit["point"], *BOXES[KETTLE])) < 0.1


@pytest.mark.parametrize("action", ACTIONS)
def test_sound_tells_two_like_actions_apart_and_the_point_is_on_the_ball(room, action):
    start, stop, narration, sound, _ = action
    result = scene.search(room.out, narration, sounds=[sound])
    hit, (x, y) = result["hits"][0], map(int, result["hits"][0]["pixel"])
    # Its window holds some of this sound, and none of the other.
    assert start - 1.25 < hit["time"] < stop + 1.25
    assert not any(a[0] - 1.25 < hit["time"] < a[1] + 1.25 for a in ACTIONS if a != action)
    assert room.footage.things[hit["frame"], y, x] == BALL
    assert np.linalg.norm(hit["point"] - ball_at(hit["time"])) < 2 * RADIUS
    assert hit["score"] == pytest.approx(0.9 * hit["visual"] + 0.1 * hit["audio"])
    assert not result["no_sound"]


def test_sight_alone_cannot_tell_them_apart(room):
    first, second = (scene.search(room.out, action[2]) for action in ACTIONS)
    assert first == second
    assert first["no_sound"] == "no sound was described"
    result = scene.evaluate([room.out], "scene.search.alpha=0.1")
    assert (result["actions"], result["with_sound"]) == (2, 2)
    for method in ("field", "masklets"):
        assert result["methods"][method]["sight"]["temporal"] <= 50
        assert result["methods"][method]["fused"]["spatiotemporal5"] == 100


def test_a_rebuild_does_only_what_changed_wherever_the_scene_lies(room, tmp_path):
    copy = shutil.copytree(room.out, tmp_path / "moved here")
    assert scene.search(copy, "ball") == scene.search(room.out, "ball")
    assert not computed(room.build(copy, "scene.search.alpha=0.5"))
    other_crops = room.build(copy, "encoder.size=16", "scene.features.steps=3")
    assert computed(other_crops) == {"embeddings", "features", "index"}


def test_frames_without_a_pose_are_counted_and_still_searched(room, tmp_path):
    poses = epic_fields(room.footage)
    poses["images"] = dict(list(poses["images"].items())[:38])
    source = f"scene.poses.source={dump(tmp_path / 'half.json', poses)}"
    result = room.build(out := "memory://scenes/half", *BRIEF, *UNTESTED, source)
    assert (result["frames"], result["without_pose"]) == (16, 8)
    hits = scene.search(out, "ball", "scene.search.hits=99", "scene.search.gap=0")["hits"]
    assert {hit["frame"]: hit["point"] is None for hit in hits} == {
        frame: frame >= 40 for frame in range(0, 80, 5)
    }


@pytest.mark.parametrize(("sound", "lack"), [(None, "no sound track"), (np.zeros(999), "silent")])
def test_without_poses_or_sound_the_command_says_so(room, tmp_path, sound, lack):
    write_film(video := tmp_path / "mute.mkv", room.footage.frames, 10, sound)
    room.build(out := tmp_path / "s", *BRIEF, *UNTESTED, "scene.poses.source=none", video=video)
    words = ["scene", "search", str(out), "ball", "--sound", "hum", "--out", f"{tmp_path}/a.png"]
    said = CliRunner().invoke(application(words), words).stdout
    assert "No 3D" in said
    assert lack in said
    hit = json.loads(CliRunner().invoke(application(words), [*words, "--json"]).stdout)["hits"][0]
    x, y, width, height = cv2.boundingRect(np.uint8(room.footage.things[hit["frame"]] == BALL))
    assert hit["box"] == pytest.approx([x, y, x + width, y + height], abs=1)
    assert (hit["point"], hit["audio"]) == (None, None)
    assert cv2.imread(f"{tmp_path}/a.png").shape == (540, 1440, 3)


def test_a_manifests_video_is_searched_with_egovlp_and_clap(room, tmp_path, monkeypatch):
    monkeypatch.setattr(encoders, "load_dual_encoder", load_dual_encoder)
    monkeypatch.setattr(encoders, "load_clap", load_clap)
    tensors = released.tensors("egovlp", word_embeddings=50265)
    api.import_weights(
        "egovlp", released.save_checkpoint(tmp_path / "e.pth", tensors), store=tmp_path
    )
    save_clap(tmp_path / "clap")
    ingest_videos(str(room.out.parent), every=2).save(manifest := str(tmp_path / "manifest"))
    models = ("encoder.model=egovlp", f"scene.audio.model={tmp_path / 'clap'}", "encoder.size=64")
    settings = (*room.settings, *BRIEF, *UNTESTED, *models, "scene.fps=0.5")
    scene.build("room", *settings, out=(out := tmp_path / "s"), store=tmp_path, manifest=manifest)

    def parts(text, *sounds):
        hits = scene.search(out, text, "scene.search.score=cosine", sounds=sounds)["hits"]
        return np.array(sorted((hit["frame"], hit["visual"], hit["audio"]) for hit in hits)).T

    frames, seen, hum = parts("wash ball", "a hum")
    _, other, whine = parts("open the kettle", "a high whine")
    assert frames.tolist() == [0, 20, 40, 60]
    assert not np.allclose(seen, other)
    # The cosine with the mean of two texts is the sum of theirs, rescaled.
    ratios = parts("wash ball", "a hum", "a high whine")[2] / (hum + whine)
    assert ratios == pytest.approx(ratios[0], rel=1e-3)
    assert ratios[0] >= 0.5


def test_a_video_with_nothing_to_segment_has_no_hits(room, tmp_path):
    nothing = ("scene.poses.source=none", "scene.masks.least_area=1")
    room.build(tmp_path, *BRIEF, *UNTESTED, *nothing)
    result = scene.search(tmp_path, "ball", sounds=["low hum"], out=tmp_path / "a.png")
    assert (result["hits"], result["outputs"]) == ([], {})


def test_bad_requests_name_their_cause(room, tmp_path, monkeypatch):
    contents = json.loads((room.out / "scene.json").read_text())
    dump(tmp_path / "later/scene.json", {**contents, "version": 99})
    dump(tmp_path / "astray/scene.json", {**contents, "pictures": "../../other.parquet"})
    retrained = shutil.copytree(room.out, tmp_path / "retrained")
    dump(retrained / "scene.json", {**contents, "encoder": {**contents["encoder"], "digest": "x"}})
    monkeypatch.setattr(limits, "SCENE_FRAMES", 50)
    for cause, request in {
        "not a finished scene": lambda: scene.search(tmp_path, "ball"),
        "format version 99": lambda: scene.search(tmp_path / "later", "ball"),
        "pictures": lambda: scene.search(tmp_path / "astray", "ball"),
        "has changed": lambda: scene.search(retrained, "ball"),
        "blank": lambda: scene.search(room.out, " "),
        "must end in .png": lambda: scene.search(room.out, "ball", out=tmp_path / "a.mkv"),
        "settled when": lambda: scene.search(room.out, "ball", "scene.fps=3"),
        "one scene of each": lambda: scene.evaluate([room.out, room.out]),
        "limit for a scene": lambda: room.build(tmp_path / "long"),
        "Cannot read": lambda: room.build(tmp_path / "astray"),
        "is a file": lambda: room.build(room.out / "scene.json"),
        "needed together": lambda: room.build(tmp_path / "s", "scene.truth.mapping="),
    }.items():
        with pytest.raises(StaError, match=cause):
            request()


def test_reading_a_scene_needs_neither_torch_nor_prefect():
    code = (
        "import sys, sta_flows.cli, sta_flows.scene; print({'torch', 'prefect'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
