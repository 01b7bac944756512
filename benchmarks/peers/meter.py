"""The meter: an OpenAI-compatible server on loopback that counts what each job spends.

POST /accounts                        {rollouts, max_tokens, seed, openings}; answers {id}
POST /accounts/ID/chat/completions    the model is "agent" or "proposer"
GET  /accounts/ID                     every counted call, and how many were refused or failed
"""

import argparse
import json
import sqlite3
import threading
import time
import uuid
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx

from harnessopt.core.config import EMBEDDED_MODEL
from harnessopt.core.nouns import digest
from harnessopt.models.base import CallFailed, Reply, Request

PROPOSER_TOKENS = 128
PATIENCE = 3600  # seconds; a call may wait behind those of every other job
OVER_BUDGET = 402


class Refusal(Exception):
    def __init__(self, status, reason):
        super().__init__(reason)
        self.status = status


@dataclass
class Account:
    rollouts: int | None  # the budget; scoring on held-out tasks has none
    max_tokens: int
    seed: int = 0
    openings: list = field(default_factory=list)  # if any, only a call on one begins a rollout
    calls: list = field(default_factory=list)
    refused: int = 0
    failed: int = 0
    samples: Counter = field(default_factory=Counter)

    def admit(self, role, latest):
        if role == "agent" and self.openings and not any(one in latest for one in self.openings):
            role = "step"
        used = sum(call["role"] == "agent" for call in self.calls)
        if role != "step" and self.rollouts is not None and used >= self.rollouts:
            self.refused += 1
            raise Refusal(OVER_BUDGET, f"the budget of {self.rollouts} rollouts is spent")
        self.calls.append({"time": time.time(), "role": role, "tokens": 0})
        return self.calls[-1]


