import errno
import time
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path

import av
import diskcache
import fsspec
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sta_core.datasets.folder import ingest_videos
from sta_core.errors import StaError
from sta_core.video import archive, read_frames, timeline
from sta_core.video.cache import disk_cache, through_disk_cache
from sta_core.video.clock import Clock
from sta_core.video.decode import probe
from sta_core.video.shards import cut_shards
from sta_core.video.views import View
from tests.helpers import SHARED, needs_shared, numbered_frames, numbers_of, write_video

COUNT = 90
OPEN_GOP = {"x264-params": "keyint=12:min-keyint=12:scenecut=0:open-gop=1:bframes=3:b-adapt=0"}
ENCODINGS = {
    "closed.mp4": {"options": {"g": "12"}},
    "open.mp4": {"options": OPEN_GOP},
    "open.mkv": {"options": OPEN_GOP},
    "hevc.mp4": {"codec": "libx265", "options": {"x265-params": "keyint=12:log-level=none"}},
    "vp9.mp4": {"codec": "libvpx-vp9", "options": {"g": "12", "cpu-used": "8"}},
    "vp9.webm": {"codec": "libvpx-vp9", "options": {"g": "12", "cpu-used": "8"}},
    "ntsc.mov": {"rate": Fraction(60000, 1001), "options": {"g": "12"}},
    **{
        f"{float(rate):.2f}.mp4": {"rate": rate, "options": {"g": "12"}}
        for rate in (Fraction(30000, 1001), Fraction(48000, 1001), 50, 90)
    },
    "late-vp9.mp4": {"codec": "libvpx-vp9", "stamps": range(1, 1 + COUNT), "options": {"g": "12"}},
    "late.mp4": {"stamps": range(7, 7 + COUNT), "options": {"g": "12"}},
    "variable.mp4": {"stamps": [i + i * i // 50 for i in range(COUNT)], "options": {"g": "12"}},
}


@pytest.fixture(scope="module", params=ENCODINGS)
def video(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("video") / request.param
    return write_video(path, numbered_frames(COUNT), **ENCODINGS[request.param])


def test_each_frame_is_found_by_seeking(video):
    assert probe(video).frames == COUNT
    assert [numbers_of(read_frames(video, [i]))[0] for i in range(COUNT)] == list(range(COUNT))


@given(st.lists(st.integers(0, COUNT - 1), max_size=6))
def test_frames_come_in_the_order_asked(video, indices):
    assert numbers_of(read_frames(video, indices)).tolist() == indices


def test_threads_read_a_video_s_timeline_once(tmp_path, monkeypatch):
    video, opens = write_video(tmp_path / "a.mp4", numbered_frames(8)), []
    opened = timeline.opened
    monkeypatch.setattr(
        timeline, "opened", lambda url: opens.append(url) or time.sleep(0.05) or opened(url)
    )
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(timeline.read_timeline, [str(video)] * 4))
    assert len(opens) == 1


def test_reads_any_fsspec_url(video):
    fsspec.filesystem("memory").pipe_file("/clip", Path(video).read_bytes())
    assert numbers_of(read_frames("memory://clip", [50, 3])).tolist() == [50, 3]


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_frames_are_upright(tmp_path, turns):
    stored = np.ascontiguousarray(np.rot90(numbered_frames(8), -turns, axes=(1, 2)))
    url = write_video(tmp_path / "turned.mp4", stored, rotation=90 * turns)
    assert (probe(url).width, probe(url).height) == (160, 48)
    assert numbers_of(read_frames(url, [5, 6])).tolist() == [5, 6]


@pytest.mark.parametrize("index", [-1, 8])
def test_a_frame_that_does_not_exist_is_named(tmp_path, index):
    url = write_video(tmp_path / "short.mp4", numbered_frames(8))
    with pytest.raises(StaError, match=rf"frame {index} of .*short\.mp4: its frames are 0 to 7"):
        read_frames(url, [0, index])


@pytest.mark.parametrize("content", [b"", b"<html>Access denied</html>"])
def test_a_file_that_is_no_video_is_named(tmp_path, content):
    (tmp_path / "bad.mp4").write_bytes(content)
    with pytest.raises(StaError, match=r"frame 0 of .*bad\.mp4: it is not a readable video"):
        read_frames(tmp_path / "bad.mp4", [0])


def test_a_playlist_in_disguise_is_not_followed(tmp_path):
    write_video(tmp_path / "other.mp4", numbered_frames(8))
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    with pytest.raises(StaError, match="not a readable video"):
        read_frames(tmp_path / "list.mp4", [0])


def test_a_clip_covers_the_same_time_at_any_rate():
    view = View(32, frames=4, seconds=0.5)
    assert view.indices(np.array([100, 7]), Clock(30)).tolist() == [[85, 90, 95, 100], [0, 0, 2, 7]]
    assert view.indices(np.array([100]), Clock(60)).tolist() == [[70, 80, 90, 100]]
    assert View(32, frames=1, seconds=0.5).indices(np.array([100]), Clock(30)).tolist() == [[100]]


def test_still_sizes():
    view = View(800, multiple=32)
    assert (view.shape(1440, 1080), view.shape(1920, 1080)) == ((800, 1056), (736, 1344))


def test_one_pass_fills_every_view_of_every_shard(tmp_path, monkeypatch):
    write_video(tmp_path / "videos/a.mp4", numbered_frames(COUNT))
    manifest = ingest_videos(str(tmp_path / "videos"), every=0.2)
    shards = cut_shards(manifest.videos, manifest.samples, seconds=1)
    views = (View(48), View((24, 80), frames=4, seconds=0.3))
    every_view = [shard.clips(str(tmp_path), view, 90) for shard in shards for view in views]
    passes, decode = [], archive.decode
    monkeypatch.setattr(archive, "decode", lambda *args: passes.append(args) or decode(*args))
    monkeypatch.setattr(archive, "ROW_GROUP_BYTES", 2000)
    archive.extract([clips.archive for clips in every_view])

    assert (len(shards), len(passes)) == (3, 1)
    for clips in every_view:
        assert numbers_of(clips.read(slice(None))).tolist() == clips.indices.tolist()
        assert pl.read_parquet(clips.archive.url)["frame"].is_unique().all()


def test_pixels_equal_decoding_from_the_start(video):
    with av.open(video) as container:
        frames = container.decode(video=0)
        every = [f.reformat(format="rgb24", interpolation="AREA").to_ndarray() for f in frames]
    asked = [COUNT - 1, 37, 0, 37, 12]
    assert np.array_equal(read_frames(video, asked), np.stack(every)[asked])


@needs_shared
def test_a_real_video_with_an_audio_track():
    url = SHARED / "data/wide-with-audio.mp4"
    with av.open(url) as container:
        *_, last = container.decode(video=0)
    expected = last.reformat(format="rgb24", interpolation="AREA").to_ndarray()
    assert np.array_equal(read_frames(url, [probe(str(url)).frames - 1])[0], expected)


@pytest.mark.parametrize("name", ["closed.mp4", "vp9.mp4"])
def test_a_truncated_file_gives_no_frame_in_another_s_place(tmp_path, name):
    file = Path(write_video(tmp_path / name, numbered_frames(COUNT), **ENCODINGS[name]))
    file.write_bytes(file.read_bytes()[:-200])
    with pytest.raises(StaError, match=f"frame 89 of .*{name}.*truncated"):
        read_frames(file, [89])
    with pytest.raises(StaError, match="truncated"):
        probe(str(file))


@pytest.mark.parametrize("name", ["open.mkv", "vp9.webm", "closed.mp4"])
@pytest.mark.parametrize("damage", ["cut", "zeros at the end"])
def test_half_a_download_is_refused_every_time(tmp_path, name, damage):
    file = Path(write_video(tmp_path / name, numbered_frames(COUNT), **ENCODINGS[name]))
    data = file.read_bytes()
    kept = data[: len(data) * 3 // 4]
    file.write_bytes(kept if damage == "cut" else kept.ljust(len(data), b"\0"))
    for _ in range(2):
        with pytest.raises(StaError, match="truncated or damaged"):
            probe(str(file))


def test_frames_after_a_hole_are_not_renumbered(tmp_path):
    file = Path(write_video(tmp_path / "v.webm", numbered_frames(COUNT), **ENCODINGS["vp9.webm"]))
    data = bytearray(file.read_bytes())
    data[len(data) // 2 : len(data) // 2 + 300] = bytes(300)
    file.write_bytes(data)
    with pytest.raises(StaError, match=r"frame 54 of .*damaged"):
        read_frames(file, [54])


def test_a_video_replaced_by_one_of_another_rate_is_noticed(tmp_path):
    write_video(tmp_path / "v.mp4", numbered_frames(COUNT))
    manifest = ingest_videos(str(tmp_path))
    write_video(tmp_path / "v.mp4", numbered_frames(COUNT), rate=60)
    (shard,) = cut_shards(manifest.videos, manifest.samples, 300)
    with pytest.raises(StaError, match="Run `sta ingest` again"):
        archive.extract([shard.clips(str(tmp_path), View(24), 90).archive])


def test_a_clip_of_a_variable_rate_video_is_spaced_in_seconds(tmp_path):
    # One second at 60 frames a second, then one at 20.
    stamps = [*range(60), *range(60, 120, 3)]
    write_video(tmp_path / "v.mp4", numbered_frames(80), rate=60, stamps=stamps)
    manifest = ingest_videos(str(tmp_path), every=0.75)
    (shard,) = cut_shards(manifest.videos, manifest.samples, 300)
    clips = shard.clips(str(tmp_path), View(24, frames=3, seconds=1), 90)
    assert clips.indices.tolist() == [[0, 15, 45], [30, 60, 70]]


def test_remote_frames_pass_through_a_bounded_disk_cache(tmp_path, monkeypatch):
    write_video(tmp_path / "v.mp4", numbered_frames(COUNT))
    manifest = ingest_videos(str(tmp_path), every=1 / 30)
    (shard,) = cut_shards(manifest.videos, manifest.samples, 300)
    stills = shard.clips("memory://cached", View((48, 160)), 90)
    monkeypatch.setattr(archive, "ROW_GROUP_BYTES", 20_000)
    archive.extract([stills.archive])
    fetched, read = [], pq.ParquetFile.read_row_group
    monkeypatch.setattr(
        pq.ParquetFile, "read_row_group", lambda *a, **k: fetched.append(a[1]) or read(*a, **k)
    )

    def epoch():
        archive._row_group.cache_clear()
        fetched.clear()
        assert numbers_of(stills.read(slice(None))).tolist() == stills.indices.tolist()
        return len(fetched)

    with disk_cache(10**6):
        assert (epoch(), epoch()) == (9, 0)
    with disk_cache(80_000) as folder:
        assert epoch() > epoch() > 0
        # SQLite rounds the last entry up to whole pages.
        assert sum(file.stat().st_size for file in Path(folder).rglob("*")) < 80_000 + 8192
    assert not Path(folder).exists()


def test_the_disk_cache_holds_no_pickles_and_a_full_disk_only_fills_it(monkeypatch):
    table, fetches = pa.table({"jpeg": [bytes(100_000)]}), []

    def read(name):
        assert through_disk_cache(name, lambda: fetches.append(name) or table) == table

    def no_space(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    with disk_cache(10**6) as folder:
        read("kept")
        (value,) = Path(folder).rglob("*.val")
        assert pa.ipc.open_stream(value.read_bytes()).read_all() == table
        monkeypatch.setattr(diskcache.Disk, "store", no_space)
        for name in ("kept", "dropped", "dropped"):
            read(name)
    assert fetches == ["kept", "dropped", "dropped"]
