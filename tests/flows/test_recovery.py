"""Bad videos, damaged shards, and videos that change or move."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest

from sta_core.affordances.database import read_database
from sta_core.datasets.folder import ingest_videos
from sta_core.datasets.manifest import Manifest
from sta_core.errors import DiskFull, SharedFault, StaError
from sta_core.evaluation import check
from sta_core.staformer import writing
from sta_core.store.schemas import PREDICTIONS
from sta_flows import printing
from sta_tasks import frames
from tests.helpers import computed, inline, predictions_of

PER_VIDEO = ("candidates", "embeddings", "priors", "hands", "hotspots", "fusion")


def counts(stages, kind):
    return {stage: stages[stage][kind] for stage in PER_VIDEO}


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 3] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("harm", ["junk", "gone"])
def test_a_bad_video_lets_the_others_finish_and_nothing_is_published(library, harm):
    video = library.videos / "v1.mp4"
    video.write_bytes(b"half a download") if harm == "junk" else video.unlink()
    with pytest.raises(StaError, match="allow_incomplete=true") as error:
        library.run(command="submit")
    (fault,) = error.value.details["faults"]
    assert fault.startswith("v1: ")
    assert ("not a readable video" if harm == "junk" else "is gone") in fault
    assert counts(error.value.details["stages"], "computed") == dict.fromkeys(PER_VIDEO, 2)
    assert not {"predictions", "submissions"} & set(os.listdir(library.store))

    library.write("v1", 1)
    again = library.run(command="submit")
    assert counts(again["stages"], "computed") == dict.fromkeys(PER_VIDEO, 1)
    assert again["missing"] == {}


def test_an_incomplete_submission_is_valid_and_says_what_it_lacks(library):
    (library.videos / "v1.mp4").write_bytes(b"half a download")
    result = library.run("allow_incomplete=true", command="submit")
    outputs = result["outputs"]
    assert (
        list(result["missing"]) == PREDICTIONS.header(outputs["predictions"])["missing"] == ["v1"]
    )
    for told in (printing.flow(result), Path(outputs["report"]).read_text()):
        assert "It lacks these videos: v1." in told
    assert check(outputs["zip"], outputs["annotations"]) == []
    answers = json.loads(Path(outputs["submission"]).read_text())["results"]
    assert [uid for uid in answers if not answers[uid]] == ["v1_0000018", "v1_0000036"]

    library.write("v1", 1)
    assert library.run(command="submit")["outputs"]["zip"] != outputs["zip"]


@pytest.mark.parametrize(
    "error", [NameError("a bug"), MemoryError(), StaError("the store is odd"), DiskFull("no space")]
)
@pytest.mark.parametrize(("module", "work"), [(frames, "extract"), (writing, "write_candidates")])
def test_only_a_video_s_own_fault_skips_it(library, monkeypatch, module, work, error):
    original, calls = getattr(module, work), []

    def failing_once(*arguments):
        calls.append(arguments)
        if len(calls) == 2:
            raise error
        original(*arguments)

    monkeypatch.setattr(module, work, failing_once)
    with pytest.raises(type(error), match=str(error) or None):
        library.run("allow_incomplete=true", command="submit")
    assert not (library.store / "submissions").exists()


@pytest.mark.parametrize("pattern", ["weights/hands/*.safetensors", "database/*.parquet"])
def test_damaged_models_are_not_blamed_on_a_new_video(library, pattern):
    library.run()
    library.write("v3", 3)
    library.ingest()
    # Under a new name, this process does not have the database in memory.
    library.store = library.store.rename(library.store.with_name("renamed"))
    flip(damaged := next(library.store.glob(pattern)))
    with pytest.raises(SharedFault, match=damaged.name):
        library.run("allow_incomplete=true")


def test_only_training_videos_count_as_lacking_from_a_database(library, tmp_path):
    splits = ("train", "train", "val")
    rows = (f"v{n},30,{split},8,8,40,40,cup,take,1\n" for n, split in enumerate(splits))
    (labels := tmp_path / "labels.csv").write_text(
        "video,frame,split,x1,y1,x2,y2,noun,verb,ttc\n" + "".join(rows)
    )
    ingest_videos(str(library.videos), labels=str(labels)).save(str(library.manifest))
    for name in ("v1", "v2"):
        (library.videos / f"{name}.mp4").write_bytes(b"half an upload")
    for with_val, expected in (("false", ("v1",)), ("true", ("v1", "v2"))):
        settings = ("rescan=true", "allow_incomplete=true", f"train.with_val={with_val}")
        url = library.run(*settings, command="rebuild")["outputs"]["database"]
        assert read_database(url).missing == expected


def test_runs_say_that_their_database_lacks_a_video(tiny_demo, store, tmp_path, caplog):
    manifest = Manifest.load(tiny_demo.manifest)
    lost = manifest.samples_of("train")["video"][0]
    gone = pl.when(video=lost).then(pl.lit(str(tmp_path / "gone.mp4"))).otherwise("url")
    replace(manifest, videos=manifest.videos.with_columns(url=gone)).save(url := f"{tmp_path}/m")
    inline("rebuild", store, "allow_incomplete=true", manifest=url)
    report = inline("run", store, manifest=tiny_demo.manifest)["outputs"]["report"]
    note = f"The affordance database is incomplete. It lacks these videos: {lost}."
    assert note in caplog.text
    assert note in Path(report).read_text()

    inline("rebuild", store, manifest=tiny_demo.manifest)
    report = inline("run", store, manifest=tiny_demo.manifest)["outputs"]["report"]
    assert "incomplete" not in Path(report).read_text()


def test_every_kind_of_output_is_made_again_if_it_is_damaged(library):
    first = library.run()
    expected = {name: Path(first["outputs"][name]).read_bytes() for name in ("submission", "zip")}
    folders = (
        "frames",
        *PER_VIDEO,
        "predictions",
        "support",
        "submissions",
        "annotations",
        "reports",
    )
    for number, folder in enumerate(folders):
        path = min((library.store / folder).iterdir())
        flip(path) if number % 2 else path.write_bytes(path.read_bytes()[:-9])
    again = library.run()
    assert sum(tally["computed"] for tally in again["stages"].values()) == len(folders)
    assert {name: Path(again["outputs"][name]).read_bytes() for name in expected} == expected


def test_damage_that_no_listing_shows_is_found_on_reading_and_mended(library, tmp_path):
    expected = predictions_of(library.run())
    # Under a new name, this process has none of the frames in memory.
    library.store = library.store.rename(tmp_path / "renamed")
    for folder in ("fusion", "predictions", "ledger.parquet"):
        path = library.store / folder
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    for path in [*library.store.glob("frames/*"), *library.store.glob("candidates/*")]:
        flip(path)
    again = library.run()
    assert predictions_of(again).equals(expected)
    candidates = again["stages"]["candidates"]
    assert (candidates["computed"], candidates["reused"], candidates["failed"]) == (3, 0, 0)
    assert again["stages"]["frames"]["computed"] >= 3
    assert (again["missing"], again["stages"]["hands"]["computed"]) == ({}, 0)


def test_frames_that_a_stage_reads_through_another_are_mended_too(library, tmp_path):
    library.run()
    library.store = library.store.rename(tmp_path / "renamed")
    for path in library.store.glob("frames/*"):
        flip(path)
    assert {"frames", "hotspots"} <= computed(library.run("hotspots.points=7"))


def test_a_video_replaced_under_its_name_and_time_is_noticed(library):
    before, video = predictions_of(library.run()), library.videos / "v1.mp4"
    times = video.stat().st_atime_ns, video.stat().st_mtime_ns
    os.utime(library.write("v1", 9), ns=times)
    again = library.run()
    assert counts(again["stages"], "computed") == dict.fromkeys(PER_VIDEO, 1)
    replaced = pl.col("uid").str.starts_with("v1")
    assert predictions_of(again).filter(~replaced).equals(before.filter(~replaced))
    assert not predictions_of(again).filter(replaced).equals(before.filter(replaced))


def test_a_video_replaced_during_the_run_is_not_stored_as_the_old_one(library, monkeypatch):
    extract = frames.extract
    monkeypatch.setattr(frames, "extract", lambda a: (library.write("v2", 9), extract(a)))
    with pytest.raises(StaError, match=r"v2\.mp4 was replaced during the run"):
        library.run()


def test_moving_the_videos_and_the_store_recomputes_nothing(library, tmp_path):
    library.run()
    for name in ("videos", "store"):
        old = getattr(library, name)
        setattr(
            library,
            name,
            shutil.copytree(old, tmp_path / f"moved-{name}", copy_function=shutil.copy),
        )
        shutil.rmtree(old)
    library.ingest()
    assert computed(library.run()) == set()


def test_a_rescan_takes_new_videos_and_lists_one_that_is_half_there(library):
    library.run("rescan=true")
    library.write("new/v3", 3)
    (library.videos / "v4.mp4").write_bytes(b"half an upload")
    assert computed(library.run()) == set()
    with pytest.raises(StaError, match=r"v4: .* not a readable video") as error:
        library.run("rescan=true")
    assert counts(error.value.details["stages"], "computed") == dict.fromkeys(PER_VIDEO, 1)
    library.write("v4", 4)
    again = library.run("rescan=true")
    assert counts(again["stages"], "reused") == dict.fromkeys(PER_VIDEO, 4)
    assert predictions_of(again)["uid"].n_unique() == 10


def test_ids_never_become_paths(library, tmp_path):
    manifest, climbing = Manifest.load(str(library.manifest)), pl.lit("../../escaped/")
    hostile = replace(
        manifest,
        videos=manifest.videos.with_columns(
            **{n: climbing + pl.col(n) for n in ("video", "recording")}
        ),
        samples=manifest.samples.with_columns(
            **{n: climbing + pl.col(n) for n in ("video", "uid")}
        ),
    )
    hostile.save(url := str(tmp_path / "hostile"))
    before = set(tmp_path.rglob("*"))
    inline("run", library.store, manifest=url, video="../../escaped/v0")
    written = set(tmp_path.rglob("*")) - before
    assert all(library.store in path.parents and "escaped" not in str(path) for path in written)
    assert list(library.store.glob("reports/*.mp4"))
