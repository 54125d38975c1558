"""Each command's result, in words."""

import json
from collections.abc import Iterator
from typing import Any

from sta_core import names
from sta_core.names import METRIC_NAMES as METRICS

FORECAST_NAMES = ("ADE", "FDE", "Best ADE", "Best FDE", "SIM", "AUC-J", "NSS")
ROWS_NAMED = 10
LABELS = {True: " (the labels have changed since)", False: " (same labels)", None: ""}
Result = dict[str, Any]


def stages(tallies: Result) -> str:
    rows = [
        [stage, str(tally["computed"]), str(tally["reused"]), f"{tally['seconds']:.1f}"]
        for stage, tally in tallies.items()
    ]
    return as_table([["Stage", "Computed", "Reused", "Seconds"], *rows])


def flow(result: Result) -> str:
    parts = ["\n".join([stages(result["stages"]), f"Device: {result['device']}", *_used(result)])]
    if missing := result.get("missing"):
        causes = (f"  {video}: {cause}" for video, cause in missing.items())
        parts.append("\n".join([names.incomplete(list(missing)), *causes]))
    if "zones" in result:
        parts.append(f"The database holds {result['zones']} zones.")
    if metrics := names.distinct_variants(result.get("metrics", {})):
        parts.append(_metrics(f"Top-5 mAP, {result['split']}", metrics))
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


def plan(result: Result) -> str:
    found = result["stages"]
    rows = [[name, str(stage["computed"]), str(stage["reused"])] for name, stage in found.items()]
    table = as_table([["Stage", "To compute", "Reused"], *rows]).splitlines()
    reasons = ["Why", *(", ".join(stage["why"]) for stage in found.values())]
    lines = (f"{row}  {why}".rstrip() for row, why in zip(table, reasons, strict=True))
    return "\n".join([*lines, *_used(result)])


def metric_rows(metrics: Result) -> list[Result]:
    return [
        {
            "variant": names.variant_name(name, len(metrics)),
            **{t: own[m] for m, t in METRICS.items()},
        }
        for name, own in metrics.items()
    ]


def stored(result: Result) -> str:
    lines = []
    for file in result["stored"]:
        lines += ["  ".join([file["url"], *file["names"]])]
        lines += [*_origin(file["origin"]), *_run_scores(file["scored_by"])]
    for run in result["runs"]:
        lines += ["  ".join([f"run {run['id']}, {run['state']}", *run["names"]])]
        lines += [*_origin(run), *_run_scores(run)]
    return "\n".join(lines) or "This store holds no weights, database or run."


def _origin(run: Result | None) -> Iterator[str]:
    if run:
        asked = run["request"]
        words = filter(None, [asked["command"], asked.get("model"), *asked["settings"]])
        manifest = f" --manifest {asked['manifest']}" if asked.get("manifest") else ""
        yield f"  {run['started'][:16]}: sta {' '.join(words)}{manifest}"


def _run_scores(run: Result | None) -> Iterator[str]:
    if run and run["metrics"]:
        figures = (
            f"{title} {run['metrics']['fused'][name]:.2f}" for name, title in METRICS.items()
        )
        yield f"  {', '.join(figures)}, with {run['decoding']} decoding in run {run['id']}"


def _used(result: Result) -> list[str]:
    used = result["used"].items()
    return [
        f"Used {role}: {each['location']}{LABELS[each['labels_changed']]}" for role, each in used
    ]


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
        active = record.get("running") or filter(None, [record.get("progress")])
        where = "; ".join("{stage}, {done} of {total} items".format(**at) for at in active)
        lines.append(f"{where or 'planning'}; last heard {record['silent_seconds']:.0f} s ago")
    told = [f"{video}: {cause}" for video, cause in record.get("missing", {}).items()]
    lines += record["error"].splitlines() if "error" in record else told[: names.VIDEOS_NAMED]
    return "\n  ".join(lines)


def built_scene(result: Result) -> str:
    counts = "{frames} frames: {without_pose} without a pose, {test_frames} held out for testing."
    return "\n".join([flow(result), counts.format(**result), *_lacks(result)])


def hits(result: Result) -> str:
    rows = [["Seconds", "Score", "Box", "3D point"]]
    for hit in result["hits"]:
        box = " ".join(f"{edge:.0f}" for edge in hit["box"])
        point = " ".join(f"{along:.2f}" for along in hit["point"]) if hit["point"] else "-"
        rows.append([f"{hit['time']:.2f}", f"{hit['score']:.3f}", box, point])
    found = as_table(rows) if result["hits"] else "No hits: nothing was segmented in this video."
    return "\n".join([found, "", *_lacks(result), output_lines(result)]).rstrip()


def accuracies(result: Result) -> str:
    title = "{actions} actions, {with_sound} with sound".format(**result)
    rows, notes = [[title, "Temporal Acc", "Acc5", "Spatio-temporal Acc", "Acc5"]], []
    for method, scores in result["methods"].items():
        for senses in ("sight", "fused") if result["with_sound"] else ("sight",):
            rows.append([f"{method}, {senses}", *(f"{v:.1f}" for v in scores[senses].values())])
        if result["with_sound"]:
            used = ", ".join(map(str, scores["alphas"]))
            notes.append(f"{method}: scored with alpha {used}; for new scenes, {scores['alpha']}")
    if notes and len(result["videos"]) == 1:
        notes.append("With no other scene to fit it on, alpha was scene.search.alpha.")
    return "\n".join([as_table(rows), *notes])


def _lacks(result: Result) -> list[str]:
    forms = {
        "no_3d": "No 3D, as {}. The masklets are searched directly.",
        "no_sound": "By sight alone, as {}.",
    }
    return [form.format(result[key]) for key, form in forms.items() if result[key]]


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
