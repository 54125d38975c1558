"""EgoVLPv2 (Pramanick et al., ICCV 2023) as a dual encoder, without its cross-modal layers."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from sta_core.encoders.hub import EGOVLP_TOKENIZER, SMALL_FILES, load_tokenizer
from sta_core.encoders.pixels import middle, normalise, resize
from sta_core.encoders.tower import Tower
from sta_core.settings.models import EgoVlpSettings


class EgoVlp(nn.Module):
    """`backbone` holds the arguments of its RobertaConfig."""

    def __init__(self, settings: EgoVlpSettings, backbone: dict[str, Any]) -> None:
        from transformers import RobertaConfig, RobertaModel

        super().__init__()
        self.backbone, self.shape = backbone, (settings.side, settings.side)
        self.tower = Tower(settings.tower, settings.frames, self.shape)
        self.text = RobertaModel(RobertaConfig(**backbone), add_pooling_layer=False)
        self.video_projection = _projection(settings.tower.width, settings.joint_width)
        self.text_projection = _projection(self.text.config.hidden_size, settings.joint_width)

    @cached_property
    def tokenizer(self) -> Any:
        return load_tokenizer(EGOVLP_TOKENIZER, SMALL_FILES)

    def embed_clips(self, clips: Tensor) -> Tensor:
        square = middle(clips, min(clips.shape[2:4]))
        summary = self.tower(resize(normalise(square), self.shape)).sequence[:, 0]
        return functional.normalize(self.video_projection(summary).float(), dim=-1)

    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        # RoBERTa's positions start at 2.
        length = self.text.config.max_position_embeddings - 2
        tokens = self.tokenizer(
            list(texts), padding=True, truncation=True, max_length=length, return_tensors="pt"
        )
        return self.embed_tokens(**tokens.to(self.text.device))

    def embed_tokens(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        summary = self.text(input_ids, attention_mask).last_hidden_state[:, 0]
        return functional.normalize(self.text_projection(summary).float(), dim=-1)


def _projection(inputs: int, width: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, width, bias=False),
        nn.ReLU(),
        nn.Linear(width, width),
        nn.ReLU(),
        nn.Linear(width, width),
    )
