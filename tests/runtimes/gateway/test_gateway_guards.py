"""The gateway's promises: the cap, the key, and what it does with bad requests and outages."""

import gzip
import json
import socket
import subprocess
import sys
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx
import openai
import pytest

from harnessopt.core.config import Config
from harnessopt.core.errors import AgentFailed, CapReached, HarnessoptError, Interrupted, Unscored
from harnessopt.models.budget import read_spend
from harnessopt.models.roles import settings_for
from harnessopt.runtimes.gateway import calls, listener, routes
from harnessopt.runtimes.gateway.calls import OutOfSteps
from tests.conftest import wait_for
from tests.support.gateways import BODIES, HELLO, KEY, SCHEMA, UPSTREAMS, upstream
from tests.support.scripted import Response

PIXEL = "data:image/png;base64,iVBORw0KGgo="


def said(*parts):
    return [{"role": "user", "content": list(parts)}]


def test_the_cap_holds_over_concurrent_calls_of_all_protocols(rig):
    rig.start(caps={"max_cost": 0.01}).server.delay = 0.02
    with ThreadPoolExecutor(12) as pool:
        statuses = [reply.status_code for reply in pool.map(rig.post, [*BODIES] * 14)]
    assert set(statuses) == {200, 400, 403} and statuses.count(200) == len(rig.server.requests)
    assert rig.server.peak > 1
    assert 0.008 < rig.server.spent <= 0.01
    assert read_spend(rig.journal, "run").cost == pytest.approx(rig.server.spent)
    assert rig.meter.cost == pytest.approx(rig.server.spent)
    with pytest.raises(CapReached, match="cost"):
        rig.gateway.raise_if_stopped()


def test_the_step_limit_is_refused_once_and_keeps_the_last_results(rig):
    rig.start(max_steps=1).server.script = lambda request: Response(tool_calls=[("read", {})])
    message = rig.post("chat/completions").json()["choices"][0]["message"]
    rig.gateway.raise_if_stopped()
    result = {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "seen"}
    with pytest.raises(openai.PermissionDeniedError, match="all its 1 steps") as refused:
        rig.openai.chat.completions.create(model="x", messages=[*HELLO, message, result])
    assert refused.value.request.headers["x-stainless-retry-count"] == "0"
    with pytest.raises(anthropic.PermissionDeniedError):
        rig.anthropic.messages.create(model="x", max_tokens=9, messages=HELLO, stream=True)
    with pytest.raises(OutOfSteps):
        rig.gateway.raise_if_stopped()
    assert rig.events("tool")[0]["observation"] == "seen" and len(rig.server.requests) == 1


def test_only_this_rollouts_token_is_taken(rig):
    other = rig.start().gateway.token
    rig.rollout("second")
    for key in (other, KEY, "x"):
        for path in (*BODIES, "embeddings"):
            reply = rig.post(path, headers={"authorization": f"Bearer {key}", "x-api-key": key})
            assert reply.status_code == 401
            assert reply.json()["error"]["type"] == "authentication_error"
    assert rig.http.get(f"{rig.gateway.url}/v1/models").status_code == 401
    assert (rig.server.requests, rig.trace, rig.budget.spent.calls) == ([], [], 0)
    assert KEY not in str(rig.gateway.env)


@pytest.mark.parametrize("protocol", UPSTREAMS)
@pytest.mark.parametrize(
    ("status", "text", "given", "stop"),
    [
        (200, "", 200, None),
        (400, "bad tool", 400, None),
        (400, "Your credit balance is too low.", None, HarnessoptError),
        (400, "Invalid model: m.", None, HarnessoptError),
        (401, "", None, HarnessoptError),
        (503, "", None, Unscored),
    ],
)
def test_whose_fault_an_error_is_and_that_it_hides_the_key(
    rig, protocol, status, text, given, stop
):
    upstream(rig, protocol, retries=1)
    rig.server.script = lambda request: Response(f"{text} key {KEY}", status)
    reply = rig.post(next(path for path in BODIES if protocol in path))
    assert reply.status_code == given if given else reply.status_code in (400, 403)
    assert len(rig.server.requests) == (2 if status == 503 else 1)
    assert rig.meter.cost == pytest.approx(rig.server.spent)
    told = ""
    if stop:
        with pytest.raises(stop) as stopped:
            rig.gateway.raise_if_stopped()
        told = str(stopped.value)
    else:
        rig.gateway.raise_if_stopped()
        assert text in reply.text
    seen = f"{reply.text} {rig.trace} {told} {rig.journal.events('settled')}"
    assert "[redacted]" in seen and KEY not in seen


