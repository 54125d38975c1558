"""STAformer's training as a flow: kills, several processes, validation and a final entry."""

import dataclasses
import json
import math
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import polars as pl
import psutil
import pytest
import torch
from safetensors.torch import load_file

from sta_core.datasets.ego4d import ingest_ego4d
from sta_core.datasets.manifest import Manifest
from sta_core.errors import StaError
from sta_core.evaluation import check, evaluate
from sta_flows import printing
from tests.helpers import ROOT, computed, dump, inline

VALIDATED = ("train.staformer.validate=true", "frames.shard_seconds=10", "staformer.scales=[0.7,1]")
ALONE = ("fusion.affordances=false", "fusion.hotspots=false")
IN_HALVES = (*VALIDATED, "train.staformer.micro_batch=8")


def train(store, manifest, *settings):
    return inline("train", store, *settings, manifest=manifest, model="staformer")["outputs"]


def start_training(store, manifest, *settings):
    code = "import sys; from tests.flows.test_training import train; train(*sys.argv[1:])"
    command = [sys.executable, "-c", code, store, manifest, *settings]
    return subprocess.Popen(command, cwd=ROOT, stderr=subprocess.PIPE, text=True)


@pytest.fixture(scope="module")
def unbroken(tiny_demo, tmp_path_factory):
    store = tmp_path_factory.mktemp("unbroken")
    outputs = train(store, tiny_demo.manifest, *IN_HALVES)
    return store, Path(outputs["staformer"]), Path(outputs["staformer_training"])


@pytest.fixture
def with_frames(unbroken, tmp_path):
    shutil.copytree(unbroken[0] / "frames", tmp_path / "frames")
    return tmp_path


def assert_learned_the_same(store, checkpoints):
    """Sums over other threads differ in their last bits. Each process has its own statistics."""
    (last,) = store.glob("training/staformer/*/last.safetensors")
    ours, expected = load_file(last), load_file(checkpoints / "last.safetensors")
    names = [name for name in expected if name.endswith("weight")]
    errors = torch.cat([(ours[name] - expected[name]).flatten() for name in names])
    # Ten steps move a weight by up to 1e-2.
    assert errors.abs().mean() < 1e-4
    assert len(json.loads(last.with_name("scores.json").read_text())["epochs"]) == 2


def test_a_killed_run_resumes_and_ends_where_an_unbroken_one_does(
    tiny_demo, unbroken, with_frames, caplog
):
    process = start_training(
        with_frames, tiny_demo.manifest, *IN_HALVES, "train.checkpoint_minutes=0"
    )
    while len(list(with_frames.glob("training/*/*/events*"))) < 3:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)
    process.kill()
    process.communicate()
    assert not (with_frames / "weights").exists()
    with caplog.at_level("INFO", "sta_core"):
        resumed = train(with_frames, tiny_demo.manifest, *IN_HALVES)["staformer"]
    assert "Resuming staformer after step" in caplog.text
    assert Path(resumed).read_bytes() == unbroken[1].read_bytes()


def test_two_processes_learn_what_one_that_accumulates_does(tiny_demo, unbroken, with_frames):
    train(with_frames, tiny_demo.manifest, *VALIDATED, "train.staformer.processes=2")
    assert_learned_the_same(with_frames, unbroken[2])


