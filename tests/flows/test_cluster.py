"""Batches, workers and GPUs. The devices are simulated: only their names reach the workers."""

import heapq
import json
import os
import signal
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sta_core.datasets.folder import ingest_videos
from sta_core.errors import StaError
from sta_core.settings.loading import load_settings
from sta_core.video.shards import cut_shards
from sta_core.video.views import View
from sta_flows import workers
from sta_flows.cluster import Cluster
from sta_tasks.batching import Backlog
from sta_tasks.frames import frame_jobs
from sta_tasks.jobs import Job, Runner
from sta_tasks.orchestrated import ClusterRunner
from tests.helpers import numbered_frames, numbers_of, write_video
from tests.processes import started
from tests.s3 import free_ports


def reporting(folder, count):
    """Jobs that write where they ran."""

    def work(url):
        names = ("CUDA_VISIBLE_DEVICES", "OMP_NUM_THREADS")
        Path(url).write_text(json.dumps([os.environ[name] for name in names]))

    folder.mkdir()
    urls = [str(folder / str(number)) for number in range(count)]
    return [Job((url,), partial(work, url), Path(url).name) for url in urls]


def reports_in(folder):
    return {tuple(json.loads(path.read_text())) for path in folder.iterdir()}


@given(st.lists(st.integers(1, 20), min_size=1, max_size=400), st.integers(1, 8), st.integers(1, 4))
def test_batches_hold_each_job_once_and_end_together(sizes, count, fewest):
    jobs = [Job((str(place),), print, size=size) for place, size in enumerate(sizes)]
    backlog, free_at, taken = Backlog(jobs), [0] * count, []
    while backlog:
        taken += (batch := backlog.take(count, fewest))
        backlog.learn(batch, seconds := sum(job.size for job in batch))
        heapq.heapreplace(free_at, free_at[0] + seconds)
    assert sorted(job.url for job in taken) == sorted(job.url for job in jobs)
    assert max(free_at) <= sum(sizes) / count + max(fewest * max(sizes), 3)


def test_quick_jobs_share_a_task_and_a_gpu_gets_several_from_the_start():
    backlog, batches = Backlog([Job((str(place),), print) for place in range(2000)]), []
    while backlog:
        batches.append(backlog.take(2, 4))
        backlog.learn(batches[-1], 0.01 * len(batches[-1]))
    assert len(batches[0]) == 4
    assert len(batches) < 25


def test_a_long_video_is_cut_into_jobs_that_decode_their_own_stretch(tmp_path):
    write_video(tmp_path / "videos/long.mp4", numbered_frames(900), options={"g": "25"})
    manifest = ingest_videos(str(tmp_path / "videos"), 0.5)
    shards = cut_shards(manifest.videos, manifest.samples, 5)
    views = [
        s.clips(str(tmp_path), view, 92) for s in shards for view in (View(48), View(48, 4, 1))
    ]
    jobs = frame_jobs(clips.archive for clips in views)
    assert [len(job.outputs) for job in jobs] == [2] * 6
    Runner().run("frames", jobs)
    for clips in views:
        assert np.array_equal(numbers_of(clips.read(slice(None))), clips.indices)


def test_the_default_cluster_pins_a_worker_to_each_gpu_and_stays_on_loopback(tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "visible_gpus", lambda _: ["3", "5"])
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)  # The user's own value would hold.
    before, driver = dict(os.environ), psutil.Process()
    others = set(driver.children(True))
    with Cluster(load_settings("workers=1")) as cluster:
        runner = ClusterRunner(cluster)
        runner.run("plain", reporting(tmp_path / "plain", 4))
        runner.run("model", reporting(tmp_path / "model", 40), "model")
        own = [
            p for p in driver.children(True) if p not in others and "spawn_main" in str(p.cmdline())
        ]
        sockets = [each for process in (driver, *own) for each in process.net_connections()]
        assert {s.laddr.ip for s in sockets if s.status == "LISTEN"} == {"127.0.0.1"}
    threads = str(workers.CPU_COUNT)
    assert reports_in(tmp_path / "plain") == {("", threads)}
    assert reports_in(tmp_path / "model") == {("3", threads), ("5", threads)}
    assert (len(own), psutil.wait_procs(own, 10)[1]) == (3, [])
    assert all(os.environ.get(n) == before.get(n) for n in (*workers.THREAD_VARIABLES, "TMPDIR"))


def test_a_job_that_kills_its_workers_fails_alone(tmp_path):
    jobs = reporting(tmp_path / "out", 6)
    jobs[1] = Job(jobs[1].outputs, lambda: os.kill(os.getpid(), signal.SIGKILL), "poison")
    with Cluster(load_settings("workers=2")) as cluster, pytest.raises(StaError) as error:
        ClusterRunner(cluster).run("frames", jobs)
    assert list(error.value.causes) == ["poison"]
    assert sorted(os.listdir(tmp_path / "out")) == ["0", "2", "3", "4", "5"]


def test_a_stage_that_no_worker_can_serve_says_so(tmp_path, monkeypatch):
    address = f"tcp://127.0.0.1:{(port := free_ports(1)[0])}"
    settings = load_settings(f"cluster.address={address}", "device=cuda", "cluster.wait_seconds=1")
    options = ("--host", "127.0.0.1", "--port", port, "--dashboard-address", "127.0.0.1:0")
    with (
        started("dask", "scheduler", *options, cwd=tmp_path) as scheduler,
        Cluster(settings) as cluster,
    ):
        runner = ClusterRunner(cluster)
        with pytest.raises(StaError, match=f"needs a worker, and {address} has none"):
            runner.run("plain", reporting(tmp_path / "plain", 1))
        with workers.running(address, [""], 1):
            with pytest.raises(StaError, match="needs a worker that advertises GPU=1"):
                runner.run("model", reporting(tmp_path / "model", 1), "model")
            with pytest.raises(StaError, match="must reach the store"):
                runner.run("astray", [Job((str(tmp_path / "never"),), lambda: None)])
            with monkeypatch.context() as patch:
                patch.setattr("sta_tasks.orchestrated.code_version", lambda: {"release": "9"})
                with pytest.raises(StaError, match="has other code"):
                    runner.run("newer", reporting(tmp_path / "newer", 1))
            pid = scheduler.pid
            with pytest.raises(StaError, match="scheduler was lost"):
                runner.run(
                    "cut", [Job((str(tmp_path / "cut"),), lambda: os.kill(pid, signal.SIGKILL))]
                )
