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


def variant_name(variant: str, variants: int) -> str:
    """A row's title, in a table of so many `variants`: the model, each refinement, and all."""
    if variant == "model":
        return "model alone"
    return f"with {variant if variant != 'fused' else 'both' if variants == 4 else 'all'}"


def distinct_variants(metrics: dict[str, dict]) -> dict[str, dict]:
    """By their titles. With under two refinements, `fused` repeats another row."""
    shown = (name for name in metrics if len(metrics) > 3 or name != "fused")
    return {variant_name(name, len(metrics)): metrics[name] for name in shown}


def not_held_out(trained_on: dict[str, int]) -> str:
    """`trained_on` counts, for each model, the scored videos that it was trained on."""
    models = ", ".join(f"{name} on {count}" for name, count in trained_on.items())
    return f"These scores are not held out. Some of these videos were trained on: {models}."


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