def test_two_machines_do_too(tiny_demo, unbroken, with_frames, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    with socket.create_server(("127.0.0.1", 0)) as free:
        both = (*VALIDATED, "train.machines=2", f"train.address=127.0.0.1:{free.getsockname()[1]}")
    second = start_training(with_frames, tiny_demo.manifest, *both, "train.machine=1")
    train(with_frames, tiny_demo.manifest, *both)
    errors = second.communicate(timeout=120)[1]
    assert second.returncode == 0, errors
    assert_learned_the_same(with_frames, unbroken[2])


def test_a_bad_label_stops_both_processes_and_is_named(tiny_demo, with_frames):
    manifest = Manifest.load(tiny_demo.manifest)
    uid = manifest.labels_of("train")["uid"][5]
    ttc = pl.when(pl.col("uid") == uid).then(math.inf).otherwise("ttc")
    bad = dataclasses.replace(manifest, labels=manifest.labels.with_columns(ttc=ttc))
    bad.save(url := str(with_frames / "manifest"))
    with pytest.raises(StaError, match=f"ttc loss is not finite on .*{uid}"):
        train(with_frames, url, *VALIDATED, "train.staformer.processes=2")
    assert not (with_frames / "weights").exists()


def test_validation_scores_what_a_run_would(tiny_demo, store):
    """Over both resolutions of a mixed set."""
    manifest = Manifest.load(tiny_demo.manifest)
    one = pl.col("video") == manifest.samples_of("train")["video"][0]
    wider = manifest.videos.with_columns(width=pl.when(one).then(480).otherwise("width"))
    again = manifest.samples_of("train").with_columns(pl.col("uid") + "b", split=pl.lit("val"))
    labels = manifest.labels_of("train").with_columns(pl.col("uid") + "b")
    dataclasses.replace(
        manifest,
        videos=wider,
        samples=pl.concat([manifest.samples_of("train"), again]),
        labels=pl.concat([manifest.labels_of("train"), labels]),
    ).save(url := str(store / "mixed"))
    longer = (
        "train.staformer.validate=true",
        "train.staformer.epochs=10",
        "train.staformer.batch_size=4",
    )
    checkpoints = Path(train(store, url, *longer)["staformer_training"])
    scores = json.loads((checkpoints / "scores.json").read_text())
    usual = (
        "paper",
        "fusion.min_score=0.002",
        "fusion.max_predictions=100",
        "candidates.batch_size=1",
    )
    run = inline("run", store, *ALONE, *usual, manifest=url)["metrics"]["model"]
    best = scores["epochs"][scores["best_epoch"] - 1]
    assert best["noun"] > 0
    assert best == pytest.approx({name: run[name] for name in best}, abs=0.01)


def test_a_final_entry_learns_from_val_too_and_says_so(tiny_demo, store, tmp_path, caplog):
    world = Path(shutil.copytree(Path(tiny_demo.world) / "v2", tmp_path / "world"))
    val = next(world.glob("full_scale/*val*"))
    shutil.copy(val, val.with_name(val.name.replace("val", "test")))
    test = json.loads(
        (world / "annotations/fho_sta_val.json").read_text().replace("-val-", "-test-")
    )
    for sample in test["annotations"]:
        del sample["objects"]
    annotations = dump(world / "annotations/fho_sta_test_unannotated.json", test)
    ingest_ego4d(str(world)).save(manifest := str(tmp_path / "manifest"))
    options = ("final", "fusion.hotspots=false", "train.staformer.validate=true")

    checkpoints = Path(train(store, manifest, *options)["staformer_training"])
    database = inline("rebuild", store, *options, manifest=manifest)["outputs"]["database"]
    entry = inline("submit", store, *options, manifest=manifest)
    scored = inline("run", store, *options, manifest=manifest)

    assert not (checkpoints / "best.safetensors").exists()
    assert {name.split("-")[2] for name in pl.read_parquet(database)["video"]} == {"train", "val"}
    # The test video is the val video under another name.
    assert (entry["split"], entry["trained_on"]) == ("test", scored["trained_on"])
    assert check(entry["outputs"]["zip"], annotations) == []
    assert scored["trained_on"] == {"staformer": 1, "database": 1}
    assert "not held out" in printing.flow(scored)
    evaluate(scored["outputs"]["predictions"], scored["outputs"]["annotations"])
    assert "not held out" in caplog.text
    assert tiny_demo.result["trained_on"] == {}


def test_another_method_s_submission_is_fused_and_scored(tiny_demo, store, tmp_path):
    shutil.rmtree(store / "weights/staformer")
    labels = Manifest.load(tiny_demo.manifest).labels_of("val")
    results = {
        uid: [
            {"box": box, "noun_category_id": (noun + wrong) % 18, "verb_category_id": verb}
            | {"time_to_contact": ttc, "score": 3.0 * wrong - place / 100}
            for wrong in (0, *[1] * 6)
        ]
        for place, (uid, *box, noun, verb, ttc) in enumerate(labels.rows())
    }
    theirs = dump(tmp_path / "stillfast.json", {"results": results})
    result = inline("run", store, f"candidates.submission={theirs}", manifest=tiny_demo.manifest)

    expected = evaluate(theirs, tiny_demo.annotations)["overall"]
    assert 0 < result["metrics"]["model"]["overall"] == expected < 100
    assert result["metrics"]["fused"]["overall"] != expected
    assert "frames" not in computed(result)
    assert check(result["outputs"]["zip"], tiny_demo.annotations) == []

    del results[labels["uid"][0]]
    dump(theirs, {"results": results})
    with pytest.raises(StaError, match=f"{labels['uid'][0]}: missing uid"):
        inline("run", store, f"candidates.submission={theirs}", manifest=tiny_demo.manifest)


def test_loader_processes_change_nothing(tiny_demo, unbroken, with_frames):
    url = train(with_frames, tiny_demo.manifest, *IN_HALVES, "train.loaders=1")["staformer"]
    assert Path(url).read_bytes() == unbroken[1].read_bytes()


def test_an_interrupted_command_takes_its_training_processes_along(tiny_demo, with_frames):
    endless = (
        "train.staformer.processes=2",
        "train.staformer.epochs=999",
        "train.checkpoint_minutes=0",
    )
    process = start_training(with_frames, tiny_demo.manifest, *VALIDATED, *endless)
    while not list(with_frames.glob("training/*/*/state.pt")):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.05)
    children = psutil.Process(process.pid).children()
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=60)
    assert [p for p in psutil.wait_procs(children, 10)[1] if p.status() != "zombie"] == []


def test_a_manifest_without_training_labels_predicts_the_same(tiny_demo, store):
    full = Manifest.load(tiny_demo.manifest)
    dataclasses.replace(full, samples=full.samples_of("val"), labels=full.labels_of("val")).save(
        url := str(store / "m")
    )
    assert computed(inline("run", store, manifest=url)) <= {"submission"}
