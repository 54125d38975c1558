"""Convert EgoVLPv2.pth, the pretrained checkpoint of facebookresearch/EgoVLPv2."""

import math

from sta_core.encoders.egovlp import EgoVlp
from sta_core.errors import StaError
from sta_core.released.pickles import load_tensors
from sta_core.released.renaming import HEAD_WIDTH, Rule, Source, literal_rules, tower_rules
from sta_core.settings.models import EgoVlpSettings

RULES: list[Rule] = [
    # The fused encoder and the heads of pre-training.
    (r"cross_modal_|mlm_score\.|itm_score\.|cls_token$|norm\.", None),
    (r"text_model\.(.*_t2i|pooler\.|embeddings\.position_ids$)", None),
    *tower_rules("video_model.", "tower."),
    *literal_rules(
        "",
        "",
        {"text_model.": "text.", "vid_proj.": "video_projection.", "txt_proj.": "text_projection."},
    ),
]


def convert_egovlp(url: str) -> tuple[EgoVlp, EgoVlpSettings]:
    source = Source(url, "an EgoVLPv2 checkpoint", load_tensors(url, "state_dict", "module."))
    tower = source.tower("video_model.")
    if "vid_proj.4.weight" not in source.tensors:
        raise StaError(
            f"{url} lacks the three-layer projections. Use the pre-trained EgoVLPv2.pth."
        )
    settings = EgoVlpSettings(
        tower,
        frames=source.size("video_model.temporal_embed", 1),
        side=math.isqrt(source.size("video_model.pos_embed", 1) - 1) * tower.patch,
        joint_width=source.size("vid_proj.4.weight"),
    )
    words = "text_model.embeddings.word_embeddings.weight"
    roberta = {
        "vocab_size": source.size(words),
        "hidden_size": (width := source.size(words, 1)),
        "num_hidden_layers": source.depth("text_model.encoder.layer."),
        "num_attention_heads": max(width // HEAD_WIDTH, 1),
        "intermediate_size": 4 * width,
        "max_position_embeddings": source.size("text_model.embeddings.position_embeddings.weight"),
        # roberta-base's, which are not RobertaConfig's defaults.
        "type_vocab_size": 1,
        "layer_norm_eps": 1e-5,
    }
    return source.fill(EgoVlp(settings, roberta), RULES), settings
