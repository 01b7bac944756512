"""Our own default output limit never decides a score. The models are scripted."""

import json
import time

import pytest

from harnessopt.core.config import Config
from harnessopt.core.errors import AgentFailed, CapReached, Unscored
from harnessopt.envs.box import Box, Confinement
from harnessopt.models.base import Reply, Request
from harnessopt.models.embedded.model import Engine
from harnessopt.models.meter import Meter
from harnessopt.models.roles import build_models
from tests.conftest import make_tasks
from tests.support.gateways import HELLO
from tests.support.scripted import Response


def limit_of(request):
    return request.get("max_tokens") or request["max_completion_tokens"]


def thinking(tokens, answer="hi", cut_text=""):
    def script(request):
        limit, said = limit_of(request), answer(request) if callable(answer) else answer
        usage = {"prompt_tokens": 10, "completion_tokens": min(limit, tokens + 5)}
        if limit < tokens + 5:
            return Response(cut_text, finish="length", body={"usage": usage})
        return Response(said, body={"usage": usage})

    return script


def asker(rig, script, role="agent", caps=(), **model):
    rig.start({"max_tokens": None, **model}, caps, runtime="native").server.script = script
    return lambda: rig.meter.call(rig.models["agent"], role, Request(HELLO))


def limits(server, model=None):
    return [limit_of(one) for one in server.requests if model in (None, one["model"])]


def test_the_agent_and_the_judge_may_think_and_only_the_first_call_pays_twice(bare):
    bare.server.script = thinking(3000, lambda r: '{"score": 1}' if r["model"] == "j" else "A")
    bare.configure({"max_tokens": None})
    bare.configure(
        suites=[{"path": "tasks.jsonl", "scorer": {"judge": "Is it right?"}}],
        judge_model=bare.model | {"name": "openai/j"},
    )
    bare.tasks(make_tasks(3, 0, 0))
    result = bare("eval", "--concurrency", 1)
    assert (result["score"], result["errors"], result["calls"]) == (1, 0, 8)
    assert limits(bare.server, "m") == [2048, 8192, 6010, 6010]
    assert limits(bare.server, "j") == [1024, 4096, 6010, 6010]
    assert result["cost"] == pytest.approx((8 * 10 + 2 * (2048 + 1024 + 6 * 3005)) / 1e6)


def test_the_proposer_may_think(rig):
    rig.start().server.script = thinking(6000, "an edit")
    config = Config(model=rig.models["agent"].provider.config)
    meter = Meter(build_models(config, ["proposer"], rig.folder), rig.budget, "proposal")
    assert meter.ask("proposer", Request(HELLO)).text == "an edit"
    assert limits(rig.server) == [4096, 16_384]


def test_a_whole_reply_is_replayed_after_a_cut(rig):
    reply = asker(rig, thinking(3000))()
    assert rig.meter.again().ask("agent", Request(HELLO)) == reply and reply.text == "hi"
    assert len(rig.server.requests) == 2


def test_the_users_limit_and_the_models_own_decide(rig):
    assert asker(rig, thinking(3000), max_tokens=2048)().truncated
    ask = asker(rig, thinking(9000), name="openai/gpt-4-turbo")
    rig.budget.run = "another"  # so that nothing is replayed
    assert ask().truncated
    assert limits(rig.server) == [2048, 2048, 4096]


def test_an_outside_agents_own_limit_decides_and_ours_does_not(rig):
    rig.start({"max_tokens": None}).server.script = thinking(20_000)
    assert (
        rig.post("chat/completions", max_tokens=100).json()["choices"][0]["finish_reason"]
        == "length"
    )
    assert (
        rig.post("chat/completions", max_tokens=32_000).json()["choices"][0]["message"]["content"]
        == "hi"
    )
    assert limits(rig.server) == [100, 16_384, 32_000]


def test_the_limit_grows_as_far_as_the_cap_allows(rig):
    assert asker(rig, thinking(3000), caps={"max_cost": 0.012})().text == "hi"
    assert 3005 < limits(rig.server)[-1] < 4000 and rig.budget.spent.cost <= 0.012


def test_where_the_cap_forbids_more_the_task_is_unscored(bare):
    bare.server.script = thinking(3000, "APPLES")
    bare.configure({"max_tokens": None})
    bare.tasks(make_tasks(1, 0, 0))
    result = bare("eval", "--max-cost", 0.007, status=1)
    (rollout,) = bare.events("rollout")
    assert rollout.data["score"] is None and "the cap has no room" in rollout.data["error"]
    assert result["cost"] <= 0.007


def test_where_the_cap_forbids_the_proposer_more_the_cap_is_reached(rig):
    with pytest.raises(CapReached):
        asker(rig, thinking(3000), "proposer", {"max_cost": 0.007})()


def test_a_model_that_never_ends_costs_a_bounded_sum(rig):
    with pytest.raises(Unscored, match="unfinished after 65,536"):
        asker(rig, thinking(10**6))()
    assert limits(rig.server) == [2048, 8192, 32_768, 65_536]


def test_a_loop_is_the_models_own_answer(rig):
    loop = "".join(f"{n}. And then again.\n" for n in range(200))
    assert asker(rig, thinking(10**6, cut_text=loop))().truncated
    assert limits(rig.server) == [2048, 8192]


@pytest.mark.parametrize(
    ("most", "tokens", "tried"),
    [(6000, 3000, [2048, 8192, 5120, 5120]), (1024, 9, [2048, 1024, 1024])],
)
def test_a_limit_that_the_server_refuses_is_lowered(rig, most, tokens, tried):
    refusal = Response("max_tokens is too large.", 400)
    ask = asker(rig, lambda r: refusal if limit_of(r) > most else thinking(tokens)(r))
    assert ask().text == ask().text == "hi"
    assert limits(rig.server) == tried


def test_openai_may_report_the_cut_as_an_error(rig):
    cut = Response("Could not finish the message because max_tokens was reached.", 400)
    assert asker(rig, lambda r: cut if limit_of(r) < 3000 else "hi")().text == "hi"


@pytest.mark.parametrize(
    ("cut_text", "tried"), [(json.dumps(dir(json)), [256, 1024]), ("And so on. " * 80, [256])]
)
def test_the_embedded_model_goes_on_unless_it_loops(rig, monkeypatch, cut_text, tried):
    asked = []

    def generate(self, request, limit, temperature, seconds):
        asked.append(limit)
        return Reply(cut_text, limit < 600, 5, min(limit, 600), 0)

    monkeypatch.setattr(Engine, "generate", generate)
    ask = asker(rig, None, name="local/scripted")
    assert ask().truncated == ask().truncated == (len(tried) == 1)
    assert asked == tried * 2


def test_a_slow_model_is_not_on_the_default_clock(rig, monkeypatch):
    real, ahead = time.monotonic, []
    monkeypatch.setattr(time, "monotonic", lambda: real() + sum(ahead))
    ask = asker(rig, lambda _: ahead.append(700) or "hi")
    own = Confinement(config=Config(limits={"seconds": 600}))
    with Box(Confinement(), rig.meter) as usual, Box(own, rig.meter) as limited:
        ask()
        assert usual.seconds_left() > 500
        with pytest.raises(AgentFailed):
            limited.seconds_left()
