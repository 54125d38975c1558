"""What affordances and hotspots add on the generated world, and that shuffling them removes it."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from benchmarks.accuracy.worlds import compute, flow, on_every_core, over_seeds, space_of, trained
from sta_core.affordances.memory import Memory
from sta_core.evaluation.metric import top5_map
from sta_core.fusion.fuse import Context, fuse
from sta_core.store.schemas import DATABASE, EMBEDDINGS, PRIORS
from sta_core.store.tables import matrix
from sta_core.world.catalogue import TEST_SEEDS
from sta_flows.inference import infer


def prepared(seed: int, *settings: str) -> list[str]:
    """Trains every model and builds the database. Gives the settings that select them."""
    chosen = list(settings)
    for model in ("zones", "encoder", "hands", "hotspots", "staformer"):
        chosen.append(trained(model, seed, *chosen))
    flow("rebuild", seed, *chosen)
    return chosen


def study(seed: int, *settings: str) -> dict[str, Any]:
    chosen, random = prepared(seed, *settings), np.random.default_rng(seed)
    space = space_of(seed, *chosen)
    found = infer(space, "val")
    compute(space.store, space.settings, found.shards)
    lift, recalls = found.shards[0].lift.values, [unit.refinements[0] for unit in found.shards]
    shards = [(unit.candidates.read(), unit.context()) for unit in found.shards]
    candidates = pl.concat(table for table, _ in shards)
    priors, hotspots = (
        pl.concat(getattr(c, name) for _, c in shards) for name in ("priors", "hotspots")
    )

    # Each zone takes another's nouns and verbs, and each sample another's hotspot.
    zones = DATABASE.read(recalls[0].database.url)
    zones = zones.with_columns(pl.col("nouns", "verbs").gather(random.permutation(len(zones))))
    queries = EMBEDDINGS.read_all([unit.embeddings.url for unit in recalls])
    (recalled,) = Memory(zones, found.classes).recall(
        [(matrix(queries["embedding"]), "")], space.settings.affordances
    )
    labels = space.manifest.labels_of("val")
    # No forecast can do better than the next object's own centre.
    centres = {axis: pl.concat_list(pl.mean_horizontal(f"{axis}1", f"{axis}2")) for axis in "xy"}
    plain = Context(shards[0][1].size, verb_lift=lift)
    variants = {
        "model": plain,
        "affordances": replace(plain, priors=priors),
        "hotspots": replace(plain, hotspots=hotspots),
        "both": replace(plain, priors=priors, hotspots=hotspots),
        "shuffled database": replace(
            plain, priors=PRIORS.frame({"uid": queries["uid"].to_list(), **recalled})
        ),
        "shuffled hotspots": replace(
            plain, hotspots=hotspots.with_columns(pl.col("uid").shuffle(seed))
        ),
        "true hotspots": replace(plain, hotspots=labels.select("uid", **centres)),
    }
    scores = {
        decoding: {
            name: top5_map(
                fuse(candidates, context, replace(space.settings.fusion, decoding=decoding)), labels
            )
            for name, context in variants.items()
        }
        for decoding in ("joint", "paper")
    }
    return {**scores, "forecasts": flow("hotspots", seed, *chosen)["forecasts"]["methods"]}


def run(*settings: str) -> dict[str, Any]:
    seeds = on_every_core(study, [(seed, *settings) for seed in TEST_SEEDS])
    tables = {
        decoding: {
            name: over_seeds([s[decoding][name] for s in seeds]) for name in seeds[0][decoding]
        }
        for decoding in ("joint", "paper")
    }
    return {
        "data": "generated",
        "seeds": TEST_SEEDS,
        **tables,
        "forecasts": [s["forecasts"] for s in seeds],
    }
