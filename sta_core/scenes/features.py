"""A feature head on each stream of a finished field, distilled from the masklets' embeddings."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sta_core.scenes.cameras import Cameras
from sta_core.scenes.field import Field
from sta_core.scenes.planes import Planes, network
from sta_core.scenes.rays import Rays, Rig, kept
from sta_core.settings.scenes import FeatureSettings

HIDDEN, SMOOTHING = 128, 0.01


class FeatureField(nn.Module):
    """It renders an embedding's coefficients in the orthonormal rows of `basis`.

    Each stream is asked once a ray, at its own surface. The background's features vary with time
    too: a sink stays still while what happens in it changes.
    """

    def __init__(self, field: Field, settings: FeatureSettings, basis: Tensor) -> None:
        super().__init__()
        self.field, self.basis = field.requires_grad_(False), nn.Buffer(basis)
        side, channels = settings.resolution, settings.channels
        self.planes = nn.ModuleList(Planes(axes, side, channels, field.knots) for axes in (3, 3, 2))
        self.heads = nn.ModuleList(network(channels, HIDDEN, len(basis)) for _ in self.planes)

    def forward(self, rays: Rays) -> tuple[Tensor, Tensor]:
        """Unit vectors, and the depth of what lies behind the actor."""
        with torch.no_grad():
            seen = self.field.eval()(rays)
            places = [self.field.locate(rays, d[:, None])[0] for d in seen.surface(seen.weights)]
        moments, mixed = self.field.moments(rays.times), rays.times.new_zeros(())
        streams = zip(self.planes, self.heads, [*places, rays.pixels.T], seen.shares, strict=True)
        for planes, head, where, share in streams:
            mixed = torch.addcmul(mixed, share[:, None], head(planes(where, moments)))
        return functional.normalize(mixed, dim=-1), seen.surface(seen.weights.sum(0))


class Distillation(nn.Module):
    """`labels` are [frames, H, W]. Label k > 0 has the k-th of its frame's `vectors`."""

    def __init__(
        self,
        field: Field,
        settings: FeatureSettings,
        cameras: Cameras,
        labels: np.ndarray,
        vectors: list[np.ndarray],
    ) -> None:
        super().__init__()
        table = torch.from_numpy(np.concatenate(vectors)).float()
        self.features = FeatureField(field, settings, basis := basis_of(table, settings.width))
        self.rig, self.rays, counts = Rig(cameras), settings.rays, [len(own) for own in vectors]
        self.labels = kept(torch.from_numpy(labels).view(-1))
        self.targets = kept(functional.normalize(table @ basis.T, dim=-1))
        self.starts = kept(torch.tensor(np.cumsum([0, *counts[:-1]])))
        areas = [
            np.bincount(own.ravel(), minlength=count + 1)[1:]
            for own, count in zip(labels, counts, strict=True)
        ]
        # By the pixel, a wall would outweigh everything that a hand holds.
        self.emphasis = kept(torch.tensor(np.concatenate(areas)).clamp(min=1).rsqrt())

    def losses(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        numbers = self.rig.draw(self.rays)
        labels = self.labels[numbers].long()
        rows = (self.starts[numbers // self.rig.area] + labels - 1).clamp(min=0)
        weights = self.emphasis[rows] * (labels > 0)
        errors = (self.features(self.rig(numbers))[0] - self.targets[rows]).square().sum(-1)
        roughness = torch.stack([planes.roughness() for planes in self.features.planes])  # type: ignore[operator]
        return {
            "features": (weights * errors).sum() / weights.sum().clamp(min=1e-9),
            "roughness": SMOOTHING * roughness.sum(),
        }


def basis_of(vectors: Tensor, width: int) -> Tensor:
    """The leading right singular vectors. Uncentred, so that cosines need no decoding."""
    directions = torch.linalg.eigh((vectors.T @ vectors).double()).eigenvectors
    return directions.flip(1)[:, :width].T.float().contiguous()
