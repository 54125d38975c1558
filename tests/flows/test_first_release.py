"""What the first release stored still opens, predicts the same, and is not computed again."""

import shutil
import zipfile

import polars as pl
import pytest
import torch
from safetensors.torch import load_file

from benchmarks.scene_files import stand_ins
from benchmarks.scene_room import film
from sta_core.datasets.manifest import Manifest
from sta_flows import api, scene
from tests.helpers import computed, inline
from tests.stored import ARCHIVE, unpack_first_release

BOX = ("x1", "y1", "x2", "y2")
MODEL_OUTPUTS = ("candidates", "embeddings", "priors", "hands", "hotspots", "fusion", "predictions")


@pytest.fixture
def example(tmp_path):
    return unpack_first_release(tmp_path)


def run(example, command, *settings, **named):
    return inline(command, example.store, *settings, base=example.settings, **named)


def trainings(result):
    return {stage for stage in computed(result) if stage.startswith("train_")}


def stored_predictions(example):
    return pl.read_parquet(example.results["run"]["outputs"]["predictions"])


def assert_same_predictions(result, expected):
    """Another CPU rounds differently, and so may swap near-ties at the end of a sample's list."""
    found = pl.read_parquet(result["outputs"]["predictions"])
    ours, theirs = (table.sort("uid", "score") for table in (found, expected))
    assert ours["uid"].to_list() == theirs["uid"].to_list()
    assert ours["score"].to_list() == pytest.approx(theirs["score"].to_list(), rel=0.02)
    pairs = expected.with_row_index().join(found, on=("uid", "noun", "verb"), suffix="_now")
    matched = pairs.filter(
        *((pl.col(name) - pl.col(f"{name}_now")).abs() < 0.05 for name in (*BOX, "ttc")),
        (pl.col("score_now") / pl.col("score") - 1).abs() < 0.02,
    )
    assert matched["index"].n_unique() >= 0.97 * len(expected) > 0


def test_the_manifest_opens_whole(tmp_path):
    with zipfile.ZipFile(ARCHIVE) as archive:
        archive.extractall(tmp_path)  # As it was written, with no path relocated.
    (folder,) = tmp_path.glob("store/manifests/*")
    manifest = Manifest.load(str(folder))
    for name in ("videos", "samples", "labels", "narrations", "hand_labels"):
        plain = pl.read_parquet(folder / f"{name}.parquet")
        assert len(plain)
        assert getattr(manifest, name).select(plain.columns).equals(plain)
    assert (len(manifest.classes.nouns), len(manifest.classes.verbs)) == (18, 7)


def test_the_run_records_open_whole(example):
    killed, ran, demo = api.status(example.store)["runs"]
    assert [record["command"] for record in (killed, ran, demo)] == ["train", "run", "demo"]
    # A silent run counts as lost after ten minutes by this machine's clock.
    assert killed["state"] in ("lost", "running")
    for record in (ran, demo):
        returned = example.results[record["command"]]
        assert (record["id"], record["state"]) == (returned["run"], "done")
        assert record["outputs"] == returned["outputs"]
        assert record["metrics"].keys() == returned["metrics"].keys()
        assert record["settings"]["frames"]["jpeg_quality"] == 20
    assert set(ran["weights"]) == {"staformer", "encoder", "hands", "hotspots"}


@pytest.mark.parametrize("method", ["field", "masklets"])
def test_the_scene_gives_the_stored_hits(example, method):
    use_field = f"scene.search.field={method == 'field'}"
    with stand_ins(film(16, 18, 7)):
        hits = scene.search(example.scene, "wash ball", use_field, sounds=["low hum"])["hits"]
        scores = scene.evaluate([example.scene])
    assert hits
    for hit, stored in zip(hits, example.results["hits"][method], strict=True):
        for name, value in stored.items():
            assert hit[name] == pytest.approx(value, abs=1e-3), name
    assert (scores["actions"], scores["with_sound"]) == (2, 2)
    assert method in scores["methods"]


@pytest.mark.parametrize("removed", [(), MODEL_OUTPUTS], ids=["as stored", "inferred again"])
def test_a_run_gives_the_stored_predictions_without_training_or_decoding(example, removed):
    expected = stored_predictions(example)
    for folder in removed:
        shutil.rmtree(example.store / folder)
    result = run(example, "run", manifest=example.manifest)
    assert not trainings(result)
    assert "frames" not in computed(result)
    assert_same_predictions(result, expected)


def test_the_demo_trains_nothing(example):
    expected = stored_predictions(example)
    result = run(example, "demo")
    assert not trainings(result)
    assert_same_predictions(result, expected)


def test_the_interrupted_training_resumes_and_ends_where_an_unbroken_one_did(example, caplog):
    settings, step = (example.results["interrupted"][name] for name in ("settings", "step"))
    with caplog.at_level("INFO", "sta_core"):
        result = run(example, "train", *settings, manifest=example.manifest, model="staformer")
    assert f"Resuming staformer after step {step} of 60" in caplog.text
    ours, expected = load_file(result["outputs"]["staformer"]), load_file(example.unbroken)
    names = [name for name in expected if name.endswith("weight")]
    errors = torch.cat([(ours[name] - expected[name]).flatten() for name in names])
    # The remaining steps move a weight by 0.03 on average.
    assert errors.abs().mean() < 2e-3
