"""Feedback on train tasks: a judge's rubric, and extra tests.

Either changes only when it agrees better with labelled outputs. The gate and the sealed test keep
the user's own scorer, so nothing here can make an edit look better than it is.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from harnessopt.core.errors import InputError, Unscored
from harnessopt.core.nouns import Score, Task, digest
from harnessopt.core.stats import Pair
from harnessopt.core.text import clip, words
from harnessopt.engine.search.gate import gate
from harnessopt.envs.box import Box
from harnessopt.envs.isolated_python import IsolatedPython, functions_in
from harnessopt.evaluate.evaluator import Evaluator
from harnessopt.features.coevolve.events import GateDetails
from harnessopt.features.coevolve.folder import path_of, text_in
from harnessopt.features.coevolve.side import SearchInputs, Side, SideMove, Toolkit
from harnessopt.harness.snapshot import Harness
from harnessopt.models.meter import Meter
from harnessopt.runtimes.base import Episode
from harnessopt.sandbox.hooks import HookFailed
from harnessopt.suites.labelled_outputs import Label, read_labels
from harnessopt.suites.scorers.custom import JudgeScorer
from harnessopt.suites.scorers.judge import PASS_MARK
from harnessopt.suites.suite import Suite, Suites

RUBRIC, TESTS = path_of("rubric.md"), path_of("tests/")
_SHOWN, _MOST_LABELS = 8, 200
_FEWEST = 8  # labels; the gate sees half of them, and can show nothing on fewer than four
_WORD_TEST = '''\
"""Labelled outputs {how} this word were bad, though the scorer passed them."""

import re


def check(event):
    if {word!r} {test} re.findall(r"\\w+", event["output"].casefold()):
        event["failure"] = {failure!r}
'''
_REVISE = """\
You improve how an AI agent's outputs are graded. You are shown outputs that were graded against \
their labels. Reply with one JSON object, with {keys}. Write a general rule, and copy no output."""
_TEST_KEY = """"test": Python that defines check(event), reads event["input"] and \
event["output"], and sets event["failure"] to a reason if the output is bad"""


@dataclass(frozen=True)
class _Grader:
    rubric: str = ""  # in place of the suite's
    tests: Mapping[str, str] = field(default_factory=dict)  # code, by file name

    @classmethod
    def read(cls, files: Harness) -> "_Grader":
        paths = (p for p in sorted(files.files) if p.startswith(TESTS) and p.endswith(".py"))
        tests = {path.removeprefix(TESTS): text_in(files, path) for path in paths}
        for name, code in tests.items():
            if fault := _fault(name, code):
                raise InputError(f"{TESTS}{fault}")
        return cls(text_in(files, RUBRIC).strip(), tests)

    def suite(self, own: Suite, evaluator: Evaluator) -> Suite:
        scorer, config = own.scorer, own.config.scorer
        if self.rubric and config.judge:
            scorer = JudgeScorer(config.model_copy(update={"judge": self.rubric}), Path(), ())
        tests = partial(self._test, evaluator) if self.tests else None
        return replace(own, scorer=scorer, tests=tests, scoring=digest(own.scoring, self))

    def _test(self, evaluator: Evaluator, task: Task, output: str, meter: Meter) -> Score:
        for name, code in self.tests.items():
            event = {"input": task.text, "output": output}
            try:
                test = IsolatedPython(name, code, evaluator.confinement, meter.budget)
                if failure := test.call("check", event, {"failure": str}).get("failure"):
                    return Score(0.0, clip(failure, 600))
            except HookFailed as fault:
                raise Unscored(f"an extra test failed to run: {fault}") from None
        return Score(1.0)


def _fault(name: str, code: str) -> str:
    try:
        usable = "/" not in name and "check" in functions_in(name, code)
    except HookFailed as fault:
        return str(fault)
    return "" if usable else f"{name}:1: a test lies in {TESTS} itself, and defines check(event)"


