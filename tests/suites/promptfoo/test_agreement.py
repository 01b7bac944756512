"""Our assertions give the verdicts of the real promptfoo, which `record.mjs` wrote down."""

import csv
import json
from pathlib import Path

import pytest

from harnessopt.core.config import Caps
from harnessopt.core.errors import InputError, Unscored
from harnessopt.core.journal.store import IN_MEMORY, Journal
from harnessopt.models.budget import Budget
from harnessopt.models.meter import Meter
from harnessopt.suites.scorers.assertions.code import LANGUAGES
from harnessopt.suites.scorers.assertions.text import CHECKS
from tests.suites.test_formats import read

CASES = json.loads(Path(__file__).with_name("cases.json").read_text())
VERDICTS = json.loads(Path(__file__).with_name("verdicts.json").read_text())["verdicts"]


@pytest.fixture(scope="module")
def meter():
    journal = Journal(IN_MEMORY)
    yield Meter({}, Budget(Caps(), journal, "r1"), "rollout")
    journal.close()


def written(folder, case):
    if "cell" not in case:
        config = {"prompts": ["Hi"], "tests": [case["test"]]}
        (path := folder / "promptfooconfig.json").write_text(json.dumps(config))
        return path
    with (path := folder / "tests.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["q", "__expected"], ["Hi", case["cell"]]])
    return path


@pytest.mark.parametrize(("case", "recorded"), [*zip(CASES, VERDICTS, strict=True)])
def test_it_agrees_with_promptfoo(tmp_path, meter, case, recorded):
    try:
        suites = read(tmp_path, written(tmp_path, case))
        task, scorer = suites.tasks[0], suites.each[0].scorer
        if any("since" in one for one in task.obstacles):
            pytest.skip(task.obstacles[0])
        passed = [scorer.score(task, one, meter).value == 1 for one in case["outputs"]]
    except (InputError, Unscored):
        assert True not in recorded  # a broken assertion, which promptfoo fails and we name
    else:
        theirs = [one is True for one in recorded]
        assert [*zip(case["outputs"], passed, strict=True)] == [
            *zip(case["outputs"], theirs, strict=True)
        ]


def test_each_type_that_needs_no_model_has_cases_that_pass_and_fail():
    seen = {
        (case["test"]["assert"][0]["type"], verdict)
        for case, recorded in zip(CASES, VERDICTS, strict=True)
        for verdict in recorded
        if "test" in case
    }
    kinds = [no + kind for kind in (*CHECKS, *LANGUAGES) for no in ("", "not-")]
    assert {(kind, verdict) for kind in kinds for verdict in (True, False)} <= seen
