"""A provider that misbehaves, in each role and by each way to it. The faults are simulated."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from harnessopt.core.errors import AgentFailed, CapReached, Unscored
from harnessopt.models.base import Rejected, Request
from harnessopt.models.hosted import transport
from harnessopt.models.retries import Flakiness
from harnessopt.runtimes.gateway import calls
from tests.conftest import Workspace, make_tasks, wait_for
from tests.support.faulty import FAILURES, LOSSES, OVERFLOW, REFUSALS, AtRandom, FaultyServer
from tests.support.faulty_run import AGENT, outcome, set_up
from tests.support.gateways import BODIES, HELLO, UPSTREAMS, upstream
from tests.support.outside import require_gateway_sandbox
from tests.support.scripted import Response

STALLS = ("hang", "drip")
QUICK = tuple(name for name in FAILURES if name not in STALLS)
CLIENTS = {
    "direct": {},
    "litellm": {"client": "litellm"},
    "anthropic": {"name": UPSTREAMS["messages"]},
}


@pytest.fixture
def server():
    server = FaultyServer()
    yield server
    server.stop()


def inject(rig, *faults):
    waiting = iter(faults)
    rig.server.fault = lambda _: next(waiting, None)


def asker(rig, client, **model):
    """As the native agent, the judge and the proposers call a model."""
    base = rig.server.url.removesuffix("/v1" if client == "anthropic" else "")
    rig.start({"api_base": base, **CLIENTS[client], **model}, runtime="native")
    return lambda messages=HELLO: rig.meter.ask("agent", Request(messages))


def assert_charged(rig, fault):
    """For the last call but one, which met the fault."""
    reserved, settled = (rig.journal.events(kind)[-2].data for kind in ("reserved", "settled"))
    if fault in LOSSES:
        assert settled["cost"] == reserved["cost"] > 0, fault
    elif fault in REFUSALS:
        assert settled["cost"] == 0, fault
    else:
        assert 0 < settled["cost"] <= reserved["cost"], fault


@pytest.mark.parametrize("client", CLIENTS)
def test_each_failure_is_retried_and_an_unknown_outcome_stays_charged(rig, client):
    ask = asker(rig, client)
    for fault in QUICK:
        inject(rig, fault)
        assert ask().text == "hi", fault
        assert_charged(rig, fault)


@pytest.mark.parametrize("protocol", UPSTREAMS)
def test_an_outside_agent_sees_none_of_them(rig, protocol):
    upstream(rig, protocol)
    path = next(path for path in BODIES if protocol in path)
    for fault in QUICK:
        inject(rig, fault)
        assert '"hi"' in rig.post(path, stream=True).text, fault
        assert_charged(rig, fault)
    assert [event["text"] for event in rig.events("reply")] == ["hi"] * len(QUICK)
    inject(rig, "no usage", "no usage")
    assert '"hi"' in rig.post(path, stream=True).text and '"hi"' in rig.post(path).text
    assert rig.journal.events("settled")[-1].data["cost"] == rig.reserved()


@pytest.mark.parametrize("client", ["direct", "litellm"])
def test_a_reply_that_never_ends_is_timed_out_and_cut_off_by_the_cap(rig, client):
    ask = asker(rig, client, timeout=0.1, retries=0)
    for fault in STALLS:
        inject(rig, fault)
        with pytest.raises(Unscored, match="timed out"):
            ask()
        assert rig.journal.events("settled")[-1].data["cost"] == rig.reserved()
    ask = asker(rig, client)
    rig.budget.limit = replace(rig.budget.limit, minutes=rig.budget.spent.minutes + 0.005)
    inject(rig, "drip")
    with pytest.raises(CapReached):
        ask()


@pytest.mark.parametrize(
    "usage",
    [
        {"prompt_tokens": 5},
        {"prompt_tokens": 5, "completion_tokens": -100},
        {"prompt_tokens": 5, "completion_tokens": float("inf")},
        {"prompt_tokens": 10**400, "completion_tokens": 1},
        {"prompt_tokens": "some", "completion_tokens": 1},
        "none",
    ],
)
def test_a_usage_that_cannot_be_meant_counts_as_none(rig, usage):
    ask = asker(rig, "direct")
    rig.server.script = lambda _: Response("hi", body={"usage": usage})
    assert ask().text == "hi" and rig.meter.cost == rig.reserved()


def test_a_reply_past_the_size_limit_is_a_failure(rig, monkeypatch):
    monkeypatch.setattr(transport, "MAX_BYTES", 100)
    with pytest.raises(Unscored, match="the reply is over"):
        asker(rig, "direct", retries=0)()


AFTER_A_TOOL = [*HELLO, {"role": "tool", "tool_call_id": "c", "content": "done"}]


@pytest.mark.parametrize(
    ("fault", "messages", "attempts", "result"),
    [
        ("blank", HELLO, 5, ""),
        ("truncated", HELLO, 5, "A"),
        ("empty", AFTER_A_TOOL, 2, ""),
        ("empty", HELLO, 5, Unscored),
        ("overflow", HELLO, 2, Rejected),
    ],
)
def test_what_keeps_coming_is_the_models_own_unless_it_wrote_nothing(
    rig, fault, messages, attempts, result
):
    ask = asker(rig, "direct")
    rig.server.fault = lambda _: fault
    if isinstance(result, str):
        assert ask(messages).text == result
        assert rig.meter.again().ask("agent", Request(messages)).text == result  # replayed
    else:
        with pytest.raises(result):
            ask(messages)
    assert len(rig.server.faults) == attempts


@pytest.mark.parametrize(
    "response",
    [
        Response("A", finish="length"),
        Response(None, finish="content_filter"),
        Response(None, extra={"refusal": "No."}),
        Response(None, extra={"reasoning_content": "Hm."}),
    ],
)
def test_a_cut_or_a_silence_with_a_reason_is_not_asked_for_again(rig, response):
    for client in ("direct", "litellm"):
        ask, rig.server.script = asker(rig, client), lambda _: response
        ask([{"role": "user", "content": client}])
    assert len(rig.server.requests) == 2


def test_one_odd_answer_does_not_confirm_another_kind(rig):
    ask = asker(rig, "direct")
    inject(rig, "empty", "overflow")
    assert ask().text == "hi"


def test_retries_are_earned_only_by_calls_that_came_right(rig):
    ask = asker(rig, "direct")
    for expected in (5, 5):
        inject(rig, *["500"] * 99)
        before = len(rig.server.faults)
        with pytest.raises(Unscored):
            ask()
        assert len(rig.server.faults) - before == expected
    inject(rig, "500", None, *["500"] * 8)
    assert ask().text == ask().text == "hi"


def test_the_retries_earned_follow_the_share_that_fails_and_end_in_an_outage():
    flakiness = Flakiness()
    for failures in (1, 1, 1, 0, 0, 0, 0):
        flakiness.came_right(failures)
    assert flakiness.retries() == 11  # 0.3 to the 12th is under one in a million
    flakiness.gave_up()
    assert flakiness.retries() == 0


def test_a_hang_is_not_on_the_agents_clock_and_leaves_it_unscored(rig, monkeypatch):
    monkeypatch.setattr(calls, "SETTLE_SECONDS", 0)
    gate = threading.Event()
    rig.start().server.script = lambda _: gate.wait(30) and "late"
    with ThreadPoolExecutor(1) as pool:
        pool.submit(rig.post, "messages")
        wait_for(lambda: rig.server.requests)
        before = rig.meter.waited
        wait_for(lambda: rig.meter.waited > before + 0.05)
        with pytest.raises(Unscored, match="unanswered"):
            rig.gateway.__exit__(AgentFailed, AgentFailed("its client gave up"), None)
    gate.set()


IMPATIENT = AGENT.replace(".encode())", ".encode(), 0.5)")


@pytest.mark.parametrize(
    ("agent", "response"),
    [
        (AGENT, Response(OVERFLOW, 400)),
        (IMPATIENT, Response(status=429, headers={"Retry-After": "60"})),
        (
            f"try:\n    exec({IMPATIENT!r})\nexcept OSError:\n    print('Sorry.')\n",
            Response(status=429, headers={"Retry-After": "60"}),
        ),
    ],
    ids=["never fitted", "crashed waiting", "apologised"],
)
def test_a_command_that_the_provider_let_down_is_unscored(ws, agent, response):
    require_gateway_sandbox()
    set_up(ws, "gateway", (1, 0, 0), 60)
    ws.write("agent.py", agent)
    ws.server.script = lambda _: response
    ws("eval", status=1)
    assert [event.data["score"] for event in ws.events("rollout")] == [None]


def test_a_bad_request_that_merely_says_context_is_not_the_agents_failure(ws):
    replies = iter([Response(tool_calls=[("load_skill", {"name": "notes"})])])
    ws.server.script = lambda _: next(replies, Response("context deadline exceeded", 400))
    ws.write("skills/notes/SKILL.md", "---\nname: notes\ndescription: Notes\n---\nA note.")
    ws.configure(runtime={"type": "native", "skills": "on-demand"})
    ws.tasks(make_tasks(1, 0, 0))
    assert ws("eval", status=1)["errors"] == 1


SIZES, RUN = (12, 20, 8), ("run", "--rounds", 2, "--seed", 1)


def new_run(ws, name):
    other = Workspace(ws.root.parent.parent / name, ws.server)
    other.git("init", "-q", "-b", "main")
    set_up(other, "direct", SIZES, 60)
    return other


def test_with_30_percent_failing_or_a_key_revoked_a_run_ends_as_without(bare):
    server, clean = bare.server, new_run(bare, "clean")
    expected = outcome(clean, clean(*RUN))
    assert {*{v[0]: v[1] for v in expected["verdicts"]}.values()} == {"accepted", "rejected"}
    server.fault, server.spent = AtRandom(0.3, 1, (*QUICK, "no usage")), 0
    result = (ws := new_run(bare, "flaky"))(*RUN)
    assert outcome(ws, result) == expected and result["cost"] > server.spent
    assert {*server.faults} > {*QUICK}

    ws, resume = new_run(bare, "revoked"), RUN
    for role, answered in (("m", 3), ("proposer", 0), ("judge", 20)):
        calls = itertools.count()
        server.fault = lambda r, role=role, answered=answered, calls=calls: (
            "revoked" if r["model"] == role and next(calls) >= answered else None
        )
        assert f"openai/{role}: Incorrect API key" in ws(*resume, status=1)["error"]
        resume = ("run", "--resume")
    server.fault = lambda _: None
    assert outcome(ws, ws(*resume)) == expected
