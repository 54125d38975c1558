"""The results of the `sta scene` commands, in words."""

from sta_flows.printing import Result, as_table, flow, output_lines


def built(result: Result) -> str:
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
