"""Each command's result, in words."""

import json
from typing import Any

METRICS = {"noun": "Noun", "noun_verb": "Noun+Verb", "noun_ttc": "Noun+TTC", "overall": "Overall"}
VARIANTS = {
    "model": "model alone",
    "affordances": "with affordances",
    "hotspots": "with hotspots",
    "fused": "with both",
}
Result = dict[str, Any]


def flow(result: Result) -> str:
    rows = [["Stage", "Computed", "Reused", "Seconds"]]
    for stage, tally in result["stages"].items():
        rows.append(
            [stage, str(tally["computed"]), str(tally["reused"]), f"{tally['seconds']:.1f}"]
        )
    parts = [_table(rows)]
    if "zones" in result:
        parts.append(f"The database holds {result['zones']} zones.")
    if metrics := dict(result.get("metrics", {})):
        if len(metrics) < len(VARIANTS):
            del metrics["fused"]  # With a module off, it repeats another row.
        named = {VARIANTS[variant]: figures for variant, figures in metrics.items()}
        parts.append(_metrics(f"Top-5 mAP, {result['split']}", named))
        if trained_on := result["trained_on"]:
            from sta_core.evaluation.scoring import not_held_out

            parts.append(not_held_out(trained_on))
    if "verified" in result:
        parts.append(_verification(result["verified"]))
    if "random_listing" in result:
        parts.append(
            "These figures are from generated data. Listing every true object in random order "
            f"scores {result['random_listing']:.2f} on Noun."
        )
    parts.append("\n".join(f"{name}: {url}" for name, url in result["outputs"].items()))
    return "\n\n".join(parts)


def scores(result: Result) -> str:
    return _metrics("Top-5 mAP", {"all ground truth": result})


def faults(result: Result) -> str:
    count = len(result["faults"])
    return "\n".join([*result["faults"], f"{count or 'No'} fault{'' if count == 1 else 's'}"])


def manifest(result: Result) -> str:
    samples = ", ".join(f"{count} {split}" for split, count in result["samples"].items())
    counts = "".join(f"\n  {count} {rule}" for rule, count in result["counts"].items())
    return (
        f"{result['manifest']}: {result['videos']} videos; {samples} samples; "
        f"{result['labels']} labels; {result['narrations']} narrations{counts}"
    )


def diagnosis(result: Result) -> str:
    if result["lacks"]:
        return "\n".join(f"- {lack}" for lack in result["lacks"])
    stage = result["next_stage"]
    return f"Nothing is lacking. {f'Work starts with {stage}.' if stage else 'All is computed.'}"


def settings(result: Result) -> str:
    lines = (
        f"{key}={value if isinstance(value := entry['value'], str) else json.dumps(value)}"
        f"  # {entry['meaning']}"
        for key, entry in result.items()
    )
    return "\n".join(lines)


def _verification(verified: Result) -> str:
    rows = [[f"Top-5 mAP, {verified['samples']} samples", *METRICS.values(), ""]]
    first = verified["trials"][0]["quirks"]
    for index, trial in enumerate(verified["trials"]):
        changes = [
            f"{name}={on}".lower() for name, on in trial["quirks"].items() if on != first[name]
        ]
        figures = [f"{trial[metric]:.2f}" for metric in METRICS]
        rows.append(
            [" ".join(changes) or "as published", *figures, "kept" * (index == verified["kept"])]
        )
    return (
        f"{_table(rows)}\nThe authors report {verified['reported_overall']:.2f} Overall for their "
        "file on all of Ego4D v2's val split. A sample of it scores differently."
    )


def _metrics(title: str, named: dict[str, Result]) -> str:
    rows, note = [[title, *METRICS.values()]], ""
    for name, figures in named.items():
        rows.append([name, *(f"{figures[metric]:.2f}" for metric in METRICS)])
        if any(figures["leaderboard"][metric] != figures[metric] for metric in METRICS):
            official = (f"{figures['leaderboard'][metric]:.2f}" for metric in METRICS)
            rows.append(["  leaderboard script", *official])
            note = "\nThe leaderboard script ignores the truth of samples without a prediction."
    return _table(rows) + note


def _table(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    )
