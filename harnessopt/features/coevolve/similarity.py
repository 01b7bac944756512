"""How alike a set of texts is, and choosing unlike ones."""

from collections.abc import Callable, Sequence
from itertools import combinations
from statistics import fmean
from typing import TypeVar

from harnessopt.core.text import clip
from harnessopt.runtimes.retrieval import similarity

T = TypeVar("T")
_MOST_COMPARED, _CHARACTERS = 40, 1000


def mean_likeness(texts: Sequence[str]) -> float:
    """From 0, where no two share a word, to 1. It looks at the last few dozen."""
    pairs = list(combinations((clip(one, _CHARACTERS) for one in texts[-_MOST_COMPARED:]), 2))
    return fmean(similarity(*pair) for pair in pairs) if pairs else 0


def most_varied(items: Sequence[T], text_of: Callable[[T], str], count: int) -> list[T]:
    """The first, and then each time the one least like those chosen."""
    texts, chosen = [clip(text_of(item), _CHARACTERS) for item in items], list[T]()
    nearest = dict.fromkeys(range(len(items)), 0.0)
    while nearest and len(chosen) < count:
        del nearest[best := min(nearest, key=nearest.__getitem__)]
        chosen.append(items[best])
        nearest = {n: max(old, similarity(texts[n], texts[best])) for n, old in nearest.items()}
    return chosen
