"""How STAformer predicts, and what is kept of it."""

from dataclasses import dataclass
from typing import Literal

from sta_core.settings.fields import Section, setting


@dataclass(frozen=True)
class CandidateSettings(Section):
    submission: str = setting("", "Another method's submission, to use in STAformer's place")
    proposals: int = setting(120, "Best proposals stored for each sample", gt=0)
    nouns: int = setting(5, "Likeliest nouns of a proposal whose own boxes are stored", gt=0)
    flip: bool = setting(False, "Also predict on mirrored frames, and merge the two")
    batch_size: int = setting(
        0, "Samples that STAformer takes at once; 0 suits it to the device and the still", ge=0
    )
    precision: Literal["auto", "bf16", "fp32"] = setting(
        "auto", "`auto` is bf16 where the device has it, but fp32 for imported weights on a CPU"
    )