class Memo:
    """Replies on disk. Calls that want the same one at once wait for the first."""

    def __init__(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        self._db = sqlite3.connect(path, 60, isolation_level=None, check_same_thread=False)
        self._db.execute("CREATE TABLE IF NOT EXISTS replies_v1 (key TEXT PRIMARY KEY, reply TEXT)")
        self._lock, self._turns = threading.Lock(), defaultdict(threading.Lock)

    def get(self, key, compute):
        with self._lock:
            turn = self._turns[key]
        with turn:
            if found := self._query("SELECT reply FROM replies_v1 WHERE key = ?", key):
                return json.loads(found[0])
            reply = compute()
            self._query("INSERT OR IGNORE INTO replies_v1 VALUES (?, ?)", key, json.dumps(reply))
            return reply

    def _query(self, sql, *values):
        with self._lock:
            return self._db.execute(sql, values).fetchone()


@dataclass
class Served:
    """An agent model on an OpenAI-compatible server, in place of the embedded engine."""

    url: str
    model: str

    def __post_init__(self):
        self._http = httpx.Client(trust_env=False, limits=httpx.Limits(max_connections=None))

    def generate(self, request, limit, temperature, seconds):
        body = {"model": self.model, "messages": request.messages}
        body |= {"max_tokens": limit, "temperature": temperature}
        try:
            response = self._http.post(f"{self.url}/chat/completions", json=body, timeout=seconds)
            answer = response.raise_for_status().json()
        except httpx.HTTPError as error:
            raise CallFailed(str(error)) from None
        choice, usage = answer["choices"][0], answer["usage"]
        tokens = usage["prompt_tokens"], usage["completion_tokens"]
        return Reply(choice["message"]["content"], choice["finish_reason"] == "length", *tokens, 0)

    def close(self):
        self._http.close()


class Meter(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, engine, model, memo, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self._engine, self._model, self._memo = engine, model, Memo(memo)
        self._accounts, self._openings, self._lock = {}, {}, threading.Lock()

    def answer(self, method, path, body):
        match method, path.strip("/").split("/"):
            case "POST", ["accounts"]:
                name = uuid.uuid4().hex
                self._accounts[name] = Account(**body)
                return {"id": name}
            case "GET", ["accounts", name] if account := self._accounts.get(name):
                with self._lock:
                    counts = {"refused": account.refused, "failed": account.failed}
                    return {"model": self._model, "calls": list(account.calls), **counts}
            case "POST", ["accounts", name, "chat", "completions"] if name in self._accounts:
                return self._complete(self._accounts[name], body)
        raise Refusal(404, f"no such account or route: {path}")

    def _complete(self, account, body):
        role, messages = body["model"], list(map(_plain, body["messages"]))
        if role not in ("agent", "proposer") or not messages:
            raise Refusal(400, "a call names the model 'agent' or 'proposer', and has messages")
        limit, temperature = account.max_tokens, 0.0
        if role == "proposer":
            limit, temperature = PROPOSER_TOKENS, float(body.get("temperature") or 0)
        key = digest(self._model, messages, limit, temperature)
        with self._lock:
            call = account.admit(role, messages[-1]["content"])
            if temperature:  # asked again, it is a new sample; in a replay, the same one
                account.samples[key] += 1
                key = digest(key, account.seed, account.samples[key])
        try:
            reply = self._memo.get(key, lambda: self._generate(messages, limit, temperature))
        except CallFailed as error:
            account.failed += not error.rejected
            raise Refusal(error.rejected or 500, str(error)) from None
        call["tokens"] = reply["input"] + reply["output"]
        return _completion(role, reply)

    def _generate(self, messages, limit, temperature):
        request = Request(messages, self._shared(messages))
        reply = self._engine.generate(request, limit, temperature, PATIENCE)
        tokens = {"input": reply.input_tokens, "output": reply.output_tokens}
        return {"text": reply.text, "truncated": reply.truncated, **tokens}

    def _shared(self, messages):
        """How many messages to keep computed: the demos too, once they have met another task."""
        if self._openings.setdefault(digest(messages[:-1]), messages[-1]) != messages[-1]:
            return len(messages) - 1
        return int(len(messages) > 1 and messages[0]["role"] == "system")


def _plain(message):
    content = message["content"]
    text = content if isinstance(content, str) else "".join(part["text"] for part in content)
    return {"role": message["role"], "content": text}


def _completion(role, reply):
    message = {"role": "assistant", "content": reply["text"]}
    finish = "length" if reply["truncated"] else "stop"
    usage = {"prompt_tokens": reply["input"], "completion_tokens": reply["output"]}
    return {
        "id": uuid.uuid4().hex,
        "object": "chat.completion",
        "created": int(time.time()),
        "model": role,
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": usage | {"total_tokens": sum(usage.values())},
    }


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        try:
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
            status, answer = 200, self.server.answer(self.command, self.path, body)
        except Refusal as refusal:
            status, answer = refusal.status, {"error": {"message": str(refusal)}}
        except (KeyError, TypeError, ValueError) as error:
            status, answer = 400, {"error": {"message": f"a malformed request: {error!r}"}}
        data = json.dumps(answer).encode()
        with suppress(ConnectionError):  # the job was stopped, and its reply is in the memo
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

    do_GET = do_POST

    def log_message(self, *_):
        """The accounts are the log."""


def main():
    from harnessopt.models.embedded.model import Engine

    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("out", type=Path, help="the folder that keeps the replies")
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--model", default=EMBEDDED_MODEL)
    parser.add_argument("--served", metavar="URL", help="a server that has the model")
    arguments = parser.parse_args()
    if arguments.served:
        engine = Served(arguments.served, arguments.model)
    else:
        engine = Engine(arguments.model.removeprefix("local/"))
        engine.load()
    with Meter(engine, arguments.model, arguments.out / "replies.db", arguments.port) as meter:
        print(meter.url, flush=True)
        with suppress(KeyboardInterrupt):
            meter.serve_forever()
    engine.close()


if __name__ == "__main__":
    main()
