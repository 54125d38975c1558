"""Convert the STAformer Lightning checkpoint of lmur98/AFFttention."""

import math
from collections.abc import Sequence
from dataclasses import replace

from sta_core.classes import Classes
from sta_core.released.pickles import load_tensors
from sta_core.released.quirks import PUBLISHED
from sta_core.released.renaming import HEAD_WIDTH, Rule, Source, literal_rules, tower_rules
from sta_core.settings.loading import load_settings
from sta_core.settings.models import StaformerSettings
from sta_core.settings.pipeline import Settings
from sta_core.staformer.model import Staformer

DINO, TOWER = "backbone.dino_extractor.model.", "backbone.egovlp."
IMAGE_GRID = (70, 90)


def _attention_rules(branch: str, ours: str, own: str, other: str) -> list[Rule]:
    names = {
        f"q_{branch}.": "query.",
        f"k_{branch}.": "key.",
        f"v_{branch}.": "value.",
        f"mlp_{branch}.": "mlp.",
        f"norm_{branch}.": "mlp_norm.",
        f"norm_{own}_{branch}.": "own_norm.",
        f"norm_{other}_{branch}.": "other_norm.",
        f"pos_embed_{own}_{branch}": "own_positions.table",
        f"pos_embed_{other}_{branch}": "other_positions.table",
    }
    return literal_rules("backbone.dual_cross_attn.", f"dual_attention.{ours}.", names)


RULES: list[Rule] = [
    (rf"{DINO}mask_token$", None),
    *tower_rules(TOWER, "video_encoder."),
    *_attention_rules("A", "image_guided", "2d", "3d"),
    *_attention_rules("B", "video_guided", "3d", "2d"),
    *literal_rules(
        "backbone.temporal_pooling.",
        "pooling.",
        {"q.": "query.", "k.": "key.", "v.": "value.", "out_conv.": "out."},
    ),
    (r"backbone\.fusion_block_(\d)\.post_sum_conv_block\.", r"pyramid.levels.\g<1>."),
    # torchvision 0.13 nested this convolution.
    (r"rpn\.head\.conv\.(0\.0\.)?", "head.rpn.head.conv.0.0."),
    *literal_rules(
        "",
        "",
        {
            DINO: "image_encoder.model.",
            "backbone.dual_cross_attn.reduce_3d.": "video_smoothing.",
            "backbone.fusion_block_pool.post_sum_conv_block.": "pyramid.levels.4.",
            "backbone.fuse_clase_token.": "join_classes.",
            "rpn.": "head.rpn.",
            "roi_heads.box_head.": "head.box_features.",
            "roi_heads.mapper.": "head.context.",
            "roi_heads.box_predictor.cls_score.": "head.noun.",
            "roi_heads.box_predictor.bbox_pred.": "head.box.",
            "roi_heads.verb_predictor.": "head.verb.",
            "roi_heads.ttc_predictor.0.": "head.ttc.",
        },
    ),
]


def convert_staformer(url: str, layers: Sequence[str] = ()) -> tuple[Staformer, Classes]:
    """Build and load STAformer, with sizes from the file and the published quirks.

    The settings `layers` override both.
    """
    source = Source(url, "a STAformer checkpoint", load_tensors(url, "state_dict", "model."))
    width = source.size(f"{DINO}patch_embed.proj.weight")
    found = replace(
        StaformerSettings(),
        video_tower=source.tower(TOWER),
        clip_frames=source.size(f"{TOWER}temporal_embed", 1),
        pyramid_width=source.size("rpn.head.cls_logits.weight", 1),
        head_width=source.size("roi_heads.box_head.fc7.weight"),
        ttc_bins=0,
        quirks=PUBLISHED,
    )
    dinov2 = {
        "width": width,
        "depth": source.depth(f"{DINO}blocks."),
        "heads": max(width // HEAD_WIDTH, 1),
        "side": math.isqrt(source.size(f"{DINO}pos_embed", 1) - 1),
    }
    classes = Classes.numbered(
        source.size("roi_heads.box_predictor.cls_score.weight") - 1,
        source.size("roi_heads.verb_predictor.weight") - 1,
    )
    settings = load_settings(*layers, base=Settings(staformer=found)).staformer
    model = Staformer(settings, classes, {"native_dinov2": dinov2, "image_grid": IMAGE_GRID})
    return source.fill(model, RULES), classes
