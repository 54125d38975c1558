"""The paper's field: NeuralDiff's large networks, with a two-layer feature head on each stream."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from sta_core.scenes.cameras import Bounds
from sta_core.scenes.rays import Rays, kept, resample, weights_of

SAMPLES, POSITION, DIRECTION, TIME, APPEARANCE = 64, 10, 4, 17, 48
LEARNING_RATE, FEATURES, LEAST_BETA, SPARSITY = 5e-4, 768, 0.03, 0.01


def encode(values: Tensor, octaves: int) -> Tensor:
    angles = (values[..., None] * 2 ** torch.arange(octaves, device=values.device)).flatten(-2)
    return torch.cat([values, angles.sin(), angles.cos()], -1)


def layers(inputs: int, width: int, count: int) -> nn.Sequential:
    linear = (nn.Linear(width if depth else inputs, width) for depth in range(count))
    return nn.Sequential(*(part for layer in linear for part in (layer, nn.ReLU(inplace=True))))


def joined(samples: Tensor, *codes: Tensor) -> Tensor:
    """Each sample's values, then its ray's."""
    spread = (code[:, None].expand(-1, samples.shape[1], -1).to(samples.dtype) for code in codes)
    return torch.cat([samples, *spread], -1)


class Static(nn.Module):
    def __init__(self, codes: int) -> None:
        super().__init__()
        inputs = 3 + 6 * POSITION
        self.first, self.second = layers(inputs, 256, 4), layers(256 + inputs, 256, 4)
        self.density, self.summary = nn.Linear(256, 1), nn.Linear(256, 256)
        self.shading, self.colour = layers(256 + codes, 128, 1), nn.Linear(128, 3)

    def forward(self, positions: Tensor, *codes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The trunk's summary, the last hidden layer, and raw colour with density."""
        early = self.first(positions)
        trunk = self.second(torch.cat([early, positions.to(early.dtype)], -1))
        hidden = self.shading(joined(summary := self.summary(trunk), *codes))
        return summary, hidden, torch.cat([self.colour(hidden), self.density(trunk)], -1).float()


class NeuralDiff(nn.Module):
    """`times` are the training frames'. Another frame borrows the nearest one's appearance."""

    def __init__(self, bounds: Bounds, times: Tensor) -> None:
        super().__init__()
        self.bounds, view = bounds, 3 + 6 * DIRECTION
        self.middle, self.between = (
            kept(torch.tensor(bounds.middle)),
            kept((times[1:] + times[:-1]) / 2),
        )
        self.coarse, self.fine = Static(view), Static(view + APPEARANCE)
        self.appearance, self.time = nn.Embedding(len(times), APPEARANCE), nn.Linear(21, TIME)
        self.objects, self.actor = (
            layers(256 + TIME, 128, 4),
            layers(3 + 6 * POSITION + TIME, 128, 4),
        )
        self.outputs = nn.ModuleList(nn.Linear(128, 5) for _ in range(2))
        self.heads = nn.ModuleList(
            nn.Sequential(layers(128, 128, 1), nn.Linear(128, FEATURES)) for _ in range(3)
        )

    def forward(self, rays: Rays) -> dict[str, Tensor]:
        near, span, count = self.bounds.near, self.bounds.far - self.bounds.near, len(rays.times)
        view = encode(functional.normalize(rays.directions, dim=-1), DIRECTION)
        offsets = torch.rand(count, SAMPLES, device=view.device) if self.training else 0.5
        even = ((torch.arange(SAMPLES, device=view.device) + offsets) / SAMPLES).expand(count, -1)
        raw = self.coarse(encode(rays.at(near + span * even) - self.middle, POSITION), view)[2]
        rough = weights_of(functional.softplus(raw[..., 3]) * span / SAMPLES)
        places = torch.cat([even, resample(rough.detach() + 1e-5, SAMPLES, self.training)], 1)
        depths = near + span * places.sort().values
        look = self.appearance(torch.bucketize(rays.times, self.between))
        when = self.time(encode(rays.times[:, None] * 2 * math.pi / self.bounds.seconds, 10))
        summary, hidden, still = self.fine(
            encode(rays.at(depths) - self.middle, POSITION), view, look
        )
        # In the camera's frame, up to a scaling of x and y.
        own = functional.pad(rays.pixels / 2, (0, 1), value=1.0)[:, None] * depths[..., None]
        moving = [
            self.objects(joined(summary, when)),
            self.actor(joined(encode(own, POSITION), when)),
        ]
        dynamic = torch.stack([out(h) for out, h in zip(self.outputs, moving, strict=True)]).float()
        streams = torch.cat([still[None], dynamic[..., :4]])
        densities = functional.softplus(streams[..., 3])
        total = densities.sum(0) + 1e-9
        weights = weights_of(total * depths.diff(append=depths[:, -1:])) * densities / total
        return {
            "coarse": (rough[..., None] * raw[..., :3].sigmoid()).sum(1),
            "colours": (weights[..., None] * streams[..., :3].sigmoid()).sum((0, 2)),
            "beta": (weights[1:] * functional.softplus(dynamic[..., 4])).sum((0, 2)) + LEAST_BETA,
            "densities": densities,
            "weights": weights,
            "hidden": [hidden, *moving],
        }

    def losses(self, rays: Rays, colours: Tensor) -> dict[str, Tensor]:
        """Of colour alone, so the feature heads cost it no time."""
        seen = self(rays)
        return {
            "coarse": (seen["coarse"] - colours).square().mean() / 2,
            "colour": ((seen["colours"] - colours) / seen["beta"][:, None]).square().mean() / 2,
            "beta": seen["beta"].log().mean(),
            "sparsity": SPARSITY * seen["densities"][1:].mean((1, 2)).sum(),
        }

    def features(self, rays: Rays) -> Tensor:
        seen = self(rays)
        streams = zip(seen["weights"], self.heads, seen["hidden"], strict=True)
        mixed = sum(weights[:, None] @ head(hidden) for weights, head, hidden in streams)
        return functional.normalize(mixed[:, 0].float(), dim=-1)
