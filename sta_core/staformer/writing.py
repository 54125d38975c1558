"""Run STAformer over stored shards, and write each shard's candidates to the store."""

from concurrent.futures import ThreadPoolExecutor

from sta_core.settings.candidates import CandidateSettings
from sta_core.staformer.columns import shard_columns
from sta_core.staformer.inference import find_candidates
from sta_core.staformer.model import Staformer
from sta_core.staformer.selection import Candidates
from sta_core.store.schemas import CANDIDATES
from sta_core.video.shards import Clips


def write_candidates(
    model: Staformer,
    views: list[tuple[Clips, Clips]],
    urls: list[str],
    settings: CandidateSettings,
    mirror: bool = False,
) -> None:
    """Writes a table at each of `urls`, from that shard's pair of stills and clips in `views`.

    A thread writes each shard while the model goes on with the next.
    """

    def write(url: str, view: tuple[Clips, Clips], found: Candidates) -> None:
        CANDIDATES.write(url, shard_columns(found, view[0], mirror))

    with ThreadPoolExecutor(1) as writer:
        list(writer.map(write, urls, views, find_candidates(model, views, settings, mirror)))
