from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
import torch

from sta_core.datasets.manifest import Video
from sta_core.errors import StaError
from sta_core.fusion.boxes import overlap
from sta_core.hands.centres import CentreDetector
from sta_core.hands.data import BoxedFrames
from sta_core.hands.imported import detections_at, read_detections
from sta_core.hands.inference import detect_all
from sta_core.hands.protocol import Detections
from sta_core.settings.models import DetectorSettings
from sta_core.store.schemas import BOX
from sta_core.video.clock import Clock
from tests.helpers import trained

EXTENT = np.array([96, 48] * 2)


def scene(seed):
    """A red hand with a blue thumb on its inner side, and two green objects. One may touch it."""
    random, frame = np.random.default_rng(seed), np.zeros((48, 96, 3), np.uint8)
    (x, y), right, touches = random.integers((14, 0), (34, 16)), seed % 2, seed // 2 % 2
    near = (x + random.choice([-11, 11]), y + 6) if touches else (x, 35)
    corners = np.array([(x, y), near, (78, random.integers(34))])
    for left, top in corners[1:]:
        frame[top : top + 13, left : left + 14, 1] = 255
    frame[y : y + 14, x : x + 14, 0] = 255
    frame[y : y + 14, x + 10 * (1 - right) :][:, :4, 2] = 255
    kinds = [("left", "right")[right], "object", "object"]
    boxes = np.hstack([corners, corners + 14]).astype(float)
    return frame, pl.DataFrame(boxes, BOX, orient="row").with_columns(
        kind=pl.Series(kinds), uid=seed
    )


def test_the_trained_detector_learns_boxes_sides_contacts_and_links(tmp_path):
    frames, labels = zip(*map(scene, range(300)), strict=True)
    view = SimpleNamespace(
        shard=SimpleNamespace(uids=range(260), video=SimpleNamespace(extent=EXTENT)),
        archive=SimpleNamespace(shape=(48, 96)),
        read=lambda row: frames[row][None],
    )
    examples, settings = BoxedFrames([view], pl.concat(labels)), DetectorSettings(trunk="small")
    model = trained(
        lambda: CentreDetector(settings), examples, tmp_path, batch_size=16, learning_rate=5e-3
    )
    found = detect_all(model, [np.stack(frames[260:])], np.arange(260, 300), EXTENT)
    verdicts = []
    for (seed,), rows in found.group_by("frame"):
        hand, truth = rows.filter(pl.col("kind") != "object")[0], labels[seed]
        boxes, held = truth.select(BOX).to_numpy(), hand["holds"][0]
        linked = held is not None and overlap(rows.select(BOX).to_numpy()[held], boxes[1]) > 0.5
        touches = bool(seed // 2 % 2)
        boxed = overlap(hand.select(BOX).to_numpy()[0], boxes[0]) > 0.5
        verdicts.append(
            [
                boxed,
                hand["kind"][0] == truth["kind"][0],
                hand["contact"][0] == touches,
                linked == touches,
            ]
        )
    assert (np.sum(verdicts, axis=0) >= 35).all()


def test_boxes_alone_give_sides_and_what_a_hand_holds():
    class Fixed(torch.nn.Linear):
        def detect(self, frames):
            boxes = [[0.8, 0, 0.9, 0.2], [0.6, 0, 0.7, 0.2], [0, 0, 0.1, 0.1], [0.5, 0, 0.65, 0.2]]
            scores = torch.tensor([[0.9, 0.9, 0.9, 0.9], [0.05, 0.9, 0.05, 0.3]])
            return Detections(
                torch.tensor([boxes] * 2), scores, (torch.arange(4) < 2).expand(2, -1)
            )

    found = detect_all(Fixed(1, 1), [np.zeros((2, 1, 1, 3))], np.array([0, 1]), EXTENT)
    assert found.select("frame", "kind", "contact", "holds").rows() == [
        (0, "right", False, None),
        (0, "left", True, 3),
        (0, "object", None, None),
        (0, "object", None, None),
        (1, "right", False, None),
        (1, "object", None, None),
    ]


def table(tmp_path, *rows):
    (path := tmp_path / "hands.csv").write_text(
        "\n".join(["video,frame,kind,x1,y1,x2,y2,score,contact", *rows])
    )
    return read_detections(str(path))


def test_imported_detections_never_come_from_later_frames(tmp_path):
    rows = table(tmp_path, "v,110,Left Hand,1,2,30,40,0.9,yes", "v,120,object,5,5,9,9,,")
    clip = Video("clip", "", 96, 48, 50, Clock(30), (96, 48), "v", offset=100)
    found = detections_at(rows, clip, np.array([9, 10, 16, 19, 20]))
    assert found.select("frame", "kind", "score", "contact").rows() == [
        (10, "left", 0.9, True),
        (16, "left", 0.9, True),
        (20, "object", 1.0, None),
    ]


@pytest.mark.parametrize(
    ("row", "fault"),
    [
        ("v,1,foot,1,2,30,40,1,0", "row 2: kind is 'foot'"),
        ("v,1,left,1,2,30,40,90,0", "score is 90"),
        ("v,1,left,31,2,30,40,1,0", "reversed corners"),
        ("v,1,left,1,2,30,40,1,3", "contact is '3'"),
        ("v,1,left,0.1,0.2,0.3,0.4,1,0", "fractions"),
    ],
)
def test_a_faulty_table_is_refused(tmp_path, row, fault):
    with pytest.raises(StaError, match=fault):
        table(tmp_path, row)
