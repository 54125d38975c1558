import cv2
import numpy as np
import pycolmap
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from benchmarks.scene_room import film
from sta_core.datasets.manifest import Video
from sta_core.errors import StaError
from sta_core.scenes.cameras import Cameras, bounds_of
from sta_core.scenes.numbering import frames_named, sample_frames
from sta_core.scenes.poses import Poses, estimate_poses, read_poses
from sta_core.video.clock import Clock
from sta_core.video.views import View
from sta_flows.single import extract_every, video_at
from tests.helpers import SHARED, dump, needs_shared, write_video

PARAMS = [240.0, 250.0, 228.0, 128.0, -0.1, 0.02, 0.003, -0.002]
# A quarter turn about y, then 1, 2, 3.
POSE = [0.5**0.5, 0, 0.5**0.5, 0, 1, 2, 3]


def video(name="walk.mp4", frames=10, fps=30.0):
    return Video(name, name, 1920, 1080, frames, Clock(fps), (1920, 1080), name)


def fields(**changes):
    return {
        "camera": {"id": 1, "model": "OPENCV", "width": 456, "height": 256, "params": PARAMS},
        "images": {"frame_0000000009.jpg": POSE, "frame_0000000001.jpg": [1, 0, 0, 0, 0, 0, 0]},
        "points": [[k, 1, 5, 0, 0, 0] for k in range(30)],
        **changes,
    }


def colmap_text(folder, second_focal=240.0):
    folder.mkdir()
    rest = " ".join(map(str, PARAMS[1:]))
    cameras = f"1 OPENCV 456 256 240 {rest}\n2 OPENCV 456 256 {second_focal} {rest}\n"
    (folder / "cameras.txt").write_text(cameras)
    (folder / "images.txt").write_text(
        f"1 {' '.join(map(str, POSE))} 1 frame_9.jpg\n\n2 1 0 0 0 0 0 0 2 frame_1.jpg\n\n"
    )
    (folder / "points3D.txt").write_text("".join(f"{k + 1} {k} 1 5 0 0 0 0\n" for k in range(30)))
    return str(folder)


@pytest.mark.parametrize("kind", ["json", "text", "binary"])
def test_each_format_gives_the_cameras_place_and_heading(tmp_path, kind):
    source = dump(tmp_path / "p.json", fields()) if kind == "json" else colmap_text(tmp_path / "t")
    if kind == "binary":
        pycolmap.Reconstruction(source).write_binary(source := str(tmp_path))
    read_poses(source, video(), 0).save(stored := str(tmp_path / "poses.parquet"))
    poses = Poses.load(stored)
    assert poses.frames.tolist() == [0, 8]
    # That turn takes the world's (x, y, z) to (z, y, -x).
    assert poses.centres[1] == pytest.approx([3, -2, -1])
    assert poses.rotations[1] @ [0, 0, 1] == pytest.approx([-1, 0, 0])
    assert poses.points[7].tolist() == [7, 1, 5]
    assert poses.camera["params"] == PARAMS


def test_a_pixels_ray_projects_back_onto_it_at_any_size(tmp_path):
    lens = read_poses(dump(tmp_path / "p.json", fields()), video(), 0).lens((16, 24))
    rays = np.dstack([lens, np.ones((16, 24))]).reshape(-1, 3)
    matrix = np.array([[240.0, 0, 228], [0, 250, 128], [0, 0, 1]])
    pixels = cv2.projectPoints(rays, np.zeros(3), np.zeros(3), matrix, np.array(PARAMS[4:]))[0]
    centres = [((x + 0.5) * 19, (y + 0.5) * 16) for y in range(16) for x in range(24)]
    assert pixels[:, 0] == pytest.approx(np.array(centres), abs=0.01)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"images": {"frame_9.jpg": [1, 2, 3, *POSE[:4]]}}, "unit quaternion"),
        ({"images": {"frame_9.jpg": POSE[:6]}}, "frame_9.jpg"),
        ({"images": {"first.jpg": POSE}}, "no frame number"),
        ({"images": {"frame_900.jpg": POSE}}, "scene.poses.rate"),
        ({"images": {"frame_2.jpg": POSE}}, "scene.poses.rate"),
        ({"images": {}}, "images"),
        ({"points": []}, "0 3D points"),
        ({"camera": {**fields()["camera"], "model": "LEICA"}}, "not one of COLMAP's"),
        ({"camera": {**fields()["camera"], "params": [1, 2]}}, "do not fit"),
        ({"camera": {**fields()["camera"], "width": 100}}, "upright"),
    ],
)
def test_bad_poses_name_their_cause(tmp_path, changes, cause):
    with pytest.raises(StaError, match=cause):
        read_poses(dump(tmp_path / "p.json", fields(**changes)), video(), 0)


