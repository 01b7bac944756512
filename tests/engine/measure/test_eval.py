"""Scores, the cache, and what a provider may send back."""

import itertools

import pytest

from harnessopt.core.config import ModelConfig
from harnessopt.models.base import CallFailed, Request
from harnessopt.models.hosted.model import HostedModel
from tests.conftest import make_tasks
from tests.support.scripted import Response, by_rules, question_of, system_of, topic_of


def test_the_cache_is_free_and_every_relevant_change_misses_it(bare):
    ws = bare
    ws.tasks(make_tasks(4, 0, 0))
    ws.write("system.md", "know-apples")
    first, again = ws("eval"), ws("eval")
    assert (first["score"], first["tasks"], first["calls"], first["reused"]) == (0.25, 4, 4, 0)
    assert (again["score"], again["calls"], again["cost"], again["reused"]) == (0.25, 0, 0, 4)
    assert not (ws.root / ".git").exists()
    ws.server.script = lambda _: "unsure"
    assert ws("eval", "--no-cache")["calls"] == 4
    assert ws("eval")["score"] == 0  # the fresh results replaced the old
    for change in (
        lambda: ws.write("memory/notes.md", "A note."),
        lambda: ws.tasks([{**task, "target": "other"} for task in make_tasks(4, 0, 0)]),
        lambda: ws.configure(suites=[{"path": "tasks.jsonl", "scorer": "contains"}]),
        lambda: ws.configure(model={"temperature": 0.5}),
    ):
        change()
        assert ws("eval")["reused"] == 0


def test_each_trial_is_its_own_sample(ws):
    turns = itertools.cycle([True, False])
    ws.server.script = lambda r: topic_of(r).upper() if next(turns) else "unsure"
    result = ws("eval", "--split", "train", "--trials", 2, "--concurrency", 1)
    assert (result["score"], result["tasks"], result["calls"]) == (0.5, 16, 32)


def test_an_outage_is_not_a_wrong_answer_and_is_not_cached(ws):
    ws.write("system.md", "know-all")
    ws.server.script = lambda r: Response(status=429) if topic_of(r) == "boats" else by_rules(r)
    result = ws("eval", "--split", "train")
    assert (result["score"], result["scored"], result["errors"]) == (1, 12, 4)
    assert "12 of 16 tasks scored, 4 errors" in ws.text("eval", "--split", "train")
    ws.server.script = by_rules
    assert ws("eval", "--split", "train")["calls"] == 4


def test_a_dead_server_fails_early_and_costs_nothing(ws):
    ws.server.stop()
    assert "cannot connect" in ws("eval", status=1)["error"]
    assert {event.data["cost"] for event in ws.events("settled")} == {0}


def test_retry_after_is_read(ws):
    ws.server.script = lambda r: Response(status=429, headers={"Retry-After": "7"})
    with pytest.raises(CallFailed) as caught:
        HostedModel(ModelConfig(**ws.model), 8).complete(
            Request([{"role": "user", "content": "a"}]), 9
        )
    assert (caught.value.retry, caught.value.wait) == (True, 7)


def test_a_key_is_sent_but_never_stored_or_shown(ws, monkeypatch):
    ws.configure(model={"api_key_env": "MY_CREDENTIAL"})
    assert "MY_CREDENTIAL" in ws("eval", status=2)["error"]
    monkeypatch.setenv("MY_CREDENTIAL", "made-up-12345")
    ws.server.script = lambda r: Response(f"bad key {r['key']}", 401)
    error = ws("eval", status=1)["error"]
    assert ws.server.requests[0]["key"] == "Bearer made-up-12345"
    assert "bad key" in error and "made-up" not in error + str(ws.events("settled"))


@pytest.mark.parametrize(
    ("response", "output"),
    [
        (Response(None), ""),
        (Response("<think>BOATS?</think>\nAPPLES"), "APPLES"),
        (Response("<think>APPLES", finish="length"), ""),
        (Response(None, extra={"reasoning_content": "APPLES"}), ""),
    ],
)
def test_only_the_answer_is_scored(ws, response, output):
    ws.tasks(make_tasks(1, 0, 0))
    ws.server.script = lambda _: response
    (result,) = ws("eval")["results"]
    assert (result["output"], result["score"]) == (output, output == "APPLES")


def test_the_prompt_holds_every_context_component_literally(ws):
    odd = "{input} {{x}} %s ${HOME} {% raw %}"
    ws.write("system.md", f"System {odd}")
    ws.write("guardrails.md", "Guard.")
    ws.write("memory/notes.md", "Note.")
    ws.write("skills/sums/SKILL.md", "---\nname: sums\ndescription: Use when: adding\n---\nCarry.")
    examples = [
        {"input": text, "output": text[0]} for text in ("red apples", "sail boats", "tin drums")
    ]
    ws.tasks(examples, "memory/examples.jsonl")
    turns = [
        {"role": "system", "content": "Own."},
        {"role": "user", "content": f"{odd} sailing boat"},
    ]
    ws.tasks([{"input": turns, "target": "x"}])
    ws("eval")
    ws.write("memory/retrieval.yaml", "policy: nearest\nk: 1\n")
    ws("eval")
    everything, nearest = ws.server.requests
    assert (
        system_of(nearest)
        == f"System {odd}\n\nGuard.\n\nNote.\n\n## Skill: sums\nUse when: adding\n\nCarry.\n\nOwn."
    )
    assert [m["role"] for m in everything["messages"]] == [
        "system",
        *["user", "assistant"] * 3,
        "user",
    ]
    assert [m["content"] for m in nearest["messages"][1:3]] == ["sail boats", "s"]
    assert question_of(nearest) == f"{odd} sailing boat"


def test_model_text_cannot_drive_the_terminal(ws):
    ws.tasks([{"id": "[bold]x[/red]\x1b[2J", "input": "a", "target": "b", "split": "train"}])
    output = ws.text("eval")
    assert "[bold]x[/red]" in output and "\x1b" not in output
