import shutil

import polars as pl
import pytest

from sta_core.errors import StaError
from sta_core.world.script import TURN_FRAMES, write_script
from tests.helpers import inline


def test_detections_made_elsewhere_take_the_detector_s_place(tiny_demo, store, tmp_path):
    shutil.rmtree(store / "weights/hands")
    rows = [
        (script.video, frame, "right", *script.hand_box(visit, frame))
        for script in (
            write_script(0, *video, 3) for video in (("train", 0), ("train", 1), ("val", 0))
        )
        for visit in script.visits
        for frame in range(visit.start + TURN_FRAMES, visit.end)
    ]
    table = pl.DataFrame(rows, ["video", "frame", "kind", "x1", "y1", "x2", "y2"], orient="row")
    table.write_csv(tmp_path / "hands.csv")
    settings = (f"hotspots.detections={tmp_path}/hands.csv", "train.hotspots.epochs=80")
    inline("train", store, *settings, manifest=tiny_demo.manifest, model="hotspots")
    scores = inline("hotspots", store, *settings, manifest=tiny_demo.manifest)["forecasts"]
    assert scores["contacts"] >= 30
    ours, *baselines = scores["methods"].values()
    assert all(ours["ade"] < other["ade"] for other in baselines)

    table.filter(pl.col("video").str.contains("train")).write_csv(tmp_path / "hands.csv")
    with pytest.raises(StaError, match=r"no row for 1 of the videos, such as .*val-000"):
        inline("run", store, *settings, manifest=tiny_demo.manifest)
