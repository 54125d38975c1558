"""Search the affordance database, and turn neighbours into evidence. prior ∝ exp(evidence)."""

from collections.abc import Sequence
from typing import Any

import faiss
import numpy as np
import polars as pl

from sta_core.classes import Classes
from sta_core.settings.pipeline import AffordanceSettings
from sta_core.store.tables import matrix

COLUMNS = ("video", "visual", "text", "nouns", "verbs")
MOST_GPU_NEIGHBOURS = 2048  # FAISS's own limit.
RELEASED_SHARPNESS = 2.0


class Memory:
    def __init__(self, zones: pl.DataFrame, classes: Classes, on_gpu: bool = False) -> None:
        self.videos = zones["video"].rank("dense").to_numpy().astype(np.int64)
        self.numbers = dict(zip(zones["video"], self.videos.tolist(), strict=True))
        self.sizes = np.bincount(self.videos, minlength=1)
        self.indexes = self.fast_indexes = [_index(matrix(zones[n])) for n in ("visual", "text")]
        if on_gpu and len(zones) and faiss.get_num_gpus():
            self.resources = faiss.StandardGpuResources()
            self.fast_indexes = [faiss.index_cpu_to_gpu(self.resources, 0, i) for i in self.indexes]
        self.nouns = _presence(zones["nouns"], len(classes.nouns))
        self.verbs = _presence(zones["verbs"], len(classes.verbs))

    def recall(
        self, shards: Sequence[tuple[np.ndarray, str]], settings: AffordanceSettings
    ) -> list[dict[str, Any]]:
        """Columns of the priors table, for each pair of unit embeddings and their recording.

        A recording's own zones hold its labels and its future, so they are never retrieved.
        """
        owners = [self.numbers.get(video, 0) for _, video in shards]  # No zone has number 0.
        wanted = min(settings.neighbours + int(self.sizes[owners].max()), len(self.videos))
        found = self._search(np.concatenate([queries for queries, _ in shards]), wanted)
        results, start = [], 0
        for (queries, _), owner in zip(shards, owners, strict=True):
            rows, start = slice(start, start + len(queries)), start + len(queries)
            similarities, zones = (part[rows] for part in found)
            count = min(settings.neighbours, len(self.videos) - self.sizes[owner])
            foreign = np.argsort(self.videos[zones] == owner, axis=2, kind="stable")[..., :count]
            nearest = (np.take_along_axis(part, foreign, 2) for part in (similarities, zones))
            results.append(self._evidence(next(nearest), next(nearest), settings))
        return results

    def _search(self, queries: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Similarities and zones, both [queries, by video and by text, count]."""
        if not count:
            return np.empty((len(queries), 2, 0), np.float32), np.empty((len(queries), 2, 0), int)
        indexes = self.fast_indexes if count <= MOST_GPU_NEIGHBOURS else self.indexes
        similarities, zones = zip(*(index.search(queries, count) for index in indexes), strict=True)
        return np.stack(similarities, axis=1), np.stack(zones, axis=1)

    def _evidence(
        self, similarities: np.ndarray, zones: np.ndarray, settings: AffordanceSettings
    ) -> dict[str, np.ndarray]:
        released = settings.rule == "released"
        weights = _released_weights(similarities, settings.reach) if released else similarities
        named = {"zones": zones, "similarities": similarities, "weights": weights}
        found = {name: part.reshape(len(part), 2 * part.shape[2]) for name, part in named.items()}
        for kind, presence in (("noun", self.nouns), ("verb", self.verbs)):
            votes = found["weights"][..., None] * presence[found["zones"]]
            found[f"{kind}_evidence"] = (
                votes.max(axis=1, initial=0) if released else votes.sum(axis=1)
            )
        return found


def _released_weights(similarities: np.ndarray, reach: float) -> np.ndarray:
    """A softmax over the zones that are near enough, divided by its largest value."""
    distances = 1 - similarities
    near = distances < reach * distances[..., :1]
    near[..., :1] = True  # The authors' filter drops even the nearest, if that matches exactly.
    largest = similarities.max(axis=(1, 2), keepdims=True, initial=-1)
    return near * np.exp(RELEASED_SHARPNESS * (similarities - largest))


def _index(descriptors: np.ndarray) -> Any:
    vectors = descriptors.astype(np.float32)
    faiss.normalize_L2(vectors)
    index = faiss.IndexFlatIP(vectors.shape[1])
    index.add(vectors)
    return index


def _presence(ids: pl.Series, count: int) -> np.ndarray:
    present = np.zeros((len(ids), count), bool)
    zones = np.repeat(np.arange(len(ids)), ids.list.len().to_numpy())
    present[zones, ids.to_arrow().flatten().to_numpy()] = True
    return present
