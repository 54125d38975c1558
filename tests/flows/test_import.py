"""From the authors' files, made small, to a submission."""

import dataclasses
import json
from itertools import pairwise
from types import SimpleNamespace

import polars as pl
import pytest
import torch
import torchvision
from torchvision.transforms import functional

from sta_core.classes import Classes
from sta_core.datasets.manifest import Manifest
from sta_core.encoders.hub import EGOVLP_TOKENIZER, SMALL_FILES, model_folder
from sta_core.errors import StaError
from sta_core.evaluation import check
from sta_core.settings.models import EgoVlpSettings, SiameseSettings, StaformerSettings
from sta_core.store.schemas import LABELS
from sta_core.store.weights import read_weights
from sta_core.training.checkpoints import read_tensors
from sta_core.world.catalogue import CLASSES
from sta_core.zones.inference import load_siamese
from sta_flows import api, printing
from tests import released
from tests.helpers import computed, dump, inline

STRETCH = "frames.shard_seconds=1"
SMALL = ("staformer.still_size=96", "staformer.heads=4", "staformer.test_proposals=50")
NOUNS, VERBS = len(CLASSES.nouns) + 1, len(CLASSES.verbs) + 1


@pytest.fixture(scope="module")
def authors(tmp_path_factory):
    folder = tmp_path_factory.mktemp("authors")
    sizes = {"box_predictor.cls_score": NOUNS, "box_predictor.bbox_pred": 4 * NOUNS}
    staformer = released.tensors("staformer", verb_predictor=VERBS, **sizes)
    egovlp = released.tensors("egovlp", word_embeddings=50265)
    return SimpleNamespace(
        staformer=released.save_checkpoint(folder / "epoch=11-step=0147408.ckpt", staformer),
        egovlp=released.save_checkpoint(folder / "EgoVLPv2.pth", egovlp),
    )


@pytest.fixture(scope="module")
def few(tiny_demo, tmp_path_factory):
    """Three training samples a video, two to validate on, and two unlabelled ones to submit."""
    full = Manifest.load(tiny_demo.manifest)
    train = full.samples_of("train").gather_every(12)
    held = full.samples_of("val").gather_every(9).with_columns(split=pl.Series(["val", "test"] * 2))
    labelled = pl.concat([train, held.filter(split="val")])
    labels = full.labels.join(labelled, on="uid", how="semi")
    manifest = dataclasses.replace(full, samples=pl.concat([train, held]), labels=labels)
    manifest.save(url := str(tmp_path_factory.mktemp("few")))
    return url


def test_the_checkpoint_alone_reaches_a_submission(authors, few, tmp_path):
    first = api.import_weights("staformer", authors.staformer, *SMALL, store=tmp_path)
    assert (
        computed(api.import_weights("staformer", authors.staformer, *SMALL, store=tmp_path))
        == set()
    )
    weights = read_weights(first["outputs"]["staformer"], "staformer", StaformerSettings)
    assert weights.settings.quirks.raw_stills

    outputs = inline("submit", tmp_path, manifest=few, base=("ego4d-v2", "released"))["outputs"]
    assert check(outputs["zip"], outputs["annotations"]) == []
    assert pl.read_parquet(outputs["predictions"])["uid"].n_unique() == 2


def needs_tokenizer():
    try:
        model_folder(EGOVLP_TOKENIZER, SMALL_FILES)
    except StaError as error:
        pytest.skip(str(error))


def test_with_affordances_from_egovlp(authors, few, store):
    needs_tokenizer()
    api.import_weights("staformer", authors.staformer, *SMALL, store=store)
    api.import_weights("egovlp", authors.egovlp, store=store)
    options = {"manifest": few, "base": ("ego4d-v2", "released-affordances", "encoder.size=64")}
    inline("rebuild", store, **options)
    result = inline("submit", store, **options)
    assert "priors" in computed(result)
    assert "hands" not in result["stages"]
    assert check(result["outputs"]["zip"], result["outputs"]["annotations"]) == []
    alone = inline("submit", store, "released", **options)["outputs"]["predictions"]
    assert not pl.read_parquet(alone).equals(pl.read_parquet(result["outputs"]["predictions"]))


