"""Frame N is the Nth picture that a player shows, in the shape and colours that it shows."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

from sta_core.datasets.folder import ingest_videos
from sta_core.video import read_frames
from sta_core.video.archive import extract
from sta_core.video.decode import probe
from sta_core.video.shards import cut_shards
from sta_core.video.timeline import Source, read_timeline
from sta_core.video.views import View
from tests import footage
from tests.helpers import SHARED, needs_shared, numbered_frames, numbers_of, write_video

CASES = SHARED / "cases/inputs"
RED, GREEN = (200, 40, 40), (40, 180, 60)


def test_every_frame_alone_equals_decoding_from_the_start(tmp_path):
    differing, orientations, sources = [], set(), set()
    for seed in range(240):
        video = footage.generate(tmp_path, seed)
        shown = video.shown()
        alone = [read_frames(video.path, [index])[0] for index in range(probe(video.path).frames)]
        together = read_frames(video.path, range(0, len(alone), 7))
        if not (np.array_equal(alone, shown) and np.array_equal(together, shown[::7])):
            differing.append((seed, video.recipe))
        orientations.add((video.turns, video.mirrored))
        sources.add(read_timeline(video.path).source)
    assert differing == []
    assert (len(orientations), sources) == (8, set(Source))


def test_a_header_that_is_wrong_only_in_the_middle_is_found_out(tmp_path):
    """Three clips joined, of which the second lost its last B-frames and so ends late."""
    options = {"x264-params": "keyint=13:min-keyint=13:scenecut=0:bframes=3:b-adapt=0"}
    source = write_video(tmp_path / "whole.mp4", numbered_frames(52), options=options)
    with av.open(source) as reader, av.open(path := str(tmp_path / "cut.mp4"), "w") as writer:
        stream = writer.add_stream_from_template(reader.streams.video[0])
        for number, packet in enumerate(p for p in reader.demux(video=0) if p.size):
            if number not in (24, 25):
                late = 1024 * (number > 25)
                packet.pts, packet.dts, packet.stream = packet.pts - late, packet.dts - late, stream
                writer.mux(packet)
    shown = numbers_of(np.array(footage.Footage(path, "", 0, False).shown())).tolist()
    assert (read_timeline(path).source, len(shown)) == (Source.HEADER, 50)
    assert [numbers_of(read_frames(path, [index]))[0] for index in range(50)] == shown


def test_transport_streams_that_were_joined_play_on(tmp_path):
    frames, options = numbered_frames(40), {"g": "8"}
    parts = [
        write_video(tmp_path / f"{n}.ts", frames[n : n + 20], options=options) for n in (0, 20)
    ]
    (path := tmp_path / "day.MTS").write_bytes(b"".join(Path(p).read_bytes() for p in parts))
    assert [numbers_of(read_frames(path, [index]))[0] for index in range(40)] == [*range(40)]
    assert (probe(str(path)).fps, probe(str(path)).times) == (30, [])


def one_colour(path, planes, pixel_format, codec="libx265", **tags):
    with av.open(path, "w") as container:
        options = {"x265-params": "lossless=1:log-level=none"}
        stream = container.add_stream(codec, 30, options=options)
        stream.cctx.width, stream.cctx.height, stream.cctx.pix_fmt = 64, 64, pixel_format
        frame = av.VideoFrame(64, 64, pixel_format)
        for plane, value in zip(frame.planes, planes, strict=True):
            kind = np.uint16 if "10" in pixel_format else np.uint8
            plane.update(np.full(plane.buffer_size // kind().nbytes, round(value), kind))
        for name, value in tags.items():
            setattr(stream.cctx, name, value)
        container.mux([*stream.encode(frame), *stream.encode()])
    return read_frames(path, [0])[0, 32, 32].astype(int)


def ycbcr(rgb, red, blue):
    luma = np.dot(rgb, [red, 1 - red - blue, blue])
    return np.array([luma, (rgb[2] - luma) / (2 - 2 * blue), (rgb[0] - luma) / (2 - 2 * red)])


@pytest.mark.parametrize(("matrix", "weights"), [(1, (0.2126, 0.0722)), (6, (0.299, 0.114))])
@pytest.mark.parametrize(("span", "gains", "black"), [(1, (219, 224, 224), 16), (2, 255, 0)])
def test_the_stated_matrix_and_range_are_used(tmp_path, matrix, weights, span, gains, black):
    planes = ycbcr(np.array(GREEN) / 255, *weights) * gains + (black, 128, 128)
    shown = one_colour(tmp_path / "a.mp4", planes, "yuv420p", colorspace=matrix, color_range=span)
    assert np.abs(shown - GREEN).max() <= 3


@pytest.mark.parametrize("transfer", ["PQ", "HLG"])
def test_hdr_is_mapped_to_the_colour_that_it_was_made_from(tmp_path, transfer):
    """By BT.2087, BT.2100 and BT.2408, with white at 203 nits."""
    to_2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
    nits = 203 * np.dot(to_2020, (np.array(RED) / 255) ** 2.4)
    if transfer == "PQ":
        power = (nits / 10_000) ** 0.1593017578125
        signal = ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    else:
        scene = nits / 1000 * (np.dot(nits, [0.2627, 0.6780, 0.0593]) / 1000) ** (-0.2 / 1.2)
        curve = 0.17883277 * np.log((12 * scene - 0.28466892).clip(1e-9)) + 0.55991073
        signal = np.where(scene <= 1 / 12, np.sqrt(3 * scene), curve)
    planes = ycbcr(signal, 0.2627, 0.0593) * (876, 896, 896) + (64, 512, 512)
    tags = {"colorspace": 9, "color_primaries": 9, "color_trc": 16 if transfer == "PQ" else 18}
    shown = one_colour(tmp_path / "a.mov", planes, "yuv420p10le", color_range=1, **tags)
    assert np.abs(shown - RED).max() <= 16


@pytest.mark.parametrize(("turns", "size"), [(0, (320, 48)), (1, (48, 320))])
def test_wide_pixels_are_stretched_before_they_are_turned(tmp_path, turns, size):
    with av.open(path := tmp_path / "a.mp4", "w") as container:
        stream = container.add_stream("libx264", 30)
        stream.cctx.width, stream.cctx.height, stream.cctx.sample_aspect_ratio = (
            160,
            48,
            Fraction(2),
        )
        stream.set_display_rotation(90 * turns)
        for pixels in numbered_frames(6):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    assert ingest_videos(str(path)).videos.select("width", "height").row(0) == size
    frames = read_frames(path, [5])
    assert (frames.shape[2:0:-1], numbers_of(np.rot90(frames, -turns, (1, 2)))) == (size, [5])


def test_a_header_s_rotation_is_part_of_a_video_s_identity(tmp_path, monkeypatch):
    """In a long file, no sampled block need cover the header."""
    monkeypatch.setattr("sta_core.video.decode.content_identity", lambda url: "same")
    paths = [write_video(tmp_path / f"{n}.mp4", numbered_frames(3), rotation=n) for n in (0, 180)]
    assert len({ingest_videos(path).videos["identity"][0] for path in paths}) == 2


@needs_shared
@pytest.mark.parametrize(
    ("name", "pictures"),
    [
        ("stream-copy-cut.mp4", [*range(21), 22, 24]),
        ("remuxed-from-avi.mp4", range(24)),
        ("repeated-timestamp.mkv", range(60)),
        ("no-frame-rate.webm", range(60)),
        ("cover-art-first.mp4", range(12)),
        ("size-changes.webm", range(20)),
        ("wide-pixels.mp4", range(12)),
        ("camera.avi", range(12)),
        ("camera.MTS", range(12)),
    ],
)
def test_files_after_public_bug_reports(name, pictures, tmp_path):
    frames = np.concatenate([read_frames(CASES / name, [i]) for i in range(len(pictures))])
    assert (numbers_of(frames).tolist(), frames.shape[1:]) == (list(pictures), (96, 160, 3))
    manifest = ingest_videos(str(CASES / name), 0.1)
    assert manifest.videos["frames"][0] == len(pictures)
    assert manifest.videos["fps"][0] == pytest.approx(30, abs=0.5)
    (shard,) = cut_shards(manifest.videos, manifest.samples, 300)
    extract([(stills := shard.clips(str(tmp_path), View(48), 90)).archive])
    assert numbers_of(stills.read(slice(None)))[:, 0].tolist() == [
        pictures[f] for f in shard.frames
    ]


@needs_shared
@pytest.mark.parametrize(("name", "corner"), [("mirrored.mov", GREEN), ("hdr.mov", RED)])
def test_the_top_left_corner_is_the_one_that_a_player_shows(name, corner):
    assert np.abs(read_frames(CASES / name, [0])[0, 2, 2].astype(int) - corner).max() <= 12
