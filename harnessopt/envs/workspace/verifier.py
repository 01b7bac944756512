"""Running a task's tests on what the agent left, and believing only a report that they passed."""

import posixpath
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise

from harnessopt.core.errors import Unscored
from harnessopt.core.limits import MEGABYTE
from harnessopt.core.nouns import Score
from harnessopt.core.text import one_line, some_of
from harnessopt.envs.box import Box
from harnessopt.envs.workspace.answer import answer_code
from harnessopt.envs.workspace.dependencies import missing_package, named_as_missing
from harnessopt.envs.workspace.folder import Entry, Folder, Tree, text_entry
from harnessopt.envs.workspace.reports import FAILED, PASSED, SKIPPED, Report, plain, read_report
from harnessopt.envs.workspace.spec import Spec
from harnessopt.envs.workspace.tampering import Baseline, stamps
from harnessopt.sandbox.base import NO_PLUGIN
from harnessopt.sandbox.process import Finished

_TAIL, _NAMED = 1500, 8
_KILLED = (-9, 137)  # as by a machine that is short of memory, which says nothing of the code
_GO_ON = " --continue-on-collection-errors"
_RUNNERS = r"pytest|unittest|nose2?|tox|jest|vitest|mocha"
_STARTED = rf"{_RUNNERS}|python[\d.]*|node"
_LAST_LINE = re.compile(
    r"(?i)(?:all )?(?:[1-9]\d* )?(?:tests |checks )?(pass|passed|ok|success)[.!]?"
)
_NOT_FOUND = re.compile(r"(?m): ([^\s:]+): ?(?:(?:command )?not found|Permission denied|No such)")
_SAYING = re.compile(rb"""(["'`]|\b(echo|printf) ).*""")
_SIGN_OFF = re.compile(rb"""(print\(|console\.log\(|echo )["']?(PASS|OK)["');]*""")
_NO_MODULE = re.compile(rf"(?m)^\S+: No module named ({_RUNNERS})$")
_NO_IMPORT = re.compile(rf"No module named '({_RUNNERS})'")
_INSTALL = "Install what they need, and grant it under `sandbox` in harness.yaml."
_NO_EVIDENCE = (
    "the verifier exited 0, but no test was seen to pass. Either the code under test ended it "
    "early, or it gives no evidence: use a test runner, write JUnit XML to $HARNESSOPT_REPORT, "
    "print PASS as the last line, or set `expect`"
)


@dataclass(frozen=True)
class VerifierRun:
    """One run of the verifier."""

    done: Finished
    report: Report
    output: str


