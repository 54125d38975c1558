"""Group one video's frames into zones, in one pass as EGO-TOPO does."""

from collections.abc import Callable

import numpy as np

from sta_core.settings.pipeline import ZoneSettings
from sta_core.video.shards import Shard

UNDECIDED = -1
# For two arrays of rows, the earlier first: the probability that each pair shows one zone.
SameZone = Callable[[np.ndarray, np.ndarray], np.ndarray]


def frames_to_group(shard: Shard, settings: ZoneSettings) -> np.ndarray:
    """Select the frames to cluster: each sample's, and a regular grid near the samples."""
    clock = shard.video.clock
    end, samples = clock.seconds(np.array(shard.video.frames - 1)), clock.seconds(shard.frames)
    grid = np.arange(0, float(end), 1 / min(settings.fps, clock.fps))
    close = np.abs(samples[nearest(samples, grid)] - grid) <= settings.context_seconds
    return np.union1d(shard.frames, clock.frames(grid[close]))


class _Zone:
    """A zone's visits (runs of frames without a long gap), and the key frames taken from them."""

    def __init__(self, settings: ZoneSettings) -> None:
        self.settings, self.visits, self.keys = settings, list[list[int]](), list[int]()

    def add(self, row: int, times: np.ndarray) -> None:
        if self.visits and times[row] - times[self.visits[-1][-1]] <= self.settings.visit_gap:
            self.visits[-1].append(row)
        else:
            self.visits.append([row])
        count, wanted = len(self.visits), self.settings.key_frames
        spread = np.linspace(0, count - 1, min(self.settings.visits, count)).round().astype(int)
        sampled = (self.visits[place] for place in spread)
        self.keys = [key for v in sampled for key in v[max(len(v) - wanted, 0) // 2 :][:wanted]]


class _SimilarityCache:
    """Caches the same-zone probabilities of the last few frames, since their windows overlap."""

    def __init__(self, same_zone: SameZone, count: int, window: int) -> None:
        self.same_zone, self.known = same_zone, np.full((window, count), np.nan, np.float32)
        self.cached_rows = np.full(window, -1)

    def between(self, rows: np.ndarray, keys: np.ndarray) -> np.ndarray:
        slots = rows % len(self.cached_rows)
        self.known[slots[self.cached_rows[slots] != rows]] = np.nan
        self.cached_rows[slots] = rows
        row, key = np.nonzero(np.isnan(self.known[slots[:, None], keys]))
        if len(row):
            earlier, later = np.sort([rows[row], keys[key]], axis=0)
            self.known[slots[row], keys[key]] = self.same_zone(earlier, later)
        return self.known[slots[:, None], keys]


def group_frames(times: np.ndarray, same_zone: SameZone, settings: ZoneSettings) -> np.ndarray:
    """A zone for the frame at each of the sorted `times`, numbered by first visit."""
    return group_by(
        times, _SimilarityCache(same_zone, len(times), settings.window).between, settings
    )


def group_by(
    times: np.ndarray,
    compare: Callable[[np.ndarray, np.ndarray], np.ndarray],
    settings: ZoneSettings,
) -> np.ndarray:
    """Cluster frames into zones online.

    `compare(rows, keys)` gives each row's same-zone probability with each key.
    """
    labels, zones = np.full(len(times), UNDECIDED), list[_Zone]()
    for row in range(len(times)):
        scores = np.zeros(0)
        if zones:
            keys, sizes = [key for zone in zones for key in zone.keys], [len(z.keys) for z in zones]
            by_key = compare(_window(row, times, settings), np.array(keys)).mean(axis=0)
            scores = np.add.reduceat(by_key, np.cumsum(sizes) - sizes) / sizes
        runner_up, best = np.sort([0, 0, *scores])[-2:]
        if not zones or best < settings.new:
            labels[row] = len(zones)
            zones.append(_Zone(settings))
        elif best > settings.join and best - runner_up > settings.margin:
            labels[row] = scores.argmax()
        else:
            continue
        zones[labels[row]].add(row, times)
    return _assign_outliers(times, labels)


def nearest(sorted_values: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """The position of the value closest to each query; the earlier one on a tie."""
    return np.searchsorted((sorted_values[1:] + sorted_values[:-1]) / 2, queries)


def _window(row: int, times: np.ndarray, settings: ZoneSettings) -> np.ndarray:
    """The rows around `row`, without those across a gap in time."""
    first = row - settings.window // 2
    rows = np.arange(max(first, 0), min(first + settings.window, len(times)))
    return rows[np.abs(times[rows] - times[row]) <= settings.visit_gap * np.abs(rows - row)]


def _assign_outliers(times: np.ndarray, zones: np.ndarray) -> np.ndarray:
    """Assign undecided frames and one-frame zones to the zone that is nearest in time."""
    decided = zones != UNDECIDED
    settled = decided & (np.bincount(zones[decided])[zones] > 1)
    if not settled.any():
        settled = decided
    zones = zones[settled][nearest(times[settled], times)]
    return np.unique(zones, return_inverse=True)[1]
