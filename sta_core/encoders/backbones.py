"""Vision transformers from the hub, as STAformer's image or video encoder.

A *description* is the JSON that rebuilds one's shape, so a checkpoint needs no download.
"""

import json
from typing import Any

import torch
from torch import Tensor, nn

from sta_core.encoders.hub import load_pretrained, model_folder
from sta_core.encoders.patches import PatchEncoder, grid_of
from sta_core.encoders.pixels import IMAGENET_MEAN, IMAGENET_STD
from sta_core.encoders.protocols import Tokens
from sta_core.errors import StaError

TIMM = "timm_wrapper"
VIDEO_SIDES = {"vjepa2": "crop_size", "videomae": "image_size"}
BLOCK_LISTS, LAST_NORMS = ("blocks", "layer", "layers"), ("norm", "layernorm", "post_layernorm")
Description = dict[str, Any]


class HubEncoder(PatchEncoder):
    """With a `name`, the weights are pretrained. Without one, a checkpoint must fill them."""

    def __init__(self, description: Description, name: str | None) -> None:
        from transformers import AutoConfig, AutoModel

        config = AutoConfig.for_model(**description["config"])
        if name:
            model = load_pretrained("AutoModel", name, unused="pooler", config=config)
        else:
            model = AutoModel.from_config(config, dtype=torch.float32)
        if config.model_type == TIMM:
            vit = model.timm_model
            super().__init__(vit.embed_dim, vit.patch_embed.patch_size[0])
        else:
            super().__init__(config.hidden_size, config.patch_size)
        self.kind = config.model_type
        self.model = model.encoder if self.kind == "vjepa2" else model  # Its predictor is unused.
        self.mean, self.std = tuple(description["mean"]), tuple(description["std"])

    def train_last(self, blocks: int) -> None:
        train_last_blocks(self.model, blocks)

    def _tokens(self, sequence: Tensor, patches: int, grid: tuple[int, int]) -> Tokens:
        """Registers are dropped. Without a class token, the patches' mean stands in."""
        summary = sequence[:, :1] if sequence.shape[1] > patches else sequence.mean(1, keepdim=True)
        return Tokens(summary, grid).with_patches(sequence[:, -patches:])


class _KeptPositions:
    """transformers resizes a position table for every batch, which takes 6 ms on a GPU.

    In that method's place, this does so once for each shape, while the table stays as it is.
    """

    def __init__(self, owner: Any) -> None:
        self.owner, self.kept = owner, dict[Any, Tensor]()

    def __call__(self, embeddings: Tensor, height: int, width: int) -> Tensor:
        weights, resize = list(self.owner.parameters()), type(self.owner).interpolate_pos_encoding
        if torch.is_grad_enabled() and any(weight.requires_grad for weight in weights):
            return resize(self.owner, embeddings, height, width)
        key = (height, width, *((weight.data_ptr(), weight._version) for weight in weights))
        if key not in self.kept:
            with torch.inference_mode(False), torch.no_grad():
                self.kept[key] = resize(self.owner, embeddings, height, width)
        return self.kept[key]


class HubImageEncoder(HubEncoder):
    def __init__(self, description: Description, name: str | None) -> None:
        super().__init__(description, name)
        for module in self.model.modules():
            if hasattr(type(module), "interpolate_pos_encoding"):
                module.interpolate_pos_encoding = _KeptPositions(module)

    def forward(self, pixels: Tensor) -> Tokens:
        grid = grid_of(pixels.shape, self.patch)
        patches = grid[0] * grid[1]
        options: dict[str, Any] = {"interpolate_pos_encoding": True}
        if self.kind == TIMM:
            options = {"do_pooling": False}
        elif self.kind == "vit_mae":  # It sorts its patches by this.
            options["noise"] = torch.arange(patches, device=pixels.device).expand(len(pixels), -1)
        return self._tokens(self.model(pixels, **options).last_hidden_state, patches, grid)


class HubVideoEncoder(HubEncoder):
    def __init__(self, description: Description, name: str | None) -> None:
        super().__init__(description, name)
        self.tubelet = self.model.config.tubelet_size

    def input_shape(self, wanted: tuple[int, int]) -> tuple[int, int]:
        # Both kinds number their positions over a square of one size.
        side = getattr(self.model.config, VIDEO_SIDES[self.kind])
        return side, side

    def forward(self, pixels: Tensor) -> Tokens:
        sequence = self.model(pixels).last_hidden_state
        return self._tokens(sequence, sequence.shape[1], grid_of(pixels.shape, self.patch))


def describe_image_encoder(name: str) -> Description:
    description = _describe(name)
    config = description["config"]
    if config["model_type"] == TIMM:
        is_vit = config["architecture"].startswith(("vit_", "deit", "eva02", "flexivit"))
        config["model_args"] = {**(config.get("model_args") or {}), "dynamic_img_size": True}
        config["model_args"].pop("num_classes", None)  # transformers passes its own.
    else:
        is_vit = {"patch_size", "num_attention_heads"} <= set(config) and "depths" not in config
    if not is_vit or config["model_type"] in VIDEO_SIDES:
        kind = config.get("architecture", config["model_type"])
        raise StaError(f"The image encoder must be a plain ViT of images, and {name} is a {kind}")
    if "mask_ratio" in config:
        config["mask_ratio"] = 0.0
    return description


def describe_video_encoder(name: str, frames: int) -> Description:
    description = _describe(name)
    config = description["config"]
    if (kind := config["model_type"]) not in VIDEO_SIDES:
        raise StaError(
            f"The video encoder must be a V-JEPA 2 or a VideoMAE, and {name} is a {kind}"
        )
    if frames % (tubelet := config["tubelet_size"]):
        raise StaError(f"{name} needs staformer.clip_frames to be a multiple of {tubelet}")
    if kind == "videomae":
        config["num_frames"] = frames  # Its positions are computed, not learned.
    return description


def train_last_blocks(model: nn.Module, count: int) -> None:
    """Freeze all but the last blocks and the norm after them."""
    model.requires_grad_(False)
    if not count:
        return
    modules = dict(model.named_modules())
    path = next(path for path in modules if path.rpartition(".")[2] in BLOCK_LISTS)
    for block in list(modules[path].children())[-count:]:
        block.requires_grad_(True)
    for name, module in modules.items():
        if name.rpartition(".")[2] in LAST_NORMS and not name.startswith(path):
            module.requires_grad_(True)


def _describe(name: str) -> Description:
    from transformers import AutoConfig

    folder = model_folder(name)
    try:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise StaError(f"{name} is not a model that transformers or timm knows: {error}") from error
    config = getattr(config, "vision_config", config)
    if config.model_type == TIMM:
        mean, std = config.pretrained_cfg["mean"], config.pretrained_cfg["std"]
    else:
        files = sorted(folder.glob("*preprocessor_config.json"))
        stated = json.loads(files[0].read_bytes()) if files else {}
        mean, std = stated.get("image_mean", IMAGENET_MEAN), stated.get("image_std", IMAGENET_STD)
    values = json.loads(config.to_json_string(use_diff=False))
    # Class names and local paths say nothing of its shape.
    for key in ("id2label", "label2id", "label_names", "label_descriptions", "_name_or_path"):
        values.pop(key, None)
    return {"config": {**values, "model_type": config.model_type}, "mean": mean, "std": std}
