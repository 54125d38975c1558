"""Weights as safetensors, with the settings and class names that they were trained with."""

import hashlib
import os
import re
from collections.abc import Callable
from threading import Lock
from typing import Any

import orjson
import safetensors.torch
from cachetools import LRUCache
from safetensors import SafetensorError
from torch import Tensor, nn

from sta_core.classes import Classes, Pairs
from sta_core.errors import StaError, blaming_no_video, raise_faults
from sta_core.hardware import PRECISION
from sta_core.provenance import Provenance
from sta_core.store.files import read_bytes, writing
from sta_core.store.weights import FORMAT_VERSION, HEADER_KEY, Weights
from sta_core.training.devices import pick_device

# A GPU serves every model stage in turn, so it keeps them all. On a CPU one stage follows another.
MOST_GPU_MODELS = 8
_loaded: LRUCache[tuple[str, ...], Any] = LRUCache(MOST_GPU_MODELS)
_loading = Lock()


def save_weights(
    url: str,
    model: nn.Module,
    name: str,
    settings: Any,
    classes: Classes = Classes(),
    fed_by: str = "",
    provenance: Provenance = Provenance(),
    pairs: Pairs = (),
    names: Classes = Classes(),
) -> None:
    tensors = {key: value.cpu().contiguous() for key, value in model.state_dict().items()}
    header = {
        "version": FORMAT_VERSION,
        "model": name,
        "digest": _digest(tensors),
        "settings": settings,
        "classes": classes,
        "backbone": getattr(model, "backbone", {}),
        "fed_by": fed_by,
        **vars(provenance),
        "pairs": pairs,
        "names": names,
    }
    text = orjson.dumps(header, option=orjson.OPT_NON_STR_KEYS).decode()
    with writing(url) as partial:
        # `save` would hold two more copies in memory. `save_file` leaves a private file.
        mode = partial.stat().st_mode
        try:
            safetensors.torch.save_file(tensors, partial, {HEADER_KEY: text})
        except SafetensorError as error:
            # It gives the system's error only in words.
            if number := re.search(r"os error (\d+)", str(error)):
                raise OSError(int(number[1]), os.strerror(int(number[1]))) from error
            raise StaError(f"Cannot write {url}: {error}") from error
        partial.chmod(mode)


def restore[M: nn.Module](model: M, weights: Weights[Any]) -> M:
    """Fill every tensor of `model`, or fail."""
    return fill(model, read_tensors(weights), weights.location)


def read_tensors(weights: Weights[Any]) -> dict[str, Tensor]:
    try:
        tensors = safetensors.torch.load(read_bytes(weights.location))
    except SafetensorError as error:
        raise StaError(
            f"Cannot load {weights.location}: {error}. Delete it, and train or import again."
        ) from error
    if _digest(tensors) != weights.digest:
        raise StaError(f"{weights.location} is damaged. Delete it, and train or import again.")
    return tensors


def fill[M: nn.Module](model: M, tensors: dict[str, Tensor], source: str) -> M:
    """Every tensor must have a place of its shape, and every place a tensor."""
    places = model.state_dict()
    faults = [f"{name} is missing" for name in places if name not in tensors]
    for name, tensor in tensors.items():
        if name not in places:
            faults.append(f"{name} has no place")
        elif tensor.shape != places[name].shape:
            faults.append(f"{name} is {list(tensor.shape)}, not {list(places[name].shape)}")
    raise_faults(f"{source} does not fit the model that the settings describe", faults)
    model.load_state_dict(tensors)
    return model


def load_once[M: nn.Module](
    weights: Weights[Any], device: str, load: Callable[[], M], form: str = ""
) -> M:
    """The model that `load` gives, ready to predict, kept for this process's later jobs.

    `form` tells apart two ways to load the same weights.
    """
    key = (weights.identity, device, form, PRECISION.get())
    with _loading:
        if key not in _loaded:
            if pick_device(device).type == "cpu":
                _loaded.clear()
            with blaming_no_video():
                _loaded[key] = load().to(pick_device(device)).eval()
        return _loaded[key]


def release_models() -> None:
    """Free the memory of the models that this process keeps, before it trains one."""
    with _loading:
        _loaded.clear()


def load_trained[M: nn.Module](weights: Weights[Any], device: str, build: Callable[[], M]) -> M:
    return load_once(weights, device, lambda: restore(build(), weights))


def _digest(tensors: dict[str, Any]) -> str:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].numpy())
    return digest.hexdigest()
