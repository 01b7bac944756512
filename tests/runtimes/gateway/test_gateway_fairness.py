"""The gateway never decides a score: it loses no reasoning, and what it refuses is unscored."""

import json
import sys
import threading

import httpx
import pytest

from tests.conftest import wait_for
from tests.runtimes.gateway.test_gateway import chat_agent, messages_agent, responses_agent
from tests.support.gateways import BODIES, HELLO, UPSTREAMS, upstream
from tests.support.outside import require_gateway_sandbox, set_up
from tests.support.scripted import Response, tool_call

SIGNED = {"extra_content": {"google": {"thought_signature": "c2lnbmVk"}}}
DETAILS = [{"type": "reasoning.encrypted", "data": "c2lnbmVk", "id": "first"}]
AGENTS = [chat_agent, messages_agent, responses_agent]


@pytest.mark.parametrize("agent", AGENTS)
def test_signatures_go_back_with_their_own_calls_in_every_dialect(rig, agent):
    calls = [tool_call(name, "read", {"path": name}) for name in ("first", "second")]
    made = {"tool_calls": [calls[0] | SIGNED, calls[1]], "reasoning_details": DETAILS}
    replies = iter([Response(None, extra=made), "done"])
    rig.start().server.script = lambda request: next(replies)
    assert agent(rig, True)[0] == "done"
    back = rig.sent["messages"][2]
    assert (back["tool_calls"], back["reasoning_details"]) == (made["tool_calls"], DETAILS)


def test_reasoning_goes_back_with_no_call_or_under_new_ids(rig):
    call = tool_call("first", "read", {"path": "a"})
    replies = iter(
        [
            Response("Which?", extra={"reasoning_content": "unclear"}),
            Response(None, extra={"tool_calls": [call | SIGNED]}),
            "done",
        ]
    )
    rig.start().server.script = lambda request: next(replies)
    said = {"role": "assistant", "content": "Which?"}
    history = [*HELLO, said, {"role": "user", "content": "a"}]
    renamed = tool_call("mine", "read", '{"path":"a"}')
    history += [{"role": "assistant", "tool_calls": [renamed]}]
    history += [{"role": "tool", "tool_call_id": "mine", "content": "text"}, said]
    for length in (1, 3, 6):
        assert rig.post("chat/completions", messages=history[:length]).is_success
    sent = rig.sent["messages"]
    assert (sent[1]["reasoning_content"], sent[3]["tool_calls"]) == ("unclear", [renamed | SIGNED])
    assert sent[5] == said  # the same words, which that reasoning was not for


APP = """\
import json, os, sys, urllib.request

def ask(path="chat/completions", key="", content="hello", **more):
    body = {"messages": [{"role": "user", "content": content}], **more}
    url, headers = f"{os.environ['OPENAI_BASE_URL']}/{path}", {"x-api-key": key}
    urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers))

plan = json.loads(json.load(sys.stdin))
for request in plan["requests"]:
    try:
        ask(**request)
    except OSError:
        if not plan["answer"]:
            raise
print(plan["answer"])
"""
LINKED = {"content": [{"type": "image_url", "image_url": {"url": "http://127.0.0.1/a.png"}}]}
CASES = {  # its requests, what it then prints (None: it crashes at an error), and the score
    "crashes": ([{"n": 2}], None, None),
    "apologises": ([{"path": "completions"}], "sorry", None),
    "goes on blind": ([LINKED, {}], "wrong", None),
    "has its own key": ([{"key": "hard-coded"}], "sorry", None),
    "is rejected upstream": ([{"content": "rejected"}], "sorry", None),
    "is right all the same": ([LINKED], "right", 1),
    "mends it and is wrong": ([{"path": "completions"}, {}], "wrong", 0),
    "outgrows the context": ([{}, {"content": "overflows"}], None, 0),
}


