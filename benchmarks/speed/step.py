"""A training step of the full-size STAformer with random weights, against the plain one's.

Both use the paper's 8 samples a step and its trained layers. `cases` are micro-batch sizes.
"""

from contextlib import nullcontext
from typing import Any

import numpy as np
import torch

from benchmarks.measure import timed
from benchmarks.networks import hardware, random_staformer, shard_of
from benchmarks.speed.plain import plainly
from sta_core.settings.models import StaformerSettings
from sta_core.settings.training import TrainSettings
from sta_core.training.devices import fitting_examples, pick_device, uses_bf16

DEVICE, RECIPE = pick_device("auto"), TrainSettings().staformer
# Each of the six scales is drawn alike on both sides. A CPU takes minutes for one step.
STEPS, SAMPLES = (6, RECIPE.batch_size) if DEVICE.type == "cuda" else (1, 1)


def run(*cases: str) -> dict[str, Any]:
    model = random_staformer(StaformerSettings()).to(DEVICE).train()
    results = {}
    for size in map(int, cases or (fitting_examples(DEVICE),)):
        size = max(part for part in range(1, size + 1) if SAMPLES % part == 0)
        ours, plain = (_step(model, size, way) for way in (False, True))
        results[size] = {
            "ours": ours,
            "plain": plain,
            "speedup": plain["seconds"] / ours["seconds"],
        }
    speedup = next(iter(results.values()))["speedup"]
    about = {"data": "generated", "hardware": hardware(DEVICE), "samples": SAMPLES}
    return {**about, "speedup": speedup, "by_micro_batch": results}


def _step(model: Any, size: int, plain: bool) -> dict[str, float]:
    stills, clips = (frames.read(slice(0, size)) for frames in shard_of(model.settings, size))
    labels = {
        "boxes": np.float32([[[300, 200, 460, 330], [600, 420, 680, 520]]] * size),
        "nouns": np.array([[3, 40]] * size),
        "verbs": np.array([[7, 12]] * size),
        "ttcs": np.float32([[0.4, 1.3]] * size),
    }
    arrays = {"still": stills[:, 0], "clip": clips, **labels}
    batch = {name: torch.from_numpy(array).to(DEVICE) for name, array in arrays.items()}
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    optimiser = torch.optim.Adam(trained, 1e-7, weight_decay=RECIPE.weight_decay, fused=True)

    def steps() -> None:
        for step in range(STEPS):
            for piece in range(SAMPLES // size):
                torch.manual_seed(step * SAMPLES + piece)
                with torch.autocast(DEVICE.type, torch.bfloat16, uses_bf16(DEVICE)):
                    loss = sum(model.losses(batch).values())
                (loss * size / SAMPLES).backward()
            optimiser.step()
            optimiser.zero_grad()
            assert loss.isfinite()

    if on_gpu := DEVICE.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
    with plainly(model) if plain else nullcontext():
        result = {"seconds": timed(steps, 1 + on_gpu)[0] / STEPS}
    return result | ({"peak_gib": torch.cuda.max_memory_allocated() / 2**30} if on_gpu else {})
