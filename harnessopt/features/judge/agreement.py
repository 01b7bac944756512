"""Grading labelled outputs with the judge, and counting where it agrees with the labels."""

import os
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import fmean

from harnessopt.core import stats
from harnessopt.core.config import CONFIG_NAME, Caps
from harnessopt.core.errors import CapReached, InputError, Unscored
from harnessopt.core.journal.events import Measuring
from harnessopt.core.nouns import Score, digest
from harnessopt.core.result import CommandResult, Result
from harnessopt.core.secrets import redact
from harnessopt.engine.project import Project, Watcher, measuring
from harnessopt.engine.results import SpendSummary
from harnessopt.evaluate.executor import Threads
from harnessopt.models.budget import Budget
from harnessopt.models.meter import Meter
from harnessopt.models.roles import build_models
from harnessopt.suites.labelled_outputs import Label, read_labels
from harnessopt.suites.scorers.judge import NO_GRADE, PASS_MARK, grade
from harnessopt.suites.scorers.rubrics import RUBRICS, read_rubric

_CONCURRENCY = 8


class Disagreement(Result):
    line: int  # in the file of labels
    task: str
    output: str
    label: str  # pass or fail
    why: str  # the person's reason
    score: float | None  # None if the judge gave no grade
    feedback: str  # the judge's reason, or why it gave no grade


class AgreementResult(CommandResult, SpendSummary):
    run: str
    labels: int
    compared: int  # all of them, but for a cap or an outage
    agreement: float | None
    interval: tuple[float, float] | None  # 95%
    constant: float | None  # the agreement of a judge that always gave the commoner label
    wrongly_passed: int
    wrongly_failed: int
    ungraded: int  # these count against the judge
    disagreements: list[Disagreement]
    stopped: str | None  # "cap", if that came before the last label


def rubric_of(project: Project, given: str | None) -> str:
    """The text of this rubric, or else of the first that the suites have."""
    if given:
        return read_rubric(given, Path() if os.path.isfile(given) else project.root)
    scorers = (one for suite in project.config.suites for one in suite.scorers)
    if own := next(filter(None, (one.judge for one in scorers)), None):
        return read_rubric(own, project.root)
    raise InputError(
        f"{project.root / CONFIG_NAME}: no suite has a judge; give --rubric your own, "
        f"or one of {', '.join(RUBRICS)}"
    )


def labels_in(project: Project, path: Path, *, with_held_out: bool) -> list[Label]:
    if labels := read_labels(path, project.suites, with_held_out=with_held_out):
        return labels
    raise InputError(f"{path}:1: no labels{'' if with_held_out else ' outside the held-out tasks'}")


def located(path: Path, project: Project) -> Path:
    return path if path.exists() else project.root / path


def measure(
    directory: Path,
    path: Path,
    rubric: str | None,
    flags: Caps,
    concurrency: int | None,
    watch: Watcher | None,
) -> AgreementResult:
    project = Project(directory)
    text = rubric_of(project, rubric)
    labels = labels_in(project, located(path, project), with_held_out=True)
    models = build_models(project.config, ["judge"], project.root)
    caps, notes = measuring.caps_for(project, flags, models)
    graded: list[tuple[Label, Score | str]] = []
    outages: list[str] = []

    def ask(label: Label) -> None:
        meter = Meter(models, budget, digest("labelled", label))
        try:
            graded.append((label, grade(text, label.task, label.output, meter)))
        except Unscored as error:
            if str(error).startswith(NO_GRADE):
                graded.append((label, str(error)))
            else:
                outages.append(str(error))

    with measuring.ready(models), project.journal(watch) as journal:
        budget = Budget(caps, journal, measuring.new_id("e"))
        journal.append(budget.run, Measuring(caps=caps, rollouts=0, notes=notes))
        with suppress(CapReached):  # the labels' order is random, so the first are a fair sample
            threads = Threads(concurrency or _CONCURRENCY, budget.stopping.set)
            threads.run([partial(ask, label) for label in labels])
    return _result(len(labels), graded, outages, budget)


def _result(
    labels: int, graded: list[tuple[Label, Score | str]], outages: list[str], budget: Budget
) -> AgreementResult:
    found = [_disagreement(label, given) for label, given in graded]
    wrong = sorted(filter(None, found), key=lambda one: one.line)
    agreed = [float(one is None) for one in found]
    passed = sum(label.good for label, _ in graded)
    failed = len(outages) > stats.MAX_UNSCORED * (len(graded) + len(outages))
    return AgreementResult(
        run=budget.run,
        labels=labels,
        compared=len(graded),
        agreement=fmean(agreed) if graded else None,
        interval=stats.mean_interval(agreed) if graded else None,
        constant=max(passed, len(graded) - passed) / len(graded) if graded else None,
        wrongly_passed=sum(one.score is not None and one.label == "fail" for one in wrong),
        wrongly_failed=sum(one.score is not None and one.label == "pass" for one in wrong),
        ungraded=sum(one.score is None for one in wrong),
        disagreements=wrong,
        stopped="cap" if len(graded) + len(outages) < labels else None,
        **dict(SpendSummary.of(budget)),
        error=f"{len(outages)} output(s) could not be graded: {outages[0]}" if failed else None,
    )


def _disagreement(label: Label, given: Score | str) -> Disagreement | None:
    score, feedback = (None, given) if isinstance(given, str) else (given.value, given.feedback)
    if score is not None and (score >= PASS_MARK) == label.good:
        return None
    return Disagreement(
        line=label.line,
        task=label.task.id,
        output=redact(label.output),
        label="pass" if label.good else "fail",
        why=label.why,
        score=score,
        feedback=redact(feedback),
    )
