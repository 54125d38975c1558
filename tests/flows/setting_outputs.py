"""Run the flows that a setting can affect, and read what they wrote so that it can be compared."""

import hashlib
import json
import subprocess
import sys
import zipfile
from contextlib import contextmanager
from pathlib import Path

import polars as pl
from safetensors.numpy import load_file

from benchmarks.scene_files import stand_ins
from sta_core.settings.loading import load_settings
from sta_flows import scene
from tests.helpers import ROOT, inline

BASE = ("demo", str(Path(__file__).with_name("every_setting.yaml")))
PIPELINE = ("train", "rebuild", "run", "hotspots")
FLOWS = {
    "world.*": ("demo",),
    "seed": ("demo", "tune on the demo", "scene"),
    "rescan": ("train", "rebuild", "run on a growing folder"),
    "workers": PIPELINE,  # A worker would not have the scene's stand-in networks.
    "weights.verify_samples": ("import",),
    "train.machine*": ("train staformer",),
    "train.loaders": ("train staformer",),
    "scene.*": ("scene",),
    "train.precision": (*PIPELINE, "scene"),
    **dict.fromkeys(("train.*", "staformer.*", "siamese.*", "forecaster.*"), PIPELINE),
    "tune.*": ("train", "rebuild", "tune"),
    "encoder.*": (*PIPELINE, "tune", "scene"),
    "frames.*": (*PIPELINE, "tune", "scene"),
    "*.*": (*PIPELINE, "tune", "submit"),
    "*": (*PIPELINE, "tune", "submit", "scene"),
}
EVERY_FLOW = FLOWS["*"]


@contextmanager
def other_machine(store, layers, inputs):
    """Run the same training as the other of two machines, if the settings ask for one."""
    train = load_settings(*BASE, *layers).train
    if train.machines == 1:
        yield
        return
    code = (
        "import sys; from tests.helpers import inline; "
        "inline('train', sys.argv[1], manifest=sys.argv[2], base=sys.argv[3:], model='staformer')"
    )
    words = [store, inputs.manifest, *BASE, *layers, f"train.machine={1 - train.machine}"]
    with subprocess.Popen([sys.executable, "-c", code, *words], cwd=ROOT) as process:
        try:
            yield
            assert process.wait(120) == 0
        finally:
            process.kill()


def outputs_of(flows, folder, layers, inputs):
    """Run `flows` in order, with the store and the scene in `folder`, and read what they wrote."""
    store, results = folder / "store", {}

    def run(command, manifest=inputs.manifest, more=(), **named):
        return inline(command, store, *more, *layers, manifest=manifest, base=BASE, **named)

    for flow in flows:
        match flow:
            case "scene":
                results[flow] = scene_outputs(folder, layers, inputs)
                continue
            case "demo":
                result = run("demo", None)
                demo_manifest = result["outputs"]["manifest"]
            case "tune on the demo":
                result = run("tune", demo_manifest)
            case "train":
                result = run("train", model="all", name="mine")
            case "train staformer":
                with other_machine(store, layers, inputs):
                    result = run("train", model="staformer")
            case "hotspots" if not load_settings(*BASE, *layers).fusion.hotspots:
                continue  # `train all` then makes no forecaster.
            case "rebuild" if not load_settings(*BASE, *layers).fusion.affordances:
                continue
            case "rebuild":
                result = run("rebuild", name="mine")
            case "run on a growing folder":
                result = run("run", inputs.growing_folder)
            case "submit":
                result = run("submit", more=["split=val"])
            case "import":
                small = [f"staformer.{s}" for s in ("still_size=32", "heads=4", "test_proposals=4")]
                source = {"model": "staformer", "file": inputs.checkpoint}
                result = inline(
                    flow, store, *layers, manifest=inputs.manifest, base=small, **source
                )
            case _:
                result = run(flow)
        files = {name: content(Path(url)) for name, url in result["outputs"].items()}
        results[flow] = files | {name: result[name] for name in FINDINGS if name in result}
    return results


# The parts of a result that are computed from the data. The others describe the run.
FINDINGS = ("split", "metrics", "forecasts", "tuned", "held_out", "verified", "trained_on")


def scene_outputs(folder, layers, inputs):
    (video, room), out = inputs.room, folder / "scene"
    searching = [layer for layer in layers if layer.startswith("scene.search.")]
    with stand_ins(inputs.footage):
        scene.build(video, *BASE, *room, *layers, out=out, store=folder / "store")
        hits = scene.search(out, "wash ball", *searching, sounds=["low hum"])["hits"]
        scores = scene.evaluate([out], *searching)

    def resolved(value):
        if isinstance(value, dict):
            return {name: resolved(part) for name, part in value.items()}
        if isinstance(value, list):
            return [resolved(part) for part in value]
        is_file = isinstance(value, str) and value.endswith((".parquet", ".safetensors"))
        return content(out / value) if is_file else value

    return resolved(json.loads((out / "scene.json").read_text())) | {"hits": hits, "scores": scores}


def content(path):
    """A digest of an output, without its name, its metadata or its timings."""
    if path.is_dir() or path.suffix == ".html":
        assert path.exists()
        return None
    if path.suffix == ".parquet":
        table = pl.read_parquet(path)
        data = repr((table.schema, table.rows())).encode()
    elif path.suffix == ".safetensors":
        tensors = sorted(load_file(path).items())
        data = b"".join(f"{name}{t.shape}".encode() + t.tobytes() for name, t in tensors)
    elif path.suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            data = b"".join(name.encode() + archive.read(name) for name in archive.namelist())
    else:
        data = path.read_bytes()
    return hashlib.sha256(data).hexdigest()
