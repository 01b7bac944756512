"""What every `Runtime` and its agents do. A new one joins by a line of `CASES`."""

import json

import pytest

from harnessopt.api.agent import FunctionRuntime
from harnessopt.api.calling import CallingProgram
from harnessopt.core.errors import CapReached
from harnessopt.core.nouns import Edit
from harnessopt.engine.project import RUNTIMES, Project
from harnessopt.evaluate.play import play
from harnessopt.runtimes.clis import CLIS
from harnessopt.runtimes.external import OUTSIDE
from tests.support.outside import KITS, program_of, require_gateway_sandbox

PROGRAM = """\
import json, os, sys, urllib.request
said = [("system", open("system.md").read()), ("user", json.load(sys.stdin))]
body = {"model": "any", "messages": [{"role": role, "content": text} for role, text in said]}
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
reply = json.load(urllib.request.urlopen(url, json.dumps(body).encode()))
print(reply["choices"][0]["message"]["content"])
"""
# The `runtime` setting, and the file that holds its instructions.
CASES = {
    "native": ("native", "system.md"),
    "command": ({"command": "python3 agent.py"}, "system.md"),
    "function": ("native", "system.md"),  # the Python API's, which no setting names
    **{name: ({"type": name}, KITS[name].file) for name in CLIS},
}
# The coding agents take seconds to start. tests/runtimes/test_agents.py has each in a whole run.
PLAYED = [pytest.param(one, marks=[pytest.mark.slow] * (one in CLIS)) for one in CASES]


def function(harness, given, model):
    return model.complete(harness.messages(given))


def load(bare, name):
    """The project, its runtime, and its harness after an edit that is not on disk."""
    setting, file = CASES[name]
    if name in CLIS:
        setting = setting | {"program": program_of(name)}
    elif name in OUTSIDE:
        require_gateway_sandbox()
    bare.write(file, "the-old-text\n")
    bare.write("agent.py", PROGRAM)
    bare.tasks([{"input": "the-input", "target": "the-target"}])
    bare.configure(runtime=setting)
    project = Project(bare.root)
    runtime = project.runtime
    if name == "function":
        runtime = FunctionRuntime(function, CallingProgram(), project.confinement)
    runtime.load(harness := project.working_harness())
    return project, runtime, harness.edited(Edit({file: b"the-new-text\n"}, ""))


def played(bare, name, meter):
    project, runtime, edited = load(bare, name)
    (task,), (suite,) = project.suites.tasks, project.suites.each
    return play(runtime.load(edited), task, suite, meter, project.confinement)


def test_every_runtime_has_a_case():
    assert {*RUNTIMES, *OUTSIDE} <= CASES.keys()


@pytest.mark.parametrize("name", CASES)
def test_it_names_the_files_that_it_reads_and_makes_one_call_for_an_estimate(
    bare, name, meter_under
):
    _, runtime, edited = load(bare, name)
    assert CASES[name][1] in runtime.reads(edited)
    assert {*runtime.reads(edited)} <= edited.files.keys()
    bare.server.script = lambda _: "a reply"
    assert runtime.load(edited)("the-input", meter_under()).output == "a reply"
    (request,) = bare.server.requests
    assert "the-input" in json.dumps(request)


@pytest.mark.parametrize("name", PLAYED)
def test_it_plays_the_harness_that_it_is_given_through_the_meter(bare, name, meter_under):
    bare.server.script = lambda _: "the-target"
    result = played(bare, name, meter := meter_under())
    assert (result["output"], result["score"]) == ("the-target", 1)
    sent = json.dumps(bare.server.requests[0])
    assert "the-input" in sent and "the-new-text" in sent
    assert "the-target" not in sent and "the-old-text" not in sent
    assert [event["kind"] for event in result["trace"]].count("reply") == len(bare.server.requests)
    assert meter.budget.spent.cost == pytest.approx(bare.server.spent)
    assert bare.read(CASES[name][1]) == "the-old-text\n"


@pytest.mark.parametrize("name", PLAYED)
def test_the_cap_stops_it_and_is_not_scored_as_its_failure(bare, name, meter_under):
    with pytest.raises(CapReached):
        played(bare, name, meter_under(max_calls=0))
    assert not bare.server.requests
