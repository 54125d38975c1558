"""What runs again, and what does not."""

import shutil
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import fsspec
import polars as pl
import pyarrow.parquet as pq
import pytest

from sta_core.affordances.database import read_database
from sta_core.classes import Classes
from sta_core.datasets.manifest import Manifest
from sta_core.errors import StaError
from sta_core.evaluation import check, evaluate
from sta_core.fusion.external import read_external
from sta_flows.commands import perform, request_for
from sta_tasks.candidates import Candidates
from tests.helpers import TINY, computed, dump, inline, predictions_of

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


def test_a_rebuild_recomputes_only_the_changed_videos_and_equals_one_from_nothing(
    tiny_demo, store, tmp_path
):
    full = Manifest.load(tiny_demo.manifest)
    first, _, val = sorted(full.videos["video"])
    only_first = full.labels.with_columns(
        noun=pl.when(pl.col("uid").str.starts_with(first)).then(0).otherwise("noun")
    )
    changes = [
        (full.with_val_in_train(), {"zones": 1, "descriptors": 1}),
        (replace(full, labels=only_first), {"zones": 0, "descriptors": 1}),
        (
            replace(full, samples=full.samples.filter(pl.col("video") != first)),
            {"zones": 0, "descriptors": 0},
        ),
    ]
    original = {path: path.read_bytes() for path in store.glob("database/*.parquet")}
    for number, (manifest, expected) in enumerate(changes):
        manifest.save(url := str(tmp_path / f"manifest-{number}"))
        result = inline("rebuild", store, manifest=url)
        assert {stage: result["stages"][stage]["computed"] for stage in expected} == expected
        shutil.copytree(store / "weights", tmp_path / f"empty-{number}/weights")
        fresh = inline("rebuild", tmp_path / f"empty-{number}", manifest=url)
        tables = [pl.read_parquet(each["outputs"]["database"]) for each in (result, fresh)]
        assert tables[0].equals(tables[1])
        assert (val in tables[0]["video"]) == (number == 0)
        assert sum(map(len, tables[0]["frames"])) >= len(manifest.samples_of("train"))
    assert all(path.read_bytes() == content for path, content in original.items())


def test_latest_stays_on_the_old_database_when_a_rebuild_fails(store):
    before = (store / "database/latest.json").read_text()
    manifest = inline("demo", store)["outputs"]["manifest"]
    next(store.glob("world/*/v2/full_scale/*train-000.mp4")).write_bytes(b"half a download")
    with pytest.raises(StaError, match=r"no database without these(.|\n)*train-000"):
        inline("rebuild", store, "zones.join=0.8", manifest=manifest)
    assert (store / "database/latest.json").read_text() == before
    assert len(list(store.glob("database/*.parquet"))) == 1

    asked = inline("rebuild", store, "zones.join=0.8", "allow_incomplete=true", manifest=manifest)
    assert list(asked["missing"]) == ["world1-0-train-000"]
    assert set(pl.read_parquet(asked["outputs"]["database"])["video"]) == {"world1-0-train-001"}
    assert (store / "database/latest.json").read_text() != before


def test_an_ensemble_with_flips_reuses_its_members(tiny_demo, store):
    first = next(store.glob("weights/staformer/*.safetensors"))
    inline(
        "train",
        store,
        "seed=1",
        "staformer.heads=1",
        manifest=tiny_demo.manifest,
        model="staformer",
    )
    settings = ("staformer.heads=1", f"weights.ensemble=[{first}]", "candidates.flip=true")
    result = inline("run", store, *settings, manifest=tiny_demo.manifest)
    assert (
        result["stages"]["candidates"]["computed"],
        result["stages"]["candidates"]["reused"],
    ) == (3, 1)
    assert result["stages"]["ensemble"]["computed"] == 1
    assert check(result["outputs"]["zip"], tiny_demo.annotations) == []


def test_four_variants_read_the_candidates_once_and_answer_as_each_would_alone(
    tiny_demo, store, monkeypatch
):
    read, reads = Candidates.read, []
    monkeypatch.setattr(Candidates, "read", lambda own: reads.append(own.url) or read(own))

    def metrics(*settings):
        for folder in ("fusion", "predictions", "metrics"):
            shutil.rmtree(store / folder)
        return inline("run", store, *settings, manifest=tiny_demo.manifest)["metrics"]

    together = metrics()
    assert sorted(reads) == sorted(map(str, (store / "candidates").iterdir()))
    assert metrics("fusion.hotspots=false")["fused"] == together["affordances"]
    assert metrics("fusion.affordances=false")["fused"] == together["hotspots"]


@pytest.mark.parametrize(("settings", "is_worth_it"), [((), False), (("workers=1",), True)])
def test_a_small_job_starts_no_workers_unless_it_is_asked_to(library, settings, is_worth_it):
    def start(_):
        raise StaError("workers were started")

    request = request_for("run", library.store, [*TINY, *settings], library.manifest)
    with pytest.raises(StaError, match="were started") if is_worth_it else nullcontext():
        assert "fusion" in computed(perform(request, start))


def test_a_filtered_database_is_not_taken_for_its_original(library, tmp_path):
    whole = predictions_of(library.run())
    original = next(library.store.glob("database/*.parquet"))
    pq.write_table(pq.read_table(original).slice(0, 1), filtered := tmp_path / "filtered.parquet")
    assert read_database(str(filtered)).zones == 1
    assert not predictions_of(library.run(f"affordances.database={filtered}")).equals(whole)
    assert predictions_of(library.run()).equals(whole)


def test_another_method_s_scores_are_scaled_alike_whichever_samples_are_asked_for(tmp_path):
    guess = {"box": [1, 2, 3, 4], "noun_category_id": 0, "verb_category_id": 0}
    scores = {"a": -2.0, "b": 2.0, "c": 6.0}
    results = {uid: [guess | {"time_to_contact": 1.0, "score": s}] for uid, s in scores.items()}
    file = dump(tmp_path / "s.json", {"results": results})
    for uids, expected in ((["a", "b"], [0, 0.5]), (["c"], [1])):
        assert read_external(file, uids, Classes())["score"].to_list() == expected
