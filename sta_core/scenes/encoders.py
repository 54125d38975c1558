"""Load the pretrained networks of scene search, each once a process."""

from collections.abc import Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch

from sta_core.affordances.encoders import load_dual_encoder as load_dual_encoder
from sta_core.scenes.clap import Clap
from sta_core.scenes.sam import Sam
from sta_core.scenes.soundtrack import windows
from sta_core.settings.scenes import AudioSettings, MaskSettings
from sta_core.store.weights import Weights
from sta_core.training.checkpoints import load_once
from sta_core.training.devices import inference

WINDOWS_AT_ONCE = 16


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
