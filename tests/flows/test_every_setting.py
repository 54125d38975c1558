"""Changing any setting gives the same outputs on a warm store as on a fresh one.

A store is warmed with the base settings. Each case changes one setting, runs the flows that it can
affect on a copy of that store and on an empty one, and compares what they wrote.

`STA_SETTINGS=all` walks every setting, and `STA_SETTINGS=fusion.,train.zones.epochs` those with
these prefixes. By default a share runs, drawn by the seed `STA_SETTINGS_SEED`.
"""

import dataclasses
import hashlib
import json
import os
import random
import shutil
import socket
import subprocess
import sys
import zipfile
from contextlib import ExitStack, contextmanager
from fnmatch import fnmatchcase
from functools import cached_property, reduce
from pathlib import Path
from string import Formatter
from typing import Literal, NamedTuple, get_args, get_origin, get_type_hints

import numpy as np
import polars as pl
import pytest
import timm
import tokenizers
import torch
import transformers
from safetensors.numpy import load_file, save_file

from benchmarks.scene_files import stand_ins, write_room
from benchmarks.scene_room import film
from sta_core.datasets.ego4d import ingest_ego4d
from sta_core.datasets.folder import ingest_videos
from sta_core.encoders.hub import EGOVLP_TOKENIZER
from sta_core.errors import StaError
from sta_core.settings.loading import describe, load_settings
from sta_core.settings.pipeline import Settings
from sta_core.video import read_frames
from sta_core.world import annotations
from sta_core.world.catalogue import CLASSES
from sta_core.world.render import render
from sta_core.world.script import TURN_FRAMES, write_script
from sta_flows import scene
from tests import released
from tests.helpers import ROOT, dump, inline, write_video
from tests.scenes.tiny import LAYERS

BASE = ("demo", str(Path(__file__).with_name("every_setting.yaml")))
KEYS = [key for key, _, _ in describe(Settings())]
ALWAYS = ("train.precision", "train.encoder.micro_batch", "candidates.precision")
SHARE = 4


class Change(NamedTuple):
    """A setting's other `value`, where its type does not give one.

    `given` are settings that it needs, to be valid or to have any effect. The store is warmed with
    them too, so that only the setting itself changes. In both, `{section}` and `{name}` are the
    parts of its key, and any other field is an attribute of `Inputs`.
    """

    value: str | None = None
    given: tuple[str, ...] = ()


