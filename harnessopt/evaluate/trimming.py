"""How much of a trace the journal keeps: all that a diagnosis needs, but only of train tasks."""

from collections.abc import Iterator
from typing import Any

from harnessopt.core.nouns import Split
from harnessopt.core.text import clip, fair_share

TraceStep = dict[str, Any]
_TRAIN_CHARACTERS = 500_000  # in one trace
_BRIEF_CHARACTERS = 4000  # in one text
_LONG = ("system", "observation", "diff", "output")


def trimmed(trace: list[TraceStep], split: Split) -> list[TraceStep]:
    """The trace with its long texts cut. No proposer reads those of validation or test tasks."""
    limit = _BRIEF_CHARACTERS
    if split == "train":
        sizes = [len(text) for step in trace for text in _texts(step)]
        limit = max(fair_share(sizes, _TRAIN_CHARACTERS), limit)
    else:
        trace = [{key: value for key, value in one.items() if key != "schemas"} for one in trace]
    return [_within(step, limit) for step in trace]


def _sent(step: TraceStep) -> list[TraceStep]:
    return step.get("messages", []) if step.get("kind") in ("context", "prompt") else []


def _arguments(step: TraceStep) -> dict[str, str]:
    given = step["arguments"] if isinstance(step.get("arguments"), dict) else {}
    return {name: value for name, value in given.items() if isinstance(value, str)}


def _texts(step: TraceStep) -> Iterator[str]:
    yield from (step[key] for key in _LONG if isinstance(step.get(key), str))
    yield from (message["content"] for message in _sent(step))
    yield from _arguments(step).values()


def _within(step: TraceStep, limit: int) -> TraceStep:
    cut: TraceStep = {
        key: clip(step[key], limit) for key in _LONG if isinstance(step.get(key), str)
    }
    if messages := _sent(step):
        cut["messages"] = [one | {"content": clip(one["content"], limit)} for one in messages]
    if texts := _arguments(step):
        cut["arguments"] = step["arguments"] | {name: clip(v, limit) for name, v in texts.items()}
    return step | cut
