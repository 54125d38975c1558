"""The README's Ego4D commands, on real footage in the shape of the real download.

With STA_CHECKPOINT naming a full-size checkpoint, the videos have Ego4D's own sizes too.
"""

import json
import os
import zipfile
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest

from sta_core.datasets.manifest import Manifest
from sta_core.evaluation import evaluate
from sta_core.store.schemas import PREDICTIONS
from tests import rehearsal, released
from tests.helpers import dump, needs_shared
from tests.processes import sta

pytestmark = needs_shared
FULL_SIZE = os.environ.get("STA_CHECKPOINT")
SHRINK = 1 if FULL_SIZE else 10
SMALL = ("staformer.still_size=96", "staformer.heads=4", "staformer.test_proposals=50")
OPTIONS = ("ego4d-v2", "released", "--manifest", "manifest")


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rehearsal")
    root = rehearsal.build(folder / "ego4d_data", SHRINK)

    def run(*arguments, status=0):
        done = sta(*arguments, "--json", cwd=folder)
        assert (done.returncode, "Traceback" in done.stderr) == (status, False), done.stderr
        return json.loads(done.stdout)

    for kind, count in zip(("nouns", "verbs"), rehearsal.V2, strict=True):
        names = [{"id": n, "name": f"public {kind} {n}"} for n in range(count)]
        dump(folder / f"clone/code_extract_affordances/STA_v2_{kind}_list.json", names)
    sizes = {"box_predictor.cls_score": 129, "box_predictor.bbox_pred": 516, "verb_predictor": 82}
    checkpoint = FULL_SIZE or released.save_checkpoint(
        folder / "epoch=11.ckpt", released.tensors("staformer", **sizes)
    )
    refusal = run("ingest", "ego4d", root, "--out", "manifest", status=1)
    ingested = run("ingest", "ego4d", root, "--out", "manifest", "--skip-missing")
    run("import", "staformer", checkpoint, *(() if FULL_SIZE else SMALL), "--classes", "clone")
    return SimpleNamespace(folder=folder, root=root, run=run, refusal=refusal, ingested=ingested)


def test_ingest_takes_every_odd_row_and_names_the_missing_video(job):
    assert f"--video_uids {rehearsal.MISSING}`" in job.refusal["error"]
    assert job.ingested["missing_videos"] == [rehearsal.MISSING]
    assert job.ingested["samples"] == {"test": 7, "train": rehearsal.TRAIN_ROWS - 2, "val": 4}
    assert job.ingested["counts"] == {
        "clip frames ignored": 3,
        "malformed objects dropped": 1,
        "repeated rows dropped": 1,
        "videos skipped as missing": 1,
        "narrations dropped": 2,
        "training samples dropped": 1,
        "samples moved to the nearest frame": 1,
        "boxes left out of training": 4,
        "boxes that STAformer will not train on": 1,
        "boxes clipped to the frame": 1,
    }
    wide = Manifest.load(str(job.folder / "manifest")).videos.filter(video=rehearsal.WIDE)
    assert wide.select("file_width", "width").row(0) == (2560 // SHRINK,) * 2


def test_the_submission_answers_every_test_uid(job):
    refusal = job.run("submit", *OPTIONS, "--out", "entry.zip", status=1)
    assert "allow_incomplete=true" in refusal["error"]
    result = job.run("submit", *OPTIONS, "allow_incomplete=true", "--out", "entry.zip")
    assert result["coverage"] == {"samples": 7, "of_samples": 9, "videos": 3, "skipped_videos": 1}
    assert result["device"].startswith(("cpu", "cuda"))
    test_file = job.root / "annotations/fho_sta_test_unannotated.json"
    assert job.run("check", "entry.zip", test_file) == {"faults": []}

    with zipfile.ZipFile(job.folder / "entry.zip") as archive:
        answers = json.loads(archive.read("submission.json"))["results"]
    rows = json.loads(test_file.read_text())["annotations"]
    assert set(answers) == {row["uid"] for row in rows}
    for row in rows:
        found, (_, width, height) = answers[row["uid"]], rehearsal.VIDEOS[row["video_id"]]
        assert bool(found) == (row["video_id"] != rehearsal.MISSING)
        assert all(p["box"][2] <= width / SHRINK + 0.01 for p in found)
        assert all(p["box"][3] <= height / SHRINK + 0.01 for p in found)


def test_a_run_scores_against_the_dataset_s_own_boxes_and_says_what_it_covers(job):
    """The best guess becomes a label, beside one far outside the frame, which counts as missed."""
    best = pl.read_parquet(job.run("run", *OPTIONS)["outputs"]["predictions"]).row(0, named=True)
    content = json.loads((val := job.root / "annotations/fho_sta_val.json").read_text())
    hit = {"box": [best[c] for c in ("x1", "y1", "x2", "y2")], "time_to_contact": best["ttc"]}
    hit |= {"noun_category_id": best["noun"], "verb_category_id": best["verb"]}
    content["annotations"][0]["objects"] = [hit, hit | {"box": [9000, 1, 9100, 90]}]
    content["annotations"].append(
        {"uid": "gone_1", "video_uid": "gone", "frame": 1, "objects": [hit]}
    )
    dump(val, content)
    job.run("ingest", "ego4d", job.root, "--out", "partial", "--skip-missing")

    result = job.run("run", *OPTIONS[:-1], "partial")
    assert "submission" not in result["outputs"]
    assert "cover 4 of the split&#39;s 5 samples" in Path(result["outputs"]["report"]).read_text()
    scores = result["metrics"]["fused"]
    assert next(c for c in scores["classes"] if c["id"] == best["noun"])["labels"] >= 2
    assert scores["overall"] > 0
    # The official script leaves out the sample that has no prediction.
    official = evaluate(result["outputs"]["predictions"], val)["leaderboard"]
    assert official == {metric: scores[metric] for metric in official}


def test_the_checkpoint_names_its_classes_without_the_annotations(job):
    video = job.root / "full_scale/a2000000-1920x1080.mp4"
    job.run("ingest", "videos", video, "--every", "1.5", "--out", "own")
    outputs = job.run("run", "released", "--manifest", "own")["outputs"]
    assert PREDICTIONS.header(outputs["predictions"])["classes"]["verbs"][80] == "public verbs 80"
