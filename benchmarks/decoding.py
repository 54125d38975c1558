"""Joint decoding against the paper's, and against two fairer rivals, on the generated world.

All rows share one trained model a seed: the distribution head does not touch the rest of it. All
are scored on the validation videos that `sta tune` did not fit on.
"""

from typing import Any

import polars as pl

from benchmarks.modules import prepared
from benchmarks.worlds import flow, on_every_core, over_seeds, space_of
from sta_core.evaluation.metric import top5_map
from sta_core.store.schemas import PREDICTIONS
from sta_core.world.catalogue import TEST_SEEDS

# The defaults, in place of the demo's own: Eq. 3 and 4 as written, and the authors' hotspot width.
UNWEIGHTED = ("fusion.affordance_nouns=1", "fusion.affordance_verbs=1", "fusion.hotspot_width=0.15")
STEPS, DECAYS = (0.2, 0.3, 0.4, 0.5), (0.01, 0.1, 0.3, 0.6, 0.9)


def with_offsets(predictions: pl.DataFrame, step: float, decay: float) -> pl.DataFrame:
    copies = (
        predictions.with_columns(
            pl.col("ttc") + place * step, pl.col("score") * decay ** abs(place)
        )
        for place in (0, -1, 1, -2, 2)
    )
    return pl.concat(copies)


def study(seed: int, *settings: str) -> dict[str, Any]:
    chosen = prepared(seed, *settings)

    def predicted(*layers: str) -> pl.DataFrame:
        return PREDICTIONS.read(flow("run", seed, *chosen, *layers)["outputs"]["predictions"])

    ours = flow("tune", seed, *chosen)
    theirs = flow("tune", seed, *chosen, "paper", "tune.fixed=[fusion.decoding]")
    manifest = space_of(seed).manifest
    held = manifest.samples.filter(pl.col("video").is_in(ours["held_out_videos"]))
    scored, fitted = (
        manifest.labels_of("val").join(held, on="uid", how=how) for how in ("semi", "anti")
    )
    tuned = predicted("paper", theirs["outputs"]["preset"])
    offsets = max(
        (with_offsets(tuned, step, decay) for step in STEPS for decay in DECAYS),
        key=lambda predictions: top5_map(predictions, fitted)["overall"],
    )
    rows = {
        "paper": predicted("paper", *UNWEIGHTED),
        "paper, tuned": tuned,
        "paper, tuned, five time offsets": offsets,
        "default": predicted(*UNWEIGHTED),
        "default with the regressor": predicted(*UNWEIGHTED, "fusion.ttc_source=regressor"),
        "default, tuned": predicted(ours["outputs"]["preset"]),
    }
    return {name: top5_map(predictions, scored) for name, predictions in rows.items()}


def run(*settings: str) -> dict[str, Any]:
    seeds = on_every_core(study, [(seed, *settings) for seed in TEST_SEEDS])
    rows = {name: over_seeds([seed[name] for seed in seeds]) for name in seeds[0]}
    gain = rows["default"]["overall"] / rows["paper"]["overall"]
    return {"data": "generated", "seeds": TEST_SEEDS, "rows": rows, "overall_gain": gain}
