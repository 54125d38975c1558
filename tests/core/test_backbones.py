"""Each kind of encoder, tiny and random, from a folder as the hub would deliver it."""

import json

import pytest
import timm
import torch
import transformers as hf
from hypothesis import given
from hypothesis import strategies as st

from sta_core.classes import Classes
from sta_core.encoders.layers import resized_positions
from sta_core.errors import StaError
from sta_core.settings.candidates import CandidateSettings
from sta_core.settings.loading import load_settings
from sta_core.staformer.inference import made_ready
from sta_core.staformer.model import Staformer
from sta_core.training.devices import inference

CLASSES = Classes(("a", "b"), ("c",))
SIZES = {"hidden_size": 24, "num_hidden_layers": 3, "num_attention_heads": 2, "patch_size": 8}
VIT = {**SIZES, "image_size": 32, "intermediate_size": 32}
TEXT = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "vocab_size": 9}
PREDICTOR = {"pred_hidden_size": 12, "pred_num_hidden_layers": 1, "pred_num_attention_heads": 1}
IMAGES = {
    "dinov2": lambda: hf.Dinov2Model(hf.Dinov2Config(**VIT)),
    "registers": lambda: hf.Dinov2WithRegistersModel(hf.Dinov2WithRegistersConfig(**VIT)),
    "dinov3": lambda: hf.DINOv3ViTModel(hf.DINOv3ViTConfig(**VIT | {"hidden_size": 32})),
    "vit": lambda: hf.ViTForImageClassification(hf.ViTConfig(**VIT)),
    "mae": lambda: hf.ViTMAEModel(hf.ViTMAEConfig(**VIT)),
    "clip": lambda: hf.CLIPModel(hf.CLIPConfig(vision_config=VIT, text_config=TEXT)),
    "siglip": lambda: hf.SiglipModel(hf.SiglipConfig(vision_config=VIT, text_config=TEXT)),
}
VIDEOS = {
    "vjepa2": lambda: hf.VJEPA2Model(hf.VJEPA2Config(**SIZES, **PREDICTOR, crop_size=32)),
    "videomae": lambda: hf.VideoMAEForVideoClassification(hf.VideoMAEConfig(**VIT, num_frames=8)),
}


def staformer(*settings, backbone=None):
    layers = [f"staformer.{setting}" for setting in ("clip_frames=4", *settings)]
    return Staformer(load_settings("demo", *layers).staformer, CLASSES, backbone)


def batch():
    torch.manual_seed(0)
    return {
        "still": torch.randint(256, (2, 64, 96, 3), dtype=torch.uint8),
        "clip": torch.randint(256, (2, 4, 48, 64, 3), dtype=torch.uint8),
        "boxes": torch.tensor([[[5.0, 5, 30, 40]]] * 2),
        "nouns": torch.tensor([[0], [1]]),
        "verbs": torch.tensor([[0], [0]]),
        "ttcs": torch.tensor([[0.5], [1.0]]),
    }


def learning(model, encoder):
    """The encoder's tensors that a step would change."""
    sum(model.train().losses(batch()).values()).backward()
    return [name for name, weight in encoder.named_parameters() if weight.grad is not None]


def assert_rebuilds_without_the_folder(model, settings, folder):
    folder.rename(folder.with_name("gone"))
    again = staformer(*settings, backbone=json.loads(json.dumps(model.backbone)))
    again.load_state_dict(model.state_dict())
    inputs = batch()["still"], batch()["clip"], (64, 96)
    first, second = (each.eval().features(*inputs).levels[8] for each in (model, again))
    torch.testing.assert_close(first, second)
    ready = made_ready(again, torch.device("cpu"), CandidateSettings(precision="bf16"))
    with inference(ready, "bf16"):
        reduced = ready.features(*inputs).levels[8]
    assert (reduced - first).norm() < 0.05 * first.norm()