def test_an_overflow_is_put_as_each_agent_expects_and_the_rollout_goes_on(rig):
    overflow = Response("This model's maximum context length is 8 tokens.", 400)
    rig.start().server.script = lambda request: overflow
    assert rig.post("chat/completions").json()["error"]["code"] == "context_length_exceeded"
    assert rig.post("messages").json()["error"]["message"].startswith("prompt is too long")
    *_, last = rig.openai.responses.create(model="x", input="hello", stream=True)
    assert (last.type, last.response.error.code) == ("response.failed", "context_length_exceeded")
    rig.server.script = lambda request: "hi"
    assert rig.post("messages").status_code == 200


def test_a_slow_stream_is_kept_alive_and_may_still_fail(rig, monkeypatch):
    monkeypatch.setattr(routes, "PING_SECONDS", 0.01)
    gate = threading.Semaphore(0)
    rig.start({"retries": 0}).server.script = lambda request: gate.acquire(timeout=30) and "hi"
    headers = {"x-api-key": rig.gateway.token}
    for path, ping in zip(BODIES, (": waiting", "event: ping", "response.created"), strict=True):
        url, body = f"{rig.gateway.url}/{path}?beta=true", BODIES[path] | {"stream": True}
        with rig.http.stream("POST", url, json=body, headers=headers) as reply:
            lines = reply.iter_lines()
            assert ping in next(lines)
            gate.release()
            assert '"hi"' in "".join(lines)
    rig.server.script = lambda request: gate.acquire(timeout=30) and Response(status=500)
    events = rig.anthropic.messages.create(model="x", max_tokens=9, messages=HELLO, stream=True)
    gate.release()
    with pytest.raises(anthropic.APIStatusError, match="has stopped this agent"):
        list(events)


@pytest.mark.parametrize("protocol", UPSTREAMS)
def test_no_routing_or_paid_option_gets_through(rig, protocol):
    upstream(rig, protocol)
    planted = ("api_base", "base_url", "api_key", "mock_response", "custom_llm_provider")
    planted += ("service_tier", "speed", "container", "inference_geo", "model", "user")
    options = dict.fromkeys(planted, "planted") | {"num_retries": 9}
    nested = ("extra_headers", "extra_body", "metadata", "web_search_options", "prediction")
    options |= {name: {"planted": "planted"} for name in nested}
    options |= {"mcp_servers": ["planted"], "fallbacks": ["planted"], "include": ["planted"]}
    options |= {"context_management": {"edits": [{"type": "compact_planted"}]}}
    options |= dict.fromkeys(("max_tokens", "max_completion_tokens", "max_output_tokens"), 10**6)
    tools = {
        "messages": [{"name": "a", "input_schema": SCHEMA}, {"type": "planted", "name": "b"}],
        "responses": [{"type": "namespace", "name": "a", "tools": [{"type": "planted"}]}],
    }
    for path in BODIES:
        headers = {"anthropic-beta": "oauth-planted", "x-other": "planted"}
        assert rig.post(path, headers=headers, tools=tools.get(path), **options).status_code == 200
        assert "planted" not in json.dumps(rig.sent) and "1000000" not in json.dumps(rig.sent)
    assert len(rig.server.requests) == 3


def test_what_has_no_bound_is_refused_and_nothing_is_fetched(rig):
    url = f"{rig.start().server.url}/picture.png"
    pdf = {"type": "base64", "media_type": "application/pdf", "data": "AAAA"}
    linked = {"type": "image", "source": {"type": "url", "url": url}}
    result = {"type": "function_call_output", "call_id": "c", "tools": []}
    cases = [
        ("chat/completions", {"n": 2}),
        ("chat/completions", {"messages": said({"type": "image_url", "image_url": {"url": url}})}),
        ("chat/completions", {"messages": said({"type": "file", "file": {"file_id": "f"}})}),
        (
            "messages",
            {"messages": said({"type": "tool_result", "tool_use_id": "c", "content": [linked]})},
        ),
        ("messages", {"messages": said({"type": "document", "source": pdf})}),
        ("messages", {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}),
        ("responses", {"input": said({"type": "input_image", "image_url": url})}),
        ("responses", {"input": [result | {"output": [{"type": "input_file", "file_url": url}]}]}),
        ("responses", {"input": [{"type": "item_reference", "id": "msg_elsewhere"}]}),
        ("responses", {"previous_response_id": "resp_elsewhere"}),
        ("responses", {"conversation": "c"}),
        ("embeddings", {"model": "../other/text-embedding-3-small", "input": "a"}),
    ]
    assert [rig.post(path, **body).status_code for path, body in cases] == [400] * len(cases)
    assert rig.meter.calls == 0


