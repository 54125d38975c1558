"""OWL-ViT (Minderer et al., ECCV 2022), asked in words for hands and for things to handle."""

import math

import torch
from torch import Tensor, nn
from torchvision.ops import box_convert, box_iou, nms

from sta_core.encoders.hub import load_pretrained
from sta_core.encoders.pixels import normalise, resize
from sta_core.hands.protocol import Detections
from sta_core.settings.models import HAND_SLOTS

CLIP_MEAN, CLIP_STD = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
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
        from transformers import AutoTokenizer

        super().__init__()
        self.model = load_pretrained("OwlViTForObjectDetection", name)
        texts = [f"a photo of a {words}" for words in (HAND, *THINGS.split())]
        tokens = AutoTokenizer.from_pretrained(name)(texts, padding=True, return_tensors="pt")
        with torch.no_grad():
            pooled = self.model.owlvit.text_model(**tokens).pooler_output
            self.register_buffer("queries", self.model.owlvit.text_projection(pooled))

    def detect(self, frames: Tensor) -> Detections:
        side = self.model.config.vision_config.image_size
        pixels = resize(normalise(frames, CLIP_MEAN, CLIP_STD), (side, side))
        grid = self.model.image_embedder(pixels)[0]
        patches = grid.flatten(1, 2)
        logits = self.model.class_predictor(patches, self.queries.expand(len(grid), -1, -1))[
            0
        ].float()
        boxes = box_convert(self.model.box_predictor(patches, grid).float(), "cxcywh", "xyxy")
        hands = torch.sigmoid(logits[..., 0] - _logit(HAND_THRESHOLD))
        objects = torch.sigmoid(logits[..., 1:].amax(-1) - _logit(OBJECT_THRESHOLD))
        kept, scores = zip(*map(_best, boxes, hands, objects), strict=True)
        is_hand = torch.arange(HAND_SLOTS + OBJECTS, device=frames.device) < HAND_SLOTS
        return Detections(torch.stack(kept), torch.stack(scores), is_hand.expand(len(kept), -1))


def _best(boxes: Tensor, hands: Tensor, objects: Tensor) -> tuple[Tensor, Tensor]:
    """One frame's hands and then its objects. Empty places score 0."""
    slots = HAND_SLOTS + OBJECTS
    kept, scores = boxes.new_zeros(slots, 4), boxes.new_zeros(slots)
    rows = nms(boxes, hands, NMS_IOU)[:HAND_SLOTS]
    kept[: len(rows)], scores[: len(rows)] = boxes[rows], hands[rows]
    is_hand = (box_iou(boxes, boxes[rows]) * (hands[rows] > 0.5)).amax(1) > SAME_AS_HAND_IOU
    objects = objects * ~is_hand
    rows = nms(boxes, objects, NMS_IOU)[:OBJECTS]
    places = slice(HAND_SLOTS, HAND_SLOTS + len(rows))
    kept[places], scores[places] = boxes[rows], objects[rows]
    return kept, scores


def _logit(probability: float) -> float:
    return math.log(probability / (1 - probability))
