"""Against the answers of the authors' own modules. tests/released.py describes them."""

import argparse
import os
import pickle

import numpy as np
import pytest
import torch

from sta_core.encoders.tower import Tower
from sta_core.errors import StaError
from sta_core.fusion.fuse import Context, fuse
from sta_core.released.egovlp import convert_egovlp
from sta_core.released.pickles import load_tensors
from sta_core.released.quirks import PUBLISHED
from sta_core.released.staformer import convert_staformer
from sta_core.settings.models import StaformerSettings
from sta_core.settings.pipeline import FusionSettings
from sta_core.staformer import inputs, targets
from sta_core.staformer.columns import as_columns
from sta_core.store.schemas import CANDIDATES
from sta_core.video.views import clip_view, still_view
from tests import released
from tests.core.sampling import sample_as_torchvision

AUTHORS = np.load(released.DATA / "released.npz")
SMALL = (f"staformer.still_size={released.STILL_SIZE}", "staformer.heads=4")
STILL, CLIP = released.pixels("still", 1, 160, 213), released.pixels("clip", 1, 16, 64, 85)


@pytest.fixture(autouse=True)
def _without_gradients():
    with torch.no_grad():
        yield


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    path = tmp_path_factory.mktemp("released") / "epoch=11.ckpt"
    return released.save_checkpoint(path, released.tensors("staformer"))


@pytest.fixture(scope="module")
def egovlp(tmp_path_factory):
    path = tmp_path_factory.mktemp("released") / "EgoVLPv2.pth"
    return convert_egovlp(released.save_checkpoint(path, released.tensors("egovlp")))


def error_of(name, tensor):
    return np.abs(released.excerpt(tensor) - AUTHORS[name]).max()


def test_every_stage_and_loss_of_staformer_matches(checkpoint, monkeypatch):
    model, classes = convert_staformer(checkpoint, SMALL)
    assert (len(classes.nouns), len(classes.verbs)) == (5, 4)
    answers, features = released.our_answers(model.eval(), STILL, CLIP)
    assert len(answers) == 17
    assert {name for name, tensor in answers.items() if not error_of(name, tensor) < 1e-4} == set()

    monkeypatch.setattr(targets, "sample", sample_as_torchvision)
    torch.manual_seed(0)
    wanted = targets.Targets(*(torch.tensor([values]) for values in released.TARGET.values()))
    losses = model.head.train().losses(features, wanted)
    assert list(losses.values()) == pytest.approx(AUTHORS["losses"], abs=1e-4)


def test_the_paper_s_decoding_gives_the_authors_predictions(checkpoint):
    found = convert_staformer(checkpoint, SMALL)[0].eval().candidates(STILL, CLIP, 1000, 5)
    table = as_columns(found, ["a"])
    settings = FusionSettings(decoding="paper", max_predictions=25)
    ours = fuse(CANDIDATES.frame(table), Context((213, 160)), settings).drop("uid").to_numpy()
    # Scores are stored in float16, which may swap near ties.
    assert np.abs(AUTHORS["predictions"][:, None] - ours).max(axis=2).min(axis=1).max() < 1e-3


@pytest.mark.parametrize(
    ("quirk", "first_changed"),
    [
        ("raw_stills=false", "image_encoder"),
        ("padding=false", "image_encoder"),
        ("raw_video_tokens=true", "video_encoder"),
        ("scrambled_pooling=false", "pooling"),
        ("sequential_attention=false", "refined_video"),
    ],
)
def test_each_quirk_matters(checkpoint, quirk, first_changed):
    model, _ = convert_staformer(checkpoint, (*SMALL, f"staformer.quirks.{quirk}"))
    answers, _ = released.our_answers(model.eval(), STILL, CLIP)
    changed = [name for name, tensor in answers.items() if error_of(name, tensor) > 1e-3]
    assert changed[0] == first_changed


@pytest.mark.parametrize(
    ("size", "still", "stored_clip", "clip"),
    # What the authors' transform gives on torchvision 0.12, after Ego4D's extraction.
    [
        ((1440, 1080), (799, 1066), (320, 426), (255, 339)),
        ((1920, 1440), (800, 1066), (320, 426), (256, 340)),
        ((1920, 1080), (749, 1333), (320, 568), (239, 424)),
        ((2560, 1920), (800, 1066), (320, 426), (256, 340)),
        ((2560, 1440), (749, 1333), (320, 568), (239, 424)),
    ],
)
def test_the_authors_input_sizes(size, still, stored_clip, clip):
    settings = StaformerSettings(quirks=PUBLISHED)
    assert inputs.scaled(still_view(settings).shape(*size), 1, settings) == still
    assert clip_view(settings).shape(*size) == stored_clip
    assert inputs.clip_shape(stored_clip, still) == clip


def test_boxes_come_in_the_stored_still_s_pixels(checkpoint):
    model, still = convert_staformer(checkpoint, SMALL)[0].eval(), STILL[:, :, :212]
    doubled = still.repeat_interleave(2, 1).repeat_interleave(2, 2)
    small, large = (model.candidates(pixels, CLIP, 10, 1).boxes for pixels in (still, doubled))
    torch.testing.assert_close(large, 2 * small, atol=0.01, rtol=0)


def test_both_of_egovlp_s_towers_match(egovlp):
    model, ids = egovlp[0].eval(), torch.tensor(released.TOKENS)
    assert error_of("egovlp_text", model.embed_tokens(ids, (ids != 1).long())) < 1e-5
    for name, frames in (("egovlp_video", 4), ("egovlp_video_16", 16)):
        assert (
            error_of(name, model.embed_clips(released.pixels("egovlp", 1, frames, 64, 64))) < 1e-5
        )


