import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sta_core.datasets.manifest import Video
from sta_core.errors import StaError
from sta_core.scenes.accuracy import Trial, questions, score
from sta_core.scenes.regions import Text, Vectors
from sta_core.scenes.search import best_moments, fuse
from sta_core.scenes.tables import unpack
from sta_core.scenes.truth import idle_frames, read_truth
from sta_core.settings.scenes import TruthSettings
from sta_core.video.clock import Clock
from tests.helpers import SHARED, dump, needs_shared


def trial(visual, in_time, on_mask=None, audio=None):
    frames = np.arange(len(visual))
    right = np.isin(frames, in_time), np.isin(frames, in_time if on_mask is None else on_mask)
    return Trial(np.array(visual, float), audio and np.array(audio, float), *right)


@pytest.mark.parametrize(
    ("in_time", "on_mask", "passes"),
    [
        ([0], [0], [1, 1, 1, 1]),
        ([0, 4], [4], [1, 1, 0, 1]),
        ([4, 5], [5], [0, 1, 0, 0]),
        ([5], [5], [0, 0, 0, 0]),
    ],
)
def test_acc_takes_the_best_frame_and_acc5_the_best_five(in_time, on_mask, passes):
    assert trial([6, 5, 4, 3, 2, 1], in_time, on_mask).passes(1) == passes


def test_a_tie_or_a_frame_without_regions_is_no_success():
    assert not any(trial([1] * 6, [0]).passes(1))
    assert not any(trial([-np.inf, 0], [0], audio=[1, 0]).passes(0))


def test_alpha_is_fitted_on_the_other_scenes():
    # Right for alpha under 0.625, and over 0.875.
    wants_sound = trial([0.6, 0], [1], audio=[0, 1])
    wants_sight = trial([0, 1 / 7], [1], audio=[1, 0])
    result = score([[wants_sound] * 2, [wants_sight]], 0.9)
    assert result["alphas"] == [1.0, 0.6]
    assert result["fused"]["temporal"] == 0
    assert result["sight"]["temporal"] == pytest.approx(100 / 3)
    assert result["alpha"] == 0.6
    assert score([[wants_sound]], 0.9)["alphas"] == [0.9]


@given(st.integers(0, 99))
def test_relevancy_is_lerfs_least_softmax_against_a_negative(seed):
    rows, (text, *others) = np.random.default_rng(seed).normal(0, 0.3, (2, 4, 5))
    vectors = Vectors(rows)
    for negatives in (others, others[:1]):
        own = np.exp(10 * rows @ text)
        expected = np.min([own / (own + np.exp(10 * rows @ other)) for other in negatives], 0)
        found = vectors.relevance(Text(text, np.array(negatives)))
        assert found == pytest.approx(expected, abs=1e-5)


def test_fusion_weighs_sight_by_alpha_and_hits_keep_their_distance():
    assert fuse(np.array([1.0, 0.0]), np.array([0.0, 0.5]), 0.8) == pytest.approx([0.8, 0.1])
    scores = np.array([0.5, 0.9, 0.8, 0.7, 0.1, -np.inf])
    assert best_moments(scores, np.arange(6) / 2, 9, 1.0) == [1, 3]
    assert best_moments(scores, np.arange(6) / 2, 9, 0.0) == [1, 2, 3, 0, 4]


@pytest.mark.parametrize(("coverage", "count"), [(0.3, 20), (0.8, 20), (0.9, 10), (1.0, 0)])
def test_twice_as_many_idle_frames_are_tested_unless_actions_are_dense(coverage, count):
    assert len(set(idle_frames(np.arange(500), 10, coverage))) == count


def square(x, noun, **more):
    corners = [[x, 100], [x + 99, 100], [x + 99, 199], [x, 199]]
    return {"id": f"at {x}", "class_id": noun, "segments": [corners, []], **more}


def annotations(folder, name, numbers, **tables):
    """VISOR's numbers are 3 ahead of EPIC's."""
    masks = [square(0, 2), square(200, 9), square(400, 5), square(600, 8)]
    masks.append(square(800, 300, in_contact_object="at 400"))
    images = {f"{name}_frame_{n + 3:010d}.jpg": f"frame_{n:010d}.jpg" for n in numbers}
    entries = [{"image": {"name": image, "video": name}, "annotations": masks} for image in images]
    visor = dump(folder / "visor.json", {"video_annotations": entries})
    return TruthSettings(masks=visor, mapping=dump(folder / "map.json", {name: images}), **tables)


def video(name, frames=600, fps=30.0):
    return Video(name, name, 1920, 1080, frames, Clock(fps), (1920, 1080), name)


@pytest.fixture
def settings(tmp_path):
    span = "video_id,start_timestamp,stop_timestamp"
    (tmp_path / "actions.csv").write_text(
        f"{span},narration,noun_class,all_noun_classes\n"
        'P09_07,00:00:01.00,00:00:03.00,put plate on rack,2,"[2, 9]"\n'
        "P09_07,00:00:05.00,00:00:06.00,never masked,2,[2]\n"
        "P09_08,00:00:00.00,00:00:20.00,another video,2,[2]\n"
    )
    (tmp_path / "sounds.csv").write_text(
        f"{span},description,class_id\nP09_07,0,1.5,clink,1\nP09_07,2,9,hum,2\nP09_07,3,4,late,3\n"
    )
    tables = {name: str(tmp_path / f"{name}.csv") for name in ("actions", "sounds")}
    return annotations(tmp_path, "P09_07", [121, 151, 901], **tables)


def test_the_split_has_each_actions_masked_frames_and_idle_ones(settings):
    truth = read_truth(settings, video("P09_07.MP4"), 0, None)
    within, idle = truth.drop_nulls(), truth.filter(pl.col("action").is_null())["frame"]
    assert within["frame"].to_list() == [60, 75]
    assert questions(truth) == [("put plate on rack", ["clink", "hum"])]
    assert unpack(within["mask"][0])[150, 50::200].tolist() == [1, 1, 1, 0, 1, 0, 0, 0, 0, 0]
    assert len(idle) == 4
    assert not (idle.is_between(30, 90) | idle.is_between(150, 180)).any()
    even = read_truth(settings, video("P09_07.MP4"), 0, np.arange(0, 600, 2))["frame"]
    assert (len(even), (even % 2).sum()) == (3, 0)


def test_annotations_that_do_not_belong_together_are_refused(settings, tmp_path):
    with pytest.raises(StaError, match="not of P09_08"):
        read_truth(settings, video("P09_08.MP4"), 0, None)
    with pytest.raises(StaError, match="both a VISOR mask and a pose"):
        read_truth(settings, video("P09_07.MP4"), 0, np.array([1, 2]))
    other = annotations(tmp_path, "P01_01", [121], actions=settings.actions)
    with pytest.raises(StaError, match="no rows of P01_01"):
        read_truth(other, video("P01_01.MP4"), 0, None)
    dump(other.mapping, {})
    with pytest.raises(StaError, match="lacks images of P01_01"):
        read_truth(other, video("P01_01.MP4"), 0, None)


@needs_shared
def test_epics_own_tables_pair_an_action_with_its_sound(tmp_path):
    names = {"actions": "EPIC_100_validation.csv", "sounds": "EPIC_Sounds_validation.csv"}
    tables = {key: str(SHARED / "data/annotations" / name) for key, name in names.items()}
    settings = annotations(tmp_path, "P01_11", [31, 133], **tables)
    truth = read_truth(settings, video("P01_11.MP4", 33_600, 59.94), 0, None)
    assert questions(truth) == [("take plate", []), ("put down plate", ["clang / clatter"])]
