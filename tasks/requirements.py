"""Find the weights and the database that a flow needs, before it does any work."""

import logging
import shlex
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from sta_core import limits
from sta_core.affordances.database import Database, read_database
from sta_core.classes import Classes
from sta_core.encoders.hub import EGOVLP_TOKENIZER, SMALL_FILES, model_folder
from sta_core.errors import BadVideos, StaError, noting, raise_bad_videos, raise_faults
from sta_core.names import incomplete
from sta_core.settings.loading import describe, load_settings, stated_keys
from sta_core.settings.models import (
    EGOVLP,
    IMPORTED,
    SMALL,
    TRAINED,
    DetectorSettings,
    EgoVlpSettings,
    EncoderSettings,
    ForecasterSettings,
    SiameseSettings,
    StaformerSettings,
)
from sta_core.settings.pipeline import Settings
from sta_core.store import files
from sta_core.store.keys import whole_digest
from sta_core.store.weights import Weights, latest, pretrained, read_weights
from sta_core.video.extracted import is_extracted
from sta_core.video.shards import Shard
from sta_core.video.views import View
from sta_tasks.workspace import Workspace

log = logging.getLogger(__name__)


def require_all(*finders: Callable[[], Any]) -> list[Any]:
    """Their results, or one error that names everything that is lacking."""
    found, faults, bad_videos = [], list[str](), None
    for find in finders:
        with noting(faults):
            try:
                found.append(find())
            except BadVideos as error:
                bad_videos = error
                raise
    # A flow can go on without some videos, if they are all that it lacks.
    if bad_videos and len(faults) == 1:
        raise bad_videos
    raise_faults("Nothing was run", faults)
    return found


def require_labels(space: Workspace) -> None:
    if space.manifest.labels_of("train").is_empty():
        raise StaError("The manifest's train split has no labels")
    if absent := space.manifest.absent_videos("train"):
        log.warning("%s", incomplete(absent, "The train split"))


def check_resolution(space: Workspace, shards: list[Shard], model: StaformerSettings) -> None:
    if space.settings.frames.upscale:
        return
    videos, still = {shard.video for shard in shards}, View(model.still_size)
    enlarged = [video for video in videos if video.is_reduced and still.scale(*video.file_size) > 1]
    small = {
        video.video: "{} is {}x{}".format(video.url, *video.file_size)
        for video in enlarged
        if not is_extracted(video.url)
    }
    if count := len(enlarged) - len(small):
        log.warning(
            "%d videos' extracted frames are enlarged for STAformer, which costs accuracy", count
        )
    cure = "Ingest the original, or set frames.upscale=true, which costs accuracy."
    raise_bad_videos(
        f"These reduced copies are smaller than STAformer's still of {model.still_size} pixels",
        {video: f"{size}, too small. {cure}" for video, size in small.items()},
    )


def find_staformer(space: Workspace) -> Weights[StaformerSettings]:
    way_round = ", or `sta import staformer FILE`"
    weights = _trained(space, "staformer", "staformer", StaformerSettings, way_round)
    check_classes(space, weights)
    return weights


def find_ensemble(space: Workspace) -> list[Weights[StaformerSettings]]:
    """The main STAformer, and then the others. Only their classes must agree."""
    members = [find_staformer(space)]
    for url in space.settings.weights.ensemble:
        weights = read_weights(files.absolute(url), "staformer", StaformerSettings)
        members.append(space.used.model(f"staformer {len(members) + 1}", weights))
        if difference := members[0].classes.difference(members[-1].classes):
            raise StaError(f"{url} has other classes than {members[0].location}: {difference}")
    return members


def check_classes(space: Workspace, weights: Weights[StaformerSettings]) -> None:
    if space.manifest.classes:
        subject = f"The classes of {weights.location} and of the manifest"
        _agree(weights.classes, space.manifest.classes, subject, space.command("train staformer"))


def find_egovlp(space: Workspace, way_round: str) -> Weights[EgoVlpSettings]:
    url = _chosen(space.settings.weights.egovlp, f"{space.store}/weights/{EGOVLP}")
    if not (url and files.exists(url)):
        cure = shlex.join(["sta", "import", EGOVLP, "EgoVLPv2.pth", "--store", space.store])
        raise StaError(
            f"There are no EgoVLPv2 weights at {url or space.store}. Run `{cure}`, or {way_round}."
        )
    return space.used.model(EGOVLP, read_weights(url, EGOVLP, EgoVlpSettings))


class Start(NamedTuple):
    """What STAformer's training starts from. `digests` identify all of those weights."""

    settings: StaformerSettings
    digests: list[str]
    checkpoint: Weights[StaformerSettings] | None = None
    egovlp: Weights[EgoVlpSettings] | None = None
    hub_models: tuple[str, ...] = ()


def find_start(space: Workspace) -> Start:
    if chosen := space.settings.train.staformer.start:
        return _start_from_checkpoint(space, chosen)
    settings = space.settings.staformer
    found = [pretrained(name, None) for name in settings.hub_models]
    digests, pins = [each.digest for each in found], tuple(each.location for each in found)
    if settings.video_encoder != EGOVLP:
        return Start(settings, digests, hub_models=pins)
    egovlp = find_egovlp(space, "choose another staformer.video_encoder")
    settings = replace(settings, video_tower=egovlp.settings.tower)
    _honour(space, "staformer", settings, egovlp.location, "with staformer.video_encoder=small")
    return Start(settings, [*digests, egovlp.digest], egovlp=egovlp, hub_models=pins)


