"""Load the pretrained networks of scene search, each once a process."""

from collections.abc import Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch

from sta_core.encoders.egovlp import EgoVlp
from sta_core.encoders.joint import SmallDualEncoder, image_text_encoder
from sta_core.encoders.protocols import JointEncoder
from sta_core.scenes.clap import Clap
from sta_core.scenes.sam import Sam
from sta_core.scenes.soundtrack import windows
from sta_core.settings.models import EGOVLP, SMALL, EgoVlpSettings, EncoderSettings
from sta_core.settings.scenes import AudioSettings, MaskSettings
from sta_core.store.weights import Weights, read_weights
from sta_core.training.checkpoints import load_once, load_trained
from sta_core.training.devices import inference

WINDOWS_AT_ONCE = 16


def load_joint(encoder: Weights[EncoderSettings], device: str) -> JointEncoder:
    if encoder.settings.model == SMALL:
        return load_trained(encoder, device, SmallDualEncoder)
    if encoder.settings.model == EGOVLP:
        file = read_weights(encoder.location, EGOVLP, EgoVlpSettings)
        return load_trained(file, device, partial(EgoVlp, file.settings, file.backbone))
    return load_once(encoder, device, partial(image_text_encoder, encoder.location))


def load_sam(sam: Weights[MaskSettings], device: str) -> Sam:
    return load_once(sam, device, partial(Sam, sam.location, sam.settings.size))


def load_clap(clap: Weights[AudioSettings], device: str) -> Clap:
    return load_once(clap, device, partial(Clap, clap.location))


def embed_texts(encoder: Any, texts: Sequence[str]) -> np.ndarray:
    with inference(encoder):
        return encoder.embed_texts(texts).cpu().numpy()


def embed_soundtrack(encoder: Clap, url: str, times: np.ndarray, seconds: float) -> np.ndarray:
    heard, found = windows(url, times, seconds, encoder.rate), []
    with inference(encoder):
        while batch := list(islice(heard, WINDOWS_AT_ONCE)):
            found.append(encoder.embed_sounds(batch))
    return torch.cat(found).cpu().numpy()
