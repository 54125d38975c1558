"""Whole runs through the command line, on 2,000 tiny generated videos with the smallest models.

`idle` and `idle-s3` time a run that has nothing to do. `overhead` is a long run under a
Prefect server, and `pool` the same without Prefect or Dask. `uneven` has one long video among
short ones. `start` reruns one quick job.
"""

import json
import os
import shutil
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from itertools import count, takewhile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl
import psutil
from dask.system import CPU_COUNT

from benchmarks.footage import FOLDER
from sta_core.datasets.folder import ingest_videos
from sta_core.datasets.manifest import Manifest
from sta_core.store import files
from sta_core.video import read_frames
from sta_tasks.engine.workers import THREAD_VARIABLES, worker_count
from tests.helpers import ROOT, TINY, inline, write_video
from tests.processes import prefect_server, started, workers_of
from tests.s3 import BUCKET, WEED, S3Server

HOME = FOLDER / "operations"
VIDEOS, FRAMES = 2000, 45
QUICKLY = {"preset": "ultrafast", "g": "60"}
# A sample at every frame, predicted twice, keeps two cores busy for over ten minutes.
LONG_RUN = ("candidates.flip=true",)
DRIVER_STAGES = ("predictions", "metrics", "submission", "support", "report")


def run(*cases: str) -> dict[str, Any]:
    offered = {
        "start": start,
        "idle": idle,
        "idle-s3": idle_s3,
        "uneven": uneven,
        "overhead": overhead,
        "pool": pool,
    }
    return {case: offered[case]() for case in cases or offered}


def start() -> dict[str, Any]:
    """What a run costs beyond its work."""
    store, manifest = _fresh_store("start"), _demo()["manifest"]
    inline("run", store, manifest=manifest)
    changes = [f"affordances.neighbours={k}" for k in (1, 2, 4)]
    runs = [_sta_run(store, manifest, change) for change in changes]
    nothing = min(_sta_run(store, manifest, changes[-1])["seconds"] for _ in range(3))
    return {"seconds": min(each["seconds"] for each in runs), "with_nothing_to_do": nothing}


def idle() -> dict[str, Any]:
    return _idle(*_finished())


def idle_s3() -> dict[str, Any]:
    """The videos and the store are copied there, and so have moved."""
    if not WEED:
        return {"skipped": "SeaweedFS (`weed`) is not on the PATH"}
    with _s3() as root:
        if not files.exists(f"{root}/manifest/manifest.json"):
            for source, name in ((_finished()[0], "store"), (_videos(), "videos")):
                _upload(Path(source), f"{root}/{name}")
            _labelled(f"{root}/videos").save(f"{root}/manifest")
        return _idle(f"{root}/store", f"{root}/manifest")


def uneven() -> dict[str, Any]:
    """An hour of video beside twenty videos of a second and a half."""
    ingest_videos(_uneven_videos()).save(manifest := str(HOME / "uneven-manifest"))
    result = _sta_run(_fresh_store("uneven"), manifest)
    return _overhead(result)


def overhead() -> dict[str, Any]:
    store, manifest = _fresh_store("overhead"), _dense_manifest()
    with TemporaryDirectory() as home, prefect_server(home) as url:
        return _overhead(_sta_run(store, manifest, *LONG_RUN, PREFECT_API_URL=url))


