"""The demo's own stages: write the world as Ego4D would ship it, and ingest it."""

from dataclasses import dataclass
from functools import cached_property, partial

from sta_core.datasets.ego4d import HAND_FILE, NARRATION_FILE, ingest_ego4d
from sta_core.datasets.ego4d_files import SPLIT_FILES
from sta_core.datasets.manifest import Manifest
from sta_core.datasets.manifest_folder import INDEX
from sta_core.evaluation.metric import top5_map
from sta_core.settings.pipeline import WorldSettings
from sta_core.store import files
from sta_core.store.keys import keyed_url
from sta_core.world import annotations
from sta_core.world.catalogue import VERSION
from sta_core.world.render import render
from sta_core.world.script import Script, video_name, write_script
from sta_tasks.jobs import Job, keyed_job


@dataclass(frozen=True)
class World:
    store: str
    settings: WorldSettings
    seed: int

    @property
    def root(self) -> str:
        return keyed_url(f"{self.store}/world", VERSION, self.settings, self.seed, suffix="")

    @property
    def manifest_url(self) -> str:
        # A manifest holds its videos' URLs, so a store that has moved needs a new one.
        return keyed_url(f"{self.store}/manifests", self.root, suffix="")

    @cached_property
    def counts(self) -> dict[str, int]:
        return {"train": self.settings.train_videos, "val": self.settings.val_videos}

    def jobs(self) -> list[Job]:
        folder = f"{self.root}/v2/annotations"
        names = (SPLIT_FILES["train"], SPLIT_FILES["val"], NARRATION_FILE, HAND_FILE)
        urls = tuple(f"{folder}/{name}" for name in names)
        jobs = [Job(urls, partial(self._annotate, urls))]
        for split, count in self.counts.items():
            for number in range(count):
                name = video_name(self.seed, split, number)
                url = f"{self.root}/v2/full_scale/{name}.mp4"
                jobs.append(Job((url,), partial(self._render, split, number, url), name))
        return jobs

    def ingest_job(self) -> Job:
        url = self.manifest_url
        return Job((f"{url}/{INDEX}",), lambda: ingest_ego4d(self.root).save(url))

    def baseline_job(self, manifest: Manifest) -> Job:
        def work(url: str) -> None:
            listing = annotations.random_listing(self._scripts("val"), self.seed)
            files.write_json(url, top5_map(listing, manifest.labels_of("val")))

        key = ("random listing", VERSION, self.settings, self.seed)
        return keyed_job(f"{self.store}/metrics", key, work, suffix=".json")

    def _scripts(self, split: str) -> list[Script]:
        visits = self.settings.visits
        return [write_script(self.seed, split, n, visits) for n in range(self.counts[split])]

    def _render(self, split: str, number: int, url: str) -> None:
        files.write_bytes(url, render(write_script(self.seed, split, number, self.settings.visits)))

    def _annotate(self, urls: tuple[str, ...]) -> None:
        train, val = self._scripts("train"), self._scripts("val")
        contents = (
            annotations.sta_file(train, "train"),
            annotations.sta_file(val, "val"),
            annotations.narration_file(train + val),
            annotations.scod_file(train),
        )
        for url, content in zip(urls, contents, strict=True):
            files.write_json(url, content)
