from types import SimpleNamespace

import cv2
import numpy as np
import polars as pl
import pytest

from sta_core.datasets.folder import ingest_videos
from sta_core.datasets.manifest import Video
from sta_core.hotspots.data import HotspotDataset
from sta_core.hotspots.forecaster import Forecaster
from sta_core.hotspots.futures import future_frames, label_futures
from sta_core.hotspots.inference import find_hotspots
from sta_core.hotspots.metrics import heat_map, map_scores, path_errors
from sta_core.hotspots.observations import Observations, observe
from sta_core.settings.models import ForecasterSettings
from sta_core.store.schemas import DETECTIONS, FUTURES
from sta_core.video.archive import extract
from sta_core.video.clock import Clock
from sta_core.video.homography import NO_MATCH, follow_corners, warp
from sta_core.video.shards import Shard, cut_shards
from sta_core.video.views import View
from tests.helpers import label_table, trained, write_video

SMALL = {"trunk": "small", "size": 32, "width": 32, "depth": 1, "heads": 2, "latent": 2}
SETTINGS = ForecasterSettings(frames=2, objects=1, **SMALL)
VIDEO = Video("v", "v.mp4", 200, 100, 1000, Clock(10), (200, 100), "v")


def shard_of(count):
    return Shard(VIDEO, "", [f"s{index}" for index in range(count)], np.arange(1, count + 1) * 10)


def detections(rows):
    return pl.DataFrame([(*row, None, None) for row in rows], DETECTIONS.types, orient="row")


def test_hands_keep_their_slots_when_their_scores_swap():
    clips = shard_of(2).clips("store", View(32, frames=2, seconds=0.5), 90)
    rows = [
        (5, "right", 150, 0, 170, 10, 0.9),
        (5, "left", 0, 0, 20, 10, 0.8),
        (10, "left", 10, 0, 30, 10, 0.9),
        (10, "right", 140, 0, 160, 10, 0.8),
        (10, "object", 80, 40, 120, 60, 0.9),
        (20, "left", 0, 0, 20, 10, 0.2),
    ]
    seen = observe(detections(rows), clips, SETTINGS)
    assert seen.hands[0, :, :, 0] == pytest.approx(np.array([[0.05, 0.8], [0.1, 0.75]]))
    assert seen.objects[0, 0] == pytest.approx([0.5, 0.5, 0.2, 0.2])
    assert seen.with_a_hand().tolist() == [0]


@pytest.mark.parametrize(("ttc", "textured"), [(0.6, True), (3.0, True), (0.6, False)])
@pytest.mark.parametrize("flow_is_lost", [False, True])
def test_labels_undo_the_head_s_motion(tmp_path, monkeypatch, ttc, textured, flow_is_lost):
    """The view pans right by 4 px a frame. In the room, the hand moves 3 px right and 1 down."""
    if flow_is_lost:
        monkeypatch.setattr("sta_core.hotspots.futures.follow_corners", lambda *_: NO_MATCH)
    noise = np.random.default_rng(0).integers(0, 256, (30, 100, 3), np.uint8)
    room = cv2.resize(noise * textured, (500, 150), interpolation=cv2.INTER_CUBIC)
    write_video(
        tmp_path / "v.mp4", [room[:, 4 * f : 4 * f + 200].copy() for f in range(50)], rate=20
    )
    manifest = ingest_videos(str(tmp_path))
    samples = pl.DataFrame({"uid": ["s"], "video": ["v"], "frame": [0]})
    (shard,) = cut_shards(manifest.videos, samples, 300)
    later = shard.clips_at(
        future_frames(shard, np.array([ttc]), SETTINGS), str(tmp_path), View(150), 95
    )
    extract([later.archive])
    hands = detections(
        [(f, "left", 90 - f, 40 + f, 110 - f, 60 + f, 1) for f in later.archive.frames]
    )
    last = np.array([[[0.5, 1 / 3, 0.1, 2 / 15], [0, 0, 0, 0]]])

    found = label_futures(
        later, hands, last, label_table([("s", (140, 50, 170, 90), 0, 0, ttc)]), SETTINGS
    )

    path, other = found["paths"].reshape(2, 4, 2) * (200, 150)
    known = (2 if ttc < 1 else 4) * textured
    assert path[:known] == pytest.approx(
        np.array([(115, 55), (130, 60), (145, 65), (160, 70)])[:known], abs=1
    )
    assert np.isnan([*path[known:].ravel(), *other.ravel()]).all()
    # After 12 frames the hand spans 126 to 146 and 52 to 72.
    contact = (143, 62) if known == 2 else (np.nan, np.nan)
    assert found["contact"][0] * (200, 150) == pytest.approx(contact, abs=1, nan_ok=True)


