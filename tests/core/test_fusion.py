import math
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import batched_nms

from sta_core.classes import Classes
from sta_core.fusion.boxes import suppress
from sta_core.fusion.ensemble import merge
from sta_core.fusion.external import fuse_external
from sta_core.fusion.fuse import Context, fuse
from sta_core.fusion.priors import count_pairs, hotspot_values, prior_ratios, verb_lift
from sta_core.fusion.proposals import posterior
from sta_core.settings.pipeline import FusionSettings, RegressorError
from sta_core.store.schemas import BOX, CANDIDATES
from tests.helpers import label_table, prediction_table

PLAIN, NEAR, FAR = Context((100, 100)), [0, 0, 20, 20], [30, 40, 50, 60]
PAPER, JOINT = FusionSettings(decoding="paper"), FusionSettings()
FAVOURED = pl.DataFrame(
    {"uid": ["a"], "noun_evidence": [[0.0, math.log(5)]], "verb_evidence": [[math.log(5), 0.0]]}
)
HOTSPOTS = pl.DataFrame({"uid": ["a", "b"], "x": [[10.0], []], "y": [[10.0], []]})


def candidates(*rows, ttc=0.5, bins=()):
    """Rows of uid, noun and verb distributions, and the box of the likeliest noun."""
    uids, nouns, verbs, boxes = zip(*rows, strict=True)
    return CANDIDATES.frame(
        {
            "uid": uids,
            "noun_probabilities": np.array(nouns),
            "verb_probabilities": np.array(verbs),
            "ttc": [ttc] * len(rows),
            "ttc_probabilities": np.array([bins] * len(rows)),
            "box_nouns": np.array(nouns)[:, 1:].argmax(1)[:, None],
            "boxes": np.array(boxes),
        }
    )


ONE = candidates(("a", [0.25, 0.5, 0.25], [0.25, 0.25, 0.5], NEAR))


def test_the_paper_scores_each_noun_with_the_best_verb():
    assert fuse(ONE, PLAIN, PAPER).rows() == [
        ("a", *NEAR, 0, 1, 0.5, 0.25),
        ("a", *NEAR, 1, 1, 0.5, 0.125),
    ]
    assert len(fuse(ONE, PLAIN, replace(PAPER, min_score=0.2))) == 1


@pytest.mark.parametrize("settings", [PAPER, JOINT])
@pytest.mark.parametrize(("size", "height"), [((100, 100), 0.3), ((1920, 1080), 3)])
def test_a_sliver_is_never_a_prediction(settings, size, height):
    sure, unsure, verbs = [0.1, 0.9, 0], [0.8, 0.2, 0], [0, 1, 0]
    rows = candidates(("a", sure, verbs, [0, 50, 90, 50 + height]), ("a", unsure, verbs, NEAR))
    assert fuse(rows, Context(size), settings).select(BOX).unique().rows() == [tuple(NEAR)]


@pytest.mark.parametrize("settings", [PAPER, JOINT])
def test_the_threshold_and_the_limit(settings):
    assert len(fuse(ONE, PLAIN, replace(settings, max_predictions=1))) == 1
    assert fuse(ONE, replace(PLAIN, hotspots=HOTSPOTS), replace(settings, min_score=0.9)).is_empty()


def test_a_noun_gets_its_own_box():
    both = ONE.with_columns(box_nouns=pl.Series([[1, 0]]), boxes=pl.Series([FAR + NEAR]))
    assert fuse(both, PLAIN, PAPER).select("noun", *BOX).rows() == [(0, *NEAR), (1, *FAR)]


def test_equation_4_can_change_the_noun_and_the_verb():
    # Background first: priors 3:1:5 make the nouns 3:2:5, and 3:5:1 make the verbs 3:5:2.
    fused = fuse(ONE, replace(PLAIN, priors=FAVOURED), PAPER)
    assert fused.select("noun", "verb").rows() == [(1, 0), (0, 0)]
    assert fused["score"].to_list() == pytest.approx([0.5 * 0.5, 0.2 * 0.5])
    # With 1:1:5 and 1:5:1, they are 1:2:5 and 1:5:2.
    fused = fuse(
        ONE, replace(PLAIN, priors=FAVOURED), replace(PAPER, affordance_background="absent")
    )
    assert fused["score"].to_list() == pytest.approx([25 / 64, 10 / 64])


