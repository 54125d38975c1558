"""Every command and stage, by command line and by Python, at three sizes.

`usual` is the demo's world, and `large` ten times that. The models are the demo's, trained for an
epoch or two: this times what surrounds them. `cases` choose among the sizes, `cli` and `python`.
"""

import json
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from functools import partial
from itertools import chain
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from benchmarks.accuracy.worlds import generated
from benchmarks.footage import FOLDER, repeated
from benchmarks.speed.interfaces import Command
from sta_core import evaluation
from sta_core.datasets.ego4d import ingest_ego4d
from sta_core.settings.pipeline import Settings, WorldSettings
from sta_flows import api
from sta_tasks.engine.resources import start_dask


class Size(NamedTuple):
    """`scale` is that of the inputs besides the world: a video, a checkpoint and a scene."""

    world: WorldSettings
    scale: float


DEMO = WorldSettings()
SIZES = {
    "small": Size(WorldSettings(6, 6, 4), 0.5),
    "usual": Size(DEMO, 1),
    "large": Size(WorldSettings(10 * DEMO.train_videos, 10 * DEMO.val_videos, DEMO.visits), 10),
}
SEED = 7
# A checkpoint with so many words has 150 MB.
WORDS = 300_000
MODELS = ("staformer", "zones", "encoder", "hands", "hotspots")
SETTINGS = (
    "demo",
    *(f"train.{model}.epochs={2 if model == 'hands' else 1}" for model in MODELS),
    "forecaster.min_score=0.1",
    "tune.trials=10",
)


def run(*cases: str) -> dict[str, Any]:
    interfaces = [name for name in ("cli", "python") if name in cases] or ["cli", "python"]
    sizes = [name for name in SIZES if name in cases] or list(SIZES)
    results: dict[str, Any] = {"data": "generated"}
    for interface in interfaces:
        for size in sizes:
            # A fresh process, which has neither the imports nor the memory of the case before.
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                costs = pool.submit(_measure, interface, size, _world(size)).result()
            for name, cost in costs.items():
                results.setdefault(interface, {}).setdefault(name, {})[size] = cost
    return results


def _world(size: str) -> str:
    """Rendered once, and kept."""
    settings = Settings(SEED, world=SIZES[size].world)
    return generated(str(FOLDER / "commands"), settings, start_dask).world[0].root


def _measure(interface: str, size: str, source: str) -> dict[str, Any]:
    scale, outputs, costs = SIZES[size].scale, dict[str, str](), {}
    with TemporaryDirectory(prefix="sta-") as folder:
        first = min(Path(source, "v2/full_scale").iterdir())
        video = str(repeated(first, max(round(scale), 1), Path(folder, "video.mp4")))
        for command in chain(_commands(source, folder, video, outputs), _others(folder, size)):
            made, costs[command.name] = command.measure(interface)
            outputs |= made
            print(interface, size, command.name, json.dumps(costs[command.name]), file=sys.stderr)
    return costs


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


def _others(folder: str, size: str) -> Iterator[Command]:
    """Those that need no manifest. Their inputs take PyTorch to make, so they come last."""
    from benchmarks.speed import scene_commands
    from tests import released

    world, scale = SIZES[size]
    tensors = released.tensors("egovlp", word_embeddings=round(WORDS * scale))
    file, store = released.save_checkpoint(f"{folder}/EgoVLPv2.pth", tensors), f"{folder}/more"
    del tensors
    words = ("import", "egovlp", file, "--store", store)
    yield Command("import", words, lambda: api.import_weights("egovlp", file, store=store))
    yield from scene_commands.commands(folder, scale, SEED)
    # Beyond rendering the world, it repeats `train`, `rebuild` and `run`.
    if size == "small":
        settings = (*SETTINGS, *(f"world.{key}={value}" for key, value in asdict(world).items()))
        words = ("demo", *settings, "--store", store)
        yield Command("demo", words, lambda: api.demo(*settings, store=store))
