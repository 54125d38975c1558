"""Scene search on a generated room: fitting and rendering against the paper's field, and queries.

Besides the usual CASES, `search` builds three rooms and scores them, and `recipes` searches real
clips. A number among the cases is the seconds that the baseline trains for.
"""

import platform
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import Mock

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.measure import timed
from benchmarks.scene_room import BALL, HAND, SECONDS, Footage, ball_at, film, lens
from benchmarks.speed import scene_baseline
from benchmarks.speed.scene_baseline import NeuralDiff
from benchmarks.speed.scene_query import time_queries, units
from sta_core.scenes.cameras import bounds_of
from sta_core.scenes.features import Distillation, FeatureField
from sta_core.scenes.field import Field
from sta_core.scenes.fitting import Colours, fit
from sta_core.scenes.indexing import index_rows, render
from sta_core.scenes.rays import Rays, Rig
from sta_core.settings.scenes import FeatureSettings, FieldSettings, IndexSettings
from sta_core.training.checkpoint_manager import CheckpointManager
from sta_core.training.devices import pick_device, uses_bf16

CASES = ("fit", "render", "defaults", "query")
DEVICE = pick_device("auto")
ON_GPU = DEVICE.type == "cuda"
# The field's losses were weighed on seed 0.
SEED, FRAMES, HEIGHT, HELD_OUT = 7, 80, 45, np.arange(80) % 8 == 4
ROOM_FIELD = FieldSettings(size=HEIGHT, resolution=128, bins=32, samples=12, rays=1024, steps=600)
BUDGETS = [round(10 * 2 ** (step / 2)) for step in range(15)]
# The paper's batch on a GPU. On a CPU that would leave the baseline too few steps.
BASELINE_SECONDS, BASELINE_RAYS, BASELINE_CHUNK = (25, 1024, 8192) if ON_GPU else (480, 64, 64)
FRAME_SHAPE = (256, 456) if ON_GPU else (72, 128)


def run(*cases: str) -> dict[str, Any]:
    seconds = next((float(case) for case in cases if case.isdigit()), BASELINE_SECONDS)
    cases = tuple(case for case in cases if not case.isdigit()) or CASES
    footage = film(FRAMES, HEIGHT, SEED)
    name = torch.cuda.get_device_name() if ON_GPU else platform.machine()
    result: dict[str, Any] = {"device": name, "threads": torch.get_num_threads()}
    if "fit" in cases:
        result["fit"] = race(footage, seconds)
        result["speedup"] = result["fit"]["speedup"]
    if "render" in cases:
        result["render"] = time_rendering(footage)
    if "defaults" in cases:
        result["defaults"] = time_defaults(footage)
    if "query" in cases:
        result["query"] = time_queries()
    if "search" in cases:
        result["search"] = score_rooms()
    if "recipes" in cases:
        from benchmarks.accuracy.scene_recipes import find_steps

        result["recipes"] = find_steps()
    return result


def race(footage: Footage, seconds: float) -> dict[str, Any]:
    """The baseline trains for about `seconds`. Ours trains afresh, ever longer, until as good."""
    settings = replace(ROOM_FIELD, rays=16_384) if ON_GPU else ROOM_FIELD
    # The first steps of each load kernels, and the next say how many fit in the time.
    fit_field(footage, replace(settings, steps=3))
    _, few, more = (fit_baseline(footage, steps)[0] for steps in (2, 5, 65 if ON_GPU else 15))
    steps = max(round(seconds * (60 if ON_GPU else 10) / max(more - few, 1e-3)), 1)
    slow, baseline = fit_baseline(footage, min(steps, round(seconds * 300)))
    with torch.autocast(DEVICE.type, torch.bfloat16, uses_bf16(DEVICE)):
        goal = psnr(footage, lambda rays: baseline(rays)["colours"], BASELINE_CHUNK)
    tries = []
    for budget in BUDGETS:
        fast, field = fit_field(footage, replace(settings, steps=budget))
        reached = psnr(footage, lambda rays, field=field: field(rays).colours)
        tries.append({"steps": budget, "seconds": fast, "psnr": reached})
        if reached >= goal or fast > slow / 10:
            break
    full_seconds, field = fit_field(footage, settings)
    return {
        "baseline": {"steps": steps, "rays": BASELINE_RAYS, "seconds": slow, "psnr": goal},
        "tries": tries,
        "speedup": slow / fast if reached >= goal else None,
        "full": {"steps": settings.steps, "seconds": full_seconds, **quality(footage, field)},
    }


def fit_field(footage: Footage, settings: FieldSettings) -> tuple[float, Field]:
    def build() -> Field:
        return Field(settings, bounds_of(footage.cameras[~HELD_OUT], footage.points, SECONDS))

    return _fit(footage, build, settings.rays, settings.steps, settings.learning_rate, "fp32")


def fit_baseline(footage: Footage, steps: int) -> tuple[float, NeuralDiff]:
    rate = scene_baseline.LEARNING_RATE
    return _fit(footage, lambda: _baseline(footage), BASELINE_RAYS, steps, rate, "auto")


def psnr(
    footage: Footage,
    colours: Callable[[Rays], Tensor],
    chunk: int = 4096,
    frames: np.ndarray = HELD_OUT,
) -> float:
    rig, truth = Rig(footage.cameras[frames]).to(DEVICE), footage.frames[frames] / 255
    with torch.inference_mode():
        numbers = torch.arange(rig.pixel_count, device=DEVICE).split(chunk)
        seen = torch.cat([colours(rig(some)) for some in numbers]).cpu().numpy()
    return float(-10 * np.log10(np.mean((seen.reshape(truth.shape) - truth) ** 2)))


