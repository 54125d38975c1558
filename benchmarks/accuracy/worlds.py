"""Flows on the generated world's test seeds, a core each. Their stores are kept between runs."""

import logging
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import numpy as np

from benchmarks.footage import FOLDER
from sta_core.datasets.manifest import Manifest
from sta_core.evaluation.metric import METRICS
from sta_core.settings.loading import load_settings
from sta_flows.commands import perform
from sta_tasks.jobs import Runner
from sta_tasks.workspace import Workspace
from sta_tasks.world import World

# A core each, and the same arithmetic on any hardware.
PRESET = (
    "demo",
    "demo-long",
    "train.loaders=0",
    "train.precision=fp32",
)
MODEL_ALONE = ("fusion.affordances=false", "fusion.hotspots=false")


def space_of(seed: int, *settings: str) -> Workspace:
    """`settings` go over PRESET. The world is generated if it is not there yet."""
    layers, runner = (*PRESET, f"seed={seed}", *settings), Runner()
    loaded = load_settings(*layers)
    world = World(str(FOLDER / f"world-{seed}"), loaded.world, seed)
    runner.run("world", world.jobs())
    runner.run("ingest", [world.ingest_job()])
    return Workspace(
        world.store, world.manifest_url, Manifest.load(world.manifest_url), loaded, layers
    )


def flow(command: str, seed: int, *settings: str, model: str = "") -> dict[str, Any]:
    """In this process."""
    space = space_of(seed, *settings)
    request = {"command": command, "store": space.store, "settings": list(space.layers)}
    return perform({**request, "manifest": space.manifest_url, "model": model}, Runner())


def trained(model: str, seed: int, *settings: str) -> str:
    """The setting that selects these weights, whichever are the store's latest by then."""
    return f"weights.{model}={flow('train', seed, *settings, model=model)['outputs'][model]}"


def on_every_core(work: Callable[..., Any], arguments: Iterable[tuple[Any, ...]]) -> list[Any]:
    """Small models train faster side by side than on several threads each."""
    os.environ.update(OMP_NUM_THREADS="1", POLARS_MAX_THREADS="1", OPENCV_FOR_THREADS_NUM="1")
    with ProcessPoolExecutor(mp_context=get_context("spawn"), initializer=_show_logs) as pool:
        return [future.result() for future in [pool.submit(work, *each) for each in arguments]]


def over_seeds(scores: list[dict[str, float]]) -> dict[str, Any]:
    means = {name: float(np.mean([seed[name] for seed in scores])) for name in METRICS}
    return {**means, "seeds": [{name: seed[name] for name in METRICS} for seed in scores]}


def _show_logs() -> None:
    logging.basicConfig(level=logging.INFO, format="%(message)s")
