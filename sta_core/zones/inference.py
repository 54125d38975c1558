"""Run the Siamese network over one video's frames."""

from collections.abc import Iterable

import numpy as np
import torch

from sta_core.settings.models import SiameseSettings
from sta_core.settings.pipeline import ZoneSettings
from sta_core.store.weights import Weights
from sta_core.training.checkpoints import load_once, restore
from sta_core.training.devices import device_of, inference
from sta_core.training.feeding import Pixels, batch_size, batched_inference, frames_ahead
from sta_core.video.archive import Archive
from sta_core.zones.grouping import group_frames
from sta_core.zones.siamese import Siamese

# On a CPU, the maps of a larger batch fall out of the cache.
CPU_FRAMES = 8


def load_siamese(weights: Weights[SiameseSettings], device: str) -> Siamese:
    def load() -> Siamese:
        model = Siamese(weights.settings, weights.backbone)
        if weights.settings.head != "cosine":
            restore(model, weights)
        model.trunk.freeze()
        return model

    return load_once(weights, device, load)


def frames_a_batch(model: Siamese) -> int:
    side = model.settings.size
    return batch_size(model, side, side) if device_of(model).type == "cuda" else CPU_FRAMES


def embed_frames(model: Siamese, chunks: Iterable[Pixels]) -> torch.Tensor:
    return torch.cat(list(batched_inference(model, model.embed, ([chunk] for chunk in chunks))))


def find_zones(model: Siamese, archive: Archive, settings: ZoneSettings) -> dict[str, np.ndarray]:
    """Columns of the zones table. A frame is embedded once; only comparisons run per pair."""
    frames, size = archive.frames, frames_a_batch(model)
    chunks = frames_ahead(model, lambda rows: archive.read(frames[rows]), len(frames), size)
    embeddings = embed_frames(model, chunks)
    with inference(model) as to_device:

        def same_zone(earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
            pairs = (embeddings[to_device(rows)] for rows in (earlier, later))
            return model.same_zone(*pairs).cpu().numpy()

        zones = group_frames(archive.video.clock.seconds(archive.frames), same_zone, settings)
    return {"frame": archive.frames, "zone": zones}
