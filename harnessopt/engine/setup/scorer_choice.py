"""The scorer that fits a table's targets, and why."""

import json
import re
from collections.abc import Sequence
from typing import Any

from harnessopt.core.nouns import Task
from harnessopt.suites.labels import label_counts
from harnessopt.suites.scorers import targets

Choice = tuple[str | dict[str, Any], str]  # as harness.yaml has it, and the reason
# No leading zero: 007 is a code, which 7 does not match.
_NUMBER = re.compile(r"[-+]?[$€£]?(?:0|[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d{0,14})(?:\.\d+)?%?")
_LABEL_WORDS, _SHORT_WORDS, _MOST_LABELS = 8, 6, 200


def rubric(tasks: Sequence[Task]) -> dict[str, str]:
    if any(map(targets, tasks)):
        return {"judge": "The output agrees with the reference on every point that matters."}
    return {"judge": "The output does what the input asks, correctly and completely."}


def fitting_scorer(tasks: Sequence[Task]) -> Choice:
    answers = [answer for task in tasks for answer in targets(task)]
    if not answers:
        return rubric(tasks), "there are no targets, so a model grades each reply by a rubric"
    if all(_is_structure(task.target) for task in tasks if task.target is not None):
        return "json", "every target is JSON, and key order or spacing should not count"
    if all(map(_NUMBER.fullmatch, answers)):
        return "numeric", "every target is a number, to match with the reply's last one"
    labels = {answer.casefold() for answer in answers}
    lengths = sorted(len(answer.split()) + len(answer) // 60 for answer in answers)
    if 1 < len(labels) <= min(len(answers) * 0.6, _MOST_LABELS) and lengths[-1] <= _LABEL_WORDS:
        why = f"the targets are {len(labels)} labels, and a reply must name the right one alone"
        return "choice", why
    if lengths[len(lengths) * 9 // 10] > _SHORT_WORDS:
        return rubric(tasks), "the targets are sentences, which a right reply may word another way"
    if sum(len(answer) < 4 or answer.isdigit() for answer in answers) * 10 > len(answers):
        why = "the targets are so short that a wrong reply could contain one by chance"
        return {"type": "exact", "ignore_case": True}, why
    return "contains", "the targets are short answers, which a reply may put in a sentence"


def fitting_objective(tasks: Sequence[Task]) -> tuple[str, str] | None:
    """A metric that a constant answer cannot win, and why, if one would do well by the score."""
    if not (counts := label_counts(tasks)):
        return None
    label, most = counts.most_common(1)[0]
    if 2 * most < counts.total() or most < 2 * min(counts.values()):
        return None
    constant = f"always answering '{label}' would score {most / counts.total():.0%}"
    return "macro_f1", f"{constant}, so every label is to count alike"


def _is_structure(target: object) -> bool:
    """Whether a target is JSON to match. A list of plain values offers alternatives instead."""
    if isinstance(target, list):
        return any(isinstance(item, dict | list) for item in target) or not target
    try:
        return isinstance(json.loads(target) if isinstance(target, str) else target, dict | list)
    except (ValueError, RecursionError):
        return False
