"""The stages that convert the authors' files."""

from typing import Any

import polars as pl

from sta_core.affordances.database import write_database
from sta_core.classes import Classes
from sta_core.released.class_names import ego4d_names
from sta_core.settings.loading import as_override
from sta_core.settings.models import EGOVLP, EgoVlpSettings, EncoderSettings, StaformerSettings
from sta_core.store.schemas import DATABASE
from sta_core.store.weights import Weights, read_weights
from sta_tasks.engine.stage import DRIVER, InputFile, Stage, unkeyed


class Import(Stage):
    output, resource, kept = ".safetensors", DRIVER, True


class ImportEgoVlp(Import):
    name, folder = "import", f"weights/{EGOVLP}"
    file: InputFile

    def run(self) -> None:
        from sta_core.released.egovlp import convert_egovlp
        from sta_core.training.checkpoints import save_weights

        model, settings = convert_egovlp(self.file.url)
        save_weights(self.url, model, EGOVLP, settings)


class ImportSiamese(Import):
    name, folder = "import", "weights/zones"
    file: InputFile

    def run(self) -> None:
        from sta_core.released.zones import convert_siamese
        from sta_core.training.checkpoints import save_weights

        model = convert_siamese(self.file.url)
        save_weights(self.url, model, "zones", model.settings)


class ImportStaformer(Import):
    """`stated` are the user's own `staformer.*` settings. `clone` may give the class names."""

    name, folder = "import", "weights/staformer"
    file: InputFile
    stated: dict[str, Any]
    clone: str = unkeyed()

    def run(self) -> None:
        from sta_core.released.staformer import convert_staformer
        from sta_core.training.checkpoints import save_weights

        layers = tuple(f"{key}={as_override(value)}" for key, value in self.stated.items())
        model, classes = convert_staformer(self.file.url, layers)
        names = ego4d_names(classes, self.clone)
        save_weights(self.url, model, "staformer", model.settings, classes, names=names)


class Resave(Import):
    """The same tensors, in a file that carries these weights' settings and these class names."""

    name, folder = "import", "weights/staformer"
    weights: Weights[StaformerSettings]
    names: Classes

    def run(self) -> None:
        from sta_core.staformer.model import Staformer
        from sta_core.training.checkpoints import restore, save_weights

        own = self.weights
        model = restore(Staformer(own.settings, own.classes, own.backbone), own)
        save_weights(self.url, model, "staformer", own.settings, own.classes, names=self.names)


class ImportDatabase(Stage):
    """`files` are the authors' nodes, and their visual and text descriptors."""

    name, folder, output, resource, kept = "import", "database", DATABASE, DRIVER, True
    files: tuple[InputFile, InputFile, InputFile]
    encoder: Weights[EncoderSettings]
    classes: Classes
    labels: pl.DataFrame

    def run(self) -> None:
        from sta_core.released.zones import convert_zones

        width = read_weights(self.encoder.location, EGOVLP, EgoVlpSettings).settings.joint_width
        nodes, visual, text = (file.url for file in self.files)
        zones = convert_zones(nodes, visual, text, self.classes, self.labels, width)
        write_database(zones, self.classes, self.encoder, None, self.url)
