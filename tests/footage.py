"""Seeded video files of the kinds that people have: encoded, remuxed, cut, joined and turned."""

import random
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from tests.helpers import numbered_frames

EVERYWHERE = ("mp4", "mov", "mkv", "ts")
CONTAINERS = {
    "libx264": (*EVERYWHERE, "avi", "flv", "mp4", "mp4"),
    "libx265": EVERYWHERE,
    "libvpx-vp9": ("mp4", "webm", "mkv"),
    "libvpx": ("webm",),
    "libsvtav1": ("mp4", "webm"),
    "mpeg4": ("mp4", "avi", "mkv"),
    "mpeg2video": ("ts", "mpg", "mkv", "mov"),
    "mjpeg": ("avi", "mov"),
    "wmv2": ("wmv",),
}
CODECS = [*CONTAINERS, *["libx264"] * 6, "libx265", "libvpx-vp9"]
EDITS = ("none", "remux", "cut start", "cut end", "cut both", "edit list", "join", "repeat")


@dataclass(frozen=True)
class Footage:
    path: str
    recipe: str
    turns: int
    mirrored: bool

    def shown(self):
        """Every picture, by decoding from the start, turned as the header was told to."""
        pictures = []
        with av.open(self.path) as container:
            for packet in container.demux(video=0):
                try:
                    frames = packet.decode()
                except av.InvalidDataError:
                    assert not pictures
                    continue
                for frame in frames:
                    pixels = frame.reformat(format="rgb24", interpolation="AREA").to_ndarray()
                    pixels = np.rot90(pixels, self.turns)
                    pictures.append(pixels[:, ::-1] if self.mirrored else pixels)
        return pictures


def generate(folder, seed):
    choose = random.Random(seed)
    codec, edit = choose.choice(CODECS), EDITS[seed % len(EDITS)]
    first, last = (choose.choice(CONTAINERS[codec]) for _ in range(2))
    # FFmpeg cannot copy H.264 from other containers into AVI.
    last = first if edit == "none" or (codec, last) == ("libx264", "avi") else last
    can_turn = last in ("mp4", "mov")
    turns, mirrored = (choose.randrange(4), choose.random() < 0.5) if can_turn else (0, False)
    count, gop = choose.randint(24, 40), choose.choice([5, 8, 12, 250])
    options = _options(codec, gop, choose.choice([0, 1, 2, 3, 3]), choose.random() < 0.4)
    rate = choose.choice([25, 30, Fraction(30000, 1001), 50])
    source, path = Path(folder, f"source.{first}"), Path(folder, f"{seed}.{last}")
    with av.open(source if edit != "none" else path, "w") as container:
        stream = container.add_stream(codec, rate, options=options)
        stream.cctx.width, stream.cctx.height = 160, 64
        stream.cctx.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if edit == "none":
            stream.set_display_rotation(90 * turns, hflip=mirrored)
        for index, pixels in enumerate(_drifting(count)):
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts, frame.time_base = index, 1 / Fraction(rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    if edit != "none":
        _copy(source, path, edit, choose, (turns, mirrored))
    return Footage(str(path), f"{codec} {options} {first} {edit} {last}", turns, mirrored)


def _drifting(count):
    """Numbered frames with a bar that moves, and a corner that tells the orientations apart."""
    frames = numbered_frames(count, height=64) // 2 + 64
    frames[:, :12, :24] = (200, 40, 40)
    for index, frame in enumerate(frames):
        frame[52:, 3 * index : 3 * index + 20] = (40, 40, 200)
    return frames


def _options(codec, gop, b_frames, is_open):
    if codec in ("libx264", "libx265"):
        shared = f"keyint={gop}:min-keyint={gop}:scenecut=0:bframes={b_frames}:b-adapt=0"
        more = ":log-level=none:pools=none" * (codec == "libx265") + ":repeat-headers=1"
        return {f"{codec[3:]}-params": f"{shared}:open-gop={int(is_open)}{more}"}
    if codec in ("mpeg4", "mpeg2video"):
        return {"g": str(gop), "bf": str(b_frames)}
    return {"g": str(gop), **({"preset": "12"} if codec == "libsvtav1" else {"cpu-used": "8"})}


def _copy(source, target, edit, choose, orientation):
    """As `ffmpeg -c copy` does: packets are kept or dropped whole, in the order of decoding."""
    with av.open(source) as reader, av.open(target, "w") as writer:
        original = reader.streams.video[0]
        stream = writer.add_stream_from_template(original, opaque=True)
        stream.set_display_rotation(90 * orientation[0], hflip=orientation[1])
        packets = [packet for packet in reader.demux(original) if packet.size]
        step = round(1 / (original.guessed_rate * original.time_base))
        stamps = [packet.pts for packet in packets]
        if reader.format.name == "avi" or None in stamps:
            stamps = [index * step for index in range(len(packets))]  # in the order of decoding
        rows = list(zip(packets, stamps, strict=True))
        keys = [index for index, packet in enumerate(packets[:-16]) if packet.is_keyframe]
        start = choose.choice(keys) if edit in ("cut start", "cut both", "edit list") else 0
        end = len(rows) - choose.randint(1, 6) * (edit in ("cut end", "cut both", "join"))
        rows = [(packet, pts - stamps[start]) for packet, pts in rows[start:end]]
        if edit == "edit list" and target.suffix in (".mp4", ".mov"):
            rows = [(packet, pts - 2 * step) for packet, pts in rows]
        if edit == "join":
            rows += [(packet, pts + len(rows) * step) for packet, pts in rows]
        if edit == "repeat" and target.suffix in (".mkv", ".webm"):
            rows[10] = rows[10][0], rows[9][1]
        ordered, is_loose = sorted(pts for _, pts in rows), target.suffix in (".mkv", ".webm")
        if not is_loose:
            ordered = [ordered[0] + index * step for index in range(len(rows))]
        delay = max(dts - pts for dts, (_, pts) in zip(ordered, rows, strict=True))
        for (packet, pts), dts in zip(rows, ordered, strict=True):
            copy = av.Packet(bytes(packet))
            copy.time_base, copy.is_keyframe = packet.time_base, packet.is_keyframe
            copy.pts, copy.dts, copy.duration, copy.stream = pts, dts - delay, step, stream
            writer.mux(copy)