@pytest.mark.parametrize("kind", [*IMAGES, "timm"])
def test_an_image_encoder_by_name(kind, tmp_path):
    folder, pixels = tmp_path / "model", torch.randn(1, 3, 32, 32)
    if kind == "timm":
        sizes = {"embed_dim": 24, "depth": 3, "num_heads": 2, "patch_size": 8, "img_size": 32}
        source = timm.create_model("vit_small_patch14_reg4_dinov2", **sizes).eval()
        timm.models._hub.save_for_hf(source, folder, model_args=sizes, safe_serialization=True)
        expected = source.forward_features(pixels)
    else:
        (source := IMAGES[kind]().eval()).save_pretrained(folder)
        (folder / "preprocessor_config.json").write_text('{"image_mean": [0.1, 0.2, 0.3]}')
        vision = getattr(source, "vision_model", getattr(source, "vit", source))
        options = {}
        if kind == "mae":
            vision.config.mask_ratio, options = 0.0, {"noise": torch.arange(16.0)[None]}
        expected = vision(pixels, **options).last_hidden_state
    settings = (f"image_encoder={folder}",)
    model = staformer(*settings).eval()
    encoder = model.image_encoder

    assert encoder.mean == ((0.485, 0.456, 0.406) if kind == "timm" else (0.1, 0.2, 0.3))
    torch.testing.assert_close(encoder(pixels).sequence[:, 1:], expected[:, -16:])
    assert encoder(torch.randn(1, 3, 24, 56)).feature_map().shape[2:] == (3, 7)
    names = learning(model, encoder)
    assert any(".2." in name for name in names)
    assert all(".2." in name or "norm" in name.split(".")[-2] for name in names)
    assert not any(".0." in name or ".1." in name for name in names)
    assert_rebuilds_without_the_folder(model, settings, folder)


@pytest.mark.parametrize("kind", VIDEOS)
@pytest.mark.parametrize("pooling", ["frame_guided", "conv"])
def test_a_video_encoder_by_name(kind, pooling, tmp_path):
    (source := VIDEOS[kind]().eval()).save_pretrained(folder := tmp_path / "model")
    settings = (f"video_encoder={folder}", "video_trained_blocks=2", f"pooling={pooling}")
    model, pixels = staformer(*settings, "clip_frames=8").eval(), torch.randn(1, 8, 3, 32, 32)
    tokens = model.video_encoder(pixels)
    assert tokens.by_frame().shape == (1, 4, 16, 24)
    torch.testing.assert_close(tokens.sequence[:, 1:], source.base_model(pixels).last_hidden_state)

    model = staformer(*settings)
    names = learning(model, model.video_encoder)
    assert {block for block in "012" if any(f".{block}." in name for name in names)} == {"1", "2"}
    assert_rebuilds_without_the_folder(model, settings, folder)


def test_other_networks_are_refused_by_name(tmp_path):
    hf.ResNetModel(hf.ResNetConfig(hidden_sizes=[8], depths=[1])).save_pretrained(tmp_path / "r")
    VIDEOS["videomae"]().save_pretrained(tmp_path / "v")
    for settings, message in (
        ([f"image_encoder={tmp_path}/r"], "must be a plain ViT"),
        ([f"video_encoder={tmp_path}/r"], "must be a V-JEPA 2 or a VideoMAE"),
        ([f"video_encoder={tmp_path}/v", "clip_frames=3"], "multiple of 2"),
        (["heads=5"], "heads .5. must divide"),
    ):
        with pytest.raises(StaError, match=message):
            staformer(*settings)


@pytest.mark.parametrize(("blocks", "trained"), [(0, set()), (1, {"2"}), (9, {"0", "1", "2"})])
def test_how_many_of_egovlp_s_blocks_train(blocks, trained):
    settings = ("video_encoder=egovlp", "video_tower.depth=3", f"video_trained_blocks={blocks}")
    names = learning(model := staformer(*settings), model.video_encoder)
    assert {name.split(".")[1] for name in names if name.startswith("blocks")} == trained


def test_kept_positions_follow_the_shape_and_the_weights(tmp_path):
    (source := IMAGES["dinov2"]().eval()).save_pretrained(tmp_path)
    encoder = staformer(f"image_encoder={tmp_path}").image_encoder.eval()
    for shape in [(48, 64), (64, 48), (48, 64)]:
        pixels = torch.randn(1, 3, *shape)
        with torch.inference_mode():
            torch.testing.assert_close(encoder(pixels).sequence, source(pixels).last_hidden_state)
        if shape == (64, 48):
            torch.nn.init.normal_(source.embeddings.position_embeddings)
            encoder.model.load_state_dict(source.state_dict())


@given(st.tuples(*[st.integers(1, 12)] * 4), st.sampled_from([0, 0.1]))
def test_resized_positions_are_pytorch_s_bicubic(sides, offset):
    grid, wanted, table = sides[:2], sides[2:], torch.randn(sides[0] * sides[1], 3)
    factors = [(target + offset) / source for source, target in zip(grid, wanted, strict=True)]
    scale = {"scale_factor": factors} if offset else {"size": wanted}
    expected = torch.nn.functional.interpolate(table.T.view(1, 3, *grid), mode="bicubic", **scale)
    found = resized_positions(table, grid, wanted, offset)
    torch.testing.assert_close(found, expected[0].flatten(1).T, atol=1e-5, rtol=0)
