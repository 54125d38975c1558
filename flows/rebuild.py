"""Build the affordance database from a manifest's train split."""

from functools import partial
from typing import Any

from sta_core.affordances.database import read_database
from sta_core.video.views import encoder_view
from sta_tasks.affordances import database_job, descriptor_jobs, embedding_jobs
from sta_tasks.frames import frame_jobs
from sta_tasks.jobs import Runner
from sta_tasks.requirements import find_encoder, find_siamese, require_all, require_labels
from sta_tasks.workspace import Workspace
from sta_tasks.zones import zone_frames, zone_jobs


def rebuild(space: Workspace, runner: Runner) -> dict[str, Any]:
    space = space.for_training()
    require_labels(space)
    shards, siamese, encoder = require_all(
        partial(space.shards, "train"), partial(find_siamese, space), partial(find_encoder, space)
    )
    archives = zone_frames(space, siamese.settings)
    views = space.view(shards, encoder_view(encoder.settings))
    zones, embeddings = zone_jobs(space, siamese, archives), embedding_jobs(space, encoder, views)
    descriptors = descriptor_jobs(space, encoder, archives, zones, embeddings)
    database = database_job(space, encoder, descriptors)

    runner.run("frames", frame_jobs(archives + [clips.archive for clips in views]))
    runner.run("zones", zones, "model")
    runner.run("embeddings", embeddings, "model")
    runner.run("descriptors", descriptors, "model")
    space.require_whole("database")
    runner.run("database", [database], "driver")
    runner.publish(database.url)
    return {"zones": read_database(database.url).zones, "outputs": {"database": database.url}}