TWO_MACHINES = ("train.address={meeting_point}", "train.machines=2")
CHANGES = {
    "device": Change("cpu"),
    "cluster.address": Change("{scheduler}"),
    "staformer.image_encoder": Change("{vit}"),
    "staformer.image_trained_blocks": Change("0", ("staformer.image_encoder={vit}",)),
    "staformer.video_encoder": Change("none"),
    "staformer.video_trained_blocks": Change("0", ("staformer.video_encoder={video_vit}",)),
    "candidates.submission": Change("{submission}"),
    # An untrained trunk takes longer to find the hands that the forecaster learns from.
    "detector.trunk": Change("{resnet}", ("train.hands.epochs=40",)),
    "*.trunk": Change("{resnet}"),
    "siamese.same_cosine": Change(given=("siamese.trunk={resnet}", "siamese.head=cosine")),
    "siamese.unlike_share": Change(given=("siamese.trunk={resnet}",)),
    "zones.new": Change("0.1"),
    "encoder.model": Change("{clip}"),
    "affordances.database": Change("{other_database}"),
    "affordances.reach": Change("1", ("affordances.rule=released",)),
    "detector.model": Change("{owl}"),
    "hotspots.detections": Change("{detections}"),
    "fusion.regressor.*": Change(given=("fusion.ttc_source=regressor",)),
    "tune.fixed": Change("[fusion.decoding]"),
    "submission.version": Change("2.0"),
    "weights.name": Change("mine"),
    "weights.staformer": Change("{other_weights[staformer]}"),
    "weights.ensemble": Change("[{other_weights[staformer]}]"),
    "weights.verify_samples": Change("1", ("weights.verify_samples=2",)),
    "weights.egovlp": Change("{egovlp[1]}", ("encoder.model=egovlp", "weights.egovlp={egovlp[0]}")),
    "weights.zones": Change("{other_weights[zones]}"),
    "weights.encoder": Change("{other_weights[encoder]}"),
    "weights.hands": Change("{other_weights[hands]}"),
    "weights.hotspots": Change("{other_weights[hotspots]}"),
    "train.staformer.start": Change("{other_weights[staformer]}"),
    "train.*.warmup": Change("0.9"),
    "train.*.warmup_steps": Change("1", ("{section}.warmup=0.9",)),
    "train.*.decay": Change(given=("{section}.decay_epochs=[1]",)),
    "train.*.max_gradient_norm": Change("0.01"),
    "train.loaders": Change("1"),
    "train.machines": Change("2", TWO_MACHINES[:1]),
    "train.machine": Change("1", TWO_MACHINES),
    "train.address": Change("{meeting_point}"),
    "scene.poses.source": Change("none"),
    "scene.poses.rate": Change("2.2"),
    "scene.masks.model": Change("{other_stand_in}"),
    "scene.audio.model": Change("{other_stand_in}"),
    "scene.truth.*": Change("{edited_truth[{name}]}"),
}
# The flows that a setting can affect, by the first pattern that it matches.
PIPELINE = ("train", "rebuild", "run", "hotspots")
FLOWS = {
    "world.*": ("demo",),
    "seed": ("demo", "tune on the demo", "scene"),
    "rescan": ("train", "rebuild", "run on a growing folder"),
    "workers": PIPELINE,  # A worker would not have the scene's stand-in networks.
    "weights.verify_samples": ("import",),
    "train.machine*": ("train staformer",),
    "train.loaders": ("train staformer",),
    "scene.*": ("scene",),
    "train.precision": (*PIPELINE, "scene"),
    **dict.fromkeys(("train.*", "staformer.*", "siamese.*", "forecaster.*"), PIPELINE),
    "tune.*": ("train", "rebuild", "tune"),
    "encoder.*": (*PIPELINE, "tune", "scene"),
    "frames.*": (*PIPELINE, "tune", "scene"),
    "*.*": (*PIPELINE, "tune", "submit"),
    "*": (*PIPELINE, "tune", "submit", "scene"),
}
EVERY_FLOW = FLOWS["*"]
# A model's own settings are tested without the other branches' models, which saves training them.
NO_AFFORDANCES, NO_HOTSPOTS = "fusion.affordances=false", "fusion.hotspots=false"
UNRELATED = {
    **dict.fromkeys(("staformer.*", "train.staformer.*"), (NO_AFFORDANCES, NO_HOTSPOTS)),
    **dict.fromkeys(("siamese.*", "zones.*", "train.zones.*", "train.encoder.*"), (NO_HOTSPOTS,)),
    **dict.fromkeys(("forecaster.*", "train.hands.*", "train.hotspots.*"), (NO_AFFORDANCES,)),
}


def first_match(table, key, default=None):
    return next((value for pattern, value in table.items() if fnmatchcase(key, pattern)), default)