class Feedback(Side):
    name, spends = "feedback", False  # no rollouts, at least

    def __init__(self, path: Path, suites: Suites) -> None:
        self._labels = read_labels(path, suites, graded_by=suites.each[0])
        if (count := len(self._labels)) < _FEWEST:
            raise InputError(
                f"{path}:1: {count} label(s) outside the held-out tasks; {_FEWEST} are needed"
            )

    def tasks(self, files: Harness, suites: Suites) -> list[Task]:
        _Grader.read(files)
        return []

    def prepare(self, toolkit: Toolkit, inputs: SearchInputs, awake: bool) -> None:
        if (grader := _Grader.read(toolkit.files)) != _Grader():
            suites = toolkit.context.suites.each
            suites.append(grader.suite(suites[0], toolkit.context.evaluator))
            inputs.tasks = [
                t if t.suite else replace(t, suite=len(suites) - 1) for t in inputs.tasks
            ]

    def move(self, toolkit: Toolkit) -> SideMove:
        holder, agrees = _Grader.read(toolkit.files), partial(_agreement, toolkit)
        # A change is written from one half of the labels, and judged on the other.
        read, unread = self._labels[:_MOST_LABELS:2], self._labels[1:_MOST_LABELS:2]
        wrong = [one for one, right in zip(read, agrees(holder, read), strict=True) if right == 0]
        kept = f"Keep the feedback, which misgrades {len(wrong)} of {len(read)} labelled outputs"
        if not wrong or not (
            drafts := [*_written(toolkit, holder, wrong), *_mined(holder, wrong, read)]
        ):
            return SideMove(kept)
        best = max(drafts, key=lambda draft: sum(one or 0 for one in agrees(draft, read)))

        def measure(batch: Sequence[Label]) -> list[Pair]:
            return list(zip(agrees(holder, batch), agrees(best, batch), strict=True))

        seed = toolkit.context.seed("feedback", toolkit.round)
        verdict = gate(unread, measure, toolkit.context.config.alpha, seed)
        details = GateDetails(verdict=verdict.outcome, effect=verdict.effect)
        if verdict.outcome != "accepted" or not (effect := verdict.effect):
            return SideMove(f"{kept}: no change did clearly better", details=details)
        texts = {TESTS + name: best.tests[name] for name in best.tests.keys() - holder.tests.keys()}
        texts |= {RUBRIC: f"{best.rubric}\n"} if best.rubric != holder.rubric else {}
        files = {path: toolkit.files.encode(path, text) for path, text in texts.items()}
        summary = f"Raise agreement with the labels from {effect.before:.0%} to {effect.after:.0%}"
        return SideMove(summary, files, details=details)


def _agreement(toolkit: Toolkit, grader: _Grader, labels: Sequence[Label]) -> list[float | None]:
    """For each label, 1 if the grader agrees with it, 0 if not, and None if it failed."""
    evaluator = toolkit.context.evaluator
    suite = grader.suite(evaluator.suites.each[0], evaluator)

    def own_score(label: Label, meter: Meter) -> Score:
        if not (suite.world and suite.config.verified):
            return suite.scorer.score(label.task, label.output, meter)
        with Box(evaluator.confinement, meter) as box:
            environment = box.enter_context(closing(suite.world.open(label.task, box)))
            Episode(label.task.input, meter, box, environment).begin()
            return environment.verify(label.output)

    def agrees(label: Label) -> float | None:
        meter = Meter(evaluator.models, evaluator.budget, digest("labelled", label))
        try:
            passes = own_score(label, meter).value >= PASS_MARK
            if passes and suite.tests:
                passes = suite.tests(label.task, label.output, meter).value == 1
        except Unscored:
            return None
        return float(passes == label.good)

    return evaluator.executor.run([partial(agrees, label) for label in labels])


def _with_test(grader: _Grader, code: str) -> Iterator[_Grader]:
    if not _fault(name := f"test_{digest(code)[:6]}.py", code):
        yield replace(grader, tests={**grader.tests, name: code})


def _mined(holder: _Grader, wrong: Sequence[Label], read: Sequence[Label]) -> Iterator[_Grader]:
    """Graders with a test for a word that sets the misgraded bad outputs apart from the good."""
    good = [{*words(label.output)} for label in read if label.good]
    missed = [{*words(label.output)} for label in wrong if not label.good]
    always = set.intersection(*good) if good else set()
    found = {
        ("with", "in", "must not"): (bag.difference(*good) for bag in missed),
        ("without", "not in", "must"): (always - bag for bag in missed),
    }
    for (how, test, verb), bags in found.items():
        for word, count in Counter(word for bag in bags for word in sorted(bag)).most_common(1):
            failure = f"the output {verb} say '{word}'"
            code = _WORD_TEST.format(how=how, word=word, test=test, failure=failure)
            yield from _with_test(holder, code) if count > 1 else ()


def _written(toolkit: Toolkit, holder: _Grader, wrong: Sequence[Label]) -> Iterator[_Grader]:
    if not toolkit.writes:
        return
    own = toolkit.context.suites.each[0].rubric
    rubric = own and (holder.rubric or own)
    cases = [
        f"Input: {clip(one.task.text, 600)}\nOutput: {clip(one.output, 900)}\n"
        f"It is {'good, and was failed' if one.good else 'bad, and was passed'}. {one.why}".strip()
        for one in wrong[:_SHOWN]
    ]
    keys = f'"rubric": the whole of a better rubric; or {_TEST_KEY}' if rubric else _TEST_KEY
    shown = "\n\n".join([f"Rubric: {rubric}"] * bool(rubric) + cases)
    reply = toolkit.ask_json("feedback", _REVISE.format(keys=keys), shown)
    if rubric and isinstance(new := reply.get("rubric"), str) and new.strip():
        yield replace(holder, rubric=clip(new.strip(), 8000))
    if isinstance(code := reply.get("test"), str):
        yield from _with_test(holder, code)
