"""Build the affordance database from a manifest's train split."""

from collections import defaultdict
from functools import partial
from typing import Any

from sta_core.affordances.database import read_database
from sta_core.affordances.moments import describe_moments
from sta_core.settings.models import SiameseSettings
from sta_core.store import catalog, files
from sta_core.store.keys import key_of
from sta_core.store.schemas import DATABASE
from sta_core.video.archive import Archive
from sta_core.video.views import encoder_view, zones_view
from sta_core.zones.grouping import frames_to_group
from sta_tasks.affordances import Descriptors, Embeddings, ZoneDatabase, Zones
from sta_tasks.engine.stage import Flow
from sta_tasks.models import find_encoder, find_siamese, require_all, require_labels
from sta_tasks.workspace import Workspace


def rebuild(space: Workspace) -> Flow[dict[str, Any]]:
    space = space.for_training()
    require_labels(space)
    shards, siamese, encoder = require_all(
        partial(space.shards, "train"), partial(find_siamese, space), partial(find_encoder, space)
    )
    embeddings, manifest = defaultdict(list), space.manifest
    for unit in space.each(Embeddings, space.view(shards, encoder_view(encoder.settings)), encoder):
        embeddings[unit.clips.video.video].append(unit)
    moments = describe_moments(manifest).partition_by("video", as_dict=True)
    descriptors = tuple(
        space.stage(Descriptors, zones, tuple(embeddings[video]), moments[video,], encoder)
        for zones in space.each(Zones, zone_frames(space, siamese.settings), siamese)
        if (video := zones.frames.video.video,) in moments
    )
    lost = {*(space.skipped.keys() & manifest.videos_of("train")), *manifest.absent_videos("train")}
    recipe = key_of(
        siamese.identity, space.settings.train.with_val, space.settings.frames.jpeg_quality
    )
    about = manifest.classes, tuple(sorted(lost)), space.provenance(with_labels=True), recipe
    database = space.stage(ZoneDatabase, descriptors, *about)

    yield from space.require_whole(descriptors, "database")
    if DATABASE.wrote(database.url) and (edited := read_database(database.url).key) != database.key:
        # Another tool has rewritten it in place. That copy is kept, under its own key.
        yield partial(files.move, database.url, f"{space.store}/database/{edited}.parquet")
    yield [database]
    yield partial(_publish, space.store, database.url, encoder.identities)
    return {"zones": read_database(database.url).zones, "outputs": {"database": database.url}}


def zone_frames(space: Workspace, siamese: SiameseSettings) -> list[Archive]:
    """Those of each whole training video that are grouped into zones."""
    view, quality = zones_view(siamese), space.settings.frames.jpeg_quality
    return [
        whole.archive(
            space.store,
            frames_to_group(whole, space.settings.zones),
            view.shape(whole.video.width, whole.video.height),
            quality,
        )
        for whole in space.shards("train", whole_videos=True)
    ]


def _publish(store: str, url: str, encoder: tuple[str, ...]) -> None:
    """It becomes the latest, and that of each schedule whose own was built in the same way."""
    catalog.point(store, catalog.DATABASE, catalog.LATEST, url)
    new = read_database(url)
    for name, current in catalog.names(store, catalog.DATABASE).items():
        if name.startswith(catalog.SCHEDULE) and DATABASE.wrote(current):
            old = read_database(current)
            if (
                (old.grouping, old.classes, old.recipe or new.recipe)
                == (new.grouping, new.classes, new.recipe)
                and old.encoder_identity in encoder
                and set(old.provenance.recordings) <= set(new.provenance.recordings)
            ):
                catalog.point(store, catalog.DATABASE, name, url)
