"""An edit to the source computes again what it can change, and nothing else."""

import json
import re
import shutil
from pathlib import Path

import polars as pl
import pytest

from tests.helpers import ROOT, TINY, computed, predictions_of
from tests.processes import sta

PACKAGES = {"sta_core": "sta_core", "tasks": "sta_tasks", "flows": "sta_flows"}


@pytest.fixture
def checkout(tmp_path):
    """A copy of the source, which `PYTHONPATH` puts ahead of the installed one."""
    for folder, package in PACKAGES.items():
        shutil.copytree(ROOT / folder, tmp_path / "source" / package)
    return tmp_path / "source"


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new, 1))


def command(checkout, store, manifest, *words):
    options = ("--manifest", manifest, "--store", store, "--json")
    done = sta(*words, *TINY, *options, cwd=checkout.parent, PYTHONPATH=str(checkout))
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_comments_docstrings_layout_and_unrelated_code_cost_nothing(checkout, tiny_demo, store):
    head = checkout / "sta_core/staformer/selection.py"
    edit(head, "    nouns, verbs = found", "    # A remark.\n\n    nouns, verbs = found")
    edit(head, '"""`refine` turns', '"""Reworded. `refine` turns')
    edit(head, "REPEAT_WORTH = 0.5, 0.2", "REPEAT_WORTH = (\n    0.50,\n    0.2,\n)")
    edit(head, "def keep_best(", "def unused():\n    return 1\n\n\ndef keep_best(")
    edit(checkout / "sta_core/store/files.py", "MOST_LISTINGS = 8", "MOST_LISTINGS = 9")
    for words in (("run",), ("train", "all"), ("rebuild",)):
        assert computed(command(checkout, store, tiny_demo.manifest, *words, "--plan")) == set()


@pytest.mark.parametrize(
    ("file", "old", "new", "first"),
    [
        ("sta_core/staformer/selection.py", "0.5, 0.2", "0.5, 0.3", "candidates"),
        ("sta_core/fusion/fuse.py", "1.0, 1 / 270", "2.0, 1 / 270", "fusion"),
        ("sta_core/affordances/memory.py", "SHARPNESS = 2.0", "SHARPNESS = 3.0", "priors"),
        ("sta_tasks/hotspots.py", "self.points, self.seed", "self.points, 1", "hotspots"),
        ("sta_core/video/archive.py", "QUALITY, quality]", "QUALITY, quality - 9]", "frames"),
    ],
)
def test_an_edit_is_planned_from_its_own_stage_on(
    checkout, tiny_demo, store, file, old, new, first
):
    edit(checkout / file, old, new)
    stages = command(checkout, store, tiny_demo.manifest, "run", "--plan")["stages"]
    name, stage = next((name, stage) for name, stage in stages.items() if stage["computed"])
    assert (name, stage["why"]) == (first, ["the code changed"])
    assert "follows fusion" in stages["predictions"]["why"]


def test_an_edited_model_answers_on_a_warm_store_as_on_a_fresh_one(checkout, library, tmp_path):
    fresh, before = shutil.copytree(library.store, tmp_path / "fresh"), library.run()
    edit(checkout / "sta_core/staformer/selection.py", "logits.softmax(-1),", "logits.sigmoid(),")
    warm, cold = (command(checkout, at, library.manifest, "run") for at in (library.store, fresh))
    assert predictions_of(warm).equals(predictions_of(cold))
    assert predictions_of(warm)["score"].sum() != pytest.approx(
        predictions_of(before)["score"].sum()
    )
    assert computed(warm) == {"candidates", "fusion", "predictions", "submission", "report"}


def test_the_docs_new_stage_is_one_file_and_one_line(checkout, tiny_demo, store):
    module, line = re.findall(r"```\w+\n(.*?)```", (ROOT / "docs/stages.md").read_text(), re.S)
    (checkout / "sta_tasks/motion.py").write_text(module)
    assert line.count("\n") == 1
    edit(checkout / "sta_flows/inference.py", "refinements = [\n", f"refinements = [\n{line}")

    result = command(checkout, store, tiny_demo.manifest, "run", "workers=1")
    assert list(result["metrics"]) == ["model", "motion", "affordances", "hotspots", "fused"]
    assert not {"candidates", "priors", "hotspots"} & computed(result)
    assert len(pl.read_parquet(store / "motion/*.parquet")) == result["samples"]
    # Every factor is at most 1, so the best score of each sample can only fall.
    old, new = (
        table.group_by("uid").agg(pl.max("score")).sort("uid")["score"]
        for table in (pl.read_parquet(tiny_demo.predictions), predictions_of(result))
    )
    assert (new <= old + 1e-9).all()
    assert (new < 0.99 * old).any()
    assert "with motion" in Path(result["outputs"]["report"]).read_text()

    edit(checkout / "sta_tasks/motion.py", "(-distance)", "(-2 * distance)")
    assert "motion" in computed(command(checkout, store, tiny_demo.manifest, "run"))
    listed = sta("gc", "--store", store, "--keep", 1, "--json", PYTHONPATH=str(checkout)).stdout
    assert json.loads(listed)["folders"]["motion"]["files"] == 1