def straight_reaches(count, seed):
    """The hand keeps its pace, and the contact is at the path's end."""
    random = np.random.default_rng(seed)
    last, step = random.uniform(0.3, 0.7, (count, 2)), random.uniform(-0.06, 0.06, (count, 2))
    hands, paths = np.zeros((count, 2, 2, 4), np.float32), np.full((count, 2, 4, 2), np.nan)
    hands[:, :, 0] = np.stack([np.hstack([p, p * 0 + 0.1]) for p in (last - step, last)], axis=1)
    paths[:, 0] = last[:, None] + np.arange(1, 5)[:, None] * step[:, None]
    blank = SimpleNamespace(read=lambda _: np.zeros((1, 32, 32, 3), np.uint8))
    clips = SimpleNamespace(shard=shard_of(count), archive=blank, indices=np.zeros((count, 1)))
    return clips, Observations(hands, np.zeros((count, 1, 4), np.float32)), paths


def test_flow_follows_the_room_and_not_a_hand_that_fills_most_of_the_view():
    noise = np.random.default_rng(0).integers(0, 256, (2, 40, 60, 3), np.uint8)
    room, hand = (cv2.resize(part, (320, 240), interpolation=cv2.INTER_CUBIC) for part in noise)
    turn = np.vstack([cv2.getRotationMatrix2D((100, 100), 3, 1.02), [0, 0, 1]])
    before, after = room.copy(), cv2.warpPerspective(room, turn, (320, 240))
    before[:, :200] = after[:, :200] = hand[:, :200]
    points = np.array([[230.0, 40], [300, 200]])
    found = follow_corners(before, after, [np.array([0, 0, 210, 240])])
    assert warp(points, found.matrix) == pytest.approx(warp(points, turn), abs=0.5)
    assert follow_corners(0 * room, 0 * room).inliers == 0


def test_the_forecaster_extrapolates_and_draws_each_sample_alone(tmp_path):
    clips, seen, paths = straight_reaches(512, seed=0)
    futures = {"uid": clips.shard.uids, "paths": paths.reshape(512, -1), "contact": paths[:, 0, -1]}
    examples = HotspotDataset([(clips, seen, FUTURES.frame(futures))], 32)
    model = trained(
        lambda: Forecaster(SETTINGS),
        examples,
        tmp_path,
        epochs=12,
        batch_size=32,
        learning_rate=3e-3,
    )

    clips, seen, paths = straight_reaches(50, seed=1)
    usual_error = np.abs(paths[:, 0] - seen.hands[:, -1, :1, :2]).mean()
    seen.hands[0] = 0
    found = find_hotspots(model, seen, clips, 20, seed=0)
    assert len(found["x"][0]) == 0
    contacts = np.stack([np.mean(found[axis][1:], axis=1) for axis in "xy"], 1) / (200, 100)
    assert np.abs(contacts - paths[1:, 0, -1]).mean() < usual_error / 3
    drawn = np.reshape(found["paths"][1:], (49, 20, 2, 4, 2)) / (200, 100)
    assert np.abs(drawn[:, :, 0].mean(axis=1) - paths[1:, 0]).mean() < usual_error / 3
    assert np.isnan(drawn[:, :, 1]).all()
    seen.hands[:49] = 0
    assert find_hotspots(model, seen, clips, 20, seed=0)["x"][49] == pytest.approx(
        found["x"][49], abs=1e-2
    )


def test_path_errors_skip_unknown_steps():
    drawn = np.array([[[3, 4], [0, 1], [9, 9]], [[0, 0], [0, 2], [9, 9]]])
    found = path_errors(drawn, np.array([[0, 0], [0, 0], [np.nan, np.nan]]))
    assert found == {"ade": 2, "fde": 1.5, "best_ade": 1, "best_fde": 1}


def test_map_scores_on_four_cells():
    found = map_scores(np.array([[4.0, 2], [3, 1]]), np.array([[3.0, 2], [0, 0]]))
    # The curve runs through (0, 1/2), (1/2, 1) and (1, 1). The fixations' mean is 3.
    assert found == pytest.approx({"sim": 0.4 + 0.2, "auc_j": 0.875, "nss": 0.5 / 1.25**0.5})
    assert np.argwhere((heat := heat_map(np.array([[0.27, 0.77]]), 2)) == heat.max()).tolist() == [
        [24, 8]
    ]
