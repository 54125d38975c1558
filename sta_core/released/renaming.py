"""Map the authors' state dict keys to ours, strictly: each is used, or dropped by a rule."""

import logging
import re
from collections.abc import Sequence

from torch import Tensor, nn

from sta_core.errors import StaError, raise_faults
from sta_core.settings.models import TowerSettings
from sta_core.training.checkpoints import fill

log = logging.getLogger(__name__)
# A pattern for the start of a name, and what replaces it. None drops the tensor.
Rule = tuple[str, str | None]
HEAD_WIDTH = 64  # Of one attention head, in DINOv2, EgoVLPv2 and RoBERTa alike.


class Source:
    """A released state dict to convert. `url` and `kind` name it in errors."""

    def __init__(self, url: str, kind: str, tensors: dict[str, Tensor]) -> None:
        self.url, self.kind, self.tensors = url, kind, tensors

    def size(self, name: str, axis: int = 0) -> int:
        if name not in self.tensors or self.tensors[name].ndim <= axis:
            raise StaError(f"{self.url} is not {self.kind}: it has no {name}")
        return self.tensors[name].shape[axis]

    def depth(self, blocks: str) -> int:
        inside = (name.removeprefix(blocks) for name in self.tensors if name.startswith(blocks))
        return len({name.partition(".")[0] for name in inside})

    def tower(self, prefix: str) -> TowerSettings:
        stem = f"{prefix}patch_embed.proj.weight"
        width, depth = self.size(stem), self.depth(f"{prefix}blocks.")
        return TowerSettings(width, depth, max(width // HEAD_WIDTH, 1), self.size(stem, 3))

    def fill[M: nn.Module](self, model: M, rules: Sequence[Rule]) -> M:
        """Rename the tensors by `rules` and load them into `model`, reporting every mismatch."""
        places, moved, faults, dropped = model.state_dict(), {}, [], 0
        for name, tensor in self.tensors.items():
            rule = next((rule for rule in rules if re.match(rule[0], name)), None)
            if rule is None:
                faults.append(f"{name} is unknown")
            elif rule[1] is None:
                dropped += 1
            elif (new := re.sub(rule[0], rule[1], name, count=1)) in moved:
                faults.append(f"{name} repeats another tensor")
            elif not is_finite(tensor):
                faults.append(f"{name} is not finite")
            else:
                # A 1x1 convolution is a linear layer, and tables have no batch axis here.
                fits = new in places and places[new].squeeze().shape == tensor.squeeze().shape
                moved[new] = tensor.reshape(places[new].shape) if fits else tensor
        raise_faults(f"{self.url} is not {self.kind} as its authors' code writes it", faults)
        fill(model, moved, self.url)
        log.info("Took %d tensors, and left %d that prediction never uses", len(moved), dropped)
        return model


def is_finite(tensor: Tensor) -> bool:
    """Check for NaN and infinity in chunks: `isfinite` takes nearly twice its input's memory."""
    return all(piece.isfinite().all() for piece in tensor.flatten().split(2**20))


def tower_rules(theirs: str, ours: str) -> list[Rule]:
    """Renaming rules for EgoVLPv2's video tower, less its cross-modal layers and ImageNet head."""
    names = {
        "cls_token": "class_token",
        "pos_embed": "positions.table",
        "temporal_embed": "times",
        "patch_embed.proj.": "stem.",
        "norm.": "norm.",
    }
    in_blocks = {
        "norm1.": "space_norm.",
        "norm2.": "mlp_norm.",
        "norm3.": "time_norm.",
        "attn.": "space.",
        "timeattn.": "time.",
        "mlp.fc1.": "mlp.0.",
        "mlp.fc2.": "mlp.2.",
    }
    return [
        (rf"{re.escape(theirs)}(blocks\.\d+\.attn\.\w+_i2t|head\.)", None),
        *literal_rules(theirs, ours, names),
        *(
            (rf"{re.escape(theirs)}(blocks\.\d+\.){re.escape(old)}", rf"{ours}\g<1>{new}")
            for old, new in in_blocks.items()
        ),
    ]


def literal_rules(theirs: str, ours: str, names: dict[str, str]) -> list[Rule]:
    return [(re.escape(theirs + old), ours + new) for old, new in names.items()]