def alternatives(value, kind):
    """Other values of this type, those that are likeliest to matter and cheapest to run first."""
    if get_origin(kind) is Literal:
        return [option for option in get_args(kind) if option != value]
    if get_origin(kind) is tuple:
        element = get_args(kind)[0]
        if element is str:
            return [value[1:]] if value else []
        return [(other, *value[1:]) for other in alternatives(value[0] if value else 0, element)]
    if kind is bool:
        return [not value]
    if kind is int:
        return [n for n in (value // 2, value * 2) if n > 0] + [value + 1, value - 1]
    if kind is float:
        return [value / 2, value * 2, (value + 1) / 2] if value else [0.5, 1.0]
    return []


def changed(key, inputs):
    """The layers to warm the store with, and the override that then changes `key`."""
    *path, name = key.split(".")
    change = first_match(CHANGES, key, Change())

    def filled(text):
        text = text.replace("{section}", ".".join(path)).replace("{name}", name)
        fields = {field.split("[")[0] for _, field, _, _ in Formatter().parse(text) if field}
        return text.format(**{field: getattr(inputs, field) for field in fields})

    given = [filled(layer) for layer in change.given]
    base = [*BASE, *(inputs.room[1] if key.startswith("scene.") else ()), *given]
    section = reduce(getattr, path, before := load_settings(*base))
    derived = alternatives(getattr(section, name), get_type_hints(type(section))[name])
    texts = [json.dumps(other) if isinstance(other, tuple) else str(other) for other in derived]
    for text in texts if change.value is None else [filled(change.value)]:
        try:
            if load_settings(*base, f"{key}={text}") != before:
                return given, f"{key}={text}"
        except StaError:
            continue
    pytest.fail(f"No other valid value of {key} follows from its type. Add one to CHANGES.")


class Inputs:
    """The data, models and stores that the cases share, each made when it is first needed."""

    def __init__(self, folder, stack):
        self.folder, self.stack = folder, stack
        splits = (("train", 0), ("val", 0), ("val", 1))
        self.scripts = [write_script(0, split, number, 2) for split, number in splits]

    @cached_property
    def manifest(self):
        """The generated world, with only a few of its samples and hand labels."""
        world, (train, *val) = self.folder / "world", self.scripts
        dump(world / "annotations/fho_sta_train.json", annotations.sta_file([train], "train"))
        dump(world / "annotations/fho_sta_val.json", annotations.sta_file(val, "val"))
        dump(world / "annotations/narration.json", annotations.narration_file(self.scripts))
        dump(world / "annotations/fho_scod_train.json", annotations.scod_file([train]))
        (world / "full_scale").mkdir()
        for script in self.scripts:
            (world / f"full_scale/{script.video}.mp4").write_bytes(render(script))
        full = ingest_ego4d(str(world))
        three_each = pl.col("frame").rank("ordinal").over("video").is_in([2, 4, 7])
        held_out = full.samples_of("val").filter(three_each)
        samples = pl.concat([full.samples_of("train").gather_every(3), held_out])
        labels = full.labels.join(samples, on="uid", how="semi", maintain_order="left")
        boxed = full.hand_labels["frame"].unique().sort().gather_every(6)
        hands = full.hand_labels.filter(pl.col("frame").is_in(boxed.to_list()))
        few = dataclasses.replace(full, samples=samples, labels=labels, hand_labels=hands)
        few.save(url := str(self.folder / "manifest"))
        return url

    @cached_property
    def footage(self):
        return film(16, 18)

    @cached_property
    def room(self):
        """The scene's video, and the settings that name its files and the stand-in networks."""
        video, settings = write_room(self.folder / "room", "room", self.footage)
        _save_stand_in(self.folder / "room/stand-in", 0)
        return video, [layer for layer in settings if not layer.startswith("encoder.size")]

    @cached_property
    def warm(self):
        outputs_of(EVERY_FLOW, store := self.folder / "warm", [], self)
        return store

    @cached_property
    def other_weights(self):
        """The forecaster is trained first, so that the base's detector feeds it."""
        store, weights = shutil.copytree(self.warm / "store", self.folder / "other"), {}
        for model in ("hotspots", "hands", "zones", "encoder", "staformer"):
            rate = f"train.{model}.learning_rate=0.03"
            result = inline("train", store, rate, manifest=self.manifest, base=BASE, model=model)
            weights[model] = result["outputs"][model]
        return weights

    @cached_property
    def other_database(self):
        store = shutil.copytree(self.warm / "store", self.folder / "other database")
        result = inline("rebuild", store, "train.with_val=true", manifest=self.manifest, base=BASE)
        return result["outputs"]["database"]

    @cached_property
    def submission(self):
        entry = {"box": [9, 9, 99, 99], "noun_category_id": 1, "verb_category_id": 2}
        uids = pl.read_parquet(f"{self.manifest}/samples.parquet").filter(split="val")["uid"]
        results = {uid: [entry | {"time_to_contact": 0.5, "score": 0.7}] for uid in uids}
        return dump(self.folder / "submission.json", {"results": results})

    @cached_property
    def detections(self):
        rows = [
            (script.video, frame, "right", *script.hand_box(visit, frame))
            for script in self.scripts
            for visit in script.visits
            for frame in range(visit.start + TURN_FRAMES, visit.end)
        ]
        columns = ["video", "frame", "kind", "x1", "y1", "x2", "y2"]
        pl.DataFrame(rows, columns, orient="row").write_csv(path := self.folder / "hands.csv")
        return path

    @cached_property
    def vit(self):
        config = transformers.Dinov2Config(**LAYERS, image_size=32, patch_size=8)
        return self._save("vit", transformers.Dinov2Model, config)

    @cached_property
    def video_vit(self):
        config = transformers.VideoMAEConfig(**LAYERS, image_size=16, patch_size=8, num_frames=2)
        return self._save("video vit", transformers.VideoMAEModel, config)

    @cached_property
    def clip(self):
        config = transformers.CLIPConfig(**self._towers("clip"), projection_dim=8)
        return self._save("clip", transformers.CLIPModel, config)

    @cached_property
    def owl(self):
        config = transformers.OwlViTConfig(**self._towers("owl"), projection_dim=16)
        return self._save("owl", transformers.OwlViTForObjectDetection, config)

    @cached_property
    def resnet(self):
        torch.manual_seed(0)
        model, folder = timm.create_model("test_resnet"), self.folder / "resnet"
        timm.models.save_for_hf(model, folder, safe_serialization=True)
        return folder

    @cached_property
    def egovlp(self):
        """Two imported EgoVLPv2 files that differ."""
        _save_tokenizer(self.folder / EGOVLP_TOKENIZER)
        tensors, urls = released.tensors("egovlp"), []
        for scale in (1, 0.5):
            scaled = {name: scale * tensor for name, tensor in tensors.items()}
            file = released.save_checkpoint(self.folder / f"{scale}.pth", scaled)
            result = inline("import", self.folder / "imported", base=(), model="egovlp", file=file)
            urls.append(result["outputs"]["egovlp"])
        return urls

    @cached_property
    def checkpoint(self):
        nouns, verbs = len(CLASSES.nouns) + 1, len(CLASSES.verbs) + 1
        sizes = {"box_predictor.cls_score": nouns, "box_predictor.bbox_pred": 4 * nouns}
        tensors = released.tensors("staformer", verb_predictor=verbs, **sizes)
        return released.save_checkpoint(self.folder / "staformer.ckpt", tensors)

    @cached_property
    def other_stand_in(self):
        return _save_stand_in(self.folder / "other stand-in", 1)

    @cached_property
    def edited_truth(self):
        """Copies of the room's annotation files, each with one edit."""
        edits = {
            "actions.csv": ("wash ball", "wash kettle"),
            "sounds.csv": ("low hum", "hiss"),
            "masks.json": ('"class_id": 7', '"class_id": 8'),
            "mapping.json": (': "frame_0000000004', ': "frame_0000000005'),
        }
        paths = {}
        for name, edit in edits.items():
            text = self.room[0].with_name(name).read_text()
            assert edit[0] in text
            (path := self.folder / name).write_text(text.replace(*edit, 1))
            paths[path.stem] = path
        return paths

    @cached_property
    def scheduler(self):
        from distributed import LocalCluster

        local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
        cluster = LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **local)
        return self.stack.enter_context(cluster).scheduler_address

    @cached_property
    def meeting_point(self):
        with socket.create_server(("127.0.0.1", 0)) as free:
            return f"127.0.0.1:{free.getsockname()[1]}"

    @cached_property
    def growing_folder(self):
        """The manifest of a folder that has gained a video since it was ingested."""
        source = pl.read_parquet(f"{self.manifest}/videos.parquet")["url"][0]
        frames, videos = read_frames(source, range(60)), self.folder / "videos"
        write_video(videos / "a.mp4", frames[:30])
        ingest_videos(str(videos), 0.4).save(url := str(self.folder / "growing"))
        write_video(videos / "b.mp4", frames[30:])
        return url

    def _towers(self, name):
        words = _save_tokenizer(self.folder / name)
        text = {**LAYERS, "vocab_size": len(words), "eos_token_id": words.eos_token_id}
        return {"text_config": text, "vision_config": {**LAYERS, "image_size": 32, "patch_size": 8}}

    def _save(self, name, kind, config):
        torch.manual_seed(0)
        kind(config).save_pretrained(self.folder / name)
        return self.folder / name


def _save_tokenizer(folder):
    words = ["<pad>", "<unk>", *CLASSES.nouns, *CLASSES.verbs, "hand", "</s>"]
    model = tokenizers.models.WordLevel({word: i for i, word in enumerate(words)}, "<unk>")
    splitter = tokenizers.Tokenizer(model)
    splitter.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    special = {"pad_token": "<pad>", "unk_token": "<unk>", "eos_token": "</s>"}
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=splitter, **special)
    tokenizer.save_pretrained(folder)
    return tokenizer


