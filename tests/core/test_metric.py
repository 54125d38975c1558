import json

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sta_core.classes import Classes
from sta_core.evaluation import evaluate
from sta_core.evaluation.intervals import assess, weighted_maps
from sta_core.evaluation.metric import METRICS, match, top5_map
from sta_core.evaluation.mistakes import OUTCOMES, outcomes
from tests.helpers import SHARED, label_table, needs_shared, prediction_table

BOX, FAR = (0, 0, 9, 9), (100, 100, 109, 109)


def guess(score, box=BOX, noun=0, ttc=1.0, uid="a"):
    return (uid, box, noun, 0, ttc, score)


def misses(count, noun=0, score=None):
    return [guess(score or 0.9 - i / 100, FAR, noun) for i in range(count)]


def score(predictions, uids="a", ttc=1.0):
    labels = label_table([(uid, BOX, 0, 0, ttc) for uid in uids])
    return top5_map(prediction_table(predictions), labels)


@needs_shared
@pytest.mark.parametrize("case", ["plain", "crowded", "thresholds", "empty-lists"])
def test_equals_the_official_metric(case):
    folder = SHARED / "cases/metric"
    expected = json.loads((folder / "expected.json").read_text())[case]
    found = evaluate(folder / f"{case}.submission.json", folder / f"{case}.annotations.json")
    assert found.pop("leaderboard") == pytest.approx(expected.pop("leaderboard"), abs=1e-6)
    assert {name: found[name] for name in METRICS} == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("predictions", "overall"),
    [
        ([*misses(4), guess(0.1)], 100),
        ([*misses(5), guess(0.1)], 50),
        ([*misses(9, noun=7), guess(0.1)], 100),
        ([*misses(4, noun=7), guess(0.5, FAR), guess(0.1)], 50),
        ([guess(1, (0, 0, 9, 4))], 0),
        ([guess(1, (0, 0, 9, 4.2))], 100),
        ([guess(1, ttc=1.25)], 100),
        ([guess(1, ttc=1.26)], 0),
        ([guess(0.5), *misses(5, score=0.5)], 100),
        ([*misses(5, score=0.5), guess(0.5)], 50),
        ([], 0),
    ],
)
def test_small_cases_of_the_official_metric(predictions, overall):
    assert score(predictions)["overall"] == overall


def test_time_error_has_no_tolerance():
    assert score([guess(1, ttc=0.55)], ttc=0.3)["overall"] == 0


def test_only_the_leaderboard_forgets_unanswered_samples():
    unanswered = score([guess(1)], "ab")
    assert (unanswered["overall"], unanswered["leaderboard"]["overall"]) == (50, 100)
    missed = score([guess(1), guess(0.5, FAR, uid="b")], "ab")
    assert (missed["overall"], missed["leaderboard"]["overall"]) == (50, 50)


def iou_by_pixels(one, other):
    a, b = (
        {(x, y) for x in range(box[0], box[2] + 1) for y in range(box[1], box[3] + 1)}
        for box in (one, other)
    )
    return len(a & b) / len(a | b)


def by_definition(predictions, labels, metric):
    outcomes = []
    for uid in dict.fromkeys(label[0] for label in labels):
        free = [label for label in labels if label[0] == uid]
        forgiven = 4 * len(free)
        for _, box, noun, verb, ttc, confidence in sorted(
            (p for p in predictions if p[0] == uid), key=lambda p: -p[5]
        ):
            eligible = [
                label
                for label in free
                if label[2] == noun
                and iou_by_pixels(box, label[1]) > 0.5
                and (metric in ("noun", "noun_ttc") or label[3] == verb)
                and (metric in ("noun", "noun_verb") or abs(label[4] - ttc) <= 0.25)
            ]
            if eligible:
                free.remove(max(eligible, key=lambda label: iou_by_pixels(box, label[1])))
            elif (forgiven := forgiven - 1) >= 0:
                continue
            outcomes.append((noun, confidence, bool(eligible)))
    precisions = []
    for noun in {label[2] for label in labels}:
        hits = [hit for n, _, hit in sorted(outcomes, key=lambda o: -o[1]) if n == noun]
        curve = [sum(hits[: i + 1]) / (i + 1) for i in range(len(hits))]
        total = sum(max(curve[i:]) for i, hit in enumerate(hits) if hit)
        precisions.append(total / sum(label[2] == noun for label in labels))
    return 100 * sum(precisions) / len(precisions)


