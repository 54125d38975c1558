"""One stage on one file, in this process. They need no manifest and no training."""

from collections.abc import Iterator
from tempfile import TemporaryDirectory
from typing import Any

import cv2
import numpy as np
import polars as pl

from sta_core import limits
from sta_core.datasets.manifest import Video
from sta_core.errors import StaError
from sta_core.hardware import announce_device
from sta_core.report import pictures
from sta_core.settings.loading import load_settings, stated_keys
from sta_core.store import files
from sta_core.store.files import Url
from sta_core.store.schemas import BOX, OBJECT
from sta_core.video.archive import Archive, extract
from sta_core.video.clock import Clock
from sta_core.video.decode import probe
from sta_core.video.views import View, hands_view, zones_view
from sta_flows.outputs import check_suffix, protect_inputs
from sta_tasks.models import find_detector, find_siamese
from sta_tasks.workspace import Workspace

IMAGES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff")
MOST_DRAWN_FRAMES, MOST_DRAWN_ZONES = 24, 60


def zones(
    video: Url, *settings: str, out: Url | None = None, store: Url = "sta-store"
) -> dict[str, Any]:
    """Group a video's frames by place. `out`, a .png, gets each zone's frames and timeline.

    It compares pretrained features, unless the settings name `weights.zones` or a `siamese.head`.
    """
    from sta_core.zones.inference import find_zones, load_siamese

    trained = stated_keys(*settings) & {"weights.zones", "siamese.head"}
    space = _workspace(
        store, settings if trained else (*settings, "siamese.head=cosine"), video, out
    )
    source, weights = video_at(video), find_siamese(space)
    with TemporaryDirectory(prefix="sta-") as folder:
        archive = extract_every(
            folder, source, 1 / space.settings.zones.fps, zones_view(weights.settings)
        )
        labels = find_zones(
            load_siamese(weights, space.settings.device), archive, space.settings.zones
        )["zone"]
        members = [archive.frames[labels == zone] for zone in range(labels.max() + 1)]
        if out:
            largest = sorted(np.argsort(-np.bincount(labels), kind="stable")[:MOST_DRAWN_ZONES])
            rows = [
                _draw_zone(archive, int(zone), members[zone], labels == zone) for zone in largest
            ]
            files.write_bytes(files.absolute(out), pictures.png(np.vstack(rows)))
    return {"zones": [{"frames": frames.tolist()} for frames in members], **_outputs(out)}


def hands(
    file: Url, *settings: str, every: float = 1.0, out: Url | None = None, store: Url = "sta-store"
) -> dict[str, Any]:
    """Find hands and objects in an image, or in a video's frames `every` seconds apart.

    A hand's `holds` is a place in its frame's `objects`. `out`, a .png, gets some frames drawn.
    """
    from sta_core.hands.inference import SURE, detect_all, find_hands, load_detector

    if not 0 < every < float("inf"):
        raise StaError(f"The time between frames must be a positive number, not {every}")
    space = _workspace(store, (*settings, "hotspots.detections="), file, out)
    url, weights = files.absolute(file), find_detector(space)
    view = hands_view(weights.settings)
    with TemporaryDirectory(prefix="sta-") as folder:
        if url.lower().endswith(IMAGES):
            image, frames = _image(url), np.zeros(1, int)
            extent, read = np.array(image.shape[1::-1] * 2), lambda _: image
            small = cv2.resize(
                image, view.shape(*extent[:2].tolist())[::-1], interpolation=cv2.INTER_AREA
            )
            found = detect_all(
                load_detector(weights, space.settings.device), [small[None]], frames, extent
            )
        else:
            archive = extract_every(folder, video_at(url), every, view)
            frames, extent, read = archive.frames, archive.video.extent, archive.read
            found = find_hands(load_detector(weights, space.settings.device), archive)
        by_frame = list(_sure_rows(found, frames, SURE))
        if out:
            drawn = _spread(np.arange(len(frames)), MOST_DRAWN_FRAMES)
            tiles = [pictures.draw_detections(read(frames[i]), by_frame[i], extent) for i in drawn]
            sheet = pictures.contact_sheet(tiles, min(len(tiles), pictures.COLUMNS))
            files.write_bytes(files.absolute(out), pictures.png(sheet))
    listed = [_listed(frame, rows) for frame, rows in zip(frames.tolist(), by_frame, strict=True)]
    return {"frames": listed, **_outputs(out)}


def _workspace(store: Url, layers: tuple[str, ...], file: Url, out: Url | None) -> Workspace:
    check_suffix(out, ".png")
    protect_inputs(out, layers, file)
    announce_device((settings := load_settings(*layers)).device)
    return Workspace(files.absolute(store), settings, layers)


def _outputs(out: Url | None) -> dict[str, Any]:
    return {"outputs": {"picture": files.absolute(out)} if out else {}}


def video_at(url: Url) -> Video:
    info = probe(url := files.absolute(url))
    clock, size = (
        Clock(info.fps, np.array(info.times) if info.times else None),
        (info.width, info.height),
    )
    return Video(url, url, *size, info.frames, clock, size, url)


def _image(url: str) -> np.ndarray:
    data = np.frombuffer(files.read_bytes(url, limits.IMAGE_BYTES), np.uint8)
    if not len(data) or (image := cv2.imdecode(data, cv2.IMREAD_COLOR_RGB)) is None:
        raise StaError(f"{url} is not a readable image")
    return image


def extract_every(folder: str, video: Video, seconds: float, view: View) -> Archive:
    end = float(video.clock.seconds(np.array(video.frames - 1)))
    times = np.arange(0, end + 1e-6, max(seconds, 1 / video.clock.fps))
    frames, shape = np.unique(video.clock.frames(times)), view.shape(video.width, video.height)
    extract([archive := Archive(f"{folder}/frames.parquet", video, frames, shape, 92)])
    return archive


def _spread(values: np.ndarray, count: int) -> np.ndarray:
    return values[np.linspace(0, len(values) - 1, min(count, len(values))).round().astype(int)]


def _draw_zone(archive: Archive, zone: int, frames: np.ndarray, present: np.ndarray) -> np.ndarray:
    tiles = []
    for frame in _spread(frames, pictures.ZONE_FRAMES):
        tiles.append(pictures.fitted(archive.read(frame), pictures.ZONE_TILE, archive.video.extent))
        pictures.write(tiles[-1], f"{archive.video.clock.seconds(frame):.1f} s", 0, 0)
    return pictures.draw_zone(f"zone {zone}: {len(frames)} frames", tiles, present)


def _sure_rows(found: pl.DataFrame, frames: np.ndarray, least: float) -> Iterator[pl.DataFrame]:
    """Each frame's detections, objects first, with `holds` counted anew."""
    parts = found.partition_by("frame", as_dict=True)
    for frame in frames.tolist():
        rows = parts.get((frame,), found.clear()).with_row_index().filter(pl.col("score") >= least)
        rows = rows.sort(pl.col("kind") != OBJECT, maintain_order=True)
        yield rows.with_columns(pl.col("holds").replace(rows["index"], range(len(rows))))


def _listed(frame: int, rows: pl.DataFrame) -> dict[str, Any]:
    common, is_object = (pl.concat_list(BOX).alias("box"), "score"), pl.col("kind") == OBJECT
    return {
        "frame": frame,
        "hands": rows.filter(~is_object)
        .select(*common, "contact", "holds", side="kind")
        .to_dicts(),
        "objects": rows.filter(is_object).select(common).to_dicts(),
    }
