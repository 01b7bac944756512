"""Whether a suite's scorer can tell a good reply from a bad one."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

from harnessopt.core.nouns import Task
from harnessopt.core.secrets import redact
from harnessopt.core.text import clip, one_line
from harnessopt.engine.project import Project
from harnessopt.engine.setup.mistakes.probing import is_custom, outcomes
from harnessopt.suites.suite import Suite

Report = dict[str, Any]
_NONSENSE = "Zqxv wug blorft."
_SAMPLE, _CUSTOM_SAMPLE = 200, 12  # tasks; a command starts a process for each probe
_ENOUGH = 10  # tasks, for one answer's share of them to mean anything
_MOST_LABELS = 100
# The mean score from which a reply that does no work is worth a warning.
_TOO_HIGH = {"empty": 0.5, "nonsense": 0.5, "constant": 0.7, "echo": 0.7, "every_answer": 0.7}


def probe_scorer(project: Project, suite: Suite, tasks: Sequence[Task]) -> Report:
    """The mean score of each kind of made-up reply, and why any got none."""
    tasks = [task for task in tasks if not task.obstacles]
    if suite.config.verified or suite.config.scorer.judge or not tasks:
        why = "it needs a model" if suite.config.scorer.judge else None
        return {"tasks": 0, "scores": {}, "skipped": why}
    answers = Counter(filter(None, map(suite.scorer.answer, tasks)))
    usual = answers.most_common(1)[0][0] if answers and len(tasks) >= _ENOUGH else None
    are_labels = usual and 1 < len(answers) <= min(len(tasks) / 2, _MOST_LABELS)
    sample = _spread(suite, tasks, _CUSTOM_SAMPLE if is_custom(suite) else _SAMPLE)
    asked = [
        (kind, task, reply)
        for task in sample
        for kind, reply in {
            "target": suite.scorer.answer(task),
            "empty": "",
            "nonsense": _NONSENSE,
            "constant": usual,
            "echo": clip(task.text, 2000) if len(tasks) >= _ENOUGH else None,
            "every_answer": ", ".join(answers) if are_labels else None,
        }.items()
        if reply is not None
    ]
    found = outcomes(project, suite, [(task, reply) for _, task, reply in asked])
    scores: dict[str, list[float]] = {}
    errors: dict[str, str] = {}
    failing = []
    for (kind, task, _), outcome in zip(asked, found, strict=True):
        if isinstance(outcome, str):
            errors.setdefault(kind, redact(one_line(outcome, 300)))
        else:
            scores.setdefault(kind, []).append(outcome)
            failing += [task.id] * (kind == "target" and outcome < 0.5)
    return {
        "tasks": len(sample) if scores else 0,
        "scores": {kind: fmean(values) for kind, values in scores.items()},
        "skipped": None if scores else next(iter(errors.values())),
        "errors": {kind: why for kind, why in errors.items() if scores and kind not in scores},
        "constant": usual and one_line(usual, 60),
        "failing_own_target": failing,
    }


def _spread(suite: Suite, tasks: Sequence[Task], most: int) -> list[Task]:
    """Evenly through the answers, so that a few tasks keep each answer's share."""
    ordered = sorted(tasks, key=lambda task: suite.scorer.answer(task) or "")
    size = min(most, len(tasks))
    return [ordered[(2 * n + 1) * len(tasks) // (2 * size)] for n in range(size)]


def scorer_warnings(suite: Suite, report: Report) -> Iterator[str]:
    scores, custom = report["scores"], is_custom(suite)
    if not scores:
        return
    lead = f"{suite.config.path}: the {suite.config.scorer.kind} scorer"
    failing = report["failing_own_target"]
    # Only its author knows whether a custom scorer's target is an answer.
    if failing and (not custom or not any(scores.values())):
        caveat = ", unless a target is not an answer, or it needs the network" * custom
        yield (
            f"{lead} fails {len(failing)} of {report['tasks']} tasks on their own target "
            f"({', '.join(failing[:3])}), so no reply may pass them{caveat}"
        )
    if why := report["errors"].get("nonsense") or report["errors"].get("empty"):
        yield f"{lead} breaks on a bad reply, which is then left out and not counted wrong: {why}"
    if suite.regression:  # "say nothing private" is rightly passed by saying nothing
        return
    high = [kind for kind, limit in _TOO_HIGH.items() if scores.get(kind, 0) >= limit]
    if {"empty", "nonsense"} & {*high}:
        replies = {"empty": "an empty reply", "nonsense": "nonsense"}
        given = " and ".join(f"{scores[k]:.0%} to {replies[k]}" for k in replies if k in high)
        yield f"{lead} gives {given}, so it passes almost anything and cannot show a gain"
        return
    if "constant" in high:
        yield (
            f"{suite.config.path}: always answering '{report['constant']}' scores "
            f"{scores['constant']:.0%}, so an edit could gain by ignoring the input; add cases "
            "with other answers"
        )
    stricter = "make it stricter" if custom else "use a stricter scorer, such as choice or exact"
    if "every_answer" in high:
        yield f"{lead} gives {scores['every_answer']:.0%} to a list of every answer; {stricter}"
    elif "echo" in high:
        yield (
            f"{lead} gives {scores['echo']:.0%} to a reply that repeats the input: the inputs "
            "give their answers away, or the scorer is too loose"
        )
