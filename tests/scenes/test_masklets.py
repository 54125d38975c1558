import cv2
import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sta_core.scenes.crops import boxes_in, cut, embed_masklets, squares
from sta_core.scenes.masklets import distinct, paint, track
from sta_core.scenes.sam import Sam
from sta_core.scenes.tables import pack
from sta_core.settings.models import EncoderSettings
from sta_core.settings.scenes import MaskSettings
from sta_core.video.views import View
from sta_flows.single import extract_every, video_at
from tests.helpers import write_video
from tests.scenes.tiny import from_hub


class Greys:
    """Each grey but black is a thing. SAM would doubt 200, and 250 would be unstable."""

    side = 16

    def __init__(self):
        self.prompted = 0

    def propose(self, frame, points):
        self.prompted += 1
        greys = frame[(points[:, 1] * 16).long(), (points[:, 0] * 16).long(), 0]
        return frame[..., 0] == greys[:, None, None], (greys % 200 > 0) * 0.9, (greys != 250) * 1.0

    def follow(self, frame, masks):
        greys = torch.stack([frame[..., 0][mask][0] for mask in masks])
        return lambda frame: (frame[..., 0] == greys[:, None, None]).float() - 0.5


def tracked(frames, **settings):
    segmenter = Greys()
    found = track(segmenter, frames[..., None], MaskSettings(grid=8, check_every=2, **settings))
    return [boxes_in(labels, ids.tolist()) for labels, ids in found], segmenter.prompted


def test_it_prompts_again_only_when_the_uncovered_area_grows():
    frames = torch.zeros(8, 16, 16, dtype=torch.uint8)
    frames[:, 8:], frames[:, :4, 12:], frames[:, 4:8, 12:] = 50, 200, 250
    for time in range(8):
        frames[time, 2:6, time : time + 4] = 100
    frames[3:, 10:14, 2:6] = 150
    boxes, prompts = tracked(frames)
    assert [len(frame) for frame in boxes] == [2, 2, 2, 2, 3, 3, 3, 3]
    assert prompts == 2
    (mover,) = (key for key, box in boxes[0].items() if box.tolist() == [0, 2, 4, 6])
    assert boxes[7][mover].tolist() == [7, 2, 11, 6]
    assert boxes[7][2].tolist() == [2, 10, 6, 14]
    assert tracked(frames, growth=0.1)[1] == 1


def test_it_recovers_from_a_dark_start_and_keeps_the_middle_when_full():
    frames = torch.zeros(4, 16, 16, dtype=torch.uint8)
    frames[2:, :6, :6], frames[2:, 7:10, 7:10] = 50, 100
    boxes, _ = tracked(frames, most=1)
    assert [[box.tolist() for box in frame.values()] for frame in boxes] == [
        [],
        [],
        *[[[7, 7, 10, 10]]] * 2,
    ]


@given(
    st.lists(st.sets(st.integers(0, 15)), min_size=1, max_size=8), st.sampled_from([0.3, 0.7, 1])
)
def test_filtering_matches_a_greedy_pass_over_sets(sets, overlap):
    masks = torch.tensor([[cell in cells for cell in range(16)] for cells in sets]).view(-1, 4, 4)
    covered, kept = set(sets[0]), []
    for place, cells in enumerate(sets[1:]):
        if len(cells) >= 2 and len(cells & covered) < round(overlap * len(cells), 6):
            kept.append(place)
            covered |= cells
    assert distinct(masks[1:], masks[:1], MaskSettings(overlap=overlap, least_area=0.1)) == kept


def test_small_masks_lie_on_top_and_lose_their_specks():
    masks = torch.zeros(3, 16, 16, dtype=torch.bool)
    masks[0, 2:6, 2:6] = masks[0, 15, 15] = masks[2, :10, :10] = True
    labels, shown = paint(masks, (32, 32))
    boxes = {key: box.tolist() for key, box in boxes_in(labels, shown.tolist()).items()}
    assert boxes == {0: [4, 4, 12, 12], 2: [0, 0, 20, 20]}


def test_a_crop_has_the_clips_largest_side_and_follows_the_object():
    clip = [{3: np.array([0, 0, 4, 10])}, {3: np.array([10, 0, 16, 4])}, {}]
    centres, side = squares(clip, 3, 1)
    assert (centres.tolist(), side) == ([[2, 5], [13, 2], [13, 2]], 10)


@given(st.integers(0, 11), st.integers(0, 7), st.integers(1, 10))
def test_a_crop_is_a_window_on_the_frame_padded_with_black(x, y, half):
    frame = np.arange(1, 97, dtype=np.uint8).reshape(8, 12, 1).repeat(3, 2)
    padded = np.pad(frame, ((half, half), (half, half), (0, 0)))
    square = cut(frame, np.array([x, y]), 2 * half, 2 * half)
    assert np.array_equal(square, padded[y : y + 2 * half, x : x + 2 * half])


@pytest.mark.parametrize(("model", "seen"), [("egovlp", [60, 90, 120]), ("any-siglip", [90])])
def test_a_video_encoder_gets_the_clip_and_an_image_encoder_the_frame(tmp_path, model, seen):
    class Brightness(torch.nn.Linear):
        def embed_clips(self, clips):
            return clips.float().mean((2, 3, 4))

    labels = np.zeros((5, 32, 96), np.uint8)
    for time in range(5):
        labels[time, 8:24, 16 * time : 16 * time + 16] = 1
    frames = (labels * np.arange(30, 151, 30, np.uint8)[:, None, None])[..., None].repeat(3, 3)
    url = write_video(tmp_path / "a.mp4", frames, rate=10, options={"crf": "0"})
    archive = extract_every(str(tmp_path), video_at(url), 0.1, View((32, 96)))
    found = pl.DataFrame({"frame": range(5), "labels": [*map(pack, labels)], "masklets": [[4]] * 5})
    settings = EncoderSettings(model, 16, 3, 0.2)
    rows, _ = embed_masklets(Brightness(1, 1), archive, found, settings)
    assert rows["vectors"][2] == pytest.approx(seen, abs=4)


def test_sam_2_finds_a_disc_and_follows_it():
    frames, discs = np.full((3, 144, 256, 3), 200, np.uint8), np.zeros((3, 144, 256), np.uint8)
    for time in range(3):
        cv2.circle(discs[time], (90 + 20 * time, 72), 40, 1, -1)
    frames[discs > 0] = (200, 30, 30)
    settings = MaskSettings(size=256, grid=4)
    with torch.inference_mode():
        found = list(
            track(Sam(str(from_hub(settings.model)), 256), torch.from_numpy(frames), settings)
        )
    owners = set()
    for time, (labels, ids) in enumerate(found):
        mask = labels == (label := labels[72, 90 + 20 * time])
        assert (mask & discs[time]).sum() / (mask | discs[time]).sum() > 0.85
        owners.add(ids[label - 1])
    assert len(owners) == 1
