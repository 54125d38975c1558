"""Whole runs as users start them, on a real S3 server, Dask scheduler and Prefect server.

STA_KILLS=20 gives the long form of the fault test.
"""

import json
import os
import random
import signal
import time
from contextlib import ExitStack
from functools import partial

import polars as pl
import psutil
import pytest
import s3fs
import torch
import yaml

from sta_core.datasets.folder import ingest_videos
from sta_core.datasets.manifest import Manifest
from sta_core.store import files
from sta_flows import api
from tests.helpers import ROOT, TINY, Library, computed, inline, predictions_of
from tests.processes import ask_prefect, eventually, processes_in, sta, started, workers_of
from tests.s3 import KEY, SECRET, free_ports

KILLS = int(os.environ.get("STA_KILLS", "2"))
SHARD_FOLDERS = ("frames", "candidates", "embeddings", "priors", "hands", "hotspots", "fusion")
SHARDS_A_VIDEO = 10


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    """Here and in the workers, since the last bits of a sum depend on how it is shared out."""
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        monkeypatch.setenv(name, "1")
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def on_s3(library, bucket):
    """Puts the videos and the models there, and gives a run's arguments."""
    for folder, name in ((library.videos, "videos"), (library.store, "store")):
        for path in filter(lambda path: path.is_file(), folder.rglob("*")):
            files.copy(str(path), f"{bucket}/{name}/{path.relative_to(folder)}")
    ingest_videos(f"{bucket}/videos", 0.6).save(f"{bucket}/manifest")
    return "run", *TINY, "--manifest", f"{bucket}/manifest", "--store", f"{bucket}/store", "--json"


def shards_in(store):
    """When each was written."""
    filesystem, path = files.locate(store)
    found = filesystem.find(path, detail=True).items()
    return {n: info["LastModified"] for n, info in found if n.split("/")[3] in SHARD_FOLDERS}


def result_of(process):
    assert process.wait(600) == 0, process.log.read_text()
    return json.loads(process.out.read_text())


