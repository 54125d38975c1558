import dataclasses

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.accuracy import ablation
from sta_core.classes import Classes
from sta_core.datasets.folder import ingest_videos
from sta_core.encoders.protocols import Tokens
from sta_core.encoders.tower import DividedAttention
from sta_core.errors import StaError
from sta_core.settings.candidates import CandidateSettings
from sta_core.settings.loading import load_settings
from sta_core.staformer.attention import DualAttention
from sta_core.staformer.columns import shard_columns
from sta_core.staformer.data import StaExamples
from sta_core.staformer.inference import find_candidates
from sta_core.staformer.model import Staformer
from sta_core.staformer.pooling import ConvPooling, FrameGuidedPooling, MeanPooling
from sta_core.staformer.pyramid import Pyramid
from sta_core.staformer.selection import Outputs, keep_best
from sta_core.video.archive import extract
from sta_core.video.shards import cut_shards
from sta_core.video.views import clip_view, still_view
from tests.helpers import label_table, trained, write_video

CLASSES = Classes(("red", "green"), ("take", "put", "cut"))
SETTINGS = dataclasses.replace(load_settings("demo").staformer, still_size=64, clip_shape=(32, 48))
SQUARES = [(20, 30, 60, 70), (200, 100, 240, 140)]


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def predicted(model, stills, clips, mirror=False, **settings):
    kept = CandidateSettings(precision="fp32", **settings)
    (found,) = find_candidates(model, [(stills, clips)], kept, mirror)
    return shard_columns(found, stills, mirror)


def masked_attention(query, key, value, heads, allowed=None):
    outputs = []
    for q, k, v in zip(*(part.chunk(heads, -1) for part in (query, key, value)), strict=True):
        logits = q @ k.mT / q.shape[-1] ** 0.5
        if allowed is not None:
            logits = logits.masked_fill(~allowed, -torch.inf)
        outputs.append(logits.softmax(-1) @ v)
    return torch.cat(outputs, -1)


@pytest.mark.parametrize("through_time", [True, False])
def test_divided_attention_is_full_attention_under_a_mask(through_time):
    frames, places = 3, 4
    attention = DividedAttention(8, 2, through_time=through_time)
    tokens, patch = torch.randn(2, 1 + frames * places, 8), torch.arange(frames * places)
    group = patch % places if through_time else patch // places
    allowed = torch.nn.functional.pad(group[:, None] == group, (1, 0, 1, 0), value=True)
    expected = attention.proj(masked_attention(*attention.qkv(tokens).chunk(3, -1), 2, allowed))
    torch.testing.assert_close(attention(tokens, frames), expected)


def test_pooling_is_equation_1():
    pooling, tokens = FrameGuidedPooling(8, 2), torch.randn(2, 1 + 3 * 4, 8)
    torch.nn.init.normal_(pooling.out.weight)
    last, every = tokens[:, 9:], tokens[:, 1:]
    gathered = masked_attention(pooling.query(last), pooling.key(every), pooling.value(every), 2)
    expected = torch.cat([tokens[:, :1], last + pooling.out(gathered)], 1)
    torch.testing.assert_close(pooling(Tokens(tokens, (2, 2))).sequence, expected)


def test_each_modality_attends_to_the_other_at_any_grid():
    image, video = torch.randn(1, 13, 8, requires_grad=True), torch.randn(1, 5, 8).requires_grad_()
    refined = DualAttention(8, 2, (2, 2), (2, 2))(Tokens(image, (3, 4)), Tokens(video, (2, 2)))
    for tokens, other in zip(refined, (video, image), strict=True):
        (gradient,) = torch.autograd.grad(tokens.sequence[0, 1].square().sum(), other)
        assert (gradient.abs().sum(-1) > 0).all()


