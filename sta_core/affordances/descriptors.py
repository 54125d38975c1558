"""Embed samples and their narrations, and average them into each zone's row of the database."""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl
import torch

from sta_core.datasets.manifest import Video
from sta_core.encoders.dual import SmallDualEncoder
from sta_core.encoders.protocols import DualEncoder
from sta_core.store.schemas import DATABASE
from sta_core.store.tables import matrix
from sta_core.training.devices import inference
from sta_core.training.examples import Examples
from sta_core.training.feeding import batch_size, batched_inference, frames_ahead
from sta_core.video.shards import Clips, batches

TEXTS_A_BATCH = 16


class NarratedClips(Examples):
    """Training data for the small dual encoder."""

    def __init__(self, views: Sequence[Clips], moments: pl.DataFrame) -> None:
        texts = dict(moments.select("uid", "text").iter_rows())
        self.samples = [
            (clips, row, np.array(SmallDualEncoder.tokenise(texts[uid])))
            for clips in views
            for row, uid in enumerate(clips.shard.uids)
            if uid in texts
        ]

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> dict[str, np.ndarray]:
        clips, row, tokens = self.samples[index]
        return {"clip": clips.read(row), "tokens": tokens}


def embed_samples(encoder: DualEncoder, clips: Clips) -> np.ndarray:
    """The video embedding of each of a shard's samples."""
    size = batch_size(encoder, clips.indices.shape[1], *clips.archive.shape)
    chunks = ([chunk] for chunk in frames_ahead(encoder, clips.read, len(clips), size))
    return torch.cat(list(batched_inference(encoder, encoder.embed_clips, chunks))).cpu().numpy()


def describe_zones(
    encoder: DualEncoder,
    moments: pl.DataFrame,
    zones: pl.DataFrame,
    embeddings: pl.DataFrame,
    video: Video,
    thumbnail: Callable[[int], bytes],
) -> pl.DataFrame:
    """Build one video's database rows, with frames numbered in its recording.

    A zone with no labelled sample is left out.
    """
    members = (
        moments.join(zones, on="frame").join(embeddings, on="uid").sort("zone", "frame", "uid")
    )
    texts = members["text"].unique(maintain_order=True).to_list()
    with inference(encoder):
        parts = [encoder.embed_texts(texts[batch]) for batch in batches(len(texts), TEXTS_A_BATCH)]
    vectors = dict(zip(texts, np.concatenate([part.cpu().numpy() for part in parts]), strict=True))
    rows = [
        {
            "video": video.recording,
            "zone": zone,
            "frames": (zones.filter(pl.col("zone") == zone)["frame"] + video.offset).to_list(),
            "narrations": samples["text"].unique(maintain_order=True).to_list(),
            "nouns": sorted(set().union(*samples["nouns"].to_list())),
            "verbs": sorted(set().union(*samples["verbs"].to_list())),
            "visual": matrix(samples["embedding"]).mean(axis=0),
            "text": np.mean([vectors[text] for text in samples["text"]], axis=0),
            "thumbnail": thumbnail(samples["frame"][len(samples) // 2]),
        }
        for (zone,), samples in members.group_by("zone", maintain_order=True)
    ]
    return DATABASE.frame({name: [row[name] for row in rows] for name in DATABASE.columns})
