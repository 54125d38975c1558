"""The table of stage versions is current, and no stage's outputs have changed under its version.

With STA_STORE_OUTPUTS=1, as in `make outputs`, it stores those of the stages whose version rose.
"""

import json
import os
from pathlib import Path

import cv2
import numpy as np
import polars as pl
import pytest
from safetensors.numpy import load_file

from benchmarks.scene_files import stand_ins, write_room
from benchmarks.scene_room import film
from sta_flows import scene
from sta_tasks.engine import versions
from sta_tasks.engine.runner import Runner
from tests.helpers import ROOT, inline
from tests.stage_versions import current_table
from tests.stored import unpack_first_release

STORED = ROOT / "tests/stored/outputs.json"
SMALL_SCENE = ("demo", str(Path(__file__).with_name("every_setting.yaml")))
BRIEF = [f"train.{model}.epochs=1" for model in ("zones", "encoder", "hotspots", "staformer")]


def test_the_table_has_every_stage_s_fingerprint():
    recorded = json.loads(versions.TABLE.read_text())
    assert recorded == current_table(), "Run `make versions`, as docs/stages.md says."


def numbers_in(value):
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return [number for part in parts for number in numbers_in(part)]
    if isinstance(value, bytes):
        return [cv2.imdecode(np.frombuffer(value, np.uint8), cv2.IMREAD_UNCHANGED).mean()]
    return [len(value)] if isinstance(value, str) else [value] * (value is not None)


def summary(url):
    """The count and the mean size of each column's numbers. None for a file without any."""
    if url.endswith(".parquet"):
        columns = pl.read_parquet(url).to_dict(as_series=False)
    elif url.endswith(".safetensors"):
        columns = {"weights": [tensor.ravel().tolist() for tensor in load_file(url).values()]}
    elif url.endswith(".json") and "/manifests/" not in url:
        columns = {"values": json.loads(Path(url).read_text())}
    else:
        return None
    sizes = {name: np.abs(np.array(numbers_in(own), float)) for name, own in columns.items()}
    finite = {name: own[np.isfinite(own)] for name, own in sizes.items()}
    return {
        name: [len(own), float(f"{own.mean():.4g}")] for name, own in finite.items() if len(own)
    }


@pytest.fixture
def outputs(tmp_path, monkeypatch):
    """The first output of each stage. Models predict with stored weights, which no CPU changes."""
    example, first, plan = unpack_first_release(tmp_path), {}, Runner.plan

    def noting(runner, targets):
        for unit in (found := plan(runner, targets)).graph.units.values():
            first.setdefault(f"{type(unit).__module__}.{type(unit).__qualname__}", unit.url)
        return found

    def run(command, *settings, **named):
        own = {"base": example.settings, "manifest": example.manifest, **named}
        return inline(command, example.store, "frames.jpeg_quality=90", *settings, **own)

    monkeypatch.setattr(Runner, "plan", noting)
    submission = run("run")["outputs"]["submission"]
    run("run", "candidates.flip=true")
    run("run", f"candidates.submission={submission}")
    run("hotspots")
    run("rebuild")
    for model in ("hotspots", "zones", "encoder", "staformer", "hands"):
        run("train", *BRIEF, "train.hands.epochs=1", model=model)
    video, own = write_room(tmp_path / "new room", "room", footage := film(16, 18))
    with stand_ins(footage):
        scene.build(video, *SMALL_SCENE, *own, out=tmp_path / "new scene", store=example.store)
    return {name: found for name, url in sorted(first.items()) if (found := summary(url))}


def test_no_output_has_changed_under_its_version(outputs):
    table, stored = json.loads(versions.TABLE.read_text())["stages"], json.loads(STORED.read_text())
    if os.environ.get("STA_STORE_OUTPUTS"):
        for name, found in outputs.items():
            if stored.get(name, {}).get("version") != table[name]["version"]:
                stored[name] = {"version": table[name]["version"], "columns": found}
        lines = (f" {json.dumps(name)}: {json.dumps(stored[name])}" for name in outputs)
        STORED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    assert {n: own["version"] for n, own in stored.items()} == {
        n: table[n]["version"] for n in outputs
    }
    for name, found in outputs.items():
        expected = stored[name]["columns"]
        close = {column: pytest.approx(own, rel=0.02, abs=1e-4) for column, own in expected.items()}
        assert found == close, f"{name} gives other outputs. Raise its version."