@pytest.fixture(scope="module")
def squares(tmp_path_factory):
    """Two samples: a red square to take soon, and a green one to cut later."""
    folder = tmp_path_factory.mktemp("squares")
    frames = np.full((61, 160, 280, 3), 90, np.uint8)
    for sample, (x1, y1, x2, y2) in enumerate(SQUARES):
        frames[1 + 30 * sample : 31 + 30 * sample, y1:y2, x1:x2, sample] = 255
    write_video(folder / "v.mp4", frames)
    manifest = ingest_videos(str(folder))
    (shard,) = cut_shards(manifest.videos, manifest.samples, 300)
    stills, clips = (
        shard.clips(str(folder), view(SETTINGS), 92) for view in (still_view, clip_view)
    )
    extract([stills.archive, clips.archive])
    rows = zip(shard.uids, SQUARES, (0, 1), (0, 2), (0.3, 1.5), strict=True)
    return stills, clips, StaExamples([stills], [clips], label_table(rows), flip=True)


def test_boxes_flip_with_their_frames(squares):
    lefts = set()
    for _ in range(12):
        example = squares[2][0]
        columns = np.flatnonzero((example["still"][..., 0] > 180).any(axis=0))
        assert example["boxes"][0, [0, 2]] == pytest.approx([columns[0], columns[-1] + 1], abs=1.5)
        on_the_left = example["clip"][-1, ..., 0].max(axis=0).argmax() < 24
        lefts.add((bool(columns[0] < 48), bool(on_the_left)))
    assert lefts == {(True, True), (False, False)}


def test_it_learns_and_answers_at_full_resolution_whatever_the_batch(squares, tmp_path):
    stills, clips, examples = squares
    model = trained(
        lambda: Staformer(SETTINGS, CLASSES), examples, tmp_path, epochs=400, learning_rate=2e-3
    )
    together, alone = (
        predicted(model, stills, clips, proposals=1, batch_size=size) for size in (2, 1)
    )
    assert together["noun_probabilities"].argmax(1).tolist() == [1, 2]
    assert together["verb_probabilities"].argmax(1).tolist() == [1, 3]
    assert together["box_nouns"][:, 0].tolist() == [0, 1]
    assert together["ttc"] == pytest.approx([0.3, 1.5], abs=0.2)
    assert together["boxes"][:, :4] == pytest.approx(np.array(SQUARES), abs=6)
    assert together["ttc_probabilities"].argmax(1) == pytest.approx([2.5, 14.5], abs=1)
    mirrored = predicted(model, stills, clips, mirror=True, proposals=1)
    assert mirrored["boxes"][:, :4] == pytest.approx(np.array(SQUARES), abs=6)
    for name in ("noun_probabilities", "ttc", "boxes"):
        assert alone[name] == pytest.approx(together[name], abs=1e-3)


def test_it_runs_under_bf16_autocast_as_on_a_gpu(squares):
    model = Staformer(dataclasses.replace(SETTINGS, strides=(4, 16)), CLASSES)
    batch = torch.utils.data.default_collate([squares[2][0], squares[2][1]])
    proposals = []
    model.head.rpn.register_forward_hook(lambda _, inputs, found: proposals.append(found.boxes))
    with torch.autocast("cpu", torch.bfloat16):
        loss = sum(model.losses(batch).values())
        found = model.eval().candidates(batch["still"], batch["clip"], 3, 1)
    assert {part.dtype for part in (found.boxes, found.ttc, *proposals)} == {torch.float32}
    gradients = torch.autograd.grad(loss, list(model.parameters()))
    assert all(gradient.isfinite().all() for gradient in gradients)


@pytest.mark.parametrize("row", ablation.ROWS)
def test_each_row_of_table_5_trains_all_its_layers(squares, row):
    settings = load_settings("demo", *ablation.settings_of(row)).staformer
    model = Staformer(settings, CLASSES)
    batch = torch.utils.data.default_collate([squares[2][0], squares[2][1]])
    sum(model.losses(batch).values()).backward()
    assert [name for name, weight in model.named_parameters() if weight.grad is None] == []
    first, second = (
        model.eval().features(batch["still"], clip, (64, 96)).levels[8]
        for clip in (batch["clip"], 255 - batch["clip"])
    )
    assert first.equal(second) == row.startswith("A1")


