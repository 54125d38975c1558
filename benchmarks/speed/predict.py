"""Full-size STAformer with random weights, from stored frames to candidates, against a plain one.

Both sides get the same batches from the same reading threads. It uses a GPU where there is one.
`bf16`, `fp32` and `agreement` need only PyTorch's family; `light` and `stage` need the package,
and `all` adds them.
"""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import torch

from benchmarks.measure import timed
from benchmarks.networks import busy_share, hardware, random_staformer, shard_of
from benchmarks.speed.plain import plainly
from sta_core.settings.candidates import CandidateSettings
from sta_core.settings.models import StaformerSettings
from sta_core.staformer.inference import find_candidates, made_ready
from sta_core.staformer.selection import Candidates
from sta_core.training.devices import pick_device, uses_bf16

FULL, DEVICE = StaformerSettings(), pick_device("auto")
# Samples in each shard that is timed. Ego4D v2 has 57 in five annotated minutes.
SHARDS = {"cuda": (57, 23, 71, 40) * 2, "cpu": (2,)}[DEVICE.type]
USUAL = "bf16" if uses_bf16(DEVICE, "auto") else "fp32"

_weights = cache(random_staformer)


def run(*cases: str) -> dict[str, Any]:
    parts: dict[str, Callable[[], dict[str, Any]]] = {
        "bf16": lambda: compare("bf16"),
        "fp32": lambda: compare("fp32"),
        "agreement": agreement,
        "light": light,
        "stage": stage,
    }
    if cases in ((), ("all",)):
        cases = (USUAL, "fp32", "agreement", *(("light", "stage") if cases else ()))
    results = {name: parts[name]() for name in dict.fromkeys(cases)}
    headline = {"speedup": results[USUAL]["speedup"]} if USUAL in results else {}
    return {"data": "generated", "hardware": hardware(DEVICE), **headline, **results}


def compare(precision: str) -> dict[str, Any]:
    sizes = SHARDS if precision == USUAL else SHARDS[1:2] or SHARDS
    return _compared(*(_rate(FULL, precision, way, sizes) for way in (False, True)))


def light() -> dict[str, Any]:
    from sta_core.settings.loading import load_settings

    ours = _rate(load_settings("light").staformer, USUAL, False, SHARDS * 4)
    plain = _rate(FULL, USUAL, True, SHARDS)
    return {"ours": ours, "speedup": ours["samples_a_second"] / plain["samples_a_second"]}


def stage() -> dict[str, Any]:
    from benchmarks.speed.stage import time_stage

    ours = time_stage(_ready(FULL, USUAL), SHARDS)
    with plainly(model := _plain(FULL)):
        plain = time_stage(model, SHARDS)
    return _compared(ours, plain)


def agreement() -> dict[str, Any]:
    """In fp32. A near tie can change which proposals are kept, so rows are paired by box."""
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        (ours,), (plain,) = (_predictor(FULL, "fp32", way, (2,))() for way in (False, True))
    distances, partners = torch.cdist(plain.boxes.flatten(2), ours.boxes.flatten(2), torch.inf).min(
        2
    )
    paired, gaps = distances < 0.5, {}
    for name in ("noun_probabilities", "verb_probabilities", "ttc", "ttc_probabilities", "boxes"):
        theirs = getattr(ours, name)[torch.arange(len(partners))[:, None], partners]
        gaps[name] = (theirs - getattr(plain, name))[paired].abs().max().item()
    return {"paired_share": paired.float().mean().item(), "largest_gaps": gaps}


def _compared(ours: dict[str, float], plain: dict[str, float]) -> dict[str, Any]:
    speedup = ours["samples_a_second"] / plain["samples_a_second"]
    return {"ours": ours, "plain": plain, "speedup": speedup}


def _plain(settings: StaformerSettings) -> Any:
    return copy.deepcopy(_weights(settings)).to(DEVICE).eval()


def _ready(settings: StaformerSettings, precision: str) -> Any:
    model = copy.deepcopy(_weights(settings))
    return made_ready(model, DEVICE, CandidateSettings(precision=precision))


def _predictor(
    settings: StaformerSettings, precision: str, plain: bool, sizes: tuple[int, ...]
) -> Callable[[], list[Candidates]]:
    kept = replace(CandidateSettings(), precision=precision)
    shards = [shard_of(settings, size) for size in sizes]
    if not plain:
        model = _ready(settings, precision)
        return lambda: list(find_candidates(model, shards, kept))
    model = _plain(settings)

    def predict() -> list[Candidates]:
        with plainly(model):
            return list(find_candidates(model, shards, kept))

    return predict


@cache
def _rate(
    settings: StaformerSettings, precision: str, plain: bool, sizes: tuple[int, ...]
) -> dict[str, float]:
    """The better of two passes. The first also chooses kernels for each size of batch."""
    predict = _predictor(settings, precision, plain, sizes)
    if on_gpu := DEVICE.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
    first, second = (timed(predict)[0] for _ in range(2))
    rate = {"samples_a_second": sum(sizes) / min(first, second), "warm_up_seconds": first - second}
    if on_gpu:
        rate["peak_gib"] = torch.cuda.max_memory_allocated() / 2**30
    return rate | ({"gpu_busy": busy_share(predict)} if on_gpu and not plain else {})
