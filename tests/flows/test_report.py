"""The report, in headless Chromium, and the film."""

import dataclasses
import os
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import Select

from sta_core.classes import Classes
from sta_core.datasets.folder import ingest_videos
from sta_core.datasets.manifest import Manifest
from sta_core.errors import StaError
from sta_core.report import gallery
from sta_core.store.schemas import BOX
from sta_core.video import read_frames
from sta_flows import api
from tests.helpers import TINY, dump, inline

MARKUP = '</td></q>"><img src=x onerror="document.title=1"><b id=injected>{{ 7*7 }}'
QUIET = ("gpu", "quic", "background-networking", "component-update", "sync")


@pytest.fixture(scope="module")
def browser():
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("chromium and chromedriver are not on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    for flag in (
        "headless",
        "no-first-run",
        *(f"disable-{part}" for part in QUIET),
        *["no-sandbox"] * (os.geteuid() == 0),
    ):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield opened


def texts(browser, selector):
    return [
        e.get_attribute("textContent") for e in browser.find_elements(By.CSS_SELECTOR, selector)
    ]


def shown(browser):
    cards = browser.find_elements(By.CSS_SELECTOR, "#cards article")
    return [card for card in cards if card.value_of_css_property("display") != "none"]


def test_the_page_explains_each_sample_and_asks_the_network_for_nothing(browser, tiny_demo):
    browser.get(Path(tiny_demo.report).as_uri())
    assert browser.get_log("browser") == []
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert "generated data" in texts(browser, ".note")[0]
    assert len(texts(browser, "#scores tr")) == 5
    assert {"frames", "candidates", "fusion"} <= set(texts(browser, "#stages td:first-child"))
    assert len(texts(browser, "#zones article")) == len(
        pl.read_parquet(tiny_demo.store / "database/*.parquet")
    )
    card = next(card for card in shown(browser) if card.find_elements(By.CSS_SELECTOR, "rect.hand"))
    for part in ("rect.truth", "rect.best", "circle", ".shifts", ".recalled img"):
        assert card.find_elements(By.CSS_SELECTOR, part)
    assert (
        browser.execute_async_script(
            "const [image, done] = arguments; image.loading = 'eager';"
            "image.decode().then(() => done(image.naturalWidth))",
            card.find_element(By.CSS_SELECTOR, ".still img"),
        )
        == 320
    )


@pytest.fixture
def known(tiny_demo, store, tmp_path):
    """Names that look like markup, and a submission whose every third verb is wrong."""
    manifest = Manifest.load(tiny_demo.manifest)
    classes = Classes(
        *(tuple(MARKUP + name for name in names) for names in dataclasses.astuple(manifest.classes))
    )
    narrations = manifest.narrations.with_columns(text=pl.lit(MARKUP))
    dataclasses.replace(manifest, classes=classes, narrations=narrations).save(
        url := str(tmp_path / "m")
    )
    labels = manifest.labels_of("val")
    results = {
        uid: [
            {
                "box": box,
                "noun_category_id": noun,
                "verb_category_id": (verb + (i % 3 == 0)) % 7,
                "time_to_contact": ttc,
                "score": 0.5,
            }
        ]
        for i, (uid, *box, noun, verb, ttc) in enumerate(labels.rows())
    }
    settings = (f"candidates.submission={dump(tmp_path / 's.json', {'results': results})}",)
    inline("rebuild", store, manifest=url)
    return url, settings, labels, inline("run", store, *settings, manifest=url)


def test_figures_filters_and_names_that_look_like_markup(browser, known):
    _, _, labels, result = known
    browser.get(Path(result["outputs"]["report"]).as_uri())
    assert (browser.title, texts(browser, "#injected"), browser.get_log("browser")) == (
        "STA report: val",
        [],
        [],
    )
    assert texts(browser, "#zones q")[0] == MARKUP
    assert all(name.startswith(MARKUP) for name in texts(browser, "#classes td:first-child"))
    assert (
        texts(browser, "#scores tr:last-child b")[3]
        == f"{result['metrics']['fused']['overall']:.2f}"
    )
    assert texts(browser, "#losses td:nth-child(2)") == ["24", "0", "12", "0", "0"]

    assert len(shown(browser)) == 36
    Select(browser.find_element(By.NAME, "outcome")).select_by_visible_text("Wrong verb")
    assert len(shown(browser)) == 12
    Select(browser.find_element(By.NAME, "noun")).select_by_value(str(noun := labels["noun"][0]))
    expected = labels.gather_every(3).filter(noun=noun)["uid"]
    assert {
        card.find_element(By.CLASS_NAME, "soft").get_attribute("textContent")
        for card in shown(browser)
    } == set(expected)
    assert texts(browser, "#shown") == [str(len(expected))]


def test_an_unlabelled_run_has_a_gallery_and_no_scores(browser, tiny_demo, store, tmp_path):
    ingest_videos(f"{tiny_demo.world}/v2/full_scale", 10).save(manifest := str(tmp_path / "m"))
    browser.get(Path(inline("run", store, manifest=manifest)["outputs"]["report"]).as_uri())
    assert texts(browser, "#scores, #losses, rect.truth") == []
    assert set(texts(browser, ".tag")) == {"Unlabelled"}


def test_the_film_draws_a_prediction_on_its_own_frame(known, store, tmp_path):
    url, settings, labels, _ = known
    sample = Manifest.load(url).samples_of("val").row(0, named=True)
    inline("run", store, *settings, manifest=url, video=sample["video"])
    options = {"manifest": url, "store": store, "out": tmp_path / "film.mp4"}
    api.report(*TINY, *settings, video=sample["video"], **options)
    first = max(sample["frame"] - 30, 0)
    before, at = read_frames(
        tmp_path / "film.mp4", [sample["frame"] - first - 1, sample["frame"] - first]
    )
    x1, _, x2, y2 = (np.array(labels.select(BOX).row(0)) * 2).round().astype(int)
    pink = [
        np.abs(frame[y2, x1 + 4 : x2 - 4].mean(axis=0) - (255, 90, 255)).max() < 70
        for frame in (before, at)
    ]
    assert pink == [False, True]
    with pytest.raises(StaError, match=f"Did you mean {sample['video']}"):
        api.report(*TINY, *settings, video="val-000", **options)


def test_a_large_run_shows_a_bounded_gallery_with_every_outcome_and_noun():
    random, count = np.random.default_rng(0), 47_000
    outcome = random.choice(["box", "verb", "right"], count, p=[0.9, 0.09, 0.01])
    columns = {
        "noun": random.integers(60, size=count),
        "outcome": outcome,
        "score": random.random(count),
    }
    judged = pl.DataFrame({"uid": map(str, range(count)), **columns})
    chosen = gallery.choose(judged)
    assert len(chosen) == gallery.MOST_CARDS
    best = judged.group_by("noun", "outcome").agg(pl.col("score").max())
    assert set(best["score"]) <= set(chosen["score"])


def test_the_page_tells_of_an_earlier_attempt_s_failures(browser, store):
    manifest = inline("demo", store)["outputs"]["manifest"]
    sound = (path := next(store.glob("world/*/v2/full_scale/*val*"))).read_bytes()
    path.write_bytes(b"damaged")
    with pytest.raises(StaError):
        inline("run", store, "fusion.nms_iou=0.4", manifest=manifest)
    path.write_bytes(sound)
    result = inline("run", store, "fusion.nms_iou=0.4", manifest=manifest)
    browser.get(Path(result["outputs"]["report"]).as_uri())
    (failure,) = texts(browser, "#failures li")
    assert failure.startswith("frames world1-0-val-000: ")
    assert "not a readable video" in failure
