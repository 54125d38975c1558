"""Each command's result, in words."""

import json
from typing import Any

from sta_core import names
from sta_core.names import METRIC_NAMES as METRICS

FORECAST_NAMES = ("ADE", "FDE", "Best ADE", "Best FDE", "SIM", "AUC-J", "NSS")
ROWS_NAMED = 10
Result = dict[str, Any]


def stages(tallies: Result) -> str:
    rows = [
        [stage, str(tally["computed"]), str(tally["reused"]), f"{tally['seconds']:.1f}"]
        for stage, tally in tallies.items()
    ]
    return as_table([["Stage", "Computed", "Reused", "Seconds"], *rows])


def flow(result: Result) -> str:
    parts = [stages(result["stages"]) + f"\nDevice: {result.get('device')}" * ("device" in result)]
    if missing := result.get("missing"):
        causes = (f"  {video}: {cause}" for video, cause in missing.items())
        parts.append("\n".join([names.incomplete(list(missing)), *causes]))
    if "zones" in result:
        parts.append(f"The database holds {result['zones']} zones.")
    if metrics := names.distinct_variants(result.get("metrics", {})):
        named = {names.VARIANT_NAMES[variant]: figures for variant, figures in metrics.items()}
        parts.append(_metrics(f"Top-5 mAP, {result['split']}", named))
    if coverage := result.get("coverage"):
        parts.append(names.partial_coverage(coverage))
    if empty := result.get("empty_samples"):
        parts.append(names.empty_samples(empty, result["samples"]))
    if result.get("trained_on") and (metrics or result.keys() & {"tuned", "forecasts"}):
        parts.append(names.not_held_out(result["trained_on"]))
    if short := result.get("short_of_zones"):
        parts.append(names.short_of_zones(short))
    if "forecasts" in result:
        parts.append(_forecasts(result["forecasts"]))
    if held_out := result.get("held_out"):
        parts.append("\n".join(f"{key}={value}" for key, value in result["tuned"].items()))
        title = f"{len(result['held_out_videos'])} videos not fitted on"
        parts.append(_metrics(title, held_out, intervals=True))
    if "verified" in result:
        parts.append(_verification(result["verified"]))
    if "random_listing" in result:
        parts.append(
            "These figures are from generated data. Listing every true object in random order "
            f"scores {result['random_listing']:.2f} on Noun."
        )
    return "\n\n".join([*parts, output_lines(result)])


def status(result: Result) -> str:
    return "\n".join(map(_run, result["runs"])) or "This store has no record of a run."


def garbage(result: Result) -> str:
    rows = [
        [folder, str(found["files"]), f"{found['bytes'] / 1e6:.1f}"]
        for folder, found in result["folders"].items()
    ]
    kept = f"Runs kept: {len(result['kept_runs'])}."
    if not rows:
        return f"{kept} They need every file."
    verdict = "They are deleted." if result["deleted"] else "--delete removes them."
    return f"{as_table([['Folder', 'Files', 'MB'], *rows])}\n\n{kept} None needs these. {verdict}"


def zones(result: Result) -> str:
    rows = [
        [str(zone), str(len(frames := found["frames"])), str(frames[0]), str(frames[-1])]
        for zone, found in enumerate(result["zones"])
    ]
    return f"{as_table([['Zone', 'Frames', 'First', 'Last'], *rows])}\n\n{output_lines(result)}"


def hands(result: Result) -> str:
    def described(hand: Result) -> str:
        return f"{hand['side']}{' (in contact)' * hand['contact']}"

    rows = [
        [str(f["frame"]), ", ".join(map(described, f["hands"])) or "none", str(len(f["objects"]))]
        for f in result["frames"]
    ]
    return f"{as_table([['Frame', 'Hands', 'Objects'], *rows])}\n\n{output_lines(result)}"


def scores(result: Result, by_class: bool = False) -> str:
    parts = [_metrics("Top-5 mAP", {"all ground truth": result}, intervals=True)]
    if by_class:
        rows = [[c["name"], str(c["labels"]), *_figures(c)] for c in result["classes"]]
        parts.append(as_table([["Noun", "Labels", *METRICS.values()], *rows]))
    return "\n\n".join(parts)


def faults(result: Result) -> str:
    count = len(result["faults"])
    return "\n".join([*result["faults"], f"{count or 'No'} fault{'' if count == 1 else 's'}"])


