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

import polars as pl

from benchmarks import simulation
from benchmarks.measure import PeakMemory
from sta_core.evaluation.metric import METRICS, top5_map
from sta_core.fusion.fuse import fuse
from sta_core.settings.pipeline import CandidateSettings, FusionSettings
from sta_core.staformer.inference import as_columns
from sta_core.staformer.selection import keep_best
from sta_core.store.schemas import CANDIDATES, HOTSPOTS, LABELS, PRIORS

SHARD, FIDELITY_SAMPLES, SPEED_SAMPLES, DISTINCT_SHARDS = 30, 3000, 47_000, 40


def run(*halves: str) -> dict[str, Any]:
    parts = {"fidelity": fidelity, "speed": speed}
    return {"data": "generated", **{name: parts[name]() for name in halves or parts}}


def candidates(samples: list[simulation.Sample], count: int, nouns: int) -> pl.DataFrame:
    found = [keep_best(sample.outputs, lambda boxes: boxes, count, nouns) for sample in samples]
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
        started = time.perf_counter()
        command = [sys.executable, "-m", "benchmarks.fusing", folder]
        with (
            subprocess.Popen(command, stdout=subprocess.PIPE) as child,
            PeakMemory(child.pid) as peak,
        ):
            result = json.loads(child.communicate()[0])
    seconds = {"seconds_with_start_and_stop": time.perf_counter() - started}
    return {
        **result,
        **seconds,
        "kb_a_sample": stored / result["samples"] / 1e3,
        "peak_gb": peak.gb,
    }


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
        priors = context.priors.with_columns(zones=nothing, similarities=nothing, weights=nothing)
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
    LABELS.write(f"{folder}/labels.parquet", pl.concat(labels))
    return sum(path.stat().st_size for path in Path(folder, "candidates").iterdir())
