"""Jobs that convert the authors' files."""

from dataclasses import replace
from functools import partial

from sta_core.errors import StaError
from sta_core.settings.loading import describe, load_settings, stated_keys
from sta_core.settings.models import EGOVLP, Quirks, StaformerSettings
from sta_core.store.keys import content_identity
from sta_core.store.weights import Weights
from sta_tasks.jobs import Job, keyed_job

VERSION = 1


def import_job(store: str, model: str, file: str, layers: tuple[str, ...]) -> Job:
    converters = {EGOVLP: partial(_egovlp, file), "staformer": partial(_staformer, file, layers)}
    if model not in converters:
        raise StaError(f"{model!r} cannot be imported. Choose from {', '.join(converters)}.")
    stated, values = stated_keys(*layers), describe(load_settings(*layers))
    own = {key: value for key, value, _ in values if key in stated and key.startswith(f"{model}.")}
    key = (VERSION, content_identity(file), own)
    return keyed_job(f"{store}/weights/{model}", key, converters[model], suffix=".safetensors")


def with_quirks(weights: Weights[StaformerSettings], quirks: Quirks) -> Weights[StaformerSettings]:
    return replace(weights, settings=replace(weights.settings, quirks=quirks))


def resaving_job(store: str, weights: Weights[StaformerSettings]) -> Job:
    """The same tensors in a file that carries `weights.settings`."""
    work, key = partial(_resave, weights), (VERSION, weights.identity)
    return keyed_job(f"{store}/weights/staformer", key, work, suffix=".safetensors")


def _egovlp(file: str, url: str) -> None:
    from sta_core.released.egovlp import convert_egovlp
    from sta_core.training.checkpoints import save_weights

    model, settings = convert_egovlp(file)
    save_weights(url, model, EGOVLP, settings)


def _staformer(file: str, layers: tuple[str, ...], url: str) -> None:
    from sta_core.released.staformer import convert_staformer
    from sta_core.training.checkpoints import save_weights

    model, classes = convert_staformer(file, layers)
    save_weights(url, model, "staformer", model.settings, classes)


def _resave(weights: Weights[StaformerSettings], url: str) -> None:
    from sta_core.staformer.model import Staformer
    from sta_core.training.checkpoints import restore, save_weights

    model = restore(Staformer(weights.settings, weights.classes, weights.backbone), weights)
    save_weights(url, model, "staformer", weights.settings, weights.classes)
