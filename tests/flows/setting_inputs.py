"""The generated data, tiny models and warm stores on which settings are changed."""

import dataclasses
import shutil
import socket
from functools import cached_property

import numpy as np
import polars as pl
import timm
import tokenizers
import torch
import transformers
from safetensors.numpy import save_file

from benchmarks.scene_files import write_room
from benchmarks.scene_room import film
from sta_core.datasets.ego4d import ingest_ego4d
from sta_core.datasets.folder import ingest_videos
from sta_core.encoders.hub import EGOVLP_TOKENIZER
from sta_core.video import read_frames
from sta_core.world import annotations
from sta_core.world.catalogue import CLASSES
from sta_core.world.render import render
from sta_core.world.script import TURN_FRAMES, write_script
from tests import released
from tests.flows.setting_outputs import BASE, EVERY_FLOW, outputs_of
from tests.helpers import dump, inline, write_video
from tests.scenes.tiny import LAYERS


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
