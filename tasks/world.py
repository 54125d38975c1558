"""The demo's own stages: write the world as Ego4D would ship it, and ingest it."""

from functools import cached_property

from sta_core.datasets.ego4d import HAND_FILE, NARRATION_FILE, ingest_ego4d
from sta_core.datasets.ego4d_files import SPLIT_FILES
from sta_core.datasets.manifest import Manifest
from sta_core.datasets.manifest_folder import INDEX
from sta_core.evaluation.metric import top5_map
from sta_core.settings.pipeline import WorldSettings
from sta_core.store import files
from sta_core.store.keys import keyed_url
from sta_core.world import annotations
from sta_core.world.render import render
from sta_core.world.script import Script, video_name, write_script
from sta_tasks.engine.stage import DRIVER, Stage, setting
from sta_tasks.engine.versions import code_of

ANNOTATION_FILES = (SPLIT_FILES["train"], SPLIT_FILES["val"], NARRATION_FILE, HAND_FILE)


class World(Stage):
    """One `file` of the world: an annotation file, or a video by its split and number."""

    name, output, kept, item_seconds = "world", "", True, 0.5
    file: str | tuple[str, int]
    settings: WorldSettings = setting("world")
    seed: int = setting("seed")

    @staticmethod
    def files(settings: WorldSettings) -> list[str | tuple[str, int]]:
        counts = {"train": settings.train_videos, "val": settings.val_videos}
        return [*ANNOTATION_FILES, *((split, n) for split in counts for n in range(counts[split]))]

    @cached_property
    def root(self) -> str:
        return keyed_url(f"{self.store}/world", code_of(World), self.settings, self.seed, suffix="")

    @cached_property
    def url(self) -> str:
        if isinstance(self.file, str):
            return f"{self.root}/v2/annotations/{self.file}"
        return f"{self.root}/v2/full_scale/{video_name(self.seed, *self.file)}.mp4"

    def scripts(self, split: str) -> list[Script]:
        count = getattr(self.settings, f"{split}_videos")
        return [write_script(self.seed, split, n, self.settings.visits) for n in range(count)]

    def run(self) -> None:
        if not isinstance(self.file, str):
            script = write_script(self.seed, *self.file, self.settings.visits)
            return files.write_bytes(self.url, render(script))
        train, val = self.scripts("train"), self.scripts("val")
        contents = (
            lambda: annotations.sta_file(train, "train"),
            lambda: annotations.sta_file(val, "val"),
            lambda: annotations.narration_file(train + val),
            lambda: annotations.scod_file(train),
        )
        return files.write_json(self.url, contents[ANNOTATION_FILES.index(self.file)]())


class Ingest(Stage):
    name, output, resource, kept = "ingest", "", DRIVER, True
    world: tuple[World, ...]

    @cached_property
    def manifest(self) -> str:
        # A manifest holds its videos' URLs, so a store that has moved needs a new one.
        edited = [code] if (code := code_of(Ingest)) != 1 else []
        return keyed_url(f"{self.store}/manifests", self.world[0].root, *edited, suffix="")

    @cached_property
    def url(self) -> str:
        return f"{self.manifest}/{INDEX}"

    def run(self) -> None:
        ingest_ego4d(self.world[0].root).save(self.manifest)


class RandomListing(Stage):
    """The score of listing every true object of the val split in random order."""

    name, folder, output, resource = "baseline", "metrics", ".json", DRIVER
    ingest: Ingest

    def run(self) -> None:
        world, labels = self.ingest.world[0], Manifest.load(self.ingest.manifest).labels_of("val")
        listing = annotations.random_listing(world.scripts("val"), world.seed)
        files.write_json(self.url, top5_map(listing, labels))
