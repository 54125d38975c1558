"""Dual encoders, which put clips and texts in one space."""

import re
import zlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from sta_core.encoders.hub import load_pretrained, load_tokenizer, model_folder
from sta_core.encoders.pixels import CLIP_MEAN, CLIP_STD, normalise, resize
from sta_core.encoders.trunks import Trunk
from sta_core.settings.models import SMALL

Statistic = tuple[float, ...]
SIGLIP_STATISTIC = (0.5, 0.5, 0.5)


class _ImageText(nn.Module):
    """An image-text model in transformers' layout. A clip is the mean of its frames."""

    def __init__(self, kind: str, name: str, mean: Statistic, std: Statistic) -> None:
        super().__init__()
        self.model, self.statistics = load_pretrained(kind, name), (mean, std)
        self.tokenizer = load_tokenizer(name)

    def embed_clips(self, clips: Tensor) -> Tensor:
        side = self.model.config.vision_config.image_size
        pixels = resize(normalise(clips.flatten(0, 1), *self.statistics), (side, side))
        frames = self.model.get_image_features(pixels).pooler_output
        return _mean_direction(frames.unflatten(0, clips.shape[:2]))


class Siglip(_ImageText):
    def __init__(self, name: str) -> None:
        super().__init__("SiglipModel", name, SIGLIP_STATISTIC, SIGLIP_STATISTIC)

    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        # SigLIP was trained on texts padded to full length, with no attention mask.
        length = self.model.config.text_config.max_position_embeddings
        tokens = self.tokenizer(
            list(texts),
            padding="max_length",
            max_length=length,
            truncation=True,
            return_tensors="pt",
        )["input_ids"]
        pooled = self.model.text_model(tokens.to(self.model.device)).pooler_output
        return functional.normalize(pooled.float(), dim=-1)


class Clip(_ImageText):
    """For OpenCLIP's weights too."""

    def __init__(self, name: str) -> None:
        super().__init__("CLIPModel", name, CLIP_MEAN, CLIP_STD)

    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        length = self.model.config.text_config.max_position_embeddings
        return text_features(self.model, self.tokenizer, texts, length)


def image_text_encoder(name: str) -> Siglip | Clip:
    from transformers import PreTrainedConfig

    kind = PreTrainedConfig.get_config_dict(model_folder(name))[0].get("model_type")
    return Clip(name) if kind == "clip" else Siglip(name)


def text_features(model: Any, tokenizer: Any, texts: Sequence[str], length: int) -> Tensor:
    """Unit vectors from a transformers dual encoder that masks its padding."""
    tokens = tokenizer(
        list(texts), padding=True, truncation=True, max_length=length, return_tensors="pt"
    ).to(model.device)
    pooled = model.get_text_features(tokens["input_ids"], tokens["attention_mask"]).pooler_output
    return functional.normalize(pooled.float(), dim=-1)


class SmallDualEncoder(nn.Module):
    """A small network and a bag of hashed words, trained to match clips with their narrations."""

    WIDTH, BUCKETS, WORDS, TEMPERATURE = 64, 4096, 32, 0.2

    def __init__(self) -> None:
        super().__init__()
        self.trunk = Trunk(SMALL)
        self.image = nn.Linear(self.trunk.widths[0], self.WIDTH)
        self.words = nn.EmbeddingBag(self.BUCKETS + 1, self.WIDTH, padding_idx=0)
        nn.init.normal_(self.words.weight, std=0.02)

    @classmethod
    def tokenise(cls, text: str) -> list[int]:
        words = re.findall(r"\w+", text.lower())[: cls.WORDS]
        buckets = [zlib.crc32(word.encode()) % cls.BUCKETS + 1 for word in words]
        return buckets + [0] * (cls.WORDS - len(words))

    def embed_clips(self, clips: Tensor) -> Tensor:
        frames = self.image(self.trunk(clips.flatten(0, 1))[0].mean(dim=(2, 3)))
        return _mean_direction(frames.unflatten(0, clips.shape[:2]))

    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        tokens = [self.tokenise(text) for text in texts]
        return self._embed_tokens(torch.tensor(tokens, device=self.words.weight.device))

    def losses(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        clips, texts = self.embed_clips(batch["clip"]), self._embed_tokens(batch["tokens"])
        logits = clips @ texts.T / self.TEMPERATURE
        own = torch.arange(len(logits), device=logits.device)
        return {
            "clip_to_text": functional.cross_entropy(logits, own),
            "text_to_clip": functional.cross_entropy(logits.T, own),
        }

    def _embed_tokens(self, tokens: Tensor) -> Tensor:
        return functional.normalize(self.words(tokens).float(), dim=-1)


def _mean_direction(frames: Tensor) -> Tensor:
    return functional.normalize(functional.normalize(frames.float(), dim=-1).mean(dim=1), dim=-1)
