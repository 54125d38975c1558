"""Priors for 47,000 queries over 50,000 zones of 768 values, SigLIP's width. All are generated."""

from typing import Any

import numpy as np

from benchmarks.measure import timed
from sta_core.affordances.memory import Memory
from sta_core.classes import Classes
from sta_core.settings.pipeline import AffordanceSettings
from sta_core.store.schemas import DATABASE
from sta_tasks.affordances import QUERIES_A_SEARCH

ZONES, QUERIES, WIDTH, SHARD, TIMED_QUERIES = 50_000, 47_000, 768, 32, 300


def run() -> dict[str, Any]:
    random, settings = np.random.default_rng(0), AffordanceSettings()
    visual, text, queries = (_unit(random, count) for count in (ZONES, ZONES, QUERIES))
    nouns, verbs = (random.integers(count, size=(ZONES, 4)) for count in (128, 81))
    named = {
        "video": [f"video {zone // 40}" for zone in range(ZONES)],
        "nouns": nouns,
        "verbs": verbs,
    }
    zones = DATABASE.frame(
        dict.fromkeys(DATABASE.columns, [None] * ZONES) | named | {"visual": visual, "text": text}
    )
    build_seconds, memory = timed(lambda: Memory(zones, Classes.numbered(128, 81), on_gpu=True))

    def ours() -> list[dict[str, Any]]:
        shards = [(queries[start : start + SHARD], "new") for start in range(0, QUERIES, SHARD)]
        step = QUERIES_A_SEARCH // SHARD
        groups = (shards[start : start + step] for start in range(0, len(shards), step))
        return [priors for group in groups for priors in memory.recall(group, settings)]

    def sorting(query: np.ndarray) -> np.ndarray:
        evidence = np.zeros(128 + 81)
        for similarities in (visual @ query, text @ query):
            for zone in np.argsort(-similarities)[: settings.neighbours]:
                evidence[np.union1d(nouns[zone], 128 + verbs[zone])] += similarities[zone]
        return evidence

    seconds, found = timed(ours)
    bare, _ = timed(
        lambda: [index.search(queries, settings.neighbours) for index in memory.fast_indexes]
    )
    sorted_seconds, expected = timed(lambda: [sorting(query) for query in queries[:TIMED_QUERIES]])
    evidence = np.vstack([np.hstack([p["noun_evidence"], p["verb_evidence"]]) for p in found])
    baseline = sorted_seconds * QUERIES / TIMED_QUERIES
    return {
        "data": "generated",
        "seconds": seconds + build_seconds,
        "baseline": {"seconds": baseline, "timed_queries": TIMED_QUERIES},
        "bare_faiss_seconds": bare,
        "same_evidence": bool(np.allclose(evidence[:TIMED_QUERIES], expected, atol=1e-5)),
        "speedup": baseline / (seconds + build_seconds),
        "over_bare_faiss": (seconds + build_seconds) / bare,
    }


def _unit(random: np.random.Generator, count: int) -> np.ndarray:
    vectors = random.standard_normal((count, WIDTH), np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
