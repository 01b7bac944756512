"""The k nearest texts by TF-IDF over words and their fragments. It needs no model."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Sequence

from harnessopt.core.text import words


def _features(text: str) -> Counter[str]:
    tokens = words(text)
    found = Counter(f"={token}" for token in tokens)
    for token in tokens:
        # Fragments match other forms of a word. Scripts without spaces need shorter ones.
        size, padded = (2 if ord(token[0]) >= 0x2E80 else 4), f" {token} "
        found.update(padded[start : start + size] for start in range(len(padded) - size + 1))
    return found


def similarity(one: str, other: str) -> float:
    """The cosine of two texts' features, from 0 to 1."""
    a, b = _features(one), _features(other)
    shared = sum(count * b[feature] for feature, count in a.items())
    return shared / (math.hypot(*a.values()) * math.hypot(*b.values())) if shared else 0.0


class Index:
    def __init__(self, texts: Sequence[str]) -> None:
        documents = list(map(_features, texts))
        spread = Counter(feature for document in documents for feature in document)
        self.size = len(documents)
        self._rarity = {key: 1 + math.log((1 + self.size) / (1 + n)) for key, n in spread.items()}
        self.postings: dict[str, list[tuple[int, float]]] = defaultdict(list)
        for number, document in enumerate(documents):
            weights = self._weights(document)
            length = math.hypot(*weights.values())
            for feature, weight in weights.items():
                self.postings[feature].append((number, weight / length))

    def _weights(self, features: Counter[str]) -> dict[str, float]:
        rarity, unseen = self._rarity, 1 + math.log(1 + self.size)
        return {key: (1 + math.log(n)) * rarity.get(key, unseen) for key, n in features.items()}

    def nearest(self, text: str, k: int) -> list[int]:
        """The positions of the k nearest texts, nearest first."""
        return heapq.nlargest(k, range(self.size), key=self.similarities(text).__getitem__)

    def similarities(self, text: str) -> list[float]:
        """The cosine of this text with each of the indexed ones."""
        similarity, weights = [0.0] * self.size, self._weights(_features(text))
        for feature, weight in weights.items():
            for number, other in self.postings.get(feature, ()):
                similarity[number] += weight * other
        length = math.hypot(*weights.values()) or 1
        return [value / length for value in similarity]
