"""Draw hits: each frame under its relevance, with the box and the peak."""

import cv2
import numpy as np

from sta_core.report import pictures
from sta_core.scenes.scene import Scene
from sta_core.scenes.search import Hit

MOST_DRAWN, OPACITY = 24, 0.6


def draw_hits(scene: Scene, hits: list[Hit]) -> np.ndarray:
    """One scale of colour serves all tiles, from their median pixel to their best."""
    hits = hits[:MOST_DRAWN]
    low, high = np.nanpercentile(np.concatenate([hit.heat.ravel() for hit in hits]), [50, 100])
    tiles = []
    for rank, hit in enumerate(hits, 1):
        tile = pictures.fitted(scene.picture(hit.frame), pictures.TILE_WIDTH, scene.extent)
        heat = np.nan_to_num((hit.heat - low) / max(high - low, 1e-6)).clip(0, 1)
        heat = cv2.resize(heat.astype(np.float32), tile.shape[1::-1])
        colours = cv2.applyColorMap((heat * 255).astype(np.uint8), cv2.COLORMAP_INFERNO)[..., ::-1]
        tile = (tile + OPACITY * heat[..., None] * (colours - tile.astype(float))).astype(np.uint8)
        scale = pictures.TILE_WIDTH / scene.extent[0]
        pictures.outline(tile, np.array(hit.box) * scale, pictures.TRUTH)
        x, y = (round(along * scale) for along in hit.pixel)
        cv2.drawMarker(tile, (x, y), pictures.TRUTH, cv2.MARKER_CROSS, 10)
        pictures.write(tile, f"{rank}: {hit.time:.1f} s, {hit.score:.3f}", 0, 0)
        tiles.append(tile)
    return pictures.contact_sheet(tiles, min(len(tiles), pictures.COLUMNS))