def test_the_reservation_covers_images_schemas_and_cache_writes(rig):
    upstream(rig, "messages")
    for data in ("", "A" * 1_000_000):
        rig.post(
            "chat/completions", messages=said({"type": "image_url", "image_url": PIXEL + data})
        )
        assert 0.05 < rig.reserved() < 0.052
    shape = {"type": "json_schema", "json_schema": {"schema": {"description": "x" * 9000}}}
    rig.post("chat/completions", response_format=shape)
    assert rig.reserved() > 0.009
    rig.post("messages", system="x" * 9000, cache_control={"type": "ephemeral", "ttl": "1h"})
    assert rig.reserved() > 0.018
    tools = [{"name": "big", "description": "x" * 9000, "input_schema": SCHEMA}]
    rig.post(
        "messages",
        tools=tools,
        messages=said(*[{"type": "tool_reference", "tool_name": "big"}] * 3),
    )
    assert rig.reserved() > 0.036


def test_an_agents_effort_never_raises_the_output_limit(rig):
    for name in ("claude-haiku-4-5", "claude-sonnet-4-6"):
        upstream(rig, "messages", name=f"anthropic/{name}", max_tokens=2000)
        rig.post("chat/completions", reasoning_effort="high")
        assert rig.sent["max_tokens"] == 2000
        assert rig.sent.get("thinking", {}).get("budget_tokens", 0) < 2000


@pytest.mark.parametrize("protocol", UPSTREAMS)
def test_a_history_of_broken_calls_is_no_outage(rig, protocol):
    call = {"id": "c", "type": "function", "function": {"name": "read", "arguments": "{broken"}}
    history = [*HELLO, {"role": "assistant", "tool_calls": [call]}]
    history.append({"role": "tool", "tool_call_id": "c", "content": ""})
    assert upstream(rig, protocol).post("chat/completions", messages=history).status_code == 200


def test_bodies_may_be_chunked_compressed_or_cut_inside_a_character(rig):
    data = json.dumps({"messages": [{"role": "user", "content": "é \ud83d"}]}).encode()
    rig.start()
    for content, encoding in [
        (iter([data[:9], data[9:]]), "identity"),
        (gzip.compress(data), "gzip"),
        (zlib.compress(data), "deflate"),
        (b"\xef\xbb\xbf" + data, "identity"),
        (data.decode().encode("utf-16"), "identity"),
        (json.dumps(json.loads(data), ensure_ascii=False).encode("utf-8", "surrogatepass"), ""),
    ]:
        assert rig.post("chat/completions", content, {"content-encoding": encoding}).is_success
        assert rig.sent["messages"][0]["content"] == "é ?"


@pytest.mark.parametrize("path", [*BODIES, "embeddings"])
def test_a_malformed_body_gets_the_protocols_own_error(rig, path, monkeypatch):
    monkeypatch.setattr(listener, "BODY_LIMIT", 100_000)
    rig.start()
    bodies = [
        b"",
        b"{",
        b"[]",
        b"{}",
        b"\xff",
        b"[" * 9000,
        b'{"temperature": NaN}',
        b'{"n": 1e999}',
    ]
    cases = [(body, "identity", 400) for body in (*bodies, b'{"messages": 1, "input": 1}')]
    cases += [(b"{}", "gzip", 400), (b"{}", "br", 415), (gzip.compress(b" " * 10**6), "gzip", 413)]
    cases += [(b" " * 10**6, "identity", 413), (iter([b" " * 60_000] * 3), "identity", 413)]
    for content, encoding, status in cases:
        reply = rig.post(path, content, {"content-encoding": encoding})
        assert reply.status_code == status and reply.json()["error"]["message"]
        assert (reply.json().get("type") == "error") == (path == "messages")
    assert rig.post(f"{path}/other").status_code == 404
    rig.gateway.raise_if_stopped()
    assert rig.meter.calls == 0


