"""The generated room as a user's files, and stand-ins for the three pretrained networks.

The stand-ins know the room's colours and pitches. They test the machinery, not its accuracy.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from unittest.mock import patch

import av
import cv2
import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.scene_room import ACTIONS, BALL, FOCAL, SECONDS, THINGS, TINTS, Footage
from sta_core.scenes import encoders

RATE, NOUN = 8000, 7


def write_film(
    path: Path, frames: np.ndarray, fps: int, sound: np.ndarray | None, delay: float = 0
) -> None:
    """Lossless but for the colour conversion. The sound, at RATE, starts `delay` seconds in."""
    with av.open(str(path), "w") as container:
        video = container.add_stream("libx264rgb", rate=fps, options={"crf": "0"})
        video.cctx.pix_fmt, (video.cctx.height, video.cctx.width) = "rgb24", frames.shape[1:3]
        if sound is not None:
            audio = container.add_stream("pcm_f32le", rate=RATE, layout="mono")
            for start in range(0, len(sound), 1000):
                piece = av.AudioFrame.from_ndarray(
                    np.float32([sound[start:][:1000]]), "flt", "mono"
                )
                piece.rate, piece.time_base = RATE, Fraction(1, RATE)
                piece.pts = start + round(delay * RATE)
                container.mux(audio.encode(piece))
        for pixels in frames:
            container.mux(video.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(video.encode())


def epic_fields(footage: Footage) -> dict:
    height, width = footage.frames.shape[1:3]
    to_camera = Rotation.from_matrix(footage.cameras.rotations).inv()
    poses = np.hstack(
        [np.roll(to_camera.as_quat(), 1, 1), -to_camera.apply(footage.cameras.centres)]
    )
    params = [FOCAL * width, FOCAL * width, width / 2, height / 2, 0, 0, 0, 0]
    return {
        "camera": {"id": 1, "model": "OPENCV", "width": width, "height": height, "params": params},
        "images": {_image(frame): pose for frame, pose in enumerate(poses.tolist())},
        "points": [[*point, 0, 0, 0] for point in footage.points.tolist()],
    }


def write_room(folder: Path, name: str, footage: Footage) -> tuple[Path, list[str]]:
    """The video, and the settings that name its poses, its annotations and the stand-ins."""
    fps, times = round(len(footage.frames) / SECONDS), np.arange(round(SECONDS * RATE)) / RATE
    tones = [np.sin(2 * np.pi * a[4] * times) * ((a[0] < times) & (times < a[1])) for a in ACTIONS]
    hiss = np.random.default_rng(0).normal(0, 0.05, len(times))
    (folder / "stand-in").mkdir(parents=True)
    (folder / "stand-in/model.safetensors").touch()
    write_film(video := folder / f"{name}.mkv", footage.frames, fps, 0.2 * sum(tones) + hiss)
    masked = [round((action[0] + lag) * fps) for action in ACTIONS for lag in (0.6, 1.4)]
    span = "video_id,start_timestamp,stop_timestamp"
    texts = {
        "poses.source": json.dumps(epic_fields(footage)),
        "truth.masks": json.dumps(
            {"video_annotations": [_visor(name, f, footage) for f in masked]}
        ),
        "truth.mapping": json.dumps({name: {f"{name}_{_image(f)}": _image(f) for f in masked}}),
        "truth.actions": f"{span},narration,noun_class\n"
        + "".join(f"{name},{a[0]},{a[1]},{a[2]},{NOUN}\n" for a in ACTIONS),
        "truth.sounds": f"{span},description,class_id\n"
        + "".join(f"{name},{a[0]},{a[1]},{a[3]},0\n" for a in ACTIONS),
    }
    models = ("encoder", "scene.masks", "scene.audio")
    settings = [f"{key}.model={folder / 'stand-in'}" for key in models]
    for key, text in texts.items():
        path = folder / (key.split(".")[1] + (".json" if text.startswith("{") else ".csv"))
        path.write_text(text)
        settings.append(f"scene.{key}={path}")
    return video, [*settings, f"scene.poses.rate={fps}", "encoder.size=32"]


@contextmanager
def stand_ins(footage: Footage) -> Iterator[None]:
    with patch.multiple(
        encoders,
        load_sam=lambda *_: KnownMasks(footage),
        load_dual_encoder=lambda *_: Colours(),
        load_clap=lambda *_: Pitches(),
    ):
        yield


class _StandIn(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.placed = nn.Parameter(torch.zeros(()))  # `inference` asks a parameter for the device.


class KnownMasks(_StandIn):
    side = 96

    def __init__(self, footage: Footage) -> None:
        super().__init__()
        self.frames = torch.from_numpy(footage.frames).flatten(1).double()
        self.squares = self.frames.square().sum(1)
        things = torch.from_numpy(footage.things)[:, None]
        self.things = functional.interpolate(things, self.side, mode="nearest-exact")[:, 0]

    def propose(self, frame: Tensor, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        things, (columns, rows) = self._things(frame), (points * self.side).long().T
        return things == things[rows, columns][:, None, None], *torch.ones(2, len(points))

    def follow(self, frame: Tensor, masks: Tensor) -> Callable[[Tensor], Tensor]:
        kinds = torch.stack([self._things(frame)[mask].mode().values for mask in masks])
        return lambda frame: (self._things(frame) == kinds[:, None, None]).float() - 0.5

    def _things(self, frame: Tensor) -> Tensor:
        return self.things[(self.squares - 2 * (self.frames @ frame.flatten().double())).argmin()]


class Colours(_StandIn):
    """An axis for each thing: a crop's share of that thing's hue, or a text's mention of it."""

    def embed_clips(self, clips: Tensor) -> Tensor:
        hues = functional.normalize(torch.tensor(TINTS, dtype=torch.float32), dim=-1)
        nearest = (clips.flatten(1, 3).float() @ hues.T).argmax(-1)
        return functional.normalize(
            functional.one_hot(nearest, len(THINGS)).float().mean(1), dim=-1
        )

    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        return _mentions(texts, THINGS)


class Pitches(_StandIn):
    """An axis for the hiss, and one for each action's pitch."""

    rate = RATE

    def embed_sounds(self, windows: Sequence[np.ndarray]) -> Tensor:
        power = np.abs(np.fft.rfft(windows)) ** 2
        hertz = np.fft.rfftfreq(len(windows[0]), 1 / RATE)
        bands = np.array([np.abs(hertz - action[4]) < 20 for action in ACTIONS])
        return functional.normalize(
            torch.tensor(power @ np.vstack([~bands.any(0), bands]).T).float()
        )

    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        return _mentions(texts, ["hiss", *(action[3] for action in ACTIONS)])


def _mentions(texts: Sequence[str], words: Sequence[str]) -> Tensor:
    """A text with none of the words is a little like all of them."""
    found = torch.tensor([[word in text for word in words] for text in texts])
    return functional.normalize(found + 0.01)


def _image(frame: int) -> str:
    return f"frame_{frame + 1:010d}.jpg"


def _visor(name: str, frame: int, footage: Footage) -> dict:
    ball = cv2.resize(np.uint8(footage.things[frame] == BALL), (1920, 1080), None, 0, 0, 0)
    rings = cv2.findContours(ball, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
    mask = {"id": "a", "class_id": NOUN, "segments": [ring[:, 0].tolist() for ring in rings]}
    return {"image": {"name": f"{name}_{_image(frame)}", "video": name}, "annotations": [mask]}
