"""The batched head against torchvision's, on the CPU and on a GPU where there is one."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision import ops

from benchmarks.speed.plain import plainly
from sta_core.boxes import nms
from sta_core.classes import Classes
from sta_core.settings.models import Quirks, StaformerSettings, TowerSettings
from sta_core.staformer import targets
from sta_core.staformer.features import Features
from sta_core.staformer.model import Staformer
from sta_core.staformer.regions import pool_regions, region_taps
from tests.core.sampling import sample_as_torchvision

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TOWER = TowerSettings(width=16, depth=1, heads=2, patch=16)
SEEDS = st.integers(0, 2**31)


@pytest.fixture(autouse=True)
def _exact():
    torch.manual_seed(0)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def random_boxes(*count, reach, largest):
    corners = torch.rand(*count, 2) * reach
    return torch.cat([corners, corners + torch.rand(*count, 2) ** 2 * largest], -1).to(DEVICE)


def network(padding=False, proposals=150):
    settings = StaformerSettings(
        still_size=160,
        image_encoder="small",
        image_tower=TOWER,
        video_encoder="small",
        video_tower=TOWER,
        clip_frames=2,
        clip_shape=(32, 48),
        heads=2,
        pyramid_width=8,
        head_width=16,
        train_proposals=proposals,
        test_proposals=proposals,
        sampled_proposals=32,
        scales=(1,),
        quirks=Quirks(padding=padding),
    )
    model = Staformer(settings, Classes.numbered(6, 4))
    for weight in model.head.rpn.parameters():
        torch.nn.init.normal_(weight, std=0.1)
    return model.to(DEVICE)


def frames(*shape):
    return torch.randint(256, (*shape, 3), dtype=torch.uint8).to(DEVICE)


@given(SEEDS, st.integers(1, 120), st.sampled_from([0.1, 0.5, 0.7]))
def test_survivors_are_those_of_greedy_nms(seed, count, threshold):
    torch.manual_seed(seed)
    boxes = random_boxes(2, count, reach=20, largest=60)
    present, kinds = (
        (torch.rand(2, count) < 0.9).to(DEVICE),
        torch.randint(2, (2, count)).to(DEVICE),
    )
    for own, there, kind, kept in zip(
        boxes, present, kinds, nms(boxes, present, threshold, kinds), strict=True
    ):
        rows = there.nonzero()[:, 0]
        expected = rows[ops.batched_nms(own[rows], -rows.float(), kind[rows], threshold)]
        assert kept.nonzero()[:, 0].tolist() == expected.tolist()


def test_a_long_chain_of_overlaps_keeps_every_other_box():
    lefts = torch.arange(101.0, device=DEVICE)[:, None]
    boxes = lefts * lefts.new_tensor([1, 0, 1, 0]) + lefts.new_tensor([0, 0, 4, 1])
    kept = nms(boxes, torch.ones(101, dtype=torch.bool, device=DEVICE), 0.5)
    assert kept.nonzero()[:, 0].tolist() == list(range(0, 101, 2))


@given(SEEDS, st.integers(1, 7))
def test_pooled_regions_and_their_gradients_are_roi_align_s(seed, bins):
    torch.manual_seed(seed)
    shape = (256, 352)
    levels = {
        stride: torch.randn(2, 3, shape[0] // stride, shape[1] // stride)
        .to(DEVICE)
        .requires_grad_()
        for stride in (4, 8, 16, 32, 64)
    }
    # Some lie partly or wholly outside, and some are thinner than a pixel.
    boxes = random_boxes(2, 30, reach=400, largest=700) - 30
    ours = pool_regions(Features(levels, {}, torch.zeros(2, 0), shape, shape), boxes, bins)
    theirs = ops.MultiScaleRoIAlign([4, 8, 16, 32], bins, 0)(levels, list(boxes), [shape] * 2)
    pooled = ours.view(60, -1), theirs.movedim(1, -1).flatten(1)
    torch.testing.assert_close(
        *(
            (found, *torch.autograd.grad(found.square().sum(), list(levels.values())[:4]))
            for found in pooled
        ),
        atol=1e-3,
        rtol=1e-3,
    )


@given(SEEDS, st.integers(1, 7))
def test_the_taps_are_a_well_formed_sparse_matrix_with_the_same_sums(seed, bins):
    torch.manual_seed(seed)
    levels = {s: torch.randn(2, 8, 64 // s, 96 // s, device=DEVICE) for s in (4, 16, 64)}
    features = Features(levels, {}, torch.zeros(2, 0), (64, 96), (64, 96))
    taps = region_taps(features, random_boxes(2, 30, reach=120, largest=2000) - 20, bins)
    table = features.pixels.flatten(0, 1)
    torch.testing.assert_close(taps.multiply(table, check=True), taps.add_up(table))


@pytest.mark.parametrize(
    ("padding", "shape", "proposals"),
    [(False, (160, 224), 150), (True, (150, 213), 150), (False, (32, 32), 2000)],
)
@torch.no_grad()
def test_candidates_are_the_plain_network_s(padding, shape, proposals):
    model, inputs = network(padding, proposals).eval(), (frames(2, *shape), frames(2, 2, 32, 48))
    ours = model.candidates(*inputs, 300, 3)
    with plainly(model):
        plain = model.candidates(*inputs, 300, 3)
    assert ours.present.sum(1).tolist() == plain.present.sum(1).tolist()
    for mine, theirs in zip(ours, plain, strict=True):
        torch.testing.assert_close(mine[ours.present], theirs[plain.present], atol=1e-3, rtol=0)


def test_losses_and_gradients_are_the_plain_network_s(monkeypatch):
    monkeypatch.setattr(targets, "sample", sample_as_torchvision)
    labels = {
        "boxes": [[[10.0, 20, 100, 150], [-1] * 4], [[10, 20, 40, 45], [90, 30, 220, 160]]],
        "nouns": [[1, -1], [0, 5]],
        "verbs": [[3, -1], [2, 0]],
        "ttcs": [[1.0, -1], [2.5, 0.3]],
    }
    batch = {name: torch.tensor(values, device=DEVICE) for name, values in labels.items()}
    batch |= {"still": frames(2, 160, 224), "clip": frames(2, 2, 32, 48)}
    model = network()
    weights = list(model.parameters())

    def step():
        torch.manual_seed(1)
        losses = list(model.losses(batch).values())
        return losses, torch.autograd.grad(sum(losses), weights)

    ours = step()
    with plainly(model):
        torch.testing.assert_close(ours, step(), atol=1e-4, rtol=1e-3)


@given(SEEDS, st.integers(0, 40), st.integers(0, 40))
def test_sampling_takes_up_to_its_share_of_positives_and_fills_up(seed, positives, negatives):
    torch.manual_seed(seed)
    kinds = torch.tensor([1] * positives + [0] * negatives + [-1] * 3)
    kinds = kinds[torch.randperm(len(kinds))][None].to(DEVICE)
    drawn = targets.sample(kinds == 1, kinds == 0, 16, 0.25)
    rows, taken = drawn.rows[drawn.used], min(positives, 4)
    assert len(rows.unique()) == len(rows)
    assert sorted(kinds[0, rows].tolist()) == [0] * min(negatives, 16 - taken) + [1] * taken
    assert drawn.positive[drawn.used].tolist() == (kinds[0, rows] == 1).tolist()


def test_sampling_favours_no_box():
    positive = (torch.arange(30) < 10).expand(4000, -1)
    shares = targets.sample(positive, ~positive, 8, 0.25).rows.flatten().bincount() / 4000
    assert shares.tolist() == pytest.approx([0.2] * 10 + [0.3] * 20, abs=0.03)
