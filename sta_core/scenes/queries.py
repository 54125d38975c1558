"""Embed what a user asks, with the encoders that built the scene."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sta_core.errors import StaError
from sta_core.scenes import encoders
from sta_core.scenes.regions import Text
from sta_core.scenes.scene import Model, Scene
from sta_core.scenes.search import Query
from sta_core.settings.models import EGOVLP, SMALL, EgoVlpSettings, EncoderSettings
from sta_core.settings.scenes import AudioSettings, SearchSettings
from sta_core.store.weights import Weights, pretrained, read_weights


def embed_queries(
    scene: Scene, asked: Sequence[tuple[str, Sequence[str]]], settings: SearchSettings, device: str
) -> list[Query]:
    """Each of `asked` is an action and descriptions of its sound, which are averaged."""
    seeing = encoders.load_dual_encoder(_dual_encoder(scene.contents["encoder"]), device)
    sights = _embed(seeing, [[action] for action, _ in asked], settings.negatives, settings)
    sounds: list[Text | None] = [None] * len(asked)
    described = [place for place, (_, descriptions) in enumerate(asked) if descriptions]
    if described and (track := scene.contents["sound"]):
        clap = _same(pretrained(track["model"]["location"], AudioSettings()), track["model"])
        groups, hearing = [asked[place][1] for place in described], encoders.load_clap(clap, device)
        heard = _embed(hearing, groups, settings.sound_negatives, settings)
        for place, text in zip(described, heard, strict=True):
            sounds[place] = text
    return [Query(sight, sound) for sight, sound in zip(sights, sounds, strict=True)]


def _embed(
    encoder: Any, groups: list[Sequence[str]], others: Sequence[str], settings: SearchSettings
) -> list[Text]:
    negatives = encoders.embed_texts(encoder, others) if settings.score == "relevancy" else None
    means = (encoders.embed_texts(encoder, texts).mean(0) for texts in groups)
    return [Text(mean / np.linalg.norm(mean), negatives) for mean in means]


def _dual_encoder(model: Model) -> Weights[EncoderSettings]:
    location, settings = model["location"], EncoderSettings(model["name"])
    if settings.model == SMALL:
        return _same(read_weights(location, "encoder", EncoderSettings), model)
    if settings.model == EGOVLP:
        digest = read_weights(location, EGOVLP, EgoVlpSettings).digest
        return _same(Weights(location, digest, settings), model)
    return _same(pretrained(location, settings), model)


def _same(weights: Weights[Any], model: Model) -> Weights[Any]:
    if model["digest"] not in (weights.digest, weights.sampled_digest):
        raise StaError(
            f"{weights.location} has changed since this scene was built. Build it again."
        )
    return weights
