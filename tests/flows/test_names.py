"""Which weights a run gets: names, `released`, schedules, and what a run says of them."""

import csv
import shutil
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest

from sta_core.datasets.folder import ingest_videos
from sta_core.datasets.manifest import Manifest, Video
from sta_core.errors import StaError
from sta_core.provenance import Provenance
from sta_core.video.clock import Clock
from sta_flows import api, printing
from sta_flows.commands import plan
from tests import released
from tests.helpers import TINY, computed, inline, predictions_of
from tests.processes import sta
from tests.stored import unpack_first_release

ALONE = ("fusion.affordances=false", "fusion.hotspots=false")


def used(result, role="staformer"):
    return result["used"][role]["location"]


@pytest.fixture
def flow(tiny_demo, store):
    def run(command, *settings, manifest=tiny_demo.manifest, **named):
        return inline(command, store, *settings, manifest=manifest, **named)

    return run


def test_weights_and_runs_are_selected_by_name_and_listed_with_their_origin(
    flow, tiny_demo, store, tmp_path
):
    first = flow("run", name="baseline")
    trial = flow("train", "train.staformer.epochs=1", model="staformer", name="trial")
    trained = trial["outputs"]["staformer"]
    assert used(latest := flow("run")) == used(flow("run", "weights.staformer=trial")) == trained
    for choice in ("baseline", first["run"], Path(used(first)).stem):
        assert used(flow("run", f"weights.staformer={choice}")) == used(first) != trained
    assert computed(flow("run", "weights.name=baseline")) == set()
    with pytest.raises(StaError, match="no hotspots weights named nothing"):
        flow("run", "weights.name=nothing")

    listed = api.list_stored(store)
    (own,) = (each for each in listed["stored"] if each["url"] == trained)
    assert (own["names"], own["origin"]["id"]) == (["latest", "trial"], trial["run"])
    assert own["scored_by"]["metrics"]["fused"]["noun"] == latest["metrics"]["fused"]["noun"]
    assert [run["id"] for run in listed["runs"] if run["names"] == ["baseline"]] == [first["run"]]
    assert "train.staformer.epochs=1" in sta("list", "--store", store).stdout

    moved = store.rename(tmp_path / "moved")
    assert (
        sta("name", "latest", first["run"], "--only", "staformer", "--store", moved).returncode == 0
    )
    again = inline("run", moved, manifest=tiny_demo.manifest)
    assert Path(used(again)) == moved / Path(used(first)).relative_to(store)


def test_a_name_that_is_given_again_keeps_nothing_of_the_run_before(flow, store, tmp_path):
    outside = shutil.copy(used(flow("run", name="best")), tmp_path / "outside.safetensors")
    flow("run", *ALONE, f"weights.staformer={outside}", name="best")
    assert used(flow("run", *ALONE, "weights.name=best")) == str(outside)
    with pytest.raises(StaError, match="no affordance database named best"):
        flow("run", "weights.name=best")


def test_latest_in_a_schedule_s_settings_means_its_own(flow, tiny_demo, store):
    from sta_flows import deployments

    deployments._pin(str(store), "default")
    deployed = used(flow("run"))
    flow("train", "train.staformer.epochs=1", model="staformer")
    settings = [*TINY, "weights.staformer=latest"]
    assert (
        used(plan(deployments._request("run", store, settings, tiny_demo.manifest, "default")))
        == deployed
    )


@pytest.mark.parametrize("name", ["../up", "a b", "", "x.parquet", "released"])
def test_a_name_cannot_be_a_path_or_take_the_imported_weights_place(store, name):
    with pytest.raises(StaError, match="name"):
        api.name(name, "latest", store=store)


@pytest.mark.parametrize("was_named", [True, False], ids=["now", "by the first release"])
def test_released_selects_the_import_after_a_training(flow, tiny_demo, store, tmp_path, was_named):
    with pytest.raises(StaError, match=r"named released .* `sta import staformer FILE`"):
        flow("run", "released")
    nouns, verbs = (count + 1 for count in Manifest.load(tiny_demo.manifest).classes.counts)
    sizes = {"box_predictor.cls_score": nouns, "box_predictor.bbox_pred": 4 * nouns}
    tensors = released.tensors("staformer", verb_predictor=verbs, **sizes)
    file = released.save_checkpoint(tmp_path / "theirs.ckpt", tensors)
    imported = api.import_weights("staformer", file, "staformer.heads=4", store=store)
    if not was_named:
        (store / "weights/staformer/released.json").unlink()
    flow("train", model="staformer")
    planned = api.run("released", manifest=tiny_demo.manifest, store=store, plan=True)
    assert used(planned) == imported["outputs"]["staformer"]


