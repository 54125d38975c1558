"""A radiance field of three streams: the background, moving objects and the actor.

The streams and their mixing are NeuralDiff's (Tschernezki et al., 3DV 2021). Planes take the place
of its large networks.
"""

import math
from dataclasses import asdict
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sta_core.scenes.cameras import Bounds
from sta_core.scenes.planes import Planes, network
from sta_core.scenes.rays import Rays, kept, resample, weights_of
from sta_core.settings.scenes import FieldSettings

HIDDEN, PROPOSAL_CHANNELS = 32, 4
# The share of a plane's width that is left for the world outside the bounds.
MARGIN = 0.15
# How many samples ignore the proposal, for each that follows it: in training, and afterwards.
EXPLORATION = {True: 0.15, False: 0.02}
# Raw densities at the start. The background has the first claim on everything.
OBJECTS_START, ACTOR_START = -1.0, -3.0
# The objects fade in over this share of the steps, or they would take what stands still too.
FADE, FADE_FROM = 0.2, -8.0
# In medians of the squared error of the scene without its objects: where that error starts to
# count for less, and where a pixel is as likely as not to show an object.
OUTLIER, MOVED = 4.0, 12.0
LOSS_WEIGHTS = {
    "colour": 1.0,
    "still": 1.0,
    "moved": 0.003,
    "proposal": 0.01,
    "spread": 0.002,
    "actor": 0.001,
    "haze": 0.019,
    "roughness": 0.005,
    "actor_roughness": 0.3,
}


class Rendered(NamedTuple):
    """`weights` are [2, rays, samples], for the background and the objects, behind the actor.

    `places` are the `depths` in 0 to 1. `still` is the colour without the objects.
    """

    colours: Tensor
    still: Tensor
    actor: Tensor
    weights: Tensor
    depths: Tensor
    places: Tensor
    proposed: Tensor

    @property
    def shares(self) -> Tensor:
        """[3, rays]: the masks of the background, the objects and the actor."""
        return torch.cat([self.weights.sum(-1) * (1 - self.actor), self.actor[None]])

    def surface(self, weights: Tensor) -> Tensor:
        """The depth at which half of these weights, [..., rays, samples], is passed."""
        totals = weights.cumsum(-1)
        middle = (totals < totals[..., -1:] / 2).sum(-1, keepdim=True)
        return self.depths.expand_as(weights).gather(-1, middle)[..., 0]


