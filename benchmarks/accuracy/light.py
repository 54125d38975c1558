"""The `light` preset's STAformer on the generated world, with pretrained DINOv2-small."""

from typing import Any

from benchmarks.accuracy.worlds import MODEL_ALONE, space_of
from sta_core.evaluation.metric import METRICS
from sta_core.world.catalogue import TEST_SEEDS
from sta_flows.commands import perform

# The preset's own schedule is made for a few dozen samples.
SCHEDULE = ("epochs=6", "batch_size=16", "validate=false")


def run(*settings: str) -> dict[str, Any]:
    space = space_of(seed := TEST_SEEDS[0])
    schedule = (f"train.staformer.{setting}" for setting in SCHEDULE)
    layers = ["light", f"seed={seed}", *MODEL_ALONE, *schedule, *settings]
    request = {"store": space.store, "manifest": space.manifest_url, "settings": layers}
    trained = perform({**request, "command": "train", "model": "staformer"}, None)
    layers.append(f"weights.staformer={trained['outputs']['staformer']}")
    scores = perform({**request, "command": "run"}, None)["metrics"]["model"]
    return {"data": "generated", "seed": seed, **{name: scores[name] for name in METRICS}}