def test_a_run_says_whether_the_labels_have_changed(flow, tiny_demo, tmp_path):
    def changes(result):
        return [result["used"][role]["labels_changed"] for role in ("staformer", "database")]

    full = Manifest.load(tiny_demo.manifest)
    assert changes(flow("run")) == [False, False]
    is_one = pl.col("uid") == full.labels_of("train")["uid"][0]
    labels = full.labels.with_columns(ttc=pl.when(is_one).then(1.9).otherwise("ttc"))
    replace(full, labels=labels).save(edited := str(tmp_path / "edited"))
    assert changes(result := flow("run", manifest=edited)) == [True, True]
    assert f"{used(result)} (the labels have changed since)" in printing.flow(result)
    flow("rebuild", manifest=edited)
    assert changes(flow("run", manifest=edited)) == [True, False]


def test_a_training_video_is_known_by_its_content_and_not_by_its_name(flow, tiny_demo, tmp_path):
    trained, _, unseen = sorted(Path(tiny_demo.world).glob("v2/full_scale/*.mp4"))

    def run(source, name):
        (folder := tmp_path / name).mkdir()
        shutil.copy(source, folder / f"{name}.mp4")
        ingest_videos(str(folder), 4).save(manifest := f"{folder}-manifest")
        result = flow("run", "affordances.neighbours=100", manifest=manifest)
        return result["trained_on"], set(pl.read_parquet(result["outputs"]["support"])["video"])

    seen, retrieved = run(trained, "GX010001")
    assert seen == dict.fromkeys(("staformer", "encoder", "database", "hands", "hotspots"), 1)
    assert retrieved == {"world1-0-train-001"}
    assert run(unseen, trained.stem) == ({}, {"world1-0-train-000", "world1-0-train-001"})


def test_a_dataset_s_id_counts_whichever_copy_of_the_recording_is_read():
    def video(name, content):
        return Video(name, "", 1, 1, 1, Clock(30), (1, 1), name, 0, content)

    names = ("P01_101", "26202090-684d-4be8-b3cc-de04da827e91", "GX010001")
    provenance = Provenance.of([video(name, f"full{place}") for place, name in enumerate(names)])
    assert list(provenance.training_names([video(name, "reduced") for name in names])) == [
        *names[:2]
    ]


def test_out_has_each_row_s_video_frame_time_and_names(library, tiny_demo, tmp_path):
    library.write("=cmd()", 5)
    library.ingest()
    own = {"manifest": library.manifest, "store": library.store}
    result = api.run(*TINY, out=tmp_path / "p.parquet", **own)
    table, classes = (
        pl.read_parquet(tmp_path / "p.parquet"),
        Manifest.load(tiny_demo.manifest).classes,
    )
    assert table.select(predictions_of(result).columns).equals(predictions_of(result))
    for row in table.to_dicts():
        assert row["uid"] == f"{row['video']}_{row['frame']:07d}"
        assert row["time"] == pytest.approx(row["frame"] / 30)
        assert (row["noun_name"], row["verb_name"]) == (
            classes.nouns[row["noun"]],
            classes.verbs[row["verb"]],
        )
    api.run(*TINY, out=tmp_path / "p.csv", **own)
    with (tmp_path / "p.csv").open() as file:
        assert {row["video"] for row in csv.DictReader(file)} == {"'=cmd()", "v0", "v1", "v2"}


def test_a_schedule_s_database_follows_only_rebuilds_with_its_own_settings(
    flow, tiny_demo, store, tmp_path
):
    def nightly():
        return used(flow("run", "weights.name=schedule-default"), "database")

    first = api.name("schedule-default", "latest", store=store)["outputs"]["database"]
    full = Manifest.load(tiny_demo.manifest)
    replace(full, labels=full.labels.with_columns(noun=0)).save(relabelled := str(tmp_path / "m"))
    for other in ("zones.join=0.9", "train.with_val=true"):
        flow("rebuild", other, manifest=relabelled)
    fewer = full.samples.filter(pl.col("video") != "world1-0-train-000")
    replace(full, samples=fewer).save(subset := str(tmp_path / "subset"))
    flow("rebuild", manifest=subset)
    assert nightly() == first
    rebuilt = flow("rebuild", manifest=relabelled)["outputs"]["database"]
    assert nightly() == rebuilt != first
    flow("train", "train.zones.epochs=1", model="zones")
    flow("rebuild")
    assert nightly() == rebuilt


def test_the_first_release_s_weights_are_not_taken_for_another_micro_batch_s(tmp_path):
    example = unpack_first_release(tmp_path)
    own = {"base": example.settings, "manifest": example.manifest, "model": "encoder"}
    assert computed(inline("train", example.store, **own)) == set()
    assert computed(inline("train", example.store, "train.encoder.micro_batch=4", **own)) == {
        "train_encoder"
    }