def test_kills_and_an_outage_lose_only_what_was_in_flight(tiny_demo, tmp_path, bucket, s3_server):
    library, dice = Library(tiny_demo, tmp_path, 2 + 3 * KILLS), random.Random(0)
    arguments, store, cwd = on_s3(library, bucket), f"{bucket}/store", tmp_path / "cwd"
    arguments += ("device=cpu", "workers=2")
    total = SHARDS_A_VIDEO * (2 + 3 * KILLS)
    # A moment is a number of finished shards, so that it means the same on any machine.
    moments = sorted(dice.sample(range(1, total * 8 // 10), KILLS + 1))
    victims = ["server", *dice.sample(["driver", "worker"] * KILLS, 2 * KILLS)][: KILLS + 1]
    victims[1:3] = "worker", "driver"
    finished, rewritten, faults = {}, set(), []

    def progress():
        now = shards_in(store)
        assert finished.keys() <= now.keys()
        rewritten.update(finished.items() - now.items())
        finished.update(now)
        return len(now)

    def reach(count):
        eventually(lambda: progress() >= count or driver.poll() is not None, 0.05)
        assert driver.poll() is None, driver.log.read_text()

    with ExitStack() as stack:
        driver = stack.enter_context(started("sta", *arguments, cwd=cwd))
        for moment, victim in zip(moments, victims, strict=True):
            reach(max(moment, progress() + 1))
            began = time.time()
            if victim == "worker":
                dice.choice(eventually(partial(workers_of, driver))).kill()
            elif victim == "server":
                s3_server.stop()
                s3_server.start()
            else:
                driver.kill()
                driver.wait()
                assert psutil.wait_procs(processes_in(cwd), timeout=30)[1] == []
                kept = progress()
                driver = stack.enter_context(started("sta", *arguments, cwd=cwd))
            faults.append((began, time.time()))
        result = result_of(driver)
    assert progress() == total
    # An upload whose answer is lost, or late from a server that is starting, is sent again. That
    # is one a worker at most, and its first copy landed during a fault.
    assert len(rewritten) <= 2
    for name, written in rewritten:
        assert any(start - 3 < written.timestamp() < end + 3 for start, end in faults), name
    logs = "".join(log.read_text() for log in cwd.glob("*.log"))
    assert sum(result["stages"][stage]["computed"] for stage in SHARD_FOLDERS) == total - kept
    assert predictions_of(result).equals(predictions_of(library.run()))
    assert not any(secret in logs for secret in (KEY, SECRET))


def test_ctrl_c_leaves_no_process_behind(library, tmp_path):
    arguments = (
        "run",
        *TINY,
        "workers=2",
        "--manifest",
        library.manifest,
        "--store",
        library.store,
    )
    with started("sta", *arguments, cwd=(cwd := tmp_path / "cwd")) as driver:
        eventually(lambda: list(library.store.glob("frames/*.parquet")), 0.02)
        os.killpg(driver.pid, signal.SIGINT)
        assert driver.wait(60) == 130
        assert psutil.wait_procs(processes_in(cwd), timeout=10)[1] == []
    assert [record["state"] for record in api.status(library.store)["runs"]] == ["stopped"]


def test_two_runs_at_once_on_a_scheduler_whose_workers_share_only_s3(library, tmp_path, bucket):
    arguments = on_s3(library, bucket)
    expected = predictions_of(library.run())
    for folder in (library.videos, library.store):
        folder.rename(f"{folder}-away")
    address = f"tcp://127.0.0.1:{(port := free_ports(1)[0])}"
    options = ("--host", "127.0.0.1", "--port", port, "--dashboard-address", "127.0.0.1:0")
    arguments += (f"cluster.address={address}",)
    with (
        started("dask", "scheduler", *options, cwd=tmp_path / "scheduler"),
        started("sta", "worker", address, "workers=1", "device=cpu", cwd=tmp_path / "worker"),
        started("sta", *arguments, cwd=tmp_path / "one") as one,
        started("sta", *arguments, cwd=tmp_path / "other") as other,
    ):
        for driver in (one, other):
            assert predictions_of(result_of(driver)).equals(expected)
            assert "Starting Dask" not in driver.log.read_text()
    states = [record["state"] for record in api.status(f"{bucket}/store")["runs"]]
    assert states == ["done", "done"]


def test_planning_takes_no_more_requests_for_more_videos(library, bucket, monkeypatch):
    on_s3(library, bucket)
    calls, call = [], s3fs.S3FileSystem._call_s3

    async def counted(self, method, *args, **named):
        calls.append((method, named.get("Key") or named.get("Prefix", "")))
        return await call(self, method, *args, **named)

    def requests_with_nothing_to_do():
        ingest_videos(f"{bucket}/videos", 0.6).save(f"{bucket}/manifest")
        inline("run", f"{bucket}/store", manifest=f"{bucket}/manifest")
        calls.clear()
        assert computed(inline("run", f"{bucket}/store", manifest=f"{bucket}/manifest")) == set()
        return sorted(method for method, key in calls if "/running/" not in key)

    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", counted)
    for number in range(3, 16):
        files.copy(str(library.write("next", number)), f"{bucket}/videos/{number}/v.mp4")
        if number == 11:
            fewer = requests_with_nothing_to_do()
    assert requests_with_nothing_to_do() == fewer
    assert fewer.count("list_objects_v2") < 25


def test_wrong_keys_fail_at_once_and_are_not_repeated(bucket, tmp_path):
    keys = {"AWS_ACCESS_KEY_ID": "another-access-key", "AWS_SECRET_ACCESS_KEY": "another-secret"}
    failed = sta("run", "--manifest", f"{bucket}/manifest", "--json", cwd=tmp_path, **keys)
    assert (failed.returncode, "Trying again" in failed.stderr) == (1, False)
    assert f"Cannot read {bucket}/manifest" in json.loads(failed.stdout)["error"]
    assert "another-" not in failed.stdout + failed.stderr


def test_a_worker_s_failure_reaches_the_user_and_prefect_in_words(library, tmp_path, prefect_api):
    (library.videos / "v1.mp4").write_bytes(b"half a download")
    options = ("--manifest", library.manifest, "--store", library.store, "--json")
    failed = sta("submit", *TINY, "workers=1", *options, cwd=tmp_path, PREFECT_API_URL=prefect_api)
    assert (failed.returncode, "Traceback" in failed.stderr) == (1, False), failed.stderr
    answer = json.loads(failed.stdout)
    assert (answer["stages"]["frames"]["failed"], answer["stages"]["fusion"]["computed"]) == (4, 2)
    own = {"key": {"any_": ["sta-submit-summary"]}}
    (summary,) = ask_prefect(prefect_api, "artifacts/filter", artifacts=own)
    for told in (failed.stderr, answer["error"], summary["data"]):
        assert f"v1: {library.videos}/v1.mp4 is not a readable video" in told

    def states():
        own = {"flow_runs": {"id": {"any_": [summary["flow_run_id"]]}}}
        tasks = ask_prefect(prefect_api, "task_runs/filter", **own)
        return {(task["name"].split("-")[0], task["state_type"]) for task in tasks}

    eventually(lambda: {("frames", "FAILED"), ("fusion", "COMPLETED")} <= states())


def test_a_schedule_fires_and_takes_only_the_new_video(library, tiny_demo, tmp_path, prefect_api):
    ask = partial(ask_prefect, prefect_api)

    def ended():
        assert server.poll() is None, server.log.read_text()
        states = {"state": {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED"]}}}
        states["deployment_id"] = {"is_null_": False}
        return ask("flow_runs/filter", flow_runs=states, sort="START_TIME_ASC")

    classes = Manifest.load(tiny_demo.manifest).classes
    label = f"30,val,8,8,40,40,{classes.nouns[0]},{classes.verbs[0]},1\n"
    (labels := tmp_path / "labels.csv").write_text(
        "video,frame,split,x1,y1,x2,y2,noun,verb,ttc\n" + "".join(f"v{n},{label}" for n in range(3))
    )
    manifest = ingest_videos(str(library.videos), labels=str(labels), classes=tiny_demo.annotations)
    manifest.save(str(library.manifest))
    library.run()
    library.write("v3", 3)
    labels.write_text(f"{labels.read_text()}v3,{label}")

    arguments = (
        *TINY,
        "workers=1",
        "device=cpu",
        "--manifest",
        library.manifest,
        "--store",
        library.store,
    )
    variables = {
        "PREFECT_API_URL": prefect_api,
        "PREFECT_RUNNER_POLL_FREQUENCY": "1",
        "AWS_SECRET_ACCESS_KEY": SECRET,
    }
    # With a sixth field for the seconds, so that the test need not wait for a minute to turn.
    with started(
        "sta", "serve", *arguments, "--cron", "* * * * * */10", cwd=tmp_path, **variables
    ) as server:
        eventually(lambda: (library.store / "database/schedule-default.json").exists())
        trial = ("train.staformer.epochs=1",)
        inline("train", library.store, *trial, manifest=tiny_demo.manifest, model="staformer")
        run = eventually(ended, 1)[0]
        deployments = ask("deployments/filter")
    assert (run["state_type"], run["auto_scheduled"]) == ("COMPLETED", True), server.log.read_text()
    records = api.status(library.store, 100)["runs"][::-1]
    record = next(r for r in records if r["settings"]["rescan"] and r["state"] == "done")
    stages = record["stages"]
    assert record["weights"] == records[0]["weights"]
    newest = pl.read_parquet(library.store / "schedules/default/predictions.parquet")
    assert set(newest["video"]) == {"v0", "v1", "v2", "v3"}
    assert (stages["candidates"]["computed"], stages["candidates"]["reused"]) == (1, 3)

    own = {"flow_runs": {"id": {"any_": [run["id"]]}}}
    artifacts = {each["key"]: each["data"] for each in ask("artifacts/filter", **own)}
    assert "candidates" in artifacts["sta-run-summary"]
    assert len(json.loads(artifacts["sta-run-metrics"])) == 4
    tasks = eventually(lambda: ask("task_runs/filter", **own))
    assert "candidates" in {task["name"].split("-")[0] for task in tasks}
    assert SECRET not in json.dumps([run, deployments, artifacts, ask("logs/filter")])

    listed = yaml.safe_load((ROOT / "prefect.yaml").read_text())["deployments"]
    served = {
        each["entrypoint"]: (len(each["schedules"]), set(each["parameters"]))
        for each in deployments
    }
    assert len(served) == 4
    assert served == {
        d["entrypoint"]: (len(d.get("schedules", ())), set(d["parameters"])) for d in listed
    }