def test_other_class_counts_are_refused(few, tmp_path):
    file = released.save_checkpoint(tmp_path / "x.ckpt", released.tensors("staformer"))
    api.import_weights("staformer", file, *SMALL, store=tmp_path)
    with pytest.raises(StaError, match="there are 5 nouns against 18"):
        inline("run", tmp_path, manifest=few, base=("released",))


def test_verify_finds_how_the_checkpoint_was_really_run(authors, few, tmp_path, monkeypatch):
    secret = ("staformer.quirks.raw_stills=false", "staformer.quirks.scrambled_pooling=false")
    api.import_weights("staformer", authors.staformer, *SMALL, *secret, store=tmp_path / "truth")
    run = inline("run", tmp_path / "truth", manifest=few, base=("released", "paper", STRETCH))
    labels = pl.read_parquet(run["outputs"]["predictions"]).group_by("uid").head(30)
    manifest = dataclasses.replace(Manifest.load(few), labels=LABELS.frame(labels))
    manifest.save(url := str(tmp_path / "manifest"))

    options = {
        "manifest": url,
        "base": (*SMALL, STRETCH),
        "model": "staformer",
        "file": authors.staformer,
    }
    result = inline("import", tmp_path / "store", **options)

    trials, kept = result["verified"]["trials"], result["verified"]["kept"]
    assert len(trials) == 16
    assert trials[kept]["overall"] == pytest.approx(100)
    assert trials[0]["overall"] < 90
    latest = json.loads((tmp_path / "store/weights/staformer/latest.json").read_text())["file"]
    assert result["outputs"]["staformer"].endswith(latest)
    found, truth = (
        read_weights(str(url), "staformer", StaformerSettings)
        for url in (result["outputs"]["staformer"], *tmp_path.glob("truth/weights/*/*.safetensors"))
    )
    assert found.identity == truth.identity
    assert "raw_stills=false scrambled_pooling=false" in printing.flow(result)
    again = api.import_weights("staformer", authors.staformer, *SMALL, store=tmp_path / "store")
    assert again["outputs"] == result["outputs"]


def test_training_starts_from_the_imported_checkpoint(authors, few, tmp_path):
    url = api.import_weights("staformer", authors.staformer, *SMALL, store=tmp_path)["outputs"]
    start = read_weights(url["staformer"], "staformer", StaformerSettings)
    settings = (f"train.staformer.start={start.location}", "train.staformer.epochs=1")
    settings += ("staformer.video_trained_blocks=0", "staformer.ttc_bins=20")
    result = inline(
        "train", tmp_path, *settings, manifest=few, model="staformer", base=["ego4d-v2"]
    )

    tuned = read_weights(result["outputs"]["staformer"], "staformer", StaformerSettings)
    assert (tuned.settings.quirks, tuned.classes) == (start.settings.quirks, CLASSES)
    before, after = read_tensors(start), read_tensors(tuned)
    moved = {name: float((after[name] - before[name]).abs().max()) for name in before}
    # One step of Adam moves a weight by its rate.
    assert moved["head.noun.weight"] == pytest.approx(5e-5, rel=0.01) == max(moved.values())
    assert moved["image_encoder.model.blocks.1.mlp.fc1.weight"] > 0
    assert moved["image_encoder.model.blocks.0.mlp.fc1.weight"] == moved["video_encoder.times"] == 0


def test_training_takes_its_video_tower_from_egovlp(authors, tiny_demo, few, tmp_path):
    url = api.import_weights("egovlp", authors.egovlp, store=tmp_path)["outputs"]["egovlp"]
    settings = ["image_encoder=small", "image_tower.depth=0", "still_size=96", "heads=4"]
    settings += ["clip_shape=[32,48]", "pyramid_width=8", "head_width=8", "video_trained_blocks=1"]
    base = [*(f"staformer.{setting}" for setting in settings), "train.staformer.epochs=1"]
    result = inline("train", tmp_path, manifest=few, model="staformer", base=base)
    theirs = read_tensors(read_weights(url, "egovlp", EgoVlpSettings))
    ours = read_tensors(
        read_weights(result["outputs"]["staformer"], "staformer", StaformerSettings)
    )
    for block, frozen in ((0, True), (1, False)):
        name = f"blocks.{block}.time.qkv.weight"
        assert ours[f"video_encoder.{name}"].equal(theirs[f"tower.{name}"]) == frozen
        torch.testing.assert_close(
            ours[f"video_encoder.{name}"], theirs[f"tower.{name}"], atol=1e-4, rtol=0
        )


