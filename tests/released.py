"""Small checkpoints with the authors' tensor names, and weights that follow from those names.

data/released.json has the names and shapes of the authors' own modules, built narrow and shallow.
data/released.npz has what those modules answered, with these weights, to these inputs.
"""

import functools
import json
import math
import zlib
from pathlib import Path

import numpy as np
import torch

DATA = Path(__file__).parent / "data"
STILL_SIZE = 160
PROPOSALS = [[3.0, 5, 40, 60], [20, 10, 200, 150], [100, 80, 130, 159], [0, 0, 213, 160]]
TARGET = {"boxes": [[30.0, 40, 120, 110]], "labels": [3], "verbs": [2], "ttcs": [0.7]}
TOKENS = [[0, 347, 21, 9, 77, 2], [0, 15, 2, 1, 1, 1]]


def generator(name):
    return np.random.default_rng(zlib.crc32(name.encode()))


def weight(name, shape):
    values = torch.from_numpy(generator(name).standard_normal(shape, np.float32))
    if len(shape) > 1 and name.endswith("weight"):
        # Box offsets stay small, so that boxes stay in the picture.
        return values / math.sqrt(math.prod(shape[1:])) * (0.1 if "bbox_pred" in name else 1)
    return values * 0.2 + name.endswith(("weight", "gamma"))


def pixels(name, *shape):
    return torch.from_numpy(generator(name).integers(0, 256, (*shape, 3), np.uint8))


def excerpt(tensor):
    """Values from all over it."""
    flat = tensor.detach().flatten()
    return flat[np.linspace(0, len(flat) - 1, min(len(flat), 300)).astype(int)].numpy()


def tensors(model, **shapes):
    """`shapes` replaces the first side of each tensor whose name holds the keyword."""
    layout = json.loads((DATA / "released.json").read_text())[model]
    for part, size in shapes.items():
        layout |= {name: [size, *shape[1:]] for name, shape in layout.items() if part in name}
    return {name: weight(name, shape) for name, shape in layout.items()}


class CfgNode(dict):
    """Lightning pickles the trainer's configuration beside the weights."""


def save_checkpoint(path, state):
    extras = {"hyper_parameters": {"cfg": CfgNode(A=CfgNode(B=Path("x")))}, "best": np.float64(5)}
    extras["callback"] = functools.partial(max, 1)
    torch.save({"state_dict": state, **extras}, path)
    return str(path)


def our_answers(model, still, clip):
    """STAformer's output at each stage that released.npz holds."""
    found = {}

    def keep(module, pick):
        module.register_forward_hook(lambda _, inputs, output: found.update(pick(output)))

    keep(model.image_encoder, lambda tokens: {"image_encoder": tokens.sequence})
    keep(model.video_encoder, lambda tokens: {"video_encoder": tokens.sequence})
    keep(model.pooling, lambda tokens: {"pooling": tokens.sequence[:, 1:]})
    keep(model.dual_attention, lambda pair: {"refined_image": pair[0].sequence})
    keep(model.video_smoothing, lambda video: {"refined_video": video})
    features = model.features(still, clip, tuple(still.shape[1:3]))
    found |= {f"level_{stride}": level for stride, level in features.levels.items()}
    counts = [3 * rows * columns for rows, columns in features.sizes]
    # The authors' order is by level, shape, value and pixel.
    levels = model.head.rpn.predictions(features)[0].split(counts)
    for name, values in (("objectness", slice(0, 1)), ("anchor_deltas", slice(1, 5))):
        found[name] = torch.cat(
            [
                level.unflatten(0, (-1, 3))[..., values].permute(1, 2, 0).flatten()
                for level in levels
            ]
        )
    found |= model.head.predict(features, torch.tensor([PROPOSALS]))._asdict()
    del found["ttc_logits"]
    return {**found, "scene": features.scene}, features