def quality(footage: Footage, field: Field, frames: np.ndarray = HELD_OUT) -> dict[str, Any]:
    """On held-out frames: PSNR, each stream's IoU, and how far the ball's points are from it."""
    rig, things = Rig(footage.cameras[frames]).to(DEVICE), footage.things[frames]
    with torch.inference_mode():
        seen = field(rays := rig(torch.arange(rig.pixel_count, device=DEVICE)))
        points = rays.at(seen.surface(seen.weights.sum(0))[:, None]).view(*things.shape, 3).cpu()
    streams = seen.shares.argmax(0).view(things.shape).cpu().numpy()
    truths = {"background": things < BALL, "objects": things == BALL, "actor": things == HAND}
    misses = [
        np.linalg.norm(np.median(own.numpy()[shown], 0) - ball_at(time))
        for own, shown, time in zip(points, things == BALL, rig.times.tolist(), strict=True)
        if shown.any()
    ]
    return {
        "psnr": psnr(footage, lambda rays: field(rays).colours, frames=frames),
        "iou": {
            name: float((truth & (streams == k)).sum() / (truth | (streams == k)).sum())
            for k, (name, truth) in enumerate(truths.items())
        },
        "ball_metres": {"median": float(np.median(misses)), "worst": float(max(misses))},
    }


def time_rendering(footage: Footage) -> dict[str, Any]:
    """One feature frame. Neither field's work depends on its weights, so they are untrained."""
    rig = Rig(replace(footage.cameras[:1], lens=lens(FRAME_SHAPE))).to(DEVICE)
    baseline, numbers = _baseline(footage).to(DEVICE).eval(), torch.arange(rig.area, device=DEVICE)

    @torch.inference_mode()
    def slowly(numbers: Tensor = numbers) -> Tensor:
        with torch.autocast(DEVICE.type, torch.bfloat16, uses_bf16(DEVICE)):
            return torch.cat([baseline.features(rig(n)) for n in numbers.split(BASELINE_CHUNK)])

    slowly(numbers[:BASELINE_CHUNK])
    result = {"shape": FRAME_SHAPE, "baseline_seconds": _timed(slowly, 2 if ON_GPU else 1)[0]}
    bounds, features = baseline.bounds, FeatureSettings()
    for name, settings in {"room": ROOM_FIELD, "default": FieldSettings()}.items():
        basis = torch.eye(features.width, scene_baseline.FEATURES)
        ours = FeatureField(Field(settings, bounds), features, basis).to(DEVICE).eval()
        fast = _timed(lambda ours=ours: render(ours, rig, range(1)), 5)[0]
        result[name] = {"seconds": fast, "speedup": result["baseline_seconds"] / fast}
    return result


def time_defaults(footage: Footage) -> dict[str, float]:
    """Seconds for one step, or one frame, of each stage of a field at its default size."""
    count, features, index = 100 if ON_GPU else 4, FeatureSettings(), IndexSettings()
    fitting, field = fit_field(footage, FieldSettings(steps=count))
    vectors = [units(HAND, scene_baseline.FEATURES) for _ in footage.things]
    task = Distillation(field, features, footage.cameras, footage.things, vectors)
    distilling = _train(lambda: task, count, features.learning_rate, "fp32")[0]
    cameras = replace(footage.cameras[:count], lens=lens((index.size, index.size * 16 // 9)))
    rows = index_rows(task.features, cameras, np.arange(len(cameras)), index.regions)
    return {
        "field_step": fitting / count,
        "features_step": distilling / count,
        "index_frame": _timed(lambda: list(rows))[0] / len(cameras),
    }


def score_rooms() -> dict[str, Any]:
    from benchmarks.scene_files import stand_ins, write_room
    from sta_flows import scene

    with TemporaryDirectory() as folder:
        scenes = [Path(folder, f"room{seed}") for seed in range(SEED, SEED + 3)]
        for seed, place in enumerate(scenes, SEED):
            video, settings = write_room(place, place.name, footage := film(FRAMES, HEIGHT, seed))
            with stand_ins(footage):
                scene.build(video, *room_settings(), *settings, out=place, store=f"{folder}/store")
        with stand_ins(footage):
            return scene.evaluate(scenes)


def room_settings() -> list[str]:
    field = [f"scene.field.{key}={value}" for key, value in vars(ROOM_FIELD).items()]
    features = ["resolution=48", "channels=8", "rays=1024", "steps=200"]
    return [*field, *(f"scene.features.{line}" for line in features), "scene.index.regions=16"]


def _baseline(footage: Footage) -> NeuralDiff:
    cameras = footage.cameras[~HELD_OUT]
    times = torch.tensor(cameras.times, dtype=torch.float32)
    return NeuralDiff(bounds_of(cameras, footage.points, SECONDS), times)


def _fit(
    footage: Footage, build: Callable[[], nn.Module], rays: int, steps: int, rate: float, kind: str
) -> tuple[float, Any]:
    def task() -> Colours:
        return Colours(build(), footage.cameras[~HELD_OUT], footage.frames[~HELD_OUT], rays)

    seconds, fitted = _train(task, steps, rate, kind)
    return seconds, fitted.field


def _train(task: Callable[[], nn.Module], steps: int, rate: float, kind: str) -> tuple[float, Any]:
    # Neither side keeps checkpoints.
    checkpoints = Mock(CheckpointManager, **{"resume.return_value": 0, "due.return_value": False})
    checkpoints.note = lambda *_: None
    return _timed(lambda: fit("field", task, steps, rate, checkpoints, "", precision=kind))


def _timed(work: Callable[[], Any], rounds: int = 1) -> tuple[float, Any]:
    def finished() -> Any:
        result = work()
        if ON_GPU:
            torch.cuda.synchronize()
        return result

    return timed(finished, rounds)