def test_mean_and_convolutional_pooling():
    video = Tokens(torch.randn(2, 1 + 3 * 4, 8), (2, 2))
    frames = video.sequence[:, 1:].reshape(2, 3, 2, 2, 8).permute(0, 4, 1, 2, 3)
    torch.testing.assert_close(MeanPooling()(video).feature_map(), frames.mean(2))
    pooling = ConvPooling(8, 3)
    kernel = pooling.mix.weight.reshape(8, 3, 8).mT[..., None, None]
    expected = torch.nn.functional.conv3d(frames, kernel, pooling.mix.bias)[:, :, 0]
    torch.testing.assert_close(pooling(video).feature_map(), expected)


@pytest.mark.parametrize(
    ("fusion", "refined"),
    [("image_queries", [True, False]), ("video_queries", [False, True]), ("sum", [False, False])],
)
def test_one_way_fusion_refines_only_the_side_that_asks(fusion, refined):
    pair = [Tokens(torch.randn(1, 5, 8), (2, 2)) for _ in range(2)]
    answers = DualAttention(8, 2, (2, 2), (2, 2), fusion)(*pair)
    assert [not a.sequence.equal(b.sequence) for a, b in zip(pair, answers, strict=True)] == refined


def test_boxes_shrink_with_their_still(squares, monkeypatch):
    model, seen = Staformer(dataclasses.replace(SETTINGS, scales=(0.5, 1)), CLASSES), set()
    batch = torch.utils.data.default_collate([squares[2][0]])

    def check(features, targets):
        seen.add(features.shape)
        shares = targets.boxes[0] / torch.tensor(features.shape[::-1] * 2)
        torch.testing.assert_close(shares, batch["boxes"][0] / torch.tensor([96, 64] * 2))

    monkeypatch.setattr(model.head, "losses", check)
    for _ in range(10):
        model.losses(batch)
    assert seen == {(32, 64), (64, 96)}


def test_repeats_of_the_best_object_give_way_to_a_weaker_one():
    boxes = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 11], [50, 50, 60, 60], [80, 80, 90, 90]])
    nouns = torch.tensor([[0.1, 0.9], [0.2, 0.8], [0.7, 0.3], [0.99, 0.01]]).log()
    parts = nouns, boxes.repeat(1, 2), torch.zeros(4, 2), torch.arange(4.0), torch.zeros(4, 0)
    found, present = Outputs(*(part[None] for part in parts)), torch.ones(1, 4, dtype=torch.bool)
    assert keep_best(found, present, lambda boxes: boxes, 3, 5).ttc.tolist() == [[0, 2, 1]]


@given(st.tuples(*[st.integers(1, 6)] * 4), st.tuples(*[st.integers(8, 90)] * 2))
def test_the_pyramid_and_its_gradients_equal_enlarging_first(sides, shape):
    pyramid = Pyramid(5, 4, (4,))
    maps = [torch.randn(2, 5, *grid, requires_grad=True) for grid in (sides[:2], sides[2:])]
    size = [side // 4 for side in shape]
    enlarged = sum(torch.nn.functional.interpolate(m, size, mode="bilinear") for m in maps)
    ours, plain = (
        (level, *torch.autograd.grad(level.square().mean(), [*maps, *pyramid.parameters()]))
        for level in (pyramid(maps, shape)[0][4], pyramid.levels[0](enlarged))
    )
    torch.testing.assert_close(ours, plain)


@pytest.mark.parametrize("layer", ["head.verb", "video_smoothing"])
def test_an_answer_that_is_not_finite_is_never_stored(squares, layer):
    model = Staformer(SETTINGS, CLASSES).eval()
    torch.nn.init.constant_(model.get_submodule(layer).bias, torch.nan)
    with pytest.raises(StaError, match="not finite on v_"):
        predicted(model, *squares[:2])
