"""Batches, workers and GPUs. The devices are simulated: only their names reach the workers."""

import heapq
import json
import os
import signal
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sta_core.datasets.folder import ingest_videos
from sta_core.errors import StaError
from sta_core.settings.loading import load_settings
from sta_core.store.runs import Recorder
from sta_core.video.shards import cut_shards
from sta_core.video.views import View
from sta_tasks.engine import workers
from sta_tasks.engine.jobs import Job
from sta_tasks.engine.resources import Resources, start_dask
from sta_tasks.engine.runner import Runner
from sta_tasks.engine.schedule import Backlog
from sta_tasks.engine.tracking import Tracker
from sta_tasks.frames import Frames
from tests.flows.stand_ins import Crashing, ModelStep, Signalling, Step, Waiting
from tests.helpers import numbered_frames, numbers_of, write_video
from tests.processes import eventually, started
from tests.s3 import free_ports


@contextmanager
def running(store, *settings, start=start_dask):
    with Resources(load_settings(*settings), start) as resources:
        yield Runner(str(store), Recorder(str(store), "run"), Tracker(), resources)


def steps(kind, store, count):
    return [kind(number, store=str(store)) for number in range(count)]


def reports_of(units):
    return {tuple(json.loads(Path(unit.url).read_text())) for unit in units}


def views_of(tmp_path, seconds=5, count=900):
    write_video(tmp_path / "videos/long.mp4", numbered_frames(count), options={"g": "25"})
    manifest = ingest_videos(str(tmp_path / "videos"), 0.5)
    shards = cut_shards(manifest.videos, manifest.samples, seconds)
    wanted = (View(48), View(48, 4, 1))
    return [shard.clips(str(tmp_path), view, 92) for shard in shards for view in wanted]


@given(st.lists(st.integers(1, 20), min_size=1, max_size=400), st.integers(1, 8))
def test_batches_hold_each_job_once_and_end_together(sizes, count):
    jobs, backlog, free_at, taken = [Job([]) for _ in sizes], Backlog(30), [0] * count, []
    for job, size in zip(jobs, sizes, strict=True):
        vars(job)["size"] = size
        backlog.add(job)
    while backlog:
        taken += (batch := backlog.take(count))
        backlog.learn(batch, seconds := sum(job.size for job in batch))
        heapq.heapreplace(free_at, free_at[0] + seconds)
    assert sorted(map(id, taken)) == sorted(map(id, jobs))
    assert max(free_at) <= sum(sizes) / count + max(sizes)


def test_quick_jobs_share_a_task():
    backlog, batches = Backlog(1), []
    for unit in steps(Step, "", 2000):
        backlog.add(Job([unit]))
    while backlog:
        batches.append(backlog.take(2))
        backlog.learn(batches[-1], 0.01 * len(batches[-1]))
    assert max(map(len, batches)) == 100
    assert len(batches) < 45


def test_a_long_video_is_cut_into_jobs_that_decode_their_own_stretch(tmp_path):
    views = views_of(tmp_path)
    units = [Frames(clips.archive) for clips in views]
    assert list(map(len, Frames.jobs(units))) == [2] * 6
    with running(tmp_path, start=None) as runner:
        runner.run(units)
    for clips in views:
        assert np.array_equal(numbers_of(clips.read(slice(None))), clips.indices)


def test_the_default_cluster_pins_a_worker_to_each_gpu_and_stays_on_loopback(tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "visible_gpus", lambda _: ["3", "5"])
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)  # The user's own value would hold.
    before, driver = dict(os.environ), psutil.Process()
    others = set(driver.children(True))
    plain, models = steps(Step, tmp_path, 8), steps(ModelStep, tmp_path, 40)
    with running(tmp_path, "workers=1") as runner:
        runner.run(plain + models)
        assert dict(os.environ).get("OMP_NUM_THREADS") is None
        own = [
            p for p in driver.children(True) if p not in others and "spawn_main" in str(p.cmdline())
        ]
        sockets = [each for process in (driver, *own) for each in process.net_connections()]
        assert {s.laddr.ip for s in sockets if s.status == "LISTEN"} == {"127.0.0.1"}
    threads = str(workers.CPU_COUNT)
    assert reports_of(plain) == {("", threads)}
    assert reports_of(models) == {("3", threads), ("5", threads)}
    assert (len(own), psutil.wait_procs(own, 10)[1]) == (3, [])
    assert all(os.environ.get(n) == before.get(n) for n in (*workers.THREAD_VARIABLES, "TMPDIR"))


