"""The model that training starts from."""

import logging

from sta_core.classes import Classes
from sta_core.encoders.tower import Tower
from sta_core.settings.models import EgoVlpSettings, StaformerSettings
from sta_core.staformer.model import Staformer
from sta_core.store.weights import Weights
from sta_core.training.checkpoints import fill, read_tensors

log = logging.getLogger(__name__)
CLASS_LAYERS = ("head.noun.", "head.box.", "head.verb.")


def from_encoders(
    settings: StaformerSettings, classes: Classes, egovlp: Weights[EgoVlpSettings] | None
) -> Staformer:
    model = Staformer(settings, classes)
    if egovlp and isinstance(model.video_encoder, Tower):
        made = egovlp.settings
        tensors = {
            name.removeprefix("tower."): tensor
            for name, tensor in read_tensors(egovlp).items()
            if name.startswith("tower.")
        }
        tower = Tower(made.tower, made.frames, (made.side, made.side))
        model.video_encoder.start_from(fill(tower, tensors, egovlp.location))
    return model


def from_checkpoint(
    settings: StaformerSettings, classes: Classes, start: Weights[StaformerSettings]
) -> Staformer:
    """Layers that depend on other classes, or on other time bins, start afresh."""
    model = Staformer(settings, classes, start.backbone)
    afresh: tuple[str, ...] = ()
    if difference := start.classes.difference(classes):
        log.info("The class layers start afresh, because %s", difference)
        afresh += CLASS_LAYERS
    if start.settings.ttc_bins != settings.ttc_bins:
        afresh += ("head.ttc_bins.",)
    kept = {
        name: value for name, value in read_tensors(start).items() if not name.startswith(afresh)
    }
    new = {name: value for name, value in model.state_dict().items() if name.startswith(afresh)}
    return fill(model, kept | new, start.location)
