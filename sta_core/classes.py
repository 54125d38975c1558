"""Class lists, which weights, databases and manifests must agree on."""

from dataclasses import dataclass
from itertools import zip_longest

# How often each noun goes with each verb: rows of noun, verb and count.
Pairs = tuple[tuple[int, int, int], ...]


@dataclass(frozen=True)
class Classes:
    """Names by id. Ids start at 0 and have no background. Unlabelled data has none."""

    nouns: tuple[str, ...] = ()
    verbs: tuple[str, ...] = ()

    @classmethod
    def from_lists(cls, lists: dict[str, list[str]]) -> Classes:
        return cls(tuple(lists["nouns"]), tuple(lists["verbs"]))

    @classmethod
    def numbered(cls, nouns: int, verbs: int) -> Classes:
        """For weights that say only how many classes they have. They match any names."""
        return cls(*(tuple(f"#{index}" for index in range(count)) for count in (nouns, verbs)))

    def __bool__(self) -> bool:
        return bool(self.nouns)

    @property
    def counts(self) -> tuple[int, int]:
        return len(self.nouns), len(self.verbs)

    def difference(self, other: Classes) -> str | None:
        """The first disagreement, in words."""
        kinds = (("noun", self.nouns, other.nouns), ("verb", self.verbs, other.verbs))
        for kind, ours, theirs in kinds:
            if len(ours) != len(theirs) and "#0" in (*ours[:1], *theirs[:1]):
                return f"there are {len(ours)} {kind}s against {len(theirs)}"
            for index, (one, another) in enumerate(zip_longest(ours, theirs)):
                if one != another and f"#{index}" not in (one, another):
                    names = ("absent" if name is None else repr(name) for name in (one, another))
                    return f"{kind} {index} is {' against '.join(names)}"
        return None


def short_name(name: str) -> str:
    """Ego4D writes classes as `cutting_board_(board,_slab)`."""
    return name.partition("_(")[0]


def plain_name(name: str) -> str:
    return short_name(name).replace("_", " ")
