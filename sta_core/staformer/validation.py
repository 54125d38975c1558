"""Top-5 mAP of a model that is in training."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl
from accelerate.utils import gather_object

from sta_core.evaluation.metric import METRICS, top5_map
from sta_core.fusion.fuse import Context, fuse
from sta_core.settings.candidates import CandidateSettings
from sta_core.settings.pipeline import FusionSettings
from sta_core.staformer.columns import shard_columns
from sta_core.staformer.inference import find_candidates
from sta_core.staformer.model import Staformer
from sta_core.store.schemas import CANDIDATES
from sta_core.training.devices import device_of
from sta_core.video.shards import Clips

# Fixed, so that tuning fusion retrains nothing, and the curves compare with the paper's.
DECODING = FusionSettings(decoding="paper")


@dataclass(frozen=True)
class Validation:
    """Scores the model alone."""

    stills: Sequence[Clips]
    clips: Sequence[Clips]
    labels: pl.DataFrame
    batch_size: int

    def __call__(self, model: Staformer, rank: int, processes: int) -> dict[str, float]:
        """Each process predicts some shards. mAP ranks all of them together."""
        on_gpu, found = device_of(model).type == "cuda", []
        kept = CandidateSettings(batch_size=self.batch_size, precision="auto" if on_gpu else "fp32")
        own = list(zip(self.stills, self.clips, strict=True))[rank::processes]
        for (stills, _), answer in zip(own, find_candidates(model, own, kept), strict=True):
            candidates = CANDIDATES.frame(shard_columns(answer, stills))
            video = stills.shard.video
            found.append(fuse(candidates, Context((video.width, video.height)), DECODING))
        scores = top5_map(pl.concat(gather_object(found)), self.labels)
        return {name: scores[name] for name in METRICS}
