"""OWL-ViT (Minderer et al., ECCV 2022), asked in words for hands and for things to handle."""

import math

import torch
from torch import Tensor, nn
from torchvision.ops import box_convert

from sta_core.boxes import iou, nms, rows_of
from sta_core.encoders.hub import load_pretrained, load_tokenizer
from sta_core.encoders.layers import in_fp32
from sta_core.encoders.pixels import CLIP_MEAN, CLIP_STD, normalise, resize
from sta_core.hands.protocol import Detections
from sta_core.settings.models import HAND_SLOTS

HAND = "human hand"
THINGS = (
    "bag book bottle bowl box can cloth container cup food handle jar knife lid pan paper phone "
    "plant plate spoon tool vegetable wood"
)
# Its own scores run low. These become 0.5. On the tuning clips, 0.02 to 0.1 find the same hands.
HAND_THRESHOLD, OBJECT_THRESHOLD = 0.05, 0.1
OBJECTS, NMS_IOU, SAME_AS_HAND_IOU = 32, 0.3, 0.6


class Owl(nn.Module):
    queries: Tensor

    def __init__(self, name: str) -> None:

        super().__init__()
        self.model = load_pretrained("OwlViTForObjectDetection", name)
        texts = [f"a photo of a {words}" for words in (HAND, *THINGS.split())]
        tokens = load_tokenizer(name)(texts, padding=True, return_tensors="pt")
        with torch.no_grad():
            pooled = self.model.owlvit.text_model(**tokens).pooler_output
            self.register_buffer("queries", self.model.owlvit.text_projection(pooled))

    def detect(self, frames: Tensor) -> Detections:
        side = self.model.config.vision_config.image_size
        pixels = resize(normalise(frames, CLIP_MEAN, CLIP_STD), (side, side))
        grid = self.model.image_embedder(pixels)[0].float()
        patches, queries = grid.flatten(1, 2), self.queries.expand(len(grid), -1, -1)
        with in_fp32(grid):
            logits = self.model.class_predictor(patches, queries)[0]
            boxes = box_convert(self.model.box_predictor(patches, grid), "cxcywh", "xyxy")
        hands = torch.sigmoid(logits[..., 0] - _logit(HAND_THRESHOLD))
        objects = torch.sigmoid(logits[..., 1:].amax(-1) - _logit(OBJECT_THRESHOLD))
        hand_boxes, hands = _best(boxes, hands, HAND_SLOTS)
        on_a_hand = (iou(boxes, hand_boxes) > SAME_AS_HAND_IOU) & (hands[:, None] > 0.5)
        boxes, objects = _best(boxes, objects * ~on_a_hand.any(-1), OBJECTS)
        scores = torch.cat([hands, objects], dim=1)
        is_hand = torch.arange(scores.shape[1], device=frames.device) < HAND_SLOTS
        return Detections(torch.cat([hand_boxes, boxes], 1), scores, is_hand.expand_as(scores))


def _best(boxes: Tensor, scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Each frame's best distinct boxes. Where it has fewer, the rest score 0."""
    scores, order = scores.sort(descending=True, stable=True)
    boxes = rows_of(boxes, order)
    scores, best = (scores * nms(boxes, scores > 0, NMS_IOU)).topk(min(count, order.shape[1]))
    return rows_of(boxes, best), scores


def _logit(probability: float) -> float:
    return math.log(probability / (1 - probability))
