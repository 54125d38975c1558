"""A flow that cannot end right stops before any work, and names the hint."""

import dataclasses
import os
import shutil

import polars as pl
import pytest

from sta_core.classes import Classes
from sta_core.datasets.folder import ingest_videos
from sta_core.datasets.manifest import Manifest
from sta_core.errors import StaError
from sta_flows import api
from tests.helpers import TINY, computed, inline, numbered_frames, write_video


def refusal(*args, **kwargs):
    with pytest.raises(StaError) as error:
        inline(*args, **kwargs)
    assert error.value.details["stages"] == {}
    return str(error.value)


def test_an_empty_store_names_everything_that_it_lacks(tiny_demo, tmp_path):
    message = refusal("run", tmp_path, manifest=tiny_demo.manifest)
    for hint in ("`sta train staformer demo", "`sta rebuild demo", "`sta train hotspots demo"):
        assert hint in message
    assert f"--manifest {tiny_demo.manifest} --store {tmp_path}`" in message
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("command", "model"),
    [("run", "staformer"), ("run", "encoder"), ("run", "hands"), ("rebuild", "zones")],
)
def test_missing_weights_are_named(tiny_demo, store, command, model):
    shutil.rmtree(store / "weights" / model)
    assert f"`sta train {model} " in refusal(command, store, manifest=tiny_demo.manifest)


@pytest.fixture
def reordered(tiny_demo, tmp_path):
    manifest = Manifest.load(tiny_demo.manifest)
    classes = Classes(manifest.classes.nouns[::-1], manifest.classes.verbs)
    dataclasses.replace(manifest, classes=classes).save(str(tmp_path / "reordered"))
    return tmp_path / "reordered"


def test_other_classes_in_the_manifest(store, reordered):
    message = refusal("run", store, manifest=reordered)
    assert message.count("noun 0 is 'salt' against 'box'") == 2
    assert "`sta train staformer " in message
    assert "`sta rebuild " in message


def test_other_classes_in_the_database(tiny_demo, store, reordered, tmp_path):
    ingest_videos(f"{tiny_demo.world}/v2/full_scale", 5).save(unlabelled := str(tmp_path / "m"))
    inline("rebuild", store, manifest=reordered)
    assert "database's and STAformer's classes differ" in refusal("run", store, manifest=unlabelled)


@pytest.mark.parametrize(("model", "hint"), [("encoder", "rebuild"), ("hands", "train hotspots")])
def test_what_was_built_on_other_weights_is_refused(tiny_demo, store, model, hint):
    inline("train", store, f"train.{model}.epochs=2", manifest=tiny_demo.manifest, model=model)
    assert f"`sta {hint} " in refusal("run", store, manifest=tiny_demo.manifest)


def test_a_setting_that_the_weights_contradict_is_not_ignored(tiny_demo, store):
    message = refusal("run", store, "staformer.clip_frames=5", manifest=tiny_demo.manifest)
    assert "staformer.clip_frames is 5" in message
    for setting in ("staformer.still_size=800", "zones.join=0.9"):
        assert setting.replace("=", " is ") in refusal(
            "run", store, setting, manifest=tiny_demo.manifest
        )


def test_the_paper_s_presets_ask_for_egovlp(tiny_demo, store):
    settings = ("staformer.video_encoder=egovlp",)
    message = refusal("train", store, *settings, manifest=tiny_demo.manifest, model="staformer")
    assert f"`sta import egovlp EgoVLPv2.pth --store {store}`" in message


def test_submit_never_takes_val_for_test(tiny_demo, store):
    assert "no test samples" in refusal("submit", store, manifest=tiny_demo.manifest)


def test_doctor_leaves_the_latest_weights_alone(tiny_demo, store):
    inline("train", store, "train.encoder.epochs=2", manifest=tiny_demo.manifest, model="encoder")
    before = (store / "weights/encoder/latest.json").read_text()
    api.doctor(*TINY, manifest=tiny_demo.manifest, store=store, command="train")
    assert (store / "weights/encoder/latest.json").read_text() == before


def test_only_a_reduced_copy_can_be_too_small(store, tmp_path):
    write_video(tmp_path / "videos/small.mp4", numbered_frames(40, 48, 80))
    original = ingest_videos(str(tmp_path / "videos"))
    videos = original.videos.with_columns(width=pl.lit(800), height=pl.lit(480))
    dataclasses.replace(original, videos=videos).save(manifest := str(tmp_path / "manifest"))
    assert "small.mp4 is 80x48" in refusal("run", store, manifest=manifest)
    assert "candidates" in computed(inline("run", store, "frames.upscale=true", manifest=manifest))
    original.save(manifest)
    assert "candidates" in computed(inline("run", store, manifest=manifest))


def test_doctor_says_what_is_lacking_and_computes_nothing(tiny_demo, store, tmp_path):
    def diagnosis(*settings, manifest=tiny_demo.manifest, **options):
        result = api.doctor(*TINY, *settings, manifest=manifest, store=store, **options)
        return {key: result[key] for key in ("lacks", "next_stage")}

    assert diagnosis() == diagnosis(command="train") == {"lacks": [], "next_stage": None}
    assert diagnosis("fusion.nms_iou=0.1") == {"lacks": [], "next_stage": "fusion"}
    video = write_video(tmp_path / "videos/gone.mp4", numbered_frames(40))
    ingest_videos(str(tmp_path / "videos")).save(manifest := str(tmp_path / "manifest"))
    os.remove(video)
    shutil.rmtree(store / "database")
    videos, database = diagnosis(manifest=manifest)["lacks"]
    assert video in videos
    assert "`sta rebuild " in database