def test_nms_spares_other_verbs_and_other_samples():
    take, put, shifted = [0, 1, 0], [0, 0, 1], [1, 1, 21, 21]
    rows = candidates(
        ("a", [0.25, 0.75], take, NEAR),
        ("a", [0.5, 0.5], take, shifted),
        ("a", [0.75, 0.25], put, shifted),
        ("b", [0.5, 0.5], take, NEAR),
    )
    assert fuse(rows, PLAIN, PAPER).select("uid", "score").rows() == [
        ("a", 0.75),
        ("a", 0.25),
        ("b", 0.5),
    ]


@given(st.integers(0, 1000))
def test_nms_equals_torchvision_s(seed):
    random = np.random.default_rng(seed)
    corners = random.random((60, 2), np.float32)
    boxes = np.hstack([corners, corners + 0.5 + random.random((60, 2), np.float32)])
    arrays = boxes, random.random(60, np.float32), random.integers(3, size=60)
    expected = batched_nms(*map(torch.from_numpy, arrays), 0.4)
    assert suppress(*arrays, 0.4).tolist() == sorted(expected.tolist())


def test_a_hotspot_lowers_distant_boxes_and_no_hand_changes_nothing():
    rows = candidates(*((uid, [0.5, 0.5], [0, 1], box) for uid in "ab" for box in (NEAR, FAR)))
    # The far centre is 50 px from the point: two deviations of 25 px.
    fused = fuse(rows, replace(PLAIN, hotspots=HOTSPOTS), replace(PAPER, hotspot_width=0.25))
    assert fused["score"].to_list() == pytest.approx([0.5, 0.5 * math.exp(-2), 0.5, 0.5])


@given(st.integers(0, 1000), st.floats(0, 1000))
def test_posteriors_stay_distributions_and_hotspots_peak_at_one(seed, strength):
    random = np.random.default_rng(seed)
    stored, evidence = random.dirichlet([1] * 5, 3).astype(np.float16), random.normal(size=(3, 4))
    assert posterior(stored, 1, prior_ratios(evidence, strength)).sum(1) == pytest.approx(1)
    for flat in (prior_ratios(evidence, 0), prior_ratios(np.full((3, 4), 5.0), strength)):
        assert posterior(stored, 1, flat) == pytest.approx(stored, abs=1e-3)
    points = random.random((7, 2))
    assert hotspot_values(points, np.vstack([points, points + 0.01]), 0.1).max() == 1


def test_a_temperature_of_two_takes_square_roots():
    assert posterior(np.float16([[0.8, 0.2]]), 2)[0] == pytest.approx([2 / 3, 1 / 3], abs=1e-3)


# 5/8 between 0.2 and 0.7 s, 1/4 between 1.0 and 1.5 s, and 1/8 later than the bins reach.
TWO_PEAKS = [0, 0, *[1 / 8] * 5, 0, 0, 0, 1 / 8, 0, 0, 0, 1 / 8, 1 / 8]


def test_joint_decoding_ranks_verbs_and_times_by_their_chance():
    rows = candidates(("a", [0.5, 0.5], [0.5, 0.375, 0.125], NEAR), bins=TWO_PEAKS)
    expected = [
        (0, 0.45, 0.5 * 0.75 * 0.625),
        (0, 1.25, 0.5 * 0.75 * 0.25),
        (1, 0.45, 0.5 * 0.25 * 0.625),
        (1, 1.25, 0.5 * 0.25 * 0.25),
    ]
    for guesses in (3, 9):
        found = fuse(rows, PLAIN, replace(JOINT, guesses=guesses)).select("verb", "ttc", "score")
        assert found.to_numpy() == pytest.approx(np.array(expected[:guesses]))


def test_the_verb_depends_on_the_noun():
    labels = label_table([("u", NEAR, pair, pair, 1.0) for pair in (0, 1)] * 10)
    lift = verb_lift(count_pairs(labels), Classes(("cup", "tap"), ("take", "turn")))
    # Ten of a noun's own and ten imagined: 15 to 5, against an even prior.
    assert lift == pytest.approx(np.array([[1.5, 0.5], [0.5, 1.5]]))
    rows = candidates(("a", [0, 0.75, 0.25], [0, 0.5, 0.5], NEAR), bins=TWO_PEAKS)
    settings = replace(JOINT, guesses=1, verb_given_noun=1)
    found = fuse(rows, replace(PLAIN, verb_lift=lift), settings).select("noun", "verb", "score")
    assert found.to_numpy() == pytest.approx(
        np.array([[0, 0, 0.75], [1, 1, 0.25]]) * [1, 1, 0.75 * 0.625]
    )


