"""Find the weights and the database that a flow needs, before it does any work."""

import logging
import shlex
from collections.abc import Callable
from dataclasses import replace
from typing import Any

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
from sta_core.store import catalog, files
from sta_core.store.keys import whole_digest
from sta_core.store.weights import Weights, pretrained, read_weights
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
    hint = "Ingest the original, or set frames.upscale=true, which costs accuracy."
    raise_bad_videos(
        f"These reduced copies are smaller than STAformer's still of {model.still_size} pixels",
        {video: f"{size}, too small. {hint}" for video, size in small.items()},
    )


def find_ensemble(space: Workspace) -> list[Weights[StaformerSettings]]:
    """The main STAformer, and then the others. Only their classes must agree."""
    way_round = ", or `sta import staformer FILE`"
    members = [main := _trained(space, "staformer", "staformer", StaformerSettings, way_round)]
    check_classes(space, main)
    for choice in space.settings.weights.ensemble:
        url = _find(space, "staformer", choice, "`sta list`")
        members.append(read_weights(url, "staformer", StaformerSettings))
        if difference := main.classes.difference(members[-1].classes):
            raise StaError(f"{url} has other classes than {main.location}: {difference}")
    return members


def check_classes(space: Workspace, weights: Weights[StaformerSettings]) -> None:
    if space.manifest.classes:
        subject = f"The classes of {weights.location} and of the manifest"
        _check_classes(
            weights.classes, space.manifest.classes, subject, space.command("train staformer")
        )


def find_egovlp(space: Workspace, way_round: str) -> Weights[EgoVlpSettings]:
    hint = shlex.join(["sta", "import", EGOVLP, "EgoVLPv2.pth", "--store", space.store])
    url = _find(space, EGOVLP, space.settings.weights.egovlp, f"`{hint}`, or {way_round}")
    return read_weights(url, EGOVLP, EgoVlpSettings)


def find_start(space: Workspace) -> tuple[StaformerSettings, tuple[Weights[Any], ...]]:
    """The settings that STAformer trains with, and all the weights that it starts from."""
    if choice := space.settings.train.staformer.start:
        # Its own settings hold, but for those that the user states.
        url = _find(space, "staformer", choice, "`sta list` to see the weights to start from")
        start = replace(read_weights(url, "staformer", StaformerSettings), role="start")
        settings = load_settings(*space.layers, base=Settings(staformer=start.settings)).staformer
        for name in ("image_encoder", "video_encoder"):
            if (asked := getattr(settings, name)) != (held := getattr(start.settings, name)):
                raise StaError(
                    f"staformer.{name} is {asked}, but {url} holds {held}. Leave one out."
                )
        return settings, (start,)
    settings = space.settings.staformer
    starts = tuple(pretrained(name, None) for name in settings.hub_models)
    if settings.video_encoder != EGOVLP:
        return settings, starts
    egovlp = find_egovlp(space, "choose another staformer.video_encoder")
    settings = replace(settings, video_tower=egovlp.settings.tower)
    _check_stated(
        space, "staformer", settings, egovlp.location, "with staformer.video_encoder=small"
    )
    return settings, (*starts, egovlp)


def find_siamese(space: Workspace) -> Weights[SiameseSettings]:
    if (settings := space.settings.siamese).head == "cosine":
        return pretrained(settings.trunk, settings, "zones")
    way_round = ", or `sta import zones FILE`, or set siamese.head=cosine"
    return _trained(space, "zones", "siamese", SiameseSettings, way_round)


def find_encoder(space: Workspace) -> Weights[EncoderSettings]:
    if (settings := space.settings.encoder).model == SMALL:
        return _trained(space, "encoder", "encoder", EncoderSettings)
    if settings.model == EGOVLP:
        egovlp = find_egovlp(space, "choose another encoder.model")
        model_folder(EGOVLP_TOKENIZER, SMALL_FILES)
        return Weights(egovlp.location, egovlp.digest, settings, EGOVLP)
    return pretrained(settings.model, settings, "encoder")


