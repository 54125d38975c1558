"""What a model or a database was made from, for the held-out check and for stale labels."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from sta_core.datasets.manifest import Video

# Ego4D's and EPIC-Kitchens' ids name one recording everywhere, whose copies differ in content.
DATASET_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|P\d\d_\d{2,3}")


@dataclass(frozen=True)
class Provenance:
    """The training videos, and a hash of the training labels where those shaped the result.

    `contents` pairs each file's content identity with its recording. Files of the first release,
    and the authors' database, have only the names in `recordings`.
    """

    recordings: tuple[str, ...] = ()
    contents: tuple[tuple[str, str], ...] = ()
    labels: str = ""

    @classmethod
    def of(cls, videos: Collection[Video], labels: str = "") -> Self:
        contents = sorted({(video.content_identity, video.recording) for video in videos})
        return cls(tuple(sorted({name for _, name in contents})), tuple(contents), labels)

    @classmethod
    def from_header(cls, header: Mapping[str, Any]) -> Self:
        contents = tuple(map(tuple, header.get("contents", ())))
        return cls(tuple(header["recordings"]), contents, header.get("labels", ""))

    def after(self, earlier: Provenance) -> Provenance:
        """Of a model that was fine-tuned from one with the `earlier` provenance."""
        recordings = sorted({*self.recordings, *earlier.recordings})
        contents = sorted({*self.contents, *earlier.contents})
        return Provenance(tuple(recordings), tuple(contents), self.labels)

    def training_names(self, videos: Collection[Video]) -> dict[str, str]:
        """The recordings of `videos` that it was trained on, each with the name that it had then.

        A video counts by its content, since cameras reuse names such as GX010001.
        """
        trained = set(self.recordings)  # A database may have been filtered since.
        by_content = {content: name for content, name in self.contents if name in trained}
        identified = {name for _, name in self.contents}
        by_name = {n for n in self.recordings if n not in identified or DATASET_ID.fullmatch(n)}
        named = {video.recording: video.recording for video in videos if video.recording in by_name}
        return named | {
            video.recording: by_content[video.content_identity]
            for video in videos
            if video.content_identity in by_content
        }