class Verifier:
    """Runs a task's `verify` command, and scores what it reports.

    `start` reads the task's first files again, which only a failure needs.
    """

    def __init__(
        self, spec: Spec, files: Tree, start: Callable[[], Mapping[str, Entry]], task: str, box: Box
    ) -> None:
        self._spec, self._files, self._task, self._box = spec, files, task, box
        self._folder, self._start = Folder(box.folder), start
        self.trial: VerifierRun | None = None

    @property
    def output(self) -> str:
        return self.trial.output if self.trial else ""

    def remember(self) -> None:
        """Note the workspace as it is, before the agent can change it."""
        self._baseline = Baseline(self._folder, self._spec, list(self._files), self._task)

    def judge(self, answer: str) -> Score:
        try:
            changed = self._baseline.changed()
            if spoiled := self._baseline.spoiled_packages(changed):
                return Score(0, f"the agent changed installed packages: {_some(spoiled)}")
            restored = [path for path in self._baseline.restore(changed) if path not in self._files]
            self._lay_own_files(answer)
            before = stamps(self._folder)
        except (OSError, RecursionError) as error:
            return Score(0, f"the agent left files that cannot be read or replaced: {error}")
        trial = self._run(answer, before)
        if trial.done.status in _KILLED and not trial.done.exceeded:
            trial = self._run(answer, before)
        self.trial = trial
        skips = bool(trial.report.count(SKIPPED)) and self._baseline.adds_skips(changed)
        note = f" (put back first: {_some(restored)})" if restored else ""
        if not (fault := self._fault(trial, skips) or self._unproven(trial, answer)):
            return Score(1, f"the verifier passed{note}")
        if not trial.report.found:
            self._require_runner(trial)
        self._require_packages(trial)
        self._require_sound_start(trial)
        tail = trial.output.replace(f"{self._box.folder}/", "").strip()[-_TAIL:]
        return Score(0, f"{fault}{note}\n{tail}".strip())

    def _lay_own_files(self, answer: str) -> None:
        if path := self._spec.answer_file:
            self._folder.write(
                path, text_entry(answer_code(answer, self._spec.answer_prefix, path))
            )
        self._folder.lay(self._files)

    def _run(self, answer: str, before: dict[str, tuple[int, ...]]) -> VerifierRun:
        box, place = self._box, Folder(self._box.place("verifier"))
        place.lay({"answer": text_entry(answer), "report.xml": None})
        given = {**box.grants.env, **box.env}
        env = {
            "HARNESSOPT_ANSWER": str(place.root / "answer"),
            "HARNESSOPT_REPORT": str(place.root / "report.xml"),
            # These make the runners name each test.
            "PYTEST_ADDOPTS": f"{given.get('PYTEST_ADDOPTS', '')} {NO_PLUGIN} -rpxXfE{_GO_ON}",
            "GOFLAGS": f"{given.get('GOFLAGS', '')} -v".strip(),
        }
        command, seconds = self._spec.verify or "", self._spec.verify_seconds
        done = box.run(command, seconds=seconds, env=env, write=[place.root], fresh=True)
        junit = []
        with suppress(OSError):
            junit.append(place.read("report.xml", 32 * MEGABYTE).data)
        with suppress(OSError):
            for path, stamp in stamps(self._folder).items():
                if path.endswith(".xml") and before.get(path) != stamp:
                    junit.append(self._folder.read(path, 32 * MEGABYTE).data)
        output = plain(f"{done.stdout}\n{done.stderr}")
        return VerifierRun(done, read_report(output, junit), output)

    def _fault(self, trial: VerifierRun, adds_skips: bool) -> str | None:
        spec, done, report = self._spec, trial.done, trial.report
        if done.exceeded:
            return f"the verifier passed its limit on {done.exceeded}"
        if spec.tests:  # other tests may fail, and so the status says nothing
            if fault := _unmet(spec.tests, report):
                return fault
        elif failed := report.count(FAILED):
            return f"{failed} test(s) failed: {_some(report.named(FAILED))}".removesuffix(": ")
        elif done.status:
            return f"the verifier exited with status {done.status}"
        elif report.cut_short:
            return "the tests were cut short"
        elif adds_skips:
            return "tests were skipped, and the agent's code is able to skip them"
        elif report.found and report.count(PASSED) <= 0:
            return "no test passed: none ran, or all were skipped"
        if spec.expect and not re.search(spec.expect, trial.output, re.MULTILINE):
            return "the verifier's output does not match `expect`"
        return None

    def _unproven(self, trial: VerifierRun, answer: str) -> str | None:
        """Why a status of 0 is no proof, if it is not. A plain script has only its last line."""
        if self._spec.expect or (trial.report.found and not self._signs_off()):
            return None
        words = self._spec.verify_words
        if not (word := _last_word(trial)) or any(re.fullmatch(_RUNNERS, w) for w in words):
            return _NO_EVIDENCE  # a runner that finished would have reported
        if word in words or self._files.keys().isdisjoint(words):
            return None

        def mute(saying: re.Match[bytes]) -> bytes:
            return re.sub(rf"\b{word}\b".encode(), b"muted", saying[0])

        # Take the word out of the script's own text. If it still comes, other code said it.
        muted = {
            path: replace(entry, data=_SAYING.sub(mute, entry.data))
            for path, entry in self._files.items()
            if entry and not entry.link and word.encode() in entry.data
        }
        with suppress(OSError):
            self._folder.lay(muted)
        if (again := self._run(answer, {})).done.status or _last_word(again) != word:
            return None
        return f"'{word}' was not printed by the verifier's own files; if it is, set `expect`"

    def _signs_off(self) -> bool:
        """Whether the whole command is a script that ends by saying PASS, and so must say it."""
        words = list(filter(None, self._spec.verify_words))
        if self._spec.tests or len(words) not in (1, 2) or re.fullmatch(_RUNNERS, words[0]):
            return False
        script = self._files.get(words[-1])
        return bool(script and _SIGN_OFF.fullmatch(script.data.rstrip().rpartition(b"\n")[2]))

    def _require_runner(self, trial: VerifierRun) -> None:
        """Raise `Unscored` if the test runner is missing.

        The code under test could print the same complaint, so the runner is tried alone.
        """
        modules = set(_NO_MODULE.findall(trial.output))
        named = _NOT_FOUND.findall(trial.output) if trial.done.status in (126, 127) else []
        for program, *arguments in self._commands():
            if missing := [m for m in modules if ("-m", m) in pairwise(arguments)]:
                probe = [program, "-c", f"import {missing[0]}"]
            elif program in named and _is_runner(program):
                probe = [program, "--version"]
            else:
                continue
            tried = self._box.run(shlex.join(probe), seconds=30, fresh=True)
            if tried.status in (126, 127) or _NO_IMPORT.search(tried.stderr):
                raise Unscored(
                    f"the verifier cannot start: {one_line(trial.output[-300:], 300)}. Install "
                    "its runner, and grant the folder under sandbox.read in harness.yaml"
                )

    def _require_packages(self, trial: VerifierRun) -> None:
        if named_as_missing(trial.output) and (
            name := missing_package(trial.output, self._start(), self._task, self._spec, self._box)
        ):
            raise Unscored(f"the tests need {name}, which is not installed. {_INSTALL}")

    def _require_sound_start(self, trial: VerifierRun) -> None:
        """Raise `Unscored` if a test that should pass without the agent's work fails here."""
        spec = self._spec
        steady = [name for name in spec.tests if name not in spec.failing_before]
        broken = [name for name in steady if trial.report.outcome_of(name) != PASSED]
        if not (spec.failing_before and broken) or trial.done.exceeded:
            return
        try:
            if not self._baseline.undo_all(self._start()):
                return
            self._folder.lay(self._files)
            before = stamps(self._folder)
        except (OSError, RecursionError):
            return
        untouched = self._run("", before)
        if not untouched.done.exceeded and (fault := _unmet(broken, untouched.report)):
            raise Unscored(
                f"the tests fail here even without the agent's work: {fault}. {_INSTALL} "
                f"They said: {one_line(untouched.output[-400:], 400)}"
            )

    def _commands(self) -> Iterator[list[str]]:
        """The commands that the verifier runs, itself or through files the agent cannot change."""
        words, lines = self._spec.verify_words, [self._spec.verify or ""]
        with suppress(OSError):
            if "make" in words:
                lines.append(self._folder.read("Makefile").data.decode("utf-8", "replace"))
        with suppress(OSError):
            if {"npm", "yarn", "pnpm"}.intersection(words):
                manifest = self._folder.read("package.json").data.decode("utf-8", "replace")
                lines += re.findall(r'"[^"]*test[^"]*"\s*:\s*"([^"]*)', manifest)
        for number, text in enumerate(lines):
            for command in re.split(r"[\n;&|()]", text):
                parts = re.sub(r"^[\s@]*(\w+=\S* +)*", "", command).split()
                if parts and (not number or re.fullmatch(_STARTED, parts[0])):
                    yield parts


def _is_runner(program: str) -> bool:
    """Whether a program is installed, and not one that the agent was to make."""
    name = posixpath.basename(program)
    return program.startswith("/") or program == name or bool(re.fullmatch(_STARTED, name))


def _last_word(trial: VerifierRun) -> str | None:
    last = plain(trial.done.stdout.strip() or trial.done.stderr).strip().rpartition("\n")[2]
    return found[1] if (found := _LAST_LINE.fullmatch(last.strip())) else None


def _unmet(wanted: Sequence[str], report: Report) -> str | None:
    outcomes = {name: report.outcome_of(name) or "not seen to run" for name in wanted}
    if not (unmet := [f"{name} ({seen})" for name, seen in outcomes.items() if seen != PASSED]):
        return None
    unnamed = report.count(PASSED) > 0 and not report.named(PASSED)
    hint = "; make the runner name each test (-v, --verbose)" if unnamed else ""
    return f"{len(unmet)} of {len(wanted)} required test(s) did not pass: {_some(unmet)}{hint}"


def _some(names: Sequence[str]) -> str:
    return some_of([one_line(name, 200) for name in names], _NAMED)