def find_detector(space: Workspace) -> Weights[DetectorSettings]:
    if table := space.settings.hotspots.detections:
        url, sized = files.absolute(table), replace(space.settings.detector, model=IMPORTED)
        return Weights(url, whole_digest(url, limits.TABLE_BYTES), sized, "hands")
    if (settings := space.settings.detector).model == TRAINED:
        return _trained(space, "hands", "detector", DetectorSettings)
    return pretrained(settings.model, settings, "hands")


def detector_names(detector: Weights[DetectorSettings]) -> tuple[str, ...]:
    """Tables of detections count as one detector: each split may have its own."""
    return (IMPORTED,) if detector.settings.model == IMPORTED else detector.identities


def find_memory(space: Workspace) -> tuple[Database, Weights[EncoderSettings]]:
    """The database, and the encoder that queries it."""
    hint = f"{space.command('rebuild')}, or set fusion.affordances=false"
    url = _find(space, catalog.DATABASE, space.settings.affordances.database, hint)
    database, encoder = read_database(url), find_encoder(space)
    if space.manifest.classes:
        subject = "The database's and the manifest's classes"
        _check_classes(database.classes, space.manifest.classes, subject, hint)
    if database.grouping:
        _check_stated(space, "zones", database.grouping, url, hint)
    if database.encoder_identity not in encoder.identities:
        raise StaError(
            f"The database was built with one encoder ({database.encoder_name}), and this run's "
            f"({encoder.settings.model}) differs in weights or settings. "
            f"Use the same, or run {hint}."
        )
    return database, encoder


def check_memory_fits(space: Workspace, database: Database, classes: Classes) -> None:
    """An unlabelled manifest has no classes to hold both against."""
    hint = f"{space.command('rebuild')} on the manifest that STAformer was trained on"
    _check_classes(database.classes, classes, "The database's and STAformer's classes", hint)


def find_hotspot_models(
    space: Workspace,
) -> tuple[Weights[DetectorSettings], Weights[ForecasterSettings]]:
    way_round = ", or set fusion.hotspots=false"
    forecaster = _trained(space, "hotspots", "forecaster", ForecasterSettings, way_round)
    detector = find_detector(space)
    if forecaster.fed_by not in detector_names(detector):
        raise StaError(
            "The hotspot forecaster learned from another detector's boxes. Use the same detector "
            f"settings, or run {space.command('train hotspots')}{way_round}."
        )
    return detector, forecaster


def _find(space: Workspace, kind: str, choice: str, hint: str) -> str:
    choice = choice or space.settings.weights.name
    if (url := catalog.find(space.store, kind, choice)) and files.exists(url):
        return url
    lack = "is no affordance database" if kind == catalog.DATABASE else f"are no {kind} weights"
    if url or choice == catalog.LATEST:
        raise StaError(f"There {lack} at {url or space.store}. Run {hint}.")
    key = "affordances.database" if kind == catalog.DATABASE else f"weights.{kind}"
    hint = f"Run `sta import {kind} FILE`" if choice == catalog.RELEASED else "See `sta list`"
    raise StaError(f"There {lack} named {choice} in {space.store}. {hint}, or set {key}=latest.")


def _trained[S](
    space: Workspace, name: str, section: str, kind: type[S], way_round: str = ""
) -> Weights[S]:
    hint = space.command(f"train {name}")
    url = _find(space, name, getattr(space.settings.weights, name), hint + way_round)
    weights = read_weights(url, name, kind)
    _check_stated(space, section, weights.settings, url, hint)
    return weights


def _check_stated(space: Workspace, section: str, actual: Any, url: str, hint: str) -> None:
    """Weights and databases carry their own settings. One that the user stated must agree."""
    stated, wanted = stated_keys(*space.layers), getattr(space.settings, section)
    pairs = zip(describe(wanted, f"{section}."), describe(actual), strict=True)
    for (key, asked, _), (_, made_with, _) in pairs:
        if key in stated and asked != made_with:
            raise StaError(
                f"{key} is {asked}, but {url} was made with {made_with}. "
                f"Leave that setting out, or run {hint}."
            )


def _check_classes(one: Classes, other: Classes, subject: str, hint: str) -> None:
    if difference := one.difference(other):
        raise StaError(f"{subject} differ: {difference}. Run {hint}.")
