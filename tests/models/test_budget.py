"""The cap, against what the server itself counts."""

import itertools
import time
from contextlib import closing

import pytest

from harnessopt.core.config import Caps, ModelConfig
from harnessopt.core.errors import Unscored
from harnessopt.core.journal.store import Journal
from harnessopt.models.base import CallFailed, Request
from harnessopt.models.budget import Budget
from harnessopt.models.hosted.model import HostedModel
from harnessopt.models.meter import Meter
from tests.conftest import editor, make_tasks
from tests.support.scripted import Response, by_rules


@pytest.mark.parametrize("cap", [0.0001, 0.004, 0.011])
def test_sixteen_calls_in_flight_never_pass_the_cap_and_match_the_ledger(ws, cap):
    ws.tasks(make_tasks(100, 100, 100))
    ws.server.delay = 0.3
    result = ws("eval", "--max-cost", cap, "--concurrency", 16)
    assert result["stopped"] == "cap"
    assert ws.server.spent <= cap
    assert result["cost"] == pytest.approx(ws.server.spent, abs=1e-12)
    assert result["calls"] == len(ws.server.requests)
    if cap > 0.01:
        assert ws.server.peak == 16
        assert ws.server.spent > 0.95 * cap  # a call blocked by reservations waits its turn


@pytest.mark.parametrize(
    ("flag", "cap"), [("--max-cost", 0.012), ("--max-calls", 110), ("--max-rollouts", 110)]
)
def test_a_capped_run_still_pays_for_its_sealed_test(ws, flag, cap):
    gains = ("echo know-apples know-boats know-clocks >> system.md", "echo know-all >> system.md")
    ws.configure(proposers=editor(*gains))
    ws.tasks(make_tasks(40, 40, 20))
    result = ws("run", flag, cap, "--concurrency", 16)
    assert result["stopped"] == "cap"
    assert result["test"]["tasks"] == 20 and result["test"]["verified"]
    assert (ws.server.spent if flag == "--max-cost" else len(ws.server.requests)) <= cap
    assert result["cost"] == pytest.approx(ws.server.spent, abs=1e-12)


def test_the_cap_on_minutes_ends_a_call_that_hangs(ws):
    ws.server.delay = 30
    result = ws("run", "--max-minutes", 0.03)
    assert (result["stopped"], result["errors"]) == ("cap", 0)
    assert ws.server.in_flight > 0


def test_judge_and_proposer_calls_count_too(ws):
    ws.server.script = lambda r: '{"score": 0}' if r["model"] == "judge" else "nonsense"
    ws.configure(
        suites=[{"path": "tasks.jsonl", "scorer": {"judge": "Is it right?"}}],
        judge_model={**ws.model, "name": "openai/judge"},
        proposer_model={**ws.model, "name": "openai/proposer"},
        proposers=["reflective"],
    )
    result = ws("run", "--max-calls", 44)
    assert {request["model"] for request in ws.server.requests} == {"m", "judge", "proposer"}
    assert result["stopped"] == "cap" and result["calls"] == len(ws.server.requests) <= 44
    assert result["cost"] == pytest.approx(ws.server.spent)


def test_retries_count_as_calls_and_refusals_cost_nothing(ws):
    statuses = itertools.cycle([429, 500, 200])
    ws.server.script = lambda r: Response(by_rules(r), next(statuses))
    result = ws("eval", "--split", "train", "--concurrency", 1)
    assert (result["errors"], result["calls"], result["rollouts"]) == (0, 48, 16)
    assert result["cost"] == pytest.approx(ws.server.spent)


def test_a_call_of_unknown_cost_stays_charged_at_its_reservation(ws):
    def script(request):
        time.sleep(1 if "Question 0" in str(request) else 0)
        return Response("x", usage=False)

    ws.server.script = script
    ws.tasks(make_tasks(4, 0, 0))
    ws.configure(model={"timeout": 0.5, "retries": 0})
    result = ws("eval")
    assert result["errors"] == 1
    assert result["cost"] == pytest.approx(sum(e.data["cost"] for e in ws.events("reserved")))


def test_an_unknown_price_is_an_error_and_zero_counts_only_when_declared(ws):
    ws.configure(model={"price": None})
    assert "price: {input:" in ws("run", "--max-cost", 1, status=2)["error"]
    assert "no price" in ws("check")["warnings"][0]
    assert not ws.server.requests
    ws.configure(model={"price": {"input": 0, "output": 0}})
    assert ws("eval")["cost"] == 0


def test_a_listed_price_is_used_and_bounded(server):
    model = HostedModel(ModelConfig(name="gpt-4o-mini", api_base=server.url), 50)
    request = Request([{"role": "user", "content": "héllo " * 50}])
    reply = model.complete(request, 30)
    assert reply.cost == pytest.approx(model.cost(350, 50))
    assert 0 < reply.cost <= model.worst_cost(request)


def test_a_rollout_that_is_tried_again_counts_once_even_if_nothing_was_sent(ws, tmp_path):
    model = HostedModel(ModelConfig(**ws.model), 8)
    request = Request([{"role": "user", "content": "x"}])
    with closing(Journal(tmp_path / "again.db")) as journal:
        budget = Budget(Caps(), journal, "run")
        meter = Meter({"agent": model}, budget, "scope", rollout=True)
        with pytest.raises(CallFailed), model.turn(request, budget.seconds_left, 0):
            raise CallFailed("429", limited=True, wait=0.5)
        with pytest.raises(Unscored):  # its worker is lost while it is in the queue
            meter.call(model, "agent", request, wanted=lambda: False)
        for _ in range(2):
            (meter := meter.again()).ask("agent", request)
        assert (budget.spent.rollouts, len(ws.server.requests)) == (1, 1)


def test_a_cap_too_small_to_search_is_announced(ws):
    result = ws("run", "--max-rollouts", 10)
    assert "buys about 0 round" in ws.stderr
    assert result["stopped"] == "cap" and len(ws.server.requests) <= 10


def test_an_output_limit_is_always_sent(ws):
    ws.configure(model={"max_tokens": None})
    ws("eval", "--split", "train")
    assert {request["max_tokens"] for request in ws.server.requests} == {2048}


def test_another_providers_protocol_is_retried_priced_and_bounded(ws, monkeypatch):
    monkeypatch.setenv("MADE_UP", "made-up")
    statuses = itertools.cycle([429, 529, 200])
    ws.server.script = lambda r: Response("APPLES", next(statuses))
    base = ws.server.url.removesuffix("/v1")
    ws.configure(
        model={"name": "anthropic/claude-sonnet-4-6", "api_base": base, "api_key_env": "MADE_UP"}
    )
    result = ws("eval", "--split", "train", "--concurrency", 1)
    assert (result["score"], result["errors"], result["calls"]) == (0.25, 0, 48)
    assert result["calls"] == len(ws.server.requests)
    assert result["cost"] == pytest.approx(ws.server.spent)
    assert {request["max_tokens"] for request in ws.server.requests} == {16}
