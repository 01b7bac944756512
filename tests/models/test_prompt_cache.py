"""Providers' prompt caches, against a server that simulates one."""

import pytest

from tests.conftest import make_tasks
from tests.support.scripted import PRICE, PrefixCache, after_steps, by_rules

LONG = "Name the topic. " * 400
CLAUDE = "anthropic/claude-sonnet-4-6"


@pytest.fixture
def ws(bare):
    bare.write("system.md", LONG)
    bare.tasks(make_tasks(8, 0, 0))
    return bare


def use(ws, name, script=by_rules, **settings):
    base = ws.server.url.removesuffix("/v1") if name == CLAUDE else ws.server.url
    ws.configure(model={"name": name, "api_base": base, **settings})
    ws.server.script = cache = PrefixCache(script, 0.02)
    return cache


def within_reservations(ws):
    reserved = {event.id: event.data["cost"] for event in ws.events("reserved")}
    return all(e.data["cost"] <= reserved[e.data["reservation"]] for e in ws.events("settled"))


@pytest.mark.parametrize(
    ("name", "price", "rates"),  # fresh, read, written, output
    [
        (CLAUDE, None, (3, 0.3, 3.75, 15)),
        (CLAUDE, PRICE, (1, 1, 1.25, 2)),
        (CLAUDE, PRICE | {"cached_input": 0.1, "cache_write": 9}, (1, 0.1, 9, 2)),
        ("gpt-4o-mini", None, (0.15, 0.075, 0, 0.6)),
        ("openai/m", PRICE | {"cached_input": 0}, (1, 0, 0, 2)),
    ],
)
def test_one_call_writes_the_prefix_and_the_rest_pay_to_read_it(ws, name, price, rates):
    cache = use(ws, name, price=price)
    result = ws("eval")
    tokens = cache.fresh, cache.read, cache.written, 8 * 5
    assert result["cost"] * 1e6 == pytest.approx(sum(map(lambda n, rate: n * rate, tokens, rates)))
    assert (result["cached_tokens"], result["cache_write_tokens"]) == tokens[1:3]
    assert (result["input_tokens"], result["output_tokens"]) == (sum(tokens[:3]), tokens[3])
    replies = [event.data["trace"][-1] for event in ws.events("rollout")]
    assert sum(reply.get("cached_tokens", 0) > len(LONG) / 5 for reply in replies) == 7
    assert within_reservations(ws)


def test_a_growing_conversation_is_sent_fresh_only_once(ws):
    ws.write("skills/notes/SKILL.md", "---\nname: notes\ndescription: Notes\n---\n" + LONG)
    ws.configure(runtime={"type": "native", "skills": "on-demand"})
    ws.tasks(make_tasks(1, 0, 0))
    cache = use(ws, CLAUDE, after_steps(3))
    assert "% of input from the provider's cache" in " ".join(ws.text("eval").split())
    last = ws.events("rollout")[0].data["trace"][-1]
    assert (cache.fresh, cache.written) == (0, last["input_tokens"])
    assert max(str(request).count("cache_control") for request in ws.server.requests) == 2
    assert within_reservations(ws)


def test_what_differs_by_task_is_not_written(ws):
    ws.tasks([{"input": f"{n} {LONG}", "output": "x"} for n in range(3)], "memory/examples.jsonl")
    ws.write("memory/retrieval.yaml", "policy: nearest\nk: 1\n")
    cache = use(ws, CLAUDE)
    ws("eval")
    assert cache.read == 7 * cache.written and cache.fresh > 8 * len(LONG) / 4


@pytest.mark.parametrize(
    ("system", "wanted"), [("Be brief.", True), (LONG, False)], ids=["short", "off"]
)
def test_nothing_is_marked_where_it_is_too_short_or_turned_off(ws, system, wanted):
    ws.write("system.md", system)
    use(ws, CLAUDE, prompt_cache=wanted)
    assert ws("eval")["cached_tokens"] == 0 and "cache_control" not in str(ws.server.requests)
