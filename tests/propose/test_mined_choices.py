"""When `mined` retrieves by meaning, and which failed calls it writes rules about."""

import json

import pytest

import harnessopt
from harnessopt.core.errors import HarnessoptError
from harnessopt.core.nouns import COMPONENTS
from harnessopt.harness.layout import NATIVE_PATHS, Layout
from harnessopt.harness.snapshot import File, Harness
from harnessopt.models.embedded import encoder
from harnessopt.propose.base import Evidence
from harnessopt.propose.mined import Mined
from harnessopt.propose.mined import encoder as mined_encoder
from tests.propose.test_causes import call, rollout
from tests.runtimes.test_retrieval import shown

BY_MEANING = b"policy: nearest\nk: 4\nencoder: all-MiniLM-L6-v2\n"
EXAMPLES = [("where is the kitchen", "room"), ("my automobile broke down", "vehicle")]


def offers(rollouts, files=(), **more):
    harness = Harness(
        {path: File(data) for path, data in dict(files).items()}, Layout(NATIVE_PATHS)
    )
    answers = [(one.task, one.task.target) for one in rollouts if one.task.target]
    evidence = Evidence(harness, rollouts, answers, [], dict.fromkeys(COMPONENTS, 50_000), **more)
    return {edit.strategy: edit.files for edit in Mined().offers(evidence)}


def failures():
    return [rollout(f"answer {n}", "unsure") for n in range(40)]


@pytest.fixture
def offline(monkeypatch):
    def refuse(name):
        raise HarnessoptError(f"cannot download {name}")

    monkeypatch.setattr(encoder, "encoder_named", refuse)
    mined_encoder._is_available.cache_clear()
    yield
    mined_encoder._is_available.cache_clear()


@pytest.mark.parametrize(
    ("model", "written"), [("local/small", BY_MEANING), ("openai/m", b"policy: nearest\nk: 4\n")]
)
def test_the_encoder_is_tried_beside_an_embedded_model(model, written):
    assert (
        offers(failures(), agent_model=model)["nearest_examples"]["memory/retrieval.yaml"]
        == written
    )


def test_the_encoder_is_added_to_a_retrieval_that_exists_and_later_edits_keep_it():
    rows = "".join(json.dumps({"input": f"q{n}", "output": "x"}) + "\n" for n in range(30)).encode()
    files = {"memory/examples.jsonl": rows, "memory/retrieval.yaml": b"k: 4\n"}
    added = offers(failures(), files, agent_model="local/small")["by_meaning"]
    assert added == {"memory/retrieval.yaml": BY_MEANING}
    later = offers(failures(), files | added) | offers(failures(), files | added, objective="cost")
    assert later["more_neighbours"]["memory/retrieval.yaml"] == BY_MEANING.replace(b"k: 4", b"k: 8")
    assert later["show 2"]["memory/retrieval.yaml"] == BY_MEANING.replace(b"k: 4", b"k: 2")


def test_mined_goes_on_without_an_encoder_that_cannot_be_had(offline):
    files = offers(failures(), agent_model="local/small")["nearest_examples"]
    assert files["memory/retrieval.yaml"] == b"policy: nearest\nk: 4\n"


def test_eval_and_load_follow_the_recorded_encoder_with_no_setting(ws):
    question = "the car is faulty"
    assert shown(ws, EXAMPLES, "k: 1\nencoder: all-MiniLM-L6-v2", question) == ["vehicle"]
    assert harnessopt.load(ws.root).messages(question)[-2]["content"] == "vehicle"


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("someone/their-model", "retrieval.yaml:2: encoder: Input should be 'all-MiniLM-L6-v2'"),
        ("all-MiniLM-L6-v2", "retrieval.yaml: cannot download sentence-transformers/all-MiniLM"),
    ],
)
def test_another_encoder_or_a_missing_one_is_refused_before_any_call(ws, offline, name, said):
    ws.write("memory/retrieval.yaml", f"k: 1\nencoder: {name}\n")
    assert said in ws("eval", status=2)["error"] and not ws.server.requests


@pytest.mark.parametrize(
    ("tool", "said", "is_rule"),
    [
        ("Bash", "Exit code 1\nFAILED test_a.py::test_sum", False),
        ("Bash", "Exit code 126\nsh: ./run: Permission denied", False),
        ("bash", "npm ERR! Test failed.", False),
        ("run_tests", "Process exited with code 2", False),
        ("Bash", "Permission to use Bash has been denied.", True),
        ("Edit", "File has not been read yet. Read it first.", True),
    ],
)
def test_a_refused_call_makes_a_rule_and_a_failing_command_does_not(tool, said, is_rule):
    failed = [
        rollout(feedback="no", trace=[call(tool, said, True, command="x1")]) for _ in range(3)
    ]
    assert ("invalid_call_notes" in offers(failed, runtime="claude-code")) == is_rule