def test_a_tower_for_other_clips_starts_with_egovlp_s_answers(egovlp):
    model, settings = egovlp
    tower, pixels = Tower(settings.tower, 6, (32, 80)), torch.randn(1, 6, 3, 32, 80)
    tower.start_from(model.tower)
    torch.testing.assert_close(tower(pixels).sequence, model.tower(pixels).sequence)


def test_the_newer_name_of_the_rpn_s_convolution_is_the_same_layer(checkpoint, tmp_path):
    state = released.tensors("staformer")
    older = {name.replace("head.conv.0.0.", "head.conv."): value for name, value in state.items()}
    assert older.keys() != state.keys()
    model, _ = convert_staformer(released.save_checkpoint(tmp_path / "old.ckpt", older), SMALL)
    assert model.head.rpn.head.conv[0][0].bias.equal(state["model.rpn.head.conv.0.0.bias"])


@pytest.mark.parametrize(
    ("name", "value", "fault"),
    [
        ("backbone.extra.weight", torch.ones(1), "backbone.extra.weight is unknown"),
        ("backbone.temporal_pooling.q.bias", None, "pooling.query.bias is missing"),
        ("backbone.temporal_pooling.q.bias", torch.ones(3), r"query.bias is \[3\], not \[64\]"),
        ("backbone.temporal_pooling.q.bias", torch.ones(64) / 0, "q.bias is not finite"),
        ("backbone.egovlp.blocks.0.attn.gate", torch.ones(1), "space.gate has no place"),
    ],
)
def test_no_tensor_is_overlooked(tmp_path, name, value, fault):
    state = released.tensors("staformer") | {f"model.{name}": value}
    state = {key: tensor for key, tensor in state.items() if tensor is not None}
    with pytest.raises(StaError, match=fault):
        convert_staformer(released.save_checkpoint(tmp_path / "x.ckpt", state), SMALL)


def test_the_wrong_file_is_named_as_such(checkpoint, tmp_path):
    with pytest.raises(StaError, match="is not an EgoVLPv2 checkpoint"):
        convert_egovlp(checkpoint)
    with open(checkpoint, "rb") as file:
        for content in (file.read(100_000), b"<html>Quota exceeded</html>", b""):
            (tmp_path / "x.ckpt").write_bytes(content)
            with pytest.raises(StaError, match="Did its download finish"):
                convert_staformer(str(tmp_path / "x.ckpt"))


def test_nothing_that_a_pickle_names_is_run(tmp_path):
    marker = tmp_path / "ran"

    def saved(*call):
        payload = type("Payload", (), {"__reduce__": lambda _: call})()
        torch.save({"state_dict": {"a": torch.ones(1)}, "x": payload}, tmp_path / "x.ckpt")
        return str(tmp_path / "x.ckpt")

    assert list(load_tensors(saved(open, (str(marker), "w")), "state_dict")) == ["a"]
    with pytest.raises(StaError, match="was not run"):
        load_tensors(saved(os.mkdir, (str(marker),)), "state_dict")
    assert not marker.exists()


def save_legacy(path, content):
    torch.save(content, path, _use_new_zipfile_serialization=False)
    return str(path)


def test_a_checkpoint_from_before_pytorch_1_6_opens(tmp_path):
    grid = torch.arange(12.0).reshape(3, 4)
    state = torch.nn.BatchNorm1d(2).state_dict()
    state |= {"grid": grid, "view": grid.T[1:, ::2], "parameter": torch.nn.Parameter(-grid)}
    state |= {"half": grid.half(), "mask": grid > 4, "empty": torch.ones(0, 3)}
    extras = {"args": argparse.Namespace(rate=0.1), "best": np.float64(5), "losses": np.ones(3)}
    extras["cfg"] = released.CfgNode(A=1)
    found = load_tensors(save_legacy(tmp_path / "old.pth", {"net": state, **extras}), "net")
    torch.testing.assert_close(found, dict(state), rtol=0, atol=0)


def test_nothing_that_an_old_checkpoint_names_is_run_or_imported(tmp_path, monkeypatch):
    marker, path = tmp_path / "ran", tmp_path / "old.pth"
    for call in ((os.mkdir, (str(marker),)), (exec, (f"open({str(marker)!r}, 'w')",))):
        payload = type("Payload", (), {"__reduce__": lambda _, call=call: call})()
        assert list(
            load_tensors(save_legacy(path, {"net": {"a": torch.ones(1)}, "x": payload}), "net")
        ) == ["a"]
        # In place of the signature, which is the file's first pickle.
        path.write_bytes(pickle.dumps(payload))
        with pytest.raises(StaError, match="not a whole PyTorch checkpoint"):
            load_tensors(str(path), "net")
    (tmp_path / "planted.py").write_text(f"open({str(marker)!r}, 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    save_legacy(path, {"net": {"a": torch.ones(1)}, "x": argparse.Namespace()})
    path.write_bytes(path.read_bytes().replace(b"cargparse\n", b"cplanted\n"))
    assert list(load_tensors(str(path), "net")) == ["a"]
    assert not marker.exists()


def test_an_old_checkpoint_that_is_cut_short_or_overstates_a_size_is_refused(tmp_path):
    save_legacy(path := tmp_path / "old.pth", {"net": {"a": torch.ones(77)}})
    whole = path.read_bytes()
    # A pickle writes 77 as KM: first the storage's length, and then the tensor's.
    before, between, after = whole.split(b"KM", 2)
    huge = b"J" + (2**31 - 1).to_bytes(4, "little")
    overstated = [before + huge + between + b"KM" + after, before + b"KM" + between + huge + after]
    for content in (*(whole[:length] for length in range(len(whole))), *overstated):
        path.write_bytes(content)
        with pytest.raises(StaError, match="Did its download finish"):
            load_tensors(str(path), "net")
