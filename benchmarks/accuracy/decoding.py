"""Joint decoding against the paper's, and against two fairer rivals, on the generated world.

All rows share one trained model a seed: the distribution head does not touch the rest of it. All
are scored on every validation video. A tuned row predicts each half as the other half fitted it.
"""

from typing import Any

import polars as pl

from benchmarks.accuracy.modules import prepared
from benchmarks.accuracy.worlds import flow, on_every_core, over_seeds, space_of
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

    labels, halves = space_of(seed).manifest.labels_of("val"), []
    for half in (0, 1):
        ours = flow("tune", seed, *chosen, f"tune.half={half}")
        theirs = flow(
            "tune", seed, *chosen, f"tune.half={half}", "paper", "tune.fixed=[fusion.decoding]"
        )
        held = pl.col("uid").str.contains_any(ours["held_out_videos"])
        tuned = predicted("paper", theirs["outputs"]["preset"])
        offsets = [with_offsets(tuned, step, decay) for step in STEPS for decay in DECAYS]
        fits = [top5_map(each, labels.filter(~held))["overall"] for each in offsets]
        fitted = {
            "paper, tuned": tuned,
            "paper, tuned, five time offsets": offsets[fits.index(max(fits))],
            "default, tuned": predicted(ours["outputs"]["preset"]),
        }
        halves.append({name: predictions.filter(held) for name, predictions in fitted.items()})
    rows = {
        "paper": predicted("paper", *UNWEIGHTED),
        "default": predicted(*UNWEIGHTED),
        "default with the regressor": predicted(*UNWEIGHTED, "fusion.ttc_source=regressor"),
        **{name: pl.concat(half[name] for half in halves) for name in halves[0]},
    }
    return {name: top5_map(predictions, labels) for name, predictions in rows.items()}


def run(*settings: str) -> dict[str, Any]:
    seeds = on_every_core(study, [(seed, *settings) for seed in TEST_SEEDS])
    rows = {name: over_seeds([seed[name] for seed in seeds]) for name in seeds[0]}
    gain = rows["default"]["overall"] / rows["paper"]["overall"]
    return {"data": "generated", "seeds": TEST_SEEDS, "rows": rows, "overall_gain": gain}
