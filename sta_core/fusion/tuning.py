"""Fit fusion's settings to labelled samples, with Optuna."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from difflib import get_close_matches
from operator import attrgetter
from typing import Any

import numpy as np
import optuna
import polars as pl
from optuna.distributions import CategoricalDistribution as Choice
from optuna.distributions import FloatDistribution as Range
from scipy.optimize import minimize

from sta_core.errors import StaError
from sta_core.evaluation.metric import METRICS, overlapping_pairs, rank, top5_map
from sta_core.progress import progress
from sta_core.settings.pipeline import FusionSettings, RegressorError, Settings

NEIGHBOURS = "affordances.neighbours"
REGRESSOR = "fusion.regressor"
AFFORDANCES = {
    NEIGHBOURS: Choice([1, 2, 3, 5, 7, 10]),
    "fusion.affordance_nouns": Range(0, 3),
    "fusion.affordance_verbs": Range(0, 3),
}
HOTSPOTS = {
    "fusion.hotspot_width": Range(0.02, 0.6, log=True),
    "fusion.hotspot_strength": Range(0, 3),
    "fusion.hotspot_unseen": Range(0.05, 1, log=True),
}
DECODING = {
    "fusion.decoding": Choice(["joint", "paper"]),
    "fusion.noun_temperature": Range(0.4, 2.5, log=True),
    "fusion.verb_temperature": Range(0.4, 2.5, log=True),
    "fusion.nms_iou": Range(0.2, 0.8),
}
JOINT = {
    "fusion.guesses": Choice([2, 3, 4, 5, 6, 8]),
    "fusion.times": Choice([1, 2, 3, 4, 5]),
    "fusion.verb_given_noun": Range(0, 1.5),
    "fusion.ttc_temperature": Range(0.4, 2.5, log=True),
}
# The other three metrics only part trials that Overall cannot.
TIE_WEIGHT = 0.01
FEWEST_TIMES_TO_FIT = 20


@dataclass(frozen=True)
class Search:
    """What may change. Another method's predictions are decoded already."""

    settings: Settings

    def __post_init__(self) -> None:
        known = [*AFFORDANCES, *HOTSPOTS, *DECODING, *JOINT, REGRESSOR]
        for key in set(self.settings.tune.fixed) - set(known):
            close = get_close_matches(key, known, n=1) or known
            raise StaError(f"tune.fixed: {key} is never tuned. Did you mean {', '.join(close)}?")
        if not self.ranges:
            raise StaError("There is nothing to tune with these settings")

    @property
    def ranges(self) -> dict[str, Any]:
        fusion, fixed = self.settings.fusion, self.settings.tune.fixed
        ranges: dict[str, Any] = {}
        ranges |= AFFORDANCES if fusion.affordances else {}
        ranges |= HOTSPOTS if fusion.hotspots else {}
        if not self.settings.candidates.submission:
            ranges |= DECODING
            ranges |= {} if "fusion.decoding" in fixed and fusion.decoding == "paper" else JOINT
        free = (key for key in ranges if key not in fixed)
        return {key: _including(ranges[key], attrgetter(key)(self.settings)) for key in free}

    @property
    def neighbour_counts(self) -> tuple[int, ...]:
        choice = self.ranges.get(NEIGHBOURS)
        return choice.choices if choice else (self.settings.affordances.neighbours,)

    def run(
        self, predict: Callable[[FusionSettings, int], pl.DataFrame], labels: pl.DataFrame
    ) -> dict[str, Any]:
        """The best values by dotted key. `predict` takes fusion's settings and K."""
        settings, ranges = self.settings, self.ranges
        fusion, usual_count, fitted = settings.fusion, settings.affordances.neighbours, {}
        if ranges.keys() & JOINT.keys() and REGRESSOR not in settings.tune.fixed:
            regressed = predict(replace(fusion, decoding="paper"), usual_count)
            fusion = replace(fusion, regressor=fit_regressor(regressed, labels) or fusion.regressor)
            fitted = {
                f"{REGRESSOR}.{key}": value for key, value in asdict(fusion.regressor).items()
            }
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        sampler = optuna.samplers.TPESampler(seed=settings.seed)
        study = optuna.create_study(sampler=sampler, direction="maximize")
        study.enqueue_trial({key: attrgetter(key)(settings) for key in ranges})
        with progress("tune", settings.tune.trials, "trials") as bar:
            for _ in range(settings.tune.trials):
                values = _rounded((trial := study.ask(ranges)).params)
                count = values.pop(NEIGHBOURS, usual_count)
                changes = {key.removeprefix("fusion."): value for key, value in values.items()}
                scores = top5_map(predict(replace(fusion, **changes), count), labels)
                study.tell(trial, scores["overall"] + TIE_WEIGHT * sum(scores[m] for m in METRICS))
                bar.update()
        return _rounded(study.best_params | fitted)


def fit_regressor(predictions: pl.DataFrame, labels: pl.DataFrame) -> RegressorError | None:
    """The likeliest Laplace error, from the best prediction on each object that was found."""
    truth, ranked = rank(predictions, labels)
    pairs = overlapping_pairs(ranked, truth, "sample", "noun").unique("label", keep="first")
    pairs = pairs.filter(pl.col("ttc_true").is_finite())
    if len(pairs) < FEWEST_TIMES_TO_FIT:
        return None
    regressed, true = pairs.sort("label").select("ttc", "ttc_true").to_numpy().T

    def negative_log_likelihood(values: np.ndarray) -> float:
        gain, bias, spread, growth = values
        scale = spread + growth * regressed
        return float(np.mean(np.log(scale) + np.abs(true - gain * regressed - bias) / scale))

    # From least squares: gain and bias are too entwined for a search from anywhere.
    line = np.linalg.lstsq(np.column_stack([regressed, np.ones(len(true))]), true)[0]
    bounds = [(None, None), (None, None), (0.01, None), (0, None)]
    best = minimize(negative_log_likelihood, [*line, 0.1, 0.1], method="Nelder-Mead", bounds=bounds)
    return RegressorError(*best.x.tolist())


def _including(values: Any, current: Any) -> Any:
    """The search starts from the user's own settings, wherever they lie."""
    if isinstance(values, Choice):
        return Choice(list(dict.fromkeys([*values.choices, current])))
    return Range(min(values.low, current), max(values.high, current), log=values.log)


def _rounded(values: dict[str, Any]) -> dict[str, Any]:
    return {key: float(f"{v:.3g}") if isinstance(v, float) else v for key, v in values.items()}
