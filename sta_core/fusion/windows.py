"""Decode the times to contact that are likeliest to fall within the metric's tolerance."""

from functools import reduce

import numpy as np

from sta_core.evaluation.metric import MAX_TTC_ERROR
from sta_core.fusion.proposals import CandidateArrays, normalised, posterior
from sta_core.settings.models import TTC_STEP
from sta_core.settings.pipeline import FusionSettings, RegressorError

WINDOW_BINS = round(2 * MAX_TTC_ERROR / TTC_STEP)
BINS_AROUND_A_REGRESSION = 41


def likeliest_times(
    proposals: CandidateArrays, rows: np.ndarray, settings: FusionSettings
) -> tuple[np.ndarray, np.ndarray]:
    """Times and their probabilities, both [rows, settings.times], best first."""
    if proposals.ttc_bins.shape[1] > WINDOW_BINS and settings.ttc_source == "distribution":
        # The last bin also holds every later time, which no window covers.
        mass = posterior(proposals.ttc_bins[rows], settings.ttc_temperature)[:, :-1]
        starts = np.zeros(len(rows))
    else:
        mass, starts = _laplace_bins(proposals.ttc[rows], settings.regressor)
        mass = normalised(mass ** (1 / settings.ttc_temperature))
    first_bins, probabilities = best_windows(mass, settings.times)
    return (starts[:, None] + first_bins * TTC_STEP + MAX_TTC_ERROR).clip(0), probabilities


def best_windows(mass: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Greedily pick `count` tolerance windows: each one's first bin, and the mass that it adds."""
    mass, rows, windows = mass.copy(), np.arange(len(mass)), mass.shape[1] - WINDOW_BINS + 1
    firsts, probabilities = (
        np.empty((len(mass), count), int),
        np.empty((len(mass), count), mass.dtype),
    )
    for place in range(count):
        # Not a matrix product, whose rounding would depend on the other samples' rows.
        sums = reduce(np.add, (mass[:, start : start + windows] for start in range(WINDOW_BINS)))
        firsts[:, place] = first = sums.argmax(axis=1)
        probabilities[:, place] = sums[rows, first]
        mass[rows[:, None], first[:, None] + np.arange(WINDOW_BINS)] = 0
    return firsts, probabilities


def _laplace_bins(ttc: np.ndarray, error: RegressorError) -> tuple[np.ndarray, np.ndarray]:
    """Discretise a Laplace distribution around each regressed time. Returns bins and starts."""
    centre, scale = error.gain * ttc + error.bias, error.spread + error.growth * ttc
    edges = (np.arange(BINS_AROUND_A_REGRESSION + 1) - BINS_AROUND_A_REGRESSION / 2) * TTC_STEP
    distances = np.maximum(edges, -centre[:, None]) / scale[:, None]  # No time is negative.
    below = np.sign(distances) * -np.expm1(-np.abs(distances)) / 2
    return np.diff(below, axis=1).astype(np.float32), centre + edges[0]