class Field(nn.Module):
    def __init__(self, settings: FieldSettings, bounds: Bounds) -> None:
        super().__init__()
        self.settings, self.bounds = settings, bounds
        self.backbone = asdict(bounds)  # A checkpoint keeps it.
        self.middle = kept(torch.tensor(bounds.middle))
        self.to_box = kept(torch.tensor(bounds.to_box))
        self.trained = nn.Buffer(torch.zeros(()))  # The share of the steps that is done.
        self.knots = knots = math.ceil(bounds.seconds * settings.knots) + 1
        side, channels = settings.resolution, settings.channels
        self.proposal = Planes(3, side // 4, PROPOSAL_CHANNELS, knots)
        self.proposal_head = nn.Linear(PROPOSAL_CHANNELS, 1)
        self.background = nn.ModuleList(Planes(3, side // step, channels) for step in (4, 1))
        self.objects = Planes(3, side // 4, channels, knots)
        # What is fixed to the camera shows no parallax, so no loss could give it a depth: the actor
        # is one sheet in front of the rest. It is coarse and stiff, or it could copy any video.
        self.actor = Planes(2, settings.size // 4, channels, max(knots // 2, 2))
        self.heads = nn.ModuleList(network(n * channels, HIDDEN, 4) for n in (2, 1, 1))

    def forward(self, rays: Rays) -> Rendered:
        proposed = self._propose(rays)
        probabilities = proposed.detach() + EXPLORATION[self.training] / self.settings.bins
        edges = resample(probabilities, self.settings.samples + 1, self.training)
        places, lengths = (edges[:, 1:] + edges[:, :-1]) / 2, edges.diff()
        where, when = self.locate(rays, depths := self._depths(places))
        room = self.heads[0](torch.cat([planes(where, when) for planes in self.background], 1))
        raw = torch.stack([room, self.heads[1](self.objects(where, when))]).view(
            2, *places.shape, 4
        )
        start = OBJECTS_START + FADE_FROM * (1 - self.trained / FADE).clamp(min=0)
        densities = _density(torch.stack([raw[0, ..., 3], raw[1, ..., 3] + start]))
        total, tints = densities.sum(0), raw.sigmoid()[..., :3]
        weights = weights_of(total * lengths) * densities / total
        behind = (weights[..., None] * tints).sum((0, 2))
        unmoved = (weights_of(densities[0] * lengths)[..., None] * tints[0]).sum(1)
        sheet = self.heads[2](self.actor(rays.pixels.T, self.moments(rays.times)))
        actor, skin = (sheet[:, 3] + ACTOR_START).sigmoid(), sheet[:, :3].sigmoid()
        colours, still = (torch.lerp(rest, skin, actor[:, None]) for rest in (behind, unmoved))
        return Rendered(colours, still, actor, weights, depths, places, proposed)

    def losses(self, rays: Rays, colours: Tensor) -> dict[str, Tensor]:
        """The scene without its objects is fitted robustly, and they get what it cannot explain."""
        seen, count = self(rays), self.settings.bins
        self.trained.add_(1 / self.settings.steps)
        errors = (seen.still - colours).square().mean(-1)
        usual = errors.detach().median(0).values + 1e-5
        unmoved = 1 / (1 + (errors.detach() / (MOVED * usual)).square())
        weights, room = seen.weights.sum(0), seen.weights[0].sum(-1).clamp(0, 1)
        foreseen = seen.proposed.gather(1, (seen.places * count).long().clamp(max=count - 1))
        centre = (weights * seen.places).sum(-1, keepdim=True)
        # A half-clear actor can mimic an opaque one, so haze costs more as training goes on.
        lateness = 0.2 + 0.8 * (self.trained / 0.7).clamp(max=1).square()
        terms = {
            "colour": (seen.colours - colours).square(),
            "still": OUTLIER * usual * (errors / (OUTLIER * usual)).log1p(),
            "moved": -torch.lerp((1.001 - room).log(), (room + 1e-4).log(), unmoved),
            "proposal": -(weights.detach() * (foreseen + 1e-4).log()).sum(-1),
            "spread": (weights * (seen.places - centre).abs()).sum(-1),
            "actor": seen.actor,
            "haze": lateness * seen.actor * (1 - seen.actor),
            "roughness": self.objects.roughness() + self.proposal.roughness(),
            "actor_roughness": self.actor.roughness(),
        }
        return {name: LOSS_WEIGHTS[name] * term.mean() for name, term in terms.items()}

    def locate(self, rays: Rays, depths: Tensor) -> tuple[Tensor, Tensor]:
        """Samples at [rays, samples] depths, in the planes' terms: [3, N] and [N]."""
        origins = self.to_box @ (rays.origins - self.middle).T
        directions = self.to_box @ rays.directions.T
        boxed = torch.addcmul(origins[..., None], directions[..., None], depths).flatten(1)
        inside = boxed.clamp(-1, 1)
        where = torch.lerp(inside, nn.functional.softsign(boxed - inside), MARGIN)
        return where, self.moments(rays.times)[:, None].expand_as(depths).flatten()

    def moments(self, times: Tensor) -> Tensor:
        return times * (2 / self.bounds.seconds) - 1

    def _propose(self, rays: Rays) -> Tensor:
        """The weights of equal bins, from a small model of both volumes' density."""
        count = self.settings.bins
        bins = (torch.arange(count, device=rays.times.device) + 0.5) / count
        where, when = self.locate(rays, self._depths(bins).expand(len(rays.times), -1))
        raw = self.proposal_head(self.proposal(where, when)).view(-1, count)
        return weights_of(_density(raw) / count)

    def _depths(self, places: Tensor) -> Tensor:
        """Equal steps from 0 to 1 multiply the depth by equal factors."""
        return self.bounds.near * torch.exp(places * math.log(self.bounds.far / self.bounds.near))


def _density(raw: Tensor) -> Tensor:
    return raw.clamp(-15, 12).exp()
