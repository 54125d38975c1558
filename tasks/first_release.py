"""Find the weights and the training states that the first release stored under its own keys."""

from dataclasses import asdict, replace
from typing import Any

from sta_core.classes import Classes
from sta_core.settings.models import IMPORTED, SMALL
from sta_core.store import files, runs
from sta_core.store.keys import key_of, table_key
from sta_tasks import training
from sta_tasks.engine.versions import code_of
from sta_tasks.hotspots import Futures, Hands


def with_earlier_work[T: training.Training](unit: T) -> T:
    """Its keys left out the precision and the micro-batch, so its records must agree on those."""
    if code_of(type(unit)) != 1:
        return unit
    recipe = replace(unit.recipe, micro_batch=0, processes=1)
    classes = getattr(unit, "classes", Classes())
    key = key_of(1, unit.settings, recipe, unit.seed, classes, _inputs(unit))
    adopted = replace(unit, earlier_key=key, adopts=True)
    if files.exists(adopted.url):
        records = reversed(runs.read_records(unit.store))
        maker = next((r for r in records if key in str([r.get("outputs"), r.get("weights")])), None)
        if not maker or _fitting(maker["settings"]["train"], unit) == _fitting(
            unit.launching, unit
        ):
            return adopted
    return replace(unit, earlier_key=key)


def _fitting(train: Any, unit: training.Training) -> tuple[Any, ...]:
    train = train if isinstance(train, dict) else asdict(train)
    own = train[unit.model()]
    return train["precision"], train["machines"], own["micro_batch"], own["processes"]


def _inputs(unit: training.Training) -> list[Any]:
    starts = [weights.sampled_digest or weights.digest for weights in unit.starts]
    trunk = starts or [SMALL]
    match unit:
        case training.TrainStaformer():
            footage = [[clips.key for clips in view] for view in (*unit.train, *unit.val)]
            return [footage, table_key(unit.labels), table_key(unit.val_labels), starts]
        case training.TrainSiamese():
            return [[archive.key for archive in unit.frames], *trunk]
        case training.TrainEncoder():
            return [[clips.key for clips in unit.clips], table_key(unit.texts)]
        case training.TrainDetector():
            return [[clips.key for clips in unit.clips], table_key(unit.labels), *trunk]
    futures: tuple[Futures, ...] = getattr(unit, "futures", ())
    shards = [*(_hands_key(each.hands) for each in futures), *map(_futures_key, futures)]
    return [[each.hands.clips.key for each in futures], shards, *trunk]


def _hands_key(hands: Hands) -> str:
    video, detector = hands.clips.video, hands.detector
    named = (video.recording, video.offset) if detector.settings.model == IMPORTED else ()
    return key_of(1, detector.identities[1], hands.clips.archive.key, video.extent, named)


def _futures_key(unit: Futures) -> str:
    hands = [key for each in (unit.hands, unit.later) for key in (each.clips.key, _hands_key(each))]
    return key_of(2, (unit.min_score, unit.step_seconds), *hands, table_key(unit.targets))
