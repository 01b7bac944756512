"""Which examples a task is shown. The first run downloads a sentence encoder (about 90 MB)."""

import pytest

from harnessopt.harness.content import Example, Retrieval
from harnessopt.runtimes.native import examples as retrieving
from tests.conftest import make_tasks
from tests.propose.test_proposers import by_examples
from tests.support.scripted import text_of

ENCODER = "local/sentence-transformers/all-MiniLM-L6-v2"


def shown(ws, examples, policy, question, **settings):
    ws.tasks(
        [{"input": text, "output": label} for text, label in examples], "memory/examples.jsonl"
    )
    ws.write("memory/retrieval.yaml", policy)
    ws.tasks([{"input": question, "target": "x"}])
    ws.configure(**settings)
    ws("eval")
    return [text_of(m) for m in ws.server.requests[-1]["messages"] if m["role"] == "assistant"]


def test_likeliest_shows_one_label_and_outvotes_a_stray_neighbour(ws):
    examples = [(f"my card is lost {n}", "lost") for n in ("today", "now", "again")]
    examples += [("my card is lost", "fee"), ("what is the fee", "fee"), ("a high fee", "fee")]
    question = "my card is lost I fear"
    assert shown(ws, examples, "policy: nearest\nk: 2", question) == ["lost", "fee"]
    assert shown(ws, examples, "policy: likeliest\nk: 5", "card lost again today") == ["lost"] * 3


def test_a_retrieval_model_matches_by_meaning(ws):
    examples = [("where is the kitchen", "room"), ("my automobile broke down", "vehicle")]
    assert shown(ws, examples, "k: 1", "the car is faulty") == ["room"]
    assert shown(ws, examples, "k: 1", "the car is faulty", retrieval_model=ENCODER) == ["vehicle"]


@pytest.mark.parametrize(
    ("name", "said"),
    [("openai/text-embedding-3-small", "harness.yaml:"), ("local/memory", "cannot")],
)
def test_an_unusable_retrieval_model_is_refused_before_any_call(ws, name, said):
    ws.write("memory/notes.md", "")
    ws.configure(retrieval_model=name)
    assert said in ws("run", status=2)["error"] and not ws.server.requests


def test_an_encoder_with_no_tokenizer_is_refused_and_no_estimate_loads_it(ws):
    ws.write("bert/config.json", '{"model_type": "bert", "hidden_act": "gelu"}')
    ws.tasks([{"input": "?", "output": "x"}], "memory/examples.jsonl")
    ws.write("memory/retrieval.yaml", "policy: likeliest")
    ws.configure(retrieval_model="local/bert")
    assert "tokenizer" not in str(ws("check")["warnings"])
    assert ws("run", "--dry-run")["estimate"]["rollouts"]
    assert "cannot read its tokenizer.json" in ws("run", status=2)["error"]


def test_each_harness_in_a_wide_race_builds_its_index_once(monkeypatch):
    built, index = [], retrieving.Index
    monkeypatch.setattr(retrieving, "Index", lambda texts: built.append(texts) or index(texts))
    rows = ([Example(f"entrant {n}", "x", "examples.jsonl", 1)] for n in range(6))
    retrievers = [retrieving.Retriever(row, Retrieval(policy="likeliest")) for row in rows]
    assert all(one.for_task("") for one in retrievers * 2) and len(built) == 6


def test_too_many_examples_to_classify_are_refused(ws):
    ws.tasks([{"input": f"q{n}", "output": "x"} for n in range(4001)], "memory/examples.jsonl")
    ws.write("memory/retrieval.yaml", "policy: likeliest")
    assert "at most 4,000" in ws("eval", status=2)["error"]


def test_mined_offers_a_classifier_only_where_labels_follow_from_inputs(ws):
    ws.server.script = by_examples
    ws.configure(proposers=["mined"])
    tasks = [task | {"input": f"{task['id']} {task['target'].lower()}"} for task in make_tasks(60)]
    ws.tasks(tasks)
    assert "likeliest label" in ws("run", "--rounds", 1)["candidates"][0]["rationale"]
    ws("revert")
    ws.tasks([task | {"target": str(n * n % 7)} for n, task in enumerate(tasks)])
    offered = ws("run", "--rounds", 1)["candidates"]
    assert offered and not any("likeliest" in one["rationale"] for one in offered)
