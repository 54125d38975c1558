"""What the command line and the report call things. It imports little, so that help is quick."""

from collections.abc import Sequence
from typing import Any

VIDEOS_NAMED = 20
METRIC_NAMES = {
    "noun": "Noun",
    "noun_verb": "Noun+Verb",
    "noun_ttc": "Noun+TTC",
    "overall": "Overall",
}
VARIANT_NAMES = {
    "model": "model alone",
    "affordances": "with affordances",
    "hotspots": "with hotspots",
    "fused": "with both",
}


def distinct_variants(metrics: dict[str, dict]) -> dict[str, dict]:
    """With a module off, `fused` repeats another row."""
    whole = len(metrics) == len(VARIANT_NAMES)
    return {name: scores for name, scores in metrics.items() if whole or name != "fused"}


def not_held_out(trained_on: dict[str, int]) -> str:
    """`trained_on` counts, for each model, the scored videos that it was trained on."""
    models = ", ".join(f"{name} from {count}" for name, count in trained_on.items())
    return f"These scores are not held out. These learned from their videos: {models}."


def incomplete(videos: Sequence[str], subject: str = "This") -> str:
    named = ", ".join(videos[:VIDEOS_NAMED])
    more = f" and {len(videos) - VIDEOS_NAMED} more" * (len(videos) > VIDEOS_NAMED)
    return f"{subject} is incomplete. It lacks these videos: {named}{more}."


def partial_coverage(coverage: dict[str, Any]) -> str:
    videos, skipped = coverage["videos"], coverage["skipped_videos"]
    if not coverage["of_samples"]:
        return (
            f"These results cover {videos} videos. Ingest skipped {skipped} others, so a score "
            "may not be the whole split's."
        )
    return (
        f"These results cover {coverage['samples']} of the split's {coverage['of_samples']} "
        f"samples, in {videos} of its {videos + skipped} videos. The rest were missing at ingest, "
        "so no score here is the whole split's."
    )


def empty_samples(count: int, total: int) -> str:
    return (
        f"{count} of {total} samples have no prediction: nothing there scored above "
        "fusion.min_score with a usable box."
    )


def short_of_zones(samples: int) -> str:
    return f"For {samples} samples, the database has fewer than K zones from other videos."
