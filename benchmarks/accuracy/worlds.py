"""Flows on the generated world's test seeds, a core each. Their stores are kept between runs."""

import logging
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import numpy as np

from benchmarks.footage import FOLDER
from sta_core.datasets.manifest import Manifest
from sta_core.evaluation.metric import METRICS
from sta_core.settings.loading import load_settings
from sta_core.settings.pipeline import Settings
from sta_core.store.runs import Recorder
from sta_flows.commands import perform, request_for
from sta_flows.demo import ingested_world
from sta_tasks.engine.resources import Resources
from sta_tasks.engine.runner import Runner
from sta_tasks.engine.stage import Stage
from sta_tasks.engine.tracking import Tracker
from sta_tasks.workspace import Workspace
from sta_tasks.world import Ingest

# A core each, and the same arithmetic on any hardware.
PRESET = (
    "demo",
    "demo-long",
    "train.loaders=0",
    "train.precision=fp32",
)
MODEL_ALONE = ("fusion.affordances=false", "fusion.hotspots=false")


def compute(store: str, settings: Settings, targets: Sequence[Stage], workers: Any = None) -> None:
    with (
        Resources(settings, workers) as resources,
        Runner(store, Recorder(store, "benchmark"), Tracker(), resources).recording() as runner,
    ):
        runner.run(targets)


def generated(store: str, settings: Settings, workers: Any = None) -> Ingest:
    """The world is generated and ingested if it is not there yet."""
    compute(store, settings, [ingest := ingested_world(Workspace(store, settings))], workers)
    return ingest


def space_of(seed: int, *settings: str) -> Workspace:
    """`settings` go over PRESET."""
    layers, store = (*PRESET, f"seed={seed}", *settings), str(FOLDER / f"world-{seed}")
    manifest = generated(store, loaded := load_settings(*layers)).manifest
    return Workspace(store, loaded, layers, Manifest.load(manifest), manifest)


def flow(command: str, seed: int, *settings: str, model: str = "") -> dict[str, Any]:
    """In this process."""
    space = space_of(seed, *settings)
    return perform(
        request_for(command, space.store, space.layers, space.manifest_url, model=model), None
    )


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
