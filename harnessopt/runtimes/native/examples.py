"""Which of a harness's examples a task is shown."""

import threading
from collections.abc import Sequence
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from harnessopt.core.errors import InputError
from harnessopt.core.nouns import input_text
from harnessopt.harness.content import Example, Retrieval
from harnessopt.models.embedded.encoder import Encoder, encoder_named
from harnessopt.runtimes.retrieval import Index

MOST_TO_CLASSIFY = 4000  # fitting takes the cube of their number
# Set on Banking77's train file. Near misses count for much more than loose relations.
_MEANING_SHARE, _SHARPNESS, _RIDGE = 0.7, 6, 0.3
_BUILDING = threading.Lock()  # or each rollout in flight would build its own


class _Pool:
    def __init__(self, texts: Sequence[str], encode: Encoder | None) -> None:
        self._index, self._encode = Index(texts), encode
        self._vectors = encode(texts) if encode else np.zeros(0, np.float32)

    def similarities(self, text: str) -> NDArray[np.float64]:
        by_words = np.array(self._index.similarities(text))
        return self._blend(by_words, self._encode([text])[0] if self._encode else None)

    def among_themselves(self) -> NDArray[np.float64]:
        by_words = np.zeros((self._index.size, self._index.size))
        for holders in self._index.postings.values():
            places, weights = zip(*holders, strict=True)
            by_words[np.ix_(places, places)] += np.outer(weights, weights)
        return self._blend(by_words, self._vectors.T if self._encode else None)

    def _blend(
        self, by_words: NDArray[np.float64], vectors: NDArray[np.float32] | None
    ) -> NDArray[np.float64]:
        if vectors is None:
            return by_words
        by_meaning = ((1 + self._vectors @ vectors) / 2) ** _SHARPNESS
        return np.asarray(_MEANING_SHARE * by_meaning + (1 - _MEANING_SHARE) * by_words)


@lru_cache(4)  # most edits leave the examples as they are
def _pool(texts: tuple[str, ...], encoder: str | None) -> _Pool:
    return _Pool(texts, encoder_named(encoder) if encoder else None)


@lru_cache(4)
def _classifier(pool: _Pool, outputs: tuple[str, ...]) -> NDArray[np.float64]:
    """Kernel ridge regression: each example's weight for each output, in order of appearance."""
    numbers = {output: number for number, output in enumerate(dict.fromkeys(outputs))}
    wanted = np.eye(len(numbers))[[numbers[output] for output in outputs]]
    kernel = pool.among_themselves() + _RIDGE * np.eye(len(outputs))
    return np.asarray(np.linalg.solve(kernel, wanted), np.float64)


class Retriever:
    """Chooses each task's examples. It indexes them at first use, which a check never reaches."""

    def __init__(
        self, examples: Sequence[Example], policy: Retrieval, encoder: str | None = None
    ) -> None:
        if policy.policy == "likeliest" and len(examples) > MOST_TO_CLASSIFY:
            raise InputError(
                f"{examples[0].path}: policy `likeliest` takes at most {MOST_TO_CLASSIFY:,} "
                f"examples, and there are {len(examples):,}; use `nearest`"
            )
        self._examples, self._policy, self._encoder = examples, policy, encoder
        self._texts = tuple(input_text(example.input) for example in examples)
        self._outputs = tuple(example.output for example in examples)

    @cached_property
    def _built(self) -> tuple[_Pool, NDArray[np.float64] | None]:
        """The index and classifier, kept here since a search may outgrow the shared caches."""
        pool, classifies = _pool(self._texts, self._encoder), self._policy.policy == "likeliest"
        return pool, _classifier(pool, self._outputs) if classifies else None

    def for_task(self, text: str) -> list[Example]:
        """The examples for this task. The nearest goes last, where a model weighs it most."""
        with _BUILDING:
            pool, weights = self._built
        similarities = pool.similarities(text)
        order = np.argsort(-similarities, kind="stable").tolist()
        if weights is not None:
            likeliest = list(dict.fromkeys(self._outputs))[int((similarities @ weights).argmax())]
            order = [number for number in order if self._outputs[number] == likeliest]
        return [self._examples[number] for number in reversed(order[: self._policy.k])]
