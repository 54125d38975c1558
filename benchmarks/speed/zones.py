"""Zones on real clips: how right `sta zones` is, and its speed against the per-pair method."""

import copy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import av
import cv2
import numpy as np
import torch

from benchmarks.footage import CLIPS
from benchmarks.measure import timed
from sta_core.settings.models import SiameseSettings
from sta_core.settings.pipeline import ZoneSettings
from sta_core.video import read_frames
from sta_core.video.archive import Archive
from sta_core.video.decode import probe
from sta_core.video.views import zones_view
from sta_core.zones import grouping
from sta_core.zones.inference import embed_frames, find_zones
from sta_core.zones.siamese import Siamese
from sta_flows import single

# One clip from each of eight kitchens. The cosine's threshold was chosen on other clips.
KITCHENS = (
    *(f"cooking/order_error_{number}" for number in (0, 3)),
    *(f"cooking/technique_error_1_{number}" for number in (1, 2, 3)),
    *(
        f"epic-clips/{name}_ori"
        for name in ("P01_P01_01_55_mix", "P06_P06_101_399_scrape", "P07_P07_03_15_pour")
    ),
)
SIZE, VISIT_FRAMES, TIMED_PAIRS = (456, 256), 60, 150


def run() -> dict[str, Any]:
    with TemporaryDirectory(prefix="sta-") as folder:
        video, truth = revisits(Path(folder, "revisits.mp4"))
        found = single.zones(video)["zones"]
        return {"pairwise_f1": pairwise_f1(found, truth), "zones": len(found), **_speed(folder)}


def revisits(path: Path) -> tuple[str, np.ndarray]:
    """Each kitchen twice: its clip's first 40%, and later its last. Gives each frame's kitchen."""
    later = np.random.default_rng(0).permutation(len(KITCHENS)).tolist()
    visits = [(k, 0.0, 0.4) for k in range(len(KITCHENS))] + [(k, 0.6, 1.0) for k in later]
    return _stitch(path, visits, VISIT_FRAMES, 30)


def pairwise_f1(zones: list[dict[str, list[int]]], truth: np.ndarray) -> float:
    frames = np.concatenate([zone["frames"] for zone in zones])
    found = np.repeat(np.arange(len(zones)), [len(zone["frames"]) for zone in zones])
    ours, true = (np.triu(labels[:, None] == labels, 1) for labels in (found, truth[frames]))
    return float(2 * (ours & true).sum() / (ours.sum() + true.sum()))


def _stitch(
    path: Path, visits: list[tuple[int, float, float]], length: int, fps: int
) -> tuple[str, np.ndarray]:
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", fps, options={"preset": "ultrafast", "crf": "20"})
        stream.cctx.width, stream.cctx.height = SIZE
        for kitchen, start, end in visits:
            clip = str(CLIPS.parent / f"{KITCHENS[kitchen]}.mp4")
            indices = (np.linspace(start, end, length) * (probe(clip).frames - 1)).astype(int)
            for pixels in read_frames(clip, indices):
                small = cv2.resize(pixels, SIZE, interpolation=cv2.INTER_AREA)
                container.mux(stream.encode(av.VideoFrame.from_ndarray(small, format="rgb24")))
        container.mux(stream.encode())
    return str(path), np.repeat([kitchen for kitchen, _, _ in visits], length)


def _speed(folder: str) -> dict[str, Any]:
    """From stored frames to zones, with the full Siamese network, on 200 frames and on 2,000."""
    settings, archives = ZoneSettings(), []
    for rounds in (1, 10):
        visits = [(visit % 5, 0.0, 1.0) for visit in range(10 * rounds)]
        video, truth = _stitch(Path(folder, f"{rounds}.mp4"), visits, 20, 2)
        view = zones_view(SiameseSettings())
        archives.append(
            single.extract_every(f"{folder}/{rounds}", single.video_at(video), 0.5, view)
        )
    small, large = archives
    model = copy.deepcopy(plain := _fitted(small, truth[: len(small.frames)]))
    model.trunk.freeze()
    seconds, ours = timed(lambda: find_zones(model, small, settings)["zone"], rounds=2)
    pairs, pair_seconds, theirs = _per_pair(plain, small, settings)
    return {
        "frames": len(small.frames),
        "seconds": seconds,
        "baseline": {"pairs": pairs, "timed_pairs": TIMED_PAIRS, "seconds_a_pair": pair_seconds},
        "same_zones": bool((ours == theirs).all()),
        "speedup": pairs * pair_seconds / seconds,
        "time_for_ten_times_the_frames": timed(lambda: find_zones(model, large, settings))[0]
        / seconds,
    }


def _fitted(archive: Archive, truth: np.ndarray) -> Siamese:
    """Pretrained ResNet-18 under a head fitted to this video, so that the zones are real ones."""
    torch.manual_seed(0)
    model = Siamese(SiameseSettings()).eval()
    embeddings = embed_frames(model, [archive.read(archive.frames[::4])]).clone()
    places, optimiser = torch.from_numpy(truth[::4]), torch.optim.Adam(model.compare.parameters())
    for first, second in torch.randint(len(places), (200, 2, 64)):
        logits = model.logits(embeddings[first], embeddings[second])
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(
            logits, (places[first] == places[second]).long()
        ).backward()
        optimiser.step()
    return model


@torch.inference_mode()
def _per_pair(
    model: Siamese, archive: Archive, settings: ZoneSettings
) -> tuple[int, float, np.ndarray]:
    """The authors' way decodes and embeds both frames of each pair, every time that it meets it.

    Its time is a sample of pairs times their number. Its zones come from every pair, one by one.
    """

    def embed(row: int) -> torch.Tensor:
        return model.embed(torch.from_numpy(archive.read(archive.frames[row : row + 1])))

    alone, asked = [embed(row) for row in range(len(archive.frames))], []

    def one_by_one(rows: np.ndarray, keys: np.ndarray) -> np.ndarray:
        asked.extend(pairs := [sorted((row, key)) for row in rows for key in keys])
        answers = [float(model.same_zone(alone[a], alone[b])) for a, b in pairs]
        return np.reshape(answers, (len(rows), len(keys)))

    times = archive.video.clock.seconds(archive.frames)
    zones = grouping.group_by(times, one_by_one, settings)
    chosen = np.random.default_rng(0).choice(asked, TIMED_PAIRS)
    seconds, _ = timed(lambda: [float(model.same_zone(embed(a), embed(b))) for a, b in chosen])
    return len(asked), seconds / TIMED_PAIRS, zones
