"""Tiny pretrained models, in the layout of the hub."""

import pytest
import torch
import transformers

from sta_core.encoders.hub import EGOVLP_TOKENIZER, SMALL_FILES, model_folder
from sta_core.errors import StaError

LAYERS = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 16,
}


def from_hub(name, *patterns):
    try:
        return model_folder(name, *patterns)
    except StaError as error:
        pytest.skip(str(error))


def tokenizer(folder):
    found = transformers.AutoTokenizer.from_pretrained(from_hub(EGOVLP_TOKENIZER, SMALL_FILES))
    found.save_pretrained(folder)
    return found


def save_clap(folder, fused=True):
    torch.manual_seed(0)
    words = tokenizer(folder)
    audio = {"depths": [1, 1], "num_attention_heads": [1, 1], "patch_embeds_hidden_size": 8}
    config = transformers.ClapConfig(
        text_config=LAYERS,
        audio_config={**audio, "hidden_size": 16, "enable_fusion": fused},
        projection_dim=8,
    )
    (model := transformers.ClapModel(config).eval()).save_pretrained(folder)
    extractor = transformers.ClapFeatureExtractor(truncation="fusion" if fused else "rand_trunc")
    extractor.save_pretrained(folder)
    return model, extractor, words