def pool() -> dict[str, Any]:
    """What `overhead` would be without Prefect and Dask."""
    places, workers = (_fresh_store("overhead"), _dense_manifest()), worker_count(0)
    threads = json.dumps(dict.fromkeys(THREAD_VARIABLES, str(CPU_COUNT // workers)))
    arguments = ("-m", "benchmarks.speed.pool", *places, workers, threads, *TINY, *LONG_RUN)
    result = _measured("python", *arguments, PYTHONPATH=str(ROOT))
    return _overhead({**result, "event_loop_seconds": 0})


def _dense_manifest() -> str:
    manifest = ingest_videos(_videos(), 1 / 30, reuse=str(HOME / "manifest"))
    manifest.save(url := str(HOME / "dense-manifest"))
    return url


def _overhead(result: dict[str, Any]) -> dict[str, Any]:
    """The ideal run has no gaps: the cores share the jobs' own CPU time evenly.

    So `overhead` also counts planning, waiting for the disk and uneven shares against it. A job's
    time is its process's, so that of the workers' event loops is taken out.
    """
    stages = result["stages"]
    shared = sum(t["cpu_seconds"] for name, t in stages.items() if name not in DRIVER_STAGES)
    alone = sum(
        min(t["seconds"], t["cpu_seconds"]) for name, t in stages.items() if name in DRIVER_STAGES
    )
    ideal = (shared - result["event_loop_seconds"]) / CPU_COUNT + alone
    return {**result, "ideal_seconds": ideal, "overhead": 1 - ideal / result["seconds"]}


def _idle(store: str, manifest: str) -> dict[str, Any]:
    first, *runs = (_sta_run(store, manifest) for _ in range(4))
    tallies = [tally for each in (first, *runs) for tally in each["stages"].values()]
    return {
        "videos": VIDEOS,
        "files": sum(tally["reused"] for tally in first["stages"].values()),
        "computed": sum(tally["computed"] for tally in tallies),
        "first_seconds": first["seconds"],
        "seconds": [each["seconds"] for each in runs],
        "driver_gb": max(each["driver_gb"] for each in runs),
    }


def _sta_run(store: str, manifest: str, *settings: str, **variables: str) -> dict[str, Any]:
    arguments = ("run", *TINY, *settings, "--manifest", manifest, "--store", store, "--json")
    return _measured("sta", *arguments, **variables)


def _measured(*command: Any, **variables: str) -> dict[str, Any]:
    began, peak, loops = time.perf_counter(), 0, dict[int, float]()
    with TemporaryDirectory() as cwd, started(*command, cwd=cwd, **variables) as process:
        driver = psutil.Process(process.pid)
        for tick in takewhile(lambda _: process.poll() is None, count(1)):
            peak = max(peak, driver.memory_info().rss)
            if tick % 100 == 0:
                loops |= _main_thread_seconds(process)
            time.sleep(0.05)
        seconds = time.perf_counter() - began
        if process.returncode:
            raise RuntimeError(process.log.read_text())
        stages = json.loads(process.out.read_text())["stages"]
    costs = {"driver_gb": peak / 1e9, "event_loop_seconds": sum(loops.values())}
    return {"seconds": seconds, **costs, "stages": stages}


def _main_thread_seconds(driver: Any) -> dict[int, float]:
    """Of each worker."""
    with suppress(psutil.Error):
        threads = ((each.pid, thread) for each in workers_of(driver) for thread in each.threads())
        return {pid: t.user_time + t.system_time for pid, t in threads if t.id == pid}
    return {}


@cache
def _demo() -> dict[str, str]:
    return inline("demo", HOME / "demo")["outputs"]


@cache
def _footage() -> np.ndarray:
    return read_frames(next(Path(_demo()["world"]).glob("v2/full_scale/*val*")), range(400))


def _videos() -> str:
    """No two are alike, or they would share their frames."""
    for number in range(VIDEOS):
        if not (path := HOME / f"videos/{number:04d}.mp4").exists():
            shift, first = divmod(number, 300)
            frames = np.roll(_footage()[first : first + FRAMES], shift, axis=2)
            write_video(path, frames, options=QUICKLY)
    return str(HOME / "videos")


def _uneven_videos() -> str:
    if not (folder := HOME / "uneven-videos").exists():
        hour = [_footage()[index % len(_footage())] for index in range(3600 * 30)]
        write_video(HOME / "hour.mp4", hour, options=QUICKLY)
        shutil.copytree(_videos(), folder, ignore=lambda _, names: sorted(names)[20:])
        (HOME / "hour.mp4").rename(folder / "hour.mp4")
    return str(folder)


def _labelled(videos: str) -> Manifest:
    """With labels, a run fuses and scores four variants, and so has the most files."""
    classes = Manifest.load(_demo()["manifest"]).classes
    label = {
        "x1": 8,
        "y1": 8,
        "x2": 40,
        "y2": 40,
        "noun": classes.nouns[0],
        "verb": classes.verbs[0],
    }
    names = [f"{number:04d}" for number in range(VIDEOS)]
    table = pl.DataFrame({"video": names, "frame": 30, "split": "val", "ttc": 1, **label})
    table.write_csv(labels := str(HOME / "labels.csv"))
    return ingest_videos(videos, labels=labels, classes=_demo()["annotations"])


def _finished() -> tuple[str, str]:
    store, manifest = HOME / "idle", HOME / "manifest"
    if not (store / "reports").exists():
        _labelled(_videos()).save(str(manifest))
        _sta_run(str(store) if store.exists() else _fresh_store("idle"), str(manifest))
    return str(store), str(manifest)


def _fresh_store(name: str) -> str:
    _demo()
    shutil.rmtree(HOME / name, ignore_errors=True)
    for folder in ("weights", "database"):
        shutil.copytree(HOME / "demo" / folder, HOME / name / folder)
    return str(HOME / name)


def _upload(folder: Path, url: str) -> None:
    paths = [path for path in folder.rglob("*") if path.is_file()]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda p: files.copy(str(p), f"{url}/{p.relative_to(folder)}"), paths))


@contextmanager
def _s3() -> Iterator[str]:
    with S3Server(HOME / "s3") as server:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            del os.environ[name]
        os.environ.update(server.environment)
        yield f"s3://{BUCKET}"
