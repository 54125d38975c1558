"""Benchmark videos: the real clips, enlarged to 1080p VP9 as Ego4D ships its videos."""

import sys
from pathlib import Path

import av

CLIPS = Path(__file__).parents[2] / "shared/data/cooking"
FOLDER = Path(__file__).parents[1] / ".benchmarks"
FPS, CLIP_COUNT = 30, 12
# libvpx's default keyframe interval.
VP9 = {"g": "128", "crf": "30", "b": "0", "deadline": "realtime", "cpu-used": "8", "row-mt": "1"}


def one_minute(height: int = 1080) -> Path:
    """Encoded once, and kept."""
    if (path := FOLDER / f"vp9-{height}p.mp4").exists():
        return path
    if not (clips := sorted(CLIPS.glob("*.mp4"))[::2][:CLIP_COUNT]):
        sys.exit(f"This benchmark needs the real clips in {CLIPS}")
    FOLDER.mkdir(exist_ok=True)
    with av.open(partial := path.with_suffix(".partial"), "w", format="mp4") as output:
        stream = output.add_stream("libvpx-vp9", rate=FPS, options=VP9)
        stream.cctx.width, stream.cctx.height = size = height * 16 // 9, height
        for clip in clips:
            with av.open(clip) as source:
                for frame in source.decode(video=0):
                    enlarged = frame.reformat(*size, interpolation="BICUBIC").to_ndarray()
                    output.mux(stream.encode(av.VideoFrame.from_ndarray(enlarged, "yuv420p")))
        output.mux(stream.encode())
    return partial.rename(path)


def repeated(source: Path, times: int, path: Path) -> Path:
    """`source` played `times` over, without encoding it again."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as output:
        for turn in range(times):
            with av.open(source) as container:
                original = container.streams.video[0]
                if not turn:
                    stream = output.add_stream_from_template(original)
                for packet in container.demux(original):
                    if packet.pts is not None:
                        packet.pts = packet.dts = packet.pts + turn * original.duration
                        packet.stream = stream
                        output.mux(packet)
    return path
