"""Run records, `sta status` and `sta gc`."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import polars as pl
import pytest

from sta_core.errors import StaError
from sta_core.store import files, runs
from sta_core.store.keys import content_identity, key_in
from sta_flows import api, printing
from sta_tasks.engine.progress import Progress
from tests.helpers import TINY, computed, inline
from tests.processes import sta


def files_in(store):
    return {str(path.relative_to(store)) for path in store.rglob("*") if path.is_file()}


@contextmanager
def interrupting(at, action):
    """Runs do `action` as stage `at` starts its work."""
    started = Progress.started

    def acting(progress, name):
        started(progress, name)
        if name == at:
            action(progress)

    with patch.object(Progress, "started", acting):
        yield


def interrupted(library, at, action):
    with interrupting(at, action):
        return library.run()


def test_a_record_says_what_a_run_rested_on_and_how_it_went(library):
    (library.videos / "v1.mp4").write_bytes(b"junk")
    result = library.run("allow_incomplete=true", "fusion.nms_iou=0.25")
    (record,) = json.loads(sta("status", "--store", library.store, "--json").stdout)["runs"]
    assert (record["id"], record["state"]) == (result["run"], "done")
    assert record["settings"]["fusion"]["nms_iou"] == 0.25
    assert record["code"].keys() == {"release", "source"}
    for name in ("staformer", "encoder", "hands", "hotspots"):
        assert Path(record["weights"][name]["location"]).parent == library.store / "weights" / name
    assert record["database"]["key"] == key_in(str(next(library.store.glob("database/*.parquet"))))
    assert record["stages"] == result["stages"]
    assert [(each["stage"], each["video"]) for each in record["failures"]] == [("frames", "v1")]
    inventory = dict(pl.read_parquet(library.store / record["inventory"]).rows())
    assert inventory[video := str(library.videos / "v0.mp4")] == content_identity(video)
    assert os.path.relpath(result["outputs"]["zip"], library.store) in inventory


def test_status_shows_a_run_s_progress_and_when_it_has_gone_silent(library, monkeypatch):
    seen = []

    def look(runner):
        runner.recorder.beat()
        seen.append(printing.status(api.status(library.store)))
        monkeypatch.setattr(runs, "LOST_SECONDS", 0)
        seen.append(printing.status(api.status(library.store)))

    interrupted(library, "hands", look)
    assert "  running  " in seen[0]
    assert "hands, 0 of 6 items" in seen[0]
    assert "  lost  " in seen[1]
    assert [record["state"] for record in api.status(library.store)["runs"]] == ["done"]


def test_planning_before_the_work_leaves_no_second_record(library):
    library.run()
    (library.store / "reports").rename(library.store / "old")
    api.doctor(*TINY, manifest=library.manifest, store=library.store)
    assert computed(api.run(*TINY, manifest=library.manifest, store=library.store)) == {"report"}
    assert [record["state"] for record in api.status(library.store)["runs"]] == ["done"] * 2


def test_gc_lists_first_and_removes_only_what_the_dropped_run_alone_needed(library):
    start = files_in(library.store)
    library.run("hotspots.points=3")
    old = files_in(library.store) - start
    library.run()
    library.run()
    strangers = {"scenes/0123456789abcdef01234567.parquet", "frames/notes.txt", "mine.csv"}
    strangers |= {
        name.replace(".parquet", ".csv") for name in old if name.startswith("predictions")
    }
    leftover = f"frames/.{'0' * 32}.partial"
    for name in (*strangers, leftover):
        (library.store / name).parent.mkdir(exist_ok=True)
        (library.store / name).write_text("x")
    before = files_in(library.store)
    assert api.gc(library.store, keep=2)["files"] == [leftover]

    own = ("hotspots", "fusion", "predictions", "submissions", "reports", "inventories")
    expected = {name for name in old if name.startswith(own)} | {leftover}
    listed = json.loads(sta("gc", "--store", library.store, "--keep", 1, "--json").stdout)
    assert (set(listed["files"]), files_in(library.store)) == (expected, before)
    assert "deleted" in sta("gc", "--store", library.store, "--keep", 1, "--delete").stdout
    assert files_in(library.store) == before - expected
    assert computed(library.run()) == set()


def test_gc_keeps_what_built_each_database_and_what_a_failed_run_finished(tiny_demo, store):
    options = {"manifest": tiny_demo.manifest}
    for join in (0.8, 0.9):
        inline("rebuild", store, f"zones.join={join}", **options)
    inline("rebuild", store, **options)
    inline("run", store, "hotspots.points=3", **options)

    def stop(_):
        raise KeyboardInterrupt

    with interrupting("fusion", stop), pytest.raises(KeyboardInterrupt):
        inline("run", store, "hotspots.points=4", **options)
    assert api.status(store, 1)["runs"][0]["state"] == "stopped"
    api.gc(store, keep=1, delete=True)
    assert computed(inline("run", store, "hotspots.points=3", **options)) == set()
    assert "hotspots" not in computed(inline("run", store, "hotspots.points=4", **options))
    assert computed(inline("rebuild", store, "zones.join=0.8", **options)) == set()


def test_gc_keeps_a_submission_that_a_kept_run_reads(tiny_demo, store):
    def run(*settings):
        return inline("run", store, *settings, manifest=tiny_demo.manifest)

    listed = f"candidates.submission={run('fusion.guesses=2')['outputs']['submission']}"
    run(listed)
    api.gc(store, keep=1, delete=True)
    assert computed(run(listed)) == set()


def test_gc_deletes_nothing_while_a_run_is_in_progress(library):
    def collect(_):
        with pytest.raises(StaError, match="is in progress"):
            api.gc(library.store, delete=True)
        assert api.gc(library.store)["files"] == []

    assert interrupted(library, "fusion", collect)["stages"]["frames"]["computed"] == 12


def test_a_run_waits_for_gc(library, monkeypatch):
    monkeypatch.setattr(runs, "HEARTBEAT_SECONDS", 0.05)
    (collecting := runs.Recorder(str(library.store), runs.COLLECTING)).begin()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(library.run)
        with pytest.raises(TimeoutError):
            waiting.result(1)
        had_started = (library.store / "frames").exists()
        collecting.end(None)
    assert not had_started
    assert "frames" in computed(waiting.result())


def test_gc_keeps_the_newest_run_whatever_the_clocks_said(library):
    ahead = library.run("hotspots.points=3")["run"]
    newest = library.run()["run"]
    record = (path := library.store / f"runs/{ahead}.json").read_text().replace(ahead[:4], "2999")
    path.rename(path := path.with_name(f"2999{path.name[4:]}")).write_text(record)
    assert api.gc(library.store, keep=1, delete=True)["kept_runs"] == [newest]
    assert api.status(library.store, 1)["runs"][0]["id"] == newest
    assert computed(library.run()) == set()


def test_gc_keeps_the_newest_run_after_old_records_were_removed(library):
    for run in [library.run()["run"] for _ in range(4)][:3]:
        (library.store / f"runs/{run}.json").unlink()
    newest = library.run("hotspots.points=3")["run"]
    assert api.gc(library.store, keep=1)["kept_runs"] == [newest]


def test_gc_keeps_a_named_run_and_clears_what_killed_writers_left(library):
    inline("run", library.store, "hotspots.points=3", manifest=library.manifest, name="paper")
    library.run()
    folders = (
        "",
        "weights/staformer/",
        "database/",
        "training/staformer/abc/",
        "runs/",
        "running/",
    )
    left = {f"{folder}.{'a' * 32}.partial" for folder in folders}
    for name in left:
        (library.store / name).parent.mkdir(parents=True, exist_ok=True)
        (library.store / name).write_text("half")
    before = files_in(library.store)
    api.gc(library.store, keep=1, delete=True)
    assert before - files_in(library.store) == left


def test_gc_drops_unfinished_uploads_under_its_own_store_only(library, bucket):
    files.copy(
        str(library.store / f"runs/{library.run()['run']}.json"), f"{bucket}/store/runs/a.json"
    )
    s3, path = files.locate(bucket)
    name, prefix, _ = s3.split_path(path)
    for folder in ("store", "store-of-others"):
        s3.call_s3(
            "create_multipart_upload", Bucket=name, Key=f"{prefix}/{folder}/frames/a.parquet"
        )
    api.gc(f"{bucket}/store", delete=True)
    left = s3.call_s3("list_multipart_uploads", Bucket=name, Prefix=prefix)["Uploads"]
    assert [upload["Key"].split("/")[-3] for upload in left] == ["store-of-others"]


def test_gc_refuses_a_folder_that_is_no_store(tmp_path):
    with pytest.raises(StaError, match="no record of a run"):
        api.gc(tmp_path, delete=True)


def test_the_tables_open_in_other_tools(tiny_demo):
    duckdb = pytest.importorskip("duckdb")
    for folder in {path.parent for path in tiny_demo.store.glob("*/*.parquet")}:
        count = len(duckdb.read_parquet(f"{folder}/*.parquet").fetchall())
        assert count == len(pl.read_parquet(folder / "*.parquet")) > 0
    rows = duckdb.read_parquet(tiny_demo.predictions).fetchall()
    assert rows == pl.read_parquet(tiny_demo.predictions).rows()
