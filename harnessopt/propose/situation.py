"""Describes a harness and its failures in a few words, by which lessons are filed and found."""

from harnessopt.core.nouns import count_trace
from harnessopt.core.text import one_line
from harnessopt.harness.content import read_examples
from harnessopt.harness.snapshot import Harness
from harnessopt.propose.base import Evidence
from harnessopt.propose.briefing import text_of
from harnessopt.propose.lessons.lesson import Situation


def purpose_of(harness: Harness) -> str:
    """What the agent is for: the start of its system prompt."""
    return one_line(
        " ".join(text_of(harness, p) for p in harness.paths("system_prompt"))[:300], 300
    )


def situation_of(evidence: Evidence) -> Situation:
    answers = [answer for _, answer in evidence.answers]
    labels = len({*answers}) <= len(answers) / 2
    steps = any(count_trace(one.trace)["tool_calls"] for one in evidence.rollouts)
    tags = [
        evidence.runtime,
        "calls tools" if steps else "answers at once",
        "no targets" if not answers else "targets are labels" if labels else "targets vary",
        "has examples" if read_examples(evidence.harness) else "has no examples",
    ]
    failures = (
        " -> ".join(one_line(text, 100) for text in (one.task.text, one.output, one.feedback))
        for one in evidence.failures[:3]
    )
    return Situation(cue="\n".join([purpose_of(evidence.harness), *failures]).strip(), tags=tags)
