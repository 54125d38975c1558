"""Generate a world, then take the ordinary path: ingest, train, rebuild, predict."""

from typing import Any

from sta_core.datasets.manifest import Manifest
from sta_core.settings.pipeline import Settings
from sta_core.store import files
from sta_flows.predict import predict
from sta_flows.rebuild import rebuild
from sta_flows.train import train
from sta_tasks.jobs import Runner
from sta_tasks.workspace import Workspace
from sta_tasks.world import World


def demo(store: str, settings: Settings, layers: tuple[str, ...], runner: Runner) -> dict[str, Any]:
    world = World(store, settings.world, settings.seed)
    runner.run("world", world.jobs())
    runner.run("ingest", [world.ingest_job()], "driver")
    space = Workspace(
        store,
        world.manifest_url,
        Manifest.load(world.manifest_url),
        settings,
        layers,
        used=runner.used,
    )
    train(space, runner, "all")
    if settings.fusion.affordances:
        rebuild(space, runner)
    result = predict(space, runner)
    if result["split"] == "val":
        baseline = world.baseline_job(space.manifest)
        runner.run("baseline", [baseline], "driver")
        result["random_listing"] = files.read_json(baseline.url)["noun"]
    result["outputs"] |= {"world": world.root, "manifest": world.manifest_url}
    return result
