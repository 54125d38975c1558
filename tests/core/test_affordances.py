import faiss
import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sta_core.affordances.descriptors import describe_zones
from sta_core.affordances.memory import Memory
from sta_core.affordances.moments import describe_moments
from sta_core.affordances.support import retrieved_zones, supporting_zones
from sta_core.classes import Classes
from sta_core.datasets.manifest import Manifest, videos_in
from sta_core.settings.pipeline import AffordanceSettings
from sta_core.store.schemas import PREDICTIONS, PRIORS, SUPPORT
from tests.helpers import label_table, prediction_table, video_table

CLASSES = Classes(("cup", "frying_pan_(pan,_wok)", "tap"), ("take", "put"))
ZONES = pl.DataFrame(
    {
        "video": ["a", "b", "c"],
        "visual": [[2.0, 0.0], [0.6, 0.8], [0.0, 1.0]],
        "text": [[0.0, 1.0], [-1.0, 0.0], [0.8, 0.6]],
        "nouns": [[0, 1], [1], [1, 2]],
        "verbs": [[0], [1], [1]],
    }
)
QUERY = np.array([[1, 0]], np.float32)


def recall(zones, queries, video, **settings):
    return Memory(zones, CLASSES).recall([(queries, video)], AffordanceSettings(**settings))[0]


def test_equation_3_sums_similarities_over_both_lists():
    # By video: zone 0 (1.0), then 1 (0.6). By text: zone 2 (0.8), then 0 (0.0).
    found = recall(ZONES, QUERY, "new", neighbours=2)
    assert found["zones"].tolist() == [[0, 1, 2, 0]]
    assert found["noun_evidence"][0] == pytest.approx([1.0, 2.4, 0.8])
    assert found["verb_evidence"][0] == pytest.approx([1.0, 1.4])


def test_the_released_rule_filters_and_takes_the_largest_weight():
    # By video: zone 1 (0.96), then 0 (0.8), five times as far. By text: 2 (1.0), then 0 (0.6).
    query = np.array([[0.8, 0.6]], np.float32)
    near = recall(ZONES, query, "new", neighbours=2, rule="released")
    assert near["noun_evidence"][0] == pytest.approx([0, 1, 1])
    assert near["verb_evidence"][0] == pytest.approx([0, 1])
    wide = recall(ZONES, query, "new", neighbours=2, rule="released", reach=6)
    weights = np.exp(2 * np.array([0.96, 0.8, 1.0]))
    assert wide["noun_evidence"][0] == pytest.approx([weights[1] / weights[2], 1, 1])
    assert wide["weights"][0] == pytest.approx([*weights / weights[2], 0], abs=1e-6)


@pytest.mark.parametrize("rule", ["sum", "released"])
def test_a_video_never_recalls_itself_and_takes_what_zones_there_are(rule):
    settings = AffordanceSettings(neighbours=5, rule=rule)
    own, new = Memory(ZONES, CLASSES).recall([(QUERY, "a"), (QUERY, "new")], settings)
    assert (own["zones"].tolist(), new["zones"].tolist()) == ([[1, 2, 2, 1]], [[0, 1, 2, 2, 0, 1]])
    for zones in (ZONES[:1], ZONES[:0]):
        alone = recall(zones, QUERY, "a", rule=rule)
        assert (alone["zones"].size, alone["noun_evidence"].tolist()) == (0, [[0, 0, 0]])


def test_both_indexes_move_to_a_simulated_gpu(monkeypatch):
    moved = []
    monkeypatch.setattr(faiss, "get_num_gpus", lambda: 1)
    monkeypatch.setattr(faiss, "StandardGpuResources", object, raising=False)
    monkeypatch.setattr(
        faiss, "index_cpu_to_gpu", lambda *call: moved.append(call[1]) or call[2], raising=False
    )
    Memory(ZONES, CLASSES, on_gpu=False)
    assert moved == []
    Memory(ZONES, CLASSES, on_gpu=True)
    assert moved == [0, 0]


