"""CLAP through transformers: sounds and their descriptions as unit vectors of one space."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sta_core.encoders.dual import text_features
from sta_core.encoders.hub import load_pretrained, load_tokenizer, model_folder


class Clap(nn.Module):
    def __init__(self, name: str) -> None:
        from transformers import ClapFeatureExtractor

        super().__init__()
        self.model = load_pretrained("ClapModel", name)
        self.tokenizer = load_tokenizer(name)
        self.extractor = ClapFeatureExtractor.from_pretrained(model_folder(name))
        self.rate: int = self.extractor.sampling_rate

    def embed_sounds(self, windows: Sequence[np.ndarray]) -> Tensor:
        """Mono, at `rate`, and no longer than CLAP's ten seconds."""
        spectra = self.extractor(list(windows), sampling_rate=self.rate, return_tensors="pt")
        # The extractor marks one window of each batch as long, at random, which changes its vector.
        is_longer = torch.zeros(len(windows), 1, dtype=torch.bool, device=self.model.device)
        features = spectra["input_features"].float().to(self.model.device)
        pooled = self.model.get_audio_features(features, is_longer).pooler_output
        return functional.normalize(pooled.float(), dim=-1)

    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        # RoBERTa's positions start at 2.
        length = self.model.config.text_config.max_position_embeddings - 2
        return text_features(self.model, self.tokenizer, texts, length)