def _save_stand_in(folder, value):
    folder.mkdir(exist_ok=True)
    save_file({"weight": np.float32([value])}, folder / "model.safetensors")
    (folder / "config.json").write_text("{}")
    return folder


class Placeholders:
    """In place of `Inputs`, to check that the values load without making any of the files."""

    meeting_point = "127.0.0.1:1"
    egovlp = ("one", "another")
    other_weights = dict.fromkeys(("staformer", "zones", "encoder", "hands", "hotspots"), "other")
    edited_truth = dict.fromkeys(("actions", "masks", "mapping", "sounds"), "edited")
    room = (None, [f"scene.truth.{name}=given" for name in edited_truth])

    def __getattr__(self, name):
        assert hasattr(Inputs, name)
        return name


@contextmanager
def other_machine(store, layers, inputs):
    """Run the same training as the other of two machines, if the settings ask for one."""
    train = load_settings(*BASE, *layers).train
    if train.machines == 1:
        yield
        return
    code = (
        "import sys; from tests.helpers import inline; "
        "inline('train', sys.argv[1], manifest=sys.argv[2], base=sys.argv[3:], model='staformer')"
    )
    words = [store, inputs.manifest, *BASE, *layers, f"train.machine={1 - train.machine}"]
    with subprocess.Popen([sys.executable, "-c", code, *words], cwd=ROOT) as process:
        try:
            yield
            assert process.wait(120) == 0
        finally:
            process.kill()


