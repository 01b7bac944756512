"""A suite as pytest tests. Most sessions are nested in this process, which is quicker."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from tests.conftest import ROOT, make_tasks
from tests.support.recorded import (
    HOSTILE,
    SECRETS,
    assert_no_control,
    assert_no_secret,
    with_secrets,
)
from tests.support.scripted import Response, by_rules, topic_of

PLUGIN = ["-p", "harnessopt.pytest_plugin", "-p", "no:cacheprovider", "--import-mode=importlib"]


@pytest.fixture
def session(ws, monkeypatch, capsys):
    """Runs pytest in the project, and returns each test's outcome by its last name."""
    ws.tasks(make_tasks(2, 2, 1))
    ws.write("system.md", "know-apples\n")
    monkeypatch.chdir(ws.root.parent)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_CURRENT_TEST", "")  # the inner session removes it

    def run(*arguments, status=0):
        outcomes = {}

        class Listener:
            def pytest_runtest_logreport(self, report):
                if report.when == "call" or report.failed:
                    outcome = report.outcome if report.when == "call" else "error"
                    outcomes[report.nodeid.split("::")[-1]] = outcome

        flags = [*PLUGIN, "-s", "--assert=plain", "-p", "no:faulthandler"]
        found = pytest.main([*flags, *map(str, arguments)], [Listener()])
        run.output = "".join(capsys.readouterr())
        assert found == status, run.output
        return outcomes

    return run


def test_each_open_task_is_a_test_and_only_those_chosen_are_paid_for(ws, session):
    session("--harnessopt", "--collect-only")
    assert not ws.server.requests
    outcomes = session("--harnessopt", "-k", "train", status=1)
    assert outcomes == {"train-0": "passed", "train-1": "failed"} and len(ws.server.requests) == 2
    assert "target:   BOATS\noutput:   unsure" in session.output
    trace = re.search(r"harnessopt show (\d+) -C 'my harness é'", session.output)[1]
    assert ws("show", trace)["trace"]["task"] == "train-1"
    assert len(session("--harnessopt", status=1)) == len(ws.server.requests) == 4
    assert "mean 50.0%" in session.output and "on 2 rollouts, and reused 2" in session.output
    node = f"{ws.root.name}/harness.yaml::tasks.jsonl::test-0"
    assert session("--harnessopt", "--harnessopt-split=test", node) == {"test-0": "passed"}


def test_a_mean_does_not_make_up_for_a_critical_task(ws, session):
    assert session("--harnessopt", "--harnessopt-min-score=0.5") == {"mean-score": "passed"}
    assert session("--harnessopt", "--harnessopt-min-score=0.6", status=1)
    assert "scored 50.0% on 4 tasks" in session.output
    ws.tasks([{"id": "vital", "input": "Of drums", "target": "DRUMS", "critical": True}], "r.jsonl")
    ws.configure(regression_suites=["r.jsonl"])
    outcomes = session("--harnessopt", "--harnessopt-min-score=0", status=1)
    assert outcomes == {"mean-score": "passed", "vital": "failed"}


def test_the_cap_spans_harnesses_and_what_is_unscored_never_passes(ws, session):
    ws.write("system.md", "know-all\n")
    ws.configure(model={"retries": 0})
    shutil.copytree(ws.root, ws.root.with_name("other"))
    session("--harnessopt", "--harnessopt-max-rollouts=5", status=1)
    assert len(ws.server.requests) == 5 and "5 passed, 3 errors" in session.output
    assert "the cap was reached" in session.output
    ws.server.script = lambda r: Response(status=500) if topic_of(r) == "boats" else by_rules(r)
    flags = ("--harnessopt", "--harnessopt-no-cache", "--harnessopt-min-score=0.1", "other")
    assert session(*flags, status=1) == {"mean-score": "error"}
    assert "unscored (2 of 4 tasks)" in session.output


def test_keys_come_from_env_and_reach_neither_other_tests_nor_the_output(ws, session, monkeypatch):
    with_secrets(ws, monkeypatch)
    key = os.environ.pop("MADE_UP")
    ws.write(".env", f"{ws.read('.env')}MADE_UP={key}\n")
    ws.write("../test_other.py", "import os\ndef test_it(): assert 'MADE_UP' not in os.environ\n")
    ws.tasks([{"id": f"a::b {HOSTILE}", "input": HOSTILE, "target": "x", "split": "train"}])
    ws.server.script = lambda _: f"{SECRETS} {HOSTILE}"
    assert list(session("--harnessopt", status=1).values()) == ["failed", "passed"]
    assert ws.server.requests[0]["key"] == f"Bearer {key}"
    assert_no_secret(session.output)
    assert_no_control(session.output)


def test_a_build_cannot_pass_with_no_task_run(ws, session, monkeypatch):
    ws.write("../tests/test_other.py", "def test_it(): pass\n")
    session("--harnessopt", "tests", status=2)
    assert "found no harness.yaml" in session.output
    session("--harnessopt-min-score=0.9", status=4)
    assert "needs --harnessopt" in session.output
    ws.write("tasks.jsonl", "{broken\n")
    session("--harnessopt", status=2)
    assert "tasks.jsonl:1" in session.output and "Traceback" not in session.output
    for setting in ("--harnessopt", "--harnessopt-min-score=0.9"):
        monkeypatch.setenv("PYTEST_ADDOPTS", setting)
        assert session("tests") == {"test_it": "passed"}


def test_the_guides_commands(ws, session):
    ws.write("system.md", "know-all\n")
    page = (ROOT / "docs" / "ci.md").read_text("utf-8")
    lines = [shlex.split(line, comments=True) for line in re.findall(r"(?m)^pytest (.*)", page)]
    assert [len(session(*words)) for words in lines] == [4, 2, 1]


def test_the_workers_of_xdist_share_one_cap(ws, session):
    ws.write("system.md", "know-all\n")
    session("-p", "xdist", "-n2", "--harnessopt", "--harnessopt-max-calls=3", status=1)
    assert "3 passed, 1 error" in session.output and "3 of 4 tasks scored" in session.output
    assert len(ws.server.requests) == 3


def test_a_project_that_does_not_ask_gets_only_the_options(ws):
    ws.write("../test_it.py", "import sys\ndef test_it(): print('\\n'.join(['', *sys.modules]))\n")
    line = [sys.executable, "-m", "pytest", "-s", "-p", "no:hypothesispytest"]
    done = subprocess.run(line, cwd=ws.root.parent, capture_output=True, text=True)
    assert "1 passed" in done.stdout and not ws.server.requests
    loaded = set(done.stdout.splitlines())
    ours = {name for name in loaded if name.startswith("harnessopt")}
    assert ours == {"harnessopt", "harnessopt.evaluate", "harnessopt.pytest_plugin"}
    assert not loaded & {"pydantic", "numpy", "litellm", "httpx", "yaml", "git", "typer"}
