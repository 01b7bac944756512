"""Every billed token counts, and a reservation uses only the rates that its request can incur."""

import pytest

from harnessopt.core.config import ModelConfig
from harnessopt.models.base import Relay, Request
from harnessopt.models.hosted.model import HostedModel
from tests.conftest import make_tasks
from tests.support.gateways import HELLO, upstream
from tests.support.scripted import Response, by_rules

IN_TOTAL = {"prompt_tokens": 20, "completion_tokens": 8, "total_tokens": 428}


def billing(usage, **more):
    return lambda request: Response(by_rules(request), body={"usage": usage, **more})


def ask(rig, script, **model):
    rig.start({"max_tokens": 1000, **model}, runtime="native").server.script = script
    return rig.meter.ask("agent", Request(HELLO))


@pytest.mark.parametrize("max_tokens", [None, 16])
def test_reasoning_that_is_only_in_the_total_counts_towards_the_cap(bare, max_tokens):
    bare.server.script = billing(IN_TOTAL)
    bare.configure({"max_tokens": max_tokens, "price": {"input": 5, "output": 15}})
    result = bare("eval", "--max-cost", 0.2)
    billed = len(bare.server.requests) * (20 * 5 + 408 * 15) / 1e6
    assert result["stopped"] == "cap" and result["cost"] == pytest.approx(billed)
    assert 0.17 < billed <= 0.2


def test_an_unlisted_model_is_called_once_before_many_calls_could_pass_the_cap(bare):
    bare.server.script, bare.server.delay = billing(IN_TOTAL), 0.05
    bare.configure({"price": {"input": 50, "output": 125}})  # 5 cents a call, and 1 is reserved
    result = bare("eval", "--max-cost", 0.2)
    assert result["cost"] == pytest.approx(len(bare.server.requests) * 0.052)
    assert 0.1 < result["cost"] <= 0.2


@pytest.mark.parametrize("client", ["auto", "litellm"])
@pytest.mark.parametrize(
    ("usage", "tokens"),
    [
        (IN_TOTAL, (20, 408)),
        (IN_TOTAL | {"completion_tokens_details": {"reasoning_tokens": 400}}, (20, 408)),
        (
            IN_TOTAL
            | {"completion_tokens": 408, "completion_tokens_details": {"reasoning_tokens": 400}},
            (20, 408),
        ),
        (
            IN_TOTAL | {"total_tokens": 28, "completion_tokens_details": {"reasoning_tokens": 400}},
            (20, 408),
        ),
        (IN_TOTAL | {"cache_read_input_tokens": 400}, (420, 8)),
    ],
)
def test_each_way_of_reporting_is_counted_once(rig, client, usage, tokens):
    reply = ask(rig, billing(usage), client=client)
    assert (reply.input_tokens, reply.output_tokens) == tokens
    assert reply.cost * 1e6 == pytest.approx(tokens[0] + 2 * tokens[1])


def test_a_listed_price_covers_them_too_at_the_tier_that_the_account_has(rig):
    details = {"completion_tokens_details": {"text_tokens": 8}}
    reply = ask(rig, billing(IN_TOTAL | details), name="openai/gpt-6-astra", price=None)
    assert reply.cost * 1e6 == pytest.approx(20 * 10 + 408 * 50)
    rig.server.script = lambda _: Response(
        "hi", body={"usage": IN_TOTAL, "service_tier": "priority"}
    )
    assert rig.meter.ask("agent", Request(HELLO)).cost == pytest.approx(2 * reply.cost)


@pytest.mark.parametrize(
    ("name", "said"),
    [("openrouter/a/b", {"cost": 0.01}), ("openai/grok", {"cost_in_usd_ticks": 10**8})],
)
def test_a_charge_that_the_provider_states_is_counted(rig, name, said):
    assert ask(rig, billing(IN_TOTAL | said), name=name).cost == pytest.approx(0.01)