def manifest(result: Result) -> str:
    samples = ", ".join(f"{count} {split}" for split, count in result["samples"].items()) or "no"
    lines = [
        f"{result['manifest']}: {result['videos']} videos; {samples} samples; "
        f"{result['labels']} labels; {result['narrations']} narrations"
    ]
    for action, count in result["counts"].items():
        entries = result["named"].get(action, [])
        lines += [f"  {count} {action}", *(f"    {entry}" for entry in entries[:ROWS_NAMED])]
        if len(entries) > ROWS_NAMED:
            lines.append(f"    and {len(entries) - ROWS_NAMED} more, which manifest.json lists")
    if "download" in result:
        lines += ["To download the missing videos, run this, and then ingest again:"]
        lines += [f"  {result['download']}"]
    return "\n".join(lines)


def diagnosis(result: Result) -> str:
    lines = [f"Device: {result['device']}"] * bool(result["device"])
    lines += [f"Pretrained model {name}: {state}" for name, state in result["models"].items()]
    if result["lacks"]:
        return "\n".join([*lines, *(f"- {lack}" for lack in result["lacks"])])
    verdict = "Nothing is lacking."
    if stage := result.get("next_stage"):
        verdict += f" The first stage with work to do is {stage}."
    elif "next_stage" in result:
        verdict += " All is computed."
    return "\n".join([*lines, verdict])


def settings(result: Result) -> str:
    lines = (
        f"{key}={value if isinstance(value := entry['value'], str) else json.dumps(value)}"
        f"  # {entry['meaning']}"
        for key, entry in result.items()
    )
    return "\n".join(lines)


def _run(record: Result) -> str:
    tallies = record.get("stages", {}).values()
    counts = (
        f"{sum(t[kind] for t in tallies)} {kind}" for kind in ("computed", "reused", "failed")
    )
    lines = [
        f"{record['id']}  {record['state']}  {record['seconds']:.0f} s on {record['host']}: "
        + ", ".join(counts)
    ]
    if record["state"] in ("running", "lost"):
        at = record.get("progress")
        where = f"{at['stage']}, {at['done']} of {at['total']} items" if at else "planning"
        lines.append(f"{where}; last heard {record['silent_seconds']:.0f} s ago")
    told = [f"{video}: {cause}" for video, cause in record.get("missing", {}).items()]
    lines += record["error"].splitlines() if "error" in record else told[: names.VIDEOS_NAMED]
    return "\n  ".join(lines)


def output_lines(result: Result) -> str:
    return "\n".join(f"{name}: {url}" for name, url in result["outputs"].items())


def _forecasts(scores: Result) -> str:
    rows = [[f"{scores['paths']} paths, {scores['contacts']} contacts", *FORECAST_NAMES]]
    for method, values in scores["methods"].items():
        rows.append([method, *("-" if v is None else f"{v:.3f}" for v in values.values())])
    return as_table(rows)


def _verification(verified: Result) -> str:
    rows = [[f"Top-5 mAP, {verified['samples']} samples", *METRICS.values(), ""]]
    first = verified["trials"][0]["quirks"]
    for index, trial in enumerate(verified["trials"]):
        changes = [
            f"{name}={on}".lower() for name, on in trial["quirks"].items() if on != first[name]
        ]
        figures = _figures(trial)
        rows.append(
            [" ".join(changes) or "as published", *figures, "kept" * (index == verified["kept"])]
        )
    return (
        f"{as_table(rows)}\nThe authors report {verified['reported_overall']:.2f} Overall for "
        "their file on all of Ego4D v2's val split. A sample of it scores differently."
    )


def _metrics(title: str, named: dict[str, Result], intervals: bool = False) -> str:
    rows, note = [[title, *METRICS.values()]], ""
    for name, figures in named.items():
        rows.append([name, *_figures(figures)])
        rows += _interval(figures) * intervals
        if any(figures["leaderboard"][metric] != figures[metric] for metric in METRICS):
            rows.append(["  leaderboard script", *_figures(figures["leaderboard"])])
            note = "\nThe leaderboard script ignores the truth of samples without a prediction."
        if difference := figures.get("difference"):
            rows += [["difference", *_figures(difference, "+")], *_interval(difference)]
    return as_table(rows) + note


def _figures(figures: Result, sign: str = "") -> list[str]:
    return [f"{figures[metric]:{sign}.2f}" for metric in METRICS]


def _interval(figures: Result) -> list[list[str]]:
    """One video gives none."""
    if not figures["intervals"]:
        return []
    bounds = (figures["intervals"][metric] for metric in METRICS)
    return [["  95% interval", *(f"{low:.2f} to {high:.2f}" for low, high in bounds)]]


def as_table(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:], strict=True)])
        for row in rows
    )