def outputs_of(flows, folder, layers, inputs):
    """Run `flows` in order, with the store and the scene in `folder`, and read what they wrote."""
    store, results = folder / "store", {}

    def run(command, manifest=inputs.manifest, more=(), **named):
        return inline(command, store, *more, *layers, manifest=manifest, base=BASE, **named)

    for flow in flows:
        match flow:
            case "scene":
                results[flow] = scene_outputs(folder, layers, inputs)
                continue
            case "demo":
                result = run("demo", None)
                demo_manifest = result["outputs"]["manifest"]
            case "tune on the demo":
                result = run("tune", demo_manifest)
            case "train":
                result = run("train", model="all", name="mine")
            case "train staformer":
                with other_machine(store, layers, inputs):
                    result = run("train", model="staformer")
            case "hotspots" if not load_settings(*BASE, *layers).fusion.hotspots:
                continue  # `train all` then makes no forecaster.
            case "rebuild" if not load_settings(*BASE, *layers).fusion.affordances:
                continue
            case "rebuild":
                result = run("rebuild", name="mine")
            case "run on a growing folder":
                result = run("run", inputs.growing_folder)
            case "submit":
                result = run("submit", more=["split=val"])
            case "import":
                small = [f"staformer.{s}" for s in ("still_size=32", "heads=4", "test_proposals=4")]
                source = {"model": "staformer", "file": inputs.checkpoint}
                result = inline(
                    flow, store, *layers, manifest=inputs.manifest, base=small, **source
                )
            case _:
                result = run(flow)
        files = {name: content(Path(url)) for name, url in result["outputs"].items()}
        results[flow] = files | {name: result[name] for name in FINDINGS if name in result}
    return results


