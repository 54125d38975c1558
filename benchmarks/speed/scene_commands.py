"""The `sta scene` commands on the generated room. As a program, it is `sta` with the stand-ins."""

import pickle
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from benchmarks.scene_files import stand_ins, write_room
from benchmarks.scene_room import ACTIONS, SECONDS, film
from benchmarks.speed.interfaces import Command
from sta_flows import cli, scene

FRAMES, HEIGHT, STEPS = 80, 45, 50


def commands(folder: str, scale: float, seed: int) -> Iterator[Command]:
    """The field trains for as many steps at any `scale`, as it does for users."""
    from benchmarks.speed.scene import room_settings

    footage = film(frames := round(FRAMES * scale), HEIGHT, seed)
    (kept := Path(folder, "footage.pickle")).write_bytes(pickle.dumps(footage))
    video, own = write_room(Path(folder, "room"), "room", footage)
    steps = (f"scene.{part}.steps={STEPS}" for part in ("field", "features"))
    settings = (*room_settings(), *own, *steps, f"scene.fps={frames / SECONDS}")
    out, store, picture = (f"{folder}/{name}" for name in ("scene", "store", "search.png"))
    _, _, text, sound, _ = ACTIONS[0]

    def command(verb: str, words: tuple[str, ...], call: Callable[[], Any]) -> Command:
        program = (sys.executable, "-m", __name__, str(kept))
        return Command(f"scene {verb}", ("scene", verb, *words), stand_ins(footage)(call), program)

    yield command(
        "build",
        (str(video), *settings, "--out", out, "--store", store),
        lambda: scene.build(video, *settings, out=out, store=store),
    )
    yield command(
        "search",
        (out, text, "--sound", sound, "--out", picture),
        lambda: scene.search(out, text, sounds=[sound], out=picture),
    )
    yield command("evaluate", (out,), lambda: scene.evaluate([out]))


if __name__ == "__main__":
    with stand_ins(pickle.loads(Path(sys.argv.pop(1)).read_bytes())):
        cli.main()
