"""The hooks of a session that asked for `--harnessopt`."""

import os
import shutil
import tempfile
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from harnessopt.core.config import CONFIG_NAME
from harnessopt.core.errors import HarnessoptError
from harnessopt.core.escapes import printable
from harnessopt.core.nouns import Task
from harnessopt.pytest_plugin import measuring
from harnessopt.pytest_plugin.nodes import HarnessFile, MeasuredTest

_FOLDER = "harnessopt_folder"


class SessionHooks:
    def __init__(self, config: pytest.Config, typed: bool) -> None:
        """`typed` says whether the flag is on the command line, and not in `addopts`."""
        config.addinivalue_line("markers", "harnessopt: a task or a suite of a harness")
        self._config, self._typed, self._found, self._measured = config, typed, False, False
        if worker := getattr(config, "workerinput", None):  # of pytest-xdist
            self._folder = Path(worker[_FOLDER])
        else:
            self._folder = Path(tempfile.mkdtemp(prefix="harnessopt-"))
            config.add_cleanup(lambda: shutil.rmtree(self._folder, ignore_errors=True))

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[_FOLDER] = str(self._folder)

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> HarnessFile | None:
        if file_path.name != CONFIG_NAME:
            return None
        return HarnessFile.from_parent(parent, path=file_path)

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        self._found |= isinstance(collector, HarnessFile)

    def pytest_collection_modifyitems(self, session: pytest.Session) -> None:
        if self._found:
            return
        text = f"--harnessopt found no {CONFIG_NAME} under the test paths; name its folder"
        if self._typed:  # or a build would pass on its other tests, with no task run
            report = pytest.CollectReport(CONFIG_NAME, "failed", text, [])
            self._config.hook.pytest_collectreport(report=report)
        else:
            session.warn(pytest.PytestWarning(text))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        """Measure before the first test, and outside other plugins' wrappers and time-outs."""
        planning = self._config.getoption("setuponly", False)
        if isinstance(item, MeasuredTest) and not (self._measured or planning):
            self._measured = True
            self._measure(item.session)
        return (yield)

    def _measure(self, session: pytest.Session) -> None:
        """Measure every selected test. Each worker has them all in `items`, not only its share."""
        tests = [item for item in session.items if isinstance(item, MeasuredTest)]
        tasks: dict[str, dict[str, Task]] = {str(test.path): {} for test in tests}
        for test in tests:
            if not test.get_closest_marker("skip"):
                tasks[str(test.path)] |= {task.id: task for task in test.tasks}
        projects = {str(test.path): test.harness.project for test in tests}
        wanted = {name: (projects[name], [*own.values()]) for name, own in tasks.items() if own}
        try:
            done = measuring.once(
                self._folder, lambda: measuring.measure(wanted, self._config.option)
            )
            outcomes = {name: one.tasks for name, one in done.items()}
        except HarnessoptError as error:
            failed = measuring.TaskScore(error=str(error))
            outcomes = {name: dict.fromkeys(own, failed) for name, own in tasks.items()}
        for test in tests:
            test.harness.outcomes = outcomes.get(str(test.path), {})

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if done := measuring.finished(self._folder):
            terminalreporter.section("harnessopt")
        for path, one in done.items():
            scores = [task.score for task in one.tasks.values() if not task.error]
            mean = f", mean {sum(scores) / len(scores):.1%}" if scores else ""
            spent, run = one.spent, f" ({one.run})" * bool(one.run)
            said = (
                f"{os.path.relpath(path)}{run}: {len(scores)} of {len(one.tasks)} tasks "
                f"scored{mean}; spent ${spent.cost:.4f} on {spent.rollouts:.0f} rollouts, "
                f"and reused {one.reused}."
            )
            notes = (note.replace("(--max-", "(--harnessopt-max-") for note in one.notes)
            for text in (said, *notes):
                terminalreporter.write_line(printable(text))
