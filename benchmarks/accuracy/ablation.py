"""The paper's Table 5 on the generated world. Each row trains once for each test seed."""

from typing import Any

from benchmarks.accuracy.worlds import MODEL_ALONE, flow, on_every_core, over_seeds, trained
from sta_core.world.catalogue import TEST_SEEDS

# The small encoders always train, so C1, which differs from C2 in that alone, is left out.
ROWS = {
    "A1 image only": ("video_encoder=none",),
    "A2 image encoder on each frame": ("video_encoder=per_frame", "pooling=mean", "fusion=sum"),
    "B1 mean, sum": ("pooling=mean", "fusion=sum"),
    "B2 conv, sum": ("pooling=conv", "fusion=sum"),
    "B3 frame-guided, sum": ("fusion=sum", "heads=1"),
    "C2 frame-guided, dual, one head": ("heads=1",),
    "C3 frame-guided, image queries": ("fusion=image_queries", "heads=1"),
    "C4 frame-guided, video queries": ("fusion=video_queries", "heads=1"),
    "C5 frame-guided, dual": (),
}
MAIN_ROWS = ("C5", "B1", "A1")
# For every row. A tower that starts from nothing is slow to find the hand's speed in half a second.
CLIP = ("staformer.clip_frames=4", "staformer.clip_seconds=1.2")


def settings_of(row: str) -> list[str]:
    return [f"staformer.{setting}" for setting in ROWS[row]]


def score(row: str, seed: int) -> dict[str, float]:
    settings = (*MODEL_ALONE, *CLIP, *settings_of(row))
    return flow("run", seed, *settings, "paper", trained("staformer", seed, *settings))["metrics"][
        "model"
    ]


def run(*wanted: str) -> dict[str, Any]:
    """`wanted` are rows' labels, such as B2, or `all`."""
    labels = {row.split()[0]: row for row in ROWS}
    rows = list(ROWS) if wanted == ("all",) else [labels[label] for label in wanted or MAIN_ROWS]
    cases = [(row, seed) for row in rows for seed in TEST_SEEDS]
    scores = dict(zip(cases, on_every_core(score, cases), strict=True))
    table = {row: over_seeds([scores[row, seed] for seed in TEST_SEEDS]) for row in sorted(rows)}
    return {"data": "generated", "seeds": TEST_SEEDS, "rows": table}