def test_the_authors_siamese_network_answers_as_theirs_and_builds_a_database(few, store):
    torch.manual_seed(0)
    trunk, widths = torchvision.models.resnet18(), (1024, 512, 256, 128, 64, 2)
    trunk.fc = torch.nn.Identity()
    layers = [
        part for pair in pairwise(widths) for part in (torch.nn.Linear(*pair), torch.nn.ReLU())
    ]
    theirs = torch.nn.ModuleDict(
        {"trunk": trunk, "compare": torch.nn.Sequential(*layers[:-1])}
    ).eval()
    torch.save({"net": theirs.state_dict(), "iter": 5130}, file := store / "siamese.pth")
    url = api.import_weights("zones", file, store=store)["outputs"]["zones"]

    ours, frames = (
        load_siamese(read_weights(url, "zones", SiameseSettings), "cpu"),
        released.pixels("", 2, 256, 341),
    )
    pixels = functional.center_crop(frames.permute(0, 3, 1, 2) / 255, 224)
    features = trunk(functional.normalize(pixels, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)))
    expected = theirs["compare"](features.flatten()).softmax(0)[1]
    torch.testing.assert_close(ours.same_zone(*ours.embed(frames)), expected)
    settings = ("encoder.model=small", "zones.context_seconds=0")
    assert inline("rebuild", store, *settings, manifest=few, base=())["zones"] >= 2


def test_the_authors_zones_become_a_database(authors, few, tmp_path):
    needs_tokenizer()
    manifest = Manifest.load(few)
    # Two nouns share the name nut, and only the second is ever taken.
    nouns = ("nut_(bolt)", "nut_(almond)", "tape_measure_(ruler)", *CLASSES.nouns[3:])
    classes = Classes(nouns, ("take_(pick,_grab)", "turn_off", *CLASSES.verbs[2:]))
    labels = manifest.labels.with_columns(noun=pl.lit(1, pl.Int64), verb=pl.lit(0, pl.Int64))
    dataclasses.replace(manifest, classes=classes, labels=labels).save(url := str(tmp_path / "m"))
    node = {"v_id": "v", "node_name": 5, "visits": [9, 5], "text": ["C takes a nut"] * 2}
    nodes = [
        node | {"STA": ["take_nut", "turn_off_tape_measure"]},
        node | {"STA": ["turn_off_nut"]},
    ]
    torch.save(visual := torch.rand(2, 1, 48), tmp_path / "V_training_desc.pt")
    torch.save(torch.rand(2, 48), tmp_path / "T_training_desc.pt")
    api.import_weights("egovlp", authors.egovlp, store=tmp_path)
    api.import_weights("staformer", authors.staformer, *SMALL, store=tmp_path)
    presets = ("ego4d-v2", "released-affordances", "encoder.size=64")

    def imported(content):
        file = dump(tmp_path / "only_nodes.json", content)
        return api.import_database(file, *presets, manifest=url, store=tmp_path)["outputs"][
            "database"
        ]

    zones = pl.read_parquet(imported(nodes))
    assert zones.select("zone", "frames", "nouns", "verbs").rows() == [
        (0, [5, 9], [1, 2], [0, 1]),
        (1, [5, 9], [0, 1], [1]),
    ]
    assert zones["visual"].to_list() == visual[:, 0].tolist()
    assert inline("submit", tmp_path, manifest=url, base=presets)["short_of_zones"] == 2
    with pytest.raises(StaError, match="not 1 zones"):
        imported(nodes[:1])
    with pytest.raises(StaError, match="take_moon"):
        imported([node | {"STA": ["take_moon"]}] * 2)
