"""Every command and stage, by command line and by Python, on a small world and one ten times that.

The models are the demo's, trained for one epoch: this times what surrounds them. `cases` choose
among `cli`, `python`, `small` and `large`.
"""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.footage import FOLDER, repeated
from benchmarks.measure import PeakMemory, timed
from sta_core import evaluation
from sta_core.datasets.ego4d import ingest_ego4d
from sta_core.settings.pipeline import WorldSettings
from sta_flows import api
from sta_tasks.jobs import Runner
from sta_tasks.world import World

SCALES, VIDEOS, VISITS, SEED = {"small": 1, "large": 10}, 6, 4, 7
MODELS = ("staformer", "zones", "encoder", "hands", "hotspots")
SETTINGS = (
    "demo",
    *(f"train.{model}.epochs={2 if model == 'hands' else 1}" for model in MODELS),
    "forecaster.min_score=0.1",
    "tune.trials=10",
)
STA = str(Path(sys.executable).with_name("sta"))


@dataclass(frozen=True)
class Command:
    name: str
    words: tuple[str, ...]
    call: Callable[[], Any]


def run(*cases: str) -> dict[str, Any]:
    interfaces = [name for name in ("cli", "python") if name in cases] or ["cli", "python"]
    sizes = [name for name in SCALES if name in cases] or list(SCALES)
    results: dict[str, Any] = {"data": "generated"}
    for interface in interfaces:
        measured = {size: dict(_measure(interface, SCALES[size])) for size in sizes}
        names = measured[sizes[0]]
        results[interface] = {name: {s: measured[s].get(name) for s in sizes} for name in names}
    return results


def _measure(interface: str, scale: int) -> Iterator[tuple[str, dict[str, Any]]]:
    count = VIDEOS * scale
    world = World(str(FOLDER / "commands"), WorldSettings(count, count, VISITS), SEED)
    Runner().run("world", world.jobs())
    with TemporaryDirectory(prefix="sta-") as folder:
        first = min(Path(world.root, "v2/full_scale").iterdir())
        video, outputs = str(repeated(first, scale, Path(folder, "video.mp4"))), {}
        for command in _commands(world.root, folder, video, outputs):
            result, cost = _by_command_line(command) if interface == "cli" else _by_call(command)
            if isinstance(result, dict):
                outputs |= result.get("outputs", {})
                tallies = result.get("stages", {}).items()
                cost["stages"] = {name: t["seconds"] for name, t in tallies if t["computed"]}
            yield command.name, cost
    if interface == "cli":
        seconds, _ = timed(lambda: subprocess.run([STA, "--help"], capture_output=True), 5)
        yield "--help", {"seconds": seconds}


def _commands(source: str, folder: str, video: str, outputs: dict[str, str]) -> Iterator[Command]:
    """In order. `outputs` has those of the commands so far."""
    manifest, store = f"{folder}/manifest", f"{folder}/store"

    def flow(name: str, *first: str, more: tuple[str, ...] = (), **named: str) -> Command:
        verb, named = name.split()[0], {"manifest": manifest, "store": store, **named}
        arguments = (*first, *SETTINGS, *more)
        options = (word for key, value in named.items() for word in (f"--{key}", value))
        return Command(
            name, (verb, *arguments, *options), lambda: getattr(api, verb)(*arguments, **named)
        )

    def single(verb: str, *more: str) -> Command:
        arguments, out = (video, *SETTINGS, *more), f"{folder}/{verb}.png"
        return Command(
            verb,
            (verb, *arguments, "--store", store, "--out", out),
            lambda: getattr(api, verb)(*arguments, store=store, out=out),
        )

    def scoring(verb: str) -> Command:
        pair = outputs["submission"], outputs["annotations"]
        return Command(verb, (verb, *pair), lambda: getattr(evaluation, verb)(*pair))

    ingest = ("ingest", "ego4d", source, "--out", manifest)
    yield Command("ingest", ingest, lambda: ingest_ego4d(source).save(manifest))
    yield flow("train", "all")
    yield from map(flow, ("rebuild", "run", "run again", "doctor", "hotspots", "tune"))
    yield flow("submit", more=("split=val", "fusion.guesses=4"))
    yield flow("report", video=f"world1-{SEED}-val-000")
    for verb in ("status", "gc"):
        yield Command(verb, (verb, "--store", store), partial(getattr(api, verb), store))
    yield from map(scoring, ("evaluate", "check"))
    yield single("zones", f"weights.zones={outputs['zones']}")
    yield single("hands")


def _by_command_line(command: Command) -> tuple[Any, dict[str, Any]]:
    with (
        subprocess.Popen([STA, *command.words, "--json"], stdout=subprocess.PIPE) as child,
        PeakMemory(child.pid) as peak,
    ):
        seconds, (printed, _) = timed(child.communicate)
    if child.returncode:
        sys.exit(f"sta {command.name} failed: {printed.decode()}")
    return json.loads(printed), {"seconds": seconds, "peak_gb": peak.gb}


def _by_call(command: Command) -> tuple[Any, dict[str, Any]]:
    """All calls share this process, as in a user's program, so its memory counts in each."""
    with PeakMemory(os.getpid()) as peak:
        seconds, result = timed(command.call)
    return result, {"seconds": seconds, "peak_gb": peak.gb}