def connect(rig):
    return rig.enter_context(socket.create_connection(("127.0.0.1", rig.gateway.port), 30))


def head(*lines):
    return b"\r\n".join([b"POST /v1/messages HTTP/1.1", b"Host: gateway", *lines, b"", b""])


def test_connections_past_the_limit_are_dropped_and_the_rest_end_with_the_rollout(rig, monkeypatch):
    monkeypatch.setattr(listener, "MOST_CONNECTIONS", 2)
    kept, _, extra = connect(rig.start()), connect(rig), connect(rig)
    assert extra.recv(1) == b""
    kept.sendall(head())
    assert kept.recv(4096).startswith(b"HTTP/1.1 401")
    assert rig.rollout("second").post("messages").is_success  # each port has its own limit
    idle = connect(rig)
    idle.sendall(head())
    with idle.makefile("rb") as answer:
        assert answer.readline().startswith(b"HTTP/1.1 401")
        rig.gateway.__exit__()
        assert answer.read().endswith(b"}}")  # and then the connection ends
    with pytest.raises(ConnectionRefusedError):
        connect(rig)


def test_calls_past_the_limit_wait_and_hold_up_no_other_rollout(rig, monkeypatch):
    monkeypatch.setattr(routes, "MOST_IN_FLIGHT", 2)
    gate = threading.Event()
    rig.start().server.script = lambda r: "hi" if r.get("seed") or gate.wait(30) else "late"
    url, body = f"{rig.gateway.env['OPENAI_BASE_URL']}/messages", BODIES["messages"]
    first = rig.meter
    with ThreadPoolExecutor(4) as pool:
        held = [pool.submit(rig.http.post, url, json=body) for _ in range(4)]
        wait_for(lambda: len(rig.server.requests) == 2)
        assert rig.rollout("second").post("chat/completions", seed=1).is_success
        assert first.calls == 2
        gate.set()
        assert all(one.result().is_success for one in held)


def test_odd_http_is_the_agents_own_affair(rig, capfd):
    key = b"x-api-key: " + rig.start().gateway.token.encode()
    for sent, status in [
        (b"no request at all\r\n\r\n", b"400"),
        (head(key, b"Content-Length: many"), b"400"),
        (head(key, b"Content-Length: 99999999999"), b"413"),
        (head(key, b"Content-Encoding: \xff"), b"415"),
        (head(b"x-api-key: \xff"), b"401"),
        (head(key, b"Content-Length: 2", b"Expect: 100-continue"), b"100"),
    ]:
        (connection := connect(rig)).sendall(sent)
        assert connection.recv(4096).split()[1] == status, sent
    connection.close()
    wait_for(lambda: "cut off" in str(rig.trace))
    rig.gateway.raise_if_stopped()
    assert json.dumps(rig.trace, ensure_ascii=False).encode() and not capfd.readouterr().err


def test_a_fault_of_ours_stops_the_rollout_and_is_no_status_500(rig, monkeypatch):
    monkeypatch.setattr(routes, "Chat", lambda body: 1 / 0)
    with pytest.raises(httpx.TransportError):
        rig.start().post("chat/completions")
    with pytest.raises(ZeroDivisionError):
        rig.gateway.raise_if_stopped()


def test_aiohttp_is_imported_only_when_a_gateway_starts():
    code = "import sys, harnessopt.runtimes.external; sys.exit('aiohttp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


CALL = {"name": "a", "arguments": "{}"}
RICH = {
    "chat/completions": {
        "messages": [
            *said(
                {"type": "text", "text": "a"}, {"type": "image_url", "image_url": {"url": PIXEL}}
            ),
            {"role": "assistant", "tool_calls": [{"id": "c", "function": CALL}]},
            {"role": "tool", "tool_call_id": "c", "content": "b"},
        ],
        "tools": [{"type": "function", "function": {"name": "a", "parameters": {}}}],
        "tool_choice": {"type": "function", "function": {"name": "a"}},
        "response_format": {"type": "json_schema", "json_schema": {"schema": {}}},
        "stream_options": {"include_usage": True},
    },
    "messages": {
        "system": [{"type": "text", "text": "a"}],
        "messages": [
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "id": "c", "name": "a", "input": {}}],
            },
            *said(
                {
                    "type": "tool_result",
                    "tool_use_id": "c",
                    "content": [{"type": "text", "text": "a"}],
                }
            ),
        ],
        "tools": [{"type": "custom", "name": "a", "input_schema": {}}],
        "tool_choice": {"type": "tool", "name": "a"},
        "thinking": {"type": "enabled", "budget_tokens": 2000},
        "context_management": {"edits": [{"type": "clear_thinking"}]},
        "output_config": {"format": {"type": "json_schema", "schema": {}}},
    },
    "responses": {
        "input": [
            *said({"type": "input_text", "text": "a"}),
            {"type": "function_call", "call_id": "c", "namespace": "n", **CALL},
            {"type": "function_call_output", "call_id": "c", "output": "b"},
        ],
        "tools": [{"type": "namespace", "name": "n", "tools": [{"type": "custom", "name": "a"}]}],
        "tool_choice": {"type": "function", "name": "a"},
        "reasoning": {"effort": "low"},
        "text": {"format": {"type": "json_schema", "schema": {}}},
    },
}