boxes = st.tuples(st.integers(0, 2), st.integers(0, 2), st.integers(4, 7), st.integers(4, 7))
fields = (st.sampled_from("ab"), boxes, st.integers(0, 1), st.integers(0, 1))
fields += (st.sampled_from([0.5, 0.75, 1.0]),)


@given(
    st.lists(st.tuples(*fields, st.integers(1, 9)), min_size=20, max_size=50),
    st.lists(st.tuples(*fields), min_size=1, max_size=4),
)
def test_agrees_with_the_definition_ties_included(predictions, labels):
    found = top5_map(prediction_table(predictions), label_table(labels))
    for metric in METRICS:
        assert found[metric] == pytest.approx(by_definition(predictions, labels, metric))


def random_set(seed, videos=3, samples=5):
    random = np.random.default_rng(seed)
    uids = [f"{video}-{sample}" for video in range(videos) for sample in range(samples)]
    labels = label_table([(uid, BOX, *random.integers(2, size=2), 1.0) for uid in uids])
    guesses = [
        (
            uid,
            (BOX, FAR)[random.integers(2)],
            *random.integers(2, size=2),
            random.uniform(0.5, 1.5),
            random.random(),
        )
        for uid in uids * 9
    ]
    return prediction_table(guesses), labels.with_columns(video=pl.col("uid").str.head(1))


@given(st.integers(0, 1000), st.lists(st.integers(0, 3), min_size=3, max_size=3).filter(any))
def test_a_resample_scores_as_if_its_videos_were_copied(seed, copies):
    predictions, labels = random_set(seed)

    def copied(table):
        return pl.concat(
            table.filter(pl.col("uid").str.starts_with(str(video))).with_columns(
                pl.col("uid") + "+" * copy
            )
            for video, count in enumerate(copies)
            for copy in range(count)
        )

    expected = top5_map(copied(predictions), copied(labels))
    found = weighted_maps(match(predictions, labels), np.array(copies)[:, None])[:, 0]
    assert found == pytest.approx([expected[metric] for metric in METRICS], abs=1e-4)


def test_intervals_classes_and_a_paired_difference():
    predictions, labels = random_set(0, videos=8)
    worse = predictions.filter(~pl.col("uid").str.ends_with("-0"))
    found = assess(predictions, labels, Classes(("cup", "pan"), ("a", "b")), worse)
    assert [row["name"] for row in found["classes"]] == ["cup", "pan"]
    assert np.mean([row["overall"] for row in found["classes"]]) == pytest.approx(found["overall"])
    (low, high), (least, most) = (
        found["intervals"]["noun"],
        found["difference"]["intervals"]["noun"],
    )
    assert low < found["noun"] < high
    assert found["difference"]["noun"] == pytest.approx(
        found["noun"] - top5_map(worse, labels)["noun"]
    )
    assert 0 < least < found["difference"]["noun"] < most
    same = assess(predictions, labels, Classes(), predictions)
    assert same["difference"]["intervals"]["overall"] == [0, 0]
    assert (
        assess(predictions, labels.with_columns(video=pl.lit("one")), Classes())["intervals"]
        is None
    )


def test_each_object_is_lost_at_the_first_thing_that_no_guess_had_right():
    guesses = [
        ("box", FAR, 0, 0, 1, 0.5),
        ("noun", BOX, 1, 0, 1, 0.5),
        ("verb", BOX, 0, 1, 1, 0.5),
        ("time", BOX, 0, 0, 2, 0.5),
        ("time", BOX, 0, 1, 1, 0.4),
        ("right", FAR, 0, 0, 1, 0.5),
        ("right", BOX, 0, 0, 1, 0.4),
        *[("sixth", FAR, 0, 0, 1, 0.5)] * 5,
        ("sixth", BOX, 0, 0, 1, 0.4),
    ]
    labels = label_table([(uid, BOX, 0, 0, 1) for uid in (*OUTCOMES, "sixth", "unanswered")])
    found = outcomes(prediction_table(guesses), labels)
    assert found["outcome"].to_list() == [*OUTCOMES, "box", "box"]
    assert found["score"].to_list() == [0.5, 0.5, 0.5, 0.5, 0.4, 0.5, 0]
