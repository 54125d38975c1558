"""Load the encoder that puts clips and texts in one space, once a process."""

from functools import partial

from sta_core.encoders.dual import SmallDualEncoder, image_text_encoder
from sta_core.encoders.egovlp import EgoVlp
from sta_core.encoders.protocols import DualEncoder
from sta_core.settings.models import EGOVLP, SMALL, EgoVlpSettings, EncoderSettings
from sta_core.store.weights import Weights, read_weights
from sta_core.training.checkpoints import load_once, load_trained


def load_dual_encoder(encoder: Weights[EncoderSettings], device: str) -> DualEncoder:
    if encoder.settings.model == SMALL:
        return load_trained(encoder, device, SmallDualEncoder)
    if encoder.settings.model == EGOVLP:
        file = read_weights(encoder.location, EGOVLP, EgoVlpSettings)
        return load_trained(file, device, partial(EgoVlp, file.settings, file.backbone))
    return load_once(encoder, device, partial(image_text_encoder, encoder.location))
