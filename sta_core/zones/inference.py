"""Run the Siamese network over one video's frames."""

from collections.abc import Iterable

import numpy as np
import torch

from sta_core.settings.models import SiameseSettings
from sta_core.settings.pipeline import ZoneSettings
from sta_core.store.weights import Weights
from sta_core.training.checkpoints import load_once, restore
from sta_core.training.devices import inference
from sta_core.video.archive import Archive
from sta_core.video.shards import batches
from sta_core.zones.grouping import group_frames
from sta_core.zones.siamese import Siamese

# On a CPU, the maps of a larger batch fall out of the cache.
BATCH_FRAMES, GPU_BATCH_FRAMES = 8, 128


def load_siamese(weights: Weights[SiameseSettings], device: str) -> Siamese:
    def load() -> Siamese:
        model = Siamese(weights.settings, weights.backbone)
        if weights.settings.head != "cosine":
            restore(model, weights)
        model.trunk.freeze()
        return model

    return load_once(weights, device, load)


def embed_frames(model: Siamese, chunks: Iterable[np.ndarray]) -> torch.Tensor:
    with inference(model) as to_device:
        return torch.cat([model.embed(to_device(chunk)) for chunk in chunks])


def find_zones(model: Siamese, archive: Archive, settings: ZoneSettings) -> dict[str, np.ndarray]:
    """Columns of the zones table. A frame is embedded once; only comparisons run per pair."""
    size = GPU_BATCH_FRAMES if next(model.parameters()).is_cuda else BATCH_FRAMES
    chunks = (archive.frames[batch] for batch in batches(len(archive.frames), size))
    embeddings = embed_frames(model, map(archive.read, chunks))
    with inference(model) as to_device:

        def same_zone(earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
            pairs = (embeddings[to_device(rows)] for rows in (earlier, later))
            return model.same_zone(*pairs).cpu().numpy()

        zones = group_frames(archive.video.clock.seconds(archive.frames), same_zone, settings)
    return {"frame": archive.frames, "zone": zones}