def test_bad_colmap_models_name_their_cause(tmp_path):
    with pytest.raises(StaError, match="single_camera"):
        read_poses(colmap_text(tmp_path / "two", second_focal=300), video(), 0)
    with pytest.raises(StaError, match="sparse/0"):
        read_poses(str(tmp_path), video(), 0)
    (tmp_path / "two/cameras.txt").write_text("1 what\n")
    with pytest.raises(StaError, match="not a readable COLMAP model"):
        read_poses(str(tmp_path / "two"), video(), 0)


@pytest.mark.parametrize(
    ("name", "source", "rate", "frame"),
    [
        ("P09_07.MP4", "poses.json", 0, 300),  # 10 s of 60 images, in a video of 30 frames
        ("copy.mp4", "P01_101.json", 0, 360),  # 12 s of 50
        ("walk.mp4", "poses.json", 30, 600),
        ("P09_07.MP4", "poses.json", 20, 900),
    ],
)
def test_image_numbers_follow_their_own_clock(name, source, rate, frame):
    found = frames_named(["frame_0000000601.jpg"], video(name, 1000), rate, source)
    assert found.tolist() == [frame]


@pytest.mark.parametrize("rate", [10, 20, 25, 28, 40])
def test_images_at_another_rate_are_not_taken_for_the_video_s_frames(rate):
    names = [f"{number:04d}.jpg" for number in range(1, 2 * rate + 1)]
    with pytest.raises(StaError, match=r"scene\.poses\.rate"):
        frames_named(names, video(frames=60), 0, "sparse")
    assert frames_named(names, video(frames=60), rate, "sparse")[rate] == 30


@pytest.mark.parametrize("step", [1, 5, 15])
def test_images_that_bear_their_frame_s_number_need_no_rate(step):
    names = [f"{number:04d}.jpg" for number in range(0, 60, step)]
    assert frames_named(names, video(frames=60), 0, "sparse").tolist() == [*range(0, 60, step)]


@given(st.sets(st.integers(0, 299), min_size=1), st.sampled_from([1, 2, 6, 10]))
def test_sampling_takes_a_posed_frame_wherever_one_is_near(posed, fps):
    chosen, step = sample_frames(video(frames=300), fps, np.array(sorted(posed))), 30 // fps
    for slot in range(0, 300, step):
        near = {frame for frame in chosen if abs(frame - slot) <= step / 2}
        assert near
        assert near & posed or not any(abs(frame - slot) < step / 2 for frame in posed)


def test_the_bounds_hold_the_room_in_a_world_of_any_scale_and_tilt():
    room, turn = film(24, 18), Rotation.from_rotvec([0.4, 1.0, -0.7]).as_matrix()
    own, points = room.cameras, 50 * room.points @ turn.T + 900
    moved = Cameras(own.times, turn @ own.rotations, 50 * own.centres @ turn.T + 900, own.lens)
    plain, tilted = bounds_of(own, room.points, 8), bounds_of(moved, points, 8)
    assert (tilted.near, tilted.far) == pytest.approx((50 * plain.near, 50 * plain.far))
    assert (np.abs((points - tilted.middle) @ np.array(tilted.to_box).T) <= 1).mean() > 0.95
    down = np.array(tilted.to_box[1]) / np.linalg.norm(tilted.to_box[1])
    assert abs(down @ turn[:, 1]) > 0.99
    with pytest.raises(StaError, match="world-to-camera"):
        bounds_of(own, room.points + np.array([0, -100, 0]), 8)


def estimated(tmp_path, url, seconds):
    source = video_at(url)
    view = View((source.height, source.width))
    return estimate_poses(extract_every(str(tmp_path), source, seconds, view), 0)


def test_a_blank_video_has_no_poses(tmp_path):
    url = write_video(tmp_path / "wall.mp4", np.full((30, 64, 96, 3), 128, np.uint8))
    assert not len(estimated(tmp_path, url, 0.2).frames)


@needs_shared
def test_an_epic_clip_gives_about_its_cameras_focal_length(tmp_path):
    poses = estimated(tmp_path, SHARED / "data/epic-clips/P01_P01_01_36_take_ori.mp4", 0.6)
    assert len(poses.frames) >= 6
    # A GoPro's linear view is about 86 degrees wide.
    assert np.degrees(2 * np.arctan(228 / poses.camera["params"][0])) == pytest.approx(86, abs=8)
