"""The released STAformer's departures from its paper, and which of them are uncertain."""

from dataclasses import replace
from itertools import combinations

from sta_core.settings.models import Quirks

PUBLISHED = Quirks(
    raw_stills=True, padding=True, scrambled_pooling=True, sequential_attention=True, class_mlp=True
)
# No tensor's shape shows these. The first three could have changed since the checkpoint was
# made, and the code of the last is unreleased.
UNCERTAIN = ("raw_stills", "scrambled_pooling", "sequential_attention", "raw_video_tokens")
REPORTED_OVERALL = 5.50  # On all of Ego4D v2's validation split.


def alternatives(quirks: Quirks) -> list[Quirks]:
    """Every combination of the uncertain quirks, ordered by how many differ from `quirks`."""
    return [
        replace(quirks, **{name: not getattr(quirks, name) for name in changed})
        for count in range(len(UNCERTAIN) + 1)
        for changed in combinations(UNCERTAIN, count)
    ]
