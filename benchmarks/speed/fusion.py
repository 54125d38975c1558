"""Stored candidates at real size: what they lose, what they weigh, and how fast they are fused.

All data is generated. `python -m benchmarks fusion fidelity` or `speed` runs one half.
"""

import json
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl
import torch

from benchmarks import simulation
from benchmarks.footage import CLIPS
from benchmarks.measure import PeakMemory
from sta_core.evaluation.metric import METRICS, top5_map
from sta_core.fusion.fuse import fuse
from sta_core.report.pictures import jpeg
from sta_core.settings.candidates import CandidateSettings
from sta_core.settings.pipeline import FusionSettings
from sta_core.staformer.columns import as_columns
from sta_core.staformer.selection import Outputs, keep_best
from sta_core.store.schemas import CANDIDATES, DATABASE, HOTSPOTS, LABELS, PRIORS
from sta_core.video import read_frames
from sta_tasks.affordances import THUMBNAIL_WIDTH

SHARD, FIDELITY_SAMPLES, SPEED_SAMPLES, DISTINCT_SHARDS, ZONES = 30, 4500, 47_000, 40, 50_000


def run(*halves: str) -> dict[str, Any]:
    parts = {"fidelity": fidelity, "speed": speed}
    return {"data": "generated", **{name: parts[name]() for name in halves or parts}}


def candidates(samples: list[simulation.Sample], count: int, nouns: int) -> pl.DataFrame:
    outputs = Outputs(*map(torch.stack, zip(*(sample.outputs for sample in samples), strict=True)))
    present = torch.ones_like(outputs.ttc, dtype=torch.bool)
    found = keep_best(outputs, present, lambda boxes: boxes, count, nouns)
    return CANDIDATES.frame(as_columns(found, [sample.uid for sample in samples]))


def fidelity(count: int = FIDELITY_SAMPLES) -> dict[str, Any]:
    """Against fusing every proposal, with every noun's own box."""
    usual, fused, labels = CandidateSettings(), defaultdict(list), []
    sizes = {
        "stored": (usual.proposals, usual.nouns),
        "all": (simulation.PROPOSALS, simulation.NOUNS),
    }
    for start in range(0, count, SHARD):
        samples = [simulation.sample(number) for number in range(start, start + SHARD)]
        labels += [sample.label for sample in samples]
        context = simulation.context_of(samples)
        for name, size in sizes.items():
            table = candidates(samples, *size)
            for decoding in ("joint", "paper"):
                fused[decoding, name].append(
                    fuse(table, context, FusionSettings(decoding=decoding))
                )
    scores: dict[str, Any] = defaultdict(dict)
    for (decoding, name), tables in fused.items():
        found = top5_map(pl.concat(tables), simulation.labels_of(labels))
        scores[decoding][name] = {metric: found[metric] for metric in METRICS}
    gap = max(abs(s["stored"][m] - s["all"][m]) for s in scores.values() for m in METRICS)
    return {"samples": count, **scores, "largest_gap": gap}


def speed() -> dict[str, Any]:
    """Fusion, gathering and scoring with intervals, from stored shards, on a real cluster."""
    with TemporaryDirectory(prefix="sta-") as folder:
        stored = _write_shards(folder)
        scores, outputs, variants = (
            _measured(folder, case) for case in ("scores", "outputs", "variants")
        )
    size = stored / scores["samples"] / 1e3
    return {**scores, "kb_a_sample": size, "then_outputs": outputs, "four_variants": variants}


def _measured(*arguments: str) -> dict[str, Any]:
    started, command = (
        time.perf_counter(),
        [sys.executable, "-m", "benchmarks.speed.fusing", *arguments],
    )
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child, PeakMemory(child.pid) as peak:
        result = json.loads(child.communicate()[0])
    return {
        **result,
        "seconds_with_start_and_stop": time.perf_counter() - started,
        "peak_gb": peak.gb,
    }


def _write_database(url: str) -> None:
    """With thumbnails of real frames. The report reads no descriptors, so there are none."""
    frames = read_frames(CLIPS / "order_error_0.mp4", range(100))
    thumbnails = [jpeg(frame, THUMBNAIL_WIDTH, np.array(simulation.SIZE)) for frame in frames]
    zone = {
        "video": "video",
        "frames": [1],
        "narrations": ["C takes a cup"],
        "nouns": [1, 2],
        "verbs": [3],
    }
    columns = {name: [zone.get(name)] * ZONES for name in DATABASE.columns}
    DATABASE.write(url, columns | {"zone": range(ZONES), "thumbnail": thumbnails * (ZONES // 100)})


def _write_shards(folder: str) -> int:
    """Generating is slow, so a few shards repeat under other uids. Gives the candidates' bytes."""
    usual, distinct, labels = CandidateSettings(), [], []
    for start in range(0, DISTINCT_SHARDS * SHARD, SHARD):
        samples = [simulation.sample(number) for number in range(start, start + SHARD)]
        context, own = (
            simulation.context_of(samples),
            simulation.labels_of([s.label for s in samples]),
        )
        nothing = pl.lit([], pl.List(pl.Float32))
        zones, halves = (
            np.random.default_rng(start).integers(ZONES, size=(SHARD, 6)).tolist(),
            pl.lit([0.5] * 6),
        )
        priors = context.priors.with_columns(
            zones=pl.Series(zones), similarities=halves, weights=halves
        )
        table = candidates(samples, usual.proposals, usual.nouns)
        distinct.append((table, priors, context.hotspots.with_columns(paths=nothing), own))
    for shard in range(-(-SPEED_SAMPLES // SHARD)):
        uid = pl.format(f"video{shard // 3:04d}_{shard}_{{}}", pl.col("uid").str.tail(7)).alias(
            "uid"
        )
        *tables, own = (table.with_columns(uid) for table in distinct[shard % DISTINCT_SHARDS])
        for kind, table in zip((CANDIDATES, PRIORS, HOTSPOTS), tables, strict=True):
            kind.write(f"{folder}/{kind.name}/{shard}.parquet", table)
        labels.append(own)
    _write_database(f"{folder}/database.parquet")
    LABELS.write(f"{folder}/labels.parquet", pl.concat(labels))
    return sum(path.stat().st_size for path in Path(folder, "candidates").iterdir())
