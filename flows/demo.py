"""Generate a world, then take the ordinary path: ingest, train, rebuild, predict."""

from dataclasses import replace
from typing import Any

from sta_core.datasets.manifest import Manifest
from sta_core.store import files
from sta_flows.predict import predict
from sta_flows.rebuild import rebuild
from sta_flows.train import train
from sta_tasks.engine.stage import Flow
from sta_tasks.workspace import Workspace
from sta_tasks.world import Ingest, RandomListing, World


def demo(space: Workspace) -> Flow[dict[str, Any]]:
    yield [ingest := ingested_world(space)]
    space = replace(space, manifest=Manifest.load(ingest.manifest), manifest_url=ingest.manifest)
    yield from train(space, "all")
    if space.settings.fusion.affordances:
        yield from rebuild(space)
    result = yield from predict(space)
    if result["split"] == "val":
        yield [baseline := space.stage(RandomListing, ingest)]
        result["random_listing"] = files.read_json(baseline.url)["noun"]
    result["outputs"] |= {"world": ingest.world[0].root, "manifest": ingest.manifest}
    return result


def ingested_world(space: Workspace) -> Ingest:
    return space.stage(Ingest, tuple(space.each(World, World.files(space.settings.world))))
