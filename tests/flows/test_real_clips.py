"""Real footage and real pretrained weights, briefly. docs/results.md has the full run."""

import dataclasses

import cv2
import numpy as np
import polars as pl
import pytest
import torch
from transformers import AutoProcessor

from benchmarks.accuracy import hands
from benchmarks.speed import zones
from sta_core.datasets.ego4d import ingest_ego4d
from sta_core.encoders.dual import Siglip
from sta_core.errors import StaError
from sta_core.evaluation import check
from sta_core.fusion.boxes import overlap
from sta_core.settings.loading import load_settings
from sta_core.store.schemas import BOX
from sta_core.store.weights import pretrained
from sta_core.video import read_frames
from sta_flows import api
from tests.helpers import ROOT, SHARED, inline, needs_shared

pytestmark = needs_shared
LIGHT = load_settings("light")


@pytest.fixture(scope="module", autouse=True)
def _downloaded():
    names = LIGHT.staformer.image_encoder, LIGHT.siamese.trunk, LIGHT.encoder.model
    try:
        for name in (*names, LIGHT.detector.model):
            pretrained(name, None)
    except StaError as error:
        pytest.skip(str(error))


def test_siglip_agrees_with_its_own_processor():
    texts = ["C whisks the batter", "C chops a cucumber"]
    frames = read_frames(SHARED / "data/cooking/preparation_error_1.mp4", [0, 75])
    encoder, processor = (
        Siglip(LIGHT.encoder.model),
        AutoProcessor.from_pretrained(LIGHT.encoder.model),
    )
    inputs = processor(text=texts, images=list(frames), padding="max_length", return_tensors="pt")
    with torch.inference_mode():
        reference = encoder.model(**inputs)
        torch.testing.assert_close(encoder.embed_texts(texts), reference.text_embeds)
        clips = encoder.embed_clips(torch.from_numpy(frames)[:, None])
    # The two resize differently.
    assert (clips * reference.image_embeds).sum(1).min() > 0.98


def test_the_chain_runs_with_pretrained_models(tmp_path):
    full = ingest_ego4d(str(ROOT / "data_manifests/real-clips"), str(SHARED / "data/cooking"))
    assert full.splits()["train"] >= 40
    few = dataclasses.replace(full, samples=full.samples.unique("video", keep="last"))
    few.save(manifest := str(tmp_path / "manifest"))
    brief = ["siamese.pairs=40", "fusion.min_score=0", "forecaster.step_seconds=0.5"]
    brief += [f"train.{model}.epochs=1" for model in ("staformer", "zones", "hotspots")]
    options = {"manifest": manifest, "base": ["light", *brief]}

    inline("train", tmp_path, model="all", **options)
    assert inline("rebuild", tmp_path, **options)["zones"] >= 6
    outputs = inline("run", tmp_path, **options)["outputs"]

    assert check(outputs["zip"], outputs["annotations"]) == []
    assert pl.read_parquet(outputs["predictions"])["uid"].n_unique() == few.splits()["val"]
    seen = pl.read_parquet(tmp_path / "hands/*.parquet").filter(
        pl.col("kind") != "object", pl.col("score") > 0.5
    )
    assert len(seen) >= len(few.samples)


def test_zones_of_revisited_kitchens_need_no_training(tmp_path):
    video, truth = zones.revisits(tmp_path / "revisits.mp4")
    result = api.zones(video, out=tmp_path / "zones.png")
    assert zones.pairwise_f1(result["zones"], truth) >= 0.9
    assert cv2.imread(result["outputs"]["picture"]).shape[0] > 90 * len(result["zones"])


def test_the_default_detector_finds_both_hands_in_a_video_and_in_an_image(tmp_path):
    clip = "cooking/preparation_error_0.mp4"
    truth = pl.read_csv(hands.LABELS).filter(video=clip, frame=120)
    cv2.imwrite(
        str(image := tmp_path / "frame.JPG"),
        read_frames(SHARED / "data" / clip, [120])[0, ..., ::-1],
    )
    frames = api.hands(SHARED / "data" / clip, every=4, out=tmp_path / "hands.png")["frames"]
    assert [frame["frame"] for frame in frames] == [0, 120]
    for frame in (frames[1], *api.hands(image)["frames"]):
        found = sorted(frame["hands"], key=lambda hand: hand["side"])
        assert [hand["side"] for hand in found] == ["left", "right"]
        assert (
            overlap(np.array([hand["box"] for hand in found]), truth.select(BOX).to_numpy() * 1.0)
            > 0.5
        ).all()
        # The left hand steadies the bowl, whose middle is at 355, 115.
        x1, y1, x2, y2 = frame["objects"][found[0]["holds"]]["box"]
        assert (x1 < 355 < x2, y1 < 115 < y2) == (True, True)
