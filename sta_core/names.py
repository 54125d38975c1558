"""What the command line and the report call things. It imports nothing, so that help is quick."""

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


def short_of_zones(samples: int) -> str:
    return f"For {samples} samples, the database has fewer than K zones from other videos."
