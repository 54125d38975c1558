"""What runs again, and what does not."""

import shutil
from pathlib import Path

import fsspec
import pytest

from sta_core.errors import StaError
from sta_core.evaluation import check, evaluate
from tests.helpers import computed, inline

AFTER_FUSION = {"fusion", "predictions", "metrics", "submission", "report"}


def test_the_outputs_agree_with_each_other(tiny_demo):
    metrics = tiny_demo.result["metrics"]
    assert list(metrics) == ["model", "affordances", "hotspots", "fused"]
    for file in (tiny_demo.predictions, tiny_demo.submission, tiny_demo.zip):
        assert evaluate(file, tiny_demo.annotations) == metrics["fused"]
    assert check(tiny_demo.zip, f"{tiny_demo.world}/v2/annotations/fho_sta_val.json") == []
    assert len(list((tiny_demo.store / "predictions").iterdir())) == 4


def test_a_second_run_computes_nothing(tiny_demo):
    again = inline("demo", tiny_demo.store)
    assert computed(again) == set()
    assert again["metrics"] == tiny_demo.result["metrics"]


@pytest.mark.parametrize(
    ("setting", "stages"),
    [
        ("fusion.nms_iou=0.3", AFTER_FUSION),
        ("fusion.hotspot_width=0.3", AFTER_FUSION),
        ("submission.version=2.0", {"submission"}),
        ("affordances.neighbours=1", {"priors", "support", *AFTER_FUSION}),
        (
            "zones.join=0.8",
            {"zones", "descriptors", "database", "priors", "support", *AFTER_FUSION},
        ),
        ("hotspots.points=5", {"hotspots", *AFTER_FUSION}),
        ("forecaster.depth=1", {"train_hotspots", "hotspots", *AFTER_FUSION}),
        ("candidates.batch_size=3", set()),
    ],
)
def test_a_setting_reruns_only_what_it_touches(store, setting, stages):
    # The copy is a store that has moved, so its manifest is made again.
    assert computed(inline("demo", store, setting)) == {"ingest", *stages}


def test_a_module_that_is_off_needs_no_weights_and_no_frames(tiny_demo, tmp_path):
    shutil.copytree(tiny_demo.store / "weights/staformer", tmp_path / "weights/staformer")
    off = ("fusion.affordances=false", "fusion.hotspots=false")
    result = inline("run", tmp_path, *off, manifest=tiny_demo.manifest)
    assert computed(result) == {"frames", "candidates", *AFTER_FUSION}
    assert result["stages"]["frames"]["computed"] == 2  # the still and the clip
    assert result["metrics"]["fused"] == tiny_demo.result["metrics"]["model"]


def test_the_store_can_be_any_fsspec_url(tiny_demo):
    memory = fsspec.filesystem("memory")
    for folder in ("weights", "database"):
        memory.put(str(tiny_demo.store / folder), f"/elsewhere/{folder}", recursive=True)
    result = inline("submit", "memory://elsewhere", "split=val", manifest=tiny_demo.manifest)
    assert memory.cat_file(result["outputs"]["zip"]) == Path(tiny_demo.zip).read_bytes()


def test_a_bad_video_spares_the_others_and_only_it_runs_again(store):
    manifest = inline("demo", store)["outputs"]["manifest"]
    video = next(store.glob("world/*/v2/full_scale/*train-000.mp4"))
    content = video.read_bytes()
    video.write_bytes(b"half a download")
    with pytest.raises(StaError, match=r"train-000.*not a readable video") as error:
        inline("train", store, "encoder.size=32", manifest=manifest, model="encoder")
    tally = error.value.details["stages"]["frames"]
    assert (tally["computed"], tally["failed"]) == (1, 1)
    video.write_bytes(content)
    again = inline("train", store, "encoder.size=32", manifest=manifest, model="encoder")
    assert (again["stages"]["frames"]["computed"], again["stages"]["frames"]["reused"]) == (1, 1)