def test_a_prediction_names_the_zones_that_afford_it(tmp_path):
    priors = PRIORS.frame({"uid": ["q"], **recall(ZONES, QUERY, "new", neighbours=1)})
    SUPPORT.write(f"{tmp_path}/s", retrieved_zones(priors, ZONES.with_columns(zone=7)))
    box = (0, 0, 1, 1)
    PREDICTIONS.write(
        f"{tmp_path}/p", prediction_table([("q", box, 1, 0, 1, 1), ("q", box, 2, 5, 1, 1)])
    )
    found = supporting_zones(tmp_path / "p", tmp_path / "s", "q")
    a, c = {"video": "a", "zone": 7}, {"video": "c", "zone": 7}
    assert found.select("noun_zones", "verb_zones").rows() == [([a, c], [a]), ([c], [])]
    assert SUPPORT.read(f"{tmp_path}/s")["by"].to_list() == ["video", "text"]


@given(st.integers(0, 1000), st.integers(1, 6))
def test_search_equals_sorting(seed, neighbours):
    random = np.random.default_rng(seed)
    vectors, videos = random.normal(size=(2, 30, 8)), random.choice(list("abc"), 30)
    vectors /= np.linalg.norm(vectors, axis=2, keepdims=True)
    columns = {"visual": vectors[0].tolist(), "text": vectors[1].tolist(), "video": videos}
    zones = pl.DataFrame({**columns, "nouns": [[0]] * 30, "verbs": [[0]] * 30})
    queries = vectors[0, :4].astype(np.float32)
    orders = np.argsort(np.where(videos == "a", np.inf, -queries @ vectors.mT), axis=2)
    found = recall(zones, queries, "a", neighbours=neighbours)
    assert found["zones"].tolist() == np.hstack(orders[:, :, :neighbours]).tolist()


@pytest.fixture
def moments():
    samples = {"uid": list("pqrv"), "video": "a", "frame": [10, 40, 70, 99]}
    narrations = {"narrator": [1, 1, 2], "time": [1.0, 2.0, 2.1], "text": ["one", "two", "2"]}
    labels = zip("pqrrv", (1, 0, 0, 1, 2), (0, 1, 0, 0, 0), strict=True)
    return describe_moments(
        Manifest(
            video_table(a={}),
            pl.DataFrame({**samples, "split": ["train"] * 3 + ["val"]}),
            label_table([(uid, (0, 0, 1, 1), noun, verb, 1) for uid, noun, verb in labels]),
            pl.DataFrame({"video": "a", **narrations}),
            classes=CLASSES,
        )
    )


def test_a_moment_has_the_narrations_that_cover_it_or_its_labels(moments):
    assert moments["text"].to_list() == ["take frying pan", "one", "two and 2"]


def test_a_zone_averages_its_samples(moments):
    class Lengths(torch.nn.Linear):
        def embed_texts(self, texts):
            return torch.tensor([[len(text), 0.0] for text in texts])

    zones = pl.DataFrame({"frame": [10, 20, 40, 55, 70], "zone": [0, 0, 2, 1, 0]})
    embeddings = pl.DataFrame({"uid": list("pqr"), "embedding": [[1.0, 0], [5.0, 5], [0.0, 1]]})
    video = videos_in(video_table(a={"recording": "whole", "offset": 100}))["a"]
    assert describe_zones(
        Lengths(1, 1), moments, zones, embeddings, video, lambda frame: bytes([frame])
    ).rows() == [
        (
            "whole",
            0,
            [110, 120, 170],
            ["take frying pan", "two and 2"],
            [0, 1],
            [0],
            [0.5, 0.5],
            [12, 0],
            bytes([70]),
        ),
        ("whole", 2, [140], ["one"], [0], [1], [5, 5], [3, 0], bytes([40])),
    ]
