"""SAM 2 through transformers: masks from point prompts, and their tracks."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from sta_core.encoders.hub import load_pretrained, model_folder
from sta_core.encoders.pixels import normalise, resize

PROMPTS_AT_ONCE = 32
# SAM's stability score compares the mask at these two logits.
STABILITY_OFFSET = 1.0


class Sam(nn.Module):
    """Frames are uint8 [H, W, 3], stretched to a square. Masks are logits, `side` square."""

    def __init__(self, name: str, size: int) -> None:
        from transformers import Sam2VideoConfig, logging

        super().__init__()
        logging.set_verbosity_error()
        config = Sam2VideoConfig.from_pretrained(model_folder(name))
        config.image_size = config.prompt_encoder_config.image_size = size
        config.vision_config.backbone_feature_sizes = [[size // step] * 2 for step in (4, 8, 16)]
        config.memory_attention_rope_feat_sizes = [size // 16] * 2
        self.model = load_pretrained("Sam2VideoModel", name, config=config)
        self.size, self.side = size, size // 4

    def propose(self, frame: Tensor, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Three masks for each x, y in 0 to 1, with their predicted IoU and their stability."""
        model, found = self.model, []
        *fine, coarse = model.get_image_embeddings(self._pixels(frame))
        positions = model.get_image_wide_positional_embeddings()
        for some in (points * self.size).split(PROMPTS_AT_ONCE):
            labels = torch.ones(1, len(some), 1, dtype=torch.int, device=some.device)
            sparse, dense = model.get_prompt_embeddings(some[None, :, None], labels)
            logits, quality, *_ = model.mask_decoder(coarse, positions, sparse, dense, True, fine)
            logits = logits.flatten(0, 2)
            core, halo = ((logits > sign * STABILITY_OFFSET).sum((1, 2)) for sign in (1, -1))
            found.append((logits > 0, quality.flatten().float(), core / halo.clamp(min=1)))
        masks, quality, stability = (torch.cat(parts) for parts in zip(*found, strict=True))
        return masks, quality, stability

    def follow(self, frame: Tensor, masks: Tensor) -> Callable[[Tensor], Tensor]:
        """A function to call on each later frame in turn, which gives these masks' logits there."""
        from transformers import Sam2VideoInferenceSession

        device = frame.device
        session = Sam2VideoInferenceSession(
            inference_device=device,
            inference_state_device=device,
            video_storage_device=device,
            dtype=torch.float32,
        )
        prompts = functional.interpolate(masks[:, None].float(), self.size, mode="bilinear") > 0.5
        for number, prompt in enumerate(prompts):
            session.add_mask_inputs(session.obj_id_to_idx(number), 0, prompt[None])
        session.obj_with_new_inputs = list(range(len(masks)))

        def step(frame: Tensor) -> Tensor:
            return self.model(session, frame=self._pixels(frame)).pred_masks[:, 0].float()

        step(frame)
        return step

    def _pixels(self, frame: Tensor) -> Tensor:
        return resize(normalise(frame[None]), (self.size, self.size))
