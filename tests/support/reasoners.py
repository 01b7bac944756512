"""Scripted reasoning models, behind the rules that their providers' documentation states.

Each thinks for `thinks` tokens within the output limit, signs its reasoning, and refuses what its
provider would refuse. They test mechanics, and show no real gain.
"""

import contextlib
import json
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.scripted import as_stream, halves, tool_call

THOUGHT, SIGNATURE = "Let me see.", "c2lnbmVk"


class Refused(Exception):
    pass


def require(condition, message):
    if not condition:
        raise Refused(message)


@dataclass
class Turn:
    """What the model does with one request."""

    text: str
    call: tuple | None  # a tool's name and arguments
    cut: bool
    tokens_in: int
    thought: int
    tokens_out: int  # its thinking included


def openai_chat(request, take):
    require(
        "max_tokens" not in request,
        "Unsupported parameter: 'max_tokens' is not supported with this model. "
        "Use 'max_completion_tokens' instead.",
    )
    require(
        request.get("temperature", 1) == 1,
        "Unsupported value: 'temperature' does not support that with this model.",
    )
    for message in request["messages"]:
        known = {"role", "content", "tool_calls", "tool_call_id"}
        require(message.keys() <= known, f"Unknown parameter in messages: {[*message]}")
    return _chat(request, take(request["messages"], request["max_completion_tokens"]), {}, {})


def _chat(request, turn, thoughts, signature):
    message = {"role": "assistant", "content": turn.text, **thoughts}
    if turn.call:
        message["tool_calls"] = [tool_call(f"call_{time.time_ns()}", *turn.call) | signature]
    finish = "length" if turn.cut else "tool_calls" if turn.call else "stop"
    body = {"id": "1", "object": "chat.completion", "created": 0, "model": request["model"]}
    body["choices"] = [{"index": 0, "message": message, "finish_reason": finish}]
    if not request.get("stream") or request.get("stream_options", {}).get("include_usage"):
        body["usage"] = {"prompt_tokens": turn.tokens_in, "completion_tokens": turn.tokens_out}
        body["usage"]["total_tokens"] = turn.tokens_in + turn.tokens_out
    return body


def _compatible(thoughts, signature):
    """A server of OpenAI's protocol that needs these back, on the message and on its calls."""

    def answer(request, take):
        for message in (one for one in request["messages"] if one.get("tool_calls")):
            kept = all(message.get(key) == value for key, value in thoughts.items())
            signed = all(message["tool_calls"][0].get(k) == v for k, v in signature.items())
            require(kept and signed, f"The {[*thoughts, *signature]} must be passed back.")
        limit = request.get("max_tokens") or request["max_completion_tokens"]
        return _chat(request, take(request["messages"], limit), thoughts, signature)

    return answer


def openai_responses(request, take):
    require("temperature" not in request, "Unsupported parameter: 'temperature'.")
    kinds = [item.get("type") for item in request["input"]]
    require(kinds.count("reasoning") == kinds.count("function_call"), "A call lacks its reasoning.")
    turn, now = (
        take([request.get("instructions"), *request["input"]], request["max_output_tokens"]),
        time.time_ns(),
    )
    output = [
        {"type": "reasoning", "id": f"rs_{now}", "summary": [], "encrypted_content": SIGNATURE}
    ]
    if turn.call:
        function = tool_call("", *turn.call)["function"]
        output += [{"type": "function_call", "id": f"fc_{now}", "call_id": f"c{now}", **function}]
    elif turn.text:
        part = {"type": "output_text", "text": turn.text, "annotations": []}
        output += [{"type": "message", "id": f"m{now}", "role": "assistant", "content": [part]}]
        output[-1]["status"] = "completed"
    usage = {"input_tokens": turn.tokens_in, "output_tokens": turn.tokens_out}
    usage["total_tokens"] = sum(usage.values())
    body = {"id": f"resp_{now}", "object": "response", "created_at": 0, "model": request["model"]}
    cut = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    return (
        body | {"output": output, "usage": usage} | (cut if turn.cut else {"status": "completed"})
    )


def anthropic(request, take):
    limit, thinking = request["max_tokens"], request.get("thinking", {})
    shown = THOUGHT * ("-4-" in request["model"])  # later models keep it to themselves
    thought = {"type": "thinking", "thinking": shown, "signature": SIGNATURE}
    if thinking.get("type") == "enabled":
        require("-4-" in request["model"], '"thinking.type.enabled" is not for this model.')
        require(1024 <= thinking["budget_tokens"] < limit, "It must exceed the thinking budget.")
    if thinking or "-4-" not in request["model"]:
        require(request.get("temperature", 1) == 1, "Only 1 may be set when thinking is enabled.")
    for blocks in (one["content"] for one in request["messages"] if one["role"] == "assistant"):
        if any(block["type"] == "tool_use" for block in blocks):
            require(blocks[0] == thought, "Expected `thinking` or `redacted_thinking` first.")
    turn = take([request.get("system"), *request["messages"]], limit)
    content = [thought] + [{"type": "text", "text": turn.text}] * bool(turn.text)
    if turn.call:
        name, given = turn.call
        content += [
            {"type": "tool_use", "id": f"toolu_{time.time_ns()}", "name": name, "input": given}
        ]
    stop = "max_tokens" if turn.cut else "tool_use" if turn.call else "end_turn"
    usage = {"input_tokens": turn.tokens_in, "output_tokens": turn.tokens_out}
    body = {"id": "msg_1", "type": "message", "role": "assistant", "model": request["model"]}
    return body | {"content": content, "stop_reason": stop, "usage": usage}