# The parts of a result that are computed from the data. The others describe the run.
FINDINGS = ("split", "metrics", "forecasts", "tuned", "held_out", "verified", "trained_on")


def scene_outputs(folder, layers, inputs):
    (video, room), out = inputs.room, folder / "scene"
    searching = [layer for layer in layers if layer.startswith("scene.search.")]
    with stand_ins(inputs.footage):
        scene.build(video, *BASE, *room, *layers, out=out, store=folder / "store")
        hits = scene.search(out, "wash ball", *searching, sounds=["low hum"])["hits"]
        scores = scene.evaluate([out], *searching)

    def resolved(value):
        if isinstance(value, dict):
            return {name: resolved(part) for name, part in value.items()}
        if isinstance(value, list):
            return [resolved(part) for part in value]
        is_file = isinstance(value, str) and value.endswith((".parquet", ".safetensors"))
        return content(out / value) if is_file else value

    return resolved(json.loads((out / "scene.json").read_text())) | {"hits": hits, "scores": scores}


def content(path):
    """A digest of an output, without its name, its metadata or its timings."""
    if path.is_dir() or path.suffix == ".html":
        assert path.exists()
        return None
    if path.suffix == ".parquet":
        table = pl.read_parquet(path)
        data = repr((table.schema, table.rows())).encode()
    elif path.suffix == ".safetensors":
        tensors = sorted(load_file(path).items())
        data = b"".join(f"{name}{t.shape}".encode() + t.tobytes() for name, t in tensors)
    elif path.suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            data = b"".join(name.encode() + archive.read(name) for name in archive.namelist())
    else:
        data = path.read_bytes()
    return hashlib.sha256(data).hexdigest()


def chosen_keys():
    asked = os.environ.get("STA_SETTINGS", "").replace(",", " ").split()
    if asked == ["all"]:
        return KEYS
    if unknown := [start for start in asked if not any(key.startswith(start) for key in KEYS)]:
        raise ValueError(f"STA_SETTINGS: no setting starts with {', '.join(unknown)}")
    if asked:
        return [key for key in KEYS if key.startswith(tuple(asked))]
    draw = random.Random(int(os.environ.get("STA_SETTINGS_SEED", "0")))
    return [*ALWAYS, *draw.sample([key for key in KEYS if key not in ALWAYS], SHARE)]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    with ExitStack() as stack:
        yield Inputs(tmp_path_factory.mktemp("inputs"), stack)


def test_every_setting_has_another_valid_value():
    for key in KEYS:
        changed(key, Placeholders())
    for pattern in (*CHANGES, *FLOWS):
        assert any(fnmatchcase(key, pattern) for key in KEYS), f"{pattern} matches no setting"


@pytest.mark.parametrize("key", chosen_keys())
def test_a_warm_store_gives_what_a_fresh_one_does(key, inputs, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.chdir(inputs.folder)  # A folder there named as a hub model stands in for it.
    flows, (given, change) = first_match(FLOWS, key), changed(key, inputs)
    warm, fresh = shutil.copytree(inputs.warm, tmp_path / "warm"), tmp_path / "fresh"
    layers = [*first_match(UNRELATED, key, ()), *given]
    if given or not set(flows) <= set(EVERY_FLOW):
        outputs_of(flows, warm, layers, inputs)
    found, expected = (outputs_of(flows, at, [*layers, change], inputs) for at in (warm, fresh))
    assert found == expected, f"A warm store is stale after {change}"
    # Hundreds of cases would otherwise fill the disk.
    shutil.rmtree(tmp_path)
