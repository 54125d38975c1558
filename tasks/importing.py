"""Jobs that convert the authors' files."""

from dataclasses import replace
from functools import partial

from sta_core import limits
from sta_core.affordances.database import write_database
from sta_core.errors import StaError
from sta_core.released.class_names import ego4d_names
from sta_core.settings.loading import describe, load_settings, stated_keys
from sta_core.settings.models import EGOVLP, EgoVlpSettings, Quirks, StaformerSettings
from sta_core.store.keys import content_identity, table_key, whole_digest
from sta_core.store.weights import Weights, read_weights
from sta_tasks.jobs import Job, keyed_job
from sta_tasks.requirements import find_encoder
from sta_tasks.workspace import Workspace

VERSION = 1


def import_job(store: str, model: str, file: str, classes: str, layers: tuple[str, ...]) -> Job:
    converters = {
        EGOVLP: partial(_egovlp, file),
        "staformer": partial(_staformer, file, classes, layers),
        "zones": partial(_siamese, file),
    }
    if model not in converters:
        raise StaError(
            f"{model!r} cannot be imported. Choose from {', '.join(converters)}, database."
        )
    stated, values = stated_keys(*layers), describe(load_settings(*layers))
    own = {key: value for key, value, _ in values if key in stated and key.startswith(f"{model}.")}
    key = (VERSION, content_identity(file), own)
    return keyed_job(f"{store}/weights/{model}", key, converters[model], suffix=".safetensors")


def database_import_job(space: Workspace, nodes: str) -> Job:
    """The two descriptor files lie beside `nodes`."""
    if not (classes := space.manifest.classes):
        raise StaError("The zones name their labels, so the manifest must have the classes")
    if space.settings.encoder.model != EGOVLP:
        raise StaError("The authors' descriptors are EgoVLPv2's. Give a preset such as ego4d-v2.")
    encoder, labels = find_encoder(space), space.manifest.labels.select("verb", "noun")
    width = read_weights(encoder.location, EGOVLP, EgoVlpSettings).settings.joint_width
    visual, text = (f"{nodes.rpartition('/')[0]}/{kind}_training_desc.pt" for kind in "VT")

    def work(url: str) -> None:
        from sta_core.released.zones import convert_zones

        zones = convert_zones(nodes, visual, text, classes, labels, width)
        write_database(zones, classes, encoder, None, url)

    sources = [whole_digest(nodes, limits.JSON_BYTES), *map(content_identity, (visual, text))]
    key = (VERSION, sources, classes, table_key(labels), encoder.identity)
    return keyed_job(f"{space.store}/database", key, work)


def with_quirks(weights: Weights[StaformerSettings], quirks: Quirks) -> Weights[StaformerSettings]:
    return replace(weights, settings=replace(weights.settings, quirks=quirks))


def resaving_job(store: str, weights: Weights[StaformerSettings]) -> Job:
    """The same tensors in a file that carries `weights.settings` and `weights.names`."""
    work, key = partial(_resave, weights), (VERSION, weights.identity, weights.names)
    return keyed_job(f"{store}/weights/staformer", key, work, suffix=".safetensors")


def _egovlp(file: str, url: str) -> None:
    from sta_core.released.egovlp import convert_egovlp
    from sta_core.training.checkpoints import save_weights

    model, settings = convert_egovlp(file)
    save_weights(url, model, EGOVLP, settings)


def _staformer(file: str, clone: str, layers: tuple[str, ...], url: str) -> None:
    from sta_core.released.staformer import convert_staformer
    from sta_core.training.checkpoints import save_weights

    model, classes = convert_staformer(file, layers)
    save_weights(
        url, model, "staformer", model.settings, classes, names=ego4d_names(classes, clone)
    )


def _siamese(file: str, url: str) -> None:
    from sta_core.released.zones import convert_siamese
    from sta_core.training.checkpoints import save_weights

    model = convert_siamese(file)
    save_weights(url, model, "zones", model.settings)


def _resave(weights: Weights[StaformerSettings], url: str) -> None:
    from sta_core.staformer.model import Staformer
    from sta_core.training.checkpoints import restore, save_weights

    model = restore(Staformer(weights.settings, weights.classes, weights.backbone), weights)
    save_weights(url, model, "staformer", weights.settings, weights.classes, names=weights.names)
