"""One contract for both ways to an OpenAI-compatible server: directly, and through LiteLLM."""

import gzip
import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate

import pytest

from harnessopt.core.config import ModelConfig
from harnessopt.models.base import CallFailed, Request
from harnessopt.models.hosted.connections import Connections, Post
from harnessopt.models.hosted.model import HostedModel
from tests.support.faulty import FAULTS, FaultyServer, Wire
from tests.support.scripted import PRICE, Response, Server, tool_call

KEY = "made-up-12345"
HELLO = [{"role": "user", "content": "héllo"}]
TOOLS = [{"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}]
HISTORY = [
    {"role": "system", "content": "Be brief."},
    *HELLO,
    {"role": "assistant", "content": None, "tool_calls": [tool_call("c1", "f", {"a": 1})]},
    {"role": "tool", "tool_call_id": "c1", "content": "done"},
]


@pytest.fixture(scope="module")
def server():
    server = Server()
    yield server
    server.stop()


@pytest.fixture(params=["auto", "litellm"])
def ask(request, server, monkeypatch):
    monkeypatch.setenv("MADE_UP", KEY)

    def ask(response, messages=HELLO, tools=(), **settings):
        server.script = response if callable(response) else lambda _: response
        model = {"name": "openai/m", "api_base": server.url, "api_key_env": "MADE_UP"}
        model |= {"price": PRICE, "client": request.param} | settings
        return HostedModel(ModelConfig(**model), 8).complete(Request(messages, 0, tools), 30)

    return ask


def failure(ask, *arguments, **settings):
    with pytest.raises(CallFailed) as caught:
        ask(*arguments, **settings)
    return caught.value


@pytest.mark.parametrize(
    ("name", "tools", "direct"),
    [
        ("m", TOOLS, True),
        ("openai/Qwen/Qwen3-8B", (), True),
        ("openai/gpt-oss-20b", TOOLS, True),
        ("gpt-4o-mini", TOOLS, True),
        ("openai/gpt-5-mini", (), True),
        ("openai/o3", (), False),
        ("openai/gpt-5.4", TOOLS, False),
        ("openai/gpt-5-codex", (), False),
        ("openai/my-gpt-5-tune", (), False),
        ("openai/responses/m", (), False),
    ],
)
def test_both_send_the_same_request(server, name, tools, direct):
    server.script = lambda _: "hi"
    model = {"name": name, "api_base": server.url + "/", "price": PRICE}
    for client in ("auto", "litellm"):
        config = ModelConfig(**model, client=client, temperature=0.3, reasoning_effort="low")
        HostedModel(config, 5000).complete(Request(HISTORY if direct else HELLO, 1, tools), 30)
    ours, theirs = server.requests[-2:]
    assert ours.pop("headers")["user-agent"].startswith("harnessopt") == direct
    assert not theirs.pop("headers")["user-agent"].startswith("harnessopt")
    assert ours == theirs


def choice(**given):
    return {"choices": [{"index": 0, "message": {"role": "assistant", "content": "hi"}, **given}]}


@pytest.mark.parametrize(
    ("response", "text", "truncated"),
    [
        (Response("hé"), "hé", False),
        (Response(None, extra={"reasoning_content": "hm"}), "", False),
        (Response("<think>hm</think> hi"), "hi", False),
        (Response("<think>hm", finish="length"), "", True),
        (Response("hi", finish="max_tokens"), "hi", True),
        (Response(body=choice()), "hi", False),
        (Response(f"it is {KEY}"), "it is [redacted]", False),
    ],
)
def test_the_answer_is_read(ask, response, text, truncated):
    reply = ask(response)
    assert (reply.text, reply.truncated, reply.body) == (text, truncated, {})
    assert (reply.input_tokens, reply.output_tokens, reply.cost) == (6, 8, pytest.approx(22e-6))


def test_tool_calls_are_read(ask):
    as_object = {"id": "c", "type": "function", "function": {"name": "f", "arguments": {"a": 1}}}
    calls = [tool_call("a", "f", {"a": 1}), tool_call("b", "f", "{broken"), as_object]
    reply = ask(Response(None, extra={"tool_calls": calls}), tools=TOOLS)
    assert [tuple(call.values()) for call in reply.tool_calls] == [
        ("a", "f", '{"a": 1}'),
        ("b", "f", "{broken"),
        ("c", "f", '{"a": 1}'),
    ]


@pytest.mark.parametrize(
    ("extra", "read", "written"),
    [
        ({"prompt_tokens_details": None}, 0, 0),
        ({"prompt_tokens_details": {"cached_tokens": 80}}, 80, 0),
        ({"prompt_cache_hit_tokens": 80}, 80, 0),
        ({"prompt_tokens_details": {"cached_tokens": 50, "cache_write_tokens": 30}}, 50, 30),
        ({"cache_read_input_tokens": 50, "cache_creation_input_tokens": 30}, 50, 30),
    ],
)
def test_cached_tokens_are_priced(ask, extra, read, written):
    usage = {"prompt_tokens": 100, "completion_tokens": 5, "total_tokens": 105, **extra}
    price = PRICE | {"cached_input": 0.1, "cache_write": 1.5}
    reply = ask(Response("hi", body={"usage": usage}), price=price)
    assert (reply.cached_tokens, reply.cache_write_tokens) == (read, written)
    assert reply.cost * 1e6 == pytest.approx(100 - 0.9 * read + 0.5 * written + 10)


def test_a_reply_without_usage_has_no_cost(ask):
    assert ask(Response("hi", usage=False)).cost is None


def error(message, status, **more):
    return Response(status=status, body={"error": {"message": message, **more}})


@pytest.mark.parametrize(
    ("response", "meaning"),
    [
        *[(Response(status=status), {"fatal"}) for status in (401, 402, 403, 404)],
        *[(Response(status=status), {"rejected"}) for status in (400, 413, 422)],
        *[(Response(status=status), {"retry", "limited"}) for status in (429, 503, 529)],
        *[(Response(status=status), {"retry"}) for status in (409, 500, 502)],
        *[(Response(status=status), {"retry", "billed"}) for status in (408, 504)],
        (error("No credit.", 429, code="insufficient_quota"), {"fatal"}),
        (Response(body={"choices": []}), {"retry", "billed"}),
        (Response("half", finish="error"), {"retry", "billed"}),
        (Response("half", finish="insufficient_system_resource"), {"retry", "billed"}),
        (Response(body=choice(error={"message": "Down.", "code": 502})), {"retry", "billed"}),
        (
            Response(body={"choices": None, "error": {"message": "Down.", "code": 502}}),
            {"retry", "billed"},
        ),
        (
            Response(body={"choices": None, "error": {"message": "Slow down.", "code": 429}}),
            {"retry", "limited"},
        ),
    ],
)
def test_errors_mean_the_same(ask, response, meaning):
    assert {name for name, value in vars(failure(ask, response)).items() if value} == meaning


def test_the_wait_that_is_asked_for_is_read(ask):
    def wait(headers):
        return failure(ask, Response(status=429, headers=headers)).wait

    assert wait({"Retry-After": "7"}) == 7
    assert wait({"Retry-After": "1", "Retry-After-Ms": "250"}) == 0.25
    assert 20 < wait({"Retry-After": formatdate(time.time() + 50, usegmt=True)}) <= 50
    assert {wait({"Retry-After": odd}) for odd in ("soon", "-1", "nan")} == {0}


def test_a_time_out_may_be_billed_and_a_dead_server_is_not(ask):
    late = failure(ask, lambda _: time.sleep(1) or "hi", timeout=0.1)
    assert late.retry and late.billed
    (dead := Server()).stop()
    refused = failure(ask, "hi", api_base=dead.url)
    assert refused.retry and not refused.billed and "cannot connect" in str(refused)


def test_no_error_holds_the_key(ask, monkeypatch):
    assert "bad Bearer [redacted]" in str(failure(ask, lambda r: Response(f"bad {r['key']}", 401)))
    monkeypatch.setenv("MADE_UP", f"{KEY}\r")  # as from a file with CRLF, which no header may hold
    assert KEY not in str(failure(ask, "hi"))


def test_the_usual_variables_give_the_key_and_the_address(ask, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "usual-key")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    ask("hi", api_base=None, api_key_env=None)
    assert server.requests[-1]["key"] == "Bearer usual-key"
    monkeypatch.setenv("OPENAI_ORGANIZATION", "org-1")
    ask("hi")
    assert server.requests[-1]["headers"]["openai-organization"] == "org-1"


def test_a_proxy_is_used(ask, server, monkeypatch):
    behind = Server()
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", server.url.removesuffix("/v1"))
    ask("hi", api_base=behind.url)
    behind.stop()
    assert server.requests[-1]["path"] == f"{behind.url}/chat/completions" and not behind.requests


def test_a_redirect_is_followed(ask, server):
    moved = Response(status=307, headers={"Location": "/v2/chat/completions"})
    before = len(server.requests)
    assert ask(lambda r: "hi" if r["path"].startswith("/v2") else moved).text == "hi"
    sent = [(one["path"][:3], one["key"]) for one in server.requests[before:]]
    assert sent == [("/v1", f"Bearer {KEY}"), ("/v2", f"Bearer {KEY}")]


def test_a_redirect_to_another_server_takes_no_key_along(ask):
    other = Server()
    other.script = lambda _: "hi"
    moved = Response(status=307, headers={"Location": f"{other.url}/chat/completions"})
    assert ask(moved).text == "hi"
    other.stop()
    assert [one["key"] for one in other.requests] == [None]


@pytest.mark.parametrize("status", [302, 303])
def test_a_call_whose_answer_lies_elsewhere_is_sent_once(ask, server, monkeypatch, status):
    def give_result(handler):
        choice = {"index": 0, "message": {"role": "assistant", "content": handler.path}}
        data = json.dumps({"choices": [choice | {"finish_reason": "stop"}]}).encode()
        handler.send_response(200)
        handler.send_header("Content-Type", "application/json")
        handler.end_headers()
        handler.wfile.write(data)

    monkeypatch.setattr(server.RequestHandlerClass, "do_GET", give_result, raising=False)
    before = len(server.requests)
    assert ask(Response(status=status, headers={"Location": "/result"})).text == "/result"
    assert len(server.requests) == before + 1


def test_a_failed_handshake_is_not_billed(ask):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"https://127.0.0.1:{silent.getsockname()[1]}/v1"
        failed = failure(ask, "hi", api_base=url, timeout=0.1)
    assert failed.retry and not failed.billed and "cannot connect" in str(failed)


def test_a_server_that_compresses_unasked_is_understood_at_the_next_attempt(monkeypatch):
    def packed(wire):
        return Wire(
            gzip.compress(json.dumps(wire.body).encode()), 200, {"Content-Encoding": "gzip"}
        )

    monkeypatch.setitem(FAULTS, "packed", packed)
    server = FaultyServer()
    server.script, server.fault = lambda _: "hi", lambda _: "packed"
    model = HostedModel(ModelConfig(name="openai/m", api_base=server.url, price=PRICE), 8)
    first = failure(model.complete, Request(HELLO), 30)
    assert first.retry and first.billed and model.complete(Request(HELLO), 30).text == "hi"
    server.stop()


def test_a_connection_is_used_again_unless_the_server_has_closed_it():
    def post():
        with connections.open(Post(url, {}, b"{}", 30, False)) as answer:
            return b"".join(answer.blocks)

    def answer(connection):
        given = b""
        while not given.endswith(b"{}"):
            given += connection.recv(4096)
        connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi")

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        connections, url = Connections(), f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        listener.settimeout(30)
        for calls in (2, 1):
            posts = [pool.submit(post) for _ in range(calls)]
            with listener.accept()[0] as connection:
                connection.settimeout(30)
                for one in posts:
                    answer(connection)
                    assert one.result() == b"hi"
        connections.close()


def test_eval_on_a_priced_url_never_imports_litellm(ws):
    out, imports = ws.start("eval", "--json", PYTHONPROFILEIMPORTTIME="1").communicate()
    assert b'"errors": 0' in out and b" http.client\n" in imports and b" litellm" not in imports
