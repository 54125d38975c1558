"""Each model gives on a GPU what it gives on the CPU.

Pretrained ones have their published architectures and random weights, so nothing is downloaded.
"""

import copy
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
import transformers as hf
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from benchmarks.networks import picture
from benchmarks.scene_room import film
from sta_core.classes import Classes
from sta_core.encoders.dual import Siglip
from sta_core.hands.inference import detect_all
from sta_core.hands.owl import HAND, THINGS, Owl
from sta_core.scenes.cameras import bounds_of
from sta_core.scenes.clap import Clap
from sta_core.scenes.features import Distillation
from sta_core.scenes.field import Field
from sta_core.scenes.fitting import Colours, fit
from sta_core.scenes.indexing import index_rows, render
from sta_core.scenes.masklets import track
from sta_core.scenes.rays import Rig
from sta_core.scenes.sam import Sam
from sta_core.scenes.tables import unpack
from sta_core.settings.pipeline import AffordanceSettings
from sta_core.settings.scenes import FeatureSettings, FieldSettings, MaskSettings
from sta_core.training.checkpoint_manager import CheckpointManager
from sta_core.training.devices import inference
from sta_core.training.feeding import frames_ahead

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
GPU = "cuda"
TEXTS = ["a photo of a cup", "a human hand"]


@pytest.fixture(autouse=True)
def _exact():
    torch.manual_seed(0)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def saved(model, folder):
    """In the hub's layout, with a tokenizer of a few words."""
    words = dict.fromkeys(f"<s> <pad> <unk> a photo of {HAND} {THINGS} </s>".split())
    vocabulary = {word: number for number, word in enumerate(words)}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing(
        "$A </s>", special_tokens=[("</s>", vocabulary["</s>"])]
    )
    names = ["input_ids", "attention_mask"]
    hf.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="<pad>", model_input_names=names
    ).save_pretrained(folder)
    model.save_pretrained(folder)
    return str(folder)


def pictures(count, shape):
    random = np.random.default_rng(0)
    return np.stack([picture(shape, random) for _ in range(count)])


def on_both(model, work, precision="gpu"):
    """What `work(model, to_device)` gives on the CPU in fp32, and on the GPU in `precision`."""
    for each, kind in ((model, "fp32"), (copy.deepcopy(model).to(GPU), precision)):
        with inference(each.eval(), kind) as to_device:
            found = work(each, to_device)
        yield [part.cpu() for part in found]


def assert_same_directions(cpu, gpu):
    """Each vector is close to its own, and no closer to another input's."""
    for expected, found in zip(cpu, gpu, strict=True):
        cosines = found @ expected.T
        assert cosines.diag().min() > 0.999
        assert cosines.argmax(1).tolist() == list(range(len(found)))


def test_siglip_embeds_clips_and_texts(tmp_path):
    encoder = Siglip(saved(hf.SiglipModel(hf.SiglipConfig()), tmp_path))
    clips = pictures(4, (224, 224)).reshape(2, 2, 224, 224, 3)
    assert_same_directions(
        *on_both(encoder, lambda own, put: (own.embed_clips(put(clips)), own.embed_texts(TEXTS)))
    )


def test_clap_embeds_sounds_and_texts(tmp_path):
    hf.ClapFeatureExtractor().save_pretrained(tmp_path)
    config = hf.ClapConfig(audio_config={"enable_fusion": True, "fusion_type": "aff_2d"})
    encoder = Clap(saved(hf.ClapModel(config), tmp_path))
    sounds = [np.sin(np.arange(120_000) / 20), np.random.default_rng(0).normal(0, 0.1, 120_000)]
    assert_same_directions(
        *on_both(encoder, lambda own, _: (own.embed_sounds(sounds), own.embed_texts(TEXTS)))
    )


def test_owl_vit_finds_the_same_boxes(tmp_path):
    model = hf.OwlViTForObjectDetection(hf.OwlViTConfig())
    for weight in (*model.class_head.parameters(), *model.box_head.parameters()):
        torch.nn.init.normal_(weight, std=0.02)  # Its own start saturates every score and box.
    detector, frames = Owl(saved(model, tmp_path)), pictures(2, (480, 640))
    cpu, gpu = on_both(detector, lambda own, put: own.detect(put(frames))[:3], "fp32")
    torch.testing.assert_close(gpu, cpu, atol=1e-3, rtol=0)

    chunks = frames_ahead(detector.to(GPU), lambda rows: frames[rows], 2, 2)
    table = detect_all(detector, chunks, np.arange(2), np.ones(4))
    best = table.filter(pl.col("kind") != "object").group_by("frame").agg(pl.max("score"))
    assert best.sort("frame")["score"].to_list() == pytest.approx(cpu[1][:, 0].tolist(), abs=0.02)


