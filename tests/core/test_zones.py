import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sta_core.datasets.manifest import Manifest
from sta_core.settings.loading import load_settings
from sta_core.settings.pipeline import ZoneSettings
from sta_core.world.script import TURN_FRAMES, write_script
from sta_core.zones.grouping import group_by, group_frames
from sta_core.zones.pairs import FramePairs
from sta_flows.rebuild import zone_frames
from sta_tasks.workspace import Workspace
from tests.helpers import TINY


def grouped(places, times=None, **settings):
    """A `?` is half like everything, and a `&` is just like both a and b."""

    def alike(pair):
        pair = set(pair)
        return 0.5 if "?" in pair else float(len(pair) == 1 or pair in ({"&", "a"}, {"&", "b"}))

    def same_zone(earlier, later):
        assert (earlier <= later).all()
        asked.extend(zip(earlier.tolist(), later.tolist(), strict=True))
        return np.array(
            [alike((places[a], places[b])) for a, b in zip(earlier, later, strict=True)]
        )

    asked, times = [], np.array(times or range(len(places)), float)
    grouped.asked = asked
    return group_frames(times, same_zone, ZoneSettings(**{"window": 1, **settings})).tolist()


def test_a_revisit_joins_its_zone():
    assert grouped("aabbaaccb") == [0, 0, 1, 1, 0, 0, 2, 2, 1]


def test_strays_join_the_zone_nearest_in_time():
    assert grouped("aa?xbb", [0, 10, 20, 80, 90, 100]) == [0, 0, 0, 1, 1, 1]
    assert grouped("ab") == [0, 1]


def test_a_frame_that_suits_two_zones_is_left_to_the_clean_up():
    assert grouped("aabb&") == [0, 0, 1, 1, 1]


def test_the_window_outvotes_a_passing_glance():
    assert grouped("aaabbbaaabaaa")[9] == 1
    assert grouped("aaabbbaaabaaa", window=3)[9] == 0


def test_key_frames_are_the_middles_of_evenly_spread_visits():
    places = "aaaaabb" * 5 + "c"
    grouped(places, visits=3, key_frames=1)
    assert sorted(a for a, b in grouped.asked if b == 35 and places[a] == "a") == [2, 16, 30]


@given(st.text("abc?", min_size=1, max_size=40), st.integers(1, 5))
def test_remembering_comparisons_changes_nothing(places, window):
    def compare(rows, keys):
        pairs = [[{places[row], places[key]} for key in keys] for row in rows]
        return np.array(
            [[0.5 if "?" in p else len(p) == 1 for p in row] for row in pairs], np.float32
        )

    times = np.arange(len(places), dtype=float)
    assert (
        grouped(places, window=window)
        == group_by(times, compare, ZoneSettings(window=window)).tolist()
    )


@given(st.lists(st.sampled_from("abcd"), min_size=1, max_size=30))
def test_a_perfect_judge_gives_the_true_places(visits):
    places = [place for place in visits for _ in range(2)]
    order = list(dict.fromkeys(places))
    assert grouped(places) == [order.index(place) for place in places]


def test_pairs_labelled_from_footage_match_the_world(tiny_demo):
    settings, manifest = load_settings(*TINY), Manifest.load(tiny_demo.manifest)
    space = Workspace(str(tiny_demo.store), settings, manifest=manifest)
    scripts = [write_script(0, "train", number, settings.world.visits) for number in range(2)]
    place = {
        (script.video, frame): visit.place.name
        for script in scripts
        for visit in script.visits
        for frame in range(visit.start + TURN_FRAMES, visit.end)
    }
    verdicts = []
    for *frames, same in FramePairs(
        zone_frames(space, settings.siamese), settings.siamese, 0
    ).pairs:
        one, other = (place.get((frame.archive.video.video, frame.number)) for frame in frames)
        if one and other:
            verdicts.append((same, one == other))
    for label in (True, False):
        assert np.mean([truth == label for same, truth in verdicts if same == label]) > 0.85
