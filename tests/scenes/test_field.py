import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from benchmarks.scene_room import film
from sta_core.scenes.cameras import bounds_of
from sta_core.scenes.features import Distillation, basis_of
from sta_core.scenes.field import Field
from sta_core.scenes.indexing import cluster
from sta_core.scenes.planes import Planes
from sta_core.scenes.rays import Rig, resample, weights_of
from sta_core.scenes.regions import Text, Vectors
from sta_core.settings.scenes import FeatureSettings, FieldSettings

TINY = FieldSettings(size=16, resolution=16, bins=8, samples=4)


@given(st.lists(st.floats(0, 20), min_size=2, max_size=12))
def test_weights_are_those_of_alpha_compositing_onto_an_opaque_end(thickness):
    expected, left = [], 1.0
    for alpha in [*(1 - np.exp(-np.array(thickness[:-1]))), 1]:
        expected.append(left * alpha)
        left *= 1 - alpha
    assert weights_of(torch.tensor(thickness)).tolist() == pytest.approx(expected, abs=1e-6)


@given(st.lists(st.floats(0.01, 1), min_size=2, max_size=9), st.booleans())
def test_each_bin_gets_its_share_of_the_samples(weights, jitter):
    places = resample(torch.tensor([weights]), 100, jitter)[0]
    counts = np.histogram(places, len(weights), (0, 1))[0]
    assert counts == pytest.approx(100 * np.array(weights) / sum(weights), abs=1.01)
    assert places.diff().min() >= 0


def test_planes_multiply_their_values_at_a_corner():
    planes = Planes(3, 4, 2, knots=5)
    planes.time.data.uniform_(0.5, 2)
    x, y, z, t = 0, 3, 1, 4
    value = planes(torch.tensor([[x], [y], [z]]) / 1.5 - 1, torch.tensor([t / 2 - 1]))[0]
    space, time = planes.space, planes.time
    expected = space[0, :, z, x] * space[1, :, x, y] * space[2, :, y, z]
    expected = expected * time[0, :, t, x] * time[1, :, t, y] * time[2, :, t, z]
    assert torch.allclose(value, expected)


def test_a_ray_and_a_hits_point_agree():
    cameras = film(3, 9).cameras
    ray = Rig(cameras)(torch.tensor([(2 * 9 + 4) * 16 + 11]))
    assert ray.at(torch.tensor([[1.5]]))[0, 0].numpy() == pytest.approx(
        cameras.point(2, 4, 11, 1.5), abs=1e-5
    )


def test_features_learn_from_masked_pixels_only_and_leave_the_geometry():
    room = film(4, 9)
    field = Field(TINY, bounds_of(room.cameras, room.points, 8))
    labels = np.zeros((4, 9, 16), np.uint8)
    labels[1:, :, :4] = 1
    vectors = [np.empty((0, 3)), *[np.eye(3)[:1]] * 3]
    model = Distillation(
        field, FeatureSettings(resolution=16, rays=999), room.cameras, labels, vectors
    )
    model.losses({})["features"].backward()
    # The actor's plane lies over the picture, so its gradient shows which pixels counted.
    pull = model.features.planes[2].space.grad.abs().sum((0, 1, 2))
    assert pull[:4].sum() > 0
    assert pull[5:].sum() == 0
    assert all(weight.grad is None for weight in field.parameters())


def test_coefficients_give_the_cosines_of_the_vectors_that_they_span():
    torch.manual_seed(0)
    vectors = functional.normalize(torch.randn(50, 6) @ torch.randn(6, 40), dim=-1)
    basis, text = basis_of(vectors, 6), functional.normalize(torch.randn(40), dim=0)
    found = Vectors((vectors @ basis.T).numpy(), basis.numpy()).relevance(Text(text.numpy()))
    assert found == pytest.approx((vectors @ text).numpy(), abs=1e-5)


def test_clusters_keep_a_small_thing_and_drop_a_stray_pixel():
    torch.manual_seed(0)
    things = torch.zeros(2, 4000, dtype=torch.long)
    things[0, 100:120], things[0, 7], things[1, 2000:] = 1, 2, 3
    vectors = functional.normalize(torch.eye(4)[things] + 0.01 * torch.randn(2, 4000, 4), dim=-1)
    groups, centres = cluster(vectors, 6)
    things[0, 7] = centres[0, groups[0, 7]].argmax()
    assert things[0, 7] != 2
    assert torch.equal(centres.argmax(-1).gather(1, groups), things)