def _start_from_checkpoint(space: Workspace, chosen: str) -> Start:
    """Its own settings hold, but for those that the user states."""
    if not files.exists(url := files.absolute(chosen)):
        raise StaError(f"There are no weights to start from at {url}")
    weights = space.used.model("start", read_weights(url, "staformer", StaformerSettings))
    settings = load_settings(*space.layers, base=Settings(staformer=weights.settings)).staformer
    for name in ("image_encoder", "video_encoder"):
        if (asked := getattr(settings, name)) != (held := getattr(weights.settings, name)):
            raise StaError(f"staformer.{name} is {asked}, but {url} holds {held}. Leave one out.")
    return Start(settings, [weights.digest], weights)


def find_siamese(space: Workspace) -> Weights[SiameseSettings]:
    if (settings := space.settings.siamese).head == "cosine":
        return space.used.model("zones", pretrained(settings.trunk, settings))
    way_round = ", or `sta import zones FILE`, or set siamese.head=cosine"
    return _trained(space, "zones", "siamese", SiameseSettings, way_round)


def find_encoder(space: Workspace) -> Weights[EncoderSettings]:
    if (settings := space.settings.encoder).model == SMALL:
        return _trained(space, "encoder", "encoder", EncoderSettings)
    if settings.model == EGOVLP:
        egovlp = find_egovlp(space, "choose another encoder.model")
        model_folder(EGOVLP_TOKENIZER, SMALL_FILES)
        return Weights(egovlp.location, egovlp.digest, settings)
    return space.used.model("encoder", pretrained(settings.model, settings))


def find_detector(space: Workspace) -> Weights[DetectorSettings]:
    if table := space.settings.hotspots.detections:
        url, sized = files.absolute(table), replace(space.settings.detector, model=IMPORTED)
        return space.used.model("hands", Weights(url, whole_digest(url, limits.TABLE_BYTES), sized))
    if (settings := space.settings.detector).model == TRAINED:
        return _trained(space, "hands", "detector", DetectorSettings)
    return space.used.model("hands", pretrained(settings.model, settings))


def detector_name(detector: Weights[DetectorSettings]) -> str:
    """Tables of detections count as one detector: each split may have its own."""
    return IMPORTED if detector.settings.model == IMPORTED else detector.identity


def find_memory(space: Workspace) -> tuple[Database, Weights[EncoderSettings]]:
    """The database, and the encoder that queries it."""
    cure = f"{space.command('rebuild')}, or set fusion.affordances=false"
    url = _chosen(space.settings.affordances.database, f"{space.store}/database")
    if not (url and files.exists(url)):
        raise StaError(f"There is no affordance database at {url or space.store}. Run {cure}.")
    database, encoder = read_database(url), find_encoder(space)
    if space.manifest.classes:
        _agree(
            database.classes,
            space.manifest.classes,
            "The database's and the manifest's classes",
            cure,
        )
    if database.grouping:
        _honour(space, "zones", database.grouping, url, cure)
    if database.encoder_identity != encoder.identity:
        raise StaError(
            f"The database was built with one encoder ({database.encoder_name}), and this run's "
            f"({encoder.settings.model}) differs in weights or settings. "
            f"Use the same, or run {cure}."
        )
    space.used.database = {"location": url, "key": database.key}
    return database, encoder


def check_memory_fits(space: Workspace, database: Database, classes: Classes) -> None:
    """An unlabelled manifest has no classes to hold both against."""
    cure = f"{space.command('rebuild')} on the manifest that STAformer was trained on"
    _agree(database.classes, classes, "The database's and STAformer's classes", cure)


def find_hotspot_models(
    space: Workspace,
) -> tuple[Weights[DetectorSettings], Weights[ForecasterSettings]]:
    way_round = ", or set fusion.hotspots=false"
    forecaster = _trained(space, "hotspots", "forecaster", ForecasterSettings, way_round)
    detector = find_detector(space)
    if forecaster.fed_by != detector_name(detector):
        raise StaError(
            "The hotspot forecaster learned from another detector's boxes. Use the same detector "
            f"settings, or run {space.command('train hotspots')}{way_round}."
        )
    return detector, forecaster


def _chosen(setting: str, folder: str) -> str | None:
    return files.absolute(setting) if setting else latest(folder)


def _trained[S](
    space: Workspace, name: str, section: str, kind: type[S], way_round: str = ""
) -> Weights[S]:
    url = _chosen(getattr(space.settings.weights, name), f"{space.store}/weights/{name}")
    cure = space.command(f"train {name}")
    if not (url and files.exists(url)):
        raise StaError(
            f"There are no {name} weights at {url or space.store}. Run {cure}{way_round}."
        )
    weights = read_weights(url, name, kind)
    _honour(space, section, weights.settings, url, cure)
    return space.used.model(name, weights)


def _honour(space: Workspace, section: str, actual: Any, url: str, cure: str) -> None:
    """Weights and databases carry their own settings. One that the user stated must agree."""
    stated, wanted = stated_keys(*space.layers), getattr(space.settings, section)
    pairs = zip(describe(wanted, f"{section}."), describe(actual), strict=True)
    for (key, asked, _), (_, made_with, _) in pairs:
        if key in stated and asked != made_with:
            raise StaError(
                f"{key} is {asked}, but {url} was made with {made_with}. "
                f"Leave that setting out, or run {cure}."
            )


def _agree(one: Classes, other: Classes, subject: str, cure: str) -> None:
    if difference := one.difference(other):
        raise StaError(f"{subject} differ: {difference}. Run {cure}.")