def test_a_gpu_starts_on_the_first_shard_while_the_cores_work_on_the_rest(tmp_path, monkeypatch):
    """The last CPU job waits for a model's job, so stage after stage it would never end."""
    monkeypatch.setattr(workers, "visible_gpus", lambda _: ["0"])
    first, last = Step(0, store=str(tmp_path)), Waiting(1, store=str(tmp_path))
    models = [Signalling(0, (source,), store=str(tmp_path)) for source in (first, last)]
    with running(tmp_path, "workers=1") as runner:
        runner.run(models)
    assert runner.progress.tallies()["model"]["computed"] == 2


def test_work_in_flight_is_bounded(tmp_path, monkeypatch):
    from distributed import Client

    futures, most, submit = [], [0], Client.submit

    def counted(*arguments, **options):
        futures.append(submit(*arguments, **options))
        most[0] = max(most[0], sum(future.status == "pending" for future in futures))
        return futures[-1]

    monkeypatch.setattr(Client, "submit", counted)
    with running(tmp_path, "workers=2") as runner:
        runner.run(steps(Step, tmp_path, 300))
    assert most[0] <= 4 < len(futures)


def test_a_video_that_kills_its_workers_fails_alone(tmp_path):
    poison, *others = (clips.archive for clips in views_of(tmp_path, 1, 120)[::2])
    with running(tmp_path, "workers=2") as runner, pytest.raises(StaError) as error:
        runner.run([Crashing(poison), *map(Frames, others)])
    assert list(error.value.causes) == ["long"]
    assert [Path(archive.url).exists() for archive in (poison, *others)] == [False, *[True] * 3]


def test_a_stage_that_no_worker_can_serve_says_so(tmp_path, monkeypatch):
    address = f"tcp://127.0.0.1:{(port := free_ports(1)[0])}"
    settings = (f"cluster.address={address}", "device=cuda", "cluster.wait_seconds=1")
    options = ("--host", "127.0.0.1", "--port", port, "--dashboard-address", "127.0.0.1:0")
    tests = {"PYTHONPATH": str(Path(__file__).parents[2])}
    with (
        started("dask", "scheduler", *options, cwd=tmp_path, **tests) as scheduler,
        running(tmp_path, *settings) as runner,
    ):
        with pytest.raises(StaError, match=f"needs a worker, and {address} has none"):
            runner.run(steps(Step, tmp_path, 1))
        with started("sta", "worker", address, "workers=1", cwd=tmp_path, **tests) as worker:
            eventually(lambda: "Joined" in worker.log.read_text())
            runner.run([first := Step(9, store=str(tmp_path))])
            assert reports_of([first]) == {
                ("", os.environ.get("OMP_NUM_THREADS", str(workers.CPU_COUNT)))
            }
            with pytest.raises(StaError, match="needs a worker that advertises GPU=1"):
                runner.run(steps(ModelStep, tmp_path, 1))
            with pytest.raises(StaError, match="must reach the store"):
                runner.run([Step(0, store="memory://only-the-worker-has-it")])
            with monkeypatch.context() as patch:
                patch.setattr("sta_tasks.engine.cluster.code_version", lambda: {"release": "9"})
                with pytest.raises(StaError, match="has other code"):
                    runner.run(steps(Step, tmp_path, 1))
            os.kill(scheduler.pid, signal.SIGKILL)
            time.sleep(0.2)
            with pytest.raises(StaError, match="scheduler was lost"):
                runner.run(steps(Step, tmp_path, 1))
