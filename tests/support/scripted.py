"""A scripted OpenAI-compatible server on loopback. It tests mechanics, and shows no real gain."""

import contextlib
import json
import threading
import time
from collections import deque
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PRICE = {"input": 1.0, "output": 2.0}
TOPICS = ("apples", "boats", "clocks", "drums")


@dataclass
class Response:
    content: object = ""
    status: int = 200
    finish: str = "stop"
    usage: bool = True
    extra: dict = field(default_factory=dict)
    headers: dict = field(default_factory=dict)
    tool_calls: list = field(default_factory=list)  # (name, arguments as a dict or as raw text)
    body: dict = field(default_factory=dict)  # laid over the answer, in the path's protocol


def text_of(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(p.get("text", "") for p in content)


def system_of(request):
    first = request["messages"][0]
    return text_of(first) if first["role"] == "system" else ""


def question_of(request):
    return text_of(request["messages"][-1])


def results_of(request):
    """What the tools have answered so far."""
    return [text_of(message) for message in request["messages"] if message["role"] == "tool"]


def tools_of(request):
    return [tool["function"]["name"] for tool in request.get("tools", [])]


def topic_of(request):
    return question_of(request).split()[-1]


def by_rules(request):
    """Right about a topic once the system message says `know-TOPIC` or `know-all`."""
    topic, system = topic_of(request), system_of(request)
    return topic.upper() if f"know-{topic}" in system or "know-all" in system else "unsure"


def tool_call(call_id, name, arguments):
    written = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": written}}


class RateLimit:
    """A script that refuses calls past `at_once` in flight, or past `per_second`."""

    def __init__(self, script, delay, at_once=1000, per_second=1000, retry_after=None):
        self.script, self.delay, self.at_once, self.per_second = script, delay, at_once, per_second
        self.headers = {"Retry-After": str(retry_after)} if retry_after else {}
        self.refused = self.in_flight = 0
        self.recent, self.lock = deque(), threading.Lock()

    def __call__(self, request):
        with self.lock:
            while self.recent and self.recent[0] < time.monotonic() - 1:
                self.recent.popleft()
            if self.in_flight >= self.at_once or len(self.recent) >= self.per_second:
                self.refused += 1
                return Response("Rate limit reached.", 429, headers=self.headers)
            self.in_flight += 1
            self.recent.append(time.monotonic())
        time.sleep(self.delay)
        with self.lock:
            self.in_flight -= 1
        return self.script(request)


class PrefixCache:
    """A script that bills as if it had a prompt cache, at four bytes a token and 1,024 at least.

    Anthropic's protocol caches up to a mark, and OpenAI's any whole messages. An entry can be read
    once the call that wrote it has been answered.
    """

    def __init__(self, script, delay=0.0):
        self.script, self.delay, self.entries = script, delay, set()
        self.fresh = self.read = self.written = 0
        self.lock = threading.Lock()

    def __call__(self, request):
        by_marks = request["path"].endswith("/messages")
        prefix, ends, total = json.dumps(request.get("tools")), [], 0
        for block in self.blocks(request) if by_marks else request["messages"]:
            prefix += json.dumps({k: v for k, v in block.items() if k != "cache_control"})
            total = len(prefix) // 4
            ends.append((hash(prefix), total, not by_marks or "cache_control" in block))
        kept = {key: size for key, size, marked in ends if marked and size >= 1024}
        reach = max(kept.values(), default=0)
        read = max((n for key, n, _ in ends if n <= reach and key in self.entries), default=0)
        written = reach - read if by_marks else 0
        time.sleep(self.delay)
        with self.lock:
            self.entries |= kept.keys()
            self.fresh += total - read - written
            self.read, self.written = self.read + read, self.written + written
        usage = {"prompt_tokens": total, "prompt_tokens_details": {"cached_tokens": read}}
        usage |= {"completion_tokens": 5, "total_tokens": total + 5}
        if by_marks:
            usage = {"input_tokens": total - read - written, "output_tokens": 5}
            usage |= {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
        response = self.script(request)
        response = response if isinstance(response, Response) else Response(response)
        return replace(response, body={"usage": usage})

    @staticmethod
    def blocks(request):
        for content in (request.get("system", []), *(m["content"] for m in request["messages"])):
            yield from [{"type": "text", "text": content}] if isinstance(content, str) else content


def after_steps(steps):
    """A script that loads the skill `notes` so many times, and then answers."""

    def script(request):
        taken = sum(message["role"] == "assistant" for message in request["messages"])
        return (
            "done" if taken >= steps else Response(tool_calls=[("load_skill", {"name": "notes"})])
        )

    return script


class Server(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.script, self.delay = by_rules, 0
        self.requests, self.spent, self.in_flight, self.peak = [], 0.0, 0, 0
        self.lock = threading.Lock()
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()

    def answer(self, request):
        with self.lock:
            self.requests.append(request)
            number = len(self.requests)
            self.in_flight += 1
            self.peak = max(self.peak, self.in_flight)
        time.sleep(self.delay)
        response = self.script(request)
        response = response if isinstance(response, Response) else Response(response)
        # The dearest that an honest provider could bill: a token a byte, and a full reply.
        messages = request.get("messages") or request["input"]
        tokens_in = sum(len(text_of(message).encode()) for message in messages)
        limits = ("max_tokens", "max_completion_tokens", "max_output_tokens")
        tokens_out = next(request[key] for key in limits if key in request)
        with self.lock:
            self.in_flight -= 1
            if response.status != 200:
                return response, {"error": {"message": response.content or "scripted failure"}}
            self.spent += (tokens_in * PRICE["input"] + tokens_out * PRICE["output"]) / 1e6
        message = {"role": "assistant", "content": response.content, **response.extra}
        finish = response.finish
        if response.tool_calls:
            message["tool_calls"] = [
                tool_call(f"call_{number}_{i}", *call) for i, call in enumerate(response.tool_calls)
            ]
            finish = "tool_calls" if finish == "stop" else finish
        body = {"id": "1", "object": "chat.completion", "created": 0, "model": request["model"]}
        body["choices"] = [{"index": 0, "message": message, "finish_reason": finish}]
        if response.usage:
            body["usage"] = {"prompt_tokens": tokens_in, "completion_tokens": tokens_out}
            body["usage"]["total_tokens"] = tokens_in + tokens_out
        return response, body

    def embed(self, request):
        """A text's vector starts with its length."""
        sizes = [len(each) for each in request["input"]]
        with self.lock:
            self.requests.append(request)
            self.spent += sum(sizes) * PRICE["input"] / 1e6
        data = [{"index": n, "embedding": [size, 0.5]} for n, size in enumerate(sizes)]
        usage = dict.fromkeys(("prompt_tokens", "total_tokens"), sum(sizes))
        return Response(), {"model": request["model"], "data": data, "usage": usage}


def in_protocol(path, chat):
    """A chat completion as Anthropic's messages or OpenAI's responses give it."""
    message, used = chat["choices"][0]["message"], chat["usage"]
    calls = [{"id": call["id"], **call["function"]} for call in message.get("tool_calls", ())]
    text = [{"type": "text", "text": message["content"]}] if message["content"] or not calls else []
    usage = {"input_tokens": used["prompt_tokens"], "output_tokens": used["completion_tokens"]}
    body = {"id": f"id_{time.time_ns()}", "model": chat["model"], "usage": usage}
    if path.endswith("/messages"):
        uses = [
            {
                "type": "tool_use",
                "id": c["id"],
                "name": c["name"],
                "input": json.loads(c["arguments"]),
            }
            for c in calls
        ]
        return body | {"content": text + uses, "stop_reason": "tool_use" if calls else "end_turn"}
    said = {
        "type": "message",
        "id": f"msg_{body['id']}",
        "role": "assistant",
        "status": "completed",
    }
    output = [said | {"content": [p | {"type": "output_text", "annotations": []}]} for p in text]
    output += [call | {"type": "function_call", "call_id": call["id"]} for call in calls]
    usage["total_tokens"] = used["total_tokens"]
    return body | {"object": "response", "created_at": 0, "status": "completed", "output": output}


def halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def chat_events(body):
    choice, head = body["choices"][0], {key: body.get(key) for key in ("id", "created", "model")}
    said = dict(choice["message"])
    deltas = [
        {key: half}
        for key in ("reasoning_content", "reasoning", "content")
        if isinstance(said.get(key), str)
        for half in halves(said.pop(key))
    ]
    for index, call in enumerate(said.pop("tool_calls", ())):
        arguments = call["function"]["arguments"]
        first, *rest = halves(arguments) if isinstance(arguments, str) else [json.dumps(arguments)]
        pieces = [call | {"function": call["function"] | {"arguments": first}}]
        pieces += [{"function": {"arguments": text}} for text in rest]
        deltas += [{"tool_calls": [piece | {"index": index}]} for piece in pieces]
    head["object"] = "chat.completion.chunk"
    for delta in (said, *deltas):
        yield head | {"choices": [{"index": 0, "delta": delta}]}
    yield head | {"choices": [{k: v for k, v in choice.items() if k != "message"} | {"delta": {}}]}
    if "usage" in body:
        yield head | {"choices": []} | {k: body[k] for k in ("usage", "service_tier") if k in body}


def messages_events(body):
    start = {"type": "message", "role": "assistant", **body, "content": [], "stop_reason": None}
    yield {
        "type": "message_start",
        "message": start | {"usage": body["usage"] | {"output_tokens": 1}},
    }
    for index, block in enumerate(body["content"]):
        texts = {key: block[key] for key in ("text", "thinking", "signature") if key in block}
        deltas = [
            {"type": f"{key}_delta", key: piece}
            for key, text in texts.items()
            for piece in ([text] if key == "signature" else halves(text))
        ]
        bare = block | dict.fromkeys(texts, "")
        if "input" in block:
            bare, pieces = bare | {"input": {}}, halves(json.dumps(block["input"]))
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
        yield {"type": "content_block_start", "index": index, "content_block": bare}
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        yield {"type": "content_block_stop", "index": index}
    stop = {"stop_reason": body["stop_reason"]}
    yield {"type": "message_delta", "delta": stop, "usage": body["usage"]}
    yield {"type": "message_stop"}


def responses_events(body):
    yield {"type": "response.created", "response": body | {"output": [], "status": "in_progress"}}
    for index, item in enumerate(body["output"]):
        place = {"output_index": index, "item_id": item.get("id"), "content_index": 0}
        bare = item | {
            key: empty for key, empty in (("content", []), ("arguments", "")) if key in item
        }
        yield {"type": "response.output_item.added", "item": bare, **place}
        kind = "function_call_arguments" if "arguments" in item else "output_text"
        text = item.get("arguments") or "".join(p.get("text", "") for p in item.get("content", ()))
        for piece in filter(None, halves(text) if isinstance(text, str) else ()):
            yield {"type": f"response.{kind}.delta", "delta": piece, **place}
        yield {"type": "response.output_item.done", "item": item, **place}
    yield {"type": f"response.{body['status']}", "response": body}


def as_stream(body):
    """The events that carry this answer, each as bytes. None if it is no well-formed answer."""
    kinds = {"choices": chat_events, "content": messages_events, "output": responses_events}
    with contextlib.suppress(LookupError, TypeError, AttributeError, StopIteration):
        events = list(next(kind for key, kind in kinds.items() if key in body)(body))
        return [
            (f"event: {e['type']}\n" if "type" in e else "").encode()
            + f"data: {json.dumps(e)}\n\n".encode()
            for e in events
        ] + [b"data: [DONE]\n\n"] * ("choices" in body)
    return None


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request |= {"key": self.headers["Authorization"], "path": self.path}
        request["headers"] = {name.lower(): value for name, value in self.headers.items()}
        embedding = self.path.endswith("/embeddings")
        response, body = (self.server.embed if embedding else self.server.answer)(request)
        if self.path.endswith(("/messages", "/responses")) and "choices" in body:
            body = in_protocol(self.path, body)
        body |= response.body
        events = request.get("stream") and response.status == 200 and as_stream(body)
        data = b"".join(events) if events else json.dumps(body).encode()
        kind = "text/event-stream" if events else "application/json"
        with contextlib.suppress(ConnectionError):
            self.send_response(response.status)
            for name, value in {"Content-Type": kind, **response.headers}.items():
                self.send_header(name, value)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *_):
        pass
