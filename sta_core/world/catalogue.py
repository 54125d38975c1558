"""The generated world's places, objects and classes. Any change needs a new VERSION."""

from dataclasses import dataclass

from sta_core.classes import Classes

VERSION = 1
TEST_SEEDS = (101, 202, 303)

WIDTH, HEIGHT, FPS = 320, 240, 30
HAND_RADIUS = 13

Colour = tuple[int, int, int]


@dataclass(frozen=True)
class Look:
    """An object's appearance. `usual_verb` indexes the likelier of a place's two verbs."""

    shape: str
    colour: Colour
    usual_verb: int


@dataclass(frozen=True)
class Place:
    name: str
    colour: Colour
    verbs: tuple[str, str]
    nouns: tuple[str, ...]


# Nouns that share a look are never in the same place, so only the place tells them apart.
_LOOKS = {
    "salt sugar": Look("jar", (245, 245, 245), 0),
    "oil vinegar": Look("jar", (40, 170, 60), 1),
    "sponge cheese": Look("block", (250, 220, 40), 0),
    "apple tomato": Look("ball", (220, 35, 35), 0),
    "plate lid": Look("ring", (60, 220, 230), 1),
    "cup tin": Look("block", (40, 70, 225), 1),
    "bowl": Look("bowl", (225, 60, 210), 0),
    "pan": Look("ring", (25, 25, 25), 1),
    "lime": Look("ball", (165, 240, 60), 0),
    "cloth": Look("diamond", (120, 40, 190), 1),
    "funnel": Look("cone", (255, 125, 10), 0),
    "box": Look("diamond", (110, 55, 15), 1),
}
LOOKS = {noun: look for nouns, look in _LOOKS.items() for noun in nouns.split()}

_PLACES = (
    ("sink", (105, 135, 165), "wash take", "salt sponge apple plate bowl pan lime cloth"),
    ("stove", (90, 90, 95), "shake move", "salt oil tomato lid pan lime funnel box"),
    ("counter", (175, 175, 140), "cut open", "oil cheese tomato cup bowl lime cloth box"),
    ("table", (145, 105, 110), "take move", "sugar cheese plate cup bowl pan cloth funnel"),
    ("pantry", (105, 145, 110), "open wipe", "sugar vinegar apple tin bowl lime funnel box"),
    ("shelf", (165, 155, 185), "wipe shake", "vinegar sponge lid tin pan cloth funnel box"),
)
PLACES = tuple(
    Place(name, colour, (verbs.split()[0], verbs.split()[1]), tuple(nouns.split()))
    for name, colour, verbs, nouns in _PLACES
)
CLASSES = Classes(tuple(LOOKS), tuple(sorted({verb for place in PLACES for verb in place.verbs})))