def test_a_regressed_time_is_spread_by_its_error():
    rows = candidates(("a", [0, 1], [0, 1], NEAR), ttc=2.0)
    error = RegressorError(gain=1.5, bias=-0.5, spread=0.1, growth=0.05)
    found = fuse(rows, PLAIN, replace(JOINT, regressor=error)).select("ttc", "score").sort("ttc")
    middle, side = 1 - math.exp(-0.25 / 0.2), (math.exp(-0.25 / 0.2) - math.exp(-0.75 / 0.2)) / 2
    assert found.to_numpy() == pytest.approx(
        np.array([[2, side], [2.5, middle], [3, side]]), abs=1e-3
    )


def test_another_method_s_scores_are_reweighed_as_odds():
    listed = prediction_table([("a", NEAR, 1, 0, 0.5, 0.5), ("a", FAR, 0, 1, 0.5, 0.9)])
    assert fuse_external(listed, PLAIN, JOINT).equals(listed)
    # The odds of 1 and 9 are multiplied by 5/3 twice, and by 1/3 twice.
    fused = fuse_external(listed, replace(PLAIN, priors=FAVOURED), JOINT)
    assert fused["score"].to_list() == pytest.approx([25 / 34, 0.5])
    fused = fuse_external(
        listed, replace(PLAIN, hotspots=HOTSPOTS), replace(JOINT, hotspot_width=0.25)
    )
    assert fused["score"].to_list() == pytest.approx([0.5, 0.9 * math.exp(-2)])


def test_an_ensemble_averages_what_its_members_say_of_one_object():
    first = candidates(
        ("a", [0.25, 0.75, 0], [0, 1], NEAR), ("a", [0.5, 0, 0.5], [0, 1], FAR), ttc=1
    )
    second = candidates(("a", [0.75, 0, 0.25], [0.5, 0.5], [0, 0, 20, 21]), ttc=2, bins=TWO_PEAKS)
    merged = merge([first, second], 10)
    assert merged["noun_probabilities"].to_list() == [[0.5, 0.375, 0.125], [0.75, 0, 0.25]]
    assert merged["verb_probabilities"].to_list() == [[0.25, 0.75], [0.5, 0.5]]
    assert merged["ttc"].to_list() == pytest.approx([0.75 * 1 + 0.25 * 2, 1])
    assert merge([first, first], 10).equals(first)
    shorter = second.with_columns(pl.col("ttc_probabilities").list.head(8))
    assert merge([second, shorter], 10)["ttc_probabilities"].to_list() == [[]]


def test_an_ensemble_merges_each_sample_by_itself():
    b, a = ("b", [0.25, 0.75, 0], [0, 1], NEAR), ("a", [0.5, 0, 0.5], [0, 1], NEAR)
    far = ("a", [0, 1, 0], [0, 1], FAR)
    merged = merge([candidates(b, a, far), candidates(a, far)], 1)
    assert merged["uid"].to_list() == ["b", "a"]
    assert merged["noun_probabilities"].to_list() == [[0.625, 0.375, 0], [0, 1, 0]]
    assert merge([candidates(a).clear()] * 2, 1).is_empty()


def test_under_joint_decoding_a_hotspot_weighs_the_odds():
    def lowered(chance, width):
        rows = candidates(("a", [1 - chance, chance], [0, 1], FAR), bins=TWO_PEAKS)
        found = fuse(rows, replace(PLAIN, hotspots=HOTSPOTS), replace(JOINT, hotspot_width=width))
        return found["score"][0] / 0.625

    assert lowered(0.75, 0.25) == pytest.approx(3 / (3 + math.exp(2)))
    # Far outside the hotspot, odds of 255 fall to a hundredth and no further.
    assert lowered(255 / 256, 0.001) == pytest.approx(2.55 / 3.55)
