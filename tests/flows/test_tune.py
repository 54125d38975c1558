"""Tuning, on candidates whose best settings are known."""

import dataclasses

import numpy as np
import polars as pl
import pytest

from sta_core.datasets.manifest import Manifest
from sta_core.errors import StaError
from sta_core.fusion.tuning import fit_regressor
from sta_core.store.schemas import BOX, CANDIDATES
from sta_flows import api, printing
from tests.helpers import TINY, computed, inline, label_table, prediction_table

FEW = ("split=val", "tune.trials=15", "fusion.min_score=0.002")


def test_a_regressor_s_error_is_recovered():
    random, box = np.random.default_rng(0), (0, 0, 9, 9)
    regressed = random.uniform(0.2, 2, 4000)
    true = 1.3 * regressed - 0.1 + random.laplace(scale=0.05 + 0.15 * regressed)
    predictions = prediction_table([(str(i), box, 0, 0, ttc, 1) for i, ttc in enumerate(regressed)])
    labels = label_table([(str(i), box, 0, 0, ttc) for i, ttc in enumerate(true)])
    found = dataclasses.astuple(fit_regressor(predictions, labels))
    assert found == pytest.approx((1.3, -0.1, 0.05, 0.15), abs=0.025)
    assert fit_regressor(predictions[:5], labels) is None


@pytest.fixture
def late(tiny_demo, store):
    """Two val videos, and stored candidates that are right but for a regressor 1.5 s late."""
    full = Manifest.load(tiny_demo.manifest)
    split = pl.when(pl.col("video").str.ends_with("000")).then(pl.lit("val")).otherwise("split")
    dataclasses.replace(full, samples=full.samples.with_columns(split=split)).save(
        url := str(store / "m")
    )
    inline("run", store, *FEW, manifest=url)
    for path in store.glob("candidates/*.parquet"):
        labels = full.labels.join(CANDIDATES.read(str(path)), on="uid", how="semi")
        nouns, verbs = (
            np.eye(count)[labels[kind] + 1] for kind, count in (("noun", 19), ("verb", 8))
        )
        columns = {
            "uid": labels["uid"].to_list(),
            "noun_probabilities": nouns,
            "verb_probabilities": verbs,
            "ttc": labels["ttc"].to_numpy() + 1.5,
            "ttc_probabilities": nouns[:, :0],
            "box_nouns": labels.select("noun").to_numpy(),
            "boxes": labels.select(BOX).to_numpy(),
        }
        CANDIDATES.write(str(path), columns)
    return url


def test_tuning_helps_on_videos_that_it_never_read(store, late, tmp_path):
    settings = (*FEW, "fusion.max_predictions=21")
    result = inline("tune", store, *settings, manifest=late)
    before, after = result["held_out"].values()
    assert (before["overall"], after["overall"]) == (0, pytest.approx(100))
    assert after["difference"]["overall"] == pytest.approx(100)
    assert result["tuned"]["fusion.regressor.bias"] == pytest.approx(-1.5, abs=0.1)
    assert "candidates" not in computed(result)
    assert "not fitted on" in printing.flow(result)

    again = api.tune(*TINY, *settings, manifest=late, store=store, out=tmp_path / "tuned.yaml")
    assert computed(again) == set()
    run = inline("run", store, *settings, again["outputs"]["preset"], manifest=late)
    assert run["metrics"]["fused"]["overall"] == pytest.approx(100)

    manifest, (held,) = Manifest.load(late), result["held_out_videos"]
    ttc = pl.when(pl.col("uid").str.starts_with(held)).then(9.0).otherwise("ttc")
    dataclasses.replace(manifest, labels=manifest.labels.with_columns(ttc=ttc)).save(late)
    assert "tune" not in computed(inline("tune", store, *settings, manifest=late))
    assert (
        held
        not in inline("tune", store, *settings, "tune.half=1", manifest=late)["held_out_videos"]
    )


def test_fixed_settings_stay_and_one_video_is_too_few(tiny_demo, store, late):
    fixed = ("paper", "tune.fixed=[fusion.decoding,affordances.neighbours]", "tune.trials=2")
    tuned = inline("tune", store, *FEW, *fixed, manifest=late)["tuned"]
    assert "fusion.hotspot_width" in tuned
    assert not {"fusion.decoding", "affordances.neighbours", "fusion.guesses"} & set(tuned)
    with pytest.raises(StaError, match=r"Did you mean fusion\.decoding"):
        inline("tune", store, "tune.fixed=[fusion.decodin]", manifest=late)
    with pytest.raises(StaError, match="two labelled val videos"):
        inline("tune", store, manifest=tiny_demo.manifest)