@pytest.mark.parametrize(
    ("protocol", "usage"),
    [
        ("responses", {"total_tokens": 428}),
        (
            "messages",
            {"iterations": [{"output_tokens": 400}, {"input_tokens": 20, "output_tokens": 8}]},
        ),
    ],
)
def test_an_outside_agents_protocols_count_every_token(rig, protocol, usage):
    usage = {"input_tokens": 20, "output_tokens": 8} | usage
    upstream(rig, protocol).server.script = lambda _: Response("hi", body={"usage": usage})
    rig.post(protocol)
    assert rig.meter.cost * 1e6 == pytest.approx(20 + 2 * 408)


def rates(name, size=1000, mark=None, **model):
    """The dollars that a million more tokens in, and out, add to the reservation."""

    def worst(size, limit):
        messages = [
            {"role": "user", "content": "x" * size, **({"cache_control": mark} if mark else {})}
        ]
        hosted = HostedModel(ModelConfig(name=name, **model), limit)
        return hosted.worst_cost(Request(messages, relay=Relay()))

    base = worst(size, 100)
    return pytest.approx(((worst(size + 1, 100) - base) * 1e6, (worst(size, 101) - base) * 1e6))


def test_only_the_rates_that_a_request_can_incur_are_reserved():
    assert rates("openai/gpt-6-astra") == (12.5, 50)  # it writes to its cache unasked
    assert rates("openai/gpt-6-astra", 300_000) == (25, 75)
    assert rates("openai/gpt-6-astra", api_base="https://eu.api.openai.com/v1") == (13.75, 55)
    assert rates("anthropic/claude-sonnet-5-5") == (2, 10)
    assert rates("anthropic/claude-sonnet-5-5", mark={"type": "ephemeral"}) == (2.5, 10)
    assert rates("anthropic/claude-sonnet-5-5", mark={"ttl": "1h"}) == (4, 10)


def test_a_dear_model_spends_most_of_its_cap_with_many_calls_in_flight(bare):
    bare.server.script = billing({"prompt_tokens": 20, "completion_tokens": 900})
    bare.configure({"name": "openai/gpt-6-astra", "price": None, "max_tokens": None})
    result = bare("eval", "--max-cost", 1.5, "--concurrency", 32)
    assert (result["stopped"], result["errors"]) == ("cap", 0)
    assert 1.4 < result["cost"] <= 1.5


def test_a_run_on_a_dear_model_reaches_its_sealed_test(ws):
    ws.server.script = billing({"prompt_tokens": 20, "completion_tokens": 100})
    ws.configure({"name": "openai/gpt-6-astra", "price": None, "max_tokens": None})
    result = ws("run", "--max-cost", 2, "--rounds", 1)
    assert result["test"]["verified"] and result["cost"] <= 2


def test_codexs_first_call_fits_in_a_dollar(rig):
    model = {"name": "openai/responses/gpt-6-astra", "price": None, "max_tokens": None}
    rig.start(model, {"max_cost": 1})
    assert rig.post("responses", instructions="word " * 10_000).status_code == 200
    assert rig.sent["max_output_tokens"] > 4096 and rig.reserved() <= 1


def test_a_model_that_a_flag_names_has_its_own_price(ws):
    ws.tasks(make_tasks(2, 0, 0))
    ws.server.script = billing({"prompt_tokens": 20, "completion_tokens": 8})
    start = ws.commit()
    ws.write("system.md", "know-all\n")
    line = ("transfer", "--before", start, "--model")
    assert "no price is known for openai/other" in ws(*line, "openai/other", status=2)["error"]
    probed = ws("solve", "Tell me of apples", "--probe-model", "openai/other", status=2)
    assert "no price is known for openai/other" in probed["error"] and not ws.server.requests
    assert ws(*line, "openai/gpt-6-astra")["cost"] * 1e6 == pytest.approx(4 * (20 * 10 + 8 * 50))


def test_transfer_fails_if_one_of_its_models_is_down(ws):
    ws.tasks(make_tasks(2, 0, 0))
    ws.server.script = lambda r: Response(status=500) if r["model"] == "down" else by_rules(r)
    ws.configure(models=[ws.model | {"name": "openai/down", "retries": 0}])
    start = ws.commit()
    ws.write("system.md", "know-all\n")
    assert "unscored with openai/down" in ws("transfer", "--before", start, status=1)["error"]
