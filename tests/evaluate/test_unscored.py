"""A fault of the machine or of a service is no wrong answer, and no success."""

import json
import urllib.error

import httpx
import pytest

from harnessopt import evaluate
from tests.conftest import make_tasks
from tests.suites.test_promptfoo import case, check
from tests.support import ladder
from tests.support.coding import obedient, play, rollouts, scores, task, write
from tests.support.scripted import Response

BUGGY, FIXED = "def add(a, b):\n    return a - b\n", "def add(a, b):\n    return a + b\n"
TESTS = """\
import unittest
class T(unittest.TestCase):
    def test_zero(self):
        import calc
        assert calc.add(1, 0) == 1
    def test_both(self):
        import calc
        assert calc.add(1, 2) == 3
"""
UNITTEST = "python -m unittest -v"


def test_a_missing_package_is_unscored_and_a_missing_solution_is_wrong(bare):
    feigned = "raise ModuleNotFoundError(\"No module named 'json'\")"
    tests = {"test_calc.py": f"import left_pad\n{TESTS}"}
    tasks = [
        task("imported", files={"calc.py": f"import left_pad\n{FIXED}"}),
        task("declared", files={"requirements.txt": "Left-Pad>=1"}, verify_files=tests),
        task("invented", write("calc.py", "import left_pad")),
        task("never written", files={}),
        task("deleted", "rm h*", files={"calc.py": "import helper", "helper.py": ""}),
        task("do without left_pad", files={"calc.py": "import left_pad"}),
        task("feigned", files={"calc.py": f"import json\n{feigned}"}),
    ]
    options = {"files": {"calc.py": BUGGY}, "verify_files": {"test_calc.py": TESTS}}
    played = play(bare, tasks, verify=UNITTEST, **options)
    assert [scores(played)[one["id"]] for one in tasks] == [None, None, 0, 0, 0, 0, 0]
    assert "left_pad, which is not installed" in played["imported"]["error"]


def test_an_instance_whose_old_tests_cannot_pass_here_is_unscored(bare):
    def commit(code):
        bare.write("repos/calc/calc.py", code)
        for step in ("init -q", "add -A", "commit -qm Step"):
            bare.git("-C", "repos/calc", *step.split())
        return bare.git("-C", "repos/calc", "rev-parse", "HEAD")

    bare.write("repos/calc/test_calc.py", TESTS)
    too_old = "from collections import Mapping\n"
    plans = [
        (task("too old", write("calc.py", too_old + FIXED)), commit(too_old + BUGGY)),
        (task("breaks it", write("calc.py", too_old + FIXED)), commit(BUGGY)),
    ]
    listed = {"FAIL_TO_PASS": ["test_both"], "PASS_TO_PASS": ["test_zero"], "test_cmd": UNITTEST}
    bare.tasks(
        {"instance_id": one["id"], "problem_statement": one["input"], "base_commit": base}
        | {"repo": "someone/calc", **listed}
        for one, base in plans
    )
    bare.server.script = obedient
    bare("eval", status=None)
    assert scores(played := rollouts(bare)) == {"too old": None, "breaks it": 0}
    assert "cannot import name 'Mapping'" in played["too old"]["error"]


def test_a_verifier_that_was_killed_runs_again(bare):
    once = "test -e killed || { touch killed; kill -9 $$; }; echo PASS"
    tasks = [task("once", verify=once), task("always", verify="kill -9 $$")]
    assert scores(play(bare, tasks)) == {"once": 1, "always": 0}


def test_an_assertion_that_lacks_its_data_is_unscored(bare):
    tests = [
        case(check("python", "output in open('allowed.txt').read()"), q="lacks"),
        case(check("python", "int(output) > 0"), q="raises"),
    ]
    bare.write("promptfooconfig.yaml", json.dumps({"prompts": ["{{q}}"], "tests": tests}))
    bare.configure(suites=["promptfooconfig.yaml"])
    assert [one["score"] for one in bare("eval", status=None)["results"]] == [None, 0]


@pytest.mark.filterwarnings("ignore::harnessopt.UnmeteredWarning")
def test_a_function_whose_service_is_down_is_unscored(bare):
    def answered(status):
        return httpx.HTTPStatusError("no", request=None, response=httpx.Response(status))

    (wrapped := RuntimeError("retrieval failed")).__cause__ = ConnectionRefusedError()
    down = [wrapped, httpx.ReadTimeout("slow"), answered(503), ModuleNotFoundError("faiss")]
    down += [urllib.error.HTTPError("", 429, "", None, None)]
    wrong = [answered(404), KeyError("label")]

    def agent(harness, question, model):
        raise [*down, *wrong][int(question)]

    tasks = [{"input": str(n), "target": "a"} for n in range(7)]
    tasks += [{"input": "6" + " " * n, "target": "a"} for n in range(1, 20)]
    results = evaluate(bare.root, agent=agent, tasks=tasks).results
    assert [one.score for one in results[:7]] == [None] * 5 + [0, 0]


def test_an_ablation_or_audit_that_met_an_outage_fails(ws):
    ws.configure(model={"retries": 0})
    ws.write("memory/notes.md", "A note.\n")
    ws.tasks(make_tasks(4, 6, 0))
    ws("run", "--rounds", 1)
    ws("eval")
    ws.server.script = lambda request: Response("down", 500)
    assert "down" in ws("ablate", "memory/notes.md", status=1)["error"]
    ws.configure(model={"temperature": 0.5})
    assert "12 of 12 rollouts could not" in ws("audit", "--only", "ablation", status=1)["error"]
    assert not ws.events("audited")


def test_checking_a_faulty_rig_fails(ws):
    ladder.set_up(ws, [*ladder.ladders("train", 1, top=2), *ladder.ladders("test", 1, top=2)])
    ws.write("coevolution/rigs/a.yaml", "wrappers:\n- rules: a.py\n")
    ws.write("coevolution/rigs/a.py", "def filter_observation(event):\n    1 / 0\n")
    assert "ZeroDivisionError" in ws.text("rig", "--check", "--fresh", 2, status=1)
    ws.write("coevolution/rigs/a.yaml", "wrappers:\n- {rules: hint, options: {text: Go.}}\n")
    assert ws("rig", "--check", "--fresh", 2)["status"] == "intact"