def test_sam_proposes_and_tracks_the_same_masks(tmp_path):
    hf.Sam2VideoModel(hf.Sam2VideoConfig()).save_pretrained(tmp_path)
    sam, frames = Sam(str(tmp_path), 512), pictures(3, (270, 480))
    points, masks = np.float32([[0.2, 0.3], [0.7, 0.6]]), np.zeros((2, 128, 128), bool)
    masks[0, 20:60, 20:60] = masks[1, 70:, 50:] = True

    def work(own, put):
        step = own.follow(put(frames[0]), put(masks))
        return *own.propose(put(frames[0]), put(points)), step(put(frames[1]))

    cpu, gpu = on_both(sam, work, "fp32")
    assert (cpu[0] == gpu[0]).float().mean() > 0.99
    torch.testing.assert_close(gpu[1:], cpu[1:], atol=0.01, rtol=0.01)

    settings = MaskSettings(grid=4, quality=0, stability=0, check_every=2)
    with inference(sam.to(GPU)) as put:
        tracked = list(track(sam, map(put, frames), settings))
    assert len(tracked[0][1])
    assert all(labels.shape == (270, 480) and labels.max() == len(ids) for labels, ids in tracked)


def test_a_field_learns_a_room_and_its_features_name_the_things(tmp_path):
    room = film(12, 36)
    bounds, cameras = bounds_of(room.cameras, room.points, 8), room.cameras
    shape = FieldSettings(size=36, resolution=64, bins=32, samples=12, rays=1024, steps=300)

    def fitted(name, build, steps, rate):
        checkpoints = CheckpointManager(f"{tmp_path}/{name}", lambda url, _: Path(url).touch())
        return fit(name, build, steps, rate, checkpoints, f"{tmp_path}/{name}.out", device=GPU)

    def colours():
        return Colours(Field(shape, bounds), cameras, room.frames, shape.rays)

    field = fitted("field", colours, shape.steps, shape.learning_rate).field
    rig = Rig(cameras).to(GPU)
    with torch.inference_mode():
        seen = field(rig(torch.arange(12 * rig.area, device=GPU))).colours.cpu().numpy()
    assert np.abs(seen - room.frames.reshape(-1, 3) / 255).mean() < 0.05

    def distillation():
        settings = FeatureSettings(resolution=32, rays=1024)
        return Distillation(field.cpu(), settings, cameras, room.things, [np.eye(5)] * 12)

    features = fitted("features", distillation, 150, 0.02).features
    vectors, _ = render(features, rig, range(2))
    expected, _ = render(copy.deepcopy(features).cpu(), Rig(cameras), range(2))
    assert ((vectors.cpu() * expected).sum(-1) > 0.999).float().mean() > 0.99
    (rows,) = index_rows(features, cameras, np.arange(12), 16)
    basis = features.basis.cpu().numpy()
    named = [
        (centres.reshape(-1, 5) @ basis).argmax(1)[unpack(png) - 1] + 1
        for png, centres in zip(rows["labels"], rows["vectors"], strict=True)
    ]
    assert (np.array(named) == room.things).mean() > 0.9


def test_faiss_retrieves_the_nearest_zones():
    faiss = pytest.importorskip("faiss")
    if not faiss.get_num_gpus():
        pytest.skip("this FAISS has no GPU support")
    from sta_core.affordances.memory import Memory

    vectors = np.random.default_rng(0).normal(size=(3, 3000, 64)).astype(np.float32)
    visual, text, queries = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
    videos = np.repeat(["long", "short"], [2900, 100])
    columns = {"video": videos, "visual": visual.tolist(), "text": text.tolist()}
    zones = pl.DataFrame(columns | {"nouns": [[0]] * 3000, "verbs": [[0]] * 3000})
    memory = Memory(zones, Classes.numbered(1, 1), on_gpu=True)
    assert all(isinstance(index, faiss.GpuIndex) for index in memory.fast_indexes)
    # Leaving out the long video takes more neighbours than FAISS finds on a GPU.
    for video in ("new", "short", "long"):
        (found,) = memory.recall([(queries[:50], video)], AffordanceSettings(neighbours=4))
        cosines = (np.where(videos == video, -2, queries[:50] @ own.T) for own in (visual, text))
        assert np.array_equal(found["zones"], np.hstack([(-c).argsort()[:, :4] for c in cosines]))