def spoiled(value):
    """Each copy of the value with one piece missing, or of the wrong type."""
    yield from (None, 1, "x", [1], {"x": 1})
    places = range(len(value)) if isinstance(value, list) else ()
    for key in value if isinstance(value, dict) else places:
        for piece in spoiled(value[key]):
            copy = value.copy()
            copy[key] = piece
            yield copy


@pytest.mark.parametrize("path", RICH)
def test_no_wrong_field_passes_for_an_outage_or_a_fault_of_ours(rig, path):
    upstream(rig, path.split("/")[0], retries=0).server.script = lambda request: Response(
        status=400
    )
    for body in spoiled(RICH[path]):
        status = rig.post(path, json.dumps(body)).status_code
        rig.gateway.raise_if_stopped()
        assert status == 400, body


def test_leaving_settles_the_call_in_flight_and_sends_no_other(rig):
    gate = threading.Event()
    rig.start(caps={"max_cost": 0.001}).server.script = lambda request: gate.wait(30) and "late"
    with ThreadPoolExecutor(3) as pool:
        for _ in range(2):  # one fits at a time
            pool.submit(rig.post, "chat/completions")
        wait_for(lambda: rig.meter.calls == 2 and rig.server.requests)
        leaving = pool.submit(rig.gateway.__exit__)
        wait_for(lambda: rig.gateway._calls._closed)
        assert rig.post("chat/completions").status_code == 403
        gate.set()
        leaving.result()
    assert len(rig.server.requests) == 1 and rig.meter.cost == pytest.approx(rig.server.spent)
    assert rig.events("reply")[0]["text"] == "late"


def test_a_call_that_outlasts_the_wait_stays_reserved(rig, monkeypatch):
    monkeypatch.setattr(calls, "SETTLE_SECONDS", 0)
    gate = threading.Event()
    rig.start().server.script = lambda request: gate.wait(30) and "late"
    with ThreadPoolExecutor(1) as pool:
        post = pool.submit(rig.post, "messages")
        wait_for(lambda: rig.server.requests)
        rig.gateway.__exit__()
        assert isinstance(post.exception(), httpx.TransportError)
    assert read_spend(rig.journal, "run").cost == rig.reserved()
    gate.set()
    wait_for(lambda: rig.gateway.last_text)
    assert rig.meter.cost == pytest.approx(rig.server.spent) and not rig.events("reply")


def test_an_agent_that_gave_up_on_a_hung_provider_is_unscored(rig):
    def hang(request):
        wait_for(lambda: rig.gateway._calls._closed)
        return Response(status=503)

    rig.start().server.script = hang
    with ThreadPoolExecutor(1) as pool:
        pool.submit(rig.post, "messages")
        wait_for(lambda: rig.server.requests)
        with pytest.raises(Unscored):
            rig.gateway.__exit__(AgentFailed, AgentFailed("too slow"), None)
    assert len(rig.server.requests) == 1


def test_an_interrupt_stops_the_agent(rig):
    rig.start().budget.stopping.set()
    assert rig.post("messages").status_code == 403
    with pytest.raises(Interrupted):
        rig.gateway.raise_if_stopped()


def test_outside_agents_get_a_larger_default_limit_that_the_model_allows(rig):
    assert settings_for(Config(model="gpt-4o"), "agent").max_tokens == 2048
    for name, limit in (("openai/m", 16_384), ("openai/gpt-4-turbo", 4096)):
        rig.start({"name": name, "max_tokens": None}).post("chat/completions")
        assert rig.sent["max_tokens"] == limit
