"""The commands as users run them: their own process, and a real Dask cluster."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import psutil

from tests.helpers import ROOT, SHARED, TINY, computed, dump, needs_shared
from tests.processes import processes_in, sta


def test_the_demo_runs_on_dask_and_cleans_up(tmp_path):
    first = sta("demo", TINY[1], "workers=2", "--json", cwd=tmp_path)
    assert first.returncode == 0, first.stderr
    assert "Traceback" not in first.stderr
    result = json.loads(first.stdout)
    assert computed(result) == set(result["stages"])
    with closing(sqlite3.connect(tmp_path / "prefect/prefect.db")) as prefect:
        assert prefect.execute("SELECT state_name FROM flow_run").fetchall() == [("Completed",)]
    assert psutil.wait_procs(processes_in(tmp_path), timeout=10)[1] == []

    second = sta("demo", TINY[1], cwd=tmp_path)
    assert "Starting Dask" in first.stderr
    assert "Starting Dask" not in second.stderr
    for row in ("model alone", "with affordances", "with hotspots", "with both", "generated data"):
        assert row in second.stdout

    manifest, annotations = (result["outputs"][name] for name in ("manifest", "annotations"))
    options = ("--manifest", manifest, "--store", "sta-demo", "--out", "entry.zip")
    assert sta("submit", *TINY, "split=val", *options, cwd=tmp_path).returncode == 0
    assert sta("check", tmp_path / "entry.zip", annotations).stdout == "No faults\n"
    scores = sta("evaluate", tmp_path / "entry.zip", annotations, "--json")
    assert json.loads(scores.stdout) == result["metrics"]["fused"]


def test_check_exits_non_zero_with_the_faults(tiny_demo, tmp_path):
    checked = sta("check", dump(tmp_path / "s.json", {"results": {}}), tiny_demo.annotations)
    assert checked.returncode == 1
    assert checked.stdout.count("missing uid") == 36


@needs_shared
def test_the_leaderboard_s_figures_show_only_when_they_differ():
    for case, shown in (("plain", False), ("empty-lists", True)):
        files = (
            SHARED / f"cases/metric/{case}.{kind}.json" for kind in ("submission", "annotations")
        )
        assert ("leaderboard script" in sta("evaluate", *files).stdout) == shown


def test_planning_imports_neither_torch_nor_an_orchestrator():
    heavy = {"torch", "prefect", "distributed"}
    code = f"import sys, sta_flows.cli, sta_flows.api; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "set()\n"
