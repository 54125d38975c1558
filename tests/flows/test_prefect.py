"""What a Prefect user sees of a run, and when a run starts no Prefect at all."""

import json
import os
import signal
import time
from functools import partial

import httpx
import psutil

from sta_core.store.keys import content_identity
from sta_flows import api
from sta_tasks.engine import tracking
from tests.helpers import TINY
from tests.processes import ask_prefect, eventually, prefect_server, processes_in, sta, started


def options_of(library):
    return (*TINY, "--manifest", library.manifest, "--store", library.store)


def test_a_run_on_the_embedded_server_is_in_prefect_afterwards(library, tmp_path):
    library.run()
    settings = ("hotspots.points=3", "fusion.min_score=0.9999", "prefect=always")
    assert sta("run", *options_of(library), *settings, cwd=tmp_path).returncode == 0
    assert processes_in(tmp_path) == []
    with prefect_server(tmp_path) as url:
        (run,), (flow,) = (ask_prefect(url, f"{kind}/filter") for kind in ("flow_runs", "flows"))
        tasks = {task["name"]: task for task in ask_prefect(url, "task_runs/filter")}
        logs = ask_prefect(url, "logs/filter")
        graph = httpx.get(f"{url}/flow_runs/{run['id']}/graph-v2").raise_for_status().json()
    assert (flow["name"], run["state_name"]) == ("sta-run", "Completed")
    cached = {name for name, task in tasks.items() if task["state_name"] == "Cached"}
    assert cached == {"frames", "candidates", "embeddings", "priors", "hands", "support"}
    assert {task["state_type"] for task in tasks.values()} == {"COMPLETED"}
    nodes = dict(graph["nodes"])
    parents = {nodes[parent["id"]]["label"] for parent in nodes[tasks["fusion"]["id"]]["parents"]}
    assert {label.split(" ")[-1] for label in parents} == {"candidates", "priors", "hotspots"}
    assert any(log["level"] == 30 and "have no prediction" in log["message"] for log in logs)


def test_a_small_run_starts_no_prefect(library, tmp_path):
    assert sta("run", *options_of(library), cwd=tmp_path).returncode == 0
    assert not (tmp_path / "prefect").exists()


def test_a_setting_turns_it_off_even_for_the_demo(store, tmp_path):
    done = sta("demo", TINY[1], "prefect=never", "--store", store, "--json", cwd=tmp_path)
    assert json.loads(done.stdout)["stages"]["ingest"]["computed"] == 1
    assert not (tmp_path / "prefect").exists()


def test_a_run_that_proves_long_becomes_a_flow_and_an_empty_one_does_not(library, monkeypatch):
    told = []
    monkeypatch.setattr(tracking, "LONG_SECONDS", 0.6)
    monkeypatch.setattr("sta_tasks.engine.jobs.Job.seconds", 0)
    monkeypatch.setattr(
        tracking.Tracker, "_send", lambda own: told.extend(iter(own._events.get, None))
    )
    monkeypatch.setattr(
        "sta_tasks.frames.content_identity", lambda url: time.sleep(0.3) or content_identity(url)
    )
    api.run(*TINY, manifest=library.manifest, store=library.store)
    assert (told[0]["event"], told[-1]["event"], told[-1]["state"]) == ("flow", "end", "Completed")
    told.clear()
    api.run(*TINY, "prefect=always", manifest=library.manifest, store=library.store)
    assert told == []


def test_a_server_that_is_down_does_not_stop_the_run(library, tmp_path):
    variables = {"PREFECT_API_URL": "http://127.0.0.1:9/api", "PREFECT_CLIENT_MAX_RETRIES": "0"}
    done = sta("run", *options_of(library), cwd=tmp_path, **variables)
    assert (done.returncode, "Prefect could not record this run" in done.stderr) == (0, True)


def test_a_killed_run_shows_as_crashed(library, tmp_path, prefect_api):
    def states():
        runs = ask_prefect(prefect_api, "flow_runs/filter")
        return [r["state_name"] for r in runs if str(library.store) in json.dumps(r["parameters"])]

    words = ("run", "workers=1", *options_of(library))
    with started("sta", *words, cwd=tmp_path, PREFECT_API_URL=prefect_api) as driver:
        eventually(lambda: list(library.store.glob("frames/*.parquet")), 0.02)
        os.kill(driver.pid, signal.SIGKILL)
        eventually(lambda: states() == ["Crashed"])
    assert psutil.wait_procs(processes_in(tmp_path), timeout=30)[1] == []


def test_serve_checks_its_inputs_before_it_serves(library, tmp_path, prefect_api):
    serve = partial(sta, "serve", cwd=tmp_path, PREFECT_API_URL=prefect_api)
    refused = serve(*TINY, "--manifest", tmp_path / "nowhere", "--store", library.store)
    assert (refused.returncode, "nowhere" in refused.stderr, refused.stdout) == (1, True, "")
    (library.store / "database/latest.json").unlink()
    refused = serve(*options_of(library))
    assert (refused.returncode, "no affordance database" in refused.stderr) == (1, True)
    assert not list(library.store.rglob("schedule-*"))
