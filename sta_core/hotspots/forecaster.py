"""A transformer over frame, hand and object tokens, with CVAEs for hand paths and the contact.

It follows Liu et al. (CVPR 2022), but draws a path's four points at once, not one by one.
"""

from typing import Any

import torch
from torch import Tensor, nn

from sta_core.encoders.layers import Positions, mlp
from sta_core.encoders.trunks import Trunk
from sta_core.settings.models import HAND_SLOTS, PATH_STEPS, ForecasterSettings

# Offsets are fractions of the frame; this brings a typical reach near 1.
REACH = 0.25
# The deviation of a point around its decoded place, which sets the loss against the KL term.
POINT_NOISE = 0.02
FRAME_GRID = (2, 2)


class Cvae(nn.Module):
    """A conditional VAE that generates `count` 2-D offsets from a context vector."""

    def __init__(self, context: int, count: int, width: int, latent: int) -> None:
        super().__init__()
        self.posterior = mlp(context + 3 * count, 2 * width, 2 * latent)
        self.decoder = mlp(context + latent, 2 * width, 2 * count)

    def decode(self, context: Tensor, latent: Tensor) -> Tensor:
        return self.decoder(torch.cat([context, latent], -1)).float().unflatten(-1, (-1, 2)) * REACH

    def reconstruct(self, context: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The decoded offsets, their error and the KL term. NaN marks an unknown offset."""
        known, offsets = offsets[..., :1].isfinite(), offsets.nan_to_num()
        observed = torch.cat([offsets / REACH, known], -1).flatten(-2)
        mean, log_variance = self.posterior(torch.cat([context, observed], -1)).float().chunk(2, -1)
        decoded = self.decode(context, mean + torch.randn_like(mean) * (log_variance / 2).exp())
        error = ((decoded - offsets) * known / POINT_NOISE).square().sum(-1).mean(-1)
        divergence = (mean.square() + log_variance.exp() - 1 - log_variance).sum(-1)
        return decoded, error.sum() / (2 * len(context)), divergence.sum() / (2 * len(context))


class Forecaster(nn.Module):
    """Takes the last `frame`, uint8, `hands`, [N, T, 2, 4], and that frame's `objects`, [N, K, 4].

    A box is its centre and size in fractions of the frame, and all zeros where there is none.
    Each sample needs a hand in at least one frame.
    """

    def __init__(
        self, settings: ForecasterSettings, backbone: dict[str, Any] | None = None
    ) -> None:
        super().__init__()
        self.settings, width = settings, settings.width
        self.trunk = Trunk(settings.trunk, backbone)
        self.backbone = self.trunk.backbone
        self.frame, self.places = (
            nn.Linear(self.trunk.widths[0], width),
            Positions(FRAME_GRID, width),
        )
        self.hand, self.object = mlp(settings.frames * 7, width, width), mlp(6, width, width)
        layer = nn.TransformerEncoderLayer(
            width, settings.heads, 4 * width, dropout=0.0, batch_first=True, norm_first=True
        )
        self.encoder = nn.TransformerEncoder(
            layer, settings.depth, nn.LayerNorm(width), enable_nested_tensor=False
        )
        self.paths = Cvae(width, PATH_STEPS, width, settings.latent)
        self.contact = Cvae(width + HAND_SLOTS * PATH_STEPS * 2, 1, width, settings.latent)

    def losses(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """`paths` is [N, 2, PATH_STEPS, 2] and `contact` [N, 2], with NaN where unknown."""
        summary, hands, origin = self._encode(batch["frame"], batch["hands"], batch["objects"])
        last = batch["hands"][:, -1, :, None]
        paths, path_error, path_kl = self.paths.reconstruct(hands, batch["paths"] - last[..., :2])
        context = _with_paths(summary, paths.detach(), last)
        _, error, divergence = self.contact.reconstruct(
            context, (batch["contact"] - origin)[:, None]
        )
        return {"paths": path_error, "contact": error, "kl": path_kl + divergence}

    def draw(
        self, frame: Tensor, hands: Tensor, objects: Tensor, noise: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Contacts, [N, P, 2], and paths, [N, P, 2, PATH_STEPS, 2], NaN for a hand out of sight.

        `noise` is standard normal, [N, P, 3, latent]: for each hand, and for the contact.
        """
        summary, tokens, origin = self._encode(frame, hands, objects)
        count, last = noise.shape[1], hands[:, None, -1, :, None]
        paths = self.paths.decode(tokens[:, None].expand(-1, count, -1, -1), noise[:, :, :-1])
        context = _with_paths(summary[:, None].expand(-1, count, -1), paths, last)
        contacts = origin[:, None] + self.contact.decode(context, noise[:, :, -1])[:, :, 0]
        return contacts.clamp(0, 1), torch.where(
            last[..., 2:3] > 0, last[..., :2] + paths, torch.nan
        )

    def _encode(self, frame: Tensor, hands: Tensor, objects: Tensor) -> tuple[Tensor, ...]:
        """Return a summary token, a token for each hand, and the hands' last position."""
        seen = hands[..., 2:3] > 0
        last = (seen.any(2)[..., 0].cumsum(1)).argmax(1)
        rows = torch.arange(len(hands), device=hands.device)
        origin = hands[rows, last, :, :2].sum(1) / seen[rows, last].sum(1)
        tracks = (
            torch.cat([_box_features(hands, origin[:, None, None], 4 / REACH), seen], -1) * seen
        )
        regions = nn.functional.adaptive_avg_pool2d(self.trunk(frame)[0], FRAME_GRID).flatten(2).mT
        scene = nn.functional.pad(self.frame(regions), (0, 0, 1, 0)) + self.places(FRAME_GRID)
        tokens = [
            self.hand(tracks.transpose(1, 2).flatten(2)),
            scene,
            self.object(_box_features(objects, origin[:, None], 1 / REACH)),
        ]
        present = [seen.any(1)[..., 0], seen.new_ones(scene.shape[:2]), objects[..., 2] > 0]
        encoded = self.encoder(torch.cat(tokens, 1), src_key_padding_mask=~torch.cat(present, 1))
        return encoded[:, HAND_SLOTS], encoded[:, :HAND_SLOTS], origin


def _with_paths(summary: Tensor, paths: Tensor, last: Tensor) -> Tensor:
    return torch.cat([summary, (paths * (last[..., 2:3] > 0) / REACH).flatten(-3)], -1)


def _box_features(boxes: Tensor, origin: Tensor, gain: float) -> Tensor:
    """Box features: the centre relative to `origin`, the absolute centre, and the size."""
    centres = boxes[..., :2]
    return torch.cat([(centres - origin) * gain, 2 * centres - 1, boxes[..., 2:]], dim=-1)