def test_a_request_that_goes_unserved_never_scores_zero(ws):
    require_gateway_sandbox()
    errors = {"rejected": "Unknown parameter.", "overflows": "The prompt is too long."}

    def script(request):
        error = errors.get(request["messages"][0]["content"])
        return Response(error, 400) if error else "hi"

    ws.server.script = script
    ws.write("app.py", APP)
    ws.configure(runtime={"command": f"{sys.executable} app.py"})
    plans = {name: {"requests": case[0], "answer": case[1]} for name, case in CASES.items()}
    ws.tasks({"id": n, "input": json.dumps(plan), "target": "right"} for n, plan in plans.items())
    results = {one["id"]: one for one in ws("eval", status=None)["results"]}
    assert {n: one["score"] for n, one in results.items()} == {n: c[2] for n, c in CASES.items()}
    assert "`n` must be 1" in results["crashes"]["error"]


@pytest.mark.parametrize("path", BODIES)
def test_an_agent_that_times_out_and_asks_again_is_charged_once(rig, path):
    gate = threading.Event()
    rig.start(max_steps=2).server.script = lambda request: gate.wait(30) and "slow"
    url = f"{rig.gateway.env['OPENAI_BASE_URL']}/{path}"
    for _ in range(3):
        with pytest.raises(httpx.ReadTimeout):
            rig.http.post(url, json=BODIES[path], timeout=httpx.Timeout(30, read=0.05))
    wait_for(lambda: rig.server.requests)
    gate.set()
    assert "slow" in rig.post(path).text
    assert len(rig.server.requests) == 1
    assert rig.post(path).is_success  # one that was answered is asked afresh
    assert len(rig.server.requests) == 2


def test_text_that_was_billed_before_is_reserved_as_it_was_billed(rig):
    long = [{"role": "user", "content": "word " * 8000}]
    usage = {"prompt_tokens": 8000, "completion_tokens": 1}
    rig.start().server.script = lambda request: Response("hi", body={"usage": usage})
    rig.post("chat/completions", messages=long)
    assert rig.reserved() > 0.040
    rig.rollout("second").post("chat/completions", messages=[*long, *long])
    assert 0.048 < rig.reserved() < 0.050  # 8,000 tokens, and 40,000 new bytes


@pytest.mark.parametrize("protocol", UPSTREAMS)
def test_our_default_limit_cuts_no_reply_off(rig, protocol):
    def thinks_at_length(request):
        limit = request.get("max_tokens") or request["max_output_tokens"]
        cut = {"stop_reason": "max_tokens", "status": "incomplete"}
        return "whole" if limit >= 30_000 else Response("", finish="length", body=cut)

    upstream(rig, protocol, max_tokens=None).server.script = thinks_at_length
    path = next(path for path in BODIES if protocol in path)
    limit = {"max_tokens": 64_000} if path == "messages" else {}
    assert "whole" in rig.post(path, **limit).text
    assert rig.meter.cost == pytest.approx(rig.server.spent) and len(rig.server.requests) == 2


def test_our_default_limit_leaves_an_agents_thinking_budget_whole(rig):
    thinking = {"type": "enabled", "budget_tokens": 31_999}
    upstream(rig, "messages", max_tokens=None).post(
        "messages", max_tokens=32_000, thinking=thinking
    )
    assert (rig.sent["thinking"], rig.sent["max_tokens"]) == (thinking, 32_000)


def test_codex_spends_most_of_a_two_dollar_cap_on_a_dear_model(ws, monkeypatch):
    set_up(ws, "codex", tasks=(1, 0, 0))
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    ws.model = {"name": "openai/responses/gpt-6-astra", "api_base": ws.server.url}
    ws.configure()

    def goes_on(request):
        used = {"input_tokens": len(json.dumps(request)) // 4, "output_tokens": 1000}
        return Response(tool_calls=[("no_such_tool", {})], body={"usage": used})

    ws.server.script = goes_on
    result = ws("eval", "--max-cost", 2)
    assert result["stopped"] == "cap" and 1.5 < result["cost"] <= 2