def gemini(request, take):
    parts = [part for content in request["contents"] for part in content["parts"]]
    for part in (one for one in parts if one.keys() & {"functionCall", "function_call"}):
        require(part.get("thoughtSignature") == SIGNATURE, "A call is missing a thought_signature.")
    config = request["generationConfig"]
    limit = config.get("max_output_tokens") or config["maxOutputTokens"]
    turn = take([request.get("system_instruction"), *request["contents"]], limit)
    parts = [{"text": half} for half in halves(turn.text) if half]
    if turn.call:
        parts = [{"functionCall": {"name": turn.call[0], "args": turn.call[1]}}]
    for part in parts[-1:]:
        part["thoughtSignature"] = SIGNATURE
    usage = {"promptTokenCount": turn.tokens_in, "thoughtsTokenCount": turn.thought}
    usage |= {"candidatesTokenCount": turn.tokens_out - turn.thought} if parts else {}
    usage["totalTokenCount"] = turn.tokens_in + turn.tokens_out
    candidate = {"content": {"role": "model", **({"parts": parts} if parts else {})}}
    candidate["finishReason"] = "MAX_TOKENS" if turn.cut else "STOP"
    return {"candidates": [candidate], "usageMetadata": usage}


def gemini_events(body):
    parts = body["candidates"][0]["content"].get("parts", [])
    early = [{"candidates": [{"content": {"role": "model", "parts": [p]}}]} for p in parts[:-1]]
    del parts[:-1]
    return [f"data: {json.dumps(one)}\r\n\r\n".encode() for one in (*early, body)]


def ollama(request, take):
    options = request["options"]
    prompt = json.dumps(request.get("messages") or request["prompt"])
    seen = prompt[-3 * options.get("num_ctx", 4096) :]  # the rest is lost, without a word
    turn = take([seen], options["num_predict"])
    said = {"message": {"role": "assistant", "content": turn.text}, "response": turn.text}
    counts = {"prompt_eval_count": turn.tokens_in, "eval_count": turn.tokens_out}
    ending = {"done": True, "done_reason": "length" if turn.cut else "stop"}
    return {"model": request["model"], **said, **counts, **ending}


def ollama_events(body):
    early = {"done": False, **{key: body[key] for key in ("model", "message", "response")}}
    last = body | {"message": {"role": "assistant", "content": ""}, "response": ""}
    return [f"{json.dumps(one)}\n".encode() for one in (early, last)]


_DETAILS = [{"type": "reasoning.encrypted", "data": SIGNATURE, "index": 0}]
_RULES = {  # by a part of the path
    "/deepseek/": _compatible({"reasoning_content": THOUGHT}, {}),
    "/openrouter/": _compatible({"reasoning_details": _DETAILS}, {}),
    "/google/": _compatible({}, {"extra_content": {"google": {"thought_signature": SIGNATURE}}}),
    "/chat/completions": openai_chat,
    "/responses": openai_responses,
    "/messages": anthropic,
    "enerateContent": gemini,
    "/api/": ollama,
}


class Reasoner(ThreadingHTTPServer):
    """`script` is given the conversation as JSON text. It returns the answer, or a tool call as
    `(name, arguments)`."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.script, self.thinks = lambda text: "hi", 3000
        self.seconds = 0  # that a reply takes: in silence, or spread over a stream's events
        self.requests, self.refusals, self.turns, self.limits = [], [], [], []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()

    def take(self, conversation, limit):
        text = json.dumps(conversation)
        said, cut = self.script(text), self.thinks + 8 > limit
        answer, call = ("", None) if cut else (said, None) if isinstance(said, str) else ("", said)
        tokens = min(self.thinks, limit), min(self.thinks + 8, limit)
        self.limits.append(limit)
        self.turns.append(turn := Turn(answer, call, cut, len(text) // 4, *tokens))
        return turn

    def billed(self, dollars_in, dollars_out):
        """At these prices for a million tokens."""
        return sum(t.tokens_in * dollars_in + t.tokens_out * dollars_out for t in self.turns) / 1e6


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path.endswith("/api/show"):
            return self.send(200, {"model_info": {"llama.context_length": 131_072}})
        self.server.requests.append(request | {"path": self.path, "headers": self.headers})
        rules = next(rules for part, rules in _RULES.items() if part in self.path)
        try:
            body = rules(request, self.server.take)
        except Refused as refusal:
            self.server.refusals.append(str(refusal))
            return self.send(400, {"error": {"message": str(refusal), "type": "invalid_request"}})
        if request.get("stream") or "streamGenerateContent" in self.path:
            events = {gemini: gemini_events, ollama: ollama_events}.get(rules, as_stream)(body)
            return self.send(200, events, "text/event-stream")
        time.sleep(self.server.seconds)
        return self.send(200, body)

    def send(self, status, body, kind="application/json"):
        events = body if isinstance(body, list) else [json.dumps(body).encode()]
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.end_headers()
            self.wfile.write(events[0])
            for event in events[1:]:
                time.sleep(self.server.seconds / (len(events) - 1))
                self.wfile.write(event)

    def log_message(self, *_):
        pass
